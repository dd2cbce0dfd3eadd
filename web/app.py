"""The dashboard's routes, with their token check and security headers."""

import functools
from typing import Any

from flask import Flask, Response, request
from prometheus_client import CONTENT_TYPE_LATEST
from werkzeug.exceptions import HTTPException

from ..client.inspect.read_only import ReadOnlySession
from ..config.errors import BadInput, Unreachable
from . import access, metrics, pages
from .views import Views, page

_HEADERS = {"Cache-Control": "no-store", "Referrer-Policy": "no-referrer", "X-Content-Type-Options": "nosniff"}


def create_app(read_only: ReadOnlySession, token: str) -> Flask:
    """Returns the Flask app. It is read-only, so no request changes a job."""
    app, views = Flask(__name__, static_folder=None), Views(read_only.session)
    app.config["TOKEN"] = token
    app.add_url_rule("/", "overview", functools.partial(read_only.read, views.overview))
    for view in (views.batch, views.jobs, views.job, views.block):
        app.add_url_rule(f"/{view.__name__}", view.__name__, functools.partial(read_only.read, view))
    app.add_url_rule("/jobs.csv", "csv", functools.partial(read_only.read, views.csv))

    @app.get("/metrics")
    def scrape() -> Response:
        text = read_only.read(lambda: metrics.exposition(read_only.session.reader))
        return Response(text, content_type=CONTENT_TYPE_LATEST)

    @app.before_request
    def check_token() -> Response | None:
        if access.admits(request, token):
            return None
        refusal = "This needs the token. Add ?token=TOKEN to the address; pilotq web said where the token is.\n"
        return Response(refusal, 401, {"WWW-Authenticate": "Bearer"}, "text/plain")

    @app.url_defaults
    def pass_token(_endpoint: str, values: dict[str, Any]) -> None:
        values["token"] = token

    @app.after_request
    def protect(response: Response) -> Response:
        response.headers.update(_HEADERS | {"Content-Security-Policy": pages.policy(live=True)})
        return response

    @app.errorhandler(Unreachable)
    def unreachable(error: Unreachable) -> tuple[bytes, int]:
        return page("error.html", title="Out of reach", message=str(error)), 503

    @app.errorhandler(BadInput)
    def bad_input(error: BadInput) -> tuple[bytes, int]:
        return page("error.html", title="Can't show this", message=str(error)), 400

    @app.errorhandler(HTTPException)
    def refused(error: HTTPException) -> Response | tuple[bytes, int]:
        # Every page holds the token, so not even an error is shown without it.
        return check_token() or (page("error.html", title=error.name, message=error.description), error.code or 500)

    return app
