"""Setting tagged images aside, and the graphs that have not seen their tags."""

from dataclasses import replace
from numbers import Integral, Real

import numpy as np

from gcapdb.errors import InputError
from gcapdb.graph.corpus import Corpus, sample
from gcapdb.graph.graph import Graph
from gcapdb.graph.index import nearest

HOLDOUT = 0.2
NEIGHBOURS = 40
GAP = 1.6  # the factor in squared distance from an image's last duplicate to its next neighbour
NEAR_SHARES = (0.25, 0.1, 0.03, 0.0)  # of the usual squared distance to the last neighbour
FITTED_UNTAGGED = 1_600  # untagged images that a small core's scaling is fitted on, at most


def split(
    images: np.ndarray,
    groups: np.ndarray | None = None,
    *,
    holdout: float | None = None,
    folds: int | None = None,
    seed: int = 0,
) -> list[np.ndarray]:
    """The ascending positions held out in each round: one share of `images`, or each fold.

    Images with the same number in `groups` stay together. With neither a share nor folds, a fifth
    is held out.
    """
    _check(len(images), holdout, folds, seed)
    names = np.unique(images if groups is None else groups)
    if groups is None or len(names) < (folds or 2):
        names = groups = images
    shuffled = np.random.default_rng(seed).permutation(names)
    if folds is None:
        count = round(len(names) * (HOLDOUT if holdout is None else holdout))
        parts = [shuffled[: min(max(count, 1), len(names) - 1)]]
    else:
        parts = np.array_split(shuffled, folds)
    return [np.sort(images[np.isin(groups, part)]) for part in parts]


def near_duplicates(graph: Graph) -> np.ndarray:
    """For each tagged image, a number that it shares with its copies and the rest of its burst.

    They are much nearer to each other than images usually are, and than to any other. Files in
    sequence may be a little farther apart.

    Where all of a term's images are that near, as with many views of one object, only nearer
    ones are grouped.
    """
    corpus, modality = graph.corpus, graph.corpus.modality()
    groups, core = np.arange(len(corpus)), np.flatnonzero(corpus.core)
    if modality is None or corpus.tagged_with(modality) < 3:
        return groups[core]
    layer = corpus.layers[modality]
    layer = layer.take(corpus.core_rows[modality])
    vectors = np.ascontiguousarray(graph.fit[modality].scaling.unguided(layer.means()))
    links = nearest(vectors, vectors, min(NEIGHBOURS, len(vectors)))
    squares, near = np.square(links.distance), links.near
    usual = np.median(squares[:, -1])
    before_gap = np.pad(GAP * squares[:, :-1] < squares[:, 1:], ((0, 0), (0, 1)))
    in_sequence, options = _in_sequence(corpus, layer.images, near), []
    for share in NEAR_SHARES:
        options.append(groups.copy())
        last = before_gap & (squares <= share * usual + 1e-6)
        close = np.logical_or.accumulate(last[:, ::-1], axis=1)[:, ::-1] | (squares <= 1e-6)
        close |= in_sequence & (squares <= 2.5 * share * usual)
        options[-1][layer.images] = layer.images[_leaders(near, close)]
    testable = [_testable_tags(corpus, option) for option in options]
    return next(x for x, count in zip(options, testable) if count >= 0.7 * testable[-1])[core]


def _in_sequence(corpus: Corpus, images: np.ndarray, near: np.ndarray) -> np.ndarray:
    """Which of the nearest few come just before the image in its folder, with the same tags."""
    kinds = [(corpus.ids[n].rpartition("/")[0], corpus.tag_numbers(n).tobytes()) for n in images]
    numbers = {kind: number for number, kind in enumerate(kinds)}
    kind = np.array([numbers[each] for each in kinds])
    steps, ranks = images[:, None] - images[near], np.arange(near.shape[1])
    return (kind[near] == kind[:, None]) & (steps > 0) & (steps <= 2) & (ranks < 10)


def _leaders(near: np.ndarray, close: np.ndarray) -> np.ndarray:
    """Each row joins the group of its nearest earlier row that is close."""
    leaders = np.arange(len(near))
    close = close & (near < leaders[:, None])
    for row in np.flatnonzero(close.any(axis=1)):
        leaders[row] = leaders[near[row, close[row].argmax()]]
    return leaders


def _testable_tags(corpus: Corpus, groups: np.ndarray) -> int:
    """The tags whose term is also in another group."""
    images, terms = corpus.learned_tags.nonzero()
    pairs = np.unique(np.column_stack([terms, groups[images]]), axis=0)
    return int(np.count_nonzero(np.bincount(pairs[:, 0])[terms] > 1))


def images_to_test_with(graph: Graph) -> np.ndarray:
    """The tagged ones, and those of the others that a small core's scaling is fitted on."""
    corpus = graph.corpus
    if len(corpus.core_images) >= graph.settings.small_core:
        return corpus.core_images
    return np.union1d(corpus.core_images, sample(np.flatnonzero(~corpus.core), FITTED_UNTAGGED))


def graph_without(held: np.ndarray, raw: Corpus, model: Graph) -> Graph:
    """The graph that the collection would have if the `held` images were untagged."""
    settings, embed = model.settings, model.embed
    rest = np.setdiff1d(np.flatnonzero(raw.core), held)
    if np.count_nonzero(raw.core) >= settings.small_core:
        # Holding images out must not change the kind of scaling that is being tested.
        return replace(Graph.build(raw.select(rest), replace(settings, small_core=1)), embed=embed)
    whole = Graph.build(raw.without_tags(held), settings)
    return replace(Graph.link(settings, whole.fit, whole.corpus.select(rest)), embed=embed)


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
