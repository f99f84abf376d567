"""Ultrasound DICOM, from a file or a pydicom `Dataset`."""

import io
import re
import zlib
from dataclasses import replace
from pathlib import Path

from pydicom import Dataset, dcmread, uid
from pydicom.filereader import read_dataset, read_partial, read_preamble

from fetalsono.scans.dicom_geometry import get_aspect_ratio, is_volume
from fetalsono.scans.dicom_pixels import FrameDecoder
from fetalsono.scans.formats import OUTPUT_MARK
from fetalsono.scans.frames import create_scan_from_decoder, translate_errors
from fetalsono.scans.limits import MAX_HELD_BYTES, check_held_bytes
from fetalsono.scans.pixel_data import PixelData
from fetalsono.scans.regions import build_panes
from fetalsono.scans.scan import NotAScanError, Scan, ScanError
from fetalsono.scans.scanner_report import ScannerReport, read_scanner_report
from fetalsono.scans.study import KEYWORDS, Tags, compute_lmp_age_days, extract_tags, get_scan_date

_ULTRASOUND_CLASS = re.compile(r"1\.2\.840\.10008\.5\.1\.4\.1\.1\.[36](\.[12])?")
_CAPTURE_CLASS = re.compile(r"1\.2\.840\.10008\.5\.1\.4\.1\.1\.7(\.[1-4])?")
_UNSPECIFIC_MODALITIES = ("", "OT", "SC")
_REPORT_CLASSES = (uid.BasicTextSRStorage, uid.EnhancedSRStorage, uid.ComprehensiveSRStorage)
_DAMAGED_HEADER = "the DICOM header is damaged or cut off"
_DEFER_BYTES = 4096
_PIXEL_DATA_TAG = 0x7FE00010


class _HeaderFile(io.BufferedReader):
    """Limits the read count, because pydicom parses a gigabyte of zeros as 125 million elements."""

    remaining_reads = 400_000

    def read(self, size: int | None = -1, /) -> bytes:
        self.remaining_reads -= 1
        if self.remaining_reads < 0 or (size or 0) > MAX_HELD_BYTES:
            raise ScanError(_DAMAGED_HEADER)
        return super().read(size)


def read_dicom_file(path: Path) -> Scan:
    # pydicom's messages can quote the value that it failed on, which may be a name.
    with translate_errors(_DAMAGED_HEADER, quote_cause=False), _HeaderFile(io.FileIO(str(path))) as file:
        deflated = _check_meta(file, path)
        if deflated:
            return read_dicom_dataset(dcmread(file, force=True), str(path))
        found: list[PixelData] = []

        # pydicom discards the whole data set if it meets the end of the file inside compressed pixel data.
        def stop_at_pixel_data(tag: int, vr: str | None, length: int) -> bool:
            if tag == _PIXEL_DATA_TAG:
                length = min(length, path.stat().st_size - file.tell())
                found.append(PixelData(lambda: path.open("rb"), file.tell(), length, vr or "OW"))
            return bool(found)

        dataset = read_partial(file, stop_at_pixel_data, defer_size=_DEFER_BYTES, force=True)
        return _build_scan(dataset, str(path), found[0] if found else None)


def read_header(path: Path) -> tuple[Tags, ScannerReport | None]:
    """Return the tags of an ultrasound image or of a scanner's structured report, and the latter's content."""
    keywords = [*KEYWORDS, "Modality", "ManufacturerModelName", "Rows", "ContentSequence"]
    with translate_errors(_DAMAGED_HEADER, quote_cause=False), _HeaderFile(io.FileIO(str(path))) as file:
        _check_meta(file, path, extra_classes=_REPORT_CLASSES)
        dataset = dcmread(file, stop_before_pixels=True, specific_tags=keywords, force=True)
        tags = extract_tags(dataset)
        if dataset.get("SOPClassUID") in _REPORT_CLASSES:
            _check_not_own_output(dataset)
            return tags, read_scanner_report(dataset, get_scan_date(tags))
        _check_ultrasound(dataset, has_pixels=False)
        return tags, None


def _check_meta(file: _HeaderFile, path: Path, extra_classes: tuple[str, ...] = ()) -> bool:
    """Reject another SOP class, or an oversized file, before the header is parsed. Returns whether it is deflated."""
    read_preamble(file, force=True)
    meta = read_dataset(file, False, True, stop_when=lambda tag, *_: tag >> 16 != 2)
    if (sop_class := meta.get("MediaStorageSOPClassUID")) not in extra_classes:
        _check_class(sop_class)
    deflated = meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian
    if deflated:
        check_held_bytes(path.stat().st_size)
        check_held_bytes(len(zlib.decompressobj(-zlib.MAX_WBITS).decompress(file.read(), MAX_HELD_BYTES + 1)))
    file.seek(0)
    return deflated


def read_dicom_dataset(dataset: Dataset, source: str) -> Scan:
    with translate_errors(_DAMAGED_HEADER, quote_cause=False):
        value = dataset.get("PixelData")
        in_memory = PixelData(lambda: io.BytesIO(value), 0, len(value), dataset["PixelData"].VR) if value else None
        return _build_scan(dataset, source, in_memory)


def _build_scan(dataset: Dataset, source: str, data: PixelData | None) -> Scan:
    _check_ultrasound(dataset, has_pixels=data is not None)
    if data is None:
        raise ScanError("cut off or damaged: the DICOM file has no complete PixelData")
    # PS3.5 10.1: the default, and what a data set with no file meta is in.
    syntax = getattr(dataset, "file_meta", {}).get("TransferSyntaxUID") or uid.ImplicitVRLittleEndian
    decoder = FrameDecoder(dataset, syntax, data)
    scan, tags = create_scan_from_decoder(source, decoder.frame_count, decoder, None), extract_tags(dataset)
    panes, aspect_ratio = build_panes(dataset, scan), get_aspect_ratio(dataset)
    panes = tuple(pane if pane.spacing_mm else replace(pane, aspect_ratio=aspect_ratio) for pane in panes)
    if is_volume(dataset, scan.frame_count):
        panes = tuple(pane.as_volume() for pane in panes)
    if scan.frame_count < decoder.stated_frame_count:
        note = f"The file holds only {scan.frame_count} of the {decoder.stated_frame_count} frames in its header."
        panes = tuple(pane.with_notes(note) for pane in panes)
    return replace(
        scan,
        panes=panes,
        study_uid=_get_uid(dataset, "StudyInstanceUID"),
        instance_uid=_get_uid(dataset, "SOPInstanceUID"),
        age_days=compute_lmp_age_days(tags),
        tags=tags,
    )


def _check_class(sop_class: uid.UID | None) -> None:
    if not sop_class or sop_class.type != "SOP Class":
        return
    if not (_ULTRASOUND_CLASS.fullmatch(sop_class) or _CAPTURE_CLASS.fullmatch(sop_class)):
        raise NotAScanError(f"not an ultrasound image: {sop_class.name}")


def _check_not_own_output(dataset: Dataset) -> None:
    if dataset.get("ManufacturerModelName") == OUTPUT_MARK:
        raise NotAScanError("not a scan: results that FetalSono wrote")


def _check_ultrasound(dataset: Dataset, has_pixels: bool) -> None:
    sop_class = dataset.get("SOPClassUID") or uid.UID("")
    _check_class(sop_class)
    _check_not_own_output(dataset)
    modality = str(dataset.get("Modality") or "").upper()
    if modality not in ("US", *_UNSPECIFIC_MODALITIES):
        if not re.fullmatch(r"[A-Z]{2,8}", modality):
            raise ScanError(f"{_DAMAGED_HEADER}: its Modality cannot be read")
        # An ultrasound class with another modality is inconsistent, so it is an error and is not skipped.
        error_type = ScanError if _ULTRASOUND_CLASS.fullmatch(sop_class) else NotAScanError
        raise error_type(f"not an ultrasound image: its Modality is {modality}")
    is_private = sop_class.is_valid and not "1.2.840.10008.".startswith(sop_class[:14])
    if is_private and not has_pixels and "Rows" not in dataset:
        storage_class = getattr(dataset, "file_meta", {}).get("MediaStorageSOPClassUID") or ""
        if _ULTRASOUND_CLASS.fullmatch(storage_class) or _CAPTURE_CLASS.fullmatch(storage_class):
            raise ScanError(_DAMAGED_HEADER)
        raise NotAScanError("not an ultrasound image: a vendor's private DICOM object")


def _get_uid(dataset: Dataset, keyword: str) -> str | None:
    value = str(dataset.get(keyword) or "")
    return value if re.fullmatch(r"[0-9.]{1,128}", value) else None
