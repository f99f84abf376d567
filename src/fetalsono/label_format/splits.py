"""Assignment of patients to splits."""

import hashlib
import zlib
from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fetalsono.label_format.label import Label

_TRAIN_SUBSPLITS = ("fit", "validation")


def parse_split_name(text: str) -> str:
    """Return `text` in lower case. Raises `ValueError` for a name that `select_split` reserves."""
    if (name := text.lower()) in (*_TRAIN_SUBSPLITS, "all"):
        raise ValueError(f"a split cannot be called {text!r}: use train, out of which validation is taken, or test")
    return name


def select_split(labels: Iterable["Label"], split: str, validation_share: float = 0.1) -> list["Label"]:
    """The labels of `split`. `fit` and `validation` divide `train` by a hash of the patient, so they are stable."""
    if split not in _TRAIN_SUBSPLITS:
        return [label for label in labels if split in ("all", label.split)]
    return [
        label
        for label in labels
        if label.split == "train"
        and (compute_validation_bucket(label.patient) < 1000 * validation_share) == (split == "validation")
    ]


def compute_validation_bucket(patient: str) -> int:
    """Return a number from 0 to 999. The patients in the lowest buckets form `validation`."""
    return zlib.crc32(patient.encode()) % 1000


def assign_split(patient: str, test_share: float) -> str:
    """Return `test` or `train`. The hash differs from `compute_validation_bucket`'s, or `validation` would be empty."""
    uniform = int.from_bytes(hashlib.sha256(patient.casefold().encode(errors="replace")).digest()[:4]) / 2**32
    return "test" if uniform < test_share else "train"


def find_leaked_patients(labels: Iterable["Label"]) -> list[list["Label"]]:
    """For each patient in several splits, ignoring letter case, return their first label in each split."""
    first_labels: dict[str, dict[str, Label]] = defaultdict(dict)
    for label in labels:
        first_labels[label.patient.casefold()].setdefault(label.split, label)
    return [list(by_split.values()) for by_split in first_labels.values() if len(by_split) > 1]
