"""Loops in volume formats, 3D volumes, and loops with a damaged frame."""

import numpy as np
import pytest
import slicer
import vtk
from pydicom import encaps, uid
from vtk.util.numpy_support import numpy_to_vtk

from FetalSonoLib import formatting, volumes
from scene_helpers import create_loop, get_head, list_calipers, read_findings, run_command


def build_frames():
    """Three frames, as many as a colour picture has channels. Only the last shows anything."""
    return np.stack([get_head().pixels * is_shown for is_shown in (0, 0, 1)])


def write_with_slicer(node, path):
    node.AddDefaultStorageNode(str(path))
    assert node.GetStorageNode().WriteData(node)
    slicer.mrmlScene.Clear()


def write_nrrd_sequence(directory):
    volume = volumes.add_image_volume("loop", build_frames(), 3, get_head().spacing_mm, (0, 0))
    sequence = volumes.find_browser(volume).GetSequenceNode(volume)
    sequence.SetIndexName("time")
    sequence.SetIndexUnit("s")
    write_with_slicer(sequence, path := directory / "loop.seq.nrrd")
    return path


def write_nrrd_with_frames_first(directory):
    """The layout of Slicer 5.8 and earlier."""
    (_, rows, columns), (x_mm, y_mm) = build_frames().shape, get_head().spacing_mm
    header = f"NRRD0004\ntype: uchar\ndimension: 4\nspace: left-posterior-superior\nsizes: 3 {columns} {rows} 1\n"
    header += f"space directions: none ({x_mm},0,0) (0,{y_mm},0) (0,0,1)\nkinds: list domain domain domain\n"
    path = directory / "loop.seq.nrrd"
    path.write_bytes(f"{header}encoding: raw\n\n".encode() + np.moveaxis(build_frames(), 0, -1).tobytes())
    return path


def write_metaimage_sequence(directory):
    (_, rows, columns), (x_mm, y_mm) = build_frames().shape, get_head().spacing_mm
    header = f"ObjectType = Image\nNDims = 3\nKinds = domain domain list\nElementSpacing = {x_mm} {y_mm} 1\n"
    header += f"DimSize = {columns} {rows} 3\nElementType = MET_UCHAR\nElementDataFile = LOCAL\n"
    (path := directory / "loop.mha").write_bytes(header.encode() + build_frames().tobytes())
    return path


def write_nifti_loop(directory):
    _, rows, columns = build_frames().shape
    image = vtk.vtkImageData(dimensions=(columns, rows, 1), spacing=(*get_head().spacing_mm, 1))
    image.GetPointData().SetScalars(numpy_to_vtk(build_frames().reshape(3, -1).T, deep=True))
    writer = vtk.vtkNIFTIImageWriter(file_name=str(path := directory / "loop.nii.gz"), time_dimension=3)
    writer.SetInputData(image)
    writer.Write()
    return path


def assert_is_the_loop(findings):
    (finding,) = findings
    assert (finding.frame, finding.frames) == (2, 3) and finding.spacing_mm == pytest.approx(get_head().spacing_mm)
    expected_mm = np.linalg.norm(np.diff(get_head().points_px["tcd"], axis=0) * get_head().spacing_mm)
    assert finding.measurements["tcd"].mm == pytest.approx(expected_mm, abs=1)


@pytest.mark.parametrize(
    "write_loop", [write_nrrd_sequence, write_nrrd_with_frames_first, write_metaimage_sequence, write_nifti_loop]
)
def test_a_sequence_file_is_a_loop_at_its_own_scale(logic, tmp_path, write_loop):
    assert_is_the_loop(logic.measure(logic.load(write_loop(tmp_path))))


@pytest.mark.parametrize("write_loop", [write_nrrd_with_frames_first, write_metaimage_sequence])
def test_a_sequence_that_stock_slicer_loaded_as_a_volume_is_a_loop(app, logic, tmp_path, write_loop):
    assert_is_the_loop(logic.measure(app.modules["Volumes"].AddArchetypeVolume(str(write_loop(tmp_path)), "stock")))


@pytest.mark.parametrize("file_name", [None, "volume.nrrd", "volume.nii", "volume.mha"])
def test_a_3d_volume_is_not_measured_and_the_list_says_why(logic, tmp_path, file_name):
    volume = slicer.util.addVolumeFromArray(np.stack([get_head().pixels] * 5))
    volume.SetSpacing(*get_head().spacing_mm, 0.5)
    if file_name:
        write_with_slicer(volume, tmp_path / file_name)
        volume = logic.load(tmp_path / file_name)
    (finding,) = logic.measure(volume)
    logic.measure_frame(logic.exam.images[0], "transcerebellar")
    assert not finding.measurements and not list_calipers()
    assert "3D volume" in formatting.format_image_row("volume", finding, {})[2]


def test_a_loop_whose_first_frame_is_damaged_gives_the_commands_result(logic, save_dicom, tmp_path):
    dataset = create_loop(get_head())
    dataset.compress(uid.RLELossless)
    frames = list(encaps.generate_frames(dataset.PixelData, number_of_frames=3))
    dataset.PixelData = encaps.encapsulate([bytes(len(frames[0])), *frames[1:]])
    path = save_dicom(dataset)
    (finding,) = logic.measure(volume := logic.load(path))
    logic.export(tmp_path / "slicer")
    assert finding.measurements and "Frame 0 is damaged" in finding.notes[0] and logic.load(path) is volume
    assert read_findings(tmp_path / "slicer") == run_command(path, tmp_path / "command")
