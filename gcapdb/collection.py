"""The client. It composes the other parts, and holds no algorithm."""

import os
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing, nullcontext
from dataclasses import asdict, replace
from itertools import islice
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from gcapdb.errors import InputError
from gcapdb.features.dask import connected
from gcapdb.files import absolute
from gcapdb.graph.corpus import Only
from gcapdb.maintenance import copy, find_faults, mend
from gcapdb.methods import MethodOptions, method_names
from gcapdb.queries import interop, lookup
from gcapdb.queries.caption import Captioner
from gcapdb.queries.explain import Explanation
from gcapdb.queries.inputs import Skipped
from gcapdb.queries.similar import Find, Search
from gcapdb.ranking import Ranking
from gcapdb.replica.writer import writing
from gcapdb.settings import Modality
from gcapdb.sources import ReadOptions, Source, flattened
from gcapdb.store import open_store
from gcapdb.store.protocol import REJECTED, Counts
from gcapdb.sync.apply import Added, Sync
from gcapdb.sync.plan import check_new_root
from gcapdb.sync.setup import Wishes
from gcapdb.vocabulary import find_term
from gcapdb.workspace import Workspace

if TYPE_CHECKING:
    import networkx as nx
    from scipy import sparse

    from gcapdb.evaluation import Evaluation
    from gcapdb.queries.suggest import Doubt
    from gcapdb.sync.write_back import Written

PathLike = str | os.PathLike[str]


class Collection:
    """Images, regions and terms in one store; `gcapdb.open` makes one. Use one for each thread.

    A source is an image, a folder, a file that lists images, a row such as
    `{"image": "id", "tags": [...], "regions": [[...], ...]}`, or an iterable of those. A stored
    image is named by its id or its path. Every call sees what other clients have written.
    """

    def __init__(self, workspace: Workspace) -> None:
        self._space = workspace
        self._store = workspace.store
        self._replica = workspace.replica

    def close(self) -> None:
        self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Collection({self._store.name!r})"

    # Changing it

    def add(
        self,
        *sources: Source,
        preset: str | None = None,
        features: str | None = None,
        k: int | None = None,
        restart: float | None = None,
        modalities: Mapping[str, Modality] | None = None,
        root: PathLike | None = None,
        prune: bool = False,
        scheduler: str | None = None,
        options: ReadOptions | None = None,
    ) -> Added:
        """Adds new images and follows changes to stored ones. Bad input is skipped and reported.

        The first `add` fixes the settings. `root` is the folder that ids are relative to: give it
        again when the photos have moved. `prune` removes the images whose files are gone.
        `scheduler` is the address of a Dask cluster, whose workers then extract the features.
        """
        local = self._space.extraction
        own = local.own
        wishes = Wishes(preset, own.name if own else features, k, restart, modalities)
        if root is not None and not absolute(root).is_dir():
            raise InputError(f"{root}: no such folder")
        with (
            nullcontext(local) if scheduler is None else connected(scheduler, local) as extraction,
            writing(self._replica, self._space.progress, wishes.for_new()) as writer,
        ):
            writer.settings = wishes.granted_by(writer.settings)
            if root is not None:
                check_new_root(self._store, absolute(root))
                writer.settings = replace(writer.settings, root=str(absolute(root)))
            sync = Sync(writer, extraction, options or ReadOptions())
            return sync.run(flattened(sources), prune)

    def tag(self, image: PathLike, *terms: str) -> None:
        """Gives a stored image these terms, which count at once and survive every sync."""
        (id_,) = self._space.require_ids([image])
        self._space.decide({(id_, term): "user" for term in terms})

    def untag(self, image: PathLike, *terms: str) -> None:
        """Takes terms off an image. Neither a sync nor a suggestion brings them back."""
        (id_,) = self._space.require_ids([image])
        self._space.decide({(id_, self._space.tag_on(id_, term)): REJECTED for term in terms})

    def accept(self, *suggestions: Ranking) -> None:
        """Turns the terms of these suggestions into tags."""
        if not all(isinstance(each, Ranking) for each in suggestions):
            raise InputError("accept takes suggestions one by one: accept(*photos.suggest())")
        self._space.decide(
            {(s.image or "", term): "accepted" for s in suggestions for term in s.ids}
        )

    def reject(self, image: PathLike, *terms: str) -> None:
        """Stops these terms from being suggested for an image."""
        (id_,), corpus = self._space.require_ids([image]), self._replica.graph().corpus
        names = [corpus.terms[find_term(term, corpus.keys)] for term in terms]
        if given := set(names) & set(corpus.tags_of(corpus.position[id_])):
            raise InputError(f"{min(given)!r} is a tag of {id_!r} already; untag takes it off")
        self._space.decide({(id_, name): REJECTED for name in names})

    def remove(self, *images: PathLike) -> None:
        """Removes images, but not their files. An unknown one raises after the rest have gone."""
        self._space.remove(images)

    def rebuild(
        self,
        *,
        k: int | None = None,
        restart: float | None = None,
        modalities: Mapping[str, Modality] | None = None,
    ) -> None:
        """Fits and links again from the stored vectors, with any new settings."""
        with writing(self._replica, self._space.progress) as writer:
            settings = Wishes(k=k, restart=restart, modalities=modalities).applied_to(
                writer.settings
            )
            mend(writer)
            writer.settings = settings
            writer.relink(refit=True)

    def check(self, *, repair: bool = False) -> list[str]:
        """The faults that the collection has; with `repair`, those left after a rebuild."""
        with self._space.progress.stage("Checking"):
            faults = self._replica.consistently(lambda header: find_faults(self._replica, header))
        if repair and (faults or self._replica.header().pending):
            self.rebuild()
            return self.check()
        return faults

    # Asking it

    def caption(
        self,
        image: Source,
        *,
        top: int = 5,
        method: str = "gcap",
        exact: bool = False,
        blobs: int | None = None,
    ) -> Ranking:
        """The best terms for one image, which is not stored."""
        with closing(
            self.captions(image, top=top, method=method, exact=exact, blobs=blobs)
        ) as all_:
            found = list(islice(all_, 2))
        if len(found) != 1:
            raise InputError("caption takes exactly one image; captions takes any number")
        return found[0]

    def captions(
        self,
        *sources: Source,
        top: int = 5,
        method: str = "gcap",
        exact: bool = False,
        blobs: int | None = None,
        options: ReadOptions | None = None,
        skipped: Skipped | None = None,
    ) -> Generator[Ranking, None, None]:
        """A caption for each image. Bad input goes to `skipped`, or without it is an error."""
        captioner = Captioner(self._space, MethodOptions(exact, blobs), options, skipped)
        return captioner.each(sources, method, _count(top))

    def caption_group(
        self,
        *sources: Source,
        top: int = 5,
        exact: bool = False,
        options: ReadOptions | None = None,
        skipped: Skipped | None = None,
    ) -> Ranking:
        """One caption for all the images together."""
        return Captioner(self._space, MethodOptions(exact), options, skipped).together(
            sources, _count(top)
        )

    def evaluate(
        self,
        source: Source | None = None,
        *,
        method: str | Sequence[str] = "gcap",
        exact: bool = False,
        blobs: int | None = None,
        holdout: float | None = None,
        folds: int | None = None,
        seed: int = 0,
        report: PathLike | None = None,
        options: ReadOptions | None = None,
        skipped: Skipped | None = None,
    ) -> "list[Evaluation]":
        """Each method's measures on a tagged source, or on held-out images of the collection."""
        captioner = Captioner(self._space, MethodOptions(exact, blobs), options, skipped)
        if source is None:
            evaluations = captioner.cross_validate(method_names(method), holdout, folds, seed)
        elif holdout is None and folds is None:
            evaluations = captioner.evaluate(source, method_names(method))
        else:
            raise InputError("give a source to test on, or hold images out, but not both")
        if report is not None:
            captioner.report(report, evaluations)
        return evaluations

    def similar(
        self,
        *,
        term: str | Sequence[str] = (),
        image: lookup.Picture | Sequence[lookup.Picture] = (),
        region: str | Sequence[str] = (),
        find: Find = "images",
        top: int = 10,
        only: Only = None,
        modality: str | None = None,
        exact: bool = False,
    ) -> Ranking:
        """Restarts evenly at these terms, images (stored or new) and regions, and ranks a layer.

        `only` keeps tagged or untagged images, and `modality` the regions of one modality.
        """
        if find not in ("terms", "images", "regions") or only not in (None, "tagged", "untagged"):
            raise InputError("find 'terms', 'images' or 'regions', and only 'tagged' or 'untagged'")
        graph = self._space.tagged_graph()
        start = lookup.start_at(
            self._space, graph, _several(term), _several(image), _several(region)
        )
        return lookup.ranked(
            self._space, Search(graph, start, exact), find, _count(top), only, modality
        )

    def explain(self, image: lookup.Picture, term: str) -> Explanation:
        """The tagged images and region pairs that the term's score for this image came through."""
        return lookup.explained(self._space, image, term)

    def suggest(
        self, *images: PathLike, min_confidence: float = 0.5, top: int = 10, only: Only = None
    ) -> list[Ranking]:
        """New terms for these stored images, or for all, scored by probability.

        Images with nothing to suggest are left out. Nothing is stored until `accept`.
        """
        if not 0 <= min_confidence <= 1:
            raise InputError(f"a confidence lies between 0 and 1, which {min_confidence} does not")
        ids, graph = self._space.require_ids(images), self._space.tagged_graph()
        chosen = graph.corpus.having(only)
        if ids:
            chosen &= np.isin(graph.corpus.ids, ids)
        found = self._space.suggester.suggest(
            graph, np.flatnonzero(chosen), _count(top), min_confidence
        )
        return list(filter(None, found))

    def audit(self, *, top: int = 20) -> "list[Doubt]":
        """The tags most likely to be wrong, each judged by a graph built without its image."""
        return self._space.suggester.audit(self._space.tagged_graph(), _count(top))

    def cypher(
        self,
        query: str | None = None,
        parameters: Mapping[str, Any] | None = None,
        *,
        named: str | None = None,
        timeout: float = 60,
    ) -> list[dict[str, Any]]:
        """The rows of a query that only reads, or of one of the `named` queries."""
        from gcapdb.store.cypher.named import named_query

        if (query is None) == (named is None):
            raise InputError("give a query, or the name of one")
        self._replica.header()
        given = dict(parameters or {})
        if named is not None:
            chosen = named_query(named)
            query, given = chosen.text[self._store.dialect], chosen.bind(given)
        return self._store.cypher(query or "", given, timeout)

    def info(self) -> dict[str, Any]:
        """Counts of what the collection holds, and its main settings."""
        if self._store.header() is None:
            return asdict(Counts())
        header, counts = self._replica.consistently(lambda now: (now, self._store.counts()))
        settings = self._replica.settings()
        return asdict(counts) | {
            "preset": settings.preset,
            "features": settings.features.name,
            "precision": settings.features.precision,
            "restart": settings.restart,
            "k": {name: settings.modality(name).k for name in settings.lengths},
            "root": settings.root,
            "format": header.format,
            "pending": header.pending,
        }

    # Taking it elsewhere

    def export(self) -> list[dict[str, Any]]:
        """For each image, by id: `image`, `tags`, `width`, `height` and `rejected`."""
        images = self._replica.consistently(lambda _: list(self._store.images()))
        return [
            {
                "image": i.id,
                "tags": i.tags,
                "width": i.facts.width,
                "height": i.facts.height,
                "rejected": i.rejected,
            }
            for i in sorted(images, key=lambda image: image.id)
        ]

    def write_xmp(
        self, *images: PathLike, min_confidence: float | None = None, dry_run: bool = False
    ) -> "Written":
        """Writes tags to XMP sidecars, never to image files.

        With `min_confidence`, suggestions that reach it go too, marked as the machine's.
        """
        from gcapdb.sync.write_back import write_back

        ids = self._space.require_ids(images)
        guesses = (
            [] if min_confidence is None else self.suggest(*ids, min_confidence=min_confidence)
        )
        return write_back(
            self._space, ids or None, {each.image: each.ids for each in guesses}, dry_run
        )

    def copy(self, to: PathLike, *, auth: tuple[str, str] | None = None) -> None:
        """Copies the whole collection to a new file or an empty Neo4j database."""
        with closing(open_store(to, auth)) as target:
            copy(self._replica, target, self._space.progress)

    def to_scipy(self) -> "tuple[sparse.csr_array, list[str]]":
        """The core's symmetric weights, which the walk runs on, and a label for each node."""
        return interop.to_scipy(self._replica.graph())

    def to_networkx(
        self,
        *,
        term: str | Sequence[str] = (),
        image: PathLike | Sequence[PathLike] = (),
        region: str | Sequence[str] = (),
        radius: int = 2,
    ) -> "nx.Graph":
        """The whole graph, or the part within `radius` edges of some stored nodes."""

        def read(_: object) -> "nx.Graph":
            graph = self._replica.graph()
            corpus = graph.corpus
            around = [
                ("term", corpus.terms[find_term(name, corpus.keys)]) for name in _several(term)
            ]
            around += [("image", id_) for id_ in self._space.require_ids(_several(image))]
            around += [("region", name) for name in _several(region)]
            return interop.to_networkx(self._store, graph, around, radius)

        return self._replica.consistently(read)


def _several(value: Any) -> list[Any]:
    return [value] if isinstance(value, str | os.PathLike | Mapping) else list(value or ())


def _count(top: int) -> int:
    if top < 1:
        raise InputError(f"top must be at least 1, not {top}")
    return top
