"""Opening a MONAI bundle's metadata and ONNX files, without torch."""

import hashlib
import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from fetalsono.inference.calipers.edges import EdgeRunner
from fetalsono.inference.channels import Channels

CALIPERS = "fetal_brain_calipers"
HYGROMA = "fetal_cystic_hygroma"
CHECKPOINT_HASH = "checkpoint_sha256"
FORMAT = 1
# For stored bundles whose metadata has no `pipeline`.
_PIPELINES_BY_ROLE = {CALIPERS: "calipers", HYGROMA: "hygroma"}

Runner = Callable[[np.ndarray], np.ndarray]
"""One normalised input (rows, columns) in, its maps (channels, rows, columns) out."""


class BundleError(Exception):
    """A bundle that cannot be used. The message names it and the cause."""


@cache
def _get_shipped_directory() -> Path:
    """Inside the package once it is built, and at the top of a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "bundles" if (package / "bundles").is_dir() else package.parents[1] / "monai_bundles"


@cache
def list_shipped_bundles() -> dict[str, Path]:
    """Each shipped bundle's directory by its role, which is that directory's name."""
    return {
        path.parents[1].name: path.parents[1]
        for path in sorted(_get_shipped_directory().glob("*/configs/metadata.json"))
    }


def get_shipped_bundle(role: str) -> Path:
    return _get_shipped_directory() / role


def input_size(metadata: dict[str, Any]) -> tuple[int, int]:
    rows, columns = metadata["network_data_format"]["inputs"]["image"]["spatial_shape"]
    return rows, columns


def get_network_names(metadata: dict[str, Any]) -> list[str]:
    """Each has a `.pt` and an `.onnx` file of that name in the bundle's `models`."""
    return ["model", "edges"] if "edge_network" in metadata["fetalsono"] else ["model"]


def read_metadata(bundle_directory: str | Path) -> dict[str, Any]:
    path = Path(bundle_directory, "configs", "metadata.json")
    try:
        metadata = json.loads(path.read_bytes())
        role, version = metadata["fetalsono"]["role"], metadata["fetalsono"]["format"]
    except OSError as error:
        raise BundleError(
            f"{bundle_directory} is not a bundle: cannot read configs/metadata.json ({error.strerror})"
        ) from error
    except (ValueError, KeyError, TypeError) as error:
        raise BundleError(f"{path} is not the metadata of a FetalSono bundle") from error
    if not isinstance(role, str) or version != FORMAT:
        raise BundleError(f"{bundle_directory} is a {role} bundle of format {version}, which this version cannot run")
    return metadata


@dataclass(frozen=True)
class Bundle:
    metadata: dict[str, Any]
    run: Runner
    run_edges: EdgeRunner | None = None
    """The edge network, in a bundle that has one."""

    @classmethod
    def open(cls, bundle_directory: str | Path, lazy: bool = False) -> Self:
        """With `lazy`, the ONNX files are not loaded, or checked, until they are first run."""
        metadata = read_metadata(bundle_directory)
        graphs = {name: OnnxGraph(Path(bundle_directory), name) for name in get_network_names(metadata)}
        if not lazy:
            for graph in graphs.values():
                graph.session  # noqa: B018
        return cls(metadata, graphs["model"].run_image, graphs.get("edges"))

    @property
    def settings(self) -> dict[str, Any]:
        return self.metadata["fetalsono"]

    @property
    def role(self) -> str:
        return self.settings["role"]

    @property
    def pipeline(self) -> str:
        """A key of `pipelines.PIPELINES`."""
        return self.settings.get("pipeline") or _PIPELINES_BY_ROLE.get(self.role, "")

    @property
    def version(self) -> str:
        return self.metadata["version"]

    @property
    def size(self) -> tuple[int, int]:
        return input_size(self.metadata)

    @cached_property
    def channels(self) -> Channels:
        return Channels.from_metadata(self.metadata)


class OnnxGraph:
    def __init__(self, bundle_directory: Path, name: str) -> None:
        self.path = bundle_directory / "models" / f"{name}.onnx"

    def __getstate__(self) -> dict[str, Path]:
        """A session cannot be sent to a data loader's worker, which opens its own."""
        return {"path": self.path}

    @cached_property
    def session(self) -> Any:
        import onnxruntime

        graph, checkpoint = self.path, self.path.with_suffix(".pt")
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        # By default, ONNX Runtime counts the machine's cores, not the ones this process may use.
        core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        options.intra_op_num_threads = min(core_count, 4)
        # Threads that spin between runs would starve decoding, and the other bundle.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        try:
            session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        except Exception as error:
            raise BundleError(f"{graph} is missing or is not an ONNX model") from error
        if checkpoint.exists():
            with checkpoint.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
            if digest != session.get_modelmeta().custom_metadata_map.get(CHECKPOINT_HASH):
                raise BundleError(f"{graph} is stale: it was not exported from the {checkpoint.name} beside it")
        return session

    def __call__(self, *inputs: np.ndarray) -> list[np.ndarray]:
        names = (each.name for each in self.session.get_inputs())
        return self.session.run(None, dict(zip(names, inputs, strict=True)))

    def run_image(self, pixels: np.ndarray) -> np.ndarray:
        return self(pixels[None, None])[0][0]
