"""Extraction on the workers of a Dask cluster.

A worker that sees a file at the same path reads it there, and one that does not is sent its bytes.
No worker opens the collection.
"""

import io
import pickle
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gcapdb.errors import GcapError, InputError
from gcapdb.features import FALLBACK, Extractor, default_features
from gcapdb.features.extraction import Extracted, Extraction, attempt, extract
from gcapdb.features.hub import MODELS
from gcapdb.progress import log
from gcapdb.settings import DINOV2, Features

if TYPE_CHECKING:
    from distributed import Client, Future

SENT_BYTES = 256 * 2**20  # at one time; a larger file is extracted here
CONNECT_SECONDS = 10
NO_WORKER_SECONDS = 60  # for which a cluster may have no worker

# The bytes that were sent for a file, and a function that waits for its outcome.
Task = tuple[int, Callable[[], Extracted | InputError]]


@contextmanager
def connected(address: str | None, local: Extraction) -> Iterator[Extraction]:
    """The cluster at this address, or without one the `local` extraction."""
    if address is None:
        yield local
        return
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
    try:
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 GiB"}):
            yield Cluster(address, client, local)
    finally:
        client.close()


class Cluster(Extraction):
    """Stands in for the `local` extraction."""

    def __init__(self, address: str, client: "Client", local: Extraction) -> None:
        from cloudpickle import dumps

        super().__init__(local.own)
        self.address, self.client, self.local = address, client, local
        self._completed: dict[Features, Features] = {}
        with self._translated_errors():
            # Before any task, since a worker dies of one that it cannot import.
            found, wanted = client.run(version, "gcapdb", on_error="return"), version("gcapdb")
            if odd := [worker for worker, has in found.items() if has != wanted]:
                raise GcapError(f"the worker {min(odd)} needs gcapdb {wanted} installed")
            # Sent once, and as a task: scattered data would be lost with the worker that held it,
            # and in a task a module that the worker lacks is an ordinary error.
            self._own = self.own and client.submit(pickle.loads, dumps(self.own), pure=False)

    def default(self) -> Features:
        """A worker's default. Its warning goes to its own log, and so is repeated here."""
        features: Features = self._result(*self._map(default, [None]))
        if features == DINOV2:
            log.warning(f"On the workers, {FALLBACK}")
        return features

    def complete(self, features: Features) -> Features:
        """Asks a worker, since the workers' weights and GPUs are the ones that count."""
        if features not in self._completed:
            if download := self._result(*self._map(awaited_download, [features])):
                log.warning(f"Each worker downloads {download}, once, and logs its progress.")
            done = self._result(*self._map(complete, [features]))
            self._completed = {features: done, done: done}
        return self._completed[features]

    def run(
        self, files: Sequence[Any], features: Features
    ) -> Generator[Extracted | InputError, None, None]:
        stamps = [Stamp.of(file) for file in files]
        tasks: deque[Task] = deque()
        for file, future in zip(files, self._map(extract_file, stamps, features=features)):
            tasks.append(self._follow_up(file, self._outcome(future), features))
            while tasks and not 0 < sum(size for size, _ in tasks) <= SENT_BYTES:
                yield tasks.popleft()[1]()
        yield from (wait() for _, wait in tasks)

    def _follow_up(
        self, file: Path, outcome: Extracted | InputError | None, features: Features
    ) -> Task:
        if outcome is not None:
            return 0, lambda: outcome
        with suppress(OSError):  # the local extraction names the cause
            if file.stat().st_size <= SENT_BYTES:
                data = file.read_bytes()
                (future,) = self._map(extract_file, [data], features=features)
                return len(data), lambda: self._outcome(future)
        return 0, lambda: next(self.local.run([file], features))

    def _map(self, work: Callable[..., Any], values: list[Any], **shared: Any) -> "list[Future]":
        with self._translated_errors():
            return self.client.map(work, values, pure=False, own=self._own, **shared)

    def _outcome(self, future: "Future") -> Any:
        from distributed import KilledWorker

        try:
            return self._result(future)
        except GcapError as error:
            if isinstance(error.__cause__, KilledWorker):
                return InputError("several workers died while they had this file; add it again")
            raise

    def _result(self, future: "Future") -> Any:
        """Waits for as long as the cluster has a worker. Dask hands a lost worker's tasks on."""
        with self._translated_errors():
            last_seen = time.monotonic()
            while time.monotonic() - last_seen < NO_WORKER_SECONDS:
                try:
                    future.exception(timeout=1)  # not `result`: the task may raise a TimeoutError
                except TimeoutError:
                    if self.client.nthreads():
                        last_seen = time.monotonic()
                else:
                    return future.result()
            raise GcapError("the scheduler has no worker. Start one, and try again.")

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
                f"{self.address}: {cause}. Run it again, and it goes on from where it was."
            ) from error


_built_in = Extraction()


@dataclass(frozen=True)
class Stamp:
    """A file's path, size and time, by which two machines tell that they see the same file."""

    path: str
    size: int
    mtime: int

    @classmethod
    def of(cls, path: Path) -> "Stamp | None":
        try:
            with path.open("rb"):  # a worker may see a file, and yet have no right to read it
                status = path.stat()
        except OSError:
            return None
        return cls(str(path), status.st_size, status.st_mtime_ns)


# What the workers run. `own` is the user's extractor, if there is one.


def default(_: None, own: Extractor | None) -> Features:
    return default_features()


def awaited_download(features: Features, own: Extractor | None) -> str | None:
    model = None if own else MODELS.get(features.name)
    if model and not model.on_disk() and model.is_available():
        return f"{model.repository} ({model.size})"
    return None


def complete(features: Features, own: Extractor | None) -> Features:
    return (Extraction(own) if own else _built_in).complete(features)


def extract_file(
    file: Stamp | bytes | None, features: Features, own: Extractor | None
) -> Extracted | InputError | None:
    """None if this worker does not see the file, and was not sent its bytes."""
    if file is None or (isinstance(file, Stamp) and Stamp.of(Path(file.path)) != file):
        return None
    # An error in loading the extractor is not the file's, and ends the job.
    extractor, _ = (Extraction(own) if own else _built_in).load(features)
    pixels = Path(file.path) if isinstance(file, Stamp) else io.BytesIO(file)
    return attempt(partial(extract, extractor), pixels)
