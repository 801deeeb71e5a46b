"""Extraction on the workers of a Dask cluster.

Files travel as bytes, so the workers need neither the photos' folder nor the collection.
"""

import io
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from gcapdb.errors import GcapError, InputError
from gcapdb.features import Extractor
from gcapdb.intake.extraction import Extracted, Extraction, extract
from gcapdb.settings import Features

if TYPE_CHECKING:
    from distributed import Client, Future

TRAVELLING_BYTES = 256 * 2**20  # at one time; a larger file is extracted here
CONNECT_SECONDS = 10
DESERTED_SECONDS = 60  # for which a cluster may have no worker


@contextmanager
def connected(address: str, local: Extraction) -> Iterator["Cluster"]:
    try:
        import dask
        from distributed import Client
    except ImportError:
        raise GcapError("a scheduler needs Dask: pip install 'gcapdb[dask]'") from None
    if not address.strip():  # Dask would start a cluster of its own
        raise InputError("the scheduler's address is empty; give one like tcp://HOST:8786")
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except Exception as error:  # a malformed address fails in many ways
        raise GcapError(f"{address}: no Dask scheduler answers there ({error})") from error
    quiet = {"distributed.admin.large-graph-warning-threshold": "1 GiB"}
    try:
        with dask.config.set(quiet):
            yield Cluster(address, client, local)
    finally:
        client.close()


class Cluster(Extraction):
    def __init__(self, address: str, client: "Client", local: Extraction) -> None:
        super().__init__(local.own)
        self.address = address
        self.client = client
        self._local = local
        self._completed: dict[Features, Features] = {}
        self._check_versions()
        # Sent once, and as a task: scattered data would be lost with the worker that held it.
        self._own = self.own and self._submit(_itself, self.own)

    def complete(self, features: Features) -> Features:
        """By a worker, since the workers' weights and GPUs are the ones that count."""
        if features not in self._completed:
            done = self._result(self._submit(_complete, self._own, features))
            self._completed = {features: done, done: done}
        return self._completed[features]

    def run(
        self, files: Sequence[Path | BinaryIO], features: Features
    ) -> Iterator[Extracted | InputError]:
        away: deque[tuple[int, Callable[[], Extracted | InputError]]] = deque()
        for file in files:
            away.append(self._send(file, features))
            while sum(size for size, _ in away) > TRAVELLING_BYTES:
                yield away.popleft()[1]()
        while away:
            yield away.popleft()[1]()

    def _check_versions(self) -> None:
        """Before any task, since a worker dies of one that it cannot import."""
        with self._translated_errors():
            found = self.client.run(version, "gcapdb", on_error="return")
            wanted = version("gcapdb")
            if odd := [worker for worker, has in found.items() if has != wanted]:
                raise GcapError(f"the worker {min(odd)} needs gcapdb {wanted} installed")

    def _send(
        self, file: Path | BinaryIO, features: Features
    ) -> tuple[int, Callable[[], Extracted | InputError]]:
        """The bytes sent, and a function that waits for the file's outcome."""
        data = _contents(file) if isinstance(file, Path) else None
        if data is None:
            return 0, lambda: next(self._local.run([file], features))
        task = self._submit(_extract, self._own, features, data)
        return len(data), lambda: self._outcome(task)

    def _outcome(self, task: "Future") -> Extracted | InputError:
        from distributed import KilledWorker

        try:
            return self._result(task)
        except GcapError as error:
            if isinstance(error.__cause__, KilledWorker):
                return InputError("several workers died while they had this file; add it again")
            raise

    def _submit(self, function: Callable[..., Any], *arguments: Any) -> "Future":
        with self._translated_errors():
            return self.client.submit(function, *arguments, pure=False)

    def _result(self, task: "Future") -> Any:
        """Waits for as long as the cluster has a worker. Dask hands a lost worker's tasks on."""
        with self._translated_errors():
            manned = time.monotonic()
            while time.monotonic() - manned < DESERTED_SECONDS:
                try:
                    return task.result(timeout=1)
                except TimeoutError:
                    if self.client.nthreads():
                        manned = time.monotonic()
            raise GcapError("the scheduler has no worker. Start one, and add again.")

    @contextmanager
    def _translated_errors(self) -> Iterator[None]:
        try:
            yield
        except GcapError as error:
            raise GcapError(f"{self.address}: {error}") from error
        except Exception as error:  # whatever a worker raised, or a connection
            if isinstance(error, CancelledError) or self.client.status != "running":
                cause = "the scheduler was lost"
            else:
                cause = f"the cluster failed ({type(error).__name__}: {error})"
            raise GcapError(
                f"{self.address}: {cause}. Adding again goes on from the images that are stored."
            ) from error


def _contents(file: Path) -> bytes | None:
    """None if it cannot travel."""
    try:
        return file.read_bytes() if file.stat().st_size <= TRAVELLING_BYTES else None
    except OSError:
        return None


# What follows runs on the workers.

_built_in = Extraction()
_loading = threading.Lock()


def _load(own: Extractor | None, features: Features) -> tuple[Extractor, Features]:
    with _loading:
        return (Extraction(own) if own else _built_in).load(features)


def _complete(own: Extractor | None, features: Features) -> Features:
    return _load(own, features)[1]


def _extract(own: Extractor | None, features: Features, data: bytes) -> Extracted | InputError:
    extractor, _ = _load(own, features)
    try:
        return extract(extractor, io.BytesIO(data))
    except InputError as error:
        return error


def _itself(extractor: Extractor) -> Extractor:
    return extractor
