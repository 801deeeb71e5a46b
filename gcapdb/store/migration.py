"""An image's history as text, and the same history from the fields that format 2 kept.

A record of an earlier format is converted as it is read, and stored anew when it next changes. So
a migration rewrites no records, and a kill cannot leave one half done.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from itertools import chain
from typing import Any

from gcapdb.images import FLAT, INSIDE, MACHINE
from gcapdb.store.protocol import KEYWORDS, FileKeywords, ImageRecord, Place
from gcapdb.vocabulary import Lexicon, by_path, path_key

FORMAT_2_FIELDS = ("written", "erased", "withdrawn", "seen", "ignored")
_HISTORY = ("ignored", "withdrawn", "decided", "confidences", "drawn", "review", "clock")
_FIELDS = {"f": FLAT, "n": "nested", "d": "digikam", "m": MACHINE}


def history_text(image: ImageRecord) -> str | None:
    keywords = asdict(image.keywords) if image.keywords.places else {}
    parts = {name: vars(image)[name] for name in _HISTORY}
    parts = _filled(parts | {"keywords": _filled(keywords)})
    parts |= {} if image.from_file is None else {"from_file": image.from_file}
    return json.dumps(parts, ensure_ascii=False, separators=(",", ":")) if parts else None


def with_history(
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
