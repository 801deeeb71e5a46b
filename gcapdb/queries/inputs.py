"""The images that a question is about: stored ones, or new ones, which are never stored."""

import io
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL.Image import Image
from scipy import sparse

from gcapdb.errors import InputError
from gcapdb.features.extraction import Extracted, Extraction, extract_items
from gcapdb.files import absolute, image_id
from gcapdb.graph.graph import Graph
from gcapdb.images import REGION, Item, Problem, attributes_of, by_kind, filled
from gcapdb.media.attributes import file_attributes
from gcapdb.progress import batches
from gcapdb.replica.lookup import Name, stored_ids
from gcapdb.replica.reader import Replica
from gcapdb.settings import LENGTHS, Settings
from gcapdb.sources import ReadOptions, Row, Source, flattened, memory, problem, read_items

BATCH = 512

Picture = Name | Row | bytes | BinaryIO | Image | np.ndarray  # a stored image, or one new one
Skipped = Callable[[Problem], None]


@dataclass(frozen=True)
class Inputs:
    replica: Replica
    extraction: Extraction
    options: ReadOptions = field(default_factory=lambda: ReadOptions(keywords=False))
    skipped: Skipped | None = None  # without it, the first problem is an error
    files_first: bool = False  # whether a stored image is read from its file, if that is named

    def batches(
        self, graph: Graph, sources: Iterable[Source | Picture]
    ) -> Iterator[np.ndarray | list[Item]]:
        """In the order given, the positions of stored images and the items of new ones."""
        parts = (self._looked_up(graph, part) for part in self._parts(graph, sources))
        for stored, run in groupby(parts, lambda part: isinstance(part, _Stored)):
            if stored:
                yield from map(np.array, batches((part.position for part in run), BATCH))
            else:
                yield from self._extracted(graph, run)

    def all(self, graph: Graph, sources: Iterable[Source | Picture]) -> list[Item]:
        """Items that have their id, and regions that suit this graph. None is taken for stored."""
        found = self._extracted(graph, self._parts(graph, sources))
        items = [item for batch in found for item in batch]
        if not items:
            raise InputError("no usable image was given")
        return items

    def resolve(self, graph: Graph, images: Iterable[Picture]) -> tuple[list[int], list[Item]]:
        """The positions of the stored images among these, and the items of the new ones."""
        stored, new = [], []
        for image in images:
            if isinstance(image, list | tuple):
                raise InputError("expected one image, not a list; unpack it with *")
            if isinstance(found := self._looked_up(graph, image), _Stored):
                stored.append(found.position)
            else:
                new += self.all(graph, [found])
        return stored, new

    def _looked_up(self, graph: Graph, part: Any) -> Any:
        if not isinstance(part, str | os.PathLike) or (self.files_first and _exists(part)):
            return part
        position, exists = graph.corpus.position, _exists(part)
        id_ = part if part in position and not exists else stored_ids(self.replica, [part])[0]
        if id_ in position:
            return _Stored(position[str(id_)])
        cause = "no such file or folder, and no image in this collection has that id"
        return part if exists else problem(Path(part), cause)

    def _parts(self, graph: Graph, sources: Iterable[Any]) -> Iterator[Any]:
        """Paths, rows, and the items of images in memory. Nameless images go by their number."""
        for number, part in enumerate(_singly(sources), 1):
            name = f"image {number}"
            if memory.is_file(part):
                yield Item(name, id=name, pixels=part)
            elif memory.is_numbers(part) or _is_vectors(part, graph.settings):
                yield _vectors(part, name, graph.settings.lengths)
            elif memory.is_pixels(part):
                try:
                    yield Item(name, id=name, pixels=memory.as_image(part))
                except InputError as error:
                    yield Problem(name, str(error))
            elif memory.is_row(part):
                part = part | {"regions": []} if memory.is_only_described(part) else part
                nameless = self.options.image_column is None and memory.has_content(part)
                yield memory.with_name(part, name) if nameless else part
            else:
                yield part

    def _extracted(self, graph: Graph, parts: Iterable[Any]) -> Iterator[list[Item]]:
        with self.replica.progress.stage("Reading images") as advance:
            for batch in batches(self._items(parts), BATCH):
                results, _ = extract_items(batch, self.extraction, graph.settings, advance)
                ready = []
                for item, found in zip(batch, results):
                    if isinstance(found, InputError):
                        self._skip(item.problem(found))
                    else:
                        id_ = item.id or image_id(absolute(item.path or ""), graph.settings.root)
                        item = _with_file_attributes(item, found)
                        ready.append(replace(item, id=id_, regions=tuple(found.regions)))
                if ready:
                    yield ready

    def _items(self, parts: Iterable[Any]) -> Iterator[Item]:
        for read, run in groupby(parts, lambda part: isinstance(part, Item | Problem)):
            for item in run if read else (x for each in flattened(run) for x in self._read(each)):
                if isinstance(item, Problem):
                    self._skip(item)
                else:
                    yield item

    def _read(self, source: Any) -> Iterator[Item | Problem]:
        try:
            yield from read_items(source, self.options)
        except InputError as error:
            yield Problem.of(error)

    def _skip(self, found: Problem) -> None:
        if self.skipped is None:
            raise InputError(str(found))
        self.skipped(found)


@dataclass(frozen=True)
class _Stored:
    position: int


def _with_file_attributes(item: Item, found: Extracted) -> Item:
    """As `add` would store them, since the walk knows a new photo by those too."""
    if not (item.path and (file := item.in_file or file_attributes(item.path))):
        return item
    attributes = file.with_shape(found.width, found.height) | filled(attributes_of(item))
    return replace(item, taken=item.taken or file.taken, **by_kind(attributes))


def _singly(sources: Iterable[Any]) -> Iterator[Any]:
    """Lists, frames and stacks of arrays, taken apart."""
    for source in sources:
        if isinstance(source, bytes | bytearray | memoryview):
            yield io.BytesIO(source)
        elif memory.is_frame(source):
            yield from memory.frame_rows(source, numbered=True)
        elif memory.is_row(source):
            yield dict(source)
        elif memory.is_array(source):
            array = np.asarray(source)
            is_one = array.ndim <= 2 or memory.is_pixels(array)
            yield from [array] if is_one else _singly(array)
        elif sparse.issparse(source):
            yield source.toarray()
        elif isinstance(source, Iterable) and not (
            memory.is_whole(source) or memory.is_numbers(source)
        ):
            yield from _singly(source)
        else:
            yield source


def _is_vectors(part: Any, settings: Settings) -> bool:
    """Bytes are pixels, unless they are rows of a length that the user's own vectors have."""
    if not memory.is_array(part):
        return False
    own = settings.features.name not in LENGTHS  # a grey photo may be as wide as a model's vectors
    suits = own and part.shape[-1] in settings.lengths.values()
    return not memory.is_pixels(part) or (suits and part.ndim == 2)


def _vectors(vectors: Any, name: str, lengths: Mapping[str, int]) -> Row | Problem:
    """One image's, in the one modality that has their length, or else as regions."""
    length = len(vectors[0] if len(vectors) and isinstance(vectors[0], Sized) else vectors)
    suited = [modality for modality in lengths if lengths[modality] == length]
    if suited or not length:
        return {"image": name, "regions": {suited[0] if len(suited) == 1 else REGION: vectors}}
    known = ", ".join(f"{length} in {modality!r}" for modality, length in lengths.items())
    return Problem(
        name,
        f"its vectors have {length} numbers, and this collection's have {known or 'none'}. "
        "If these are pixels, give them as uint8, height × width × 3.",
    )


def _exists(name: Name) -> bool:
    return os.path.exists(absolute(name))  # noqa: PTH110  (never raises)
