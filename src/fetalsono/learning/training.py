"""The components that a bundle's `train.json` adds to MONAI's `SupervisedTrainer`."""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import cv2
import torch
from ignite.engine import Engine, Events
from ignite.handlers import Checkpoint, DiskSaver
from ignite.metrics import Average
from monai.inferers import Inferer
from monai.transforms import Compose
from torch import distributed

from fetalsono.learning.samples import GroupSampler

logger = logging.getLogger(__name__)

_LOSS_METRIC = "train/loss"


def rank() -> int:
    """Return this process's rank under `torchrun`. Only rank 0 writes files."""
    return distributed.get_rank() if distributed.is_initialized() else 0


def initialise(
    network: torch.nn.Module, device: torch.device, weights: str | None = None, imagenet: str | None = None
) -> torch.nn.Module:
    """Move `network` to `device`, after loading the checkpoint `weights`, or else the Hugging Face trunk `imagenet`."""
    if weights:
        network.load_state_dict(torch.load(weights, map_location="cpu", weights_only=True))
    elif imagenet:
        network.trunk.load_imagenet(imagenet)  # type: ignore[union-attr, operator]
    return network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def prepare_batch(
    batch: Mapping[str, torch.Tensor], device: torch.device, non_blocking: bool = False
) -> tuple[torch.Tensor, dict[str, torch.Tensor]]:
    """Return the images, and the whole batch as the loss's target, because each image has its own label weights."""
    on_device = {key: value.to(device, non_blocking=non_blocking) for key, value in batch.items()}
    return on_device["image"], on_device


class Bfloat16Inferer(Inferer):
    """Runs the network in bfloat16 where the hardware has it, which on a CPU doubles the speed."""

    def __call__(self, inputs: torch.Tensor, network: Callable[..., torch.Tensor], *args: Any, **kwargs: Any) -> Any:
        if inputs.is_cuda:
            is_supported = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            is_supported = torch.cpu._is_avx512_bf16_supported()
        with torch.autocast(inputs.device.type, torch.bfloat16, enabled=is_supported):
            return network(inputs, *args)


class Epochs:
    """A handler that seeds and logs each epoch, saves `parts` to the file `checkpoint`, and resumes from that file.

    It resumes only a run with the same `fingerprint`. `title` begins each log line.
    """

    def __init__(
        self,
        checkpoint: str,
        fingerprint: str,
        parts: Mapping[str, Any],
        sampler: GroupSampler,
        transform: Compose,
        title: str = "Epoch",
    ) -> None:
        self.checkpoint, self.parts, self.sampler, self.transform = Path(checkpoint), parts, sampler, transform
        self.fingerprint, self.title = fingerprint, title

    def attach(self, engine: Engine) -> None:
        # On images this small, OpenCV's threads only compete with torch's.
        cv2.setNumThreads(0)
        self.run_identity = [self.fingerprint, engine.state.epoch_length]
        objects = {**self.parts, "trainer": engine}
        Average(lambda output: output["loss"].item()).attach(engine, _LOSS_METRIC)
        engine.add_event_handler(Events.STARTED, self._resume_run, objects)
        engine.add_event_handler(Events.EPOCH_STARTED, self._seed_epoch)
        engine.add_event_handler(Events.ITERATION_COMPLETED, _check_loss)
        engine.add_event_handler(Events.EPOCH_COMPLETED, Checkpoint(objects, self._write_checkpoint))
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._log_epoch)

    def _resume_run(self, engine: Engine, objects: Mapping[str, Any]) -> None:
        if not self.checkpoint.exists():
            return
        state = torch.load(self.checkpoint, map_location="cpu", weights_only=True)
        if state["run"] != self.run_identity:
            raise ValueError(f"{self.checkpoint} is from a run with other options or labels: choose a new --output_dir")
        if "trainer" not in state:  # Written by version 0.2.0.
            state["trainer"] = engine.state_dict() | {"iteration": state["iteration"]}
        Checkpoint.load_objects(objects, state)
        logger.info("Resuming after %s %d", self.title.lower(), engine.state.epoch)

    def _seed_epoch(self, engine: Engine) -> None:
        self.sampler.epoch = engine.state.epoch
        seed = (100_003 * self.sampler.seed + engine.state.epoch + 1_000_000_007 * rank()) % 2**32
        self.transform.set_random_state(seed)
        torch.manual_seed(seed)

    def _write_checkpoint(self, state: dict[str, Any], *_: object) -> None:
        # Given the `DiskSaver` itself, `Checkpoint` would delete the previous file before writing the next one.
        DiskSaver(self.checkpoint.parent, require_empty=False)(state | {"run": self.run_identity}, self.checkpoint.name)

    def _log_epoch(self, engine: Engine) -> None:
        state = engine.state
        if rank() == 0:
            rate = self.sampler.epoch_size / (state.times[Events.EPOCH_COMPLETED.name] or float("nan"))
            message = "%s %d of %d: loss %.3f, %.0f images a second"
            logger.info(message, self.title, state.epoch, state.max_epochs, state.metrics[_LOSS_METRIC], rate)


def _check_loss(engine: Engine) -> None:
    """Raise an error where ignite's `TerminateOnNan` would end the engine normally, and the weights be exported."""
    if not engine.state.output["loss"].isfinite():  # type: ignore[index]
        raise FloatingPointError("the loss is not finite: start again with a lower --learning_rate")
