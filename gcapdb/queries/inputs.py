"""Sources as queries, which are never stored."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from gcapdb.batches import batches
from gcapdb.errors import InputError
from gcapdb.features.extraction import Extracted, Extraction, conformed
from gcapdb.files import absolute, image_id
from gcapdb.graph.corpus import Corpus
from gcapdb.images import Item, Problem
from gcapdb.progress import Progress
from gcapdb.settings import Settings
from gcapdb.sources import ReadOptions, Source, flattened, read_items

BATCH = 512

Skipped = Callable[[Problem], None]


@dataclass(frozen=True)
class Asker:
    settings: Settings
    extraction: Extraction
    progress: Progress
    options: ReadOptions
    skipped: Skipped | None = None  # without it, the first problem is an error

    def batches(self, sources: Iterable[Source]) -> Iterator[list[Item]]:
        """Items that have their id and regions."""
        with self.progress.stage("Reading images") as advance:
            for batch in batches(self._items(sources), BATCH):
                files = [item.path for item in batch if item.path and item.regions is None]
                extracted = self.extraction.run(files, self.settings.features)
                ready = []
                for item in batch:
                    found = next(extracted) if item.regions is None else Extracted(item.regions)
                    ready += self._completed(item, found)
                    advance(1)
                next(extracted, None)  # lets go of the threads
                if ready:
                    yield ready

    def all(self, sources: Iterable[Source]) -> list[Item]:
        items = [item for batch in self.batches(sources) for item in batch]
        if not items:
            raise InputError("no usable image was given")
        return items

    def _items(self, sources: Iterable[Source]) -> Iterator[Item]:
        for source in flattened(sources):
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

    def _completed(self, item: Item, found: Extracted | InputError) -> list[Item]:
        try:
            if isinstance(found, InputError):
                raise found
            regions = tuple(conformed(found.regions, self.settings))
        except InputError as error:
            self._skip(item.problem(error))
            return []
        id_ = item.id or image_id(absolute(item.path or ""), self.settings.root)
        return [Item(item.place, item.tags, item.path, id_, regions)]

    def _skip(self, problem: Problem) -> None:
        if self.skipped is None:
            raise InputError(str(problem))
        self.skipped(problem)


def corpus_of(items: list[Item]) -> Corpus:
    ids, regions = [item.id or "" for item in items], [item.regions or () for item in items]
    return Corpus.of(ids, [item.tags for item in items], regions)
