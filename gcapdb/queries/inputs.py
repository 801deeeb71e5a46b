"""The images that a question is about: stored ones, or new ones, which are never stored."""

import io
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, BinaryIO

from PIL.Image import Image

from gcapdb.batches import batches
from gcapdb.errors import InputError
from gcapdb.features.extraction import Extraction, extract_items
from gcapdb.files import absolute, image_id
from gcapdb.graph.graph import Graph
from gcapdb.images import Item, Problem
from gcapdb.replica.lookup import Name, stored_ids
from gcapdb.replica.reader import Replica
from gcapdb.sources import ReadOptions, Row, Source, flattened, read_items

BATCH = 512

Picture = Name | Row | BinaryIO | Image  # a stored image, or one new one
Skipped = Callable[[Problem], None]


@dataclass(frozen=True)
class Inputs:
    replica: Replica
    extraction: Extraction
    options: ReadOptions = field(default_factory=lambda: ReadOptions(keywords=False))
    skipped: Skipped | None = None  # without it, the first problem is an error

    def batches(self, graph: Graph, sources: Iterable[Source | Picture]) -> Iterator[list[Item]]:
        """Items that have their id, and regions that suit this graph."""
        with self.replica.progress.stage("Reading images") as advance:
            for batch in batches(self._items(sources), BATCH):
                results, _ = extract_items(batch, self.extraction, graph.settings, advance)
                ready = []
                for item, found in zip(batch, results):
                    if isinstance(found, InputError):
                        self._skip(item.problem(found))
                    else:
                        id_ = item.id or image_id(absolute(item.path or ""), graph.settings.root)
                        ready.append(replace(item, id=id_, regions=tuple(found.regions)))
                if ready:
                    yield ready

    def all(self, graph: Graph, sources: Iterable[Source | Picture]) -> list[Item]:
        items = [item for batch in self.batches(graph, sources) for item in batch]
        if not items:
            raise InputError("no usable image was given")
        return items

    def resolve(self, graph: Graph, images: Iterable[Picture]) -> tuple[list[int], list[Item]]:
        """The positions of the stored images among these, and the items of the new ones."""
        stored, new = [], []
        for image in images:
            if isinstance(image, list | tuple):
                raise InputError("expected one image, not a list; unpack it with *")
            if isinstance(image, str | os.PathLike):
                (id_,) = stored_ids(self.replica, [image])
                if id_ in graph.corpus.position:
                    stored.append(graph.corpus.position[str(id_)])
                    continue
                if not os.path.exists(absolute(image)):  # noqa: PTH110  (never raises)
                    raise InputError(
                        f"{os.fspath(image)!r} is neither an image in this collection nor a file"
                    )
            new += self.all(graph, [image])
        return stored, new

    def _items(self, sources: Iterable[Any]) -> Iterator[Item]:
        parts = (part for x in sources for part in (x if isinstance(x, list | tuple) else [x]))
        for in_memory, run in groupby(parts, is_in_memory):
            if in_memory:
                for number, pixels in enumerate(run, 1):
                    yield Item(f"image {number}", id=f"image {number}", pixels=pixels)
            else:
                for source in flattened(run):
                    yield from self._items_of(source)

    def _items_of(self, source: Any) -> Iterator[Item]:
        try:
            for item in read_items(source, self.options):
                if isinstance(item, Problem):
                    self._skip(item)
                else:
                    yield item
        except InputError as error:
            if self.skipped is None:
                raise
            self.skipped(Problem.of(error))

    def _skip(self, problem: Problem) -> None:
        if self.skipped is None:
            raise InputError(str(problem))
        self.skipped(problem)


def is_in_memory(image: object) -> bool:
    """Whether it is a PIL image or an open file."""
    return isinstance(image, Image | io.IOBase)
