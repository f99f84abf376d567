"""Random flips, rotations, zooms, shears and shifts, as one matrix."""

from dataclasses import dataclass

import numpy as np

from fetalsono.geometry import rotation, scaling, translation
from fetalsono.inference.preprocessing import Size, compute_centre_affine


@dataclass(frozen=True)
class Pose:
    """Ranges for a random affine map about the centre of an input. `shift` is a fraction of its width and height."""

    degrees: float = 0
    zoom: tuple[float, float] = (1, 1)
    shift: tuple[float, float] = (0, 0)
    shear: float = 0
    squash: float = 0
    mirror: float = 0.5
    upside_down: float = 0
    any_angle: float = 0
    """The probability of a rotation by any angle, instead of by at most `degrees`."""

    def draw(self, random: np.random.RandomState, size: Size) -> np.ndarray:
        degrees = 180 if random.rand() < self.any_angle else self.degrees
        zoom, squash = random.uniform(*self.zoom), np.exp(random.uniform(-self.squash, self.squash))
        flips = np.where(random.rand(2) < (self.mirror, self.upside_down), -1, 1)
        shear = np.eye(3)
        shear[0, 1] = random.uniform(-self.shear, self.shear)
        return (
            compute_centre_affine(size)
            @ translation(*random.uniform(-1, 1, 2) * self.shift * size[::-1])
            @ rotation(np.radians(random.uniform(-degrees, degrees)))
            @ shear
            @ scaling(*flips * zoom * (squash, 1 / squash))
            @ np.linalg.inv(compute_centre_affine(size))
        )
