"""From a torch network to the ONNX graph that measuring runs."""

import io
import logging
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from monai.data import DataLoader
from onnxruntime import quantization

from fetalsono.inference.calipers.strips import END_COLUMNS, RIM_COLUMNS, ROWS


def typical_views(loader: DataLoader, count: int = 64) -> list[np.ndarray]:
    """Return `count` inputs from `loader`, to calibrate the quantisation. A short epoch is drawn again."""
    return list(
        islice((image[None].numpy() for _ in range(count) for batch in loader for image in batch["image"]), count)
    )


def export_main_graph(
    network: torch.nn.Module,
    size: tuple[int, int],
    calibration_inputs: Sequence[np.ndarray] = (),
    ranges_path: Path | None = None,
) -> onnx.ModelProto:
    """With `calibration_inputs`, the graph is quantised to 8 bits. Without, it computes what torch does."""
    graph = _export_graph(
        network, {"image": torch.zeros(1, 1, *size)}, ["pred"], do_constant_folding=bool(calibration_inputs)
    )
    return (
        _quantise_graph(graph, calibration_inputs, ranges_path)
        if calibration_inputs
        else _store_in_half_precision(graph)
    )


def export_edge_graph(network: torch.nn.Module) -> onnx.ModelProto:
    inputs = {
        "ends": torch.zeros(2, 2, ROWS, END_COLUMNS),
        "kinds": torch.zeros(2, dtype=torch.int64),
        "rims": torch.zeros(2, 2, ROWS, RIM_COLUMNS),
    }
    dynamic_axes = {"ends": {0: "ends"}, "kinds": {0: "ends"}, "rims": {0: "rims"}}
    return _export_graph(network, inputs, ["end_logits", "rim_rows"], dynamic_axes=dynamic_axes)


def _export_graph(
    network: torch.nn.Module, inputs: Mapping[str, torch.Tensor], outputs: list[str], **options: Any
) -> onnx.ModelProto:
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        names = {"input_names": list(inputs), "output_names": outputs}
        torch.onnx.export(network, tuple(inputs.values()), buffer, dynamo=False, **names | options)  # type: ignore[arg-type]
    return onnx.load_from_string(buffer.getvalue())


def _store_in_half_precision(graph: onnx.ModelProto) -> onnx.ModelProto:
    """The weights are widened on loading. Folding the batch norms first would have rounded them a second time."""
    for tensor in graph.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT:
            name, weights = tensor.name, onnx.numpy_helper.to_array(tensor)
            tensor.CopyFrom(onnx.numpy_helper.from_array(weights.astype(np.float16), f"{name}.half"))
            graph.graph.node.insert(0, onnx.helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT))
    return graph


class _CalibrationReader(quantization.CalibrationDataReader):
    def __init__(self, images: Sequence[np.ndarray]) -> None:
        self.feeds = ({"image": image} for image in images)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.feeds, None)


def _read_activation_ranges(path: Path) -> dict[str, list[dict[str, np.ndarray]]]:
    """Return the scale and zero point of each quantised activation of the ONNX file at `path`."""
    graph = onnx.load(path).graph
    values = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    inputs = (node.input for node in graph.node if node.op_type == "QuantizeLinear")
    return {
        name: [{"scale": values[scale], "zero_point": values[zero_point]}]
        for name, scale, zero_point in inputs
        if scale == f"{name}_scale"
    }


def _quantise_graph(
    graph: onnx.ModelProto, calibration_inputs: Sequence[np.ndarray], ranges_path: Path | None
) -> onnx.ModelProto:
    """The last layers stay in float32, because 256 levels are too few for logits."""
    trunk_nodes = [node.name for node in graph.graph.node if node.name.startswith(("/trunk/", "/pyramid/"))]
    ranges = _read_activation_ranges(ranges_path) if ranges_path else {}
    tensor_names = {name for node in graph.graph.node for name in node.input}
    # The quantiser logs advice to pre-process the graph, which folding the batch norms has already done.
    with tempfile.TemporaryDirectory() as directory, _silence_root_logger():
        quantization.quantize_static(
            graph,
            path := Path(directory, "model.onnx"),
            _CalibrationReader(calibration_inputs),
            activation_type=quantization.QuantType.QUInt8,
            nodes_to_quantize=trunk_nodes,
            per_channel=True,
            # Weights of 7 bits, or sums would saturate on processors without VNNI.
            reduce_range=True,
            extra_options={"TensorQuantOverrides": {name: one for name, one in ranges.items() if name in tensor_names}},
        )
        return onnx.load(path)


@contextmanager
def _silence_root_logger() -> Iterator[None]:
    logging.root.addFilter(is_error := lambda record: record.levelno >= logging.ERROR)
    try:
        yield
    finally:
        logging.root.removeFilter(is_error)
