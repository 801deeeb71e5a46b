"""Setting tagged images aside, and the graphs that have not seen their tags."""

from dataclasses import replace
from numbers import Integral, Real

import numpy as np

from gcapdb.errors import InputError
from gcapdb.graph.corpus import Corpus
from gcapdb.graph.fit import fit_and_scale, scale
from gcapdb.graph.graph import Graph
from gcapdb.graph.names import Embed
from gcapdb.settings import Settings

HOLDOUT = 0.2
FITTED_UNTAGGED = 1_600  # untagged images that a small core's scaling is fitted on, at most


def split(
    images: np.ndarray, *, holdout: float | None = None, folds: int | None = None, seed: int = 0
) -> list[np.ndarray]:
    """The ascending positions held out in each round: one share of `images`, or each fold.

    With neither a share nor folds, a fifth is held out.
    """
    _check(len(images), holdout, folds, seed)
    shuffled = np.random.default_rng(seed).permutation(images)
    if folds is not None:
        return [np.sort(fold) for fold in np.array_split(shuffled, folds)]
    count = round(len(images) * (HOLDOUT if holdout is None else holdout))
    return [np.sort(shuffled[: min(max(count, 1), len(images) - 1)])]


def graph_without(held: np.ndarray, raw: Corpus, settings: Settings, embed: Embed | None) -> Graph:
    """The graph that the collection would have if the `held` images were untagged."""
    rest = np.setdiff1d(np.flatnonzero(raw.core), held)
    if np.count_nonzero(raw.core) >= settings.small_core:
        # Holding images out must not change the kind of scaling that is being tested.
        return replace(Graph.build(raw.select(rest), replace(settings, small_core=1)), embed=embed)
    untagged = sample(np.flatnonzero(~raw.core), FITTED_UNTAGGED)
    seen = np.union1d(np.flatnonzero(raw.core), untagged)
    fit, _ = fit_and_scale(raw.without_tags(held).select(seen), settings)
    return replace(Graph.link(settings, fit, scale(raw.select(rest), fit)), embed=embed)


def sample(images: np.ndarray, most: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(images)[:most])


def _check(images: int, holdout: float | None, folds: int | None, seed: int) -> None:
    if holdout is not None and folds is not None:
        raise InputError("Give a share to hold out or a number of folds, not both.")
    if holdout is not None and not (isinstance(holdout, Real) and 0 < holdout < 1):
        raise InputError(f"The share to hold out must be between 0 and 1, not {holdout!r}.")
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError(f"The seed must be a whole number, 0 or more, not {seed!r}.")
    if images < 2:
        raise InputError(
            f"Holding images out takes at least 2 tagged ones, and this collection has {images}. "
            "Tag more first."
        )
    if folds is not None and not (isinstance(folds, Integral) and 2 <= folds <= images):
        raise InputError(
            f"The number of folds must be from 2 to {images}, the number of tagged images, "
            f"not {folds!r}."
        )
