"""Subjects, such as terms and searches, as vectors in the text model's space."""

import hashlib
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from gcapdb.features import TextEncoder
from gcapdb.files import cache_folder, replacing
from gcapdb.progress import Progress

PROMPT = "this is a photo of {}."
# All texts share a direction that says nothing of their subject. The mean of these stands for it.
COMMON_SUBJECTS = (
    "person child crowd face dog cat bird fish insect horse tree flower leaf forest mountain beach "
    "sea river desert snow field sky sunset night city street house church bridge room kitchen "
    "table chair car train boat aeroplane bicycle food fruit drink book painting statue sign "
    "clothes toy tool"
)


class Words:
    """Centred unit vectors. Terms are cached on disk, so the model loads only for new text."""

    def __init__(self, encoder: TextEncoder, weights: str, progress: Progress) -> None:
        self._encoder = encoder
        self._folder = cache_folder("words") / weights[:24]
        self._progress = progress
        self._known: dict[str, np.ndarray] = {}
        self._lock = threading.Lock()

    def terms(self, subjects: Sequence[str]) -> np.ndarray:
        return self._centred(self._cached(subjects))

    def search(self, text: str) -> np.ndarray:
        """Not kept, since what people search for is their own affair."""
        return self._centred(self._encoder.encode([PROMPT.format(text.strip().rstrip("."))]))[0]

    def _centred(self, vectors: np.ndarray) -> np.ndarray:
        centred = vectors - self._cached(COMMON_SUBJECTS.split()).mean(axis=0)
        return centred / np.linalg.norm(centred, axis=1, keepdims=True)

    def _cached(self, subjects: Sequence[str]) -> np.ndarray:
        prompts = [PROMPT.format(subject.lower()) for subject in subjects]
        with self._lock:
            new = [p for p in dict.fromkeys(prompts) if p not in self._known and not self._read(p)]
            if new:
                with self._progress.stage("Reading terms", len(new)) as advance:
                    for prompt in new:
                        self._write(prompt, self._encoder.encode([prompt])[0])
                        advance(1)
        vectors = np.array([self._known[prompt] for prompt in prompts], np.float32)
        return vectors.reshape(len(prompts), self._encoder.width)

    def _read(self, prompt: str) -> bool:
        with suppress(OSError, ValueError):
            vector = np.frombuffer(self._path(prompt).read_bytes(), "<f4")
            if len(vector) == self._encoder.width and abs(vector @ vector - 1) < 1e-4:
                self._known[prompt] = vector
        return prompt in self._known

    def _write(self, prompt: str, vector: np.ndarray) -> None:
        self._known[prompt] = vector
        with suppress(OSError), replacing(self._path(prompt)) as file:  # a full cache costs time
            file.write(vector.astype("<f4").tobytes())

    def _path(self, prompt: str) -> Path:
        return self._folder / hashlib.sha256(prompt.encode(errors="replace")).hexdigest()[:32]
