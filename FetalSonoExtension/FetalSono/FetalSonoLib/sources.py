"""Reading files, and volumes that other modules loaded, as the core's `Scan`."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import slicer

from fetalsono.geometry import Spacing
from fetalsono.scans import Scan, ScanError, read_scan
from fetalsono.scans.arrays import read_voxels
from fetalsono.scans.formats import detect_format, read_head
from fetalsono.scans.frames import translate_errors
from fetalsono.scans.nrrd import has_millimetre_units
from FetalSonoLib import nifti, volumes
from FetalSonoLib.overlay import HEAT_MAP_ATTRIBUTE

# Slicer uses a picture's DPI as its spacing, and ignores the calibration of ultrasound DICOM.
_MISREAD_FORMATS = ("dicom", "jpeg", "tiff", "bmp")
# If the file is missing, as in a reopened scene, only its suffix shows that the spacing is a calibration.
_CALIBRATED_SUFFIXES = (".nrrd", ".nhdr", ".nii", ".gz", ".mha", ".mhd")
_MODALITY_TAG = "0008,0060"
_METAIMAGE_SEQUENCE = re.compile(rb"^Kinds *= *\w+ +\w+ +(list|time)\b", re.MULTILINE)


def read_file(path: Path) -> Scan:
    if (file_format := _detect_format(path)) not in ("nifti", "metaimage"):
        return read_scan(path)
    # The core reads these through pip's itk, and importing that crashes Slicer.
    if file_format == "nifti" and (nifti_reader := nifti.open_nifti(path)).GetTimeDimension() > 1:
        return nifti.read_nifti_loop(path, nifti_reader)
    temporary, reader = slicer.vtkMRMLScene(), slicer.vtkSlicerVolumesLogic()
    reader.SetMRMLScene(temporary)
    volume = reader.AddArchetypeVolume(str(path), "scan", reader.SingleFile)
    if volume is None:
        raise ScanError("the volume is damaged or cut off, or has more axes than Slicer reads")
    if file_format == "nifti":
        nifti.check_complete(path, nifti_reader, volume.GetImageData().GetNumberOfPoints())
    return replace(read_volume(volume, None), source=str(path))


def is_picture(volume: slicer.vtkMRMLNode) -> bool:
    is_plain = volume.GetClassName() in ("vtkMRMLScalarVolumeNode", "vtkMRMLVectorVolumeNode")
    return is_plain and volume.GetAttribute(HEAT_MAP_ATTRIBUTE) is None


def read_volume(volume: volumes.Volume, browser: volumes.Browser | None) -> Scan:
    """As in a file, the first two axes that are longer than 1 are x and y. A third makes it a 3D volume."""
    if not is_picture(volume) or volume.GetImageData() is None:
        raise ScanError("this volume does not hold a grey or colour picture")
    sizes = volume.GetImageData().GetDimensions()
    axes = [axis for axis, size in enumerate(sizes) if size > 1]
    if len(axes) < 2 or (browser and len(axes) > 2):
        raise ScanError(f"a volume of size {sizes} is not an image or a loop")
    nodes = volumes.get_frame_volumes(volume, browser)
    if {(node.GetImageData().GetDimensions(), node.GetSpacing()) for node in nodes} != {(sizes, volume.GetSpacing())}:
        raise ScanError("the frames of this sequence differ in size or scale")
    frames = [slicer.util.arrayFromVolume(node) for node in nodes]
    channels = volume.GetImageData().GetNumberOfScalarComponents()
    pixels = np.reshape(frames, (-1, sizes[axes[1]], sizes[axes[0]], channels))
    is_volume = len(axes) > 2 and not _is_metaimage_sequence(volume)
    return read_voxels(pixels, volume.GetName(), _get_spacing(volume, axes), is_volume)


def find_source_files(volume: volumes.Volume) -> list[Path]:
    """Return the files of `volume`, if they exist and Slicer misreads their scale or frames."""
    uids = _get_instance_uids(volume)
    paths = [Path(slicer.dicomDatabase.fileForInstance(uid)) for uid in uids] or _get_stored_files(volume)
    if not paths or not all(path.is_file() for path in paths):
        return []
    file_format = _detect_format(paths[0])
    return paths if file_format in _MISREAD_FORMATS or (file_format == "nrrd" and _is_misread_loop(volume)) else []


def is_from_database(volume: volumes.Volume) -> bool:
    return bool(_get_instance_uids(volume))


def find_report_files(study_uid: str) -> list[Path]:
    """Return the structured reports that Slicer's DICOM database has for a study."""
    database = slicer.dicomDatabase
    series_files = (database.filesForSeries(series_uid) for series_uid in database.seriesForStudy(study_uid))
    report_series = (files for files in series_files if files and database.fileValue(files[0], _MODALITY_TAG) == "SR")
    return [Path(file) for files in report_series for file in files]


def _is_misread_loop(volume: volumes.Volume) -> bool:
    """Loaded as a volume, an NRRD sequence has its frames as colour channels or as slices."""
    pixels = volume.GetImageData()
    if pixels is None or (pixels.GetNumberOfScalarComponents() == 1 and 1 in pixels.GetDimensions()):
        return False
    scan = read_scan(_get_stored_files(volume)[0])
    return scan.frame_count > 1 and scan.panes[0].shows_anatomy


def _get_spacing(volume: volumes.Volume, axes: list[int]) -> Spacing | None:
    if _get_instance_uids(volume):  # Its DICOM file is gone, and Slicer's own reading of that cannot be checked.
        return None
    if (paths := _get_stored_files(volume)) and not _has_millimetre_spacing(paths[0]):
        return None
    return volume.GetSpacing()[axes[0]], volume.GetSpacing()[axes[1]]


def _has_millimetre_spacing(path: Path) -> bool:
    return has_millimetre_units(path) if path.is_file() else path.suffix in _CALIBRATED_SUFFIXES


def _get_instance_uids(volume: volumes.Volume) -> list[str]:
    return (volume.GetAttribute("DICOM.instanceUIDs") or "").split()


def _get_stored_files(volume: volumes.Volume) -> list[Path]:
    """Given one DICOM file, Slicer stacks all of its series."""
    if (storage := volume.GetStorageNode()) is None:
        return []
    names = [storage.GetFileName(), *map(storage.GetNthFileName, range(storage.GetNumberOfFileNames()))]
    return list(dict.fromkeys(map(Path, filter(None, names))))


def _is_metaimage_sequence(volume: volumes.Volume) -> bool:
    paths = _get_stored_files(volume)
    return bool(paths) and paths[0].is_file() and bool(_METAIMAGE_SEQUENCE.search(read_head(paths[0])))


def _detect_format(path: Path) -> str:
    with translate_errors("cannot be read"):
        return detect_format(path)
