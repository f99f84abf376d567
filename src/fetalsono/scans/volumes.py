"""NIfTI and MetaImage, through itk. The first three axes are spatial, and the fourth is time."""

import gzip
import math
from collections.abc import Mapping
from pathlib import Path

from fetalsono.scans.arrays import read_voxels
from fetalsono.scans.frames import translate_errors
from fetalsono.scans.limits import check_held_bytes, check_size
from fetalsono.scans.scan import Scan, ScanError

ITK_READERS = {"nrrd": "NrrdImageIO", "nifti": "NiftiImageIO", "metaimage": "MetaImageIO"}


def read_volume(path: Path, file_format: str) -> Scan:
    # ITK's messages contain only the paths of its own source files.
    with translate_errors("the volume is damaged or cut off", quote_cause=False):
        try:
            import itk
        except ImportError:
            raise ScanError("NIfTI and MetaImage need itk: install FetalSono with its monai extra") from None

        header = getattr(itk, ITK_READERS[file_format]).New()
        header.SetFileName(str(path))
        header.ReadImageInformation()
        sizes = [header.GetDimensions(axis) for axis in range(header.GetNumberOfDimensions())]
        # A single slice may be stored along any axis.
        axes = [axis for axis, size in enumerate(sizes) if size != 1]
        channels = header.GetNumberOfComponents()
        if len(axes) not in (2, 3) or channels > 4 or axes[1] > 2:
            raise ScanError(f"a volume of size {sizes} with {channels} values a voxel is not an image or a loop")
        columns, rows, frame_count = sizes[axes[0]], sizes[axes[1]], math.prod(sizes[axes[1] + 1 :])
        check_size(rows, columns, frame_count)
        spacing_mm = abs(header.GetSpacing(axes[0])), abs(header.GetSpacing(axes[1]))
        fields = header.GetMetaDataDictionary()
        # A MetaImage sequence declares its third axis as a list, in the terms of NRRD.
        is_sequence = fields.HasKey("Kinds") and fields["Kinds"].split()[2:3] in (["list"], ["time"])
        if file_format == "nifti":
            check_nifti_complete(path, fields, math.prod(sizes))
        # By default, `itk.imread` requests pixel types that its wheels do not include.
        component = itk.UC if header.GetComponentType() == itk.CommonEnums.IOComponent_UCHAR else itk.F
        check_held_bytes(math.prod(sizes) * channels * component.dtype.itemsize)
        reader = itk.ImageFileReader[itk.VectorImage[component, len(sizes)]].New(FileName=str(path), ImageIO=header)
        reader.Update()
        voxels = itk.array_from_image(reader.GetOutput())
    is_volume = axes == [0, 1, 2] and not is_sequence
    return read_voxels(voxels.reshape(frame_count, rows, columns, channels), str(path), spacing_mm, is_volume)


def check_nifti_complete(path: Path, fields: Mapping[str, str], voxel_count: int) -> None:
    """Raise `ScanError` for a truncated NIfTI file, which ITK silently pads with zeros."""
    data_bytes = voxel_count * int(fields["bitpix"]) // 8
    check_held_bytes(end := int(float(fields["vox_offset"])) + data_bytes)
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        file.seek(end - 1)
        if not file.read(2):  # Reading past the end makes gzip check its checksum.
            raise ScanError("the volume is cut off")
