"""What an image's attributes say of its terms: the layers of section 2.4 of the GCap paper.

A walk that leaves an image by an attribute steps to tagged images, by links to the nearest or
through a node that they share, and from there to their terms. Each layer gives two arrays, images ×
terms. `reach` is the part of such a walk that gets that far, and `yes` the part of it that finds
the term. So an attribute with nothing to say reaches nothing, and leaves the score to the others.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple, Protocol

import numpy as np
from scipy import sparse
from scipy.special import softmax

from gcapdb.graph.corpus import Corpus, sample
from gcapdb.graph.details import SHOOT, words_of
from gcapdb.graph.fit import Fit
from gcapdb.graph.index import Index, nearest, squared_distances
from gcapdb.graph.labels import Labels
from gcapdb.graph.links import Space
from gcapdb.images import POSITION, REGION, SCENE, TIME
from gcapdb.vocabulary import leaf

TAGS, VECTORS = "tags", "vectors"
LINKS = 32  # from a number to the nearest
SCALES = {TIME: 4 * 3_600, POSITION: 2_000}  # in seconds and metres: the gap that halves a link
LONG = 9  # such gaps. Longer links lead to another shoot or town, and get a weight of their own
LEAK = 1 / 50  # beside the links, so that half of a walk is lost where all are this weak
LIKENESS = 1.5  # how much more a link weighs if the pictures are alike too
TAGS_LIKENESS = 2.0  # and if it leads to an image that has all of the tags given so far
PRIOR_IMAGES = 2  # a value on this many images passes on half of a walk
CANDIDATES = 8_000  # tagged images that may vote on other tagged ones
MOST_PARTLY = 3_000  # partly tagged images that are searched
VOTERS, SHARPNESS = 10, 3.0  # of the vote among the nearest images, wholly or partly tagged
LARGEST_HELD = 400  # tagged images of a shoot
UNITS = {
    TIME: {"second": 1, "minute": 60, "hour": 3_600, "day": 86_400},
    POSITION: {"metre": 1, "kilometre": 1_000},
}

Kind = Literal["near", "far", "category", "words", "named", "tags", "event", "partly"]
Votes = tuple[np.ndarray, np.ndarray]  # yes, and reach


class Reason(NamedTuple):
    yes: float
    text: str
    image: str = ""


@dataclass(frozen=True, eq=False)
class Asked:
    """Scaled images whose terms are wanted."""

    queries: Corpus
    hidden: sparse.csr_array  # queries × tagged images: those that may not speak, such as itself
    given: sparse.csr_array  # queries × terms: the tags that count as evidence

    def visible(self, rows: np.ndarray, near: np.ndarray, most: int) -> np.ndarray:
        """Which of these queries' nearest tagged images are the first few that are not hidden."""
        seen = self.hidden[np.repeat(rows, near.shape[1]), near.ravel()].reshape(near.shape) == 0
        return seen & (seen.cumsum(axis=1) <= most)


class Attribute(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def kind(self) -> Kind: ...

    def votes(self, asked: Asked) -> Votes: ...

    def reasons(self, asked: Asked, term: int) -> Iterator[Reason]:
        """For one image, the parts of `yes`."""


@dataclass(frozen=True, eq=False)
class Tagged:
    """The tagged images of a graph, which all layers lead to."""

    corpus: Corpus
    fit: Fit
    variances: dict[str, float]
    spaces: dict[str, Space]

    @cached_property
    def tags(self) -> sparse.csr_array:
        return self.corpus.learned_tags[self.corpus.core_images]

    @cached_property
    def rates(self) -> np.ndarray:
        """The share of them that have each term."""
        return (self.tags.sum(axis=0) + 0.5) / (self.tags.shape[0] + 1)

    @property
    def modalities(self) -> list[str]:
        """The user's further ones. They are in the walk already, but with a fixed weight."""
        return sorted(self.corpus.vector_layers.keys() - {REGION, SCENE, self.corpus.modality()})

    @cached_property
    def shoots(self) -> sparse.csr_array:
        """Tagged images × some of the shoots, which are held out whole, as next week's will be."""
        facets = self.corpus.facets.take(self.corpus.core_images)
        small = facets.counts <= min(len(self.corpus.core_images) / 4, LARGEST_HELD)
        return facets.members[:, np.flatnonzero(self.corpus.details.is_shoot & small)]

    @cached_property
    def voters(self) -> tuple[np.ndarray, Index]:
        """A sample of those that have vectors, and a search among them that no tag has guided."""
        corpus, pool = self.corpus, sample(np.arange(self.tags.shape[0]), CANDIDATES)
        points = self.vectors(corpus, corpus.core_images[pool], corpus.modality())
        pool, points = (each[~np.isnan(points[:, 0])] for each in (pool, points))
        return pool, Index.build(points, np.arange(len(pool)), None)

    def vectors(self, corpus: Corpus, images: np.ndarray, modality: str | None) -> np.ndarray:
        """A vector for each of these ascending images, in units of their spread, or NaN."""
        if modality not in corpus.layers or modality not in self.fit:
            return np.full((len(images), 1), np.nan, np.float32)
        layer = corpus.layers[modality]
        layer = replace(layer, joint=None).take(layer.rows_of(images))
        means = self.fit[modality].scaling.unguided(layer.means())
        found = np.full((len(images), means.shape[1]), np.nan, np.float32)
        found[np.searchsorted(images, layer.images)] = means / np.sqrt(self.variances[modality])
        return found

    def attributes(self) -> list[Attribute]:
        """Those that tell some tagged images from others, and last their tags."""
        corpus, core = self.corpus, self.corpus.core_images
        found: list[Attribute] = []
        for name, points in corpus.details.points.items():
            known = points[core[~np.isnan(points[core, 0])]]
            if (known != known[:1]).any():
                found += [*[Near(name, self, "far")] * (name in SCALES), Near(name, self)]
        found += [
            Near(name, self, is_vector=True) for name in self.modalities if corpus.tagged_with(name)
        ]
        for kind, labels_of in _LABELS.items():
            labels = labels_of(corpus).take(core)
            telling = (labels.counts > 0) & (labels.counts < len(core))
            for name, columns in _by_name(labels.values):
                if telling[columns].any():
                    found.append(Shared(name, kind, self, labels, columns))
                if kind == "words":
                    found.append(Named(name, corpus))
        every = slice(0, len(corpus.terms))
        return [*found, Shared(TAGS, "tags", self, Labels(corpus.terms, self.tags), every)]


_LABELS: dict[Kind, Callable[[Corpus], Labels]] = {
    "category": lambda corpus: corpus.facets,
    "words": lambda corpus: corpus.details.words,
}


@dataclass(frozen=True, eq=False)
class Near:
    """A number, time, position or further modality: links to the nearest tagged images."""

    name: str
    tagged: Tagged
    kind: Kind = "near"
    is_vector: bool = False

    def votes(self, asked: Asked) -> Votes:
        links = self._links(asked)
        return (links @ self.tagged.tags).toarray(), links.sum(axis=1)[:, None]

    def reasons(self, asked: Asked, term: int) -> Iterator[Reason]:
        corpus, links = self.tagged.corpus, self._links(asked).tocoo()
        (own,) = self._points(asked.queries, np.arange(1))
        for image, weight in zip(corpus.core_images[links.col], links.data.tolist()):
            if term in corpus.tag_numbers(image):
                text = self._compared(own, self._points(corpus, np.array([image]))[0])
                yield Reason(weight, f"{text} {corpus.ids[image]}, which has it", corpus.ids[image])

    def _compared(self, own: np.ndarray, other: np.ndarray) -> str:
        if self.is_vector:
            return f"its {self.name} is like that of"
        if self.name not in UNITS:
            return f"its {self.name} is {own[0]:g}, beside {other[0]:g} for"
        gap, units = np.linalg.norm(own - other), UNITS[self.name]
        unit = max(units, key=lambda name: units[name] if 2 * units[name] <= gap else 0)
        count = round(gap / units[unit])
        way = "from" if self.name == POSITION else "after" if own[0] >= other[0] else "before"
        return f"taken {count:,} {unit}{'' if count == 1 else 's'} {way}"

    def _points(self, corpus: Corpus, images: np.ndarray) -> np.ndarray:
        if self.is_vector:
            return self.tagged.vectors(corpus, images, self.name)
        points = corpus.details.points.get(self.name)
        return np.full((len(images), 1), np.nan) if points is None else points[images]

    @cached_property
    def _known(self) -> tuple[np.ndarray, np.ndarray]:
        """The tagged images that have this attribute, and their points."""
        points = self._points(self.tagged.corpus, self.tagged.corpus.core_images)
        having = np.flatnonzero(~np.isnan(points[:, 0]))
        return having, points[having]

    def _nearest(self, own: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The gaps, in units of the attribute's scale, and the rows of `_known`."""
        points = self._known[1]
        if self.is_vector:
            links = nearest(own, points, count)
            return np.expm1(np.minimum(5 * links.distance**2, 50)) / 100, links.near
        from scipy.spatial import KDTree  # since FAISS's single precision cannot hold a time

        gaps, near = KDTree(points, balanced_tree=False).query(own, range(1, count + 1))
        scale = SCALES.get(self.name) or np.median(np.diff(np.unique(points))) / 2
        return gaps / scale, near

    def _links(self, asked: Asked) -> sparse.csr_array:
        """Queries × tagged images: the part of a walk that takes each link."""
        corpus, queries, having = self.tagged.corpus, asked.queries, self._known[0]
        own = self._points(queries, np.arange(len(queries)))
        rows = np.flatnonzero(~np.isnan(own[:, 0]))
        if not len(rows):
            return sparse.csr_array(asked.hidden.shape, dtype=np.float32)
        count = LINKS + np.diff(asked.hidden.indptr).max()
        gaps, near = self._nearest(own[rows], int(min(count, len(having))))
        seen = asked.visible(rows, having[near], LINKS)
        starts, ends, gaps = rows[seen.nonzero()[0]], having[near[seen]], gaps[seen]
        if not len(ends):
            return sparse.csr_array(asked.hidden.shape, dtype=np.float32)
        distinct, places = np.unique(ends, return_inverse=True)
        ours = self.tagged.vectors(queries, np.arange(len(queries)), corpus.modality())
        theirs = self.tagged.vectors(corpus, corpus.core_images[distinct], corpus.modality())
        unlike = np.ones(len(starts))
        if ours.shape[1] == theirs.shape[1]:
            unlike = np.nan_to_num(squared_distances(ours, theirs)[starts, places], nan=1)
        alike = LIKENESS * (1 - unlike.clip(0, 4))
        if asked.given.nnz:
            given = asked.given[starts]
            shared, counts = (x.sum(axis=1) for x in (given * self.tagged.tags[ends], given))
            alike += TAGS_LIKENESS * (shared - counts / 2) / np.maximum(counts, 1)
        weights = np.exp(alike) / (1 + gaps)
        weights /= np.bincount(starts, weights)[starts] + LEAK
        if self.name in SCALES:
            short = 1 / (1 + (gaps / LONG) ** 2)
            weights *= short if self.kind == "near" else 1 - short
        return sparse.csr_array((weights, (starts, ends)), asked.hidden.shape, np.float32)


@dataclass(frozen=True, eq=False)
class Shared:
    """A category, words or the image's own tags: a node for each value, tied to its images.

    A value reaches a term as far as the term's share among its images differs from the share among
    all, beyond chance. Of an image's values, the one that speaks most for the term is taken.
    """

    name: str
    kind: Kind
    tagged: Tagged
    labels: Labels  # of the tagged images
    columns: slice  # those of this attribute

    def votes(self, asked: Asked) -> Votes:
        best, yes, reach = np.zeros((3, *asked.given.shape), np.float32)
        best -= 1
        for rows, _, _, votes in self._by_value(asked):
            lift = votes[0] - votes[1] * self.tagged.rates
            better = lift > best[rows]
            for kept, found in zip((best, yes, reach), (lift, *votes)):
                kept[rows] = np.where(better, found, kept[rows])
        return yes, reach

    def reasons(self, asked: Asked, term: int) -> Iterator[Reason]:
        found = [
            (yes[0, term] - reach[0, term] * self.tagged.rates[term], yes[0, term], value, counts)
            for _, (value,), counts, (yes, reach) in self._by_value(asked)
        ]
        if found:
            _, yes, column, (images, having) = max(found, key=lambda each: each[0])
            value = self.labels.values[column]
            text = {
                "category": f"same {self.name}, {value[-1]}",
                "words": f"{value[-1]!r} in its {self.name}",
                "tags": f"tagged {value!r}",
            }[self.kind]
            counts = f"{having[0, term]:,.0f} of {images[0, 0]:,.0f}"
            yield Reason(float(yes), f"{text}: {counts} such tagged images have it")

    def _by_value(self, asked: Asked) -> Iterator[tuple[np.ndarray, np.ndarray, Votes, Votes]]:
        """For the queries' first values, then their second, and so on: those queries, the values,
        how many images have each and how many of those have each term, and the votes."""
        own = asked.given
        if self.kind != "tags":
            own = _LABELS[self.kind](asked.queries).under(self.labels.values)
        pairs, tags, rates = own.tocoo(), self.tagged.tags, self.tagged.rates
        ours = (pairs.col >= self.columns.start) & (pairs.col < self.columns.stop)
        ours &= self.labels.counts[pairs.col] > 0
        queries, values = pairs.row[ours], pairs.col[ours]
        distinct, places = np.unique(values, return_inverse=True)
        members = self.labels.members[:, distinct]
        with_terms = (members.T @ tags).tocsr()
        turns = np.arange(len(queries)) - np.searchsorted(queries, queries)
        for turn in range(turns.max(initial=-1) + 1):
            rows, value, place = (each[turns == turn] for each in (queries, values, places))
            images = self.labels.counts[value, None].astype(np.float32)
            having = with_terms[place].toarray()
            if (hidden := asked.hidden[rows].tocoo()).nnz:
                hidden.data = members[hidden.col, place[hidden.row]]
                images -= hidden.sum(axis=1)[:, None]
                having -= (hidden @ tags).toarray()
            share = having / np.maximum(images, 1)
            surprise = images * np.square(share - rates) / (rates * (1 - rates))
            reach = images / (images + PRIOR_IMAGES) * surprise / (surprise + 1)
            if self.kind == "tags":  # people leave true terms out, so a tag speaks against none
                reach *= (share - rates).clip(min=0) / (1 - rates)
                reach[np.arange(len(rows)), value], share = 0, np.ones_like(share)
            yield rows, value, (images, having), (reach * share, reach)


@dataclass(frozen=True, eq=False)
class Named:
    """Words again: an edge to each term whose name is among them."""

    name: str
    corpus: Corpus
    kind: Kind = "named"

    def votes(self, asked: Asked) -> Votes:
        names = _words_in_names(self.name, tuple(self.corpus.terms))
        found = (asked.queries.details.words.among(names.values) @ names.members.T).toarray()
        whole = (found == np.diff(names.members.indptr).clip(min=1)) & self.corpus.learned
        return whole.astype(np.float32), whole.astype(np.float32)

    def reasons(self, asked: Asked, term: int) -> Iterator[Reason]:
        yield Reason(float(self.votes(asked)[0][0, term]), f"in its {self.name}")


@dataclass(frozen=True, eq=False)
class Events:
    """An edge from a shoot to the terms of its events, which no other layer leads to."""

    corpus: Corpus
    name: str = SHOOT
    kind: Kind = "event"

    def votes(self, asked: Asked) -> Votes:
        members = asked.queries.facets.under(self.corpus.facets.values)
        chances = (members @ self.corpus.events).toarray().clip(max=1)
        return chances, chances

    def reasons(self, asked: Asked, term: int) -> Iterator[Reason]:
        yield Reason(float(self.votes(asked)[0][0, term]), "same shoot as the images that have it")


@dataclass(frozen=True, eq=False)
class Partly:
    """Links to partly tagged images, which speak only of the terms that were decided on them."""

    tagged: Tagged
    name: str = VECTORS
    kind: Kind = "partly"

    def votes(self, asked: Asked) -> Votes:
        corpus, links = self.tagged.corpus, self._links(asked.queries)
        yes = (links @ corpus.tags).toarray()
        return yes, yes + (links @ corpus.rejections.under(corpus.keys)).toarray()

    def reasons(self, asked: Asked, term: int) -> Iterator[Reason]:
        corpus, links = self.tagged.corpus, self._links(asked.queries).tocoo()
        for image, weight in zip(links.col.tolist(), links.data.tolist()):
            if term in corpus.tag_numbers(image):
                id_ = corpus.ids[image]
                yield Reason(weight, f"looks like {id_}, which has it", id_)

    def _links(self, queries: Corpus) -> sparse.csr_array:
        """Queries × images: each one's part in a vote that the core's nearest images join."""
        corpus, modality = self.tagged.corpus, self.tagged.corpus.modality() or ""
        shape, layer = (len(queries), len(corpus)), corpus.layers.get(modality)
        rows = layer.rows_of(sample(corpus.partly_tagged, MOST_PARTLY)) if layer else np.arange(0)
        if not (layer and len(rows) and modality in queries.layers):
            return sparse.csr_array(shape, dtype=np.float32)
        own = queries.layers[modality]
        ours = nearest(own.values[:], layer.values[rows], min(VOTERS + 1, len(rows)))
        core = self.tagged.spaces[modality].nearest(own.values[:], VOTERS)
        ends = layer.owner[np.hstack([rows[ours.near], core.near])]
        squares = np.square(np.hstack([ours.distance, core.distance])).clip(max=1e9)
        squares[corpus.details.hashes[ends] == queries.details.hashes[own.owner, None]] = 1e9
        weights = softmax(-SHARPNESS * squares, axis=1) / np.bincount(own.owner)[own.owner, None]
        count = ours.near.shape[1]
        places = np.repeat(own.owner, count), ends[:, :count].ravel()
        return sparse.csr_array((weights[:, :count].ravel(), places), shape)


@lru_cache(8)
def _words_in_names(attribute: str, terms: tuple[str, ...]) -> Labels:
    return Labels.of([[(attribute, word) for word in words_of(leaf(term))] for term in terms])


def _by_name(pairs: list[tuple[str, str]]) -> Iterator[tuple[str, slice]]:
    """Each name among these sorted (name, value) pairs, and where its values lie."""
    start = 0
    while start < len(pairs):
        name = pairs[start][0]
        stop = bisect_left(pairs, (name + "\0",))
        yield name, slice(start, stop)
        start = stop
