"""The scalings and cells that are fitted to a collection, and when to fit them again."""

import io
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from gcapdb.blas import one_thread
from gcapdb.graph.cells import Cells, needs_cells
from gcapdb.graph.corpus import Corpus, Layer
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
        core, cells = corpus.core_rows[name], None
        if needs_cells(len(core), *layer.values.shape):
            cells = Cells.fit(layer.values, core, settings.modality(name).k)
        fit[name] = Fitted(scalings[name], cells, len(core), len(layer))
    return fit


def scalings_of(fit: Fit) -> Scalings:
    return {name: fitted.scaling for name, fitted in fit.items()}


def needs_refit(
    fit: Fit, corpus: Corpus, settings: Settings, *, rescoped: bool, postpone: bool, storing: bool
) -> bool:
    """Whether to fit again now. That is normally when the fit is `outgrown`.

    A reader of a large collection may `postpone` it until a core has grown fourfold. A client that
    is `storing` a fit of its own fits again after any change, so that what gets stored does not
    depend on when it happened to read.
    """
    if storing and not is_fitted_on(fit, corpus):
        return True
    if not outgrown(fit, corpus, settings, rescoped=rescoped):
        return False
    return not postpone or any(
        corpus.tagged_with(name) >= settings.small_core and len(rows) >= 4 * fit[name].core
        for name, rows in corpus.core_rows.items()
        if name in fit
    )


def is_fitted_on(fit: Fit, corpus: Corpus) -> bool:
    """Whether the corpus has the counts of regions that the fit was made on."""
    layers = corpus.vector_layers
    sizes = {name: (len(corpus.core_rows[name]), len(layers[name])) for name in layers}
    return sizes == {name: (fitted.core, fitted.total) for name, fitted in fit.items()}


def outgrown(fit: Fit, corpus: Corpus, settings: Settings, *, rescoped: bool = False) -> bool:
    """Whether a modality has come or gone, or its core has doubled or shrunk to a third.

    With no core, whether the modality has doubled. If terms have just been `rescoped`, it is enough
    that the core has shrunk by a tenth, because the scaling has learnt from those terms too.
    """

    def has_changed(name: str) -> bool:
        core, total, fitted = len(corpus.core_rows[name]), len(corpus.layers[name]), fit[name]
        if rescoped and core < 0.9 * fitted.core:
            return True
        if not core:
            return total >= 2 * fitted.total
        if 3 * core <= fitted.core:
            return True
        if corpus.tagged_with(name) < settings.small_core and total == fitted.total:
            return False  # with so few tags, it would be fitted on all the same regions again
        return core >= 2 * fitted.core

    return fit.keys() != corpus.vector_layers.keys() or any(map(has_changed, fit))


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
