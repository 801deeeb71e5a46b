"""From scores to probabilities, learnt on tagged images that were held out of the graph."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from gcapdb.evaluation.guesses import WAY_OUT, TooFewTags, Trial

FEWEST_HITS = 10
FAMILIAR = 0.95  # the share of held-out images that sets how far a stranger is


@dataclass(frozen=True, eq=False)
class Calibration:
    """Logistic regression on the clues."""

    weights: np.ndarray
    intercept: float
    horizon: float  # the strangeness past which an image gets no suggestions

    def __call__(self, clues: np.ndarray) -> np.ndarray:
        return expit(clues @ self.weights + self.intercept)

    def to_array(self) -> np.ndarray:
        return np.append(self.weights, [self.intercept, self.horizon])

    @classmethod
    def from_array(cls, array: np.ndarray) -> "Calibration":
        return cls(array[:-2], *array[-2:])


class Lessons:
    """What trials teach, gathered one at a time so that their dense scores need not be kept."""

    def __init__(self) -> None:
        self._parts: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def add(self, trial: Trial) -> None:
        pairs = trial.guesses.candidates()
        self._parts.append(
            (trial.guesses.clues(*pairs), trial.truth[pairs], trial.guesses.strangeness)
        )

    def calibration(self) -> Calibration:
        clues, right, strangeness = map(np.concatenate, zip(*self._parts))
        if right.sum() < FEWEST_HITS:
            raise TooFewTags(
                f"too few tags to calibrate: each term needs several images. {WAY_OUT}"
            )
        far, usual = np.quantile(strangeness, [FAMILIAR, 0.5])
        return Calibration(*_logistic(clues, right), far + (far - usual) / 4)


def _logistic(clues: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, float]:
    """Newton's method on standardised clues, with a ridge and Platt's softened targets."""
    mean, spread = clues.mean(axis=0), np.maximum(clues.std(axis=0), 0.05)
    inputs = np.column_stack([(clues - mean) / spread, np.ones(len(clues))])
    target = np.where(right, 1 - 1 / (right.sum() + 2), 1 / ((~right).sum() + 2))
    ridge, weights = np.diag([*np.full(len(mean), 0.1), 0.01]), np.zeros(inputs.shape[1])
    for _ in range(50):
        guess = expit(inputs @ weights)
        curvature = (inputs.T * (guess * (1 - guess))) @ inputs + ridge
        step = np.linalg.solve(curvature, inputs.T @ (guess - target) + ridge @ weights)
        weights -= step / max(1, np.abs(step).max())
    return weights[:-1] / spread, weights[-1] - weights[:-1] @ (mean / spread)
