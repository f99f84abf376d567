"""Running the core with a torch network or a MONAI inferer, as the bundles' own configs do."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from monai.inferers import SimpleInferer

from fetalsono.evaluation import evaluate
from fetalsono.inference import Measurer
from fetalsono.inference.bundle import Bundle, Runner
from fetalsono.learning.evaluator import ReadScand, ScanDataset, ScanEvaluator, SelectBestFramesd

logger = logging.getLogger(__name__)


class TorchRunner:
    """A `Runner` that applies `network` through `inferer`."""

    def __init__(self, network: torch.nn.Module, inferer: Callable | None = None) -> None:
        self.network, self.inferer = network, inferer or SimpleInferer()

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        return _run_network(self.network, self.inferer, pixels[None, None])[0]


class _OnnxNetwork(torch.nn.Module):
    """An ONNX file's `Runner` as a module, which is what an inferer takes."""

    def __init__(self, run: Runner) -> None:
        super().__init__()
        self.run = run

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return torch.stack([torch.from_numpy(self.run(image[0].contiguous().numpy())) for image in images])


def _run_network(network: torch.nn.Module, inferer: Callable, *inputs: np.ndarray) -> list[np.ndarray]:
    device = next((parameter.device for parameter in network.parameters()), "cpu")
    first, *others = (torch.from_numpy(array).to(device) for array in inputs)
    with torch.no_grad():
        outputs = inferer(first, network, *others)
    return [output.contiguous().cpu().numpy() for output in outputs]


def torch_measurer(
    network: torch.nn.Module,
    metadata: dict[str, Any],
    edges: torch.nn.Module | None = None,
    inferer: Callable | None = None,
) -> Measurer:
    """Return a measurer with `network` and `edges` in the role that `metadata` names, and the other shipped bundles."""
    run_edges = edges and partial(_run_network, edges.eval(), SimpleInferer())
    return Measurer.from_bundles(Bundle(metadata, TorchRunner(network.eval(), inferer), run_edges))


def onnx_measurer(root: str, metadata: dict[str, Any], inferer: Callable | None = None) -> Measurer:
    """As `torch_measurer`, with the ONNX files of the bundle directory `root`, which every other front end runs."""
    bundle = Bundle.open(root)
    return Measurer.from_bundles(replace(bundle, metadata=metadata, run=TorchRunner(_OnnxNetwork(bundle.run), inferer)))


def write_findings(measurer: Measurer, dataset_dir: str, output_dir: str, spacing: float | list[float] | None) -> None:
    """Run the default parts of `inference.json`. The configs of bundles from version 0.2.0 call this."""
    dataset = ScanDataset([{"image": dataset_dir}], ReadScand(), spacing)
    evaluator = ScanEvaluator(dataset, measurer, output_dir, SelectBestFramesd())
    evaluator.run()
    evaluator.exit_on_errors()


def write_metrics(measurer: Measurer, dataset_dir: str, output_dir: str, split: str, validation_share: float) -> None:
    """Score `split` of `dataset_dir` and write the results to `output_dir`, as `fetalsono evaluate --out` does."""
    from fetalsono.evaluation.agreement import write_agreement

    summary = evaluate(measurer, str(dataset_dir), split, validation_share)
    for source, cause in summary.unread.items():
        logger.error("%s: %s", source, cause)
    print(summary)
    summary.write(str(output_dir))
    logger.info("Wrote %s", write_agreement(summary, str(output_dir), split))
