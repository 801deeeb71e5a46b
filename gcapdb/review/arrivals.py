"""Which images were added or removed while the server ran, so that no page lists them all."""

import secrets
import threading

from gcapdb import Collection


class Arrivals:
    """A log that each page reads from its own place. The ids are listed when their count moves."""

    def __init__(self, photos: Collection) -> None:
        self.name = secrets.token_hex(8)  # a page may outlive the server, and so the log
        self._photos = photos
        self._lock = threading.Lock()
        self._known: list[str] | None = None
        self._log: list[tuple[str, bool]] = []

    def log(self) -> list[tuple[str, bool]]:
        """Each id, with whether it came or went, since the first call."""
        with self._lock:
            if self._known is None:
                self._known = self._photos.find(pairs=False)
            elif self._photos.count(pairs=False) != len(self._known):
                ids = self._photos.find(pairs=False)
                before, now = set(self._known), set(ids)
                self._log += [(id_, id_ in now) for id_ in sorted(before ^ now)]
                self._known = ids
            return self._log
