"""Starting MONAI Label's server on loopback, with FetalSono's app."""

import io
import logging
import os
import socket
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from types import ModuleType

import uvicorn
from monailabel.config import settings
from monailabel.interfaces.utils.app import app_instance

from fetalsono.label.install import write_app_directory


def serve(studies: Path, store: Path, bundles: Sequence[Path], port: int) -> None:
    """Run the server until it is interrupted. A `port` of 0 selects a free one."""
    logging.basicConfig(level=logging.WARNING, format="%(message)s")
    # Bind first, so that a port in use is reported at once. Early connections wait in the backlog.
    with socket.create_server(("127.0.0.1", port)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        store.mkdir(mode=0o700, parents=True, exist_ok=True)
        settings.MONAI_LABEL_APP_DIR, settings.MONAI_LABEL_STUDIES = (
            str(write_app_directory(store / "app")),
            str(studies),
        )
        settings.MONAI_LABEL_APP_CONF = {"store": str(store), "bundles": os.pathsep.join(map(str, bundles))}
        sys.modules["pydicom_seg"] = ModuleType("pydicom_seg")  # Imported but never used, and broken on pydicom 3.
        with redirect_stdout(io.StringIO()):  # It prints that all origins are allowed, but the middleware refuses them.
            from monailabel.app import app
        app_instance()  # Created here, so that the command can report a start-up error.
        print(f"Labels and models are kept in {store}")
        print(f"Serving at http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
        uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False)).run([listener])
