"""One self-contained HTML page that sets evaluations side by side."""

import base64
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import numpy as np

from gcapdb.evaluation.measures import CONFIDENCE, MEASURES, Evaluation, Prediction
from gcapdb.files import save_output

SAMPLES = 12
OPEN_TERMS = 20
MOST_TERMS = 500

Thumbnail = Callable[[str], bytes | None]


@dataclass(frozen=True)
class Sample:
    picture: str | None  # a JPEG, in base64
    predictions: list[Prediction]  # one for each method


def write_report(path: Path | str, evaluations: Sequence[Evaluation], thumbnail: Thumbnail) -> None:
    """`evaluations` come from one run. `thumbnail` gives JPEG bytes for an image id, or None."""
    page = _render(_with_floor(evaluations), thumbnail)
    save_output(Path(path), page.encode(errors="replace"), b"<!doctype html")


def _with_floor(evaluations: Sequence[Evaluation]) -> list[Evaluation]:
    floor = evaluations[0].floor
    if floor is None or any(each.method == floor.method for each in evaluations):
        return list(evaluations)
    return [*evaluations, floor]


def _render(evaluations: list[Evaluation], thumbnail: Thumbnail) -> str:
    import jinja2

    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = files("gcapdb.evaluation").joinpath("report.html").read_text(encoding="utf-8")
    terms = list(zip(*(each.terms[:MOST_TERMS] for each in evaluations)))
    return environment.from_string(template).render(
        evaluations=evaluations,
        measures=MEASURES,
        confidence=CONFIDENCE,
        first_terms=terms[:OPEN_TERMS],
        other_terms=terms[OPEN_TERMS:],
        samples=_samples(evaluations, thumbnail),
    )


def _samples(evaluations: list[Evaluation], thumbnail: Thumbnail) -> list[Sample]:
    """Images spread evenly from the first method's best result to its worst."""
    accuracy = np.array([each.accuracy for each in evaluations[0].predictions])
    order = np.argsort(-accuracy, kind="stable")
    samples = []
    for part in np.array_split(order, min(SAMPLES, len(order))):
        predictions = [each.predictions[part[len(part) // 2]] for each in evaluations]
        jpeg = thumbnail(predictions[0].image)
        samples.append(Sample(base64.b64encode(jpeg).decode() if jpeg else None, predictions))
    return samples
