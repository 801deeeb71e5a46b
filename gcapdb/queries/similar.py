"""What goes with a query: images, terms, regions or facets' values."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Literal

import numpy as np

from gcapdb.errors import InputError, require_one_of
from gcapdb.graph.corpus import Corpus
from gcapdb.graph.details import words_of
from gcapdb.graph.graph import Graph
from gcapdb.graph.index import Cells, Index
from gcapdb.graph.vectors import by_row
from gcapdb.images import SCENE
from gcapdb.media import is_clip_name
from gcapdb.media.metadata import Metadata, read_cues
from gcapdb.queries.find import Filter, find_facet, mentions
from gcapdb.queries.inputs import Inputs, Picture
from gcapdb.queries.relevance import (
    FLOOR,
    FacetPart,
    ImagePart,
    Part,
    RegionPart,
    Start,
    TermPart,
    TextPart,
    WalkSearch,
    combined,
    similarity_at,
)
from gcapdb.ranking import Place, Ranking, best, rank
from gcapdb.replica.lookup import file_of, locate, places, records
from gcapdb.replica.reader import Replica
from gcapdb.store.protocol import region_id
from gcapdb.vocabulary import find_family

Find = Literal["terms", "images", "regions", "facets"]

KINDS = ("term", "text", "image", "region", "facet")
TOP = 10  # the usual number of an image's neighbours, for which an index is tuned
SHORTLIST = 100  # images that get their true vote for a term, or twice `top` if that is more


@dataclass(frozen=True)
class Query:
    terms: Sequence[str] = ()
    texts: Sequence[str] = ()
    images: Sequence[Picture] = ()
    regions: Sequence[str] = ()
    facets: Sequence[str] = ()  # each 'name=value'
    weights: Mapping[str, float] = field(default_factory=dict)  # by kind

    def __post_init__(self) -> None:
        if not (self.terms or self.texts or self.images or self.regions or self.facets):
            raise InputError("give a term, a text, an image, a region or a facet to start from")
        for kind, weight in self.weights.items():
            require_one_of(kind, KINDS, "kind of thing to weigh")
            if not (isinstance(weight, Real) and 0 < float(weight) < np.inf):
                raise InputError(f"the weight of {kind!r} must be above 0, not {weight!r}")


def similar(
    inputs: Inputs,
    query: Query,
    find: Find,
    top: int,
    filter_: Filter,
    modality: str | None,
    exact: bool,
) -> Ranking:
    replica = inputs.replica
    graph = replica.tagged_graph() if query.terms or find == "terms" else replica.graph()
    corpus = graph.corpus
    if modality is not None:
        require_one_of(modality, corpus.layers, "modality")
    parts = _parts(inputs, graph, query)
    weights = [query.weights.get(kind, 1.0) for kind, _ in parts]
    search = Search(graph, [part for _, part in parts], weights, exact)
    wanted = filter_.mask(corpus, graph.settings.root)
    if find == "terms":
        return rank(corpus.terms, search.terms(), top)
    if find == "images":
        found = rank(corpus.ids, search.images(wanted, top), top)
        return with_places(replica, found, _moments(replica, search, query, found.ids))
    if find == "facets":
        return search.facets(wanted, top)
    found = search.regions(modality, wanted, top)
    return with_places(replica, found, places(replica, found.ids))


def _moments(replica: Replica, search: "Search", query: Query, ids: list[str]) -> dict[str, Place]:
    """For the clips among these images, the subtitle that has the words, or else the best frame."""
    clips = [x for x in records(replica, ids).values() if is_clip_name(x.facts.path or "")]
    frames = search.best_regions([clip.id for clip in clips])
    stored, words = places(replica, frames.values()), set(words_of(" ".join(query.texts)))
    seconds = {id_: stored[region].second for id_, region in frames.items() if region in stored}
    for clip in clips:
        if words and "subtitles" in clip.words and (path := locate(clip, replica.settings().root)):
            said = (at for at, text in read_cues(Metadata(path)) if words <= {*words_of(text)})
            seconds[clip.id] = next(said, seconds.get(clip.id))
    return {id_: Place(id_, second=second) for id_, second in seconds.items()}


class Search:
    """By one walk under the paper preset, and otherwise by each part's relevance."""

    def __init__(
        self, graph: Graph, parts: list[Part], weights: list[float], exact: bool = False
    ) -> None:
        self.graph, self.corpus = graph, graph.corpus
        self.parts, self.weights, self.exact = parts, weights, exact
        self._own = [p.stored for p in parts if isinstance(p, ImagePart) and p.stored is not None]
        # Texts, facets and weights are not the papers'.
        plain = len(set(weights)) == 1 and {TextPart, FacetPart}.isdisjoint(map(type, parts))
        self._walk = WalkSearch(graph, _joined(parts), exact) if _walks(graph) and plain else None

    def terms(self) -> np.ndarray:
        if self._walk:
            return self._walk.terms()
        scores = [WalkSearch(self.graph, part.start(), self.exact).terms() for part in self.parts]
        if len(scores) > 1:
            found = np.any(scores, axis=0)
            scores = [(FLOOR + each / (each.max() or 1)) * found for each in scores]
        own = [term for p in self.parts if isinstance(p, TermPart) for term in p.family]
        return combined(scores, self.weights) * ~np.isin(np.arange(len(self.corpus.terms)), own)

    def images(self, wanted: np.ndarray, top: int) -> np.ndarray:
        wanted = self._others(wanted)
        if self._walk:
            return self._walk.images(wanted, top)
        wanted[[p.layer.owner[p.row] for p in self.parts if isinstance(p, RegionPart)]] = False
        rough = [part.images() for part in self.parts]
        scores = combined(rough, self.weights) * wanted
        if not any(isinstance(part, TermPart) for part in self.parts):
            return scores
        shortlist = np.sort(best(scores, len(scores) if self.exact else max(SHORTLIST, 2 * top)))
        true = [
            part.images(shortlist) if isinstance(part, TermPart) else its[shortlist]
            for part, its in zip(self.parts, rough)
        ]
        scores[:] = 0
        scores[shortlist] = combined(true, self.weights) * (np.max(true, axis=0) > FLOOR / 2)
        return scores

    def regions(self, modality: str | None, wanted: np.ndarray, top: int) -> Ranking:
        if not (names := [modality] if modality else self._modalities()):
            return Ranking(())
        layers = [self.corpus.layers[name] for name in names]
        owner = np.concatenate([layer.owner for layer in layers])
        number = np.concatenate([layer.number for layer in layers])
        if self._walk:
            scores = self._walk.regions(names, self._others(wanted), top)
        else:
            scores = np.concatenate([self._regions(name) for name in names])
            scores *= self._others(wanted)[owner]
        chosen = best(scores, top)
        ids = [region_id(self.corpus.ids[owner[row]], number[row]) for row in chosen]
        return rank(ids, scores[chosen], top)

    def best_regions(self, ids: Sequence[str]) -> dict[str, str]:
        """Of each of these images, the region that goes best with the query."""
        own = (part.modality for part in self.parts if isinstance(part, RegionPart))
        if not (ids and (modality := next(own, self.corpus.modality()))):
            return {}
        layer, scores, found = self.corpus.layers[modality], self._regions(modality), {}
        for id_ in ids:
            if len(rows := layer.rows_of(self.corpus.position[id_])):
                found[id_] = region_id(id_, layer.number[rows[np.argmax(scores[rows])]])
        return found

    def facets(self, wanted: np.ndarray, top: int) -> Ranking:
        """Each value by the mean score of its images."""
        facets = self.corpus.facets
        if self._walk:
            scores = self._walk.images(wanted, len(wanted))
        else:
            scores = combined([part.images() for part in self.parts], self.weights) * wanted
        means = (scores @ facets.members) / np.maximum(wanted @ facets.members, 1)
        means[[part.value for part in self.parts if isinstance(part, FacetPart)]] = 0
        return rank([f"{facet}={value}" for facet, value in facets.values], means, top)

    def _others(self, wanted: np.ndarray) -> np.ndarray:
        others = wanted.copy()
        others[self._own] = False
        return others

    def _modalities(self) -> list[str]:
        """Those of the query's own regions, or else the parts of images before their scenes."""
        every = list(self.corpus.layers)
        if self._walk:
            return every
        own = sorted({part.modality for part in self.parts if isinstance(part, RegionPart)})
        return own or [name for name in every if name != SCENE] or every

    def _regions(self, modality: str) -> np.ndarray:
        owner, scores = self.corpus.layers[modality].owner, []
        for part in self.parts:
            own = part.regions(modality)
            scores.append(part.images()[owner] if own is None else own)
            if isinstance(part, RegionPart) and part.modality == modality:
                scores[-1][part.row] = 0
        return combined(scores, self.weights)


class Neighbours:
    """`similar` for many stored images at once."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.modality = graph, graph.corpus.modality()
        self._rows = np.full(len(graph.corpus), -1)  # of each image's vector
        if self.modality:
            layer = graph.corpus.layers[self.modality]
            self._images, self._rows[layer.images] = layer.images, np.arange(len(layer.images))
            self._vectors = by_row(layer.by_image(), graph.fit[self.modality].scaling.unguided)

    def of(self, images: np.ndarray, top: int) -> Iterator[Ranking]:
        graph, ids = self.graph, self.graph.corpus.ids
        searched = images[:0] if _walks(graph) else images[self._rows[images] >= 0]
        found = dict(zip(searched.tolist(), self._nearest(searched, top))) if len(searched) else {}
        for image in images.tolist():
            if image not in found:
                search = Search(
                    graph, [ImagePart(graph, graph.corpus.select(np.array([image])), image)], [1]
                )
                found[image] = rank(ids, search.images(np.ones(len(ids), bool), top), top)
            yield found[image]

    def vector(self, image: int) -> np.ndarray | None:
        """The one by which the image's similarity to others is measured."""
        return self._vectors[self._rows[image]] if self._rows[image] >= 0 else None

    def space(self) -> tuple[int, str]:
        """The length of those vectors, and a metric that ranks them as similarity does."""
        if not self.modality:
            raise InputError("this collection has no vectors. Publish without `vectors`.")
        single = len(self._images) == len(self.graph.corpus.layers[self.modality])
        unit = single and self.graph.fit[self.modality].scaling.unit
        return self._vectors.shape[1], "cosine" if unit else "euclidean"

    def _nearest(self, images: np.ndarray, top: int) -> Iterator[Ranking]:
        rows = self._rows[images]
        links = self._index.nearest(self._vectors[rows], min(top, len(self._vectors) - 1), rows)
        scores = similarity_at(self.graph, self.modality or "", np.square(links.distance))
        for others, its in zip(self._images[links.near], scores):
            yield rank([self.graph.corpus.ids[image] for image in others], its, top)

    @cached_property
    def _index(self) -> Index:
        vectors, rows = self._vectors, np.arange(len(self._vectors))
        return Index.build(vectors, rows, Cells.fit(vectors, rows, TOP))


def _walks(graph: Graph) -> bool:
    """Tokens have no similarity."""
    return bool((graph.settings.preset == "paper" or not graph.spaces) and graph.corpus.core.any())


def _parts(inputs: Inputs, graph: Graph, query: Query) -> list[tuple[str, Part]]:
    corpus, (stored, new) = graph.corpus, inputs.resolve(graph, query.images)
    images = [ImagePart(graph, corpus.select(np.array([n])), n) for n in dict.fromkeys(stored)]
    images += [ImagePart(graph, graph.scale(Corpus.of_items([item]))) for item in new]
    return [
        *(
            ("term", TermPart(graph, find_family(term, corpus.terms, corpus.vocabulary)))
            for term in query.terms
        ),
        *(("text", _text(inputs.replica, graph, text)) for text in query.texts),
        *(("image", part) for part in images),
        *(("region", _region(graph, region)) for region in query.regions),
        *(
            ("facet", FacetPart(graph, find_facet(corpus.facets, facet)[0]))
            for facet in query.facets
        ),
    ]


def _text(replica: Replica, graph: Graph, text: str) -> TextPart:
    if not (isinstance(text, str) and text.strip()):
        raise InputError(f"`text` must be some words, not {text!r}")
    words, scenes = replica.words(graph.settings.features), graph.corpus.layers.get(SCENE)
    said = np.array(list(mentions(graph.corpus, text)), bool).reshape(-1, len(graph.corpus))
    if words is None or scenes is None or scenes.joint is None:
        if said.any():
            return TextPart(graph, None, said)
        raise InputError(
            "a search by words takes image files with the features 'siglip2'. "
            "Rebuild with `features='siglip2'` to get them."
        )
    return TextPart(graph, words.search(text), said)


def _region(graph: Graph, region: str) -> RegionPart:
    image, _, number = str(region).rpartition("#")
    if image in graph.corpus.position and number.isdecimal() and len(number) < 10:
        for modality, layer in graph.corpus.layers.items():
            rows = layer.rows_of(graph.corpus.position[image])
            for row in rows[layer.number[rows] == int(number)]:
                return RegionPart(graph, modality, int(row))
    raise InputError(
        f"{region!r} is not a region in this collection; its id is '<image id>#<number>'"
    )


def _joined(parts: Sequence[Part]) -> Start:
    starts = [part.start() for part in parts]
    return Start(
        [term for start in starts for term in start.terms],
        [image for start in starts for image in start.images],
        [region for start in starts for region in start.regions],
        [new for start in starts for new in start.new],
    )


def with_places(
    replica: Replica, ranking: Ranking, known: Mapping[str, Place] | None = None
) -> Ranking:
    """A ranking that can show itself. An id whose place is not `known` is a whole image."""

    def thumbnail(place: Place) -> bytes | None:
        from gcapdb.media.draw import jpeg

        return jpeg(file_of(replica, place.image), place.box, place.second)

    found = {id_: (known or {}).get(id_, Place(id_)) for id_ in ranking.ids}
    return replace(ranking, places=found, _thumbnail=thumbnail)
