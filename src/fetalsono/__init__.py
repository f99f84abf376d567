"""Fetal ultrasound views, biometry, brain calipers, and screens of the brain and the neck."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fetalsono.api import measure

__version__ = "0.3.0"
__all__ = ["__version__", "measure"]


def __getattr__(name: str) -> Any:
    # On demand, so that `import fetalsono` loads neither numpy nor ONNX Runtime.
    if name == "measure":
        from fetalsono.api import measure

        return measure
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
