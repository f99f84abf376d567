"""Writing a trained network as a complete bundle."""

import copy
import hashlib
import io
import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch

from fetalsono.export.atomic import write_atomically
from fetalsono.inference.bundle import CHECKPOINT_HASH, input_size
from fetalsono.learning.graphs import export_edge_graph, export_main_graph


def write_bundle(
    network: torch.nn.Module,
    metadata: dict[str, Any],
    template: str,
    destination: str,
    edges: torch.nn.Module | None = None,
    calibration_inputs: Sequence[np.ndarray] = (),
    keep_ranges: bool = False,
) -> Path:
    """Write the networks and `metadata` to `destination`, with the configs, licence and any packed code of `template`.

    With `calibration_inputs`, the ONNX file of `network` is quantised to 8 bits. With `keep_ranges`, it keeps the
    activation ranges of the file in `template`: those of one site's scans would shift every other output.
    """
    bundle_directory = Path(str(destination))
    if bundle_directory.resolve() != Path(template).resolve():
        shutil.copytree(Path(template, "configs"), bundle_directory / "configs", dirs_exist_ok=True)
        shutil.copyfile(Path(template, "LICENSE"), bundle_directory / "LICENSE")
        if (package_directory := Path(template, "fetalsono")).is_dir():
            shutil.copytree(
                package_directory,
                bundle_directory / package_directory.name,
                dirs_exist_ok=True,
                ignore=shutil.ignore_patterns("__pycache__"),
            )
    checkpoint, network = _round_to_half_precision(network)
    ranges_path = Path(template, "models", "model.onnx") if keep_ranges else None
    graph = export_main_graph(network, input_size(metadata), calibration_inputs, ranges_path)
    files = _serialize_model("model", checkpoint, graph)
    digest = hashlib.sha256(checkpoint)
    if edges is not None:
        checkpoint, edges = _round_to_half_precision(edges)
        files |= _serialize_model("edges", checkpoint, export_edge_graph(edges))
        digest.update(checkpoint)
    # Findings quote the version, and a site's own weights must not be mistaken for the shipped ones.
    metadata = metadata | {"version": f"{metadata['version'].partition('+')[0]}+{digest.hexdigest()[:8]}"}
    files["configs/metadata.json"] = (json.dumps(metadata, indent=2) + "\n").encode()
    for name, content in files.items():
        (bundle_directory / name).parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(bundle_directory / name) as temporary_path:
            temporary_path.write_bytes(content)
    return bundle_directory


def _round_to_half_precision(network: torch.nn.Module) -> tuple[bytes, torch.nn.Module]:
    """Return the checkpoint's bytes, and a copy of `network` with the rounded weights."""
    network = copy.deepcopy(network).cpu().half().eval()
    if not all(tensor.isfinite().all() for tensor in network.state_dict().values()):
        raise OverflowError("the weights do not fit half precision: train again with a lower --learning_rate")
    checkpoint = io.BytesIO()
    torch.save({name: tensor.contiguous() for name, tensor in network.state_dict().items()}, checkpoint)
    return checkpoint.getvalue(), network.float()


def _serialize_model(name: str, checkpoint: bytes, graph: onnx.ModelProto) -> dict[str, bytes]:
    onnx.helper.set_model_props(graph, {CHECKPOINT_HASH: hashlib.sha256(checkpoint).hexdigest()})
    return {f"models/{name}.pt": checkpoint, f"models/{name}.onnx": graph.SerializeToString()}


def with_network(
    metadata: dict[str, Any], channels: list[str], size: list[int], stride: int, **settings: Any
) -> dict[str, Any]:
    """Return a copy of `metadata` with another network's output `channels`, input `size`, `stride` and `settings`."""
    metadata = copy.deepcopy(metadata)
    formats = metadata["network_data_format"]
    formats["inputs"]["image"]["spatial_shape"] = size
    formats["outputs"]["pred"] |= {
        "num_channels": len(channels),
        "spatial_shape": [length // stride for length in size],
        "channel_def": {str(index): name for index, name in enumerate(channels)},
    }
    metadata["fetalsono"] |= settings
    return metadata
