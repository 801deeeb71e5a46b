"""From raw vectors to the space in which links are found, and when to fit that again."""

import io
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

import numpy as np
from scipy import sparse

from gcapdb.blas import one_thread
from gcapdb.graph.corpus import Corpus, Layer
from gcapdb.graph.index import Cells
from gcapdb.images import BLOB, SCENE
from gcapdb.progress import slices
from gcapdb.settings import Modality, Settings

BATCH = 4_096
SAMPLE = 50_000  # regions that whitening and guidance are fitted on
SHORTEST_EMBEDDING = 32  # shorter vectors are measurements, whose length carries meaning

LANDMARKS = 2_048  # of the regression for guidance, whose memory they bound
GUIDE_DIMENSIONS = 128
RIDGE = 0.3
RARE_TERM_BOOST = 0.25


@dataclass(frozen=True, eq=False)
class Scaling:
    """Centres, then multiplies by `transform` (a matrix, or a factor for each column).

    If `guide` is there, the tags that kernel ridge regression predicts from the `landmarks` are
    appended, so that images which look like the same tags draw together.
    """

    mean: np.ndarray
    transform: np.ndarray
    unit: bool
    landmarks: np.ndarray | None = None
    guide: np.ndarray | None = None
    guidance: float = 0.0
    joint: int = 0  # how many of a vector's first numbers lie in the text model's space

    @property
    def width(self) -> int:
        return self.transform.shape[-1] + (0 if self.guide is None else self.guide.shape[1])

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        scaled = np.empty((len(vectors), self.width), np.float32)
        for rows in slices(len(vectors), BATCH):
            batch = self._apply(vectors[rows])
            # Near zero, float32 is fine enough to show how BLAS split the batch.
            scaled[rows] = batch.round(8) if self.unit else batch
        return scaled

    def unguided(self, scaled: np.ndarray) -> np.ndarray:
        """Scaled vectors as they would be had no tags guided them."""
        if self.guide is None:
            return scaled
        return scaled[:, : self.transform.shape[-1]] * np.float32(np.hypot(1, self.guidance))

    def _apply(self, vectors: np.ndarray) -> np.ndarray:
        # In float64, so that rounding to float32 hides how BLAS split this particular batch.
        centred = vectors.astype(np.float64) - self.mean
        scaled = centred @ self.transform if self.transform.ndim == 2 else centred * self.transform
        if not self.unit:
            return scaled.clip(-1e15, 1e15)  # so that squared distances stay finite
        scaled = _unit(scaled)
        if self.landmarks is None or self.guide is None:
            return scaled
        predicted = _unit(_kernel(scaled, self.landmarks) @ self.guide)
        return _unit(np.hstack([scaled, self.guidance * predicted]))


@dataclass(frozen=True, eq=False)
class Fitted:
    """One modality's part, with the counts of regions that it was fitted on."""

    scaling: Scaling
    cells: Cells | None
    core: int
    total: int


Fit = dict[str, Fitted]
Scalings = Mapping[str, Scaling]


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
    vectors, part = layer.values[:], slice(scaling.joint)
    joint = vectors[:, part] - scaling.mean[part].astype(np.float32) if scaling.joint else None
    return replace(layer, values=scaling(vectors), joint=joint)


def fit_scaling(
    vectors: np.ndarray, rows: np.ndarray, modality: Modality, tags: sparse.csr_array | None = None
) -> Scaling:
    """Fits on the given rows. `tags` has one row for each of them, and guides the metric."""
    order = np.random.default_rng(0).permutation(len(rows))[:SAMPLE]
    length, cosine = vectors.shape[1], modality.metric == "cosine"
    if modality.scaling == "none":
        scaling = Scaling(np.zeros(length), np.ones(length), cosine)
    elif modality.scaling == "zscore":
        scaling = _z_scores(vectors, rows, cosine)
    elif length < SHORTEST_EMBEDDING:
        # Two z-scored vectors lie about √(2·length) apart, and two unit vectors √2.
        scaling = _z_scores(vectors, rows, False)
        return replace(scaling, transform=scaling.transform / np.sqrt(length))
    else:
        scaling = _whitening(vectors[rows[order]], modality.dimensions, cosine)
    if not modality.guidance or tags is None or tags.shape[1] < 2:
        return scaling
    landmarks, guide = _regress(scaling(vectors[rows[order]]), tags[order])
    return replace(scaling, landmarks=landmarks, guide=guide, guidance=modality.guidance)


def _z_scores(vectors: np.ndarray, rows: np.ndarray, unit: bool) -> Scaling:
    batches = [rows[batch] for batch in slices(len(rows), BATCH)]
    mean = np.sum([vectors[b].sum(axis=0, dtype=np.float64) for b in batches], axis=0) / len(rows)
    squares = np.sum([np.square(vectors[b] - mean).sum(axis=0) for b in batches], axis=0)
    deviation = np.sqrt(squares / len(rows))
    constant = deviation <= 1e-7 * np.abs(mean)
    return Scaling(mean, 1 / np.where(constant, 1, deviation), unit)


def _whitening(sample: np.ndarray, dimensions: int, unit: bool) -> Scaling:
    """PCA, with each axis divided by the fourth root of its variance."""
    count, length = sample.shape
    mean = sample.mean(axis=0, dtype=np.float64)
    if count < 2 * min(dimensions, length):
        # Whitening so few would set them all equally far apart, and hide whatever is new in a
        # later image. Under three, even their mean says too little.
        return Scaling(mean * (count >= 3), np.ones(length), unit)
    centred = sample - mean.astype(np.float32)
    centred /= max(np.abs(centred).max(), np.float32(1e-30))
    variance, axes = _principal_axes(centred, dimensions)
    floored = np.maximum(variance / max(variance[0], 1e-30), 1e-4)
    return Scaling(mean, (axes / floored**0.25).astype(np.float32), unit)


def _principal_axes(rows: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The largest squared singular values, and their right vectors as columns."""
    wide = rows.shape[0] < rows.shape[1]
    squares, axes = np.linalg.eigh(rows @ rows.T if wide else rows.T @ rows)
    squares, axes = squares[::-1][:most], axes[:, ::-1][:, :most]
    return squares, np.linalg.qr(rows.T @ np.ascontiguousarray(axes))[0] if wide else axes


def _regress(scaled: np.ndarray, tags: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Nyström kernel ridge regression onto the tags, cut to its strongest directions."""
    landmarks = scaled[:LANDMARKS]
    frequency = np.maximum(tags.sum(axis=0), 1)
    gram = np.zeros((len(landmarks), len(landmarks)))
    target = np.zeros((len(landmarks), tags.shape[1]))
    for rows in slices(len(scaled), BATCH):
        kernel = _kernel(scaled[rows], landmarks).astype(np.float64)
        gram += kernel.T @ kernel
        target += (tags[rows].T @ kernel).T
        target -= np.outer(kernel.sum(axis=0), frequency / len(scaled))
    target /= frequency**RARE_TERM_BOOST
    penalty = _kernel(landmarks, landmarks) + 1e-3 * np.eye(len(landmarks))
    weights = np.linalg.solve(gram + RIDGE * penalty, target)
    predicted = _kernel(landmarks, landmarks) @ weights.astype(np.float32)
    _, directions = _principal_axes(predicted, GUIDE_DIMENSIONS)
    return landmarks, (weights @ directions).astype(np.float32)


def _kernel(vectors: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    return np.exp(2 * (vectors @ landmarks.T) - 2)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-300)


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
