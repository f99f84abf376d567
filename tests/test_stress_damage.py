"""Damaged copies of real DICOM files, in a process whose memory and time are capped."""

import json
import resource
import subprocess
import sys

import pytest
from damage import KINDS, damaged

import fetalsono
from fetalsono.scans.codestreams import parse_jpeg_header

# The command, with no network behind it: the decoders are what is tried.
PROGRAM = """
import sys
from fetalsono.cli import main
from fetalsono.findings import Finding
from fetalsono.inference import Measurer

Measurer.measure_pane = lambda self, scan, *_, **__: Finding(scan.source, plane="other")
main(sys.argv[1:])
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""
CPU_SECONDS, ADDRESS_BYTES, PEAK_KILOBYTES = 60, 8 * 2**30, 400_000


def measure_capped(paths):
    def cap():
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
        resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_BYTES, ADDRESS_BYTES))

    command = [sys.executable, "-c", PROGRAM, "measure", "--json", *paths]
    result = subprocess.run(command, capture_output=True, text=True, preexec_fn=cap, timeout=600, check=True)
    *lines, peak_kilobytes = result.stdout.splitlines()
    assert int(peak_kilobytes) < PEAK_KILOBYTES and result.stderr.count("\n") == 1
    errors = {line["source"]: line["error"] for line in map(json.loads, lines)}
    assert list(errors) == list(map(str, paths))
    return list(errors.values())


@pytest.mark.slow
def test_seeded_damage_gives_each_file_a_result_or_a_cause(shared_data, tmp_path):
    paths = []
    for original in sorted((shared_data / "dicom").glob("*.dcm")):
        for kind in KINDS:
            paths.append(tmp_path / f"{original.stem}.{kind.__name__}")
            paths[-1].write_bytes(damaged(original, kind, seed=0))
    *errors, last = measure_capped([*paths, shared_data / "dicom" / "pydicom-data_OBXXXX1A.dcm"])
    causes = list(filter(None, errors))
    assert last is None and len(paths) / 3 < len(causes) < len(paths)
    assert not [cause for cause in causes if "could not be measured" in cause or "\n" in cause]


def test_a_stream_that_lies_about_its_size_is_refused_before_its_decoder_believes_it(shared_data, tmp_path):
    huge, tiny = (60_000).to_bytes(2) * 2, (3).to_bytes(4) * 2
    lies = [
        ("pydicom-data_JPGLosslessP14SV1_1s_1f_8b.dcm", b"\xff\xc3\x00", 5, huge, "another size"),
        ("orthanc-tests_1.2.840.10008.1.2.4.50.dcm", b"\xff\xc0\x00", 5, huge, "another size"),
        ("fo-dicom_GH364.dcm", b"\xff\xf7\x00", 5, huge, "another size"),
        ("pydicom-data_US1_J2KI.dcm", b"\xff\x51\x00", 22, tiny, "tiles"),
    ]
    for name, marker, offset, lie, _ in lies:
        content = bytearray((shared_data / "dicom" / name).read_bytes())
        start = content.index(marker, content.rindex(b"\xe0\x7f\x10\x00")) + offset
        content[start : start + len(lie)] = lie
        (tmp_path / name).write_bytes(content)
    for error, (*_, cause) in zip(measure_capped([tmp_path / name for name, *_ in lies]), lies, strict=True):
        assert cause in error


def test_a_damaged_scan_is_not_passed_over_as_a_vendors_private_object(us_dataset, save_dicom, speckle):
    path = save_dicom(us_dataset(speckle))
    before, _, after = path.read_bytes().partition(b"\x28\x00\x02\x00")[0].rpartition(b"1.2.840.10008.5")
    path.write_bytes(before + b"1.2.841.10008.5" + after)
    (finding,) = fetalsono.measure(path.parent)
    assert "damaged" in finding.error


def test_a_jpegs_size_is_not_its_thumbnails_and_may_follow_the_pixels():
    def frame_header(rows, columns):
        return b"\xff\xc3\x00\x0b\x08" + rows.to_bytes(2) + columns.to_bytes(2) + b"\x01\x01\x11\x00"

    start = b"\xff\xd8\xff\xe1\x00\x0f" + frame_header(12, 16)
    assert parse_jpeg_header(start + frame_header(480, 640)).shape == (480, 640)
    assert parse_jpeg_header(start + frame_header(0, 640) + b"pixels\xff\xdc\x00\x04\x01\xe0").shape == (480, 640)
