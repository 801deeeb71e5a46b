"""Terms are text: when two spellings are one term, and which term a query means."""

import ast
import difflib
import fnmatch
import json
import re
import unicodedata
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any, Literal

from gcapdb import limits
from gcapdb.errors import InputError
from gcapdb.progress import log

LEVEL = "|"  # between the parts of a hierarchical term, as in 'Trip|2024|Föhr'
LOCK = "", True  # among the rules for muting, it says that the vocabulary is locked

Scope = Literal["blanket", "event"]


@dataclass(frozen=True)
class Term:
    term: str
    images: int  # how many have it
    muted: bool = False  # kept, found and written, but neither learned nor suggested
    aliases: tuple[str, ...] = ()  # other names that stand for it
    about: str | None = None  # what it means
    scope: Scope | None = None  # if gcapdb found it on nearly everything, or bound to a shoot
    uri: str | None = None  # of its concept in a thesaurus


@dataclass(frozen=True)
class TermRecord:
    """What is stored about a term, besides the images that have it."""

    name: str
    added: bool = False  # by a person, so it stays when no image has it
    about: str | None = None  # a description, which the text model reads in place of the name
    muted: bool = False
    aliases: tuple[str, ...] = ()  # other names that sources may give for it
    # Set by gcapdb for a term that says nothing of a picture: one on nearly all, or on one shoot.
    scope: Scope | None = None
    unmuted: bool = False  # by a person, so that a face region does not mute it again
    category: bool = False  # a [category] of an imported keyword list, which only groups terms
    unlike: str | None = None  # the keys of terms that a person said it is not, one a line
    uri: str | None = None  # of its concept in a thesaurus

    @property
    def key(self) -> str:
        return term_key(self.name)

    @property
    def plain(self) -> bool:
        """Whether there is nothing to record but the spelling."""
        return self.scope is None and not (self.kept or self.unlike)

    @property
    def kept(self) -> bool:
        """Whether the record stays when no image has the term."""
        flags = self.added, self.muted, self.unmuted, self.category
        return any(flags) or bool(self.about or self.aliases or self.uri)

    @property
    def learned(self) -> bool:
        return not self.muted and self.scope is None


Vocabulary = Mapping[str, TermRecord]  # by key. A term with nothing to record may be left out


class Lexicon:
    """A collection's term records, and what becomes of a name that a source or a person gives."""

    def __init__(self, records: Iterable[TermRecord], muting: Iterable[Sequence[Any]] = ()) -> None:
        self.records = {record.key: record for record in records}
        self.muting = [(pattern, muted) for pattern, muted in muting]  # the last match decides
        self._aliases = {
            term_key(alias): record.name
            for record in self.records.values()
            for alias in filter(None, (*record.aliases, record.uri))
        }

    @property
    def names(self) -> list[str]:
        """In the order of their keys."""
        return [self.records[key].name for key in sorted(self.records)]

    def resolve(self, name: str) -> str:
        """The term that a name stands for. An alias holds for what lies below it too."""
        if not self._aliases:
            return name
        if (key := term_key(name)) in self._aliases:
            return self._aliases[key]
        if key in self.records:
            return name
        path: list[str] = []
        for part in name.split(LEVEL):
            path.append(part)
            level = term_key(LEVEL.join(path))
            # 'Tiger' may have become 'Tiger|Bengal', which says nothing of 'Tiger|Siberian'.
            if (meant := self._aliases.get(level)) and not is_below(meant, level):
                path = [meant]
        return LEVEL.join(path)

    def typed(self, name: str) -> str:
        """As `resolve`, but a person's 'Trip | Rome' is the term 'Trip|Rome' if there is one."""
        meant, plain = self.resolve(name), self.resolve(path_name(name))
        known = term_key(meant) not in self.records and term_key(plain) in self.records
        return plain if known else meant

    def key(self, name: str) -> str:
        return term_key(self.resolve(name))

    def term(self, name: str) -> str:
        """As `resolve`, in the spelling that the collection has."""
        return self.record(self.resolve(name)).name

    def terms(self, names: Iterable[str]) -> dict[str, str]:
        """The terms that these names stand for, by key."""
        return by_key(map(self.resolve, names))

    def record(self, name: str) -> TermRecord:
        """The stored one, or the one that a new term starts with."""
        key = term_key(name)
        return self.records.get(key) or TermRecord(name, muted=self._by_pattern(key, False))

    def newly_muted(self, names: Iterable[str], people: Iterable[str] = ()) -> list[TermRecord]:
        """Muted records for the arriving terms that name a face, or are new and unwanted.

        Those match a pattern, or come while the vocabulary is locked, which is reported.
        """
        faces, muted, locked = self.terms(people), [], LOCK in self.muting
        for key, name in self.terms(names).items():
            record, is_new = self.record(name), key not in self.records
            face = key in faces and not record.unmuted and self._by_pattern(key, True)
            if (face and not record.muted) or (is_new and (record.muted or locked)):
                muted.append(replace(record, muted=True))
            if is_new and locked:
                log.warning(f"{name!r} is not in the locked vocabulary. It is kept, but muted.")
        return muted

    def require_allowed(self, name: str) -> None:
        """A locked vocabulary has the terms that were imported or added, or are not muted."""
        its = self.records.get(term_key(name))
        if LOCK in self.muting and not (its and (its.uri or its.added or not its.muted)):
            leaves = {x.name: term_key(leaf(x.name)) for x in self.records.values() if not x.muted}
            close = difflib.get_close_matches(term_key(leaf(name)), {*leaves.values()})
            meant = [term for term, key in leaves.items() if key in close][:5]
            hint = f"Did you mean {_either(meant)}?" if meant else "Add it with 'terms add' first."
            raise InputError(f"{name!r} is not in the vocabulary, which is locked. {hint}")

    def _by_pattern(self, key: str, otherwise: bool) -> bool:
        rules = reversed(self.muting)
        return next((muted for rule, muted in rules if fnmatch.fnmatchcase(key, rule)), otherwise)


def term_name(text: str) -> str:
    return unicodedata.normalize("NFC", text).strip()


@lru_cache(2**16)  # each revision asks again for every term's
def term_key(text: str) -> str:
    return unicodedata.normalize("NFC", term_name(text).casefold())


def path_name(text: str) -> str:
    """A hierarchical keyword in its plain spelling: '/Trip/Rome' and 'Trip | Rome' are 'Trip|Rome'.

    Other text, such as 'AC/DC' or ':|', stays as it is.
    """
    name = term_name(text)
    slashed = LEVEL not in name and name.startswith("/") and "/" in name.strip("/")
    if not (slashed or LEVEL in name) or not any(map(str.isalnum, name)):
        return name
    parts = [part for part in map(str.strip, name.split("/" if slashed else LEVEL)) if part]
    return LEVEL.join(parts) if len(parts) > 1 else path_name(parts[0])


@lru_cache(2**16)
def path_key(text: str) -> str:
    return term_key(path_name(text))


def find_term(text: str, names: Sequence[str], vocabulary: Vocabulary | None = None) -> int:
    """The position of the term that `text` spells: in full, by an alias or by its last part."""
    keys = list(map(term_key, names))
    key = term_key(_meant(text, keys, vocabulary))
    if key in keys:
        return keys.index(key)
    _refuse_unused(key, vocabulary)
    return names.index(_only(text, [n for n in names if term_key(leaf(n)) == key], names))


def find_family(text: str, names: Sequence[str], vocabulary: Vocabulary | None = None) -> list[int]:
    """The positions of the term that `text` spells and of all those below it, ascending."""
    meant = _meant(text, list(map(term_key, names)), vocabulary)
    # 'Tiger' is still the level above 'Tiger|Amur' once the term has become 'Tiger|Bengal'.
    level, found = text if is_below(meant, text) else meant, families(names, vocabulary or {})
    if path_key(level) in found:
        return found[path_key(level)]
    _refuse_unused(path_key(level), vocabulary)
    return found[find_level(level, names)]


def families(names: Sequence[str], vocabulary: Vocabulary) -> dict[str, list[int]]:
    """By each level's key, the terms at it and below. A concept lies where its aliases do too."""
    found: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        levels = [path_key(name)]
        for level in levels:
            found.setdefault(level, []).append(position)
            aliases = record.aliases if (record := vocabulary.get(level)) and record.uri else ()
            above = {path.rpartition(LEVEL)[0] for path in (level, *map(path_key, aliases))}
            levels += above - {"", *levels}
    return found


def _refuse_unused(key: str, vocabulary: Vocabulary | None) -> None:
    if vocabulary and key in vocabulary and vocabulary[key].uri:
        name = vocabulary[key].name
        raise InputError(f"no image has {name!r} yet. To look for it by its name, run 'terms add'.")


def find_level(text: str, names: Iterable[str]) -> str:
    """The key of the level that `text` names. It need not be a term, nor be given in full."""
    paths = (path_name(name).split(LEVEL) for name in names)
    levels = by_key(LEVEL.join(path[: n + 1]) for path in paths for n in range(len(path)))
    if (wanted := path_key(text)) in levels:
        return wanted
    matches = [levels[key] for key in sorted(levels) if key.endswith(LEVEL + wanted)]
    return term_key(_only(text, matches, levels.values()))


def leaf(name: str) -> str:
    return name.rpartition(LEVEL)[2].strip()


def is_below(name: str, level: str) -> bool:
    return term_key(name).startswith(term_key(level) + LEVEL)


def _meant(text: str, keys: Sequence[str], vocabulary: Vocabulary | None) -> str:
    if not isinstance(text, str):
        raise InputError(f"a term is text, which {text!r} is not")
    if term_key(text) in keys:
        return text
    text = path_name(text) if path_key(text) in keys else text
    return Lexicon(vocabulary.values()).typed(text) if vocabulary else text


def _only(text: str, matches: Sequence[str], names: Iterable[str]) -> str:
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise InputError(f"{text!r} could be {_either(matches)}. Give the whole term.")
    known = by_key(each for name in names for each in (name, leaf(name)))
    close = [known[key] for key in difflib.get_close_matches(term_key(text), known)]
    hint = f" Did you mean {_either(close)}?" if close else ""
    raise InputError(f"{text!r} is not a term in this collection.{hint}")


def _either(terms: Sequence[str]) -> str:
    return " or ".join(map(repr, terms))


TOOL_TAGS = ("darktable|*", "_digikam_internal_tags_*", "_digikam_root_tag_")
# A list or an object as JSON or Python writes one, but not '[draft]'.
TAG_LIST = re.compile(
    r"""(?=.*\]\Z)\[\s*+(["'\]{]|[-\d][^,]*+,)|(?=.*\}\Z)\{\s*+["'}]""", re.DOTALL
)
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
# Text that already starts with apostrophes gets one more, so that taking one off is always right.
_FORMULA = re.compile(r"'*(\s*[=+\-@＝＋－＠]|[\t\r])")
_KEEPS_ZEROS = re.compile(r'="([^"]*)"')  # as other programs write 007


def clean_tags(texts: Iterable[str]) -> tuple[str, ...]:
    """The distinct terms among `texts`, each in its first spelling, less tools' own tags."""
    ignored = _matcher(TOOL_TAGS)
    names: dict[str, str] = {}
    for text in texts:
        key = term_key(storable(text, "tag", limits.TERM_CHARACTERS))
        if key and key not in names and not ignored.match(key):
            names[key] = storable(term_name(text), "tag", limits.TERM_CHARACTERS)
            check_tag_count(len(names))
    return tuple(names.values())


def unignored(names: Iterable[str], patterns: Sequence[str]) -> list[str]:
    """The distinct terms that no pattern matches. 'Private | *' catches 'Private|Bo' too."""
    ignored = _matcher((*TOOL_TAGS, *patterns, *map(path_name, patterns)))
    return [name for key, name in by_key(names).items() if not ignored.match(key)]


def clean_term(term: str) -> str:
    """The name of a term that a person typed."""
    try:
        (name,) = clean_tags([term])
    except (TypeError, ValueError):
        raise InputError(
            f"{term!r} cannot be a term: a term is text that is not blank and not a tool's own tag"
        ) from None
    return name


def clean_about(text: str) -> str | None:
    if not isinstance(text, str):
        raise InputError(f"`about` is text, which {text!r} is not")
    return storable(text, "description", limits.TERM_CHARACTERS).strip() or None


def guarded(text: str) -> str:
    """The text for a CSV cell, which no spreadsheet runs and which `unguarded` reads back."""
    return f"'{text}" if _FORMULA.match(text) else text


def unguarded(cell: str) -> str:
    if cell.startswith("'") and _FORMULA.match(cell):
        return cell[1:]
    quoted = cell.startswith("=") and _KEEPS_ZEROS.fullmatch(cell)
    return quoted[1] if quoted else cell


def tags_cell(tags: Sequence[str]) -> str:
    """Divided by semicolons, or a JSON list where that could be read in another way."""
    text = ";".join(tags)
    if text[:1] + text[-1:] in ("[]", "{}") or any(re.search("[;\r\n]", tag) for tag in tags):
        return json.dumps(tags, ensure_ascii=False)
    # The semicolon keeps a lone 'red, white' or 'Places|Paris' whole.
    return f"{text};" if len(tags) == 1 and re.search("[,|]", text) else text


def split_tags(cell: str, separator: str) -> list[str]:
    """A cell is tags between separators or line ends, or a list as JSON or Python writes one."""
    if TAG_LIST.match(cell):
        return _listed(cell)
    return [tag for line in cell.split("\n") for tag in line.split(separator)]


def _listed(cell: str) -> list[str]:
    try:
        try:
            values = json.loads(cell, parse_float=str, parse_int=str)
        except ValueError:
            with warnings.catch_warnings(action="ignore"):
                values = ast.literal_eval(cell) if len(cell) < 2**17 else None
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        values = None
    return tag_texts(values if isinstance(values, list) else [values])


def tag_texts(values: list[Any]) -> list[str]:
    match values:
        case [{"choices": list(choices), **others}] if not others:  # Label Studio's
            values = choices
    if not all(type(value) in (str, int) for value in values):
        raise InputError('the tags are not a plain list of texts, such as ["sky", "1.10"]')
    return [str(value) for value in values]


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


def by_path(texts: Iterable[str]) -> dict[str, str]:
    """As `by_key`, for keywords as a file holds them: in their plain spelling."""
    return by_key(map(path_name, texts))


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
