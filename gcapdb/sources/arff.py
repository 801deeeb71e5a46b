"""Mulan's ARFF files, dense or sparse -> items with blob tokens."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gcapdb import limits
from gcapdb.errors import InputError, explained
from gcapdb.files import check_line, printable, read_lines, read_whole
from gcapdb.images import Item, Problem
from gcapdb.media.xmp import parse_xml
from gcapdb.sources import ReadOptions
from gcapdb.sources.memory import blob_regions, check_region_count
from gcapdb.vocabulary import clean_tags, shown, storable, term_name

_ATTRIBUTE = re.compile(
    r"""@attribute\s+('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[^\s{'"][^\s{]*+)\s*+(.+)""", re.I
)
_WORDS = {"false": 0, "no": 0, "f": 0, "n": 0, "true": 1, "yes": 1, "t": 1, "y": 1}
_Lines = Iterator[tuple[int, str]]


@dataclass(frozen=True)
class _Attribute:
    name: str
    counts: tuple[int, ...] | None  # what a nominal attribute may be; the first is its default


def read_arff(path: Path, options: ReadOptions) -> Iterator[Item | Problem]:
    lines = _content(path, options)
    attributes = _read_header(lines)
    labels = _find_labels(path, {attribute.name for attribute in attributes}, options.labels)
    blobs = _blob_names([a.name for a in attributes if a.name not in labels])
    defaults = {n: a.counts[0] for n, a in enumerate(attributes) if a.counts and a.counts[0]}
    file = printable(path)
    for row, (number, line) in enumerate(lines, 1):
        place = f"{file}, line {number}"
        try:
            check_line(line)
            counts = _read_row(line.partition("%")[0].strip(), attributes, defaults)
            if odd := [name for name in counts if name in labels and counts[name] > 1]:
                raise InputError(f"the label {shown(odd[0])} must be 0 or 1")
            check_region_count(sum(count for name, count in counts.items() if name in blobs))
            tokens = [blobs[name] for name in counts if name in blobs for _ in range(counts[name])]
            tags = clean_tags(name for name in counts if name in labels)
            yield Item(place, tags, id=storable(f"{path.name}:{row}"), regions=blob_regions(tokens))
        except InputError as error:
            yield Problem(place, str(error))


def _content(path: Path, options: ReadOptions) -> _Lines:
    for number, line in enumerate(read_lines(path, options.encoding), 1):
        text = line if len(line) > limits.LINE_BYTES else line.strip()
        if text and not text.startswith("%"):
            yield number, text


def _read_header(lines: _Lines) -> list[_Attribute]:
    attributes: dict[str, _Attribute] = {}
    for number, line in lines:
        if re.fullmatch(r"@data\s*(%.*)?", line, re.I):
            return list(attributes.values())
        with explained(f"line {number}: "):
            check_line(line)
            if not line.lower().startswith("@relation"):
                attribute = _read_attribute(line)
                if attributes.setdefault(attribute.name, attribute) is not attribute:
                    raise InputError(f"the attribute {shown(attribute.name)} is declared twice")
    raise InputError("has no @data line, so it is not a whole ARFF file")


def _read_attribute(line: str) -> _Attribute:
    match = _ATTRIBUTE.fullmatch(line)
    if not match:
        raise InputError(f"expected '@attribute NAME TYPE' or '@data', not {shown(line)}")
    name, kind = match[1], match[2].partition("%")[0].strip()
    if name[0] in "'\"":
        name = re.sub(r"\\(.)", r"\1", name[1:-1])
    if not term_name(name):
        raise InputError("an attribute has an empty name")
    if kind.lower() in ("numeric", "integer", "real"):
        return _Attribute(term_name(name), None)
    if kind.startswith("{") and kind.endswith("}"):
        counts = [_count(value) for value in kind[1:-1].split(",")]
        if None not in counts:
            return _Attribute(term_name(name), tuple(count or 0 for count in counts))
    raise InputError(
        f"the attribute {shown(name)} is {shown(kind)}, but must be {{0,1}} or numeric"
    )


def _blob_names(names: Sequence[str]) -> dict[str, str]:
    """'Cluster17' is the blob '17' if all are named so, which matches a `blobs,tags` table."""
    stems = {name.rstrip("0123456789") for name in names}
    numbered = len(stems) == 1 and not stems.intersection(names)
    start = len(stems.pop()) if numbered else 0
    return {name: name[start:] for name in names}


def _read_row(line: str, attributes: list[_Attribute], defaults: dict[int, int]) -> dict[str, int]:
    """The attributes that are not zero, in their order."""
    if line.startswith("{"):
        values = _sparse_values(line, len(attributes))
    else:
        cells = line.split("," if "," in line else None)
        if len(cells) != len(attributes):
            raise InputError(f"{len(cells)} values for {len(attributes)} attributes")
        values = {n: cell for n, cell in enumerate(cells) if cell != "0" or n in defaults}
    counts = dict(defaults)
    for column, text in values.items():
        attribute, count = attributes[column], _count(text)
        if count is None or (attribute.counts and count not in attribute.counts):
            raise InputError(
                f"{shown(attribute.name)} is {shown(text.strip())}, not 0, 1 or a count that its "
                "type allows. Give measured features as vectors in JSON Lines."
            )
        counts[column] = count
    return {attributes[n].name: counts[n] for n in sorted(counts) if counts[n]}


def _sparse_values(line: str, width: int) -> dict[int, str]:
    if not line.endswith("}"):
        raise InputError("a sparse row must end with '}'")
    values: dict[int, str] = {}
    for entry in line[1:-1].split(",") if line[1:-1].strip() else ():
        match = re.fullmatch(r"([0-9]{1,9})\s+(\S+)", entry.strip())
        if not match:
            raise InputError(f"expected 'INDEX VALUE' in a sparse row, not {shown(entry)}")
        column = int(match[1])
        if column >= width:
            raise InputError(f"index {column} is past the last attribute, {width - 1}")
        if column in values:
            raise InputError(f"index {column} is given twice")
        values[column] = match[2]
    return values


def _count(text: str) -> int | None:
    text = text.strip().strip("'\"").lower()
    whole = re.fullmatch(r"([0-9]{1,9})(\.0*)?", text)
    return int(whole[1]) if whole else _WORDS.get(text)


def _find_labels(arff: Path, attributes: Collection[str], given: Path | None) -> frozenset[str]:
    """The labels in the XML file `given`, else in the one beside the ARFF that fits it."""
    if given is not None:
        return _read_labels(given, attributes)
    beside = sorted(p for p in arff.parent.iterdir() if p.suffix.lower() == ".xml" and p.is_file())
    namesakes = [p for p in beside if arff.stem.casefold().startswith(p.stem.casefold())]
    if namesakes:
        return _read_labels(max(namesakes, key=lambda path: len(path.stem)), attributes)
    fitting = set()
    for path in beside:
        with suppress(InputError):
            fitting.add(_read_labels(path, attributes))
    if len(fitting) != 1:
        count = "several XML label lists fit it" if fitting else "no XML label list beside it fits"
        raise InputError(f"{count}. Name Mulan's XML file with `labels`.")
    return fitting.pop()


def _read_labels(path: Path, attributes: Collection[str]) -> frozenset[str]:
    with explained(f"the label list {printable(path)} ", ". Name another with `labels`."):
        root = parse_xml(read_whole(path, limits.SIDECAR_BYTES).lstrip())
        labels = frozenset(term_name(label.get("name", "")) for label in root.iter("{*}label"))
        if not labels:
            raise InputError("has no <label> elements")
        if unknown := sorted(labels.difference(attributes)):
            raise InputError(f"has the label {shown(unknown[0])}, which is not an attribute")
    return labels
