"""Additions to MONAI Label's web server: request validation, error responses and extra routes.

The routes are `async`, as MONAI Label's are, so that requests reach the service one at a time.
"""

import json
from typing import Any

from fastapi import APIRouter, FastAPI, Request
from fastapi.responses import FileResponse, Response
from monailabel.interfaces.utils.app import app_instance

from fetalsono.inference import BundleError
from fetalsono.label.annotations import parse_reader_name
from fetalsono.label.request_validation import RequestValidationMiddleware, create_error_response
from fetalsono.label.roles import validate_role
from fetalsono.label.store import RequestError
from fetalsono.scans import ScanError

router = APIRouter()


def configure_server(server: FastAPI) -> None:
    """`monailabel start_server` loads an app only after it has built `server`, so the middleware is rebuilt."""
    default_routes = list(server.router.routes)
    server.router.routes.clear()
    server.include_router(router)
    server.router.routes.extend(default_routes)
    for error_type in (RequestError, ScanError, BundleError, json.JSONDecodeError, OSError):
        server.add_exception_handler(error_type, _handle_error)
    server.middleware_stack = None
    server.add_middleware(RequestValidationMiddleware)


async def _handle_error(_request: Request, error: Exception) -> Response:
    """Return the error to the client and log no traceback, because a file name may identify a patient."""
    if isinstance(error, OSError):
        error = RequestError(f"not done: {error.strerror}", 500)
    elif isinstance(error, json.JSONDecodeError):
        error = RequestError(f"params is not JSON: {error}")
    return create_error_response(error if isinstance(error, RequestError) else RequestError(str(error), 422))


@router.get("/datastore/image")
async def download_image(image: str) -> FileResponse:
    """MONAI Label's route would reveal the file name in the download's name."""
    datastore = app_instance().datastore()
    return FileResponse(datastore.get_image_uri(image), filename=datastore.get_image_info(image)["name"])


@router.post("/fetalsono/skip")
async def skip_sample(params: dict[str, Any]) -> dict[str, Any]:
    app_instance().service.skip(params.get("image"), parse_reader_name(params.get("client_id")))
    return {}


@router.post("/fetalsono/restore")
async def restore_model(params: dict[str, Any]) -> dict[str, Any]:
    app, role = app_instance(), validate_role(params.get("model"))
    if app.trainer.is_running:
        raise RequestError("stop the training first", 409)
    app.models.restore(role, str(params.get("version")))
    app.service.sample_index.request_refresh()
    return {"version": app.models.get_version(role)}


@router.post("/train/{model}")
async def start_training(model: str, params: dict[str, Any] | None = None) -> dict[str, Any]:
    app, options = app_instance(), {name: value for name, value in (params or {}).items() if name != "client_id"}
    app.trainer.start(validate_role(model), options, app.service.annotations.group_latest())
    return app.trainer.status


@router.get("/train/")
async def get_training_status(check_if_running: bool = False) -> dict[str, Any]:
    status = app_instance().trainer.status
    if not status or (check_if_running and status["status"] != "RUNNING"):
        raise RequestError("no model is being trained", 404)
    return status


@router.delete("/train/")
def stop_training() -> dict[str, Any]:
    """Not `async`, because it waits for the run to end."""
    trainer = app_instance().trainer
    trainer.stop()
    return trainer.status
