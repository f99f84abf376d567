"""Cleaning as MONAI transforms. They take (channels, rows, columns) from 0 to 255, and give one grey channel."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np
from monai.config import NdarrayOrTensor
from monai.transforms import MapTransform, Transform
from monai.utils import convert_to_dst_type, convert_to_numpy

from fetalsono.inference.hygroma.cleaning import inpaint_colour, wipe_marks


def _apply_cleaning(img: NdarrayOrTensor, clean: Callable[[np.ndarray], np.ndarray]) -> NdarrayOrTensor:
    channels = convert_to_numpy(img).astype(np.uint8)
    pixels = channels[0] if len(channels) == 1 else np.ascontiguousarray(np.moveaxis(channels, 0, 2))
    return convert_to_dst_type(clean(pixels)[None], img)[0]


class WipeMarks(Transform):
    """Removes calipers and text of any colour, white too, from a scan of any tint."""

    def __call__(self, img: NdarrayOrTensor) -> NdarrayOrTensor:
        return _apply_cleaning(img, wipe_marks)


class InpaintColour(Transform):
    """Walker et al.'s cleaning: an HSV mask, dilated by 5 x 5, and Navier-Stokes inpainting."""

    def __call__(self, img: NdarrayOrTensor) -> NdarrayOrTensor:
        return _apply_cleaning(img, inpaint_colour)


class WipeMarksd(MapTransform):
    transform: Transform = WipeMarks()

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        return {**data, **{key: self.transform(data[key]) for key in self.key_iterator(data)}}


class InpaintColourd(WipeMarksd):
    transform = InpaintColour()
