"""An open collection's parts, and the look-ups that the client and the review page share."""

import os
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from gcapdb.errors import InputError, StoreError
from gcapdb.features import Extractor
from gcapdb.features.extraction import Extraction
from gcapdb.files import absolute, image_id
from gcapdb.graph.graph import Graph
from gcapdb.images import Box
from gcapdb.limits import TAGS_PER_IMAGE
from gcapdb.methods import MethodOptions, needs_clustering
from gcapdb.progress import Progress, log
from gcapdb.queries.inputs import Asker, Skipped
from gcapdb.replica.reader import Replica
from gcapdb.replica.writer import writing
from gcapdb.sources import ReadOptions
from gcapdb.store.protocol import ImageRecord, Store, Verdict, split_region_id
from gcapdb.sync.paths import locate
from gcapdb.sync.verdicts import decided, verdict_on
from gcapdb.vocabulary import clean_tags, find_term, term_key

if TYPE_CHECKING:
    from gcapdb.queries.suggest import Suggester

Name = str | os.PathLike[str]  # a stored image's id or path
Decisions = Mapping[tuple[str, str], Verdict | None]  # by image id and term


class Workspace:
    def __init__(
        self, store: Store, progress: Progress, extractor: Extractor | None = None
    ) -> None:
        self.store = store
        self.progress = progress
        self.replica = Replica(store)
        self.extraction = Extraction(extractor)

    @cached_property
    def suggester(self) -> "Suggester":
        from gcapdb.queries.suggest import Suggester

        return Suggester(self.replica, self.progress)

    def tagged_graph(self) -> Graph:
        graph = self.replica.graph()
        if not graph.corpus.terms:
            raise InputError(
                f"{self.store.name}: no image is tagged, so there is nothing to learn from. "
                "Add tagged images, or tag some with 'gcapdb tag' or 'gcapdb review'."
            )
        return graph

    def graph_for(self, methods: Sequence[str], options: MethodOptions) -> Graph:
        """The graph, with the blobs that these methods need stored in it."""
        graph = self.tagged_graph()
        wanted = {needs_clustering(name, graph.corpus, options) for name in methods}
        for clustering in sorted(filter(None, wanted - graph.centres.keys())):
            try:
                with writing(self.replica, self.progress) as writer:
                    writer.cluster(clustering)
            except StoreError as error:
                log.warning(f"The blobs could not be stored, and last for this run only. {error}")
        return self.tagged_graph()

    def asker(
        self, graph: Graph, options: ReadOptions | None = None, skipped: Skipped | None = None
    ) -> Asker:
        return Asker(
            graph.settings,
            self.extraction,
            self.progress,
            options or ReadOptions(keywords=False),
            skipped,
        )

    def stored_ids(self, images: Sequence[Name]) -> list[str | None]:
        """For each id or path, the id of the stored image that it names."""
        if not all(isinstance(image, str | os.PathLike) for image in images):
            raise InputError("name each image by its id or path; unpack a list with *")
        root = self.replica.settings().root
        readings = [
            (name, unicodedata.normalize("NFC", name), image_id(absolute(name), root))
            for name in (os.fspath(image) for image in images)
        ]
        asked = [id_ for ids in readings for id_ in ids if _is_text(id_)]
        found = {record.id for record in self.store.images(asked)}
        for name, _, by_path in readings:
            if name != by_path and {name, by_path} <= found:
                raise InputError(
                    f"{name!r} is one image's id, and from here the path of {by_path!r}. "
                    "Give the absolute path."
                )
        return [next((id_ for id_ in ids if id_ in found), None) for ids in readings]

    def require_ids(self, images: Sequence[Name]) -> list[str]:
        ids = self.stored_ids(images)
        if None in ids:
            raise not_stored(images[ids.index(None)])
        return list(filter(None, ids))

    def remove(self, images: Sequence[Name]) -> None:
        """Removes those that are stored, so that a second run finishes an interrupted first."""
        with writing(self.replica, self.progress) as writer:
            ids, resumed = self.stored_ids(images), writer.header.pending
            writer.remove(filter(None, ids))
        if None in ids and not resumed:
            also = " The others were removed." if any(ids) else ""
            raise InputError(f"{not_stored(images[ids.index(None)])}{also}")

    def record(self, id_: str) -> ImageRecord | None:
        return next(iter(list(self.store.images([id_]))), None)

    def tag_on(self, id_: str, term: str) -> str:
        """The tag of this image that `term` spells."""
        tags = record.tags if (record := self.record(id_)) else []
        try:
            return tags[find_term(term, [term_key(tag) for tag in tags])]
        except InputError:
            has = ", ".join(map(repr, tags)) or "none"
            raise InputError(f"{term!r} is not one tag of {id_!r}; its tags are: {has}") from None

    def file_of(self, id_: str) -> Path | None:
        record = self.record(id_)
        return locate(record, self.replica.settings().root) if record else None

    def boxes(self, regions: Iterable[str]) -> dict[str, Box | None]:
        images = sorted({split_region_id(region)[0] for region in regions})
        return {region.id: region.box for region in self.store.regions(images)}

    def decide(self, decisions: Decisions) -> Decisions:
        """Stores the verdicts, all or none. Returns the earlier ones, which would undo them."""
        by_image: dict[str, dict[str, Verdict | None]] = {}
        for (id_, term), verdict in decisions.items():
            by_image.setdefault(id_, {})[_clean_term(term)] = verdict
        with writing(self.replica, self.progress) as writer:
            old = {image.id: image for image in self.store.images(list(by_image))}
            if gone := by_image.keys() - old.keys():
                raise not_stored(min(gone))
            new = [decided(old[id_], terms) for id_, terms in by_image.items()]
            if any(len(image.tags) > TAGS_PER_IMAGE for image in new):
                raise InputError(f"an image can have at most {TAGS_PER_IMAGE:,} tags")
            writer.put([image for image in new if image != old[image.id]])
        return {(id_, term): verdict_on(old[id_], term) for id_, term in decisions}


def not_stored(image: Name) -> InputError:
    name = os.fspath(image)
    return InputError(f"{name!r} is not an image in this collection. 'gcapdb export' lists them.")


def _clean_term(term: str) -> str:
    try:
        (name,) = clean_tags([term], ())
    except (TypeError, ValueError):
        raise InputError(
            f"{term!r} cannot be a term: it is not text, blank, or a tool's own tag"
        ) from None
    return name


def _is_text(name: str) -> bool:
    return not any(unicodedata.category(character) == "Cs" for character in name)
