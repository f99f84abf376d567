"""The annotation server's routes, over the standard library, because Slicer does not have MONAI Label's client."""

import json
import shutil
import uuid
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlencode, urlsplit
from urllib.request import ProxyHandler, Request, build_opener

_TIMEOUT_S = 30


class ServerError(OSError):
    """The server returned the HTTP error `status`, or with a `status` of None did not respond."""

    def __init__(self, reason: str, status: int | None = None) -> None:
        super().__init__(reason)
        self.status = status


class Client:
    def __init__(self, address: str, reader: str) -> None:
        if urlsplit(address).scheme not in ("http", "https"):
            raise ValueError("the server's address starts with http://")
        self._address, self._reader = address.rstrip("/"), reader
        self._opener = build_opener(ProxyHandler({}))  # Scans must not pass through a hospital's web proxy.

    def get(self, route: str) -> dict[str, Any]:
        return self._request_json("GET", route)

    def delete(self, route: str) -> dict[str, Any]:
        return self._request_json("DELETE", route)

    def post(self, route: str, **params: Any) -> dict[str, Any]:
        return self._request_json("POST", route, self._encode_params(params).encode(), "application/json")

    def infer(self, model: str, image: str, **params: Any) -> dict[str, Any]:
        form = urlencode({"params": self._encode_params(params)}).encode()
        route = f"/infer/{model}?{urlencode({'image': image, 'output': 'json'})}"
        return self._request_json("POST", route, form, "application/x-www-form-urlencoded")

    def save_label(self, image: str, markups: dict[str, Any], **params: Any) -> None:
        boundary = uuid.uuid4().hex
        parts = {
            'name="params"': self._encode_params(params),
            'name="label"; filename="label.json"': json.dumps(markups),
        }
        body = "".join(
            f"--{boundary}\r\nContent-Disposition: form-data; {header}\r\n\r\n{text}\r\n"
            for header, text in parts.items()
        )
        route, content_type = (
            f"/datastore/label?{urlencode({'image': image})}",
            f"multipart/form-data; boundary={boundary}",
        )
        self._request_json("PUT", route, f"{body}--{boundary}--\r\n".encode(), content_type)

    def download(self, image: str, path: Path) -> None:
        with self._open("GET", f"/datastore/image?{urlencode({'image': image})}") as response, path.open("wb") as file:
            shutil.copyfileobj(response, file)

    def _encode_params(self, params: dict[str, Any]) -> str:
        return json.dumps(params | {"client_id": self._reader})

    def _request_json(
        self, method: str, route: str, body: bytes | None = None, content_type: str = ""
    ) -> dict[str, Any]:
        with self._open(method, route, body, content_type) as response:
            return json.load(response)

    def _open(self, method: str, route: str, body: bytes | None = None, content_type: str = "") -> HTTPResponse:
        request = Request(
            self._address + route, body, {"Content-Type": content_type} if content_type else {}, method=method
        )
        try:
            return self._opener.open(request, timeout=_TIMEOUT_S)
        except HTTPError as error:
            is_json = error.headers.get_content_type() == "application/json"
            reason = json.load(error).get("detail") if is_json else None
            raise ServerError(str(reason or error), error.code) from None
        except (OSError, HTTPException) as error:
            raise ServerError(f"no answer from {self._address} ({getattr(error, 'reason', error)})") from None
