"""Text from a user's file -> tags and names that a collection can store."""

import fnmatch
import re
from collections.abc import Iterable, Sequence
from functools import cache

from gcapdb import limits
from gcapdb.errors import InputError
from gcapdb.terms import term_key, term_name

TOOL_TAGS = ("darktable|*", "_digikam_internal_tags_*", "_digikam_root_tag_")
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def clean_tags(texts: Iterable[str], ignore: Sequence[str] = ()) -> tuple[str, ...]:
    """The distinct terms among `texts`, each in its first spelling, less the ignored ones."""
    ignored = _matcher((*TOOL_TAGS, *ignore))
    names: dict[str, str] = {}
    for text in texts:
        key = term_key(storable(text, "tag", limits.TERM_CHARACTERS))
        if key and key not in names and not ignored.match(key):
            names[key] = storable(term_name(text), "tag", limits.TERM_CHARACTERS)
            check_tag_count(len(names))
    return tuple(names.values())


def check_tag_count(count: int) -> None:
    if count > limits.TAGS_PER_IMAGE:
        raise InputError(f"more than {limits.TAGS_PER_IMAGE:,} tags on one image")


def by_key(texts: Iterable[str]) -> dict[str, str]:
    """Each term's key and its first spelling."""
    names: dict[str, str] = {}
    for text in texts:
        if key := term_key(text):
            names.setdefault(key, term_name(text))
    return names


def storable(text: str, what: str = "name", longest: int = limits.ID_CHARACTERS) -> str:
    if len(text) > longest and len(text.strip()) > longest:
        raise InputError(f"the {what} {shown(text)} has more than {longest:,} characters")
    if _UNSTORABLE.search(text):
        raise InputError(f"the {what} {shown(text)} has a NUL or bytes that are not text")
    return text


def shown(text: str) -> str:
    """A value quoted for a message."""
    return repr(text if len(text) <= 80 else text[:77] + "...")


@cache
def _matcher(patterns: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(fnmatch.translate(term_key(pattern)) for pattern in patterns))
