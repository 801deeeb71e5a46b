"""The patterns of tags to pass over, and the warning for one that matches nothing."""

import fnmatch
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gcapdb.errors import closest
from gcapdb.images import Item, Problem
from gcapdb.progress import log
from gcapdb.vocabulary import LEVEL, by_key, clean_tags, path_key, term_key


def without_ignored(
    items: Iterator[Item | Problem], patterns: Sequence[str]
) -> Iterator[Item | Problem]:
    spellings = [spelling for pattern in patterns for spelling in _spellings(pattern)]
    for item in items:
        if spellings and isinstance(item, Item):
            tags = clean_tags(item.tags, spellings)
            people = tuple(name for name in item.people if name in tags)
            ignored = tuple(tag for tag in item.tags if tag not in tags)
            yield replace(item, tags=tags, people=people, ignored=ignored)
        else:
            yield item


def _spellings(pattern: str) -> set[str]:
    """'Private | *' must catch that keyword, although it is read as 'Private|…'."""
    return {term_key(pattern), path_key(pattern)}


class IgnoreCheck:
    """Sees the items that some sources give, and then warns of the patterns that had no use."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._patterns = list(filter(None, patterns))
        self._tags: set[str] = set()

    def see(self, item: Item) -> None:
        if self._patterns:
            self._tags.update(item.tags, item.ignored)

    def warn(self) -> None:
        names = by_key(sorted(self._tags))
        by_leaf = {key.rpartition(LEVEL)[2]: name for key, name in names.items()} | names
        for pattern in self._patterns:
            if not any(fnmatch.filter(names, spelling) for spelling in _spellings(pattern)):
                close = closest(pattern, by_leaf) or closest(pattern.strip(f"*{LEVEL}"), by_leaf)
                hint = f" Did you mean {by_leaf[close]!r}?" if close else ""
                log.warning(f"`ignore={pattern!r}` matched no tag.{hint}")
