"""The entries of the archive: records of pictures that have left, which the store keeps as text."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from gcapdb.images import KINDS, by_kind
from gcapdb.store.migration import history_text, with_history
from gcapdb.store.protocol import FileFacts, ImageRecord, Store
from gcapdb.vocabulary import Lexicon

NAME = "name:"  # how the key begins for a sidecar that stayed behind; any other is a picture's
_PLAIN = ("id", "verdicts", "listed", "serial", "pair")


def to_json(image: ImageRecord) -> str:
    parts = {name: vars(image)[name] for name in _PLAIN} | by_kind(image.given_attributes)
    history = history_text(replace(image, from_file=None))
    parts |= {"facts": vars(image.facts), "gcapdb_history": history}
    return json.dumps(parts, separators=(",", ":"))


def archived(store: Store, keys: Sequence[str] | None = None) -> dict[str, ImageRecord]:
    """By key, less those that are damaged."""
    lexicon, found = cache(lambda: Lexicon(store.terms())), {}
    for key, text in (store.archive(keys) if keys != [] else {}).items():
        try:
            stored = json.loads(text)
            plain = {name: stored[name] for name in _PLAIN}
            plain |= {kind: stored.get(kind, {}) for kind in KINDS}
            image = ImageRecord(facts=FileFacts(**stored["facts"]), **plain)
            found[key] = with_history(image, stored, lexicon)
        except (ValueError, TypeError, KeyError, AttributeError):
            continue
    return found


def pictures(store: Store) -> dict[str, ImageRecord]:
    """Their records, each with its key as its id, since a stored image may have the old one."""
    entries = archived(store).items()
    return {key: replace(image, id=key) for key, image in entries if not key.startswith(NAME)}
