import numpy as np
import pytest

import fetalsono
from fetalsono.phantom import head_phantom
from fetalsono.scans import ScanError, read_scan

itk = pytest.importorskip("itk", reason="volumes need the monai extra")
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:builtin type:DeprecationWarning")]

WRITERS = {"nrrd": "NrrdImageIO", "nii": "NiftiImageIO", "nii.gz": "NiftiImageIO", "mha": "MetaImageIO"}


def save_image(directory, suffix, voxels, spacing):
    image = itk.image_from_array(np.ascontiguousarray(voxels))
    image.SetSpacing(spacing)
    path = directory / f"volume.{suffix}"
    itk.imwrite(image, str(path), imageio=getattr(itk, WRITERS[suffix]).New())
    return path


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_volume_gives_its_slices_and_spacing(tmp_path, speckle, suffix):
    frames = np.stack([speckle, speckle[::-1]])
    scan = read_scan(save_image(tmp_path, suffix, frames, (0.2, 0.3, 1.0)), spacing=0.9)
    assert scan.panes[0].spacing_mm == pytest.approx((0.2, 0.3))
    np.testing.assert_array_equal(list(scan.read_frames(range(scan.frame_count))), frames)


@pytest.mark.parametrize(("dtype", "scale"), [(np.uint16, 257), (np.int16, 1), (np.float32, 1 / 255)])
def test_deeper_voxels_give_the_same_picture(tmp_path, speckle, dtype, scale):
    path = save_image(tmp_path, "nii", speckle.astype(dtype) * scale, (0.2, 0.2))
    np.testing.assert_array_equal(read_scan(path).frame(0), speckle)


def test_a_spacing_of_exactly_one_millimetre_is_no_calibration(tmp_path, speckle):
    path = save_image(tmp_path, "mha", speckle, (1.0, 1.0))
    assert read_scan(path).panes[0].spacing_mm is None
    assert read_scan(path, spacing=0.2).panes[0].spacing_mm == (0.2, 0.2)


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_cut_off_volume_is_an_error(tmp_path, speckle, suffix):
    path = save_image(tmp_path, suffix, speckle, (0.2, 0.2))
    path.write_bytes(path.read_bytes()[:-3000])
    with pytest.raises(ScanError, match="cut off"):
        read_scan(path)


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize("slice_mm", [0.15, 1.0])
def test_a_3d_volume_is_not_measured_and_its_single_slice_is(tmp_path, suffix, slice_mm):
    phantom = head_phantom("transcerebellar")
    spacing = (*phantom.spacing_mm, slice_mm)
    (finding,) = fetalsono.measure(save_image(tmp_path, suffix, np.stack([phantom.pixels] * 5), spacing))
    assert (finding.plane, finding.measurements) == ("other", {}) and "3D volume" in finding.notes[0]
    (finding,) = fetalsono.measure(save_image(tmp_path, suffix, phantom.pixels[np.newaxis], spacing))
    assert finding.measurements["tcd"].mm == pytest.approx(20.5, abs=1)


@pytest.mark.parametrize("suffix", ["nii", "mha"])
def test_a_fourth_axis_is_time(tmp_path, speckle, suffix):
    frames = np.stack([speckle, speckle[::-1]])
    scan = read_scan(save_image(tmp_path, suffix, frames[:, np.newaxis], (0.2, 0.3, 1.0, 0.04)))
    assert scan.panes[0].shows_anatomy and scan.panes[0].spacing_mm == pytest.approx((0.2, 0.3))
    np.testing.assert_array_equal(list(scan.read_frames(range(scan.frame_count))), frames)


def test_a_metaimage_sequence_is_a_loop(tmp_path, speckle):
    header = "NDims = 3\nDimSize = 160 120 2\nKinds = domain domain list\nElementType = MET_UCHAR\n"
    (tmp_path / "a.mha").write_bytes(f"{header}ElementDataFile = LOCAL\n".encode() + speckle.tobytes() * 2)
    scan = read_scan(tmp_path / "a.mha")
    assert scan.frame_count == 2 and scan.panes[0].shows_anatomy


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_rounded_print_resolution_yields_to_the_users_spacing(tmp_path, speckle, suffix):
    (pane,) = read_scan(save_image(tmp_path, suffix, speckle, (0.265, 0.265)), spacing=0.2).panes
    assert pane.spacing_mm == (0.2, 0.2) and "96 dpi" in pane.notes[0]
