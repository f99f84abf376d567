"""Detection of a file's format from its signature. The file name is used only where that is inconclusive."""

import os
import re
import stat
from pathlib import Path
from typing import Literal

from fetalsono.scans.scan import NotAScanError, ScanError

Format = Literal["dicom", "png", "jpeg", "plain webp", "webp", "tiff", "bmp", "nrrd", "nifti", "metaimage"]

HEAD_BYTES = 4096
# Embedded in FetalSono's outputs, so that they are never measured, and no other file is ever overwritten.
OUTPUT_MARK = "FetalSono output"

SCAN_SUFFIXES = (
    *(".dcm", ".dicom", ".dic", ".ima"),
    *(".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff", ".bmp"),
    *(".nrrd", ".nhdr", ".nii", ".nii.gz", ".mha", ".mhd"),
)

_SIGNATURES: tuple[tuple[bytes, Format], ...] = (
    (rb".{128}DICM", "dicom"),  # First, because the preamble may hold a TIFF header.
    (rb"\x89PNG", "png"),
    (rb"\xff\xd8\xff", "jpeg"),
    (rb"RIFF.{4}WEBPVP8 ", "plain webp"),
    (rb"RIFF.{4}WEBP", "webp"),
    (rb"II[*+]\x00|MM\x00[*+]", "tiff"),
    (rb"BM.{12}[\x0c-\x7c]\x00{3}", "bmp"),
    (rb"NRRD000", "nrrd"),
    (rb".{344}n\+1\x00|.{4}n\+2\x00", "nifti"),
    (rb"(\w+ *=[^\n]*\n)*NDims *=", "metaimage"),
    (rb"[\x02\x08]\x00.\x00([A-Z]{2}|.\x00{3})", "dicom"),  # A bare data set, as old archives store them.
)
_FINDER_METADATA = b"\x00\x05\x16\x07"  # macOS puts a "._name" of this kind beside each file on a USB stick.
_OTHER_SIGNATURES = re.compile(
    rb"%PDF|PK[\x03\x05]|\x1f\x8b|7z\xbc\xaf|Rar!|\xd0\xcf\x11\xe0|MZ|\x7fELF|SQLite|bplist|.{4}Bud1|\x00\x00\x01\x00"
    rb"|GIF8|RIFF.{4}(AVI |WAVE)|.{4}(ftyp|moov)|\x1a\x45\xdf\xa3|\x30\x26\xb2\x75|\xff\xfe.\x00|\xfe\xff\x00",
    re.DOTALL,
)
_OTHER_SUFFIXES = (
    *(".txt", ".log", ".csv", ".json", ".jsonl", ".xml", ".html", ".htm", ".md", ".ini", ".inf", ".cfg", ".pdf"),
    *(".db", ".dll", ".exe", ".jar", ".chm", ".lnk", ".lock", ".raw", ".zraw", ".npy", ".tar", ".mpg", "lockfile"),
)


def detect_format(path: Path) -> Format:
    """Raises `NotAScanError` if it is recognisably something else, and `ScanError` if it may be a damaged scan."""
    mode = path.stat().st_mode
    if stat.S_ISDIR(mode):
        raise ScanError("a directory, not a file" if os.access(path, os.R_OK) else "cannot be read: permission denied")
    if not stat.S_ISREG(mode):
        raise NotAScanError("not a regular file")  # Opening a pipe would block.
    head, name = read_head(path), path.name.lower()
    if head.startswith(_FINDER_METADATA):
        raise NotAScanError("not a scan: macOS file metadata")
    for signature, file_format in _SIGNATURES:
        if re.match(signature, head, re.DOTALL):
            if file_format == "png" and OUTPUT_MARK.encode() in head:
                raise NotAScanError("not a scan: a picture of results that FetalSono drew")
            return file_format
    if name.endswith(".nii.gz") and head.startswith(b"\x1f\x8b"):
        return "nifti"
    if not name.endswith(SCAN_SUFFIXES) and (
        name.endswith(_OTHER_SUFFIXES) or name.startswith(".") or _OTHER_SIGNATURES.match(head) or _is_text(head)
    ):
        raise NotAScanError("not a scan: not DICOM, a picture or a volume")
    if not head:
        raise ScanError("the file is empty")
    raise ScanError("damaged, or of an unknown format: it does not begin like DICOM, a picture or a volume")


def read_head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(HEAD_BYTES)


def _is_text(head: bytes) -> bool:
    """No control characters, and mostly valid UTF-8, which admits a few Latin-1 letters."""
    text = head.decode(errors="replace")
    return not re.search(r"[\x00-\x08\x0e-\x19]", text) and text.count("\ufffd") < len(text) / 4
