"""Finding DINOv2's weights, and keeping the model that is assembled from them."""

import hashlib
import os
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from gcapdb.errors import GcapError, InputError
from gcapdb.files import cache_folder, replacing
from gcapdb.settings import Features

REPOSITORY = "facebook/dinov2-small"
FILE = "model.safetensors"
TAPS = (9, 12)
_WAY_OUT = (
    f"Put its {FILE} in a folder and name that in GCAPDB_MODEL_DIR, "
    "or start the collection with --features classic, which needs no download."
)


def load_model(features: Features) -> tuple[bytes, np.ndarray, Features]:
    """The ONNX model, its square grid of position embeddings, and the completed features."""
    if cached := _read_cached(features):
        return *cached, features
    source = _find_weights()
    with source.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if features.weights not in (None, digest):
        raise InputError(
            f"{source}: not the weights that this collection's vectors came from "
            f"(SHA-256 {features.weights}). Name the folder that has those in GCAPDB_MODEL_DIR."
        )
    features = replace(features, weights=digest)
    return *(_read_cached(features) or _assemble(source, features)), features


def _find_weights() -> Path:
    if folder := os.environ.get("GCAPDB_MODEL_DIR"):
        path = Path(folder).expanduser() / FILE
        if not path.is_file():
            raise InputError(f"{folder}: no weights of {REPOSITORY} here. {_WAY_OUT}")
        return path
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(REPOSITORY, FILE), str):
        return Path(cached)
    try:
        return Path(hf_hub_download(REPOSITORY, FILE))
    except Exception as error:  # the hub client raises its HTTP library's errors as well as its own
        cause = type(error).__name__
        raise GcapError(f"could not fetch {REPOSITORY} ({cause}). {_WAY_OUT}") from error


def _assemble(source: Path, features: Features) -> tuple[bytes, np.ndarray]:
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    from gcapdb.features.vit import assemble

    try:
        weights = load_file(source)
        model = assemble(weights, features.precision or "fp32", TAPS)
    except (SafetensorError, KeyError) as error:
        raise InputError(f"{source}: not the weights of {REPOSITORY}. {_WAY_OUT}") from error
    positions = weights["embeddings.position_embeddings"][0, 1:]
    side = round(len(positions) ** 0.5)
    grid = positions.reshape(side, side, -1)
    try:
        with replacing(_cached_path(features)) as file:
            np.save(file, grid)
            np.save(file, zlib.crc32(model, zlib.crc32(grid.data)))
            file.write(model)
    except OSError:
        pass  # without a cache the model is assembled again next time
    return model, grid


def _read_cached(features: Features) -> tuple[bytes, np.ndarray] | None:
    try:
        with _cached_path(features).open("rb") as file:
            grid, checksum, model = np.load(file), np.load(file), file.read()
    except Exception:  # missing, or damaged in any way
        return None
    return (model, grid) if checksum == zlib.crc32(model, zlib.crc32(grid)) else None


def _cached_path(features: Features) -> Path:
    return cache_folder("models") / f"dinov2-{features.weights}-{features.precision}.model"
