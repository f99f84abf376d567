"""What Slicer's volume reader lacks for NIfTI: a time axis, and a check that the file is complete."""

import math
from pathlib import Path

import numpy as np
import vtk
from vtk.util.numpy_support import vtk_to_numpy

from fetalsono.scans import Scan, ScanError
from fetalsono.scans.arrays import read_voxels
from fetalsono.scans.volumes import check_nifti_complete

# By the spatial bits of xyzt_units: metres and micrometres.
_NIFTI_UNITS_MM = {1: 1000, 3: 0.001}


def open_nifti(path: Path) -> vtk.vtkNIFTIImageReader:
    reader = vtk.vtkNIFTIImageReader(file_name=str(path), time_as_vector=True)
    reader.UpdateInformation()
    return reader


def read_nifti_loop(path: Path, reader: vtk.vtkNIFTIImageReader) -> Scan:
    header = reader.GetNIFTIHeader()
    sizes = [header.GetDim(axis) for axis in range(1, 5)]
    if len(axes := [axis for axis in range(3) if sizes[axis] > 1]) != 2:
        raise ScanError(f"a volume of size {sizes} is not an image or a loop")
    check_complete(path, reader, math.prod(sizes))
    reader.Update()
    voxels = vtk_to_numpy(reader.GetOutput().GetPointData().GetScalars())
    frames = np.moveaxis(voxels.reshape(sizes[axes[1]], sizes[axes[0]], sizes[3], -1), 2, 0)
    unit_mm = _NIFTI_UNITS_MM.get(header.GetXYZTUnits() & 7, 1)
    x_mm, y_mm = (abs(header.GetPixDim(axis + 1)) * unit_mm for axis in axes)
    return read_voxels(frames, str(path), (x_mm, y_mm), is_volume=False)


def check_complete(path: Path, reader: vtk.vtkNIFTIImageReader, voxel_count: int) -> None:
    header = reader.GetNIFTIHeader()
    check_nifti_complete(
        path, {"bitpix": str(header.GetBitPix()), "vox_offset": str(header.GetVoxOffset())}, voxel_count
    )
