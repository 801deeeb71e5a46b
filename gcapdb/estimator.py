"""GCap on arrays, with no store, by scikit-learn's conventions."""

import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date
from numbers import Integral, Real
from typing import Any, Literal, Self

import numpy as np
from scipy import sparse

from gcapdb.errors import InputError, require_one_of
from gcapdb.evaluation import BATCH
from gcapdb.evaluation.measures import Prediction
from gcapdb.features.extraction import Extraction, extract_items
from gcapdb.graph.corpus import Corpus
from gcapdb.graph.fit import needs_refit
from gcapdb.graph.graph import Graph
from gcapdb.graph.scopes import scoped
from gcapdb.images import BLOB, REGION, Item, Problem, Region
from gcapdb.methods import Gcap
from gcapdb.progress import batches
from gcapdb.ranking import best
from gcapdb.settings import Modalities, Overrides, Settings
from gcapdb.sources import ReadOptions, is_missing, memory, read_items

Label = str | int
ATTRIBUTES = "facets", "numbers", "words", "taken"  # the keys of a row that hold them
LONGEST_CATEGORY = 100  # characters of a text in a frame


class GCap:
    """Ranks terms for images by a random walk with restart, as a collection does.

    `X` has an entry for each image: a matrix with a row for each region, one vector, or a
    dictionary of those by modality. An entry may also be a collection's row, with `regions` and
    attributes. In a DataFrame that is not all numbers, a column of arrays is a modality, and one of
    numbers, texts or times is an attribute. `y` has a list of terms for each image, or one term, or
    it is a matrix of 0 and 1. Terms are texts or integers.

    `preset`, `k`, `restart` and `modalities` are as for `Collection.add`, and `exact` as for
    `caption`. `predict` gives `top` terms, by default as many as a tagged image has on average.

    >>> regions = [[[0.0], [1.0]], [[8.0], [9.0]]]
    >>> model = GCap(preset="paper", k=1).fit(regions, [["sea", "sky"], ["cat", "grass"]])
    >>> model.predict([[[8.5]]])
    [['cat', 'grass']]
    """

    classes_: np.ndarray  # the term of each column of `decision_function`

    def __init__(
        self,
        preset: str = "default",
        *,
        k: int | None = None,
        restart: float | None = None,
        modalities: Modalities | None = None,
        exact: bool = False,
        top: int | None = None,
    ) -> None:
        self.preset = preset
        self.k = k
        self.restart = restart
        self.modalities = modalities
        self.exact = exact
        self.top = top

    @property
    def takes_attributes(self) -> bool:
        """From `evaluate`. The paper's walk is left as the paper has it."""
        return self.preset != "paper"

    def fit(self, X: Any, y: Any) -> Self:
        """Builds the graph. An image with no terms counts as a collection's untagged images do."""
        with _as_value_errors():
            overrides = Overrides(self.preset, None, self.k, self.restart, self.modalities)
            settings, images, targets = overrides.for_new(), _images(X), _Targets.of(y)
            _require_same_length(images, targets)
            if not any(targets.labels):
                raise InputError("y gives no image a term, so there is nothing to learn from")
            classes = targets.classes()
            items, settings = _checked(images, settings, adding=True)
            if not any(_has_content(x) and labels for x, labels in zip(items, targets.labels)):
                raise InputError("X has no region for any image that has a term")
            for name in overrides.unknown_modalities(settings):
                require_one_of(name, settings.lengths, "modality")
            top = self._top(round(np.mean([len(each) for each in targets.labels if each])))
        # Terms go by their column, since a collection would take 'Cat' and 'cat' for one.
        terms = dict(zip(classes, _numbered(len(classes))))
        tags = [[terms[label] for label in labels] for labels in targets.labels]
        items = [replace(item, tags=tuple(its)) for item, its in zip(items, tags)]
        self._graph = _built(Corpus.of_items(items), settings)
        self._form, self._usual_top = targets.form, top
        self.classes_ = np.array(classes)
        self._columns = list(X.columns) if _is_numeric_frame(X) else None
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Images × `classes_`: the share of its time that each image's walk spends at each term."""
        graph = self._fitted()
        with _as_value_errors():
            items, _ = _checked(_images(self._aligned(X)), graph.settings, adding=False)
        method, columns = Gcap(graph, self.exact), list(map(int, graph.corpus.terms))
        scores = np.zeros((len(items), len(self.classes_)))
        for rows in batches(range(len(items)), BATCH):
            queries = Corpus.of_items([items[n] for n in rows])
            scores[np.ix_(rows, columns)] = method.scores(graph.scale(queries))
        return scores

    def predict(self, X: Any) -> Any:
        """Each image's best terms, in the form that `y` had. A list has its best term first."""
        scores = self.decision_function(X)
        if self._form == "single":
            return self.classes_[scores.argmax(axis=1)]
        with _as_value_errors():
            captions = [best(row, self._top(self._usual_top)) for row in scores]
        if self._form == "lists":
            return [self.classes_[caption].tolist() for caption in captions]
        matrix = np.zeros(scores.shape, int)
        for row, caption in zip(matrix, captions):
            row[caption] = 1
        return matrix

    def score(self, X: Any, y: Any) -> float:
        """The papers' accuracy: with m true terms, the share of the top m that are right.

        It is the mean over the images that have a term.
        """
        scores = self.decision_function(X)
        with _as_value_errors():
            targets = _Targets.of(y, plain_matrix=self._form == "matrix")
            _require_same_length(scores, targets)
            truths = targets.among(self.classes_.tolist())
            if not any(truths):
                raise InputError("y gives no image a term to compare with")
        predictions = (
            Prediction("", truth, tuple(self.classes_[best(row, len(truth))].tolist()))
            for truth, row in zip(truths, scores)
            if truth
        )
        return float(np.mean([each.accuracy for each in predictions]))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **params: Any) -> Self:
        with _as_value_errors():
            for name in params:
                require_one_of(name, self.get_params(), "parameter of GCap")
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        usual = inspect.signature(type(self)).parameters
        changed = (f"{k}={v!r}" for k, v in self.get_params().items() if v != usual[k].default)
        return f"{type(self).__name__}({', '.join(changed)})"

    def __getstate__(self) -> dict[str, Any]:
        """Without the links and the solvers, which hold locks. The first walk finds them again."""
        state = dict(vars(self))
        if graph := state.get("_graph"):
            state["_graph"] = Graph.link(graph.settings, graph.fit, graph.corpus)
        return state

    def __sklearn_tags__(self) -> Any:
        """Only scikit-learn calls this. It would refuse lists of terms as a classifier's `y`."""
        from sklearn.utils import InputTags, Tags, TargetTags

        targets = TargetTags(required=True, multi_output=True)
        return Tags(None, targets, input_tags=InputTags(three_d_array=True, sparse=True))

    def _fitted(self) -> Graph:
        if not hasattr(self, "classes_"):
            raise NotFittedError("this GCap is not fitted yet. Call fit first.")
        return self._graph

    def _aligned(self, X: Any) -> Any:
        """A frame of numbers, with its columns in the order that `fit` had."""
        if self._columns is None or not memory.is_frame(X) or list(X.columns) == self._columns:
            return X
        if odd := sorted(set(X.columns) ^ set(self._columns), key=str):
            raise InputError(f"X's columns are not those that fit got: only one has {odd[0]!r}")
        return X[self._columns]

    def _top(self, usual: int) -> int:
        if self.top is not None and not (isinstance(self.top, Integral) and self.top >= 1):
            raise InputError(f"`top` must be a whole number of at least 1, not {self.top!r}")
        return self.top or usual


class InvalidInputError(InputError, ValueError):
    """Programs written for scikit-learn expect a ValueError."""


class NotFittedError(InvalidInputError, AttributeError):
    """With the bases of scikit-learn's."""


@contextmanager
def _as_value_errors() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InvalidInputError(str(error)) from None


def _built(raw: Corpus, settings: Settings) -> Graph:
    """As a collection has it after one `add`: fitted again if a term is on nearly everything."""
    graph = scoped(Graph.build(raw, settings))
    if needs_refit(graph.fit, graph.corpus, settings, "changed"):
        graph = Graph.build(replace(raw, vocabulary=graph.corpus.vocabulary), settings)
    graph.warm_up()
    return graph


def _numbered(count: int) -> list[str]:
    """Names that sort as their numbers do."""
    return [f"{number:012}" for number in range(count)]


def _is_numeric_frame(X: Any) -> bool:
    return memory.is_frame(X) and all(dtype.kind in "biuf" for dtype in X.dtypes)


def _images(X: Any) -> list[Any]:
    """The entry of each image. Columns that hold arrays are modalities."""
    if sparse.issparse(X):
        return list(X.toarray())
    if _is_numeric_frame(X):
        return list(X.to_numpy(float, na_value=np.nan))
    if memory.is_frame(X):
        return list(map(_row, X.to_dict("records")))
    if isinstance(X, Mapping):
        columns = {modality: _images(entries) for modality, entries in X.items()}
        if len(counts := {len(entries) for entries in columns.values()}) > 1:
            raise InputError(f"X's modalities have different numbers of images: {sorted(counts)}")
        return [dict(zip(columns, entries)) for entries in zip(*columns.values())]
    if not (_is_several(X := np.asarray(X) if hasattr(X, "__array__") else X)):
        raise InputError(f"X must have an entry for each image, and is a {type(X).__name__}")
    return list(X)


def _row(cells: dict[Any, Any]) -> dict[str, Any]:
    """A frame's row as a collection's. A text is a category and words, and the tags tell which."""
    row: dict[str, Any] = {"regions": {}, "facets": {}, "numbers": {}, "words": {}}
    for name, cell in cells.items():
        if is_missing(cell):
            continue
        if name == "regions" or (name in row and isinstance(cell, Mapping)):
            row[name] |= cell if isinstance(cell, Mapping) else {REGION: cell}
        elif name == "taken" or isinstance(cell, date):
            row["taken"] = str(cell)
        elif isinstance(cell, str | bool):
            row["words"][str(name)] = str(cell)
            row["facets"] |= {str(name): str(cell)} if len(str(cell)) <= LONGEST_CATEGORY else {}
        elif isinstance(cell, Real):
            row["numbers"][str(name)] = cell
        else:
            row["regions"][name] = cell
    return row


def _checked(
    images: Sequence[Any], settings: Settings, *, adding: bool
) -> tuple[list[Item], Settings]:
    """Read and checked as a collection's rows are."""
    items = list(_items(images))
    found, settings = extract_items(items, Extraction(), settings, lambda _: None, adding=adding)
    for number, (id_, each) in enumerate(zip(_numbered(len(items)), found)):
        if isinstance(each, InputError):
            raise InputError(str(items[number].problem(each)).replace("collection", "model"))
        items[number] = replace(items[number], id=id_, regions=tuple(each.regions))
    return items, settings


def _has_content(item: Item) -> bool:
    return bool(item.regions or item.taken or item.facets or item.numbers or item.words)


def _items(images: Sequence[Any]) -> Iterator[Item]:
    split = list(map(_attributes, images))
    parts = [_parts(f"X[{number}]", image) for number, (image, _) in enumerate(split)]
    rows = ({"image": "x", "regions": x} | its for (x, _), (_, its) in zip(parts, split))
    for number, item in enumerate(read_items(rows, ReadOptions())):
        if isinstance(item, Problem):
            raise InputError(f"X[{number}]: {item.cause}")
        regions = (*(item.regions or ()), *parts[number][1])
        yield replace(item, place=f"X[{number}]", regions=regions)


def _attributes(image: Any) -> tuple[Any, dict[str, Any]]:
    """A collection's row as its regions and its attributes. A modality may have such a name."""
    if not isinstance(image, Mapping):
        return image, {}
    found = {
        key: image[key]
        for key in ATTRIBUTES
        if key in image and (isinstance(image[key], Mapping) or not _is_several(image[key]))
    }
    if "regions" in image:
        return image["regions"], found
    others = image.keys() - found.keys() - ({"image", "tags"} if found else set())
    return {name: value for name, value in image.items() if name in others}, found


def _parts(place: str, image: Any) -> tuple[Any, Sequence[Region]]:
    """An image's vectors as a row would hold them, and the regions that a row cannot hold."""
    if isinstance(image, list | tuple) and all(isinstance(part, Region) for part in image):
        return [], image
    if not _is_several(image):
        raise InputError(f"{place}: expected vectors, such as [[0.1, 0.2]], not {image!r:.60}")
    if not isinstance(image, Mapping):
        return image, []
    vectors = {name: value for name, value in image.items() if not is_missing(value)}
    for name, value in vectors.items():
        if not _is_several(value):
            raise InputError(f"{place}: the modality {name!r} must hold a list, not {value!r:.60}")
    tokens = vectors.pop(BLOB, ())
    return vectors, [Region(None, BLOB, blob=str(token)) for token in tokens]


@dataclass(frozen=True)
class _Targets:
    """What `y` says of each image."""

    form: Literal["lists", "single", "matrix"]
    labels: list[tuple[Any, ...]]
    columns: list[Label] | None = None  # of a matrix
    named: bool = True  # False if its columns are only numbered

    @classmethod
    def of(cls, y: Any, plain_matrix: bool = True) -> "_Targets":
        """With `plain_matrix`, lists of one length that hold only 0 and 1 are a matrix too."""
        names = list(y.columns) if memory.is_frame(y) else None
        if sparse.issparse(y) or hasattr(y, "__array__"):
            y = y.toarray() if sparse.issparse(y) else np.asarray(y)
            plain_matrix |= y.ndim == 2
            y = y[:, 0] if y.shape[1:] == (1,) else y
        if not _is_several(y) or isinstance(y, Mapping):
            raise InputError(f"y must have an entry for each image, and is a {type(y).__name__}")
        entries = list(y)
        rows = [list(entry) if _is_several(entry) else [entry] for entry in entries]
        if plain_matrix and _is_indicator(rows):
            columns = [_label("y's columns", name) for name in names or range(len(rows[0]))]
            labels = [tuple(columns[n] for n in np.flatnonzero(row)) for row in rows]
            return cls("matrix", labels, columns, names is not None)
        labels = [
            tuple(dict.fromkeys(_label(f"y[{n}]", x) for x in row if not is_missing(x)))
            for n, row in enumerate(rows)
        ]
        return cls("lists" if any(map(_is_several, entries)) else "single", labels)

    def __len__(self) -> int:
        return len(self.labels)

    def classes(self) -> list[Label]:
        found = self.columns or list({label for labels in self.labels for label in labels})
        if len({isinstance(label, str) for label in found}) > 1:
            raise InputError("y mixes texts and numbers. Give all terms as one or the other.")
        if len(set(found)) < len(found):
            raise InputError("y has two columns of one name")
        return self.columns or sorted(found)

    def among(self, classes: list[Label]) -> list[tuple[Any, ...]]:
        """The labels, where the nth column of an array stands for the nth class."""
        if self.named:
            if len({isinstance(label, str) for label in [*self.classes(), *classes]}) > 1:
                raise InputError(
                    f"y's terms are not of the kind that fit got, as {classes[0]!r} is"
                )
            return self.labels
        if (count := len(self.columns or ())) != len(classes):
            raise InputError(f"y has {count} columns, and the model has {len(classes)} classes")
        return [tuple(classes[column] for column in labels) for labels in self.labels]


def _is_indicator(rows: list[list[Any]]) -> bool:
    if len({len(row) for row in rows}) != 1 or len(rows[0]) < 2:
        return False
    if not all(isinstance(x, Real | np.bool_) or is_missing(x) for row in rows for x in row):
        return False
    values = {None if is_missing(x) else x for row in rows for x in row}
    if values <= {0, 1, -1, None} and values - {0, 1}:  # or these would be taken for its terms
        raise InputError("y is a matrix with -1 or empty cells. Make each cell 0 or 1.")
    return values <= {0, 1}


def _label(place: str, value: Any) -> Label:
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and value.is_integer():  # as pandas has them beside an empty cell
        return int(value)
    if not isinstance(value, str | int):
        raise InputError(f"{place}: a term is a text or an integer, which {value!r:.60} is not")
    return value


def _is_several(value: Any) -> bool:
    iterable = isinstance(value, Iterable) and getattr(value, "ndim", 1) > 0
    return iterable and not isinstance(value, str | bytes)


def _require_same_length(images: Sequence[Any] | np.ndarray, targets: _Targets) -> None:
    if len(images) != len(targets):
        raise InputError(f"X has {len(images):,} images, and y has {len(targets):,}")
