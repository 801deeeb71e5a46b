"""A store's rows, read into arrays."""

import zipfile
from array import array
from collections import defaultdict
from collections.abc import Collection

import numpy as np

from gcapdb.errors import GcapError, StoreError
from gcapdb.graph.corpus import Corpus, Layer, tag_matrix
from gcapdb.graph.fit import Fit, fit_from_bytes
from gcapdb.graph.links import Space
from gcapdb.graph.search import Links
from gcapdb.items import BLOB
from gcapdb.settings import Settings
from gcapdb.store.protocol import Store
from gcapdb.store.records import GIVEN, Header, RegionRecord, region_id

PAGE = 2_000


def read_settings(store: Store, header: Header) -> Settings:
    try:
        return Settings.from_json(header.settings)
    except (ValueError, TypeError, KeyError, AttributeError, GcapError) as error:
        raise StoreError(f"{store.name}: the settings are damaged; restore a backup") from error


def read_corpus(store: Store, settings: Settings, ids: Collection[str] | None = None) -> Corpus:
    """The raw vectors and tags of the given images, or of all, sorted by id."""
    tags = {image.id: image.tags for image in store.images(None if ids is None else list(ids))}
    corpus = Corpus(sorted(tags), *tag_matrix([tags[id_] for id_ in sorted(tags)]), {})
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
    return StoreError(f"{store.name}: {what} is damaged. Run 'gcapdb check --repair'.")
