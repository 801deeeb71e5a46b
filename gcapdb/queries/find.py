"""Stored images by their terms, names, folders, capture times and other attributes."""

import fnmatch
import os
import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from itertools import compress
from numbers import Real
from pathlib import Path

import numpy as np

from gcapdb.errors import InputError, require_one_of
from gcapdb.files import absolute, image_id
from gcapdb.graph.corpus import Corpus, Only
from gcapdb.graph.details import words_of
from gcapdb.graph.labels import Labels
from gcapdb.progress import counted, log
from gcapdb.replica.lookup import Name, stored_ids
from gcapdb.replica.reader import Replica
from gcapdb.vocabulary import find_family, term_key

Folder = str | os.PathLike[str] | None
When = str | date | None  # '2024', '2024-05', '2024-05-01' or '2024-05-01 09:30'; or a datetime
Facets = str | Sequence[str] | Mapping[str, str]  # as in 'camera=X100'

RATING = "rating"
_PERIOD = re.compile(r"\d{4}(-\d\d(-\d\d(T\d\d:\d\d(:\d\d(\.\d{1,6})?)?)?)?)?", re.ASCII)
_FIRST_MOMENT = "0001-01-01T00:00:00"


@dataclass(frozen=True)
class Filter:
    """Which stored images a query is about. `until` includes the whole period that it names."""

    only: Only = None
    under: Folder = None
    since: When = None
    until: When = None
    among: Sequence[str] | None = None  # ids; an unknown one is passed over
    facets: Sequence[str] = ()  # each 'name=value'. Of the values of one name, any will do
    rating: float | None = None  # or more
    words: str | None = None  # all of them, in any of an image's texts

    def __post_init__(self) -> None:
        if not isinstance(self.rating, Real | None):
            raise InputError(f"`rating` must be a number of stars, not {self.rating!r}")
        if not (self.words is None or (isinstance(self.words, str) and words_of(self.words))):
            raise InputError(f"`words` must be some words, not {self.words!r}")
        if self.only is not None:
            require_one_of(self.only, ("tagged", "untagged"), "value of `only`")
        if not isinstance(self.under, str | os.PathLike | None):
            raise InputError(f"`under` must be a folder's path, not {self.under!r}")
        since, until = self._periods()
        if since[: len(until)] > until:
            raise InputError(f"`since` ({since}) is later than `until` ({until})")

    def __bool__(self) -> bool:
        return self != Filter()

    def mask(
        self, corpus: Corpus, root: str | None, named: Iterable[str] | None = None
    ) -> np.ndarray:
        """Which images pass, of all or of the `named` ids. It warns of those with no date."""
        passing = corpus.having(self.only)
        if named is not None:
            passing = passing & _listed(corpus.ids, named)
        return self.narrowed(passing, corpus, root)

    def narrowed(self, passing: np.ndarray, corpus: Corpus, root: str | None) -> np.ndarray:
        """This mask, by ids, by folder, by attributes and by date."""
        if self.among is not None:
            listed = _listed(corpus.ids, self.among)
            if self.among and not listed.any():
                log.warning(f"No id of `among`, such as {self.among[0]!r}, is a stored image's.")
            passing = passing & listed
        if self.under is not None:
            inside = in_folder(corpus.ids, self.under, root)
            if not inside.any():
                raise InputError(f"{os.fspath(self.under)}: no stored image is in this folder")
            passing = passing & inside
        for having in self._by_attributes(corpus):
            passing = passing & having
        since, until = self._periods()
        if since or until:
            times = corpus.details.taken
            dated = times != b""
            if undated := int(np.sum(passing & ~dated)):
                message = f"The date filter left out {counted(undated)} with no capture time."
                log.warning(message, extra={"undated": undated})
            passing = passing & dated & (times >= since.encode()) & (times < f"{until}~".encode())
        return passing

    def _by_attributes(self, corpus: Corpus) -> Iterator[np.ndarray]:
        facets = corpus.facets
        chosen = [column for text in self.facets for column in find_facet(facets, text)]
        for name in {facets.values[column][0] for column in chosen}:
            yield _having(facets, [n for n in chosen if facets.values[n][0] == name])
        if self.rating is not None and self.rating > 0:
            stars = ((n, x) for n, (name, x) in enumerate(facets.values) if name == RATING)
            enough = [n for n, x in stars if x.isdecimal() and int(x) >= self.rating]
            numbers = corpus.details.numbers.get(RATING, np.zeros((1, 1)))
            yield _having(facets, enough) | (numbers[:, 0] >= self.rating)
        yield from mentions(corpus, self.words or "")

    def _periods(self) -> tuple[str, str]:
        return _period(self.since, "since"), _period(self.until, "until")


def find_facet(facets: Labels, text: str) -> list[int]:
    """The positions of the values that 'name=value' spells in any letter case, the exact first."""
    name, equals, value = (part.strip() for part in str(text).partition("="))
    require_one_of(name, sorted({name for name, _ in facets.values}), "facet")
    if not equals:
        raise InputError(f"give the facet with a value, as in '{name}=VALUE'")
    values = [its for each, its in facets.values if each == name]
    if not (spelt := [its for its in values if term_key(its) == term_key(value)]):
        require_one_of(value, values, name)
    return [facets.position[name, its] for its in sorted(spelt, key=value.__ne__)]


def mentions(corpus: Corpus, text: str) -> Iterator[np.ndarray]:
    """For each of these words, which images have it in a caption or in another text."""
    words = corpus.details.words
    for word in dict.fromkeys(words_of(text)):
        pairs = ((name, word) for name in corpus.details.texts)
        yield _having(words, [words.position[pair] for pair in pairs if pair in words.position])


def _listed(ids: Sequence[str], some: Iterable[str]) -> np.ndarray:
    """Which of these sorted ids are among `some`."""
    listed, places = np.zeros(len(ids), bool), ((bisect_left(ids, id_), id_) for id_ in some)
    listed[[row for row, id_ in places if row < len(ids) and ids[row] == id_]] = True
    return listed


def _period(when: When, argument: str) -> str:
    """The start that all ISO times within this year, month, day, minute or second share."""
    if when is None:
        return ""
    # A camera's clock has no time zone.
    text = str(when.replace(tzinfo=None) if isinstance(when, datetime) else when)
    text = text.strip().replace(" ", "T")
    if _PERIOD.fullmatch(text):
        with suppress(ValueError):
            datetime.fromisoformat(text + _FIRST_MOMENT[len(text) :])
            return text
    raise InputError(
        f"`{argument}={str(when)!r}` is not a date. Write it as 2024, 2024-05, 2024-05-31 or "
        "2024-05-31T09:30."
    )


def in_folder(ids: Sequence[str], folder: str | os.PathLike[str], root: str | None) -> np.ndarray:
    """Which sorted ids lie under a folder, named from the working directory or from the root.

    The folder need not exist, since its drive may be offline.
    """
    name = os.fspath(folder)
    if not name or "\0" in name:
        return np.zeros(len(ids), bool)
    from_here = _under(ids, absolute(name), root)
    if name.partition("/")[0] in (".", ".."):
        return from_here
    from_root = _under(ids, absolute(Path(root, name)), root) if root else _starting(ids, name)
    if from_here.any() and from_root.any() and (from_here != from_root).any():
        raise InputError(
            f"{name!r} is a folder both here and in the collection's root. Give the absolute path."
        )
    return from_here | from_root


def _under(ids: Sequence[str], folder: Path, root: str | None) -> np.ndarray:
    inside = _starting(ids, folder.as_posix())
    if root is None:
        return inside
    # The folder's own id would not do: it may be a link to the root, or to a folder there.
    within = Path(image_id(folder / "_", root)).parent
    if within == Path() or Path(root).is_relative_to(folder):
        return inside | ~np.fromiter(map(os.path.isabs, ids), bool)
    return inside | _starting(ids, within.as_posix())


def _starting(ids: Sequence[str], folder: str) -> np.ndarray:
    start, inside = unicodedata.normalize("NFC", folder).rstrip("/"), np.zeros(len(ids), bool)
    inside[bisect_left(ids, f"{start}/") : bisect_left(ids, f"{start}0")] = True  # '0' follows '/'
    return inside


def subfolders(ids: Sequence[str], folder: str) -> dict[str, int]:
    """The folders directly in this one, each with the number of these sorted ids under it."""
    prefix, found = folder and f"{folder.rstrip('/')}/", {}
    row, end = bisect_left(ids, prefix), bisect_left(ids, f"{prefix}\U0010ffff")
    while row < end:
        if (slash := ids[row].find("/", len(prefix) + 1)) < 0:
            row += 1
        else:
            name = ids[row][:slash]
            found[name] = bisect_left(ids, f"{name}0", row) - row
            row += found[name]
    return found


def named_ids(replica: Replica, names: Sequence[Name]) -> list[str]:
    """The ids of stored images, each named by its id, by its path or by a folder above it."""
    ids: list[str] = []
    every: list[str] = []
    for name, id_ in zip(names, stored_ids(replica, names)):
        if id_ is not None:
            ids.append(id_)
            continue
        every = every or sorted(replica.store.ids())
        inside = in_folder(every, name, replica.settings().root)
        if not inside.any():
            raise InputError(
                f"{os.fspath(name)!r} is not an image in this collection, nor a folder with one."
            )
        ids += compress(every, inside)
    return list(dict.fromkeys(ids))


def selected_ids(replica: Replica, names: Sequence[Name], filter_: Filter) -> list[str] | None:
    """Of the named images, or of all, those that pass. None if nothing narrows them down."""
    ids = named_ids(replica, names) if names else None
    if not filter_:
        return ids
    graph = replica.graph()
    return list(compress(graph.corpus.ids, filter_.mask(graph.corpus, graph.settings.root, ids)))


def find_images(
    corpus: Corpus,
    root: str | None,
    terms: Sequence[str],
    without: Sequence[str],
    name: str | None,
    filter_: Filter,
    pairs: bool,
    unreviewed: bool,
) -> np.ndarray:
    """Which images have all of `terms` and none of `without`."""
    passing = corpus.has("unreviewed") if unreviewed else np.ones(len(corpus), bool)
    passing[corpus.pairs[:, 1]] &= pairs
    for term in terms:
        passing &= _having(corpus.all_tags, _family(corpus, term))
    for term in without:
        passing &= ~_having(corpus.all_tags, _family(corpus, term))
    if filter_.only:
        # Unlike the walk, a person takes an image with only a name or an event for tagged.
        blanket = {key for key, record in corpus.vocabulary.items() if record.scope == "blanket"}
        telling = [n for n, key in enumerate(corpus.keys) if key not in blanket]
        passing &= _having(corpus.all_tags, telling) == (filter_.only == "tagged")
    if name is not None:
        passing[passing] = _named(compress(corpus.ids, passing), name)
    return filter_.narrowed(passing, corpus, root)


def page(
    ids: list[str], chosen: np.ndarray, after: str | None, offset: int, limit: int | None
) -> list[str]:
    """Some of the `chosen` ones of these sorted ids."""
    start = 0 if after is None else bisect_right(ids, after)
    return [ids[start + n] for n in np.flatnonzero(chosen[start:])[offset:][:limit].tolist()]


def _family(corpus: Corpus, term: str) -> list[int]:
    try:
        return find_family(term, corpus.terms, corpus.vocabulary)
    except InputError:
        # A term that the collection knows, but that no image has, is no slip of the pen.
        rejected = corpus.rejections.values
        recorded = (record.name for record in corpus.vocabulary.values())
        find_family(term, [*corpus.terms, *recorded, *rejected], corpus.vocabulary)
        return []


def _having(labels: Labels, columns: list[int]) -> np.ndarray:
    having = np.zeros(labels.members.shape[0], bool)
    having[labels.by_value[columns].indices] = True
    return having


def _named(ids: Iterable[str], glob: str) -> list[bool]:
    """Whether each one's file name or whole id matches, in any letter case."""
    if not isinstance(glob, str):
        raise InputError(f"`name` must be a pattern such as 'IMG_1*', not {glob!r}")
    matches = re.compile(fnmatch.translate(term_key(glob))).match
    keys = (id_.strip().lower() if id_.isascii() else term_key(id_) for id_ in ids)
    part = max(re.split(r"[*?]", term_key(glob).partition("[")[0]), key=len)  # a quick first test
    return [part in key and bool(matches(key) or matches(key.rpartition("/")[2])) for key in keys]
