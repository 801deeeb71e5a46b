"""The scalings and cells that are fitted to a collection, and when to fit them again."""

import io
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

import numpy as np

from gcapdb.blas import one_thread
from gcapdb.graph.corpus import Corpus, Layer
from gcapdb.graph.index import Cells
from gcapdb.graph.scaling import Scaling, fit_scaling
from gcapdb.images import BLOB, SCENE
from gcapdb.settings import Settings


@dataclass(frozen=True, eq=False)
class Fitted:
    """One modality's part, with the counts of regions that it was fitted on."""

    scaling: Scaling
    cells: Cells | None
    core: int
    total: int


Fit = dict[str, Fitted]
Scalings = Mapping[str, Scaling]


def fit_and_scale(raw: Corpus, settings: Settings) -> tuple[Fit, Corpus]:
    scalings = fit_scalings(raw, settings)
    corpus = replace(raw, layers=scale(raw.layers, scalings))
    return with_cells(scalings, corpus, settings), corpus


def fit_scalings(raw: Corpus, settings: Settings) -> Scalings:
    scalings = {}
    for name, layer in raw.vector_layers.items():
        modality, core, vectors = settings.modality(name), raw.core_rows[name], layer.values[:]
        with one_thread():
            if raw.tagged_with(name) >= settings.small_core:
                scaling = fit_scaling(vectors, core, modality, raw.learned_tags[layer.owner[core]])
            else:
                scaling = fit_scaling(vectors, np.arange(len(layer)), modality)
        scalings[name] = replace(scaling, joint=settings.features.joint * (name == SCENE))
    return scalings


def with_cells(scalings: Scalings, corpus: Corpus, settings: Settings) -> Fit:
    """The whole fit, given the scalings and the corpus that they have scaled."""
    fit = {}
    for name, layer in corpus.vector_layers.items():
        core = corpus.core_rows[name]
        cells = Cells.fit(layer.values, core, settings.modality(name).k)
        fit[name] = Fitted(scalings[name], cells, len(core), len(layer))
    return fit


def scalings_of(fit: Fit) -> Scalings:
    return {name: fitted.scaling for name, fitted in fit.items()}


def needs_refit(
    fit: Fit,
    corpus: Corpus,
    settings: Settings,
    when: Literal["changed", "due", "overdue"] = "due",
    *,
    rescoped: bool = False,
) -> bool:
    """Whether to fit again, for a caller that does so `when` the fit is in this state.

    It has `changed` as soon as the counts of regions are not those that it was made on.

    It is `due` if a modality has come or gone, or its core has doubled or shrunk to a third, or
    it has no core and has doubled. If terms have just been `rescoped`, it is enough that the core
    has shrunk by a tenth, because the scaling has learnt from those terms too.

    It is `overdue` if a core has grown fourfold.
    """

    def is_stale(name: str) -> bool:
        core, total, fitted = len(corpus.core_rows[name]), len(corpus.layers[name]), fit[name]
        on_core = corpus.tagged_with(name) >= settings.small_core
        if when == "changed":
            return (core, total) != (fitted.core, fitted.total)
        if when == "overdue":
            return on_core and core >= max(4 * fitted.core, 1)
        if rescoped and core < 0.9 * fitted.core:
            return True
        if not core:
            return total >= 2 * fitted.total
        # With few tags and no new region, it would be fitted on all the same regions again.
        return 3 * core <= fitted.core or (
            core >= 2 * fitted.core and (on_core or total != fitted.total)
        )

    if when != "overdue" and fit.keys() != corpus.vector_layers.keys():
        return True
    return any(map(is_stale, fit.keys() & corpus.vector_layers.keys()))


def scale(raw: Mapping[str, Layer], scalings: Scalings) -> dict[str, Layer]:
    """The layers in the fitted spaces, less the modalities that have none."""
    return {
        name: layer if name == BLOB else _scaled(layer, scalings[name])
        for name, layer in raw.items()
        if name == BLOB or name in scalings
    }


def _scaled(layer: Layer, scaling: Scaling) -> Layer:
    vectors = layer.values[:]
    return replace(layer, values=scaling(vectors), joint=scaling.joint_part(vectors))


def fit_to_bytes(fit: Fit) -> bytes:
    """An npz archive: `modalities`, and `<n>.<field>` for the nth of them."""
    arrays: dict[str, Any] = {"modalities": np.array(list(fit), str)}
    for n, fitted in enumerate(fit.values()):
        parts = vars(fitted.scaling) | (vars(fitted.cells) if fitted.cells else {})
        parts |= {"core": fitted.core, "total": fitted.total}
        arrays |= {f"{n}.{name}": value for name, value in parts.items() if value is not None}
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


def fit_from_bytes(data: bytes) -> Fit:
    with np.load(io.BytesIO(data)) as archive:
        arrays = {name: archive[name] for name in archive}

    def read(n: int, kind: Any) -> Any:
        found = {f.name: arrays.get(f"{n}.{f.name}") for f in fields(kind)}
        given = {name: x if x.ndim else x.item() for name, x in found.items() if x is not None}
        return kind(**given) if given else None

    fit = {}
    for n, name in enumerate(arrays["modalities"].tolist()):
        core, total = int(arrays[f"{n}.core"]), int(arrays[f"{n}.total"])
        fit[name] = Fitted(read(n, Scaling), read(n, Cells), core, total)
    return fit
