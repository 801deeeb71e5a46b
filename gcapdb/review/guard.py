"""Keeping other sites out. The page has no login, so the browser's word on origins is all."""

import re

from flask import Response, abort, request

# Any port, so that the page works through an SSH tunnel. A rebound DNS name is not among these.
OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d{1,5})?")
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "private, no-cache",
}


def refuse_strangers() -> None:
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


def add_headers(response: Response) -> Response:
    response.headers.update(HEADERS)
    return response
