import numpy as np
import pytest
import torch
from monai.data import MetaTensor
from monai.transforms import Compose

from fetalsono.geometry import Ellipse, distance
from fetalsono.learning import transforms
from fetalsono.learning.calipers import RandHeadViewd, RandHideStructured, RandResizeStructured
from fetalsono.learning.hygroma import RandHygromad
from fetalsono.learning.hygroma.simulation import NORMAL_WIDTH, TARGETS, THICK_WIDTH
from fetalsono.learning.samples import LoadScand, create_phantom_sample
from fetalsono.phantom import head_phantom, profile_phantom
from fetalsono.phantom.neck import trace_neck

EFFECTS = ["Speckle", "ResolutionLoss", "MotionBlur", "AcousticShadow", "ScannerLook", "OldPrint", "BurnedInMarks"]


@pytest.fixture
def image(speckle):
    return speckle[None].astype(np.float32)


@pytest.fixture
def head():
    sample = LoadScand()(create_phantom_sample(head_phantom("transventricular")))
    return sample | {"framing": sample["head"], "group": "transventricular"}


@pytest.fixture(scope="module")
def profile():
    phantom = profile_phantom(1, nt_mm=1.2)
    (x, _), _ = phantom.points_px["nt"]
    rows = np.nonzero(phantom.masks["translucency"][:, int(x) - 70 : int(x) + 70].any(1))[0]
    thalami = phantom.points_px["nt"][0] + (-90, -110)
    neck = trace_neck(phantom.pixels, np.array([x - 70, rows[0], x + 70, rows[-1]]), thalami)
    return LoadScand()(create_phantom_sample(phantom)) | {"neck": neck}


@pytest.mark.parametrize("name", EFFECTS)
def test_an_effect_repeats_with_its_seed_and_leaves_its_input_alone(name, image):
    before = image.copy()
    first, again, other = (getattr(transforms, f"Rand{name}")(prob=1).set_random_state(s)(image) for s in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).any()
    assert (first != image).any()
    assert (image == before).all()


@pytest.mark.parametrize("name", EFFECTS)
def test_the_dictionary_form_gives_every_key_one_draw_and_keeps_meta_tensors(name, image):
    pipeline = Compose([getattr(transforms, f"Rand{name}d")(["a", "b"], prob=1)])
    data = {"a": MetaTensor(image, meta={"origin": "x"}), "b": image}
    result, again = (pipeline.set_random_state(3)(data) for _ in range(2))
    assert result["a"].meta["origin"] == "x"
    assert torch.equal(result["a"], torch.from_numpy(result["b"]))
    assert (result["b"] == again["b"]).all()


def test_speckle_is_multiplicative_with_the_papers_spread():
    flat = np.full((1, 200, 200), 50, np.float32)
    assert transforms.RandSpeckle(prob=1).set_random_state(0)(flat).std() == pytest.approx(5, rel=0.03)


def test_motion_blur_displaces_nothing():
    dot = np.zeros((1, 101, 101), np.float32)
    dot[0, 50, 50] = 1
    blurred = transforms.RandMotionBlur(prob=1).set_random_state(0)(dot)[0]
    assert (np.indices(blurred.shape) * blurred).sum((1, 2)) == pytest.approx([50, 50], abs=1e-3)


def test_shadows_fall_from_the_ends_of_the_skull():
    data = {"image": np.ones((1, 320, 576), np.float32), "head": Ellipse((288, 120), (150, 100), 0)}
    shaded = transforms.RandAcousticShadowd("image", head_key="head", prob=1).set_random_state(0)(data)["image"][0]
    assert max(shaded[150, 128], shaded[150, 448]) < 0.6
    assert min(shaded[150, 288], shaded[60, 138]) > 0.99


@pytest.mark.parametrize("seed", range(6))
def test_any_pose_carries_the_points_along_with_the_pixels(head, seed):
    y, x = np.indices(head["image"].shape[1:])
    point = head["calipers"]["aw"][0]
    head["image"] = (255 * np.exp(-((x - point[0]) ** 2 + (y - point[1]) ** 2) / 50)).astype(np.uint8)[None]
    pose = transforms.Pose(degrees=180, zoom=(0.7, 1.1), shift=(0.05, 0.05), shear=0.3, squash=0.1, upside_down=0.5)
    resampled = RandHeadViewd((192, 288), (0.88, 0.72), pose, pose, prob=1).set_random_state(seed)(head)
    centre = (np.indices((192, 288))[::-1] * resampled["image"]).sum((1, 2)) / resampled["image"].sum()
    assert centre == pytest.approx(resampled["calipers"]["aw"][0], abs=0.1)


def test_a_ventricle_grows_inside_a_head_of_unchanged_size(head):
    grown = RandResizeStructured({"aw": (2, 2)}, sham=0, prob=1).set_random_state(0)(head)
    ends = grown["calipers"]["aw"]
    assert distance(ends) == pytest.approx(2 * distance(head["calipers"]["aw"]), rel=0.05)
    columns, rows = np.rint(np.linspace(*ends, 11)[2:-2]).astype(int).T
    assert grown["image"][0, rows, columns].min() > 100  # The choroid, which is stretched with the ventricle.
    outside = head["head"].compute_relative_radius(np.dstack(np.indices(head["image"].shape[1:])[::-1])) >= 1
    assert (grown["image"] == head["image"])[0, outside].all()


def test_a_hidden_point_is_black_and_marked(head):
    hidden = RandHideStructured(prob=1).set_random_state(0)(head)
    columns, rows = np.rint(head["calipers"]["aw"][hidden["hidden"]["aw"]]).astype(int).T
    assert len(rows)
    assert hidden["image"][0, rows, columns].max() < 25


def test_the_neck_is_traced_on_its_borders(profile):
    assert profile["neck"].width_px == pytest.approx(distance(profile["calipers"]["nt"]), abs=2.5)


@pytest.mark.parametrize("kind", [kind for kind, target in TARGETS.items() if target is not None])
def test_only_positives_have_a_wide_translucency_and_it_lies_above_the_skin(profile, kind):
    edited = RandHygromad({kind: 1}, traces=0).set_random_state(0)(profile)
    width = distance(edited["calipers"]["nt"]) / profile["neck"].unit_px
    assert edited["hygroma"] == TARGETS[kind]
    assert width > 0.9 * THICK_WIDTH if TARGETS[kind] else width < 1.1 * NORMAL_WIDTH
    fluid = edited["image"][0][edited["masks"]["translucency"] > 250]
    assert np.median(fluid) < 0.5 * np.percentile(profile["image"], 99)
