"""One self-contained HTML page that sets evaluations side by side."""

import base64
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gcapdb.evaluation.measures import CONFIDENCE, MEASURES, Evaluation
from gcapdb.files import save_output

SAMPLES = 12
OPEN_TERMS = 20
MOST_TERMS = 500

Thumbnail = Callable[[str], bytes | None]


def write_report(path: Path | str, evaluations: Sequence[Evaluation], thumbnail: Thumbnail) -> None:
    """`evaluations` come from one run. `thumbnail` gives JPEG bytes for an image id, or None."""
    floor = evaluations[0].floor
    if floor and all(each.method != floor.method for each in evaluations):
        evaluations = [*evaluations, floor]
    terms = list(zip(*(each.terms[:MOST_TERMS] for each in evaluations)))
    write_page(
        Path(path),
        "report.html",
        evaluations=evaluations,
        measures=MEASURES,
        confidence=CONFIDENCE,
        first_terms=terms[:OPEN_TERMS],
        other_terms=terms[OPEN_TERMS:],
        samples=_samples(evaluations, thumbnail),
    )


def write_page(path: Path, template: str, **values: Any) -> None:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gcapdb.evaluation", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template(template).render(values)
    save_output(path, page.encode(errors="replace"), b"<!doctype html")


def _samples(evaluations: Sequence[Evaluation], thumbnail: Thumbnail) -> Iterator[dict[str, Any]]:
    """Images spread evenly from the first method's best result to its worst."""
    accuracy = np.array([each.accuracy for each in evaluations[0].predictions])
    order = np.argsort(-accuracy, kind="stable")
    for part in np.array_split(order, min(SAMPLES, len(order))):
        predictions = [each.predictions[part[len(part) // 2]] for each in evaluations]
        jpeg = thumbnail(predictions[0].image)
        yield {"picture": base64.b64encode(jpeg or b"").decode(), "predictions": predictions}
