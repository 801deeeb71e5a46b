"""The publishers' files: in GCAPDB_MODEL_DIR if that is set, and otherwise from the hub."""

import hashlib
import os
import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from gcapdb.errors import GcapError, InputError
from gcapdb.files import cache_file, file_stamp, recall, remember
from gcapdb.settings import Features

TENSORS, TOKENIZER = "model.safetensors", "tokenizer.model"
HUB_SECONDS = 10


@dataclass(frozen=True)
class Weights:
    name: str
    repository: str
    revision: str
    size: str
    files: tuple[str, ...]
    tensor: str  # one that no other model has: all call their file the same

    def on_disk(self, file: str = TENSORS) -> Path | None:
        """The file, if it needs no download."""
        if root := _model_dir():
            for folder in root / self.name, root / Path(self.repository).name, root:
                if self._is_in(folder) and (folder / file).is_file():
                    return folder / file
            return None
        from huggingface_hub import try_to_load_from_cache

        cached = try_to_load_from_cache(self.repository, file, revision=self.revision)
        return Path(cached) if isinstance(cached, str) else None

    def is_available(self) -> bool:
        """On disk, or offered by the hub. Nothing is downloaded."""
        if self.on_disk():
            return True
        with suppress(GcapError):
            self._require_hub(TENSORS)
            return True
        return False

    def find(self, file: str = TENSORS) -> Path:
        """Downloads all the model's files at once, so that none is missed later, offline."""
        if path := self.on_disk(file):
            return path
        self._require_hub(file)
        from huggingface_hub import hf_hub_download
        from huggingface_hub.utils.tqdm import tqdm

        class LoggedBar(tqdm):
            """The client's own is silent in a log, where a long wait would look like a hang."""

            def __init__(self, **options: Any) -> None:
                super().__init__(**options | {"disable": False, "mininterval": 10})

        if not self.on_disk():
            print(f"Downloading {self.repository} ({self.size}), once.", file=sys.stderr)
        bar = None if sys.stderr.isatty() else LoggedBar
        try:
            paths = [
                hf_hub_download(self.repository, name, revision=self.revision, tqdm_class=bar)
                for name in self.files
            ]
        except Exception as error:  # the client raises its HTTP library's errors as well as its own
            raise self._not_fetched(error) from error
        return Path(paths[self.files.index(file)])

    def verified(self, features: Features) -> tuple[Path, Features]:
        """The file of tensors, and `features` with its digest."""
        digest = _digest(path := self.find())
        if features.weights not in (None, digest):
            raise InputError(
                f"{path}: not the weights that this collection's vectors came from (SHA-256 "
                f"{features.weights}). Name the folder that has those in GCAPDB_MODEL_DIR."
            )
        return path, replace(features, weights=digest)

    @property
    def way_out(self) -> str:
        return (
            f"Put its {' and '.join(self.files)} in a folder and name that in GCAPDB_MODEL_DIR, "
            "or start the collection with `features='classic'`, which needs no download."
        )

    def _is_in(self, folder: Path) -> bool:
        with suppress(OSError, SafetensorError), safe_open(folder / TENSORS, "numpy") as file:
            return self.tensor in file.keys()  # noqa: SIM118  (it is not a mapping)
        return False

    def _require_hub(self, file: str) -> None:
        """One short request, where a download would retry for long."""
        if root := _model_dir():
            raise InputError(f"{root}: no {file} of {self.repository} here. {self.way_out}")
        from huggingface_hub import get_hf_file_metadata, hf_hub_url

        try:
            url = hf_hub_url(self.repository, file, revision=self.revision)
            get_hf_file_metadata(url, timeout=HUB_SECONDS)
        except Exception as error:
            raise self._not_fetched(error) from error

    def _not_fetched(self, error: Exception) -> GcapError:
        cause = getattr(error, "strerror", None) or type(error).__name__
        return GcapError(f"could not fetch {self.repository} ({cause}). {self.way_out}")


DINOV2 = Weights(
    "dinov2",
    "facebook/dinov2-small",
    revision="ed25f3a31f01632728cabb09d1542f84ab7b0056",
    size="88 MB",
    files=(TENSORS,),
    tensor="embeddings.cls_token",
)
SIGLIP2 = Weights(
    "siglip2",
    "google/siglip2-base-patch16-224",
    revision="75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
    size="1.5 GB",
    files=(TOKENIZER, TENSORS),
    tensor="vision_model.head.probe",
)
MODELS = {model.name: model for model in (DINOV2, SIGLIP2)}


def _model_dir() -> Path | None:
    folder = os.environ.get("GCAPDB_MODEL_DIR")
    return Path(folder).expanduser() if folder else None


def _digest(path: Path) -> str:
    """Remembered while the file is unchanged, since reading it takes seconds."""
    if not (digest := recall(note := cache_file("digests", path.resolve(), file_stamp(path)))):
        with path.open("rb") as file:
            digest = remember(note, hashlib.file_digest(file, "sha256").digest())
    return digest.hex()
