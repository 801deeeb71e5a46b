"""The user's own method, which has scikit-learn's interface and sees only arrays and terms."""

import copy
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from gcapdb.errors import InputError
from gcapdb.graph.corpus import Corpus
from gcapdb.images import BLOB, REGION
from gcapdb.vocabulary import term_key

SCORING = ("decision_function", "predict_proba")


class Trainable(Protocol):
    """After `fit`, one of `SCORING` gives images × `classes_`."""

    def fit(self, regions: Any, tags: Any, /) -> Any: ...


def is_trainable(method: object) -> bool:
    scores = any(hasattr(method, name) for name in SCORING)
    return scores and hasattr(method, "fit") and not isinstance(method, type)


class Own:
    """A copy of the user's method, fitted on `training`. All of its vectors are unscaled."""

    def __init__(self, name: str, method: Trainable, training: Corpus, keys: list[str]) -> None:
        """`keys` are those of the terms to score."""
        self._name, self._terms = name, len(keys)
        self._empty = {modality: x.values[:0] for modality, x in training.layers.items()}
        self._method: Any = copy.deepcopy(method)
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

    def _regions(self, corpus: Corpus) -> list[np.ndarray | Mapping[str, np.ndarray]]:
        """For each image an array, or if there are other modalities, one for each of them."""
        images: list[dict[str, np.ndarray]] = [{} for _ in range(len(corpus))]
        for modality, empty in self._empty.items():
            layer = corpus.layers.get(modality)
            values = np.array(layer.values if layer else empty, str if modality == BLOB else "f4")
            starts = np.searchsorted(layer.owner if layer else [], np.arange(1, len(corpus)))
            for image, part in zip(images, np.split(values, starts)):
                image[modality] = part
        return [image[REGION] if image.keys() == {REGION} else image for image in images]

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
