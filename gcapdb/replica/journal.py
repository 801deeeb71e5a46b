"""The latest commits, kept in the header, by which a reader catches up without a full export."""

import json
import secrets
from collections.abc import Sequence
from dataclasses import replace

from gcapdb.store.protocol import Header

CAPACITY = 1_000  # entries plus image ids
VOCABULARY = ""  # stands among the touched images for a change of term records; no id is empty


def token() -> str:
    """Random, since a counter would collide between a file and its restored backup."""
    return secrets.token_hex(12)


def next_header(header: Header, touched: Sequence[str]) -> Header:
    entries = [*json.loads(header.journal), [header.revision, list(touched)]]
    size = sum(1 + len(images) for _, images in entries)
    while size > CAPACITY:
        size -= 1 + len(entries.pop(0)[1])
    return replace(header, revision=token(), journal=json.dumps(entries))


def revisions(header: Header) -> list[str]:
    """The revisions that a reader can catch up from, newest first."""
    return [header.revision, *(revision for revision, _ in reversed(json.loads(header.journal)))]


def touched_since(header: Header, revision: str) -> set[str] | None:
    """The images changed since a revision, or None if the journal does not reach back that far."""
    if revision == header.revision:
        return set()
    touched: set[str] = set()
    for earlier, images in reversed(json.loads(header.journal)):
        touched.update(images)
        if earlier == revision:
            return touched
    return None
