"""Images as the page shows them."""

from collections.abc import Sequence
from typing import Any

from gcapdb.store.protocol import Store

Json = dict[str, Any]


def tiles(store: Store, ids: Sequence[str], extras: Sequence[Json] | None = None) -> list[Json]:
    """In the order given, each with its extras. An image that has been removed is left out."""
    records = {record.id: record for record in store.images(list(set(ids)))}
    return [
        {
            "id": id_,
            "file": record.facts.path is not None,
            "tags": record.tags,
            "verdicts": list(record.verdicts.items()),
        }
        | extra
        for id_, extra in zip(ids, extras or [{}] * len(ids))
        if (record := records.get(id_))
    ]
