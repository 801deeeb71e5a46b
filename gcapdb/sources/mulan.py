"""Mulan's XML file, which says which attributes of an ARFF file are labels."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from gcapdb import limits
from gcapdb.errors import InputError
from gcapdb.files import printable
from gcapdb.sources.files import read_whole
from gcapdb.sources.markup import parse_xml
from gcapdb.vocabulary import shown, term_name


def find_labels(arff: Path, attributes: Collection[str], given: Path | None) -> frozenset[str]:
    """The labels in `given`, else in the file beside the ARFF that fits its attributes."""
    if given is not None:
        return _read(given, attributes)
    beside = sorted(p for p in arff.parent.iterdir() if p.suffix.lower() == ".xml" and p.is_file())
    namesakes = [p for p in beside if arff.stem.casefold().startswith(p.stem.casefold())]
    if namesakes:
        return _read(max(namesakes, key=lambda path: len(path.stem)), attributes)
    fitting = set()
    for path in beside:
        with suppress(InputError):
            fitting.add(_read(path, attributes))
    if len(fitting) != 1:
        count = "several XML label lists fit it" if fitting else "no XML label list beside it fits"
        raise InputError(f"{count}. Name Mulan's XML file with --labels.")
    return fitting.pop()


def _read(path: Path, attributes: Collection[str]) -> frozenset[str]:
    try:
        root = parse_xml(read_whole(path, limits.SIDECAR_BYTES).lstrip())
        labels = frozenset(term_name(label.get("name", "")) for label in root.iter("{*}label"))
        if not labels:
            raise InputError("has no <label> elements")
        if unknown := sorted(labels.difference(attributes)):
            raise InputError(f"has the label {shown(unknown[0])}, which is not an attribute")
    except InputError as error:
        cause = f"the label list {printable(path)} {error}. Name another with --labels."
        raise InputError(cause) from error
    return labels
