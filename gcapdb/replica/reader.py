"""A store's graph in memory, kept at the store's revision as cheaply as can be."""

import threading
import zipfile
from array import array
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from gcapdb.errors import GcapError, InputError, StoreError
from gcapdb.features import load_text_encoder
from gcapdb.features.words import Words
from gcapdb.graph.corpus import Corpus, Layer, tag_matrix
from gcapdb.graph.fit import Fit, fit_from_bytes, scale
from gcapdb.graph.graph import Graph
from gcapdb.graph.links import Space
from gcapdb.graph.search import Links
from gcapdb.images import BLOB, Details
from gcapdb.progress import Progress
from gcapdb.replica import journal
from gcapdb.replica.cache import Cache, pack, unpack
from gcapdb.settings import Features, Settings
from gcapdb.store.protocol import (
    GIVEN,
    REJECTED,
    Header,
    ImageRecord,
    RegionRecord,
    Store,
    region_id,
)
from gcapdb.vocabulary import term_key

PAGE = 2_000  # images read at once
TRIES = 3
WORTH_CACHING = 50  # images that a fresh process would have to catch up on

T = TypeVar("T")


@dataclass(frozen=True)
class Revision:
    uuid: str
    token: str
    fit: str | None  # None if the reader fitted the graph itself, ahead of an unfinished write
    graph: Graph
    uncached: int = 0  # images touched since the graph was last cached

    def touched_until(self, header: Header) -> set[str] | None:
        """What must be read to get from here to `header`; None if that is everything."""
        if self.uuid != header.uuid or (self.fit != header.fit and self.token != header.revision):
            return None
        return journal.touched_since(header, self.token)


class Replica:
    """Threads may share one."""

    def __init__(self, store: Store, progress: Progress | None = None) -> None:
        self.store = store
        self.progress = progress or Progress()
        self.held: Revision | None = None
        self._catching_up = threading.Lock()
        self._words: dict[Features, Words] = {}

    def header(self) -> Header:
        header = self.store.header()
        if header is None:
            raise InputError(
                f"{self.store.name}: there is no collection here yet. "
                "Add images to start one, or name another with `location`."
            )
        return header

    def settings(self) -> Settings:
        return read_settings(self.store, self.header())

    def graph(self) -> Graph:
        with self._catching_up:
            held = self.held
            if held and held.token == self.header().revision:
                return held.graph
            del held  # or a full export would find the old graph still in memory
            return self.hold(self.consistently(self.read))

    def tagged_graph(self) -> Graph:
        graph = self.graph()
        if not graph.corpus.terms:
            raise InputError(
                f"{self.store.name}: no image is tagged, so there is nothing to learn from. "
                "Add tagged images, or tag some."
            )
        return graph

    def words(self, features: Features) -> Words | None:
        """The text model that goes with these features, if there is one. It loads on first use."""
        if (
            features.joint
            and features not in self._words
            and (encoder := load_text_encoder(features))
        ):
            self._words[features] = Words(encoder, features.weights or "", self.progress)
        return self._words.get(features)

    def raw_corpus(self) -> Corpus:
        return self.consistently(lambda _: read_corpus(self.store, self.settings()))

    def consistently(self, read: Callable[[Header], T]) -> T:
        """What `read` gives while one revision stands. Past a few tries, writers have to wait."""
        for _ in range(TRIES):
            with self.store.reading():
                header = self.header()
                try:
                    result = read(header)
                except (StoreError, ValueError):  # such as a new scaling on the old vectors
                    if self.header() == header:
                        raise
                else:
                    if self.header() == header:
                        return result
        with self.store.writing():
            return read(self.header())

    def hold(self, revision: Revision) -> Graph:
        cache = Cache(revision.uuid)
        if revision.uncached >= WORTH_CACHING:
            cache.write(
                "graph", revision.token, pack(revision.graph) | {"fitted": revision.fit or ""}
            )
            revision = replace(revision, uncached=0)
        words = self.words(revision.graph.settings.features)
        graph = replace(
            revision.graph,
            cache=lambda kind, make: cache.array(kind, revision.token, make),
            embed=words.terms if words else None,
        )
        self.held = replace(revision, graph=graph)
        return graph

    def read(self, header: Header) -> Revision:
        settings = read_settings(self.store, header)
        return (
            self._catch_up(self.held, header, settings)
            or self._catch_up(self._cached(header, settings), header, settings)
            or self.export(header, settings)
        )

    def export(self, header: Header, settings: Settings) -> Revision:
        """From the store alone. Links that an unfinished write still owes are found in memory."""
        self.held = None
        raw, fit = read_corpus(self.store, settings), read_fit(self.store)
        if raw.vector_layers.keys() - fit.keys():
            return Revision(
                header.uuid, header.revision, None, Graph.build(raw, settings), WORTH_CACHING
            )
        corpus = scale(raw, fit)
        del raw
        if header.pending:
            graph = Graph.link(settings, fit, corpus)
        else:
            graph = Graph(settings, fit, corpus, read_spaces(self.store, settings, fit, corpus))
        graph = replace(graph, centres=read_centres(self.store))
        return Revision(header.uuid, header.revision, header.fit, graph, WORTH_CACHING)

    def _cached(self, header: Header, settings: Settings) -> Revision | None:
        cache = Cache(header.uuid)
        token = cache.first("graph", journal.revisions(header))
        if not token or not (arrays := cache.read("graph", token)):
            return None
        try:
            return Revision(
                header.uuid, token, str(arrays["fitted"]) or None, unpack(arrays, settings)
            )
        except KeyError:  # the archive's directory, which has no checksum, lost an entry
            return None

    def _catch_up(
        self, base: Revision | None, header: Header, settings: Settings
    ) -> Revision | None:
        touched = base.touched_until(header) if base else None
        if base is None or touched is None:
            return None
        graph = replace(base.graph, settings=settings)
        if touched:
            fresh = read_corpus(self.store, settings, touched)
            if fresh.vector_layers.keys() - graph.fit.keys():
                return None
            graph = graph.updated(touched, fresh)
        return Revision(header.uuid, header.revision, base.fit, graph, base.uncached + len(touched))


def read_settings(store: Store, header: Header) -> Settings:
    try:
        return Settings.from_json(header.settings)
    except (ValueError, TypeError, KeyError, AttributeError, GcapError) as error:
        raise StoreError(f"{store.name}: the settings are damaged; restore a backup") from error


def read_corpus(store: Store, settings: Settings, ids: Collection[str] | None = None) -> Corpus:
    """The raw vectors and tags of the given images, or of all, sorted by id.

    Given images come with every term, so that merging them in brings any new spelling.
    """
    images = sorted(store.images(None if ids is None else list(ids)), key=lambda image: image.id)
    records = store.terms()
    others = [record.name for record in records if record.added or ids is not None]
    terms, tags = tag_matrix([image.tags for image in images], others)
    vocabulary = {record.key: record for record in records if not record.plain}
    details = list(map(_details, images))
    corpus = Corpus([image.id for image in images], terms, tags, {}, details, vocabulary)
    del images
    places: dict[str, array[int]] = defaultdict(lambda: array("i"))
    vectors: dict[str, bytearray] = defaultdict(bytearray)
    tokens = []
    # Page by page and in order, so that the vectors land in place and are never held twice.
    for start in range(0, len(corpus), PAGE):
        regions = store.regions(corpus.ids[start : start + PAGE])
        for region in sorted(regions, key=lambda region: (region.image, region.number)):
            if not well_formed(region, settings):
                raise damaged(store, f"the vector of region {region.id!r}")
            places[region.modality].extend((corpus.position[region.image], region.number))
            if region.vector is None:
                tokens.append(region.token)
            else:
                vectors[region.modality] += region.vector
    for modality in sorted(places):
        owner, number = np.array(places[modality], np.int32).reshape(-1, 2).T.copy()
        if modality == BLOB:
            values = np.array(tokens)
        else:
            values = np.frombuffer(vectors[modality], settings.dtype).reshape(len(owner), -1)
            if not np.isfinite(values.sum(axis=1, dtype=np.float64)).all():
                raise damaged(store, f"a {modality} vector")
        corpus.layers[modality] = Layer(owner, number, values)
    return corpus


def _details(image: ImageRecord) -> Details:
    def keys(verdict: str) -> list[str]:
        return sorted(term_key(term) for term, given in image.verdicts.items() if given == verdict)

    return Details(image.facts.taken, image.facets, keys("accepted"), keys(REJECTED), image.pair)


def well_formed(region: RegionRecord, settings: Settings) -> bool:
    if region.modality == BLOB:
        return region.vector is None and isinstance(region.token, str)
    size = settings.lengths.get(region.modality, -1) * np.dtype(settings.dtype).itemsize
    return isinstance(region.vector, bytes) and len(region.vector) == size


def read_fit(store: Store) -> Fit:
    data = store.scaling()
    try:
        return fit_from_bytes(data) if data else {}
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise damaged(store, "the scaling") from error


def read_centres(store: Store) -> dict[str, np.ndarray]:
    found = defaultdict(list)
    for blob in sorted(store.blobs(), key=lambda blob: (len(blob.id), blob.id)):
        if blob.clustering != GIVEN:
            found[blob.clustering].append(blob.centre or b"")
    try:
        return {
            name: np.array([np.frombuffer(c, "<f4") for c in found[name]]) for name in sorted(found)
        }
    except (ValueError, TypeError) as error:
        raise damaged(store, "a blob's centre") from error


def read_spaces(store: Store, settings: Settings, fit: Fit, corpus: Corpus) -> dict[str, Space]:
    """The stored links of a scaled corpus. Links to regions that are gone are passed over."""
    layers = corpus.vector_layers
    rows = {name: {id_: n for n, id_ in enumerate(region_ids(corpus, name))} for name in layers}
    links = {name: Links.none(len(layers[name]), settings.modality(name).k) for name in layers}
    for record in store.links():
        for name, row_of in rows.items():
            if (row := row_of.get(record.region)) is not None:
                near, distance = links[name].near[row], links[name].distance[row]
                count = min(len(near), len(record.near), len(record.distances))
                near[:count] = [row_of.get(id_, -1) for id_ in record.near[:count]]
                distance[:count] = record.distances[:count]
    spaces = {}
    for name, layer in layers.items():
        cells = fit[name].cells
        homes = cells.home(layer.values) if cells else None
        spaces[name] = Space(layer.values, corpus.core[layer.owner], links[name], cells, homes)
    return spaces


def region_ids(corpus: Corpus, modality: str, rows: np.ndarray | slice = slice(None)) -> list[str]:
    layer = corpus.layers[modality]
    pairs = zip(layer.owner[rows].tolist(), layer.number[rows].tolist())
    return [region_id(corpus.ids[owner], number) for owner, number in pairs]


def damaged(store: Store, what: str) -> StoreError:
    return StoreError(f"{store.name}: {what} is damaged. Check the collection with `repair=True`.")
