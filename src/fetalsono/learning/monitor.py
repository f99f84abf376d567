"""Monitoring a training run: TensorBoard curves, validation scores and sample images."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ignite.engine import Engine, Events
from monai.engines import Evaluator
from monai.handlers import TensorBoardStatsHandler, ValidationHandler
from monai.networks import eval_mode
from PIL import Image

from fetalsono.evaluation import Case, Summary, measure_labelled
from fetalsono.export.atomic import write_atomically
from fetalsono.export.picture import draw_caliper_picture, encode_png
from fetalsono.label_format import Label
from fetalsono.learning.runner import torch_measurer
from fetalsono.learning.training import rank
from fetalsono.scans import read_scan

logger = logging.getLogger(__name__)

_TILE_SIZE, _COLUMN_COUNT, _ROW_COUNT = (400, 340), 4, 2
_TILE_COUNT = _COLUMN_COUNT * _ROW_COUNT


class Monitor:
    """A handler that validates on at most `max_label_count` of `labels`, after every `every` epochs and the last one.

    It also scores the brain screen on `abnormal_labels`, which reveals a run that learns only the simulation.
    """

    def __init__(
        self,
        network: torch.nn.Module,
        metadata: dict[str, Any],
        labels: Sequence[Label],
        output_dir: str,
        every: int,
        max_label_count: int = 300,
        abnormal_labels: Sequence[Label] = (),
    ) -> None:
        self.network, self.metadata, self.output_directory, self.every = network, metadata, Path(str(output_dir)), every
        self.labels, self.abnormal_labels = labels[:: len(labels) // max_label_count + 1], abnormal_labels

    def attach(self, engine: Engine) -> None:
        from torch.utils.tensorboard import SummaryWriter

        if rank():
            return
        self.writer = SummaryWriter(self.output_directory / "tensorboard")
        statistics = TensorBoardStatsHandler(self.writer, iteration_log=False)
        statistics.attach(engine)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._store_images)
        validation_event = Events.EPOCH_COMPLETED(event_filter=self._is_validation_epoch)
        engine.add_event_handler(validation_event, self._write_training_images)
        if self.labels:
            evaluator = Evaluator(
                "cpu", [self.labels], iteration_update=self._validate, val_handlers=[statistics], decollate=False
            )
            engine.add_event_handler(validation_event, ValidationHandler(self.every, evaluator))
        engine.add_event_handler(Events.COMPLETED, self.writer.close)

    def _is_validation_epoch(self, engine: Engine, epoch: int) -> bool:
        return epoch % self.every == 0 or epoch == engine.state.max_epochs

    def _store_images(self, engine: Engine) -> None:
        self.images = engine.state.batch["image"]  # type: ignore[index]

    def _write_training_images(self, engine: Engine) -> None:
        self._write_montage("training", [_convert_to_image(image) for image in self.images], engine.state.epoch)

    def _validate(self, evaluator: Engine, labels: Sequence[Label]) -> None:
        with eval_mode(self.network):
            measurer = torch_measurer(self.network, self.metadata)
            cases = [measure_labelled(measurer, label) for label in labels]
            abnormal_cases = [measure_labelled(measurer, label) for label in self.abnormal_labels]
        summary, epoch = Summary.from_cases(cases, abnormal_cases), evaluator.state.epoch
        logger.info("Validation after epoch %d: %s", epoch, summary)
        evaluator.state.metrics = {f"validation/{name}": value for name, value in _extract_metrics(summary).items()}
        self._write_montage("validation", _draw_findings(cases), epoch)

    def _write_montage(self, name: str, images: Sequence[Image.Image], epoch: int) -> None:
        montage = Image.new("RGB", (_COLUMN_COUNT * _TILE_SIZE[0], _ROW_COUNT * _TILE_SIZE[1]))
        for index, image in enumerate(images[:_TILE_COUNT]):
            image.thumbnail(_TILE_SIZE)
            montage.paste(image, (index % _COLUMN_COUNT * _TILE_SIZE[0], index // _COLUMN_COUNT * _TILE_SIZE[1]))
        self.writer.add_image(name, np.array(montage), epoch, dataformats="HWC")
        with write_atomically(self.output_directory / f"{name}_samples.png") as temporary_path:
            temporary_path.write_bytes(encode_png(montage))


def _extract_metrics(summary: Summary) -> dict[str, float]:
    metrics = {f"F1 {plane}": f1 for plane, (f1, _) in summary.plane_f1.items()}
    for name, score in summary.calipers.items():
        metrics[f"{name} answered"] = score.answered / score.n
        if score.length_mm is not None:
            metrics[f"{name} length error mm"] = score.length_mm
    return metrics | {name: score.value for name, score in (summary.screen | summary.brain_screen).items()}


def _convert_to_image(tensor: torch.Tensor) -> Image.Image:
    levels = tensor[0] - tensor.min()
    return Image.fromarray((255 * levels / levels.max().clamp(min=1e-6)).byte().cpu().numpy())


def _draw_findings(cases: Sequence[Case]) -> list[Image.Image]:
    readable = [case for case in cases if not case.finding.error]
    selected = readable[:: len(readable) // _TILE_COUNT or 1][:_TILE_COUNT]
    return [
        draw_caliper_picture(read_scan(case.label.image).frame(case.finding.frame or 0), case.finding)
        for case in selected
    ]
