"""Detection of duplicate images, including resized and re-encoded copies."""

import hashlib
from collections import defaultdict

import cv2
import numpy as np

from fetalsono.label_format import Label
from fetalsono.scans.scan import to_grey

_SIDE = 48
_DUPLICATE_CORRELATION = 0.99
# Locality-sensitive hashing: images above that correlation nearly always match in all the bits of some band.
_BANDS, _BITS = 24, 24


class DuplicateIndex:
    """Only images that share a hash are compared, so the time is linear in the image count."""

    def __init__(self) -> None:
        self._directions = np.random.default_rng(0).standard_normal((_BANDS, _BITS, _SIDE**2), np.float32)
        self._exact: dict[bytes, Label] = {}
        self._descriptors: list[tuple[Label, np.ndarray]] = []
        self._buckets: dict[tuple[int, bytes], list[int]] = defaultdict(list)

    def find_or_add(self, label: Label, pixels: np.ndarray) -> Label | None:
        """Return the label of an earlier copy, or add `pixels`. Within a patient, only identical pixels match."""
        grey = np.ascontiguousarray(to_grey(pixels))
        if (first := self._exact.setdefault(hashlib.sha256(grey.data).digest(), label)) is not label:
            return first
        descriptor = _compute_descriptor(grey)
        keys = [(band, bits.tobytes()) for band, bits in enumerate(np.packbits(self._directions @ descriptor > 0, 1))]
        for index in sorted({index for key in keys for index in self._buckets.get(key, ())}):
            other, other_descriptor = self._descriptors[index]
            is_same_patient = label.patient and label.patient.casefold() == other.patient.casefold()
            if not is_same_patient and descriptor @ other_descriptor > _DUPLICATE_CORRELATION:
                return other
        for key in keys:
            self._buckets[key].append(len(self._descriptors))
        self._descriptors.append((label, descriptor.astype(np.float16)))
        return None


def _compute_descriptor(grey: np.ndarray) -> np.ndarray:
    """A unit vector, high-pass filtered to remove the sector's shape, which all of a scanner's images share."""
    small = cv2.resize(grey.astype(np.float32), (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
    detail = (small - cv2.GaussianBlur(small, (0, 0), 2)).ravel()
    return detail / max(float(np.linalg.norm(detail)), 1e-3)
