"""The client. It composes the other parts, and holds no algorithm."""

import inspect
import os
import re
from collections.abc import Callable, Container, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, replace
from functools import partial, wraps
from itertools import islice
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypedDict, TypeVar, Unpack, cast, get_args

import numpy as np

from gcapdb import adding
from gcapdb.adding import Added
from gcapdb.decisions import edit
from gcapdb.decisions import terms as edit_terms
from gcapdb.decisions.edit import Decided, Decisions, lacking, tags_on
from gcapdb.decisions.undo import Undone, history, undo
from gcapdb.errors import GcapError, InputError, closest, require_one_of
from gcapdb.evaluation import Evaluation
from gcapdb.features import Extractor
from gcapdb.features.dask import connected
from gcapdb.features.extraction import Extraction
from gcapdb.files import absolute
from gcapdb.graph.corpus import Only
from gcapdb.images import Pixels, Region, attributes_of, by_kind
from gcapdb.methods import Choices, MethodOptions, named_methods
from gcapdb.progress import Progress, ShownProgress, log
from gcapdb.queries import caption, interop
from gcapdb.queries import find as finding
from gcapdb.queries.audit import Auditor, Doubt, Report
from gcapdb.queries.duplicates import Duplicate, duplicates
from gcapdb.queries.explain import Explanation, explain
from gcapdb.queries.find import Facets, Filter, Folder, When
from gcapdb.queries.inputs import Inputs, Picture, Skipped
from gcapdb.queries.interop import LabelledMatrix
from gcapdb.queries.queue import queue
from gcapdb.queries.similar import Find, Query, similar, with_places
from gcapdb.queries.stacks import stacks, varied_groups
from gcapdb.queries.suggest import Suggester
from gcapdb.ranking import Ranking
from gcapdb.replica import lookup
from gcapdb.replica.lookup import Name, StoredImage
from gcapdb.replica.reader import Replica
from gcapdb.replica.relink import relink, run_cypher, try_relink
from gcapdb.settings import FEATURES, Modalities, Overrides
from gcapdb.sources import ReadOptions, Source, memory
from gcapdb.sources.keyword_list import keyword_list
from gcapdb.store import open_store
from gcapdb.store.protocol import REJECTED, Counts, Header, Store, Verdict
from gcapdb.upkeep import rebuild
from gcapdb.upkeep.check import find_faults
from gcapdb.upkeep.copy import copy
from gcapdb.upkeep.publish import Published, publish
from gcapdb.vocabulary import Lexicon, Term, term_key

if TYPE_CHECKING:
    import networkx as nx
    from neo4j import Driver
    from scipy import sparse

    from gcapdb.write_back import Written

LONG_ADD = 64  # extracted images, after which a few more seconds are hardly felt

PathLike = str | os.PathLike[str]
Ids = Iterable[str | Mapping[str, Any]] | Ranking
_Method = TypeVar("_Method", bound=Callable[..., Any])


class Narrowing(TypedDict, total=False):
    """The keywords that choose among the stored images. `Filter` says what they mean."""

    only: Only
    under: Folder
    since: When
    until: When
    rating: float | None
    words: str | None
    among: Ids | None


class Filters(Narrowing, total=False):
    facet: Facets  # for `similar`, a facet is something to start from


def _filter(*, among: Ids | None = None, facet: Facets = (), **others: Any) -> Filter:
    return Filter(among=_ids(among), facets=_facets(facet), **others)


def _with_filters(method: _Method) -> _Method:
    """Shows them by name in the method's signature, for `help` and for notebooks."""
    old = inspect.signature(method)
    *own, rest = old.parameters.values()
    for name in get_args(rest.annotation)[0].__annotations__:
        default = () if name == "facet" else None
        own.append(inspect.Parameter(name, rest.KEYWORD_ONLY, default=default))
    vars(method)["__signature__"] = old.replace(parameters=own)
    return method


class Collection:
    """Images, regions and terms in one store; `gcapdb.open` makes one. Threads may share it.

    A source is an image, a folder, a file that lists images, a row such as
    `{"image": "id", "tags": [...], "regions": [[...], ...]}`, a DataFrame of rows, or an
    iterable of those. A query may also be a PIL image, or an array of pixels or of vectors. A
    stored image is named by its id or its path. Every call sees what other clients have written.
    """

    def __init__(self, store: Store, progress: Progress, extractor: Extractor | None) -> None:
        self._store = store
        self._replica = Replica(store, progress)
        self._extraction = Extraction(extractor)
        self._inputs = Inputs(self._replica, self._extraction)
        self._suggester = Suggester(self._replica)
        self._auditor = Auditor(self._suggester)

    @property
    def location(self) -> str:
        return self._store.name

    @property
    def revision(self) -> str:
        """A token that changes with every write but `publish`, by any client."""
        return self._replica.header().revision

    @property
    def _identity(self) -> tuple[str, str]:
        """Tells this collection from its copies, and from any other that was at its location."""
        place = self.location
        return self._replica.header().uuid, place if "://" in place else str(absolute(place))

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
        modalities: Modalities | None = None,
        root: PathLike | None = None,
        prune: bool = False,
        reread: bool = False,
        scheduler: str | None = None,
        options: ReadOptions | None = None,
        cypher: str | None = None,
    ) -> Added:
        """Adds new images and follows changes to stored ones. Bad input is skipped and reported.

        The first `add` fixes the settings. `root` is the folder that ids are relative to: give it
        again when the photos have moved. `prune` removes the images whose files are gone.
        `reread` extracts every file again, even one that seems unchanged.
        `scheduler` is the address of a Dask cluster, whose workers then extract the features.
        The rows of the query `cypher` are one more source, whose column `id` has the images' ids.
        """
        local = self._extraction
        if features not in (None, *FEATURES) and not local.own and closest(str(features), FEATURES):
            require_one_of(features, FEATURES, "kind of features")  # other names label own vectors
        if root is not None and not absolute(root).is_dir():
            raise InputError(f"{root}: no such folder")
        features = local.own.name if local.own else features
        overrides = Overrides(preset, features, k, restart, modalities)
        folder, options = None if root is None else absolute(root), options or ReadOptions()
        if cypher is not None:
            if re.search(r"MATCH *\(\w*:Image\)\s+(?![-<])", cypher) and "listed" not in cypher:
                log.warning("(i:Image) matches gcapdb's images too. Add WHERE i.listed IS NULL.")
            sources = (*sources, run_cypher(self._replica, cypher, {}, rebuild.TIME_LIMIT))
            options = replace(options, id_column=options.id_column or "id")
        before = local.count
        with connected(scheduler, local) as extraction:
            added = adding.add(
                self._replica, extraction, sources, overrides, options, folder, prune, reread
            )
        if added.added and local.count - before >= LONG_ADD:
            self._suggester.prepare()
        return added

    def decide(
        self, decisions: Decisions, *, reviewed: str | Sequence[str] = (), step: str = ""
    ) -> Decided:
        """Stores a verdict for each (image id, term), all or none.

        A verdict is "user" (a tag), "accepted", "rejected", or None to forget the pair. Returns
        the earlier verdicts: deciding those takes the change back, as does `undo` of their `step`.
        The images with the `reviewed` ids have all their tags afterwards, and leave the queue.
        Name the `step` yourself, and a call that is repeated after a lost answer adds no second.
        """
        pairs = decisions if isinstance(decisions, Mapping) else [None]
        if not all(isinstance(pair, tuple) and len(_texts(pair)) == 2 for pair in pairs):
            raise InputError('decisions look like {("a.jpg", "cat"): "accepted"}')
        return edit.decide(self._replica, decisions, _texts(_several(reviewed)), *_texts([step]))

    def tag(self, image: Name, *terms: str) -> int:
        """Gives a stored image these terms, which count at once and survive every sync.

        Here, in `untag` and in `reject`, a folder stands for all the stored images under it. Each
        returns the number of images that it decided on.
        """
        ids = finding.named_ids(self._replica, [image])
        return self._decide_all([(id_, term) for id_ in ids for term in _texts(terms)], "user")

    def untag(self, image: Name, *terms: str) -> int:
        """Takes terms off an image. Neither a sync nor a suggestion brings them back."""
        ids = finding.named_ids(self._replica, [image])
        return self._decide_all(tags_on(self._store, ids, terms), REJECTED)

    def accept(self, *suggestions: Ranking, reviewed: bool = True) -> Decided:
        """Turns the terms of these suggestions into tags.

        Unless `reviewed`, they are marked as seen by nobody, and teach nothing until confirmed.
        Uncalibrated terms are then left out, and so are images that someone has confirmed.
        """
        if not all(isinstance(each, Ranking) for each in suggestions):
            raise InputError("accept takes suggestions one by one: accept(*photos.suggest())")
        if reviewed:
            return self.decide({(s.image or "", t): "accepted" for s in suggestions for t in s.ids})
        return edit.accept_unreviewed(self._replica, suggestions)

    def withdraw(self) -> int:
        """Takes all unreviewed tags off, without rejecting them. Returns how many there were."""
        return edit.withdraw(self._replica)

    def reject(self, image: Name, *terms: str) -> int:
        """Stops these terms from being suggested for an image."""
        ids = finding.named_ids(self._replica, [image])
        return self._decide_all(lacking(self._store, ids, terms), REJECTED)

    def add_terms(self, *terms: str, about: str | None = None) -> list[Term]:
        """Adds terms to the vocabulary, where they stay even if no image has them.

        `about` says what they mean, in words that the text model reads in place of their names.
        """
        return self._terms_among(edit_terms.add(self._replica, terms, about))

    def rename_term(self, old: str, new: str) -> list[Term]:
        """Renames a term and those below it, or merges it into `new`. Returns them as they now are.

        `old` becomes an alias, which sources, tags and queries follow and `write_xmp` replaces.
        """
        return self._terms_among(edit_terms.rename(self._replica, old, new))

    def remove_terms(self, *terms: str) -> list[Term]:
        """Takes terms off every image and out of the vocabulary. Returns them as they were."""
        before = self.terms()
        gone = edit_terms.remove(self._replica, terms)
        return [term for term in before if term_key(term.term) in gone]

    def mute_terms(self, *patterns: str) -> list[Term]:
        """Stops these terms or globs from being learned and suggested. Images keep them."""
        return self._terms_among(edit_terms.mute(self._replica, patterns, muted=True))

    def unmute_terms(self, *patterns: str) -> list[Term]:
        """Lets these terms or globs be learned, even if they name a face."""
        return self._terms_among(edit_terms.mute(self._replica, patterns, muted=False))

    def distinguish_terms(self, term: str, other: str) -> None:
        """Notes that these are two terms, so that `duplicate_terms` does not propose them."""
        edit_terms.distinguish(self._replica, term, other)

    def import_terms(self, path: PathLike, *, language: str | None = None) -> list[Term]:
        """Adds a Lightroom keyword list, or a SKOS thesaurus with its labels in one `language`."""
        return self._terms_among(edit_terms.import_file(self._replica, absolute(path), language))

    def lock_terms(self) -> None:
        """Refuses typed terms outside the vocabulary. Those that sources bring arrive muted."""
        edit_terms.lock(self._replica, locked=True)

    def unlock_terms(self) -> None:
        edit_terms.lock(self._replica, locked=False)

    def undo(self, step: str | None = None) -> Undone:
        """Takes back any client's last decision or change of terms, or the `step` of a `decide`.

        What a later decision or sync has changed stays, and is listed in the result's `left`.
        """
        return undo(self._replica, step)

    def history(self, *, top: int = 20) -> dict[str, str]:
        """What the latest changes did, newest first, by the `step` that `undo` takes."""
        return history(self._replica, _count(top))

    def remove(self, *images: Name) -> None:
        """Removes images, but not their files. An unknown one raises after the rest have gone."""
        adding.remove(self._replica, images)

    def rebuild(
        self,
        *,
        features: str | None = None,
        k: int | None = None,
        restart: float | None = None,
        modalities: Modalities | None = None,
        facets: Mapping[str, str] | None = None,
        weights: Mapping[str, float | None] | None = None,
        skip_missing: bool = False,
        scheduler: str | None = None,
    ) -> None:
        """Fits and links again from the stored vectors, with any new settings.

        `features` first moves the collection to those, and to today's default settings. Images
        that cannot be extracted again stop that, unless `skip_missing` lets them lose their
        vectors. `scheduler` is as for `add`.

        `facets` gives each of these a Cypher query that returns images' ids and their values.
        Every later rebuild runs it again, until an empty query removes the facet.

        `weights` overrules how much attributes count, from 0 to 1. None lets one be learned again.
        """
        overrides = Overrides(None, features, k, restart, modalities, weights)
        if isinstance(weights, Mapping):
            graph = self._replica.graph()
            names = sorted({*graph.attribute_names, *graph.settings.weights, *(facets or ())})
            for name in weights:
                require_one_of(name, names, "attribute")
        if features is None:
            if skip_missing or scheduler is not None:
                raise InputError("`skip_missing` and `scheduler` go with `features`")
            return rebuild.refit(self._replica, overrides, facets or {})
        local = self._extraction
        if not local.own or local.own.name != features:
            known = filter(None, [*FEATURES, self._replica.settings().features.name])
            require_one_of(features, list(dict.fromkeys(known)), "kind of features")
            local = Extraction() if local.own else local
        with connected(scheduler, local) as extraction:
            return rebuild.move(self._replica, extraction, overrides, facets or {}, skip_missing)

    def publish(
        self, *, vectors: bool = False, min_confidence: float = 0.5, top: int = 10
    ) -> Published:
        """Writes suggestions, similar images, related terms and the walk's weights into the graph.

        They replace what was published before. With `vectors`, each image in Neo4j also gets an
        `embedding`, in the vector index `image_embedding`.
        """
        floor, top = _confidence(min_confidence), _count(top)
        return publish(self._replica, self._suggester, top, floor, vectors)

    def check(self, *, repair: bool = False) -> list[str]:
        """The faults that the collection has; with `repair`, those left after a rebuild."""
        with self._replica.progress.stage("Checking"):
            faults = self._replica.consistently(partial(find_faults, self._replica))
        if not (repair and (faults or self._replica.header().pending)):
            return faults
        if faults:
            self.rebuild()
        relink(self._replica)
        return self.check()

    # Asking it

    def caption(
        self,
        image: Source | Picture,
        *,
        top: int = 5,
        method: str = "gcap",
        exact: bool = False,
        blobs: int | None = None,
    ) -> Ranking:
        """The best terms for one new image, or for a stored one by its id. Nothing is stored."""
        with closing(self.captions(image, top=top, method=method, exact=exact, blobs=blobs)) as its:
            found = list(islice(its, 2))
        if len(found) != 1:
            raise InputError("caption takes exactly one image; captions takes any number")
        return found[0]

    def captions(
        self,
        *sources: Source | Picture,
        top: int = 5,
        method: str = "gcap",
        exact: bool = False,
        blobs: int | None = None,
        options: ReadOptions | None = None,
        skipped: Skipped | None = None,
    ) -> Generator[Ranking, None, None]:
        """A caption for each image. Bad input goes to `skipped`, or without it is an error."""
        inputs = self._untagged(options, skipped)
        return caption.captions(inputs, sources, method, MethodOptions(exact, blobs), _count(top))

    def caption_group(
        self,
        *sources: Source | Picture,
        top: int = 5,
        exact: bool = False,
        options: ReadOptions | None = None,
        skipped: Skipped | None = None,
    ) -> Ranking:
        """One caption for all the images together."""
        inputs = self._untagged(options, skipped)
        return caption.group_caption(inputs, sources, exact, _count(top))

    def scores(
        self,
        *images: Source | Picture,
        method: str = "gcap",
        exact: bool = False,
        blobs: int | None = None,
        options: ReadOptions | None = None,
        skipped: Skipped | None = None,
    ) -> LabelledMatrix:
        """Images × terms: what captions are the top of, for these images or all stored ones."""
        inputs = self._untagged(options, skipped)
        return interop.scores(inputs, images, method, MethodOptions(exact, blobs))

    def translation_table(
        self, method: str = "corr", *, blobs: int | None = None
    ) -> LabelledMatrix:
        """Terms × blobs: each column estimates the probability of a term, given that blob."""
        return interop.translation_table(self._replica, method, MethodOptions(blobs=blobs))

    def evaluate(
        self,
        source: Source | None = None,
        *,
        method: Choices = "gcap",
        exact: bool = False,
        blobs: int | None = None,
        holdout: float | None = None,
        folds: int | None = None,
        seed: int = 0,
        report: PathLike | None = None,
        options: ReadOptions | None = None,
        skipped: Skipped | None = None,
    ) -> list[Evaluation]:
        """Each method's measures on a tagged source, or on held-out images of the collection.

        A method is a name, or an object with `fit`, `decision_function` and `classes_` as `GCap`
        has them. Give several in a list, or in a dictionary that names them.
        """
        names, chosen = named_methods(method), MethodOptions(exact, blobs)
        files: caption.Pictures = {}
        if source is None:
            found = caption.evaluate_held_out(self._replica, names, chosen, holdout, folds, seed)
        elif holdout is None and folds is None:
            inputs = replace(self._inputs, options=options or ReadOptions(), skipped=skipped)
            found, files = caption.evaluate_source(inputs, source, names, chosen)
        else:
            raise InputError("give a source to test on, or hold images out, but not both")
        if report is not None:
            caption.report(self._replica, Path(report), found, files)
        return found

    @_with_filters
    def similar(
        self,
        *,
        term: str | Sequence[str] = (),
        text: str | Sequence[str] = (),
        image: Picture | Sequence[Picture] = (),
        region: str | Sequence[str] = (),
        facet: Facets = (),
        weights: Mapping[str, float] | None = None,
        find: Find = "images",
        top: int = 10,
        modality: str | None = None,
        exact: bool = False,
        **filters: Unpack[Narrowing],
    ) -> Ranking:
        """The images, terms, regions or facets' values that go with all that is named.

        An image may be stored or new, and a facet is 'name=value'. `weights` says how much each
        kind counts, as in `{"image": 2}`. `modality` keeps the regions of one modality.
        `among` limits the answer to some images: ids, or rows of `cypher` that begin with one.
        """
        require_one_of(find, get_args(Find), "value of `find`")
        terms, texts, images, regions = map(_several, (term, text, image, region))
        query = Query(terms, texts, images, regions, _facets(facet), dict(weights or {}))
        return similar(self._inputs, query, find, _count(top), _filter(**filters), modality, exact)

    def groups(self, *, seed: int = 0) -> list[list[str]]:
        """A few varied groups of untagged look-alikes: a place to start tagging."""
        corpus = self._replica.graph().corpus
        return [[corpus.ids[image] for image in group] for group in varied_groups(corpus, seed)]

    def stacks(self, *ids: str) -> list[list[str]]:
        """The whole stack of each of these images, once: a burst's frames, and a pair's files."""
        return stacks(self._replica.graph(), _texts(ids))

    def explain(self, image: Picture, term: str) -> Explanation:
        """The tagged images and region pairs that the term's score for this image came through."""
        return explain(self._inputs, image, term)

    @_with_filters
    def suggest(
        self,
        *images: Name,
        min_confidence: float = 0.5,
        top: int = 10,
        guess: bool = False,
        reasons: bool = False,
        **filters: Unpack[Filters],
    ) -> list[Ranking]:
        """New terms for these stored images or folders, or for all, scored by probability.

        Nothing is stored until `accept`. Images with nothing to suggest are left out, or with
        `reasons` come empty, with a `reason`. With `guess`, too few tags to calibrate are no
        error: the terms come marked `uncalibrated`. `among` is as for `similar`.
        """
        floor, top = _confidence(min_confidence), _count(top)
        ids, graph = finding.named_ids(self._replica, images), self._replica.tagged_graph()
        chosen = _filter(**filters).mask(graph.corpus, graph.settings.root, ids or None)
        chosen = graph.corpus.one_per_pair(chosen)
        found = self._suggester.suggest(graph, np.flatnonzero(chosen), top, floor, guess)
        return [each for each in found if each or reasons]

    @_with_filters
    def candidates(
        self, term: str, *, min_confidence: float = 0.5, top: int = 10, **filters: Unpack[Filters]
    ) -> Ranking:
        """The stored images that most probably lack this term, scored by probability."""
        graph, floor = self._replica.tagged_graph(), _confidence(min_confidence)
        number = graph.corpus.find_term(term)
        wanted = _filter(**filters).mask(graph.corpus, graph.settings.root)
        found = self._suggester.candidates(graph, number, wanted, _count(top), floor)
        return with_places(self._replica, found)

    @_with_filters
    def queue(self, *, top: int = 10, after: Ids = (), **filters: Unpack[Filters]) -> list[str]:
        """The ids of the images to review next, which teach the most. It needs no tags.

        For a further page, give the ids that it comes `after`.
        """
        graph, shown = self._replica.graph(), _ids(after) or []
        wanted = _filter(**filters).mask(graph.corpus, graph.settings.root)
        return queue(self._suggester, graph, wanted, shown, _count(top))

    def audit(self, *, top: int = 20, sample: int | None = None) -> list[Doubt]:
        """The unreviewed tags, and then those most likely to be wrong.

        With `sample`, so many random unreviewed tags instead. Decide on them all, for `report`.
        """
        if sample is None:
            return self._auditor.doubts(_count(top))
        return self._auditor.draw(_count(sample, "sample"))

    def report(self, *, html: PathLike | None = None) -> Report:
        """What share of the unreviewed tags is right, by the draws of `audit(sample=...)`.

        `html` names a page to write, which also shows how good the suggestions are.
        """
        return self._auditor.report(None if html is None else Path(html))

    # Reading it

    @_with_filters
    def find(
        self,
        *,
        term: str | Sequence[str] = (),
        without: str | Sequence[str] = (),
        name: str | None = None,
        pairs: bool = True,
        unreviewed: bool = False,
        after: str | None = None,
        offset: int = 0,
        limit: int | None = None,
        **filters: Unpack[Filters],
    ) -> list[str]:
        """The ids of the stored images that have every `term` and none of `without`, in order.

        A term stands for those below it too. `name` is a glob of the file's name or of the id.
        Without `pairs`, the file of a RAW+JPEG pair that follows the other is left out. With
        `unreviewed`, only images with such a tag are found. For one page, give a `limit`, and the
        id that it comes `after` or an `offset`.
        """
        _texts([] if after is None else [after])
        offset, limit = _count(offset, "offset", 0), limit and _count(limit, "limit", 0)
        graph, wanted = self._replica.graph(), (_several(term), _several(without), name)
        found = finding.find_images(
            graph.corpus, graph.settings.root, *wanted, _filter(**filters), pairs, unreviewed
        )
        return finding.page(graph.corpus.ids, found, after, offset, limit)

    @wraps(find, assigned=())
    def count(self, **conditions: Any) -> int:
        """How many images `find` would give."""
        return len(self.find(**conditions))

    def folders(self, under: str = "") -> dict[str, int]:
        """The folders directly `under` one, as ids spell them, and how many files each holds."""
        return finding.subfolders(self._replica.graph().corpus.ids, *_texts([under]))

    def facets(self) -> dict[str, dict[str, int]]:
        """Each facet's values, and how many files have each."""
        facets, found = self._replica.graph().corpus.facets, dict[str, dict[str, int]]()
        for (name, value), images in zip(facets.values, facets.counts.tolist()):
            found.setdefault(name, {})[value] = images
        return found

    def images(self, *ids: str) -> dict[str, StoredImage]:
        """What is stored of the images with these ids. An unknown id is left out."""
        return lookup.stored_images(self._replica, _texts(ids))

    def arrivals(self, after: float = 0) -> dict[str, float]:
        """By id, the Unix time at which each image was added, if that is known and later."""
        return self._store.added_after(after)

    def regions(self, image: Picture) -> list[Region]:
        """The regions of a stored or a new image, in the order of their numbers."""
        graph = self._replica.graph()
        stored, new = self._inputs.resolve(graph, [image])
        if stored:
            return lookup.stored_regions(self._replica, graph.corpus.ids[stored[0]])
        return [region for item in new for region in item.regions or ()]

    def region_vectors(
        self, *images: Source | Picture, modality: str | None = None
    ) -> LabelledMatrix:
        """Regions × numbers: one modality's raw vectors, of these images or all stored ones."""
        return interop.region_vectors(self._inputs, images, modality)

    def thumbnail(
        self, image: Picture, *, side: int = 480, second: float | None = None
    ) -> bytes | None:
        """A JPEG of a stored image or one in memory, or of a clip at this `second`; else None."""
        from gcapdb.media.draw import cached_jpeg, jpeg, kept_small

        if memory.is_pixels(image) or memory.is_file(image):
            pixels = memory.as_image(image) if memory.is_pixels(image) else image
            return jpeg(cast("Pixels", pixels), None, second, side)
        if path := lookup.file_of(self._replica, str(image)):
            return cached_jpeg(path, second, side)
        facts = [each.facts for each in lookup.records(self._replica, [str(image)]).values()]
        return next((kept_small((x.fingerprint, x.turn)) for x in facts if x.fingerprint), None)

    def terms(self, *names: str) -> list[Term]:
        """The terms that these names spell, or the whole vocabulary."""
        return lookup.described(self._replica.graph().corpus, names)

    def duplicate_terms(self) -> list[Duplicate]:
        """Pairs of terms that may be one, by spelling and, with a text model, by meaning."""
        graph = self._replica.graph()
        return duplicates(graph.corpus, graph.embed)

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
        if named or self._store.dialect != "neo4j":  # where a graph may be older than a collection
            self._replica.header()
        given = dict(parameters or {})
        if named is not None:
            chosen = named_query(named)
            query = chosen.text[self._store.dialect]
            if chosen.is_about_published and not self._replica.header().published:
                log.warning("Nothing is published yet, so there are no rows. Run publish.")
            given = chosen.bind(given, Lexicon(self._store.terms()))
        return run_cypher(self._replica, query or "", given, timeout)

    @staticmethod
    def named_queries() -> list[dict[str, Any]]:
        """The `name`, `parameters` and `summary` of each query that ships with gcapdb."""
        from gcapdb.store.cypher.named import named_queries

        return [
            {"name": each.name, "parameters": list(each.parameters), "summary": each.summary}
            for each in named_queries().values()
        ]

    def info(self) -> dict[str, Any]:
        """Counts of what the collection holds, its main settings, and each attribute's share."""
        if self._store.header() is None:
            return asdict(Counts())
        header, counts = self._replica.consistently(lambda now: (now, self._store.counts()))
        if any(x.added or x.uri for x in self._store.terms()):  # the store counts those in use
            counts = replace(counts, terms=len(self.terms()))
        settings = self._replica.settings()
        return asdict(counts) | {
            "preset": settings.preset,
            "features": settings.features.name or None,
            "precision": settings.features.precision,
            "restart": settings.restart,
            "k": {name: settings.modality(name).k for name in settings.lengths},
            "attributes": self._replica.graph().weights.shares() if counts.tagged else {},
            "weights": dict(settings.weights),
            "root": settings.root,
            "format": header.format,
            "pending": header.pending,
        }

    # Taking it elsewhere

    @_with_filters
    def export(
        self, *, attributes: bool = False, **filters: Unpack[Filters]
    ) -> list[dict[str, Any]]:
        """For each image, by id: `image`, `tags`, `width`, `height`, `rejected` and `unreviewed`.

        With `attributes` also `taken`, `facets`, `words` and `numbers`, which has the position.
        If terms came from a thesaurus, `uris` has those of the image's tags.
        """
        ids = finding.selected_ids(self._replica, (), _filter(**filters))
        images = self._replica.consistently(lambda _: list(self._store.images(ids)))
        uris = {term.name: term.uri for term in self._store.terms() if term.uri}
        return [
            {
                "image": i.id,
                "tags": i.tags,
                "width": i.facts.width,
                "height": i.facts.height,
                "rejected": i.rejected,
                "unreviewed": list(i.unreviewed),
            }
            | ({"uris": [uris[tag] for tag in i.tags if tag in uris]} if uris else {})
            | ({"taken": i.facts.taken or None} | by_kind(attributes_of(i)) if attributes else {})
            for i in sorted(images, key=lambda image: image.id)
        ]

    @_with_filters
    def write_xmp(
        self,
        *images: Name,
        min_confidence: float | None = None,
        dry_run: bool = False,
        manager: str | None = None,
        embed: bool = False,
        withdraw: bool = False,
        **filters: Unpack[Filters],
    ) -> "Written":
        """Writes tags to XMP sidecars, as `manager` reads them. The manager is remembered.

        With `min_confidence`, suggestions that reach it go too, marked as the machine's.
        `withdraw` takes out those that were written earlier. Only with `embed` do image files
        change: JPEG, TIFF and DNG then get the keywords inside them, through exiftool.
        """
        from gcapdb.media.writing import MANAGERS
        from gcapdb.write_back import Request, write_back

        if manager is not None:
            require_one_of(manager, MANAGERS, "manager")
        ids = finding.selected_ids(self._replica, images, _filter(**filters))
        guesses = []
        if min_confidence is not None and ids != []:
            guesses = self.suggest(*ids or (), min_confidence=min_confidence)
        machine = {each.image: each.ids for each in guesses}
        if machine:  # both files of a pair get them
            corpus = self._replica.graph().corpus
            pairs = ((corpus.ids[first], corpus.ids[second]) for first, second in corpus.pairs)
            machine |= {second: machine[first] for first, second in pairs if first in machine}
        return write_back(self._replica, ids, Request(machine, manager, embed, withdraw, dry_run))

    def export_terms(self) -> str:
        """The vocabulary as a Lightroom keyword list, with aliases as synonyms."""
        corpus = self._replica.graph().corpus
        return keyword_list(corpus.terms, corpus.vocabulary)

    def copy(self, to: PathLike, *, auth: tuple[str, str] | None = None) -> None:
        """Copies the whole collection to a new file or an empty Neo4j database."""
        with closing(open_store(to, auth)) as target:
            copy(self._replica, target)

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

        def read(_: Header) -> "nx.Graph":
            graph = self._replica.graph()
            corpus = graph.corpus
            around = [("term", corpus.terms[corpus.find_term(name)]) for name in _several(term)]
            around += [("image", id_) for id_ in lookup.require_ids(self._replica, _several(image))]
            around += [("region", name) for name in _several(region)]
            return interop.to_networkx(self._store, graph, around, radius)

        try_relink(self._replica)
        return self._replica.consistently(read)

    def write_graphml(self, path: PathLike) -> None:
        """Writes what `to_networkx` gives to a GraphML file."""
        interop.write_graphml(self.to_networkx(), Path(path))

    def _terms_among(self, keys: Container[str]) -> list[Term]:
        return [term for term in self.terms() if term_key(term.term) in keys]

    def _decide_all(self, pairs: Sequence[tuple[str, str]], verdict: Verdict) -> int:
        self.decide(dict.fromkeys(pairs, verdict))
        return len({id_ for id_, _ in pairs})

    def _untagged(self, options: ReadOptions | None, skipped: Skipped | None) -> Inputs:
        """For images whose own keywords do not matter."""
        options = replace(options or ReadOptions(), keywords=False)
        return replace(self._inputs, options=options, skipped=skipped)


def _several(value: Any) -> list[Any]:
    if isinstance(value, Iterable) and not memory.is_whole(value):
        return list(value)
    return [] if value is None else [value]


def _facets(given: Facets) -> tuple[str, ...]:
    if isinstance(given, Mapping):
        return tuple(f"{name}={value}" for name in given for value in _several(given[name]))
    return tuple(_several(given))


def _texts(values: Sequence[str]) -> Sequence[str]:
    for value in values:
        if not isinstance(value, str):
            raise InputError(f"expected text, not a {type(value).__name__}; unpack a list with *")
    return values


def _ids(values: Ids | None) -> list[str] | None:
    """Of a row, the first column. A node there stands for its id."""

    def first(value: Any) -> Any:
        while isinstance(value, Mapping) and value:
            value = value["id"] if "listed" in value else next(iter(value.values()))
        return value

    if isinstance(values, Ranking):
        return values.ids
    if memory.is_frame(values):
        values = values.to_dict("records")  # type: ignore[union-attr]
    found = [id_ for id_ in map(first, _several(values)) if id_ is not None]
    if not all(isinstance(id_, str) for id_ in found):
        raise InputError("`among` takes images' ids, or rows whose first column has them")
    return None if values is None else found


def _count(value: int, name: str = "top", least: int = 1) -> int:
    if not isinstance(value, Integral) or value < least:
        raise InputError(f"`{name}` must be a whole number of at least {least}, not {value!r}")
    return value


def _confidence(value: float) -> float:
    if not isinstance(value, Real) or not 0 <= value <= 1:
        raise InputError(f"`min_confidence` must lie between 0 and 1, which {value!r} does not")
    return value


def open(
    location: "PathLike | Driver | None" = None,
    *,
    auth: tuple[str, str] | None = None,
    database: str | None = None,
    extractor: Extractor | None = None,
    progress: bool = False,
) -> Collection:
    """The collection in a file or at a Neo4j address. The first `add` creates it.

    `location` defaults to GCAPDB_DB, else collection.gcap, and `auth` to NEO4J_USERNAME and
    NEO4J_PASSWORD. `location` may also be your own `neo4j.Driver`, which stays yours to close, and
    `database` names one of that server's. `extractor` is your own in place of the built-in
    features. With `progress`, long work shows on stderr.
    """
    store = open_store(location or os.environ.get("GCAPDB_DB") or "collection.gcap", auth, database)
    try:
        store.header()  # refuses what is no collection of ours at once
    except GcapError:
        store.close()
        raise
    return Collection(store, ShownProgress() if progress else Progress(), extractor)
