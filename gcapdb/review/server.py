"""Serving the page on the loopback address, and keeping other sites out."""

import errno
import logging
import mimetypes
import re
import signal
import socket
import threading
import webbrowser
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flask import Flask, Response, abort, has_request_context, request, send_file
from pydantic import ValidationError
from waitress import create_server, wasyncore
from werkzeug.exceptions import HTTPException

from gcapdb import Collection
from gcapdb.errors import GcapError, InputError
from gcapdb.limits import UPLOAD_BYTES
from gcapdb.progress import log
from gcapdb.review.api import Api
from gcapdb.review.finding import Finding
from gcapdb.review.messages import Json, Request

ADDRESS = "127.0.0.1"
THREADS = 12  # a browser opens six connections, so two tabs never queue behind a waiting writer
SIDES = {"full": 8192, "screen": 2048, "large": 1200}  # of pictures, by the word that asks for it
SMALL = 480
# Any port, so that the page works through an SSH tunnel. A rebound DNS name is not among these.
OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d{1,5})?")
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "media-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "private, no-cache",
}


def serve(
    photos: Collection,
    *,
    port: int = 8750,
    browser: bool = True,
    notify: Callable[[str], None] = print,
) -> None:
    """Serves the review page on 127.0.0.1 until interrupted. Port 0 takes any free one."""
    with suppress(KeyboardInterrupt), _interrupted_by_signals(), running(photos, port) as server:
        notify(f"The review page is at {server.url}  (Ctrl+C stops it)")
        if browser:
            webbrowser.open(server.url)
        while server.thread.is_alive():
            server.thread.join(0.5)  # Windows delivers Ctrl+C only between waits


@contextmanager
def _interrupted_by_signals() -> Iterator[None]:
    """`kill` and a closed terminal act as Ctrl+C does, so that the store gets closed."""
    main = threading.current_thread() is threading.main_thread()  # no other may set a handler
    numbers = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
    fatal = [number for number in numbers if main and signal.getsignal(number) == signal.SIG_DFL]
    stopping = False

    def interrupt(*_: object) -> None:
        nonlocal stopping
        if not stopping:  # a terminal that closes sends SIGHUP twice
            stopping = True
            raise KeyboardInterrupt

    for number in fatal:
        signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)


@dataclass(frozen=True)
class Server:
    url: str
    thread: threading.Thread


@contextmanager
def running(photos: Collection, port: int) -> Iterator[Server]:
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # thumbnails often queue up
    _ = photos.revision  # refuses a location with no collection
    with _listener(port) as listener, _warnings_once():
        channels: dict[int, Any] = {}
        server = create_server(
            _make_app(photos),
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
            _end_loop(server, channels)
            thread.join()


def _end_loop(server: Any, channels: dict[int, Any]) -> None:
    """A loop that is awake already would close the trigger's pipe before we have written to it."""
    pulled = threading.Event()

    def close() -> None:
        pulled.wait()
        wasyncore.close_all(channels)

    try:
        server.trigger.pull_trigger(close)
    finally:
        pulled.set()


@contextmanager
def _warnings_once() -> Iterator[None]:
    """Each request would log the client's warnings again. The page tells of undated photos."""
    logged: set[str] = set()

    def is_wanted(record: logging.LogRecord) -> bool:
        if not has_request_context():
            return True
        message = record.getMessage()
        repeated = message in logged
        logged.add(message)
        return not repeated and not hasattr(record, "undated")

    log.addFilter(is_wanted)
    try:
        yield
    finally:
        log.removeFilter(is_wanted)


def _listener(port: int) -> socket.socket:
    try:
        return socket.create_server((ADDRESS, port))
    except OSError as error:
        cause = "is taken" if error.errno == errno.EADDRINUSE else "cannot be opened"
        raise GcapError(
            f"port {port} {cause}. Choose another with `port`, or any free one with `port=0`."
        ) from error


def _make_app(photos: Collection) -> Flask:
    # The Windows registry may call scripts plain text, which a browser will not run as modules.
    mimetypes.add_type("text/javascript", ".js")
    app, api, finding = Flask(__name__), Api(photos), Finding(photos)
    routes = {name: getattr(group, name) for group in (api, finding) for name in group.ROUTES}
    app.config["MAX_CONTENT_LENGTH"] = UPLOAD_BYTES
    app.before_request(_refuse_other_sites)

    @app.before_request
    def refuse_pages_of_other_collections() -> None:
        meant = request.headers.get("Collection") or request.args.get("collection")
        if meant and meant != api.address():
            abort(409, "The server now has another collection.")

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(HEADERS)
        return response

    @app.get("/")
    def page() -> Response:
        return app.send_static_file("index.html")

    @app.get("/picture")
    def picture() -> Response:
        side = next((SIDES[size] for size in SIDES if size in request.args), SMALL)
        asked = Request.model_validate(request.args.to_dict())
        data = photos.thumbnail(request.args["id"], side=side, second=asked.second)
        if data is None:
            abort(404, "The collection has no file that can be shown for this image.")
        response = Response(data, mimetype="image/jpeg")
        response.add_etag()
        response.make_conditional(request)
        return response

    @app.get("/clip")
    def clip() -> Response:
        image = photos.images(request.args["id"]).get(request.args["id"])
        if not (image and image.is_clip and (path := Path(image.path or "")).is_file()):
            abort(404, "The collection has no clip that can be played for this id.")
        return send_file(path)  # which answers a request for a range

    @app.post("/api/drop")
    def drop() -> Json:
        return finding.drop(request.get_data())

    @app.post(f"/api/<any({', '.join(routes)}):name>")
    def answer(name: str) -> Json:
        return routes[name](Request.model_validate(request.get_json()))

    @app.errorhandler(ValidationError)
    def malformed(error: ValidationError) -> tuple[Json, int]:
        first = error.errors()[0]
        return {"error": f"{'.'.join(map(str, first['loc'])) or 'request'}: {first['msg']}"}, 400

    @app.errorhandler(GcapError)
    def failed(error: GcapError) -> tuple[Json, int]:
        return {"error": str(error)}, 400 if isinstance(error, InputError) else 503

    @app.errorhandler(HTTPException)
    def refused(error: HTTPException) -> tuple[Json, int]:
        return {"error": error.description}, error.code or 500

    return app


def _refuse_other_sites() -> None:
    """The page has no login, so it relies on the headers in which a browser names the origin."""
    host = request.headers.get("Host", "")
    if not OWN_HOST.fullmatch(host):
        abort(403, "The review page answers only at 127.0.0.1 and localhost.")
    if request.endpoint == "page":
        return  # holds nothing of the collection, so a link from anywhere may lead to it
    own = f"http://{host}"
    # Browsers leave Origin out of a GET, and tell where that came from in Sec-Fetch-Site.
    origin = request.headers.get("Origin", own if request.method in ("GET", "HEAD") else None)
    if origin != own or request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site"):
        abort(403, "Only the review page itself may ask this.")
