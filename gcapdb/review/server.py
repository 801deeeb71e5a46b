"""Listening on the loopback address."""

import errno
import logging
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

from waitress import create_server, wasyncore

from gcapdb.errors import GcapError
from gcapdb.limits import UPLOAD_BYTES
from gcapdb.review.app import make_app
from gcapdb.review.desk import Desk

ADDRESS = "127.0.0.1"
THREADS = 12  # a browser opens six connections, so two tabs never queue behind a waiting writer


@dataclass(frozen=True)
class Server:
    url: str
    thread: threading.Thread

    def wait(self) -> None:
        while self.thread.is_alive():
            self.thread.join(0.5)  # Windows delivers Ctrl+C only between waits


@contextmanager
def running(db: str | None, port: int) -> Iterator[Server]:
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # a page of thumbnails is no news
    location = db or os.environ.get("GCAPDB_DB") or "collection.gcap"
    with closing(Desk(location)) as desk, _listener(port) as listener:
        channels: dict[int, Any] = {}
        server = create_server(
            make_app(desk),
            channels,
            sockets=[listener],
            threads=THREADS,
            max_request_body_size=UPLOAD_BYTES + 1,
        )
        thread = threading.Thread(target=server.run, daemon=True)
        thread.start()
        try:
            yield Server(f"http://{ADDRESS}:{listener.getsockname()[1]}/", thread)
        finally:
            server.task_dispatcher.shutdown()  # gives a decision under way some seconds to end
            server.trigger.pull_trigger(lambda: wasyncore.close_all(channels))
            thread.join()


def _listener(port: int) -> socket.socket:
    try:
        return socket.create_server((ADDRESS, port))
    except OSError as error:
        cause = "is taken" if error.errno == errno.EADDRINUSE else "cannot be opened"
        raise GcapError(
            f"port {port} {cause}. Choose another with --port, or any free one with --port 0."
        ) from error
