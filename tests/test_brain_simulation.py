"""Simulated excess fluid, its controls, and the targets that they give."""

import numpy as np
import pytest

from fetalsono.geometry import distance
from fetalsono.learning.brain import RandBrainFluidd
from fetalsono.learning.brain.simulation import ANOMALIES, CONTROLS
from fetalsono.learning.calipers import RandMagnifyd
from fetalsono.learning.samples import LoadScand, create_phantom_sample
from fetalsono.phantom import head_phantom


@pytest.fixture(scope="module")
def head():
    sample = LoadScand()(create_phantom_sample(head_phantom("transventricular", 1)))
    return sample | {"group": "transventricular", "framing": sample["head"]}


def simulate(head, kind, seed, **options):
    return RandBrainFluidd({kind: 1}, prob=1, **{"assume_normal": True} | options).set_random_state(seed)(head)


@pytest.mark.parametrize("kind", ANOMALIES)
def test_an_anomaly_is_a_positive_with_dark_fluid_inside_the_skull(head, kind):
    for seed in range(6):
        edited = simulate(head, kind, seed)
        is_fluid, grey = edited["masks"]["fluid"] > 200, edited["image"][0]
        radius_map = edited["framing"].compute_radius_map(grey.shape)
        assert edited["excess_fluid"] == 1
        assert is_fluid.sum() > 100
        assert radius_map[is_fluid].max() < 1
        assert np.percentile(grey[is_fluid], 20) < np.percentile(head["image"][0][180:300, 240:400], 40)


@pytest.mark.parametrize("kind", CONTROLS)
def test_a_control_is_a_negative_only_on_a_head_known_to_be_normal(head, kind):
    edited = simulate(head, kind, 0)
    assert (edited["excess_fluid"], edited["masks"]) == (0, {})
    assert simulate(head, kind, 0, assume_normal=False)["excess_fluid"] is None


@pytest.mark.parametrize("seed", range(8))
def test_the_calipers_of_a_dilated_atrium_lie_on_the_edges_of_its_fluid(head, seed):
    edited = simulate(head, "ventriculomegaly", seed)
    ends, mask = edited["calipers"]["aw"], edited["masks"]["fluid"]
    assert distance(ends, edited["spacing_mm"]) >= 10
    columns, rows = np.rint(ends[0] + np.outer([0.12, 0.88, 1.14], ends[1] - ends[0])).astype(int).T
    assert (mask[rows, columns] > 128).tolist() == [True, True, False]


def test_the_same_seed_gives_the_same_image_and_the_input_is_unchanged(head):
    original = head["image"].copy()
    first, second, third = (simulate(head, "cyst", seed)["image"] for seed in (1, 1, 2))
    assert np.array_equal(first, second)
    assert not np.array_equal(first, third)
    assert np.array_equal(head["image"], original)


def test_an_unknown_kind_is_refused():
    with pytest.raises(ValueError, match="'cist'"):
        RandBrainFluidd({"cist": 1})


@pytest.mark.parametrize("seed", range(5))
def test_a_magnified_view_keeps_each_caliper_on_its_pixel(head, seed):
    indexed = head | {"image": np.arange(480 * 640).reshape(1, 480, 640)}
    cropped = RandMagnifyd(prob=1).set_random_state(seed)(indexed)
    (x, y), (source_x, source_y) = (np.rint(one["calipers"]["aw"].mean(0)).astype(int) for one in (cropped, indexed))
    assert cropped["image"].size < indexed["image"].size / 2
    assert cropped["image"][0, y, x] == indexed["image"][0, source_y, source_x]
