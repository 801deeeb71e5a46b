"""One collection, shared among the server's threads."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, get_args

from gcapdb.errors import GcapError
from gcapdb.graph.graph import Graph
from gcapdb.progress import Progress
from gcapdb.replica.reader import Revision
from gcapdb.store import open_store
from gcapdb.workspace import Decisions, Workspace

Job = Literal["lookup", "ask", "audit", "write"]


class Desk:
    """A workspace for each kind of job, since one serves a single thread at a time.

    So a long audit, or a decision that waits for another writer, holds up nothing else. The
    workspaces pass the latest graph among themselves, and it is in memory once.
    """

    def __init__(self, location: str) -> None:
        self._seats = {
            job: (threading.Lock(), Workspace(open_store(location), Progress()))
            for job in get_args(Job)
        }
        self._latest: Revision | None = None
        self._catching_up = threading.Lock()
        try:
            with self.seat("lookup") as space:
                space.replica.header()
        except GcapError:
            self.close()
            raise

    @contextmanager
    def seat(self, job: Job) -> Iterator[Workspace]:
        lock, space = self._seats[job]
        with lock:
            space.replica.held = self._latest
            try:
                yield space
            finally:
                space.replica.held = None

    @contextmanager
    def reading(self, job: Job = "ask") -> Iterator[tuple[Workspace, Graph]]:
        with self.seat(job) as space:
            with self._catching_up:
                space.replica.held = self._latest
                graph = space.replica.graph()
                self._latest = space.replica.held
            yield space, graph

    def decide(self, decisions: Decisions) -> Decisions:
        with self.seat("write") as space:
            undo = space.decide(decisions)
            self._latest = space.replica.held or self._latest
        return undo

    def close(self) -> None:
        for lock, space in self._seats.values():
            if lock.acquire(blocking=False):  # a store that is still in use ends with the process
                space.store.close()
