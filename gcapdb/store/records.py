"""Images and terms as both stores and the archive keep them, in this format and in earlier ones.

A record of an earlier format is converted as it is read, and stored anew when it next changes. So
a migration rewrites no records, and a kill cannot leave one half done.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, fields, replace
from datetime import UTC, datetime
from functools import cache
from itertools import chain
from typing import Any

from gcapdb.images import FLAT, INSIDE, KINDS, MACHINE, by_kind
from gcapdb.store.protocol import KEYWORDS, FileFacts, FileKeywords, ImageRecord, Place, Store
from gcapdb.vocabulary import Lexicon, TermRecord, by_path, path_key

MARKS = ("unreviewed", "accepted_confidence", "accepted_at")  # of an unreviewed tag's edge
FORMAT_2_FIELDS = ("written", "erased", "withdrawn", "seen", "ignored")
_HISTORY = ("ignored", "withdrawn", "decided", "confidences", "drawn", "review", "clock", "file")
_FACTS = [field.name for field in fields(FileFacts)]
_FIELDS = {"f": FLAT, "n": "nested", "d": "digikam", "m": MACHINE}
SIDECAR = "name:"  # begins the archive's key for one that stayed behind; others are pictures'
_ARCHIVED = ("id", "verdicts", "listed", "serial", "pair")


def image_fields(image: ImageRecord) -> dict[str, Any]:
    """Those that are alike in a row and in a node."""
    return vars(image.facts) | {
        "id": image.id,
        "listed": json.dumps(image.listed),
        "serial": image.serial,
        "pair": image.pair,
        "gcapdb_added": image.added,
        "gcapdb_history": _history_text(image),
        **dict.fromkeys(FORMAT_2_FIELDS),
    }


def image_record(
    stored: Mapping[str, Any], lexicon: Callable[[], Lexicon], **others: Any
) -> ImageRecord:
    """From `image_fields`, some of which an earlier format lacks, and the record's other parts."""
    others |= {name: stored.get(name) for name in ("serial", "pair", "stamp")}
    facts, listed = FileFacts(*map(stored.get, _FACTS)), json.loads(stored["listed"] or "{}")
    others |= {"listed": listed, "added": stored.get("gcapdb_added")}
    return _with_history(ImageRecord(stored["id"], facts, **others), stored, lexicon)


def term_record(stored: Mapping[str, Any]) -> TermRecord:
    """From a row or a node, where a field may be missing or have been set by hand."""
    aliases, scope = stored.get("aliases"), stored.get("scope")
    flags = {x: stored.get(x) == 1 for x in ("added", "muted", "unmuted", "category")}
    texts = {x: stored[x] for x in ("about", "unlike", "uri") if isinstance(stored.get(x), str)}
    return TermRecord(
        str(stored.get("key") if stored.get("name") is None else stored["name"]),
        aliases=tuple(map(str, aliases)) if isinstance(aliases, list) else (),
        scope=scope if scope in ("blanket", "event") else None,
        **dict[str, Any](flags | texts),
    )


def term_properties(term: TermRecord) -> dict[str, Any]:
    """Of its node, which has only those that are set."""
    return {"key": term.key} | {name: value or None for name, value in vars(term).items()}


def tag_marks(image: ImageRecord, key: str) -> dict[str, Any]:
    """The MARKS of a tag's edge. A person's tag has none."""
    if key not in image.confidences:
        return dict.fromkeys(MARKS)
    time = datetime.fromtimestamp(image.decided.get(key, 0) // 10**9, UTC)
    return dict(zip(MARKS, (True, image.confidences[key], time.isoformat())))


def facet_rows(images: Iterable[ImageRecord]) -> Iterator[tuple[str, str, str]]:
    """The image's id, the facet's name and its value, for each HAS_FACET."""
    for image in images:
        for name, values in image.facets.items():
            yield from ((image.id, name, value) for value in values)


def attribute_rows(image: ImageRecord) -> Iterator[tuple[str, str, Any, str | None, Any]]:
    """The image's id, and the name, number, text and position of each of its Attribute nodes."""
    for name in sorted({*image.numbers, *image.words}):
        number = image.numbers.get(name)
        position = dict(zip(("latitude", "longitude"), number)) if type(number) is tuple else None
        yield image.id, name, None if position else number, image.words.get(name), position


def archive_entry(image: ImageRecord) -> str:
    parts = {name: vars(image)[name] for name in _ARCHIVED} | by_kind(image.given_attributes)
    history = _history_text(replace(image, from_file=None))
    parts |= {"facts": vars(image.facts), "gcapdb_history": history}
    return json.dumps(parts, separators=(",", ":"))


def archived(store: Store, keys: Sequence[str] | None = None) -> dict[str, ImageRecord]:
    """By key, less those that are damaged."""
    lexicon, found = cache(lambda: Lexicon(store.terms())), {}
    for key, text in (store.archive(keys) if keys != [] else {}).items():
        try:
            stored = json.loads(text)
            plain = {name: stored[name] for name in _ARCHIVED}
            plain |= {kind: stored.get(kind, {}) for kind in KINDS}
            image = ImageRecord(facts=FileFacts(**stored["facts"]), **plain)
            found[key] = _with_history(image, stored, lexicon)
        except (ValueError, TypeError, KeyError, AttributeError):
            continue
    return found


def archived_pictures(store: Store) -> dict[str, ImageRecord]:
    """Their records, each with its key as its id, since a stored image may have the old one."""
    entries = archived(store).items()
    return {key: replace(image, id=key) for key, image in entries if not key.startswith(SIDECAR)}


def _history_text(image: ImageRecord) -> str | None:
    keywords = asdict(image.keywords) if image.keywords.places else {}
    parts = {name: vars(image)[name] for name in _HISTORY}
    parts = _filled(parts | {"keywords": _filled(keywords)})
    parts |= {} if image.from_file is None else {"from_file": image.from_file}
    return json.dumps(parts, ensure_ascii=False, separators=(",", ":")) if parts else None


def _with_history(
    image: ImageRecord, stored: Mapping[str, Any], lexicon: Callable[[], Lexicon]
) -> ImageRecord:
    """`stored` has its `gcapdb_history`, or else format 2's fields, each as JSON or decoded."""
    if text := stored.get("gcapdb_history"):
        parts = json.loads(text)
        keywords = parts.pop("keywords", {})
        places = {name: Place(**place) for name, place in keywords.pop("places", {}).items()}
        return replace(image, keywords=FileKeywords(**keywords, places=places), **parts)
    old = {name: stored.get(name) or {} for name in FORMAT_2_FIELDS}
    if not any(old.values()):
        return image
    old = {name: json.loads(x) if isinstance(x, str) else x for name, x in old.items()}
    return _from_format_2(image, old, lexicon())


def _filled(parts: Mapping[str, Any]) -> dict[str, Any]:
    return {name: part for name, part in parts.items() if part}


def _from_format_2(image: ImageRecord, old: Mapping[str, Any], lexicon: Lexicon) -> ImageRecord:
    """There the keywords that gcapdb had written counted as the file's, and those erased not."""
    written, seen = by_path(old["written"]), dict(old["seen"])
    counted = [name for name in image.listed.get(KEYWORDS, ()) if path_key(name) not in written]
    listed = {**image.listed, KEYWORDS: [*counted, *old["erased"]]}
    # A written tag stays the file's if it has no other source left.
    sourced = lexicon.terms(chain(*listed.values())).keys()
    tags = lexicon.terms(name for name, verdict in image.verdicts.items() if verdict == "file")
    orphans = {key for key, name in written.items() if lexicon.key(name) in tags.keys() - sourced}
    listed[KEYWORDS] += [written.pop(key) for key in sorted(orphans)]

    merged, shadowed, times = (seen.pop(note, {}) for note in ("merged", "shadowed", "modified"))
    held = [name for name, mark in merged.items() if not mark]
    given = by_path([*(name for name in held if path_key(name) not in written), *old["erased"]])
    places = {}
    for place, names in seen.items():
        theirs = given | by_path(shadowed)
        if place == INSIDE and len(seen) > 1:  # it did not record whether it had embedded them
            theirs |= written
        unmarked = (name for name, letters in names.items() if "m" not in letters)
        places[place] = Place(
            {name: [_FIELDS[letter] for letter in letters] for name, letters in names.items()},
            [name for name in unmarked if path_key(name) in theirs],
            int(times[place]) if place in times else None,
        )
    guesses = [name for name, mark in merged.items() if mark]
    return replace(
        image,
        listed=_filled(listed),
        ignored={source: its for source, its in old["ignored"].items() if source != KEYWORDS},
        withdrawn=[name for name in old["withdrawn"] if lexicon.key(name) in sourced],
        keywords=FileKeywords(list(given.values()), held, guesses, [], places),
    )
