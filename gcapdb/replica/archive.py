"""The entries of the archive: records of pictures that have left, which the store keeps as text."""

import json
from collections.abc import Sequence
from dataclasses import asdict

from gcapdb.store.protocol import FileFacts, ImageRecord, Store


def to_json(image: ImageRecord) -> str:
    return json.dumps(asdict(image), separators=(",", ":"))


def read(text: str) -> ImageRecord | None:
    """None if the entry is damaged."""
    try:
        stored = json.loads(text)
        tuples = {name: tuple(value) for name, value in stored.items() if isinstance(value, list)}
        return ImageRecord(**stored | tuples | {"facts": FileFacts(**stored["facts"])})
    except (ValueError, TypeError, KeyError, AttributeError):
        return None


def archived(store: Store, keys: Sequence[str]) -> dict[str, ImageRecord]:
    entries = store.archive(keys) if keys else {}
    return {key: image for key, text in entries.items() if (image := read(text))}
