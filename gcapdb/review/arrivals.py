"""Which images are new. The store keeps no time of arrival, so the page's server notes it."""

import hashlib
import json
import secrets
import threading
import time
from contextlib import suppress

from gcapdb import Collection
from gcapdb.files import absolute, cache_folder, replacing
from gcapdb.review.messages import Json, Request

NEW_SECONDS = 7 * 86_400


class Arrivals:
    """The ids are listed when their count moves, and kept in the cache for the next run."""

    def __init__(self, photos: Collection) -> None:
        self.name = secrets.token_hex(8)  # a page may outlive the server, and so the log
        self._photos = photos
        self._lock = threading.Lock()
        place = photos.location if "://" in photos.location else str(absolute(photos.location))
        self.key = hashlib.sha256(ascii(place).encode()).hexdigest()[:24]
        self._path = cache_folder("arrivals") / f"{self.key}.json"
        self._count: int | None = None
        self._seen: dict[str, int] = {}  # when each id first was; 0 if it was there from the start
        self._new: list[str] = []
        self._log: list[tuple[str, bool]] = []

    def log(self) -> list[tuple[str, bool]]:
        """Each id, with whether it came or went, since the first call."""
        self._catch_up()
        return self._log

    def new(self) -> list[str]:
        """The ids that first appeared in the last seven days."""
        self._catch_up()
        return self._new

    def filters(self, asked: Request) -> Json:
        """A request's filters as the client's arguments, of which `new` needs the arrivals."""
        given = {name: getattr(asked, name) or None for name in ("only", "under", "since", "until")}
        return given | {"among": self.new() if asked.new else None}

    def _catch_up(self) -> None:
        with self._lock:
            if self._photos.count() == self._count:
                return
            ids, now = self._photos.find(), int(time.time())
            before = self._read() if self._count is None else self._seen
            self._seen = {id_: 0 if before is None else before.get(id_, now) for id_ in ids}
            if self._count is not None:
                self._note(self._seen.keys() ^ (before or {}).keys())
            self._count = len(ids)
            self._new = [id_ for id_, seen in self._seen.items() if seen > now - NEW_SECONDS]
            if self._seen != before:
                with suppress(OSError), replacing(self._path) as file:
                    file.write(json.dumps(self._seen).encode())

    def _note(self, changed: set[str]) -> None:
        came = self._photos.find(among=list(changed), pairs=False)
        went = changed - self._seen.keys()
        self._log += sorted([(id_, True) for id_ in came] + [(id_, False) for id_ in went])

    def _read(self) -> dict[str, int] | None:
        with suppress(OSError, ValueError):
            return json.loads(self._path.read_bytes())
        return None
