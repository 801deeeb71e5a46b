"""Reading the sources of an `add` into entries, and giving each its id. No lock is held."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from gcapdb.adding.entries import Entry
from gcapdb.errors import InputError, closest
from gcapdb.files import absolute, image_id
from gcapdb.images import Item, Problem, attributes_of
from gcapdb.media.attributes import iso_time
from gcapdb.progress import counted, log
from gcapdb.replica import identity
from gcapdb.replica.writer import Session
from gcapdb.sources import NOUNS, OWN_ID, ReadOptions, Row, is_list, read_items
from gcapdb.store.protocol import KEYWORDS
from gcapdb.vocabulary import LEVEL, by_key, shown, unignored

ROWS = "<rows>"  # the source of tags that a program passes in


class Scan:
    def __init__(self, session: Session, options: ReadOptions) -> None:
        self.session = session
        if options.ignore:
            session.settings = replace(session.settings, ignore=list(filter(None, options.ignore)))
        self.options = replace(options, ignore=tuple(session.settings.ignore))
        self.problems: list[Problem] = []
        self.passed: Counter[str] = Counter()
        self.folders: list[Path] = []
        self.lists: set[str] = set()  # those that were read to their end
        self.empty: list[Path] = []  # folders, which may be drives that are not mounted
        self._patterns, self._tags = options.ignore, set[str]()
        self._unused = set(options._named)
        self._odd_times: list[tuple[str, str]] = []  # the place and the text of each
        self._name = lru_cache(1)(image_id)  # a list's, which each of its rows asks for

    @property
    def locations(self) -> identity.Locations:
        return identity.Locations(self._root, tuple(self.folders))

    def entries(self, sources: Iterable[Path | Iterable[Row]]) -> Iterator[Entry]:
        for source in sources:
            try:
                yield from self._entries_of(source)
            except InputError as error:
                self.problems.append(Problem.of(error))

    def renewed(self, entry: Entry) -> Entry:
        """A copy that is yet to be compared. Its id changes if another client set the root."""
        source = self._name(entry.listing, self._root) if entry.listing else entry.source
        if entry.source in self.lists and source not in self.lists:
            self._finish_list(source)
        return self._entry(entry.item, source, entry.listing)

    def with_fresh_keywords(self, item: Item) -> Item:
        [fresh] = read_items(Path(item.path or ""), self.options)
        if isinstance(fresh, Problem):
            raise InputError(fresh.cause)
        keywords = {name: vars(fresh)[name] for name in ("tags", "people", "ignored", "places")}
        return replace(item, **keywords)

    def warn(self) -> None:
        _warn_of_idle_patterns(self._patterns, self._tags)
        if not self.problems:
            for kind, name in sorted(self._unused):
                log.warning(f"No table or JSON row gave {NOUNS[kind]} {name!r}.")
        for place, text in self._odd_times[:1]:
            log.warning(
                f"{place}: {shown(text)} is not a time like 2024-05-31 09:30. "
                f"'taken' was passed over for {counted(len(self._odd_times))}."
            )

    @property
    def _root(self) -> str | None:
        return self.session.settings.root

    def _entries_of(self, source: Path | Iterable[Row]) -> Iterator[Entry]:
        name, listing, seen = ROWS, None, set()
        if isinstance(source, Path):
            path = absolute(source)
            self._find_root(path)
            listing = path if is_list(path) else None
            name = image_id(path, self._root) if listing else KEYWORDS
            if path.is_dir():
                self.folders.append(path)
        for item in read_items(source, self._options_for(name), self.passed):
            if isinstance(item, Problem):
                self.problems.append(item)
            elif (entry := self._entry(item, name, listing)).id in seen:
                cause = f"{entry.id!r} was given earlier in this source"
                self.problems.append(Problem(item.place, cause))
            else:
                seen.add(entry.id)
                entry.item = self._noted(item)
                yield entry
        if listing:
            self._finish_list(image_id(listing, self._root))
        elif name == KEYWORDS and path.is_dir() and not seen:
            self.empty.append(path)

    def _entry(self, item: Item, source: str, listing: Path | None) -> Entry:
        id_ = item.id or image_id(absolute(item.path or ""), self._root)
        return Entry(item, source, id_, listing=listing, epoch=self.session.epoch)

    def _finish_list(self, name: str) -> None:
        self.lists.add(name)
        if found := self._options_for(name)._columns:
            # The columns are remembered, or the next sync could take them for tags.
            settings, its = self.session.settings, sorted([*key, x] for key, x in found.items())
            self.session.settings = replace(settings, columns={**settings.columns, name: its})

    def _options_for(self, source: str) -> ReadOptions:
        earlier = self.session.settings.columns.get(source, ())
        return replace(self.options, _earlier=earlier, _root=self._root)

    def _noted(self, item: Item) -> Item:
        """The item with its capture time in ISO 8601, once the warnings have taken note of it."""
        self._tags.update(item.tags, item.ignored)
        self._unused.difference_update(attributes_of(item), [OWN_ID] if item.id else [])
        if item.taken is None:
            return item
        if (taken := iso_time(item.taken)) is None and item.taken != "NaT":  # pandas' empty time
            self._odd_times.append((item.place, item.taken))
        return replace(item, taken=taken)

    def _find_root(self, source: Path) -> None:
        """The first source's folder is the root, until a later source shows where it has moved."""
        session = self.session
        if source.exists() and not (self._root and Path(self._root).exists()):
            folder = source if source.is_dir() else source.parent
            root = identity.moved_root(session.store, folder) if self._root else folder
            if root:
                session.settings = replace(session.settings, root=str(root))


def _warn_of_idle_patterns(patterns: Iterable[str], tags: Iterable[str]) -> None:
    """Of those of `ignore` that match none of the tags that the sources had."""
    names = by_key(sorted(tags))
    by_leaf = {key.rpartition(LEVEL)[2]: name for key, name in names.items()} | names
    for pattern in filter(None, patterns):
        if len(unignored(names, [pattern])) == len(names):
            close = closest(pattern, by_leaf) or closest(pattern.strip(f"*{LEVEL}"), by_leaf)
            hint = f" Did you mean {by_leaf[close]!r}?" if close else ""
            log.warning(f"`ignore={pattern!r}` matched no tag.{hint}")
