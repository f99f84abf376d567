"""A progress bar for a long pass over images, shown only in a terminal."""

from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")


def track_progress(images: Iterable[T]) -> Iterable[T]:
    from tqdm import tqdm

    return tqdm(images, unit="image", delay=1, leave=False, disable=None)
