"""All that is fitted to a collection, and stays put until the next refit."""

import io
from collections import Counter
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from gcapdb.blas import one_thread
from gcapdb.graph.corpus import Corpus, Layer
from gcapdb.graph.scaling import Scaling, fit_scaling
from gcapdb.graph.search import EXACT_REGIONS, Cells
from gcapdb.images import SCENE
from gcapdb.settings import Settings


@dataclass(frozen=True, eq=False)
class Fitted:
    """One modality's part, with the counts of regions that it was fitted on."""

    scaling: Scaling
    cells: Cells | None
    core: int
    total: int


Fit = dict[str, Fitted]


def fit_and_scale(raw: Corpus, settings: Settings) -> tuple[Fit, Corpus]:
    fit, layers = {}, dict(raw.layers)
    for name, layer in raw.vector_layers.items():
        modality = settings.modality(name)
        core = np.flatnonzero(raw.core[layer.owner])
        with one_thread():
            if len(np.unique(layer.owner[core])) >= settings.small_core:
                scaling = fit_scaling(
                    layer.values, core, modality, raw.learned_tags[layer.owner[core]]
                )
            else:
                scaling = fit_scaling(layer.values, np.arange(len(layer)), modality)
        if name == SCENE:
            scaling = replace(scaling, joint=settings.features.joint)
        layers[name] = scaled = _scaled(layer, scaling)
        cells = Cells.fit(scaled.values, core, modality.k) if len(core) > EXACT_REGIONS else None
        fit[name] = Fitted(scaling, cells, len(core), len(layer))
    return fit, replace(raw, layers=layers)


def region_counts(corpus: Corpus, images: list[int] | None = None) -> Counter[tuple[str, str]]:
    """For each modality, the "core" and "total" regions of these images, or of all."""
    counts: Counter[tuple[str, str]] = Counter()
    for name, layer in corpus.vector_layers.items():
        owner = layer.owner if images is None else layer.owner[np.isin(layer.owner, images)]
        counts[name, "core"], counts[name, "total"] = int(corpus.core[owner].sum()), len(owner)
    return counts


def outgrown(fit: Fit, counts: Counter[tuple[str, str]]) -> bool:
    """Whether a modality is new, or its core has doubled or shrunk to a third.

    With no core, whether it has doubled.
    """
    for name in {name for name, _ in +counts}:
        core, total = counts[name, "core"], counts[name, "total"]
        if name not in fit or (
            not fit[name].core < 3 * core < 6 * fit[name].core
            if core
            else total >= 2 * fit[name].total
        ):
            return True
    return False


def scale(raw: Corpus, fit: Fit) -> Corpus:
    """The corpus in the fitted spaces, less the modalities that have none."""
    layers = {
        name: _scaled(layer, fit[name].scaling) if name in fit else layer
        for name, layer in raw.layers.items()
        if name in fit or name not in raw.vector_layers
    }
    return replace(raw, layers=layers)


def _scaled(layer: Layer, scaling: Scaling) -> Layer:
    return replace(layer, values=scaling(layer.values), joint=scaling.joint_part(layer.values))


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

    return {
        name: Fitted(
            read(n, Scaling), read(n, Cells), int(arrays[f"{n}.core"]), int(arrays[f"{n}.total"])
        )
        for n, name in enumerate(arrays["modalities"].tolist())
    }
