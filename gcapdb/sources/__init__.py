"""Users' files and rows -> items. The readers build on this module, so it imports them late."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, groupby, islice
from numbers import Real
from pathlib import Path
from typing import Any

from gcapdb import limits
from gcapdb.errors import InputError, explained
from gcapdb.files import printable
from gcapdb.images import FACETS, KINDS, NUMBERS, POSITION, TIME, WORDS, Item, Problem
from gcapdb.progress import log
from gcapdb.vocabulary import by_key, shown, storable, term_name, unignored

_JSON = (".jsonl", ".ndjson", ".json")
_LISTS = (".csv", ".tsv", ".tab", ".txt", ".arff", ".xlsx", ".xlsm", *_JSON)
_NO_NUMBER = ("", "-", "na", "n/a", "#n/a", "nan", "null", "none")
_DIGITS = 100  # on each side of a number's point, so that distances can be squared
OWN_ID = "id", "id"  # the kind and name under which an id is read and remembered, as attributes are
NOUNS = {FACETS: "the facet", NUMBERS: "the number", WORDS: "the words", "id": "each image's"}

Row = Mapping[str, Any]
Source = str | os.PathLike[str] | Row | Iterable[str | os.PathLike[str] | Row]


@dataclass(frozen=True)
class ReadOptions:
    """What a user can say about a source when gcapdb cannot tell by itself."""

    image_column: str | None = None
    tags_column: str | None = None
    separator: str | None = None  # between the tags of one cell
    encoding: str | None = None
    ignore: tuple[str, ...] = ()  # glob patterns of tags to drop
    labels: Path | None = None  # Mulan's XML list of an ARFF file's labels
    sheet: str | None = None
    keywords: bool = True  # False leaves image files' keywords unread
    facets: Mapping[str, str] | None = field(default=None, hash=False)  # each one's column
    numbers: Mapping[str, str] | None = field(default=None, hash=False)  # likewise
    words: Mapping[str, str] | None = field(default=None, hash=False)
    id_column: str | None = None  # of the images' ids, in place of their files' paths
    # The kind, name and column of attributes that an earlier add took, whose column may be gone.
    _earlier: Sequence[Sequence[str]] = field(default=(), hash=False)
    _root: str | None = None  # the collection's, to which the ids in its own export are relative

    def __post_init__(self) -> None:
        if isinstance(self.ignore, str):  # or each of its characters would be a pattern
            object.__setattr__(self, "ignore", (self.ignore,))
        for kind in KINDS:
            if (given := getattr(self, kind)) is not None:
                pairs = given.items() if isinstance(given, Mapping) else [(None, None)]
                if not all(isinstance(x, str) and x.strip() for pair in pairs for x in pair):
                    raise InputError(f"`{kind}` gives each its column, as in {{'place': 'City'}}")
                columns = {attribute_name(name, kind): x for name, x in given.items()}
                object.__setattr__(self, kind, columns)

    @property
    def _named(self) -> dict[tuple[str, str], str]:
        """By kind and name, the columns that these options ask for."""
        named = {(k, name): x for k in KINDS for name, x in (getattr(self, k) or {}).items()}
        return named | ({OWN_ID: self.id_column} if self.id_column else {})

    @cached_property
    def _columns(self) -> dict[tuple[str, str], str]:
        """Those, and the earlier ones that are not overruled."""
        used = (*self._named.values(), self.tags_column)
        earlier = {(kind, name): x for kind, name, x in self._earlier}
        kept = {key: x for key, x in earlier.items() if x not in used or key == OWN_ID}
        return kept | self._named


def attribute_name(text: str, kind: str = FACETS) -> str:
    if not (name := storable(term_name(text), "attribute", limits.TERM_CHARACTERS)):
        raise InputError("every facet, number and text needs a name")
    if (kind, name) == (NUMBERS, TIME):
        raise InputError("the number 'time' is built in. Give it as 'taken', or use another name.")
    return name


def named_values(kind: str, given: Mapping[str, Any]) -> dict[tuple[str, str], Any]:
    return {(kind, attribute_name(x, kind)): attribute_value(kind, x, given[x]) for x in given}


def attribute_value(kind: str, name: str, value: Any) -> Any:
    """From a cell's text, or from a JSON value or a list of those."""
    values = [x for x in (value if isinstance(value, list) else [value]) if not is_missing(x)]
    if any(isinstance(x, list | dict) for x in values):
        raise InputError(f"{NOUNS[kind]} {shown(name)} must be a text, a number or a list of those")
    # pandas turns a column of whole numbers into floats once a cell is empty.
    texts = [str(int(x) if type(x) is float and x.is_integer() else x) for x in values]
    if (kind, name) == OWN_ID:
        return storable(texts[0]).strip() if len(texts) == 1 else None
    if kind == FACETS:
        return facet_values(texts)
    if kind == WORDS:
        return storable(" ".join(texts), "text", limits.WORDS_CHARACTERS).strip()
    texts = [text.strip() for text in texts if text.strip().lower() not in _NO_NUMBER]
    if name == POSITION and texts:
        parts = re.split(r"[\s;,]+" if "." in texts[0] else r"\s*;\s*|,?\s+", " ".join(texts))
        degrees = tuple(_number(name, part) for part in parts)
        if len(degrees) != 2 or abs(degrees[0]) > 90 or abs(degrees[1]) > 180:
            raise InputError("a position is a latitude and a longitude, as in 51.5, -0.12.")
        return degrees
    return _number(name, ", ".join(texts)) if texts else None


def _number(name: str, text: str) -> float:
    """A comma is a decimal one, unless it could as well divide thousands."""
    if not re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", text):
        with suppress(ValueError):
            if abs(number := float(text.replace(",", ".").replace("−", "-"))) < 10**_DIGITS:
                return round(number, _DIGITS)
    raise InputError(f"the number {shown(name)} is {shown(text)}. Write it plainly, as in 1234.5.")


def is_missing(value: Any) -> bool:
    """Whether it is None, or what pandas puts in an empty cell: NaN or NA."""
    is_nan = isinstance(value, Real) and value != value
    return value is None or bool(is_nan) or type(value).__name__ == "NAType"


def facet_values(texts: Iterable[str]) -> tuple[str, ...]:
    values = by_key(storable(text, "facet value", limits.TERM_CHARACTERS) for text in texts)
    if len(values) > limits.TAGS_PER_IMAGE:
        raise InputError(f"more than {limits.TAGS_PER_IMAGE:,} values of one facet")
    return tuple(values.values())


def flattened(sources: Iterable[Source]) -> Iterator[Path | Iterable[Row]]:
    """Each path by itself, and each run of rows together."""
    parts = chain.from_iterable(map(_parts, sources))
    for are_rows, run in groupby(parts, lambda part: isinstance(part, Mapping)):
        if are_rows:
            yield run
        else:
            yield from map(_path, run)


def _parts(source: Any) -> Iterable[Any]:
    from gcapdb.sources import memory

    if memory.is_frame(source):
        return memory.frame_rows(source)
    several = isinstance(source, Iterable) and not memory.is_whole(source)
    parts = source if several and not hasattr(source, "read") else [source]
    return (dict(part) if memory.is_row(part) else part for part in parts)


def _path(part: Any) -> Path:
    if not isinstance(part, str | os.PathLike):
        raise InputError(
            f"a source cannot be of the type {type(part).__name__}. Give the path of an image, a "
            "folder or a list, or rows such as {'image': 'a.jpg', 'tags': ['sky']}, "
            "{'image': 'a', 'regions': vectors} or {'id': 'a', 'image': pixels}."
        )
    return Path(os.path.expanduser(os.fsdecode(part)))  # noqa: PTH111  (never raises)


def problem(source: object, cause: str) -> Problem:
    """With a whole source. A URL is never found, and has lost a slash by becoming a path."""
    place = printable(source) if isinstance(source, Path) else "the rows"
    if cause.startswith("no such file") and (url := re.search(r"\b(\w\w+):[/\\](.+)", place)):
        return Problem(f"{url[1]}://{url[2]}", "gcapdb reads files, not URLs. Download it first.")
    return Problem(place, cause)


def is_list(source: Path) -> bool:
    """Whether `source` is a file that lists images, rather than an image or a folder."""
    return source.suffix.lower() in _LISTS and not os.path.isdir(source)  # noqa: PTH112


def read_items(
    source: Path | Iterable[Row], options: ReadOptions, passed: Counter[str] | None = None
) -> Iterator[Item | Problem]:
    """The images of a path or of rows, in a fixed order, with a Problem for each that is skipped.

    `passed` gets the suffixes of a folder's other files.
    Raises InputError if the source cannot be used at all.
    """
    try:
        if options.separator == "":
            raise InputError("`separator` is empty. Give the text between two tags, such as ';'.")
        with explained():
            items = _items(source, options, Counter() if passed is None else passed)
            yield from (_without_ignored(item, options.ignore) for item in items)
    except MemoryError:
        raise InputError(str(problem(source, "too large for the memory. Split it."))) from None
    except InputError as error:
        found = problem(source, str(error))
        joint = ", " if found.cause.startswith("line ") else ": "
        raise InputError(f"{found.place}{joint}{found.cause}") from error


def _items(
    source: Path | Iterable[Row], options: ReadOptions, passed: Counter[str]
) -> Iterable[Item | Problem]:
    from gcapdb.sources import arff, folder, json, spreadsheet

    if not isinstance(source, Path):
        return json.read_rows(source, options)
    if source.is_dir():
        os.scandir(source).close()
        return folder.read_folder(source, options, passed)
    if not source.exists():
        raise InputError("no such file or folder")
    if not source.is_file():
        raise InputError("not a regular file. Save it as one first.")
    if is_list(source):
        readers = dict.fromkeys(_JSON, json.read_json) | {".arff": arff.read_arff}
        return readers.get(source.suffix.lower(), spreadsheet.read_spreadsheet)(source, options)
    if not folder.is_image(source):
        raise InputError(
            "neither an image nor a list of images. "
            "Save a list as .csv, .tsv, .xlsx, .jsonl, .json or .arff."
        )
    return [folder.read_image(source, options)]


def _without_ignored(item: Item | Problem, patterns: Sequence[str]) -> Item | Problem:
    if not patterns or isinstance(item, Problem):
        return item
    tags = tuple(unignored(item.tags, patterns))
    people = tuple(name for name in item.people if name in tags)
    ignored = tuple(tag for tag in item.tags if tag not in tags)
    return replace(item, tags=tags, people=people, ignored=ignored)


def listed(names: Iterable[str | int]) -> str:
    """The first few, for a message."""
    first = [shown(x) if isinstance(x, str) else str(x) for x in islice(names, 13)]
    return ", ".join([*first[:12], "..."] if first[12:] else first)


def warn_of_unused(path: Path | None, names: Iterable[str]) -> None:
    if unused := listed(names):
        advice = "To use one, name it with `id_column`, `facets`, `numbers` or `words`."
        log.warning(problem(path, f"nothing was taken from {unused}. {advice}"))
