"""From a store's records to arrays, page by page, so that no more is in memory than need be."""

import zipfile
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from io import BytesIO
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np

from gcapdb.errors import StoreError
from gcapdb.graph.corpus import Corpus, Layer, sample, tag_matrix
from gcapdb.graph.details import Described, Details, number_for, pairing
from gcapdb.graph.fit import Fit, Scalings, fit_from_bytes, fit_scalings, scale, with_cells
from gcapdb.graph.graph import Graph
from gcapdb.graph.index import NOBODY, Links
from gcapdb.graph.labels import Labels
from gcapdb.images import BLOB
from gcapdb.progress import batches
from gcapdb.replica.cache import Cache
from gcapdb.settings import Settings
from gcapdb.store.protocol import GIVEN, ImageRecord, RegionRecord, Store, region_id
from gcapdb.vocabulary import term_key

PAGE = 1_000  # images read at once
SMALL = 10_000  # images. A larger collection is fitted on a sample, and less often
FITTED_CORE = 20_000  # the most tagged images that join that sample


class Unfitted(Exception):
    """These images have a modality that has no scaling yet."""

    def __init__(self, images: list[int]) -> None:
        self.images = images


def fitted_graph(store: Store, settings: Settings, corpus: Corpus, cache: Cache) -> Graph:
    """The graph of these images, which have no layers yet, under a new scaling."""
    if len(corpus) <= SMALL:
        raw = replace(corpus, layers=read_layers(store, settings, corpus.ids))
        return Graph.build(raw, settings)
    every = np.arange(len(corpus))
    chosen = np.union1d(sample(corpus.core_images, FITTED_CORE), sample(every, SMALL))
    while True:
        scalings = fit_scalings(read_raw(store, settings, corpus, chosen), settings)
        try:
            layers = read_scaled(store, settings, corpus.ids, every, scalings, cache)
        except Unfitted as rare:
            chosen = np.union1d(chosen, rare.images)
        else:
            corpus = replace(corpus, layers=layers)
            return Graph.link(settings, with_cells(scalings, corpus, settings), corpus)


def read_raw(store: Store, settings: Settings, corpus: Corpus, images: np.ndarray) -> Corpus:
    """The images at these ascending positions, with their vectors as they are stored."""
    part = replace(corpus, layers={}).select(images)
    return replace(part, layers=read_layers(store, settings, part.ids))


def read_images(store: Store, ids: Collection[str] | None = None) -> Corpus:
    """The given images, or all, sorted by id and without their regions.

    Given images come with every term, so that merging them in brings any new spelling.
    """
    rows: list[tuple[Any, ...]] = sorted(
        (
            image.id,
            tuple(sorted({*image.tags} - image.unreviewed.keys())),
            tuple(_marks(image)),
            Described.of(
                image,
                image.given_attributes,
                image.facts.taken,
                number_for(image.stamp or image.facts.digest),
                pairing(image.id, image.pair),
            ),
        )
        for image in store.images(None if ids is None else list(ids))
    )
    found, tags, marked, described = ([row[n] for row in rows] for n in range(4))
    records, marks = store.terms(), Labels.of(marked)
    unreviewed = {key for mark, key in marks.values if mark == "unreviewed"}
    others = [x.name for x in records if x.added or x.key in unreviewed or ids is not None]
    details = Details.of(found, described).with_shoots(found)
    vocabulary = {record.key: record for record in records if not record.plain}
    return Corpus(found, *tag_matrix(tags, others), {}, details, marks, vocabulary)


def _marks(image: ImageRecord) -> Iterator[tuple[str, str]]:
    for name, verdict in image.verdicts.items():
        if verdict in ("accepted", "rejected"):
            yield "unreviewed" if name in image.unreviewed else verdict, term_key(name)
    # Keywords that have come since are taken to be all that their owner had to say.
    if image.review == "reviewed" or (image.review and "file" not in image.verdicts.values()):
        yield image.review, ""


def read_layers(store: Store, settings: Settings, ids: Sequence[str]) -> dict[str, Layer]:
    """The raw regions of these images."""
    pages = [_page(store, settings, ids, page) for page in batches(range(len(ids)), PAGE)]
    names = sorted({name for page in pages for name in page})
    return {name: _joined([page.pop(name) for page in pages if name in page]) for name in names}


def read_scaled(
    store: Store,
    settings: Settings,
    ids: Sequence[str],
    images: np.ndarray,
    scalings: Scalings,
    cache: Cache,
) -> dict[str, Layer]:
    """The scaled regions of the `images` among these ids.

    The vectors of many are mapped from files that have no names, and so go when they do.
    """

    def read(new_file: Callable[[], IO[bytes]]) -> dict[str, Layer]:
        parts: dict[str, list[Layer]] = defaultdict(list)
        files: dict[tuple[str, str], IO[bytes]] = defaultdict(new_file)
        for page in batches(images.tolist(), PAGE):
            raw = _page(store, settings, ids, page)
            if unfitted := raw.keys() - scalings.keys() - {BLOB}:
                raise Unfitted([image for name in unfitted for image in raw[name].images.tolist()])
            for name, layer in scale(raw, scalings).items():
                if name != BLOB:
                    for part in "values", "joint":
                        if (vectors := getattr(layer, part)) is not None:
                            files[name, part].write(vectors[:].tobytes())
                    layer = Layer(layer.owner, layer.number, np.zeros(0))
                parts[name].append(layer)
        layers = {name: _joined(parts[name]) for name in sorted(parts)}
        for (name, part), file in files.items():
            rows = _contents(file).view(np.float32).reshape(len(layers[name]), -1)
            layers[name] = replace(layers[name], **{part: rows})
        return layers

    if len(images) > PAGE:
        with suppress(OSError), ExitStack() as stack:  # a full or read-only cache costs memory
            cache.folder.mkdir(parents=True, exist_ok=True)
            return read(lambda: stack.enter_context(TemporaryFile(dir=cache.folder)))
    return read(BytesIO)


def _contents(file: IO[bytes]) -> np.ndarray:
    if isinstance(file, BytesIO):
        return np.frombuffer(file.getvalue(), np.uint8)
    file.flush()
    return np.asarray(np.memmap(file, np.uint8, "r"))


def _page(
    store: Store, settings: Settings, ids: Sequence[str], images: Iterable[int]
) -> dict[str, Layer]:
    position, found = {ids[image]: image for image in images}, defaultdict(list)
    for region in store.regions(list(position)):
        if not well_formed(region, settings):
            raise damaged(store, f"the vector of region {region.id!r}")
        value = region.token if region.vector is None else region.vector
        found[region.modality].append((position[region.image], region.number, value))
    layers = {}
    for modality, regions in found.items():
        owner, number, parts = zip(*sorted(regions))
        if modality == BLOB:
            values = np.array(parts)
        else:
            values = np.frombuffer(b"".join(parts), settings.dtype).reshape(len(owner), -1)
            if not np.isfinite(values).all():
                raise damaged(store, f"a {modality} vector")
        layers[modality] = Layer(np.array(owner, np.int32), np.array(number, np.int32), values)
    return layers


def _joined(layers: Sequence[Layer]) -> Layer:
    columns = zip(*((layer.owner, layer.number, layer.values) for layer in layers))
    return Layer(*map(np.concatenate, columns))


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
    blobs = sorted(store.blobs(), key=lambda blob: (len(blob.id), blob.id))  # by their numbers
    found = defaultdict(list)
    try:
        for blob in blobs:
            if blob.clustering != GIVEN:
                found[blob.clustering].append(np.frombuffer(blob.centre or b"", "<f4"))
        return {name: np.array(found[name]) for name in sorted(found)}
    except (ValueError, TypeError) as error:
        raise damaged(store, "a blob's centre") from error


def read_links(store: Store, graph: Graph) -> Mapping[str, Links]:
    """The stored links of all regions. One that ends outside the core is passed over."""
    corpus, spaces = graph.corpus, graph.spaces.items()
    links = {name: Links.none(len(space.vectors), space.k) for name, space in spaces}
    ends = {name: dict(zip(region_ids(corpus, name, x.core), x.core)) for name, x in spaces}
    for page in batches(range(len(corpus)), PAGE):
        records = {link.region: link for link in store.links([corpus.ids[n] for n in page])}
        for name, layer in corpus.vector_layers.items():
            rows = layer.rows_of(np.array(page))
            for row, id_ in zip(rows, region_ids(corpus, name, rows)):
                if record := records.get(id_):
                    near, distance = links[name].near[row], links[name].distance[row]
                    count = min(len(near), len(record.near), len(record.distances))
                    near[:count] = [ends[name].get(end, NOBODY) for end in record.near[:count]]
                    distance[:count] = record.distances[:count]
    return links


def region_ids(corpus: Corpus, modality: str, rows: np.ndarray | slice = slice(None)) -> list[str]:
    layer = corpus.layers[modality]
    pairs = zip(layer.owner[rows].tolist(), layer.number[rows].tolist())
    return [region_id(corpus.ids[owner], number) for owner, number in pairs]


def damaged(store: Store, what: str) -> StoreError:
    return StoreError(f"{store.name}: {what} is damaged. Check the collection with `repair=True`.")
