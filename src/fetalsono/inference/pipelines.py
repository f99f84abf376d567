"""The inference pipelines that a bundle's metadata can name, in the order in which they run."""

from typing import Protocol

from fetalsono.inference.bundle import Bundle
from fetalsono.inference.calipers.pipeline import run_calipers_pipeline
from fetalsono.inference.hygroma.pipeline import run_hygroma_pipeline
from fetalsono.inference.results import PaneImage, PaneResult


class Pipeline(Protocol):
    def __call__(self, bundle: Bundle, image: PaneImage, result: PaneResult) -> PaneResult:
        """Return `result` with what `bundle` finds on `image`, or unchanged if the bundle does not serve its plane."""


PIPELINES: dict[str, Pipeline] = {"calipers": run_calipers_pipeline, "hygroma": run_hygroma_pipeline}
