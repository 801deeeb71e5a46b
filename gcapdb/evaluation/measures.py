"""The papers' accuracy and the field's per-term measures, with bootstrap intervals."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gcapdb.graph.labels import Labels

TOP = 5  # terms per image, for precision and recall
RESAMPLES = 1_000
CONFIDENCE = 0.95
MEASURES = ("accuracy", "precision", "recall", "f1")
CELLS = 2**21  # resampling weights held at once


@dataclass(frozen=True)
class Prediction:
    image: str
    truth: tuple[str, ...]
    predicted: tuple[str, ...]  # best first: five, or as many as are true if that is more

    @property
    def accuracy(self) -> float:
        """With m true terms, the share of the top m that are right."""
        count = len(self.truth)
        return len(set(self.truth).intersection(self.predicted[:count])) / count


class Interval(NamedTuple):
    low: float
    high: float


class TermResult(NamedTuple):
    term: str
    support: int  # test images that have it
    precision: float
    recall: float


@dataclass(frozen=True)
class Evaluation:
    """How one method did. Precision and recall are means over the terms of the test images."""

    method: str
    images: int
    accuracy: float
    precision: float
    recall: float
    f1: float
    n_plus: int  # terms with a recall above zero
    intervals: dict[str, Interval] = field(repr=False)  # by measure
    terms: tuple[TermResult, ...] = field(repr=False)  # most frequent first
    predictions: tuple[Prediction, ...] = field(repr=False)
    floor: "Evaluation | None" = field(default=None, repr=False)  # `prior` on the same images

    def row(self) -> dict[str, str | int | float]:
        row = {name: getattr(self, name) for name in ("method", "images", *MEASURES, "n_plus")}
        for name, (low, high) in self.intervals.items():
            row |= {f"{name}_low": low, f"{name}_high": high}
        return row


def measure(
    method: str, predictions: Sequence[Prediction], floor: Evaluation | None = None
) -> Evaluation:
    tally = _Tally(predictions)
    once = np.ones((len(predictions), 1))
    support, precision, recall = (values[:, 0] for values in tally.per_term(once))
    figures = tally.measures(once)[:, 0]
    terms = map(TermResult, tally.terms, map(int, support), precision.tolist(), recall.tolist())
    return Evaluation(
        method=method,
        images=len(predictions),
        **dict(zip(MEASURES, figures.tolist())),
        n_plus=int(np.count_nonzero(recall)),
        intervals=dict(zip(MEASURES, _intervals(tally, figures))),
        terms=tuple(sorted(terms, key=lambda term: -term.support)),
        predictions=tuple(predictions),
        floor=floor,
    )


class _Tally:
    """The measures for any weighting of the images; each column of `weights` is one."""

    def __init__(self, predictions: Sequence[Prediction]) -> None:
        self.terms = sorted({term for each in predictions for term in each.truth})
        self.accuracy = np.array([each.accuracy for each in predictions])
        self._true = Labels.of([each.truth for each in predictions]).by_value
        self._said = Labels.of([each.predicted[:TOP] for each in predictions]).under(self.terms).T
        self._right = self._true * self._said

    def per_term(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        support, right = self._true @ weights, self._right @ weights
        return support, _ratio(right, self._said @ weights), _ratio(right, support)

    def measures(self, weights: np.ndarray) -> np.ndarray:
        support, *rates = self.per_term(weights)
        precision, recall = (rate.sum(axis=0) / np.count_nonzero(support, axis=0) for rate in rates)
        accuracy = (self.accuracy[:, None] * weights).sum(axis=0) / len(weights)
        f1 = _ratio(2 * precision * recall, precision + recall)
        return np.stack([accuracy, precision, recall, f1])


def _intervals(tally: _Tally, figures: np.ndarray) -> list[Interval]:
    images, random = len(tally.accuracy), np.random.default_rng(0)
    step = max(1, CELLS // max(images, len(tally.terms)))
    batches = []
    for start in range(0, RESAMPLES, step):
        draws = random.integers(images, size=(min(step, RESAMPLES - start), images))
        weights = np.stack([np.bincount(draw, minlength=images) for draw in draws], axis=1)
        batches.append(tally.measures(weights.astype(np.float64)))
    # A resample loses rare terms, which biases means over terms: keep its spread, not its centre.
    tail = (1 - CONFIDENCE) / 2
    low, middle, high = np.quantile(np.hstack(batches), [tail, 0.5, 1 - tail], axis=1)
    ends = (figures + np.stack([low - middle, high - middle])).clip(0, 1)
    return [Interval(*pair) for pair in ends.T.tolist()]


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.divide(above, below, out=np.zeros(above.shape), where=below > 0)
