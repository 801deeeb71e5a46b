"""The page's routes."""

import mimetypes

from flask import Flask, Response, abort, request
from werkzeug.exceptions import HTTPException

from gcapdb.errors import GcapError, InputError
from gcapdb.limits import UPLOAD_BYTES
from gcapdb.review import guard, thumbnails
from gcapdb.review.asked import Asked
from gcapdb.review.desk import Desk
from gcapdb.review.questions import Questions
from gcapdb.review.tiles import Json


def make_app(desk: Desk) -> Flask:
    # The Windows registry may call scripts plain text, which a browser will not run as modules.
    mimetypes.add_type("text/javascript", ".js")
    thumbnails.evict()
    app, questions = Flask(__name__), Questions(desk)
    answers = questions.by_name()
    app.config["MAX_CONTENT_LENGTH"] = UPLOAD_BYTES
    app.before_request(guard.refuse_strangers)
    app.after_request(guard.add_headers)
    app.register_error_handler(GcapError, _explained)
    app.register_error_handler(HTTPException, _refused)

    @app.get("/")
    def page() -> Response:
        return app.send_static_file("index.html")

    @app.get("/picture")
    def picture() -> Response:
        return _picture(desk)

    @app.post("/api/drop")
    def drop() -> Json:
        with desk.seat("lookup") as space:
            settings = space.replica.settings()
        return questions.drops.take(request.get_data(), settings)

    @app.post("/api/<name>")
    def answer(name: str) -> Json:
        return (answers.get(name) or abort(404))(Asked(request.get_json()))

    return app


def _picture(desk: Desk) -> Response:
    with desk.seat("lookup") as space:
        path = space.file_of(request.args["id"])
    side = thumbnails.LARGE if "large" in request.args else thumbnails.SMALL
    if path is None or (data := thumbnails.thumbnail(path, side)) is None:
        abort(404, "The collection has no file that can be shown for this image.")
    response = Response(data, mimetype="image/jpeg")
    response.add_etag()
    response.make_conditional(request)
    return response


def _explained(error: GcapError) -> tuple[Json, int]:
    return {"error": str(error)}, 400 if isinstance(error, InputError) else 503


def _refused(error: HTTPException) -> tuple[Json, int]:
    return {"error": error.description}, error.code or 500
