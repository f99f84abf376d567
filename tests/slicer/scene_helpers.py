"""Phantom files, and ways to read a scene and the command that do not go through the extension."""

import json
from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import slicer
import vtk

from fetalsono.cli import main
from fetalsono.phantom import head_phantom, profile_phantom
from fetalsono.phantom.exam import create_image_dataset


@cache
def get_head(plane="transcerebellar"):
    return head_phantom(plane, 1)


@cache
def get_neck():
    return profile_phantom(4, nt_mm=6.5, septated=True)


def narrow_pixels(phantom):
    """The same anatomy in pixels that are not square."""
    pixels = cv2.resize(phantom.pixels, None, fx=0.75, fy=1, interpolation=cv2.INTER_AREA)
    return replace(phantom, pixels=pixels, spacing_mm=(phantom.spacing_mm[0] / 0.75, phantom.spacing_mm[1]))


def create_split_screen(left, right):
    dataset, other = create_image_dataset(left), create_image_dataset(right)
    (region,) = other.SequenceOfUltrasoundRegions
    region.RegionLocationMinX0 += dataset.Columns
    region.RegionLocationMaxX1 += dataset.Columns
    dataset.SequenceOfUltrasoundRegions.append(region)
    dataset.set_pixel_data(np.hstack([dataset.pixel_array, other.pixel_array]), "MONOCHROME2", 8)
    return dataset


def create_loop(phantom, in_colour=False):
    """Three frames, of which only the middle one shows anything."""
    dataset = create_image_dataset(phantom)
    frames = np.stack([dataset.pixel_array * shown for shown in (0, 1, 0)])
    dataset.set_pixel_data(*((np.stack([frames] * 3, -1), "RGB") if in_colour else (frames, "MONOCHROME2")), 8)
    return dataset


def run_command(path, out):
    main(["measure", str(path), "--out", str(out)])
    return read_findings(out)


def read_findings(directory):
    return [json.loads(line) for line in (directory / "findings.jsonl").read_text().splitlines()]


def read_deterministic_files(directory):
    """Every file's content; but for DICOM, which has new UIDs and times in each run, only that it is there."""
    return {file.name: file.suffix == ".dcm" or file.read_bytes() for file in directory.glob("[!.]*")}


def list_calipers():
    return [node for node in slicer.util.getNodesByClass("vtkMRMLMarkupsNode") if get_measurement_name(node)]


def get_visible_calipers():
    return {get_measurement_name(node): node for node in list_calipers() if node.GetDisplayNode().GetVisibility()}


def get_measurement_name(markup):
    return markup.GetAttribute("FetalSono.Measurement")


def get_points(markup):
    return slicer.util.arrayFromMarkupsControlPoints(markup)


def get_slicer_length(markup):
    """The number in Slicer's own label, or None if it shows none."""
    length = markup.GetMeasurement("length")
    return length.GetValue() if length.GetEnabled() else None


def pixel_to_ras(volume, point_px):
    matrix = vtk.vtkMatrix4x4()
    volume.GetIJKToRASMatrix(matrix)
    return np.array(matrix.MultiplyPoint([*point_px, 0, 1])[:3])
