"""Pixels as Slicer volumes. A loop is a sequence, and its volume is the proxy that shows one frame at a time."""

import zlib
from collections.abc import Iterable
from itertools import chain

import numpy as np
import slicer
import vtk
from numpy.typing import ArrayLike

from fetalsono.geometry import Spacing
from FetalSonoLib.scene_files import set_unique_name

Volume = slicer.vtkMRMLScalarVolumeNode
Browser = slicer.vtkMRMLSequenceBrowserNode


def add_volume(name: str, pixels: np.ndarray) -> Volume:
    """Add uint8 grey, RGB or RGBA `pixels`, displayed upright with a fixed window of 0 to 255."""
    volume = _create_volume(pixels)
    set_unique_name(volume, name)
    slicer.mrmlScene.AddNode(volume)
    volume.CreateDefaultDisplayNodes()
    volume.GetDisplayNode().SetAutoWindowLevel(False)
    volume.GetDisplayNode().SetWindowLevelMinMax(0, 255)
    return volume


def add_image_volume(
    name: str, frames: Iterable[np.ndarray], frame_count: int, spacing_mm: Spacing | None, first_px: tuple[int, int]
) -> Volume:
    """Add a still as a volume, or a loop as a sequence with its proxy volume. `first_px` is as in `set_scale`."""
    remaining_frames = iter(frames)
    first_frame = next(remaining_frames)
    sequence = create_sequence(chain([first_frame], remaining_frames)) if frame_count > 1 else None
    volume = add_volume(name, first_frame)
    set_scale(volume, add_browser(volume, sequence) if sequence else None, spacing_mm, first_px)
    return volume


def create_sequence(frames: Iterable[np.ndarray]) -> slicer.vtkMRMLSequenceNode:
    """The sequence is not added to the scene, so that a decoding error leaves no node there."""
    sequence = slicer.vtkMRMLSequenceNode()
    sequence.SetIndexName("frame")
    sequence.SetIndexUnit("")
    for index, pixels in enumerate(frames):
        sequence.SetDataNodeAtValue(_create_volume(pixels), str(index))
    return sequence


def add_browser(volume: Volume, sequence: slicer.vtkMRMLSequenceNode) -> Browser:
    set_unique_name(sequence, f"{volume.GetName()} frames")
    slicer.mrmlScene.AddNode(sequence)
    browser = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSequenceBrowserNode", f"{volume.GetName()} loop")
    with slicer.util.NodeModify(browser):
        browser.AddProxyNode(volume, sequence, False)
        browser.SetSelectedItemNumber(0)
    return browser


def find_browser(volume: Volume) -> Browser | None:
    browsers = slicer.util.getNodesByClass("vtkMRMLSequenceBrowserNode")
    return next((browser for browser in browsers if browser.IsProxyNodeID(volume.GetID())), None)


def get_frame_volumes(volume: Volume, browser: Browser | None) -> list[Volume]:
    if browser is None:
        return [volume]
    sequence = browser.GetSequenceNode(volume)
    return [sequence.GetNthDataNode(index) for index in range(sequence.GetNumberOfDataNodes())]


def set_scale(volume: Volume, browser: Browser | None, spacing_mm: Spacing | None, first_px: tuple[int, int]) -> None:
    """`first_px` is the source pixel of voxel 0. A pane lies where it was in its frame, as exported markups do."""
    x_mm, y_mm = spacing_mm or (1.0, 1.0)
    for node in (*get_frame_volumes(volume, browser), volume):
        with slicer.util.NodeModify(node):
            node.SetSpacing(x_mm, y_mm, node.GetSpacing()[2])
            if any(first_px):
                node.SetOrigin(-first_px[0] * x_mm, -first_px[1] * y_mm, 0)


def has_scale(volume: Volume, spacing_mm: Spacing | None) -> bool:
    return np.allclose(volume.GetSpacing()[:2], spacing_mm or 1.0, rtol=1e-5, atol=0)


def has_shape(volume: Volume, shape: tuple[int, int]) -> bool:
    """`shape` is rows and columns."""
    pixels = volume.GetImageData()
    return pixels is not None and pixels.GetDimensions() == (shape[1], shape[0], 1)


def compute_pixel_checksum(volume: Volume, browser: Browser | None) -> int:
    """CRC-32 of the first, middle and last frames, which is enough to tell one image from another."""
    frames, checksum = get_frame_volumes(volume, browser), 0
    for frame in frames and (frames[0], frames[len(frames) // 2], frames[-1]):
        if (image := frame.GetImageData()) and (scalars := image.GetPointData().GetScalars()):
            checksum = zlib.crc32(memoryview(scalars), checksum)
    return checksum


def get_ijk_to_ras(volume: Volume) -> np.ndarray:
    matrix = vtk.vtkMatrix4x4()
    volume.GetIJKToRASMatrix(matrix)
    return slicer.util.arrayFromVTKMatrix(matrix)


def voxels_to_ras(volume: Volume, points_ij: ArrayLike) -> np.ndarray:
    matrix = get_ijk_to_ras(volume)
    return np.reshape(points_ij, (-1, 2)) @ matrix[:3, :2].T + matrix[:3, 3]


def ras_to_voxels(volume: Volume, points_ras: ArrayLike) -> np.ndarray:
    """A point outside the image plane is projected onto it."""
    matrix = np.linalg.inv(get_ijk_to_ras(volume))
    return np.reshape(points_ras, (-1, 3)) @ matrix[:2, :3].T + matrix[:2, 3]


def remove_node(node: slicer.vtkMRMLNode) -> None:
    """Remove `node`, and its display and storage nodes, which the scene would keep."""
    auxiliary_nodes = [node.GetNodeReference(role) for role in ("display", "storage")]
    for each in (node, *auxiliary_nodes):
        if each is not None and slicer.mrmlScene.IsNodePresent(each):
            slicer.mrmlScene.RemoveNode(each)


def _create_volume(pixels: np.ndarray) -> Volume:
    volume = slicer.vtkMRMLVectorVolumeNode() if pixels.ndim == 3 else Volume()
    if pixels.ndim == 3:
        volume.SetVoxelVectorType(
            volume.VoxelVectorTypeColorRGBA if pixels.shape[2] == 4 else volume.VoxelVectorTypeColorRGB
        )
    volume.SetIJKToRASDirections(-1, 0, 0, 0, -1, 0, 0, 0, 1)
    slicer.util.updateVolumeFromArray(volume, pixels[np.newaxis])
    return volume
