"""Scales that are rejected: print resolutions, regions of resized images, and one spacing for several sizes."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import Dataset, uid

import fetalsono
from fetalsono.phantom import head_phantom
from fetalsono.scans import ScanReader, read_scan
from fetalsono.scans.calibration import filter_header_spacing

PHANTOM = head_phantom("transthalamic", 5)
CAPTURE = {"SOPClassUID": uid.SecondaryCaptureImageStorage}


def make_item(**elements):
    item = Dataset()
    item.update(elements)
    return item


def make_screen(left, top, right=150, bottom=100):
    """Return the phantom with margins, a banner and text, and the bounds of its echoes."""
    pixels = np.pad(PHANTOM.pixels, ((top, bottom), (left, right)))
    pixels[:top] = 40
    for y in range(20, 300, 20):
        cv2.putText(pixels, "Gn 55 C7", (left + 645, y), cv2.FONT_HERSHEY_SIMPLEX, 0.5, 255)
    return pixels, (left, top, left + 639, top + 479)


@given(
    st.sampled_from([72, 96, 100, 120, 150, 200, 300, 600]), st.integers(3, 12), st.sampled_from([float, np.float32])
)
def test_a_print_resolution_is_no_calibration_at_any_precision(dpi, decimal_count, dtype):
    spacing_mm = float(dtype(round(25.4 / dpi, decimal_count)))
    assert filter_header_spacing(spacing_mm, spacing_mm) is None


@pytest.mark.parametrize("spacing_mm", [0.35, 0.26, 0.17, 0.08, 0.264, 0.3527, 1000 / 3780, 1000 / 2835])
def test_coarsely_rounded_and_per_metre_print_resolutions_are_no_calibration(spacing_mm):
    assert filter_header_spacing(spacing_mm, spacing_mm) is None


@pytest.mark.parametrize("spacing_mm", [0.1, 0.2, 0.25, 0.3, 0.16, 0.2651, 0.1701, 0.1695, 0.15883])
def test_a_spacing_near_a_print_resolution_is_a_calibration(spacing_mm):
    assert filter_header_spacing(spacing_mm, spacing_mm) == (spacing_mm, spacing_mm)


def test_a_print_resolution_yields_to_the_users_spacing_and_a_region_is_never_doubted_for_it(us_dataset, us_region):
    (pane,) = read_scan(us_dataset(PHANTOM.pixels, PixelSpacing=[0.265, 0.265]), spacing=0.2).panes
    assert pane.spacing_mm == (0.2, 0.2) and "96 dpi" in pane.notes[0]
    for region_mm in (25.4 / 96, 0.15):
        regions = [us_region((0, 0, 639, 479), (region_mm, region_mm))]
        dataset = us_dataset(PHANTOM.pixels, regions, PixelSpacing=[0.265, 0.265], ImageType=["DERIVED", "PRIMARY"])
        assert read_scan(dataset, spacing=0.2).panes[0].spacing_mm == pytest.approx((region_mm, region_mm))


@pytest.mark.parametrize("origin", [(0, 0), (0, 60), (80, 60)])
@pytest.mark.parametrize("factor", [0.5, 0.9, 0.95, 1, 1.05, 1.25, 2])
def test_a_resized_image_has_no_scale_even_with_a_given_spacing(us_dataset, us_region, origin, factor):
    pixels, bounds = make_screen(*origin)
    dataset = us_dataset(cv2.resize(pixels, None, fx=factor, fy=factor), [us_region(bounds)])
    (pane,) = read_scan(dataset, spacing=0.3).panes
    assert (pane.spacing_mm, len(pane.notes)) == (((0.2, 0.2), 0) if factor == 1 else (None, 1))


def test_a_verified_spacing_holds_on_a_resized_image(us_dataset, us_region):
    dataset = us_dataset(PHANTOM.pixels, [us_region((0, 0, 1279, 959))])
    assert read_scan(dataset, 0.4, is_spacing_verified=True).panes[0].spacing_mm == (0.4, 0.4)


def test_a_derived_image_whose_pixel_spacing_was_rescaled_has_no_scale(us_dataset, us_region):
    elements = {"PixelSpacing": [0.22, 0.22], "ImageType": ["DERIVED", "SECONDARY"]}
    assert read_scan(us_dataset(PHANTOM.pixels, [us_region((0, 0, 639, 479))], **elements)).panes[0].is_stale


def test_a_loop_is_checked_on_a_later_frame_if_its_first_is_blank(us_dataset, us_region):
    frames = np.stack([PHANTOM.pixels * 0, PHANTOM.pixels])
    assert read_scan(us_dataset(frames, [us_region((0, 0, 425, 319))])).panes[0].is_stale


def test_a_centred_linear_image_that_is_shorter_than_its_region_keeps_its_scale(us_dataset, us_region):
    pixels = np.pad(PHANTOM.pixels[40:400, 120:520], ((0, 140), (50, 150)))
    assert read_scan(us_dataset(pixels, [us_region((0, 0, 499, 399))])).panes[0].spacing_mm == (0.2, 0.2)


def test_the_faulty_scales_give_no_millimetres(shared_faults):
    findings = [finding for path in (shared_faults / "scale").iterdir() for finding in fetalsono.measure(path)]
    assert [(finding.spacing_mm, len(finding.notes), finding.error) for finding in findings] == [(None, 1, None)] * 3


def test_one_spacing_is_applied_only_if_the_uncalibrated_images_have_one_size(
    us_dataset, us_region, save_dicom, speckle, tmp_path
):
    def read_spacings(*sources):
        reader = ScanReader.for_sources([*sources, tmp_path / "missing.png"], 0.3)
        panes = [reader.read(source).panes[0] for source in sources]
        assert all(("differ in size" in "".join(pane.notes)) == (pane.spacing_mm is None) for pane in panes)
        return [pane.spacing_mm and pane.spacing_mm[0] for pane in panes]

    cv2.imwrite(str(picture := tmp_path / "a.webp"), speckle, [cv2.IMWRITE_WEBP_QUALITY, 90])
    calibrated = save_dicom(us_dataset(speckle[:100], [us_region((0, 0, 159, 99))]))
    assert read_spacings(picture, speckle, speckle.T, us_dataset(speckle), calibrated) == [0.3] * 4 + [0.2]
    assert read_spacings(picture, us_dataset(speckle[:100]), calibrated) == [None, None, 0.2]


def test_pixel_aspect_ratio_stretches_a_given_spacing_and_shapes_an_uncalibrated_head(us_dataset):
    squashed = cv2.resize(PHANTOM.pixels, None, fx=1, fy=0.6, interpolation=cv2.INTER_AREA)
    dataset, (x_mm, y_mm) = us_dataset(squashed, PixelAspectRatio=[5, 3], **CAPTURE), PHANTOM.spacing_mm
    (finding,) = fetalsono.measure(dataset, spacing=x_mm)
    assert finding.spacing_mm == pytest.approx((x_mm, y_mm / 0.6))
    assert finding.measurements["bpd"].mm == pytest.approx(48.4, abs=1)
    (unscaled,) = fetalsono.measure(dataset)
    for name in ("bpd", "ofd"):
        np.testing.assert_allclose(unscaled.measurements[name].points, finding.measurements[name].points, atol=6)
    assert read_scan(dataset, spacing=(0.2, 0.3)).panes[0].spacing_mm == (0.2, 0.3)


@pytest.mark.parametrize(
    ("ratio", "pixel_spacing", "expected"),
    [([4, 3], [0.2, 0.15], (0.15, 0.2)), ([1, 1], [0.2, 0.15], (0.15, 0.2)), ([4, 3], [0.2, 0.2], None)],
)
def test_pixel_spacing_must_not_contradict_pixel_aspect_ratio(us_dataset, speckle, ratio, pixel_spacing, expected):
    dataset = us_dataset(speckle, PixelAspectRatio=ratio, PixelSpacing=pixel_spacing)
    assert read_scan(dataset).panes[0].spacing_mm == expected


@pytest.mark.parametrize("is_shared", [True, False])
@pytest.mark.parametrize(("depths_mm", "is_measured"), [([0], True), ([2, 2, 2], True), ([0, 0.5, 1], False)])
def test_enhanced_us_volume_has_its_own_spacing_and_is_measured_only_if_it_is_one_plane(
    us_dataset, save_dicom, is_shared, depths_mm, is_measured
):
    x_mm = round(PHANTOM.spacing_mm[0], 6)
    measures = {"PixelMeasuresSequence": [make_item(PixelSpacing=[2 * x_mm, x_mm])]}
    dataset = us_dataset(np.stack([PHANTOM.pixels[::2]] * len(depths_mm)), SOPClassUID=uid.EnhancedUSVolumeStorage)
    dataset.SharedFunctionalGroupsSequence = [make_item(**measures if is_shared else {})]
    dataset.PerFrameFunctionalGroupsSequence = [
        make_item(
            PlanePositionVolumeSequence=[make_item(ImagePositionVolume=[0, 0, z])], **{} if is_shared else measures
        )
        for z in depths_mm
    ]
    (finding,) = fetalsono.measure(save_dicom(dataset), spacing=0.9)
    assert finding.spacing_mm == pytest.approx((x_mm, 2 * x_mm))
    if is_measured:
        assert finding.measurements["bpd"].mm == pytest.approx(48.4, abs=1)
    else:
        assert not finding.measurements and "3D volume" in finding.notes[0]


@pytest.mark.parametrize(
    ("frame_count", "elements", "is_volume"),
    [
        (3, {"ImageType": ["ORIGINAL", "PRIMARY", "OBSTETRICAL", "0401"]}, True),
        (3, {"SpacingBetweenSlices": 0.5}, True),
        (3, {"SliceLocationVector": [0, 1, 2]}, True),
        (1, {"ImagePositionPatient": [0, 0, 0], "SliceThickness": 0.5}, True),
        (1, {"ImagePositionPatient": [0, 0, 12.5]}, True),
        (1, {"ImagePositionPatient": [0, 0, 0]}, False),
        (3, {"ImageType": ["ORIGINAL", "PRIMARY", "OBSTETRICAL", "0011"]}, False),
        (3, {"SpacingBetweenSlices": 1, "FrameTime": 40}, False),
    ],
)
def test_a_stack_of_slices_is_told_from_a_loop(us_dataset, speckle, frame_count, elements, is_volume):
    (pane,) = read_scan(us_dataset(np.stack([speckle] * frame_count), **elements)).panes
    assert pane.shows_anatomy != is_volume
