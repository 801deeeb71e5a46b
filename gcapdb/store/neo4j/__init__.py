"""A collection in Neo4j."""

import json
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import asdict
from typing import Any

from neo4j import ManagedTransaction

from gcapdb.errors import StoreError
from gcapdb.store.neo4j import queries
from gcapdb.store.neo4j.connection import LEASE_MS, Connection
from gcapdb.store.protocol import (
    FORMAT,
    GIVEN,
    REJECTED,
    UNDO_ENTRIES,
    BlobRecord,
    Change,
    Counts,
    FileFacts,
    Header,
    ImageRecord,
    LinkRecord,
    RegionRecord,
    Verdict,
    blob_id,
    facet_rows,
    require_known_format,
    term_properties,
    term_record,
)
from gcapdb.vocabulary import TermRecord, term_key

PAGE = 500  # images in one read


class _Lease(threading.local):
    token: str | None = None  # set only in the thread that is writing


class _CommittedError(Exception):
    """The first try of a commit got through, and only its answer was lost."""


class _Rows(list[Any]):
    """The driver makes the `repr` of every parameter for its log, even with logging off."""

    def __repr__(self) -> str:
        return f"<{len(self)} rows>"


class Neo4jStore:
    dialect = "neo4j"

    def __init__(self, location: str, auth: tuple[str, str] | None = None) -> None:
        self._connection = Connection(location, auth)
        self.name = self._connection.name
        self._lease = _Lease()

    def header(self) -> Header | None:
        rows = self._connection.read(queries.HEADER)
        if rows and rows[0][1] not in (None, self._lease.token):
            self._connection.write(queries.WAIT_FOR_COMMIT)
            rows = self._connection.read(queries.HEADER)
        if rows and rows[0][0]["uuid"]:
            require_known_format(self.name, rows[0][0]["format"])
            return Header(**rows[0][0])
        for (labels,) in self._connection.read(queries.FOREIGN_LABELS):
            raise StoreError(
                f"{self.name}: the database holds other data labelled :{':'.join(labels)}, which "
                "gcapdb would mistake for its own. Use an empty database."
            )
        return None

    def reading(self) -> AbstractContextManager[None]:
        return nullcontext()

    @contextmanager
    def writing(self) -> Iterator[None]:
        if (header := self.header()) is None or header.format < FORMAT:
            for statement in queries.SCHEMA:
                self._connection.write(statement)
        try:
            with self._connection.lease() as self._lease.token:
                yield
        finally:
            self._lease.token = None

    def commit(self, change: Change) -> None:
        def check_lease(tx: ManagedTransaction, query: str) -> None:
            held = tx.run(query, lease=self._lease.token, duration=LEASE_MS).value()
            if not held:
                raise StoreError(f"{self.name}: another writer took over. Run the command again.")
            if held[0] == change.header.revision:
                raise _CommittedError

        def work(tx: ManagedTransaction) -> None:
            check_lease(tx, queries.LEASED_REVISION)
            if change.all_regions:
                tx.run(queries.DROP_REGIONS).consume()
                tx.run(queries.DROP_UNUSED_BLOBS).consume()
            if change.touched or change.terms or change.regions:
                _write_images_and_terms(tx, change)
            _write_derived(tx, change)
            _unwind(tx, queries.DROP_UNDO, list(change.undo))
            _unwind(tx, queries.PUT_UNDO, [row for row in change.undo.items() if row[1]])
            _unwind(tx, queries.DROP_ARCHIVED, list(change.archive))
            _unwind(tx, queries.PUT_ARCHIVED, [row for row in change.archive.items() if row[1]])
            # The header is locked last, since readers and waiting writers need that lock too.
            check_lease(tx, queries.RENEW_LEASE)
            tx.run(queries.SET_HEADER, header=asdict(change.header), duration=LEASE_MS).consume()

        with suppress(_CommittedError):
            self._connection.transact(work)

    def terms(self) -> list[TermRecord]:
        return list(map(term_record, self._connection.read(queries.TERMS)[0][0]))

    def undo_log(self, last: int = UNDO_ENTRIES) -> dict[int, str]:
        return {row[0]: row[1] for row in self._connection.read(queries.UNDO_LOG, last=last)}

    def archive(self, keys: Sequence[str] | None = None) -> dict[str, str]:
        query = queries.ARCHIVE if keys is None else queries.ARCHIVED
        return {row[0]: row[1] for row in self._connection.read(query, keys=list(keys or ()))}

    def images(self, ids: Sequence[str] | None = None) -> Iterator[ImageRecord]:
        return map(_image, self._by_image(queries.IMAGE_ROWS, ids))

    def ids(self) -> list[str]:
        return self._connection.read(queries.IDS)[0][0]

    def ids_with(self, digests: Sequence[str]) -> list[str]:
        return self._connection.read(queries.IDS_WITH, digests=list(digests))[0][0]

    def regions(self, images: Sequence[str] | None = None) -> Iterator[RegionRecord]:
        for id_, modality, vector, box, token in self._by_image(queries.REGION_ROWS, images):
            image, _, number = id_.rpartition("#")
            if number.isdecimal():
                yield RegionRecord(image, int(number), modality, vector, box and tuple(box), token)

    def links(self, images: Sequence[str] | None = None) -> Iterator[LinkRecord]:
        return (LinkRecord(*row) for row in self._by_image(queries.LINK_ROWS, images))

    def blobs(self) -> list[BlobRecord]:
        return [BlobRecord(*row) for row in self._connection.read(queries.BLOBS)]

    def scaling(self) -> bytes | None:
        return next((row[0] for row in self._connection.read(queries.SCALING)), None)

    def counts(self) -> Counts:
        return Counts(*self._connection.read(queries.COUNTS)[0])

    def faults(self) -> list[str]:
        counts = {
            what: self._connection.read(f"{find} RETURN count(n)")[0][0]
            for what, (find, _) in queries.DAMAGE.items()
        }
        counts["terms have a key that is not their name's"] = len(self._miskeyed())
        return [f"{count} {what}" for what, count in counts.items() if count]

    def sweep(self) -> None:
        for find, repair in queries.DAMAGE.values():
            self._connection.write(f"{find} {repair}")
        for element, key in self._miskeyed().items():
            self._connection.write(queries.REKEY_TERM, element=element, key=key)

    def cypher(self, text: str, parameters: dict[str, Any], timeout: float) -> list[dict[str, Any]]:
        return self._connection.cypher(text, parameters, timeout)

    def close(self) -> None:
        self._connection.close()

    def _by_image(self, query: str, ids: Sequence[str] | None) -> Iterator[list[Any]]:
        ids = self.ids() if ids is None else list(dict.fromkeys(ids))
        for start in range(0, len(ids), PAGE):
            page = ids[start : start + PAGE]
            yield from self._connection.read(queries.THESE_IMAGES + query, ids=page)[0][0]

    def _miskeyed(self) -> dict[str, str]:
        terms = self._connection.read(queries.TERM_KEYS)
        return {element: term_key(name) for element, key, name in terms if key != term_key(name)}


def _image(row: list[Any]) -> ImageRecord:
    id_, facts, edges, pairs, listed, written, erased, withdrawn, serial, *rest = row
    seen, ignored, given, pair, stamp = rest
    facets: dict[str, list[str]] = {}
    for name, value in pairs:
        facets.setdefault(str(name), []).append(str(value))
    return ImageRecord(
        id_,
        FileFacts(*facts),
        _verdicts(edges),
        json.loads(listed or "{}"),
        facets,
        tuple(written or ()),
        tuple(erased or ()),
        tuple(withdrawn or ()),
        serial,
        json.loads(seen or "{}"),
        ignored=json.loads(ignored or "{}"),
        given=tuple(given or ()),
        pair=pair,
        stamp=stamp,
    )


def _image_properties(image: ImageRecord) -> dict[str, Any]:
    return vars(image.facts) | {
        "id": image.id,
        "listed": json.dumps(image.listed),
        "written": image.written or None,
        "erased": image.erased or None,
        "withdrawn": image.withdrawn or None,
        "serial": image.serial,
        "seen": json.dumps(image.seen) if image.seen else None,
        "ignored": json.dumps(image.ignored) if image.ignored else None,
        "given": image.given or None,
        "pair": image.pair,
    }


def _verdicts(edges: list[list[Any]]) -> dict[str, Verdict]:
    """Reads edges that were made by hand too: a tag with no origin is the user's."""
    rejected: dict[str, Verdict] = {
        str(name): REJECTED for name, kind, _ in edges if kind == "REJECTED"
    }
    return rejected | {
        str(name): origin if origin in ("file", "accepted") else "user"
        for name, kind, origin in edges
        if kind == "HAS_TERM"
    }


def _unwind(tx: ManagedTransaction, query: str, rows: Sequence[Any], **others: Any) -> list[Any]:
    return tx.run(query, rows=_Rows(rows), **others).value() if rows else []


def _write_images_and_terms(tx: ManagedTransaction, change: Change) -> None:
    used = _unwind(tx, queries.DROP_VERDICTS, change.touched)
    used_facets = _unwind(tx, queries.DROP_FACETS, change.touched)
    _unwind(tx, queries.DROP_IMAGES, change.removed)
    _unwind(
        tx,
        queries.PUT_IMAGES,
        list(map(_image_properties, change.images)),
        stamp=change.header.revision,
    )
    _unwind(tx, queries.PUT_FACETS, list(facet_rows(change.images)))
    _unwind(tx, queries.DROP_UNUSED_FACETS, used_facets)
    _unwind(tx, queries.PUT_RECORDS, list(map(term_properties, change.terms)))
    names = dict.fromkeys(name for image in change.images for name in image.verdicts)
    _unwind(tx, queries.PUT_TERMS, [(term_key(name), name) for name in names])
    verdicts = [(i.id, term_key(name), v) for i in change.images for name, v in i.verdicts.items()]
    _unwind(tx, queries.PUT_TAGS, [row for row in verdicts if row[2] != REJECTED])
    _unwind(tx, queries.PUT_REJECTIONS, [row for row in verdicts if row[2] == REJECTED])
    _unwind(tx, queries.DROP_UNUSED_TERMS, [*{*used, *(term.key for term in change.terms)}])
    regions = [(r.image, r.id, r.modality, r.vector, r.box, r.token) for r in change.regions]
    _unwind(tx, queries.PUT_REGIONS, regions)
    tokens = [(r.id, blob_id(GIVEN, r.token)) for r in change.regions if r.token is not None]
    _unwind(tx, queries.PUT_TOKENS, tokens)
    if change.removed:
        tx.run(queries.DROP_UNUSED_BLOBS).consume()


def _write_derived(tx: ManagedTransaction, change: Change) -> None:
    if change.scaling is not None:
        tx.run(queries.SET_SCALING, scaling=change.scaling).consume()
    if change.blobs is not None:
        tx.run(queries.DROP_OTHER_BLOBS, ids=[blob.id for blob in change.blobs]).consume()
        _unwind(tx, queries.PUT_BLOBS, [asdict(blob) for blob in change.blobs])
    _unwind(tx, queries.DROP_LINKS, [row.region for row in change.links])
    _unwind(tx, queries.PUT_LINKS, [(row.region, row.near, row.distances) for row in change.links])
    _unwind(tx, queries.DROP_MEMBERS, [row.region for row in change.members])
    members = [(row.region, row.blobs) for row in (*change.links, *change.members) if row.blobs]
    _unwind(tx, queries.PUT_MEMBERS, members)
