"""GCap, its rivals and a user's own method, behind one interface."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from scipy import sparse
from scipy.special import expit

from gcapdb.errors import InputError, Unsuited, closest
from gcapdb.graph.blobs import find_centres
from gcapdb.graph.corpus import Corpus
from gcapdb.graph.graph import Graph
from gcapdb.graph.names import USUAL_DEVIATION, USUAL_GAP, subject
from gcapdb.images import BLOB, REGION, SCENE
from gcapdb.methods.translation import UNWEIGHTED, WEIGHTED_TABLES, Translation, clustering_for
from gcapdb.methods.voting import Knn, Ridge, TwoPassKnn
from gcapdb.vocabulary import term_key

UNWEIGHTED_TABLES = tuple(name + UNWEIGHTED for name in WEIGHTED_TABLES)
TABLES = (*WEIGHTED_TABLES, "em", *UNWEIGHTED_TABLES)
ALL = ("gcap", *WEIGHTED_TABLES, "em", "knn", "2pknn", "ridge", "names", "prior")
METHODS: tuple[str, ...] = ALL + UNWEIGHTED_TABLES
FLOOR = "prior"

SCORING = ("decision_function", "predict_proba")


class Trainable(Protocol):
    """After `fit`, one of `SCORING` gives images × `classes_`."""

    def fit(self, regions: Any, tags: Any, /) -> Any: ...


Choice = str | Trainable  # a built-in method by its name, or the user's own
Choices = Choice | Sequence[Choice] | Mapping[str, Choice]


class Method(Protocol):
    def scores(self, queries: Corpus) -> np.ndarray:
        """Queries × the collection's terms; a caption is the highest scores above zero.

        The queries' vectors are scaled. Their tags are never read, and no query affects another.
        """


@dataclass(frozen=True)
class MethodOptions:
    exact: bool = False  # for gcap: power iteration instead of the fast solver
    blobs: int | None = None  # for the tables: k-means with this count instead of G-means

    def __post_init__(self) -> None:
        count = self.blobs
        if count is not None and (isinstance(count, bool) or not hasattr(count, "__index__")):
            raise InputError(f"The number of blobs must be a whole number, not {count!r}.")
        if count is not None and count < 1:
            raise InputError(f"The number of blobs must be 1 or more, not {count}.")


@dataclass(frozen=True)
class Gcap:
    """Attaches the query to the graph, and walks from it with restarts."""

    graph: Graph
    exact: bool = False

    def scores(self, queries: Corpus) -> np.ndarray:
        asked, attached = self.graph.asked(queries), self.graph.attach(queries)
        return self.graph.walked(asked, attached, exact=self.exact).values


class Prior:
    """The floor: a term's score is the share of tagged images that have it."""

    def __init__(self, corpus: Corpus) -> None:
        self._shares = corpus.frequency * corpus.learned / max(np.count_nonzero(corpus.core), 1)

    def scores(self, queries: Corpus) -> np.ndarray:
        return np.tile(self._shares, (len(queries), 1))


class NamesAlone:
    """How well each term's name matches the image. No tag is used."""

    def __init__(self, graph: Graph) -> None:
        if not (graph.embed and SCENE in graph.fit and graph.fit[SCENE].scaling.joint):
            raise Unsuited("names takes a text model, which only the features 'siglip2' have.")
        corpus = graph.corpus
        self._vectors = graph.embed([subject(corpus, term) for term in range(len(corpus.terms))])
        self._learned = corpus.learned

    def scores(self, queries: Corpus) -> np.ndarray:
        scores = np.zeros((len(queries), len(self._vectors)))
        if (layer := queries.layers.get(SCENE)) and layer.joint is not None:
            matches = layer.maxima(layer.joint[:] @ self._vectors.T)
            scores[layer.images] = expit(matches / USUAL_DEVIATION - USUAL_GAP)
        return scores * self._learned


def method_names(spec: str | Sequence[str]) -> list[str]:
    """The methods that 'gcap,em' or ['all', 'cos-unweighted'] asks for, each once."""
    text = spec if isinstance(spec, str) else ",".join(spec)
    words = filter(None, (word.strip().lower() for word in text.split(",")))
    names = [name for word in words for name in (ALL if word == "all" else [_known(word)])]
    if not names:
        raise InputError(f"No method was named. The methods are {', '.join(METHODS)}.")
    return list(dict.fromkeys(names))


def named_methods(choices: Choices) -> dict[str, Choice]:
    """Each under the name that its results are to have. The user's own go by their class."""
    pairs: list[tuple[str, Any]] = []
    if isinstance(choices, Mapping):
        pairs += ((str(k), _known(v) if isinstance(v, str) else v) for k, v in choices.items())
    else:
        is_one = isinstance(choices, str) or hasattr(choices, "fit")
        for each in choices if isinstance(choices, Iterable) and not is_one else [choices]:
            if isinstance(each, str):
                pairs += ((name, name) for name in method_names(each))
            else:
                pairs.append((type(each).__name__, each))
    named = dict(pairs)
    for name, method in pairs:
        trainable = hasattr(method, "fit") and any(hasattr(method, x) for x in SCORING)
        if isinstance(method, type) or not (trainable or isinstance(method, str)):
            raise InputError(
                f"{method!r:.80} is not a method. Give the name of one, or an object that has "
                "fit(regions, tags), and decision_function(regions) or predict_proba(regions)."
            )
        if named[name] != method or (name == FLOOR and method != FLOOR):
            raise InputError(
                f"Two methods would be named {name!r}. Name them in a dictionary, "
                "as in {'small': one, 'large': other}."
            )
    if not named:
        raise InputError(f"No method was named. The methods are {', '.join(METHODS)}.")
    return named


def built_in(methods: Mapping[str, Choice]) -> list[str]:
    return [method for method in methods.values() if isinstance(method, str)]


def missing_clustering(graph: Graph, names: Iterable[str], options: MethodOptions) -> str | None:
    """The clustering whose blobs some of these methods read, unless the graph has its centres."""
    clustering = clustering_for(graph.corpus, options.blobs) if {*names} & {*TABLES} else None
    return None if clustering in graph.centres else clustering


def with_blobs(graph: Graph, names: Iterable[str], options: MethodOptions) -> Graph:
    """A copy with the blobs that these methods read, found once for all of them."""
    if name := missing_clustering(graph, names, options):
        return replace(graph, centres={**graph.centres, name: find_centres(graph.corpus, name)})
    return graph


def make_method(name: str, graph: Graph, options: MethodOptions) -> Method:
    """The method, ready to score. Raises `Unsuited` if the collection cannot serve it."""
    _known(name)
    if not graph.corpus.terms:
        raise Unsuited(f"{name} has nothing to learn from: no image is tagged. Tag some first.")
    if name == "gcap":
        return Gcap(graph, exact=options.exact)
    if name == "prior":
        return Prior(graph.corpus)
    if name == "ridge":
        return Ridge(graph)
    if name == "names":
        return NamesAlone(graph)
    if name in TABLES:
        return Translation(name, graph, options.blobs)
    return Knn(graph.corpus) if name == "knn" else TwoPassKnn(graph.corpus)


def _known(name: str) -> str:
    if name in METHODS:
        return name
    close = closest(name, METHODS)
    hint = f"Did you mean {close!r}?" if close else f"The methods are {', '.join(METHODS)}."
    raise InputError(f"{name!r} is not a method. {hint}")


class Own:
    """A copy of the user's method, fitted on `training`. All of its vectors are unscaled."""

    def __init__(self, name: str, method: Trainable, training: Corpus, keys: list[str]) -> None:
        """`keys` are those of the terms to score."""
        self._name, self._terms = name, len(keys)
        self._empty = {modality: x.values[:0] for modality, x in training.layers.items()}
        self._method: Any = copy.deepcopy(method)
        self.takes_attributes = getattr(method, "takes_attributes", False)
        tags = [training.tags_of(image) for image in range(len(training))]
        try:
            self._method.fit(self._regions(training), tags)
        except Exception as error:
            error.add_note(
                f"{name}.fit was given two lists. For each image, one has an array with a row for "
                "each region, or a dictionary of those by modality, and the other a list of terms."
            )
            raise
        self._columns = self._positions(getattr(self._method, "classes_", None), keys)

    def scores(self, queries: Corpus) -> np.ndarray:
        """As `Method.scores`. Where an image has a negative score, zero is no threshold."""
        scoring = next(name for name in SCORING if hasattr(self._method, name))
        given = getattr(self._method, scoring)(self._regions(queries))
        found = np.array(given.toarray() if sparse.issparse(given) else given, np.float64)
        if found.shape != (shape := (len(queries), len(self._columns))):
            raise InputError(
                f"{self._name}: {scoring} gave the shape {found.shape}, "
                f"but images × classes_ is {shape}."
            )
        if np.isnan(found).any():
            raise InputError(f"{self._name}: {scoring} gave NaN, which cannot be ranked.")
        for image in np.flatnonzero((found < 0).any(axis=1)):
            found[image] = 1 + np.unique(found[image], return_inverse=True)[1]
        scores = np.zeros((len(queries), self._terms))
        scores[:, self._columns] = found
        return scores

    def _regions(self, corpus: Corpus) -> list[Any]:
        """For each image an array, or if there are other modalities, one for each of them."""
        images: list[dict[str, np.ndarray]] = [{} for _ in range(len(corpus))]
        for modality, empty in self._empty.items():
            layer = corpus.layers.get(modality)
            values = np.array(layer.values if layer else empty, str if modality == BLOB else "f4")
            starts = np.searchsorted(layer.owner if layer else [], np.arange(1, len(corpus)))
            for image, part in zip(images, np.split(values, starts)):
                image[modality] = part
        regions = [image[REGION] if image.keys() == {REGION} else image for image in images]
        if not self.takes_attributes:
            return regions
        return [{"regions": its} | corpus.details.row(n) for n, its in enumerate(regions)]

    def _positions(self, classes: Any, keys: list[str]) -> list[int]:
        if classes is None:
            raise InputError(f"{self._name}: fit must set classes_, the term of each column.")
        position = {key: number for number, key in enumerate(keys)}
        for each in classes:
            if term_key(str(each)) not in position:
                raise InputError(
                    f"{self._name}: classes_ has {str(each)!r}, which is not a term that fit got."
                )
        return [position[term_key(str(each))] for each in classes]
