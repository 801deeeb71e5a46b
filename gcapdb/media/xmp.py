"""XMP packets and sidecars: their keyword fields, read and changed with all else left as it is."""

import codecs
import io
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any
from xml.parsers import expat

from lxml import etree

from gcapdb import limits
from gcapdb.errors import InputError, explained
from gcapdb.files import check_size, read_whole
from gcapdb.vocabulary import LEVEL, by_key, shown

_RDF = "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}"
# A field of Keywords -> its usual prefix and name, its namespace and its kind of list.
_FIELDS = {
    "flat": ("dc:subject", "http://purl.org/dc/elements/1.1/", "Bag"),
    "nested": ("lr:hierarchicalSubject", "http://ns.adobe.com/lightroom/1.0/", "Bag"),
    "digikam": ("digiKam:TagsList", "http://www.digikam.org/ns/1.0/", "Seq"),
    "machine": ("gcapdb:machineTerms", "urn:gcapdb:xmp:1/", "Bag"),
}
_WINDOWS = ("http://ns.microsoft.com/photo/1.0", "http://ns.microsoft.com/photo/1.0/")
# Other programs' copies of the keywords, with each namespace that they have been written in.
_PARALLEL = {
    "microsoft:LastKeywordXMP": _WINDOWS,
    "microsoft:LastKeywordIPTC": _WINDOWS,
    "acdsee:keywords": ["http://ns.acdsee.com/iptc/1.0/"],
    "acdsee:categories": ["http://ns.acdsee.com/iptc/1.0/"],
    "mediapro:CatalogSets": ["http://ns.iview-multimedia.com/mediapro/1.0/"],
    "expressionmedia:CatalogSets": ["http://ns.microsoft.com/expressionmedia/1.0/"],
}
_SPACES = {name: [space] for name, space, _ in _FIELDS.values()} | _PARALLEL
# darktable would apply an export's history once more, and cannot save to a sidecar that has
# Adobe's. The note points into a JPEG.
_NOT_FOR_SIDECARS = (
    "{http://darktable.sf.net/}",
    "{http://ns.adobe.com/xap/1.0/mm/}",
    "{http://ns.adobe.com/xmp/note/}",
)
# Nor can it save to one with ten structures in a list, such as faces.
_TEN_STRUCTURES = "*/*[.//*[local-name() = 'li'][10][* or @*[name() != 'xml:lang']]]"
_BULKY_CHARACTERS = 2**15  # such as a depth map, which no manager shows
_MWG = "{http://www.metadataworkinggroup.com/schemas/regions/}"
_PERSONS = "{http://iptc.org/std/Iptc4xmpExt/2008-02-29/}PersonInImage"
_MICROSOFT = ("{http://ns.microsoft.com/photo/1.2/", "{https://ns.microsoft.com/photo/1.2/")
_EXTENSION = "{http://ns.adobe.com/photoshop/1.0/}SidecarForExtension"
_DATE = re.compile(r"\}.*(Date|TimeStamp|CreateTime)|\}date")
_EMPTY = f"""<x:xmpmeta xmlns:x="adobe:ns:meta/">
 <rdf:RDF xmlns:rdf="{_RDF[1:-1]}">
  <rdf:Description rdf:about=""/>
 </rdf:RDF>
</x:xmpmeta>""".encode()
_NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_DOCTYPE = "has a DOCTYPE, whose entities gcapdb does not expand"
_TOO_DEEP = f"is nested more than {limits.NESTING} levels deep"


class Packet:
    """An InputError from any method gives the cause alone."""

    def __init__(self, data: bytes = _EMPTY, *extensions: bytes) -> None:
        """A JPEG may divide its XMP. Those `extensions` that are sound add the fields it lacks."""
        check_size(len(data), limits.SIDECAR_BYTES)
        self._root = parse_xml(_trimmed(data))
        self._rdf: Any = next(self._root.iter(f"{_RDF}RDF"), None)
        if self._rdf is None:
            if self._root.tag != "{adobe:ns:meta/}xmpmeta" or len(self._root):
                raise InputError("is XML, but not XMP")
            self._rdf = etree.SubElement(self._root, f"{_RDF}RDF", nsmap={"rdf": _RDF[1:-1]})
        for extension in extensions:
            with suppress(InputError):
                more = Packet(extension)
                more._drop(lambda name: name != f"{_RDF}about" and self._has(name))
                self._rdf.extend(more._descriptions())

    def fields(self) -> dict[str, Any]:
        """Nothing if there is no keyword field, which is not the same as an empty one."""
        held = self.keyword_fields()
        others = _other_programs_terms(held)
        if not (others or held.keys() - {*_PARALLEL, "gcapdb:machineTerms"}):
            return {}
        fields = {field: held.get(name, ()) for field, (name, *_) in _FIELDS.items()}
        paths = [term for term in others if LEVEL in term and term not in fields["nested"]]
        copies = set(map(slashed, paths))  # as Windows fills dc:subject
        flat = [text for text in fields["flat"] if text not in copies]
        flat += (term for term in others if LEVEL not in term and term not in fields["flat"])
        return fields | {"flat": tuple(flat), "nested": (*fields["nested"], *paths)}

    def faces(self) -> tuple[str, ...] | None:
        """The names in MWG's and Microsoft's regions and in PersonInImage; None with no field."""
        holders = (_PERSONS, f"{_MWG}Regions", *(f"{space}}}RegionInfo" for space in _MICROSOFT))
        if not any(map(self._has, holders)):
            return None
        names = list(self.values(_PERSONS))
        tops = (top for each in self._descriptions() for top in each.iterchildren(*holders))
        for region in (inner for top in tops for inner in top.iter(etree.Element)):
            if _property(region, f"{_MWG}Type").strip().casefold() in ("", "face"):
                names.append(_property(region, f"{_MWG}Name"))
            names += (_property(region, f"{s}t/Region#}}PersonDisplayName") for s in _MICROSOFT)
        return tuple(filter(str.strip, names))

    def extension(self) -> str:
        """That of the file which this sidecar says it describes, such as 'NEF'; else ''."""
        return next(iter(self.values(_EXTENSION)), "").strip()

    def keyword_fields(self) -> dict[str, tuple[str, ...]]:
        """All that it has, as they are written, by their usual prefixes and names."""
        return {name: self.values(tag) for name in _SPACES for tag in _tags(name) if self._has(tag)}

    def set_keywords(self, fields: Mapping[str, tuple[str, ...]], terms: tuple[str, ...]) -> None:
        """Other programs' copies of the `terms` are kept in step, and are never added."""
        for field, (name, _, kind) in _FIELDS.items():
            (tag,) = _tags(name)
            if fields[field] != self.values(tag) or (field == "flat" and not self._has(tag)):
                self._write(self._only_list(tag, kind, name), fields[field])
        for name, spaces in _PARALLEL.items():
            values = tuple(by_key(map(slashed, terms)).values()) if spaces == _WINDOWS else terms
            for tag in filter(self._has, _tags(name)):
                if name == "acdsee:categories":
                    self._drop(tag.__eq__)
                    self._append(tag, name).text = _categories(terms)
                elif values != self.values(tag):
                    self._write(self._only_list(tag, "Bag", name), values)

    def start_sidecar(self) -> None:
        """Makes a copy of another packet fit to be a new sidecar."""
        unfit = {_EXTENSION, *(field.tag for field in self._rdf.xpath(_TEN_STRUCTURES))}
        self._drop(lambda name: name in unfit or name.startswith(_NOT_FOR_SIDECARS))
        self._drop(lambda name: sum(map(len, self.values(name))) > _BULKY_CHARACTERS)

    def claim(self, extension: str) -> None:
        """Makes this sidecar say which file it describes, unless it does."""
        if extension and not self._has(_EXTENSION):
            self._append(_EXTENSION, "photoshop:SidecarForExtension").text = extension

    def drop_dates(self, but: Collection[str]) -> None:
        self._drop(lambda name: name not in but and bool(_DATE.search(name)))

    def to_bytes(self) -> bytes:
        return etree.tostring(self._root.getroottree(), encoding="utf-8") + b"\n"

    def _descriptions(self) -> list[Any]:
        # Only the top level: a field deeper down describes something else, such as a placed image.
        return list(self._rdf.iterchildren(etree.Element))

    def _has(self, tag: str) -> bool:
        return any(tag in d.attrib or d.find(tag) is not None for d in self._descriptions())

    def values(self, tag: str) -> tuple[str, ...]:
        texts = []
        for description in self._descriptions():
            texts.append(description.get(tag, ""))
            for element in description.iterchildren(tag):
                texts += map(_text, list(element.iter(f"{_RDF}li")) or [element])
        return tuple(text for text in texts if text.strip())

    def _drop(self, unwanted: Callable[[str], bool]) -> None:
        for description in self._descriptions():
            for name in filter(unwanted, description.keys()):
                del description.attrib[name]
            for element in list(description.iterchildren(etree.Element)):
                if unwanted(element.tag):
                    description.remove(element)

    def _write(self, holder: Any, values: tuple[str, ...]) -> None:
        entries = {_text(entry): entry for entry in holder.iterchildren(f"{_RDF}li")}
        del holder[:]
        for value in values:
            entry = entries.pop(value, None)  # reused, for the qualifiers that it may have
            if entry is None:
                if _NOT_XML.search(value):
                    raise InputError(f"the tag {shown(value)} has a character that XMP cannot hold")
                entry = etree.Element(f"{_RDF}li")
                entry.text = value
            holder.append(entry)
        holder.text = None
        etree.indent(holder.getparent(), " ", level=3)

    def _only_list(self, tag: str, kind: str, name: str) -> Any:
        """The field's Bag or Seq. Its other forms and repeats, already read, are dropped."""
        found = None
        for description in self._descriptions():
            description.attrib.pop(tag, None)
            for element in description.findall(tag):
                kinds = [child.tag for child in element]
                if found is None and kinds in ([f"{_RDF}Bag"], [f"{_RDF}Seq"]):
                    found = element[0]
                    element.text = None
                else:
                    description.remove(element)
        if found is None:
            return etree.SubElement(self._append(tag, name), _RDF + kind)
        return found

    def _append(self, tag: str, name: str) -> Any:
        if not self._descriptions():
            etree.SubElement(self._rdf, f"{_RDF}Description", {f"{_RDF}about": ""})
        description = self._descriptions()[0]
        if len(description):
            description[-1].tail = "\n   "
        else:
            description.text = "\n   "
        usual = {name.partition(":")[0]: etree.QName(tag).namespace}
        element = etree.SubElement(description, tag, nsmap=usual)
        element.tail = "\n  "
        return element


def _tags(name: str) -> list[str]:
    return [f"{{{space}}}{name.partition(':')[2]}" for space in _SPACES[name]]


def slashed(term: str) -> str:
    return term.replace(LEVEL, "/")


def _other_programs_terms(held: Mapping[str, tuple[str, ...]]) -> list[str]:
    """Those of Windows, ACDSee and MediaPro, unless they are copies of a more common field."""
    if "digiKam:TagsList" in held:  # digiKam writes them all, and others leave them to go stale
        return []
    terms = [term for tree in held.get("acdsee:categories", ()) for term in _assigned(tree)]
    if "lr:hierarchicalSubject" not in held:
        for name in "acdsee:keywords", "mediapro:CatalogSets", "expressionmedia:CatalogSets":
            terms += held.get(name, ())
        # Windows keeps these to notice what other programs change, so dc:subject overrules them.
        known, flat = set(map(slashed, terms)), held.get("dc:subject")
        windows = held.get("microsoft:LastKeywordXMP") or held.get("microsoft:LastKeywordIPTC", ())
        for path in windows:
            current = flat is None or path in flat or path.rpartition("/")[2] in flat
            if current and path not in known:
                terms.append(path.replace("/", LEVEL))
    return list(dict.fromkeys(terms))


def _assigned(tree: str) -> list[str]:
    """The paths in ACDSee's categories, which are XML inside a text."""
    with suppress(InputError):
        nodes = parse_xml(tree.strip().encode()).iterfind(".//Category[@Assigned='1']")
        paths = (node.xpath("ancestor-or-self::Category") for node in nodes)
        return [LEVEL.join((node.text or "").strip() for node in path) for path in paths]
    return []


def _categories(terms: Iterable[str]) -> str:
    root = etree.Element("Categories")
    for term in terms:
        node = root
        for part in term.split(LEVEL):
            known = [child for child in node if child.text == part]
            node = known[0] if known else etree.SubElement(node, "Category", Assigned="0")
            with suppress(ValueError):  # `_write` tells of a character that XML cannot hold
                node.text = part
        node.set("Assigned", "1")
    return str(etree.tostring(root, encoding="unicode"))


def _text(entry: Any) -> str:
    qualified = entry.find(f".//{_RDF}value")
    if qualified is None:
        for element in entry.iter(etree.Element):
            if value := element.get(f"{_RDF}value"):
                return str(value)
    return "".join((entry if qualified is None else qualified).itertext())


def _property(struct: Any, tag: str) -> str:
    """XMP writes a field of a structure as an attribute or as an element."""
    element = struct.find(tag)
    return str(struct.get(tag, "")) if element is None else _text(element)


def _trimmed(data: bytes) -> bytes:
    """Writers pad a packet with NULs, and editors put blank lines before its declaration."""
    if b"\0" in data[:4] or data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data
    return data.removeprefix(codecs.BOM_UTF8).strip(b"\0\x1a \t\r\n")


def read_sidecar(path: Path) -> Packet:
    with explained(f"its sidecar {path.name} ", ". Repair it or move it away."):
        return Packet(read_whole(path, limits.SIDECAR_BYTES))


def parse_xml(data: bytes) -> Any:
    """The root element. An InputError gives the cause alone."""
    refuse_doctype(io.BytesIO(data))
    parser = etree.XMLParser(resolve_entities=False, no_network=True, huge_tree=True)
    try:
        root = etree.fromstring(data, parser)
    except etree.XMLSyntaxError as error:
        deep = "depth" in error.msg
        raise InputError(_TOO_DEEP if deep else f"is not well-formed XML ({error.msg})") from error
    if root.getroottree().docinfo.doctype:  # in an encoding that expat does not know
        raise InputError(_DOCTYPE)
    if root.xpath(f"boolean({'/*' * (limits.NESTING + 1)})"):
        raise InputError(_TOO_DEEP)
    return root


def refuse_doctype(stream: IO[bytes]) -> None:
    """Reads no further than the root's tag, and leaves other faults to the real parser."""

    def doctype(*_: object) -> None:
        raise InputError(_DOCTYPE)

    def element(*_: object) -> None:
        raise StopIteration

    parser = expat.ParserCreate()
    parser.StartDoctypeDeclHandler = doctype
    parser.StartElementHandler = element
    with suppress(StopIteration, expat.ExpatError, ValueError, LookupError):
        size = 2048
        while chunk := stream.read(size):
            parser.Parse(chunk)
            size = min(2 * size, 2**24)  # expat scans an unfinished token anew for each chunk
