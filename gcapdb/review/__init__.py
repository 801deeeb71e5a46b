"""The review page: a local web server, and the files that it serves."""

import webbrowser
from collections.abc import Callable
from contextlib import suppress


def serve(db: str | None, port: int, *, browser: bool, notify: Callable[[str], None]) -> None:
    """Serves the page on 127.0.0.1 until interrupted. Port 0 takes any free one."""
    from gcapdb.review.server import running

    with suppress(KeyboardInterrupt), running(db, port) as server:
        notify(f"The review page is at {server.url}  (Ctrl+C stops it)")
        if browser:
            webbrowser.open(server.url)
        server.wait()
