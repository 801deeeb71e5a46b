"""An image's keywords and faces' names: read from the file and the files beside it, and edited.

An InputError from a reader gives the cause alone.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from itertools import compress, product
from pathlib import Path

from gcapdb.errors import InputError, explained
from gcapdb.images import DIGIKAM, FLAT, INSIDE, MACHINE, NESTED, Held
from gcapdb.media.metadata import IPTC_BYTES, IPTC_KEYWORDS, Embedded, Metadata, iptc_text
from gcapdb.media.xmp import Packet, slashed
from gcapdb.vocabulary import LEVEL, by_key, by_path, clean_tags, leaf, path_key, term_key

_KEYWORD_FIELD = re.compile(
    rb":(subject|hierarchicalSubject|TagsList|LastKeyword\w+|CatalogSets|keywords|categories)\b"
)


@dataclass(frozen=True)
class Keywords:
    flat: tuple[str, ...] = ()  # dc:subject, IPTC, Windows and tag files
    nested: tuple[str, ...] = ()  # lr:hierarchicalSubject, as 'People|Ada'
    digikam: tuple[str, ...] = ()  # digiKam:TagsList, as 'People/Ada'
    machine: tuple[str, ...] = ()  # the terms that gcapdb wrote and nobody reviewed
    _: KW_ONLY
    faces: tuple[str, ...] | None = field(default=(), compare=False)  # None with no such field
    stated: bool = field(default=True, compare=False)  # False for a sidecar with no keyword field

    def terms(self) -> dict[str, str]:
        """Every term by its key. A flat keyword that is a part of a nested one is no term."""
        nested = by_path([*self.nested, *self.digikam_terms()])
        flat = by_path(self.flat)
        repeated = _part_keys([*nested, *flat]) - nested.keys()
        return {key: name for key, name in flat.items() if key not in repeated} | nested

    def given(self) -> list[str]:
        """The terms that a person gave."""
        marked = by_path(self.machine)
        return [name for key, name in self.terms().items() if key not in marked]

    def held(self) -> Held:
        """Each term with the fields that have it."""
        flat, nested = by_path(self.flat), by_path(self.nested)
        digikam, machine, terms = by_path(self.digikam_terms()), by_path(self.machine), self.terms()

        def fields(key: str) -> list[str]:
            in_flat = key in terms and (key in flat or key.rpartition(LEVEL)[2] in flat)
            present = in_flat, key in nested, key in digikam, key in machine
            return list(compress((FLAT, NESTED, DIGIKAM, MACHINE), present))

        names = clean_tags([*terms.values(), *machine.values()])
        return {name: fields(term_key(name)) for name in names}

    def people(self) -> list[str]:
        """A term for each named face: a keyword such as 'People|Ada' if there is one for Ada."""
        terms = self.given() if self.faces else []
        ending = {term_key(leaf(term)): term for term in terms}
        return [ending.get(key, name) for key, name in by_path(self.faces or ()).items()]

    def digikam_terms(self) -> list[str]:
        """digiKam's '/' may be a level or a letter, as in 'Music/AC/DC'. The other fields tell."""
        nested = {term_key(slashed(term)): term for term in by_path(self.nested).values()}
        flat = by_key(self.flat) if self.digikam else {}
        return [nested.get(term_key(path)) or _unslashed(path, flat) for path in self.digikam]


def _part_keys(terms: Iterable[str]) -> set[str]:
    return {term_key(part) for term in terms if LEVEL in term for part in term.split(LEVEL)}


def _unslashed(path: str, flat: Collection[str]) -> str:
    parts = path.split("/")
    # A leaf with very many slashes is not looked for: the search would be quadratic.
    starts = range(max(0, len(parts) - 8), len(parts))
    last = next((n for n in starts if term_key("/".join(parts[n:])) in flat), len(parts) - 1)
    return LEVEL.join([*parts[:last], "/".join(parts[last:])])


def read_keywords(image: Path) -> Keywords:
    return foremost(read_places(image))


def foremost(places: Mapping[str, Keywords]) -> Keywords:
    """A sidecar's keywords if it has the field, else the embedded ones and a tag file's.

    The names of faces are chosen separately, since a sidecar with keywords may lack them.
    """
    faces = next((its.faces for its in places.values() if its.faces is not None), ())
    return replace(next(its for its in places.values() if its.stated), faces=faces)


def held_in(places: Mapping[str, Keywords]) -> dict[str, Held | None]:
    return {place: its.held() if its.stated else None for place, its in places.items()}


def read_places(
    image: Path | Metadata, separator: str | None = None, encoding: str | None = None
) -> dict[str, Keywords]:
    """What `a.jpg.xmp` ("long") and `a.xmp` ("short") hold, and the file with its tag file.

    A damaged place is left out if an earlier one has keywords, which may be there to replace it.
    """
    metadata = image if isinstance(image, Metadata) else Metadata(image)
    readers = {place: partial(_read_sidecar, metadata, x) for place, x in metadata.sidecars.items()}
    readers[INSIDE] = partial(_read_inside, metadata, separator, encoding)
    places: dict[str, Keywords] = {}
    for place, read in readers.items():
        try:
            keywords = read()
            clean_tags([*keywords.terms().values(), *keywords.machine])
            places[place] = keywords
        except InputError:
            if not any(its.stated for its in places.values()):
                raise
    return places


def _read_sidecar(metadata: Metadata, path: Path) -> Keywords:
    packet = metadata.sidecar(path)
    fields = packet.fields()
    return replace(Keywords(**fields), faces=packet.faces(), stated=bool(fields))


def _read_inside(metadata: Metadata, separator: str | None, encoding: str | None) -> Keywords:
    embedded = metadata.embedded
    keywords = embedded_keywords(embedded)
    flat = (*keywords.flat, *metadata.tags_beside(separator, encoding))
    return replace(keywords, flat=flat, faces=embedded.xmp.faces() or ())


def embedded_keywords(embedded: Embedded) -> Keywords:
    """XMP's, merged with Windows'. Beside XMP, IPTC is a lossy or stale copy unless it is newer."""
    # Damage to a packet without keywords is no reason to skip the image.
    with explained("its embedded XMP ", ". A sidecar can replace it."):
        keywords = Keywords(**Packet(*filter(_KEYWORD_FIELD.search, embedded.packets)).fields())
    iptc = embedded.iptc.get(IPTC_KEYWORDS, [])
    if keywords.terms():
        codes = product(keywords.flat, ("utf-8", "cp1252"))
        copies = {text.encode(code, "replace")[:IPTC_BYTES] for text, code in codes}
        iptc = [value for value in iptc if embedded.iptc_is_newer and value not in copies]
    flat = [*keywords.flat, *map(iptc_text, iptc)]
    known = by_key([*flat, *map(slashed, keywords.nested)])
    for text in filter(None, embedded.windows.partition("\0")[0].split(";")):
        # Some tools join this field with commas, which only the other fields can reveal.
        if not all(term_key(part) in known for part in text.split(",")):
            flat.append(text)
    return replace(keywords, flat=tuple(flat))


@dataclass(frozen=True)
class KeywordChange:
    """Terms to add and to remove. Every other entry stays as it was."""

    tags: Sequence[str]
    machine: Sequence[str] = ()  # marked, so that they are no tags unless a person gave them too
    removed: Sequence[str] = ()
    replaced: Sequence[str] = ()  # these go first, so that `tags` can give them in another case
    kept: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by place, even if `removed`

    def applied(self, held: Keywords, place: str, tags_list: bool) -> Keywords:
        kept = self.kept.get(place, ())
        gone = [name for name in self.removed if path_key(name) not in by_path(kept)]
        new = _changed(held, (), (), self.replaced)
        new = _changed(new, [*self.tags, *kept], self.machine, gone)
        if not (tags_list or held.digikam):
            return new
        # Whoever finds this field reads no other, so it must have every term.
        listed = set(map(path_key, new.digikam_terms()))
        due = (term for term in clean_tags(new.terms().values()) if term_key(term) not in listed)
        return replace(new, digikam=_joined(list(new.digikam), map(slashed, due)))


def _changed(
    held: Keywords, tags: Iterable[str], machine: Iterable[str], gone: Iterable[str]
) -> Keywords:
    before, given, removed = held.terms(), by_path(tags), by_path(gone)
    offered = by_path([*given.values(), *machine])
    new = {key: offered[key] for key in offered if key not in before and key not in removed}
    after = {key: name for key, name in before.items() if key not in removed} | new
    marked = by_path(held.machine).keys()
    unreviewed = ((marked & before.keys()) | new.keys()) & (after.keys() - given.keys())
    marks = tuple(name for key, name in after.items() if key in unreviewed)
    if after == before:
        return held if unreviewed == marked else replace(held, machine=marks)
    paths = zip(held.digikam, held.digikam_terms())
    digikam = tuple(path for path, term in paths if path_key(term) in after)
    return Keywords(_flat(held, after, new), _nested(held, after), digikam, marks)


def _flat(held: Keywords, terms: dict[str, str], new: Collection[str]) -> tuple[str, ...]:
    allowed = terms.keys() | _part_keys(terms)
    kept = [text for text in held.flat if path_key(text) in allowed]
    due = (name for key, name in terms.items() if key in new or LEVEL not in key)
    return _joined(kept, map(leaf, due))


def _nested(held: Keywords, terms: dict[str, str]) -> tuple[str, ...]:
    kept = [text for text in held.nested if path_key(text) in terms]
    # Once there is a hierarchy, tools take this field for the whole list, flat terms included.
    needed = kept or any(LEVEL in key for key in terms)
    return _joined(kept, terms.values() if needed else ())


def _joined(kept: list[str], more: Iterable[str]) -> tuple[str, ...]:
    present = by_path(kept)
    return (*kept, *(name for key, name in by_key(more).items() if key not in present))
