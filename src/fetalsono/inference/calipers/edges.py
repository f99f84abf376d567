"""Edge refinement: moving each caliper and the skull's outline onto its edge, at the scan's full resolution."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fetalsono.anatomy import HEAD_REGION, STRUCTURES, get_outline_measurements
from fetalsono.geometry import Ellipse, transform_points
from fetalsono.inference.calipers.strips import (
    END_COLUMNS,
    RIM_COLUMNS,
    RIM_STRIDE,
    ROWS,
    Strip,
    make_strip_input,
    sample_strips,
)
from fetalsono.inference.decoding import softmax
from fetalsono.inference.preprocessing import compute_square_pixel_affine
from fetalsono.inference.results import PaneImage

EdgeRunner = Callable[[np.ndarray, np.ndarray, np.ndarray], Sequence[np.ndarray]]
"""Strips across ends, their kinds, and strips round skulls in; the ends' logits and the skulls' offsets in rows out."""

END_ROW_OFFSETS = np.arange(0.5, ROWS, 2, dtype=np.float32) - (ROWS - 1) / 2
"""The rows that the network chooses between for a caliper's end, counted outwards from a strip's middle."""


@dataclass(frozen=True)
class Edges:
    calipers: dict[str, np.ndarray]
    outline: Ellipse
    uncertainties_px: dict[str, float]
    """By measurement. A length's error grows in proportion, by a factor that is found on held-out patients."""


def get_end_kinds(calipers: Sequence[str], name: str) -> list[int]:
    """The embedding index of each end of `name` among a bundle's `calipers`. A symmetric pair shares one."""
    first = 2 * calipers.index(name)
    return [first, first + bool(STRUCTURES[name].ends)]


def compute_outward_directions(ends: np.ndarray, skull: Ellipse) -> np.ndarray:
    """A unit vector for each end, away from the other. Nearly coincident ends follow the skull's radius."""
    radial = ends.mean(0) - skull.centre
    span = ends[1] - ends[0] + radial / (np.linalg.norm(radial) + 1e-9) * _compute_min_span(ends, skull)
    return np.outer([-1, 1], span / (np.linalg.norm(span) + 1e-9))


def _compute_min_span(ends: np.ndarray, skull: Ellipse) -> float:
    return max(0.08 * skull.radius - float(np.linalg.norm(ends[1] - ends[0])), 0)


def stack_strips(strips: Sequence[np.ndarray], columns: int) -> np.ndarray:
    """One batch, even of no strips."""
    return np.reshape(np.array(strips, np.float32), (-1, 2, ROWS, columns))


def refine_edges(
    run: EdgeRunner,
    names: Sequence[str],
    image: PaneImage,
    calipers_px: Mapping[str, np.ndarray],
    skull_px: Ellipse,
    with_skull: bool,
) -> Edges:
    """`names` are all of the bundle's calipers. Each strip is also run mirrored, and the two outputs averaged."""
    square = compute_square_pixel_affine(image.spacing_mm)
    to_source, skull = np.linalg.inv(square), skull_px.transformed(square)
    ends = transform_points(square, np.reshape(list(calipers_px.values()), (-1, 2, 2)))
    outwards = np.reshape([compute_outward_directions(pair, skull) for pair in ends], (-1, 2))
    strips = [Strip.across_end(*end, skull.radius) for end in zip(ends.reshape(-1, 2), outwards, strict=True)]
    rims = [Strip.round_skull(skull)] * with_skull
    inputs = [
        make_strip_input(*pair)
        for pair in zip(sample_strips(image.grey, square, strips + rims), strips + rims, strict=True)
    ]
    batches = stack_strips(inputs[: len(strips)], END_COLUMNS), stack_strips(inputs[len(strips) :], RIM_COLUMNS)
    end_batch, rim_batch = (np.concatenate([batch, batch[..., ::-1]]) for batch in batches)
    kinds = np.array([kind for name in calipers_px for kind in get_end_kinds(names, name)] * 2, np.int64)
    logits, offsets = run(end_batch, kinds, rim_batch)

    calipers, uncertainties_px = {}, {}
    if strips:
        probabilities = np.reshape([*map(softmax, logits)], (2, len(strips), -1)).mean(0)
        rows, row_px = probabilities @ END_ROW_OFFSETS, strips[0].row_px
        variances = (probabilities @ END_ROW_OFFSETS**2 - rows**2).reshape(-1, 2).sum(1)
        refined = transform_points(to_source, ends + (outwards * rows[:, None] * row_px).reshape(-1, 2, 2))
        calipers = dict(zip(calipers_px, refined, strict=True))
        uncertainties_px = dict(zip(calipers_px, (np.sqrt(variances) * row_px).tolist(), strict=True))
    if with_skull:
        middles, normals = rims[0].rays(RIM_STRIDE)
        both = np.array([offsets[0], offsets[1, ::-1]]) * rims[0].row_px
        outlines = (middles + normals * both[..., None]).reshape(-1, 2)
        found = Ellipse.fit(outlines)
        # Where the bone is unclear, the two predictions deviate from each other and from any ellipse.
        scatter_px = found.radius * float(np.sqrt(np.mean((found.compute_relative_radius(outlines) - 1) ** 2)))
        uncertainties_px |= dict.fromkeys(get_outline_measurements(HEAD_REGION), scatter_px)
        skull_px = found.transformed(to_source)
    return Edges(calipers, skull_px, uncertainties_px)
