"""A collection in Neo4j."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import asdict
from functools import cache
from typing import Any

from neo4j import ManagedTransaction

from gcapdb.errors import StoreError
from gcapdb.progress import batches
from gcapdb.store import protocol
from gcapdb.store.neo4j import queries
from gcapdb.store.neo4j.commit import write_change, write_publication
from gcapdb.store.neo4j.connection import LEASE_MS, Connection
from gcapdb.store.neo4j.ownership import WRITTEN
from gcapdb.store.protocol import REJECTED, Change, Header, ImageRecord, RegionRecord
from gcapdb.store.records import image_record, term_record
from gcapdb.vocabulary import Lexicon, TermRecord, term_key

PAGE = 1_000  # images in one read
COUNTED_REGIONS = 50_000  # more are counted one by one only if Neo4j's totals hint at the user's
LONGEST_VECTOR = 4_096  # that Neo4j indexes
SWEPT = 5_000  # nodes or edges in one transaction


class _CommittedError(Exception):
    """The first try of a commit got through, and only its answer was lost."""


class Neo4jStore(Connection):
    dialect = "neo4j"

    def header(self) -> Header | None:
        rows = self.read(queries.HEADER)
        if rows and rows[0][1] not in (None, self.token):
            self.wait_for_commit()
            rows = self.read(queries.HEADER)
        if rows and rows[0][0]["uuid"]:
            protocol.require_known_format(self.name, rows[0][0]["format"])
            return Header(**rows[0][0])
        return None

    def reading(self) -> AbstractContextManager[None]:
        return nullcontext()

    @contextmanager
    def writing(self) -> Iterator[None]:
        if (header := self.header()) is None or header.format < protocol.FORMAT:
            self._prepare()
        with self.lease():
            yield

    def _prepare(self) -> None:
        """Makes the indexes. A constraint would bind the user's nodes, if they share the label."""
        for labels, id_ in self.read(queries.LOOKALIKES):
            raise StoreError(
                f"{self.name}: gcapdb would mistake the node :{':'.join(labels)} {id_!r} for one "
                "of its own. Change that node's label, or use another database."
            )
        indexed = [row[2:4] for row in self.read(queries.INDEXES) if row[1] == "RANGE"]
        for label, key in queries.KEYS.items():
            if [[label], [key]] not in indexed:
                shared = self.read(queries.IN_USE.format(label=label))
                statement = queries.INDEX if shared else queries.UNIQUE
                self.write(statement.format(name=label.lower(), label=label, key=key))
        for statement in queries.SCHEMA:
            self.write(statement)

    def commit(self, change: Change) -> None:
        def check_lease(tx: ManagedTransaction, query: str) -> int | None:
            """Returns the stored format."""
            held = tx.run(query, lease=self.token, duration=LEASE_MS).values()
            if not held:
                raise StoreError(f"{self.name}: another writer took over. Run the command again.")
            if held[0][0] == change.header.revision:
                raise _CommittedError
            return held[0][1]

        def work(tx: ManagedTransaction) -> None:
            if check_lease(tx, queries.LEASED_REVISION) == 1:
                tx.run(queries.MARK_TERMS).consume()
            write_change(tx, change, self.name)
            # The header is locked last, since readers and waiting writers need that lock too.
            check_lease(tx, queries.RENEW_LEASE)
            tx.run(queries.SET_HEADER, header=asdict(change.header), duration=LEASE_MS).consume()

        with suppress(_CommittedError):
            self.transact(work)

    def publish(self, batch: protocol.Publication) -> int:
        return self.transact(lambda tx: write_publication(tx, batch))

    def index_vectors(self, length: int, metric: str) -> None:
        """Makes the index, or makes it again if the vectors are now of another kind."""

        def refusal(cause: str) -> StoreError:
            return StoreError(f"{self.name}: {cause}, or publish without `vectors`.")

        if length > LONGEST_VECTOR:
            raise refusal(f"Neo4j indexes no vectors of {length:,} numbers. Use shorter ones")
        if self.read(queries.FOREIGN_VECTORS):
            raise refusal("some images have an 'embedding' that gcapdb did not write. Rename it")
        for name, kind, labels, properties, options in self.read(queries.INDEXES):
            on_embeddings = (kind, labels, properties) == ("VECTOR", ["Image"], ["embedding"])
            if on_embeddings != (name == queries.VECTOR_INDEX):
                raise refusal(f"the index {name!r} is in the way of gcapdb's. Drop it")
            if on_embeddings:
                config = options["indexConfig"]
                has = config.get("vector.dimensions"), config["vector.similarity_function"].lower()
                if has != (length, metric):
                    self.write(queries.DROP_VECTOR_INDEX)
        config = {
            "vector.dimensions": length,
            "vector.similarity_function": metric,
            "vector.quantization.enabled": False,  # it loses some of the ten nearest
        }
        self.write(queries.CREATE_VECTOR_INDEX, config=config)
        self.read(queries.AWAIT_VECTOR_INDEX)

    def additions(self) -> list[str]:
        found = self.read(queries.IN_DATABASE)
        ours = [(name, key) for name, key in found if key and name in WRITTEN]
        others = {f"{name}.{key}" for name, key in ours if key not in WRITTEN[name]}
        return sorted({name for name, _ in found} - WRITTEN.keys()) + sorted(others)

    def terms(self) -> list[TermRecord]:
        return list(map(term_record, self.read(queries.TERMS)[0][0]))

    def undo_log(self, last: int = protocol.UNDO_ENTRIES) -> dict[int, str]:
        return {row[0]: row[1] for row in self.read(queries.UNDO_LOG, last=last)}

    def archive(self, keys: Sequence[str] | None = None) -> dict[str, str]:
        query = queries.ARCHIVE if keys is None else queries.ARCHIVED
        return {row[0]: row[1] for row in self.read(query, keys=list(keys or ()))}

    def images(self, ids: Sequence[str] | None = None) -> Iterator[ImageRecord]:
        lexicon = cache(lambda: Lexicon(self.terms()))
        return (_image(row, lexicon) for row in self._by_image(queries.IMAGE_ROWS, ids))

    def ids(self) -> list[str]:
        return self.read(queries.IDS)[0][0]

    def added_after(self, time: float) -> dict[str, float]:
        return dict(self.read(queries.ADDED_AFTER, time=time)[0][0])

    def ids_with(self, digests: Sequence[str]) -> list[str]:
        return self.read(queries.IDS_WITH, digests=list(digests))[0][0]

    def regions(self, images: Sequence[str] | None = None) -> Iterator[RegionRecord]:
        for id_, modality, vector, box, token in self._by_image(queries.REGION_ROWS, images):
            image, _, number = id_.rpartition("#")
            if number.isdecimal():
                yield RegionRecord(image, int(number), modality, vector, box and tuple(box), token)

    def links(self, images: Sequence[str] | None = None) -> Iterator[protocol.LinkRecord]:
        return (protocol.LinkRecord(*row) for row in self._by_image(queries.LINK_ROWS, images))

    def blobs(self) -> list[protocol.BlobRecord]:
        return [protocol.BlobRecord(*row) for row in self.read(queries.BLOBS)]

    def scaling(self) -> bytes | None:
        return next((row[0] for row in self.read(queries.SCALING)), None)

    def counts(self) -> protocol.Counts:
        (row,) = self.read(queries.COUNTS)
        images, tagged, terms, blobs, regions, held, (links, reached) = row
        if regions <= COUNTED_REGIONS or (regions, links) != (held, reached):
            regions, links = self.read(queries.OWN_REGION_COUNTS)[0]
        return protocol.Counts(images, tagged, regions, terms, links, blobs)

    def faults(self) -> list[str]:
        counts = {
            what: self.read(f"{find} RETURN count(n)")[0][0]
            for what, (find, _) in queries.DAMAGE.items()
        }
        counts["terms have a key that is not their name's"] = len(self._miskeyed())
        return [f"{count} {what}" for what, count in counts.items() if count]

    def sweep(self) -> None:
        for find, repair in queries.DAMAGE.values():
            some = f"{find} WITH * LIMIT {SWEPT} {repair} RETURN count(*)"
            while self.write(some)[0][0] == SWEPT:
                pass
        for element, key in self._miskeyed().items():
            if not self.write(queries.REKEY_TERM, element=element, key=key):
                self.write(queries.MERGE_TERM, element=element, key=key)

    def _by_image(self, query: str, ids: Sequence[str] | None) -> Iterator[list[Any]]:
        ids = self.ids() if ids is None else list(dict.fromkeys(ids))
        for page in batches(ids, PAGE):
            yield from (row for (its,) in self.read(query, rows=page) for row in its)

    def _miskeyed(self) -> dict[str, str]:
        terms = self.read(queries.TERM_KEYS)
        return {element: term_key(name) for element, key, name in terms if key != term_key(name)}


def _image(row: list[Any], lexicon: Callable[[], Lexicon]) -> ImageRecord:
    node, edges, pairs, attributes = row
    facets: dict[str, list[str]] = {}
    for name, value in pairs:
        facets.setdefault(str(name), []).append(str(value))
    return image_record(
        node,
        lexicon,
        verdicts=_verdicts(edges),
        facets=facets,
        numbers={str(name): number for name, _, number in attributes if number is not None},
        words={str(name): text for name, text, _ in attributes if text},
        given=tuple(node["given"] or ()),
    )


def _verdicts(edges: list[list[Any]]) -> dict[str, protocol.Verdict]:
    """Of edges that were made by hand too, where a tag with no origin is the user's.

    A rejection beside a source's or an accepted tag must have come later, so it wins.
    """
    order: list[protocol.Verdict] = ["accepted", "file", REJECTED, "user"]
    said = (
        (str(name), REJECTED if kind == "REJECTED" else origin if origin in order[:2] else "user")
        for name, kind, origin in edges
    )
    return dict(sorted(said, key=lambda pair: order.index(pair[1])))
