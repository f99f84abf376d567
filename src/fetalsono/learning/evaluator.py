"""The dataset, transforms and evaluator of a bundle's `inference.json`. Each wraps a step of `fetalsono measure`.

An item is a dictionary. Its `image` is a path before `ReadScand` and a `Scan` after it, and its `pred` is the list of
its findings.
"""

import atexit
import gc
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ignite.engine import Engine, Events
from monai.data import Dataset
from monai.engines import Evaluator
from monai.transforms import Transform
from monai.utils import convert_to_numpy

from fetalsono.api import catch_entry_errors, create_reader
from fetalsono.exam import Survey
from fetalsono.export import OutputFolder
from fetalsono.findings import Finding
from fetalsono.inference import Measurer
from fetalsono.inference.frames import select_best_frames
from fetalsono.scans import Scan, ScanError

logger = logging.getLogger(__name__)

Item = dict[str, Any]


class ScanDataset(Dataset):
    """One item for each file that `data` names, as `{"image": file or directory}`, with the age of its exam.

    `spacing` is the pixel size in millimetres of the files that have no calibration.
    """

    def __init__(
        self, data: Sequence[Mapping[str, Any]], transform: Callable, spacing: float | Sequence[float] | None = None
    ) -> None:
        survey = Survey([Path(str(item["image"])) for item in data], check_pictures=False)
        reader, self.entries = create_reader(survey, spacing), survey.entries
        items = [
            {"image": entry.readable_source, "reader": reader, "age_days": survey.get_age(entry).days}
            for entry in survey.entries
        ]
        super().__init__(items, transform)


class ReadScand(Transform):
    """Replaces the path in `image` with its calibrated and dated `Scan`, whose frames are decoded on demand."""

    def __call__(self, data: Item) -> Item:
        return data | {"image": replace(data["reader"].read(data["image"]), age_days=data["age_days"])}


class TransformFramesd(Transform):
    """Applies the array transform `transform` to each frame of the `Scan` in `image`, when that frame is decoded.

    It takes and returns (channels, rows, columns), from 0 to 255. A change of shape would invalidate the calibration.
    """

    def __init__(self, transform: Callable) -> None:
        self.transform = transform

    def __call__(self, data: Item) -> Item:
        return data | {"image": replace(data["image"], decode_frames=partial(self._decode_frames, data["image"]))}

    def _decode_frames(self, scan: Scan, indices: Iterable[int]) -> Iterator[np.ndarray | ScanError]:
        for frame in scan.decode_frames(indices):
            yield frame if isinstance(frame, ScanError) else self._transform_frame(frame)

    def _transform_frame(self, frame: np.ndarray) -> np.ndarray:
        channels = np.moveaxis(np.atleast_3d(frame), 2, 0).astype(np.float32)
        result = convert_to_numpy(self.transform(channels))
        if result.shape != channels.shape:
            raise ScanError(f"preprocessing changed a frame's shape from {channels.shape} to {result.shape}")
        return np.moveaxis(np.rint(result).clip(0, 255), 0, 2).astype(np.uint8, order="C").reshape(frame.shape)


class SelectBestFramesd(Transform):
    """Reduces `pred` from a finding for every frame of a cine loop to the best frame for each measurement."""

    def __call__(self, data: Item) -> Item:
        return data | {"pred": select_best_frames(data["pred"])}


class ScanEvaluator(Evaluator):
    """Measures each item of `dataset`, applies `postprocessing`, and adds the findings to `output_dir`.

    An exception on one file becomes that file's finding, with an `error`. Handlers find the item in `state.output`.
    """

    def __init__(
        self,
        dataset: ScanDataset,
        measurer: Measurer,
        output_dir: str,
        postprocessing: Callable[[Item], Item] | None = None,
        val_handlers: Sequence[Any] | None = None,
        device: torch.device | str = "cpu",
    ) -> None:
        super().__init__(device, range(len(dataset)), val_handlers=val_handlers, decollate=False)
        self.dataset, self.measurer, self.postprocessing = dataset, measurer, postprocessing
        self.output_directory, self.error_count = Path(str(output_dir)), 0

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        self.error_count = 0
        with (
            OutputFolder(self.output_directory) as output,
            self.add_event_handler(Events.ITERATION_COMPLETED, partial(self._write_item, output)),
        ):
            super().run(global_epoch)
        logger.info("Wrote %s", self.output_directory / "findings.jsonl")

    def exit_on_errors(self) -> None:
        """Exit with status 1, as `fetalsono measure` does, if the last run could not read some files."""
        atexit.register(gc.freeze)  # Otherwise the final garbage collection visits every object of torch and MONAI.
        if self.error_count:
            raise SystemExit(f"Inputs that could not be read: {self.error_count}. The others were measured.")

    def _iteration(self, engine: Engine, batchdata: Any) -> Item:
        scan, findings = catch_entry_errors(self.dataset.entries[batchdata], partial(self._measure_item, batchdata))
        return {"image": scan, "pred": findings}

    def _measure_item(self, index: int) -> tuple[Scan, list[Finding]]:
        with _unwrap_transform_errors():
            item: Any = self.dataset[index]
            if not isinstance(item["image"], Scan):
                raise TypeError("preprocessing must leave a Scan in 'image': begin it with ReadScand")
            item = item | {"pred": self.measurer.measure(item["image"], all_frames=True)}
            item = self.postprocessing(item) if self.postprocessing else item
        return item["image"], item["pred"]

    def _write_item(self, output: OutputFolder) -> None:
        output.add(self.state.output["image"], self.state.output["pred"])
        for finding in self.state.output["pred"]:
            if finding.error:
                logger.error("%s: %s", finding.source, finding.error)
                self.error_count += 1


@contextmanager
def _unwrap_transform_errors() -> Iterator[None]:
    """Raise a transform's own exception, which `Compose` wraps in one `RuntimeError` for each level of nesting."""
    try:
        yield
    except RuntimeError as error:
        cause: BaseException = error
        while type(cause) is RuntimeError and cause.__cause__:
            cause = cause.__cause__
        raise cause from None
