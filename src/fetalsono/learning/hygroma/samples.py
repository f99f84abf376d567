"""The screen's samples, from `labels.jsonl` or from class directories, and the tensors that its loss takes."""

from collections.abc import Sequence

import cv2
import numpy as np
from monai.transforms import Transform

from fetalsono.anatomy import PROFILE
from fetalsono.inference import preprocessing
from fetalsono.inference.channels import Channels
from fetalsono.label_format import BORDERLINE, Label, LabelError
from fetalsono.learning.samples import (
    FIRST_TRAINING_SEED,
    Sample,
    create_distractor_samples,
    create_phantom_sample,
    create_sample,
)
from fetalsono.phantom import profile_phantom


def hygroma_samples(
    labels: Sequence[Label], phantoms: int = 0, not_profiles: int = 0, need_real_cases: bool = False
) -> list[Sample]:
    """Borderline and ungraded profiles stay out of both classes."""
    samples = []
    for label in labels:
        if label.planes == (PROFILE,) and label.nuchal_grade not in (None, BORDERLINE):
            group = "hygroma" if label.nuchal_grade else "odd_view" if label.standard is False else "normal"
            samples.append(create_sample(label, group) | {"hygroma": float(group == "hygroma")})
    if len({sample["hygroma"] for sample in samples}) < 1 + need_real_cases:
        required = "both normal profiles and hygromas" if need_real_cases else "graded first-trimester profiles"
        raise LabelError(f"this config needs {required} with split='train': check nuchal_grade")
    others = [label for label in labels if label.planes and PROFILE not in label.planes]
    non_profiles = [
        create_sample(label, "") for label in others[:: len(others) // max(not_profiles, 1) + 1][:not_profiles]
    ]
    samples += [
        sample | {"group": "not_profile", "hygroma": 0.0}
        for sample in non_profiles + create_distractor_samples(not_profiles // 4)
    ]
    return samples + [_create_random_phantom(FIRST_TRAINING_SEED + index) for index in range(phantoms)]


def _create_random_phantom(seed: int) -> Sample:
    rng = np.random.default_rng(seed)
    nt_mm = np.exp(rng.uniform(np.log(0.8), np.log(9)))
    target = 0.0 if nt_mm < 2.2 else 1.0 if nt_mm > 2.9 else None
    return create_phantom_sample(profile_phantom(seed, nt_mm, septated=nt_mm > 4.5 and rng.random() < 0.6)) | {
        "hygroma": target
    }


class HygromaTargetsd(Transform):
    """The last transform: turns a sample into the arrays that are batched for `HygromaLoss`."""

    def __init__(self, channels: Channels, standardise: bool = False, stride: int = 4) -> None:
        self.channels, self.stride = channels, stride
        self.prepare = preprocessing.standardise if standardise else preprocessing.normalise

    def __call__(self, data: Sample) -> dict[str, np.ndarray]:
        label, hygroma = data["label"], data["hygroma"]
        rows, columns = data["image"].shape[1:]
        cells = (rows // self.stride, columns // self.stride)
        masks = {
            name: cv2.resize(mask, cells[::-1], interpolation=cv2.INTER_AREA) / 255
            for name, mask in data["masks"].items()
        }
        is_profile = label.planes == (PROFILE,)
        in_view = is_profile if label.standard or not is_profile else None
        if "nt" in data["calipers"]:
            x, y = data["calipers"]["nt"][0]
            in_view = bool(0 <= x < columns and 0 <= y < rows and not data["hidden"]["nt"][0])
            if hygroma and not in_view:
                hygroma = None
        empty_mask = np.zeros(cells)
        values = {
            "score/hygroma": hygroma,
            "score/neck": in_view,
            "score/profile": is_profile,
            "score/midsagittal": is_profile
            and (data["group"] == "phantom" or label.standard if in_view is not False else None),
            "mask/translucency": masks.get("translucency") if is_profile else empty_mask,
            "mask/head": masks.get("head"),
            "map/evidence": None if hygroma is None else masks.get("translucency") if hygroma else empty_mask,
        }
        targets = {"image": self.prepare(data["image"])}
        for name in values.keys() & self.channels.names:
            placeholder = 0 if name.startswith("score/") else empty_mask
            targets[name] = np.asarray(placeholder if values[name] is None else values[name], np.float32)
            targets[f"weight/{name}"] = np.asarray(values[name] is not None, np.float32)
        return targets
