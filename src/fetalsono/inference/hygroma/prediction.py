"""Screening a first-trimester profile: a score, whether the neck is in view, a heat map and the `nt` calipers."""

from dataclasses import dataclass

import numpy as np

from fetalsono.findings import HeatMap
from fetalsono.geometry import Spacing
from fetalsono.inference import preprocessing
from fetalsono.inference.bundle import Bundle
from fetalsono.inference.decoding import compute_cells_to_source, sigmoid
from fetalsono.inference.hygroma.cleaning import inpaint_colour, wipe_marks
from fetalsono.inference.hygroma.translucency import place_nt
from fetalsono.inference.results import Placement


@dataclass(frozen=True)
class NeckPrediction:
    """The network's answer for one pane, in its pixels, before any threshold."""

    scores: dict[str, float]
    """Probabilities: `hygroma`, and where the bundle has them `neck` (in view), `midsagittal` and `profile`."""
    heat_map: HeatMap
    nt: Placement | None
    translucency: np.ndarray | None = None
    head: np.ndarray | None = None
    """These two are logits, on the heat map's cells."""


def predict_neck(bundle: Bundle, pixels: np.ndarray, spacing_mm: Spacing | None) -> NeckPrediction:
    channels, size = bundle.channels, bundle.size
    if bundle.settings["preparation"] == "paper":
        grey, source_to_input = (
            inpaint_colour(pixels),
            preprocessing.compute_stretch_affine(pixels.shape, size, bundle.settings["border"]),
        )
        maps = bundle.run(preprocessing.standardise(preprocessing.resample(grey, source_to_input, size)))
    else:
        grey = wipe_marks(pixels)
        source_to_input = preprocessing.compute_full_image_affine(grey, spacing_mm, size)
        maps = bundle.run(preprocessing.normalise(preprocessing.resample(grey, source_to_input, size)))
    probabilities = sigmoid(maps[:, 0, 0].astype(float))
    scores = {name: float(probabilities[index]) for name, index in channels.get_indices("score").items()}
    to_source, cam = compute_cells_to_source(maps, source_to_input, size), maps[channels["map/gradcam"]]
    # Grad-CAM has no scale of its own. Fading it with the score keeps a normal neck from glowing.
    strength = min(scores["hygroma"] / bundle.settings["thresholds"]["hygroma"], 1)
    heat_map = HeatMap(cam * np.float32(strength / max(cam.max(), 1e-12)), to_source)
    masks = {name: maps[index] for name, index in channels.get_indices("mask").items()}
    nt = place_nt(masks["translucency"], to_source, grey, spacing_mm) if masks else None
    return NeckPrediction(scores, heat_map, nt, **masks)
