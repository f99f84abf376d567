"""Rejecting requests from other machines and from web pages, both of which MONAI Label accepts by default."""

import re
from collections.abc import Mapping

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from fetalsono.label.store import RequestError
from fetalsono.scans.limits import MAX_HELD_BYTES

MAX_BODY_BYTES = 1_000_000

_LOOPBACK = ("127.0.0.1", "::1", "::ffff:127.0.0.1")
_LOCAL_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", re.IGNORECASE)
# The rest of MONAI Label's routes write images and weights, show logs, or pass requests on to other servers.
_ROUTES = re.compile(
    r"GET /(info|train|datastore)/?|GET /datastore/(image|label)|PUT /datastore/label|DELETE /train/?"
    r"|POST /(activelearning|infer|train)/\w+|POST /fetalsono/(skip|restore)"
)


class RequestValidationMiddleware:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            try:
                validate_request(scope["client"][0], f"{scope['method']} {scope['path']}", Headers(scope=scope))
            except RequestError as error:
                return await create_error_response(error)(scope, receive, send)
        await self._app(scope, receive, send)


def create_error_response(error: RequestError) -> JSONResponse:
    return JSONResponse({"detail": str(error).encode(errors="replace").decode()}, error.status)


def validate_request(peer: str, route: str, headers: Mapping[str, str]) -> None:
    # `monailabel start_server` listens on every interface by default.
    if peer not in _LOOPBACK:
        raise RequestError("this server answers only its own machine: reach it through an SSH tunnel", 403)
    # A page's own domain can be made to resolve to 127.0.0.1, and then only the Host header differs.
    if not _LOCAL_HOST.fullmatch(headers.get("host", "")):
        raise RequestError("this server answers only to localhost and 127.0.0.1", 403)
    # An <img> sends no Origin.
    if "origin" in headers or headers.get("sec-fetch-site", "none") != "none":
        raise RequestError("this server does not answer web pages", 403)
    if not _ROUTES.fullmatch(route):
        raise RequestError("FetalSono's server does not offer this route", 404)
    if "transfer-encoding" in headers:
        raise RequestError("the request needs a Content-Length header", 411)
    limit = MAX_HELD_BYTES if route.startswith("POST /infer/") else MAX_BODY_BYTES
    if int(headers.get("content-length", 0)) > limit:
        raise RequestError(f"the request body is too large: the limit is {limit // 10**6} MB", 413)
