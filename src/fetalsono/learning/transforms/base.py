"""The base classes of the random image transforms."""

from collections.abc import Hashable, Mapping
from typing import Any, ClassVar, Self

import numpy as np
from monai.config import KeysCollection, NdarrayOrTensor
from monai.transforms import MapTransform, RandomizableTransform
from monai.utils import TransformBackends, convert_to_dst_type, convert_to_numpy


class RandEffect(RandomizableTransform):
    """A random effect on a 2D image of shape (channels, rows, columns), the same on every channel."""

    backend: ClassVar = [TransformBackends.NUMPY]  # type: ignore[misc]

    def randomize(self, data: Any = None) -> None:
        super().randomize(None)
        self._seed = self.R.randint(2**31)

    def apply(self, channel: np.ndarray, rng: np.random.Generator, **hints: Any) -> np.ndarray:
        """The effect on one channel, which must not be changed in place."""
        raise NotImplementedError

    def __call__(self, img: NdarrayOrTensor, randomize: bool = True, **hints: Any) -> NdarrayOrTensor:  # type: ignore[override]
        if img.ndim != 3:
            raise ValueError(f"{type(self).__name__} takes (channels, rows, columns), not shape {tuple(img.shape)}")
        if randomize:
            self.randomize()
        if not self._do_transform:
            return img
        channels = np.ascontiguousarray(convert_to_numpy(img), np.float32)
        result = np.stack([self.apply(channel, np.random.default_rng(self._seed), **hints) for channel in channels])
        if isinstance(img, np.ndarray) and img.dtype == np.uint8:
            return (result + 0.5).clip(0, 255).astype(np.uint8)
        return convert_to_dst_type(result, img, safe=True)[0]


class RandEffectd(RandomizableTransform, MapTransform):
    """The dictionary form of `effect_type`, whose options it takes. Every key gets the same draw."""

    effect_type: type[RandEffect]

    def __init__(self, keys: KeysCollection, allow_missing_keys: bool = False, **options: Any) -> None:
        MapTransform.__init__(self, keys, allow_missing_keys)
        RandomizableTransform.__init__(self)
        self.effect = self.effect_type(**options)

    def set_random_state(self, seed: int | None = None, state: np.random.RandomState | None = None) -> Self:
        self.effect.set_random_state(seed, state)
        return self

    def get_hints(self, data: Mapping[Hashable, Any]) -> dict[str, Any]:
        """Return the keyword arguments that `effect` takes from the rest of the sample `data`."""
        return {}

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        self.effect.randomize()
        changed = {key: self.effect(data[key], False, **self.get_hints(data)) for key in self.key_iterator(data)}
        return {**data, **changed}
