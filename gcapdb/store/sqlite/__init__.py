"""A collection in one SQLite file."""

import json
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import fields, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gcapdb.errors import InputError
from gcapdb.images import KINDS
from gcapdb.store import protocol
from gcapdb.store.migration import with_history
from gcapdb.store.protocol import (
    GIVEN,
    BlobRecord,
    Change,
    Counts,
    FileFacts,
    Header,
    ImageRecord,
    LinkRecord,
    Publication,
    RegionRecord,
    blob_id,
    region_id,
)
from gcapdb.store.sqlite import commit
from gcapdb.store.sqlite.connection import Connection
from gcapdb.vocabulary import Lexicon, TermRecord

if TYPE_CHECKING:
    from gcapdb.store.cypher.mirror import Mirror

_FACTS = [field.name for field in fields(FileFacts)]
_IMAGES = """
    SELECT *, (
        SELECT json_group_object(name, verdict) FROM verdicts JOIN terms ON key = term
        WHERE image = id
    ) AS verdicts FROM images"""
_COUNTS = """
    SELECT (SELECT count(*) FROM images), count(DISTINCT image), (SELECT count(*) FROM regions),
        count(DISTINCT term), (SELECT coalesce(sum(length(distances)), 0) / 4 FROM links),
        (SELECT count(*) FROM blobs) + (SELECT count(DISTINCT token) FROM regions)
    FROM verdicts WHERE verdict != 'rejected'"""


class SqliteStore:
    dialect = "ladybug"

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self._file = Connection(path)
        self._mirror_lock = threading.Lock()
        self._mirror: Mirror | None = None

    def header(self) -> Header | None:
        self._file.follow_file()
        for row in self._file.records("SELECT * FROM collection"):
            protocol.require_known_format(self.name, row["format"])
            del row["only"]
            return replace(Header(**row), pending=bool(row["pending"]))
        return None

    def reading(self) -> AbstractContextManager[None]:
        return self._file.reading()

    def writing(self) -> AbstractContextManager[None]:
        return self._file.writing()

    def commit(self, change: Change) -> None:
        with self._file.changing() as db:
            commit.write_change(db, change)

    def publish(self, batch: Publication) -> int:
        with self._file.changing() as db:
            commit.write_publication(db, batch)
        return 0

    def published(self, kind: str) -> Iterator[tuple[str, Any, float | None, str]]:
        """The edges of one type, each with its revision."""
        if self._is_migrated():
            query = "SELECT revision, edges FROM published"
            for revision, edges in self._file.rows(query, "type", [kind]):
                yield from ((*edge, revision) for edge in json.loads(edges))

    def index_vectors(self, length: int, metric: str) -> None:
        raise InputError(
            f"{self.name}: a file has no vector index. Copy the collection to Neo4j, or publish "
            "without `vectors`."
        )

    def additions(self) -> list[str]:
        return []

    def terms(self) -> list[TermRecord]:
        return list(map(commit.term_of, self._file.records("SELECT * FROM terms")))

    def undo_log(self, last: int = protocol.UNDO_ENTRIES) -> dict[int, str]:
        query = f"SELECT * FROM undo ORDER BY number DESC LIMIT {last:d}"
        return dict(self._file.rows(query)) if self._is_migrated() else {}

    def archive(self, keys: Sequence[str] | None = None) -> dict[str, str]:
        if not self._is_migrated():
            return {}
        return dict(self._file.rows("SELECT * FROM archive", "key", keys))

    def images(self, ids: Sequence[str] | None = None) -> Iterator[ImageRecord]:
        lexicon = cache(lambda: Lexicon(self.terms()))
        return (_image(row, lexicon) for row in self._file.records(_IMAGES, "id", ids))

    def ids(self) -> list[str]:
        return [id_ for (id_,) in self._file.rows("SELECT id FROM images")]

    def added_after(self, time: float) -> dict[str, float]:
        query = f"SELECT id, gcapdb_added FROM images WHERE gcapdb_added > {time:.17g}"
        return dict(self._file.rows(query)) if self._is_migrated(3) else {}

    def ids_with(self, digests: Sequence[str]) -> list[str]:
        columns = ["digest", "fingerprint"] if self._is_migrated() else ["digest"]
        rows = (self._file.rows("SELECT id FROM images", column, digests) for column in columns)
        return sorted({id_ for found in rows for (id_,) in found})

    def regions(self, images: Sequence[str] | None = None) -> Iterator[RegionRecord]:
        rows = self._file.rows("SELECT * FROM regions", "image", images)
        for image, number, modality, vector, box, token in rows:
            yield RegionRecord(
                image, number, modality, vector, box and tuple(json.loads(box)), token
            )

    def links(self, images: Sequence[str] | None = None) -> Iterator[LinkRecord]:
        rows = self._file.rows("SELECT * FROM links", "image", images)
        for image, number, near, packed, blobs in rows:
            distances = struct.unpack_from(f"<{len(packed) // 4}f", packed)
            yield LinkRecord(
                region_id(image, number), json.loads(near), distances, json.loads(blobs)
            )

    def blobs(self) -> list[BlobRecord]:
        tokens = self._file.rows("SELECT DISTINCT token FROM regions WHERE token NOT NULL")
        given = [BlobRecord(blob_id(GIVEN, token), GIVEN, None) for (token,) in tokens]
        return given + [BlobRecord(*row) for row in self._file.rows("SELECT * FROM blobs")]

    def scaling(self) -> bytes | None:
        return next((row[0] for row in self._file.rows("SELECT archive FROM scaling")), None)

    def counts(self) -> Counts:
        return Counts(*next(self._file.rows(_COUNTS), ()))

    def faults(self) -> list[str]:
        faults = [text for (text,) in self._file.rows("PRAGMA integrity_check") if text != "ok"]
        orphans = self._file.rows(
            'SELECT "table", count(*) FROM pragma_foreign_key_check GROUP BY 1'
        )
        faults += [f"{n} rows of {table} belong to nothing" for table, n in orphans]
        unused = map(commit.term_of, self._file.records(commit.UNUSED_TERMS))
        return faults + [f"the term {t.name!r} is on no image" for t in unused if not t.kept]

    def sweep(self) -> None:
        if self._file.session():
            with self._file.changing() as db:
                commit.sweep(db)

    def cypher(self, text: str, parameters: dict[str, Any], timeout: float) -> list[dict[str, Any]]:
        from gcapdb.store.cypher.mirror import Mirror

        with self._mirror_lock:
            self._mirror = self._mirror or Mirror()
            return self._mirror.query(self, text, parameters, timeout)

    def close(self) -> None:
        with self._mirror_lock:
            if self._mirror:
                self._mirror.close()
                self._mirror = None
        self._file.close()

    def _is_migrated(self, to: int = 2) -> bool:
        return next(self._file.rows("PRAGMA user_version"), (1,))[0] >= to


def _image(row: dict[str, Any], lexicon: Callable[[], Lexicon]) -> ImageRecord:
    def loaded(column: str) -> Any:
        return json.loads(text) if (text := row.get(column)) else {}

    image = ImageRecord(
        row["id"],
        FileFacts(*map(row.get, _FACTS)),
        loaded("verdicts"),
        loaded("listed"),
        **{kind: loaded(kind) for kind in KINDS},
        serial=row.get("serial"),
        given=tuple(loaded("given")),
        pair=row.get("pair"),
        added=row.get("gcapdb_added"),
        stamp=row.get("stamp"),
    )
    return with_history(image, row, lexicon)
