"""Very many files and very long loops. The networks are left out, and work is counted in calls, not seconds."""

import cProfile
import csv
import io
import pstats

import numpy as np
import pytest
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate, get_frame

from fetalsono.cli import main
from fetalsono.export import OutputFolder
from fetalsono.findings import Finding, Measurement
from fetalsono.inference import Measurer
from fetalsono.scans import read_scan


@pytest.fixture(autouse=True)
def no_pictures(monkeypatch):
    monkeypatch.setattr("fetalsono.export.directory._draw_pictures", lambda frame, finding: {})


def encoded(pixels, file_format):
    Image.fromarray(pixels).save(content := io.BytesIO(), file_format)
    return content.getvalue()


@pytest.mark.slow
def test_ten_thousand_files_make_one_exam_with_a_short_report(tmp_path, monkeypatch, capsys):
    def measure_pane(self, scan, pane, index, frame, plane, age_days):
        mm = 12 if "9990" in scan.source.removeprefix(str(tmp_path)) else 7
        found = {"aw": Measurement(((0, 0), (0, 7)), mm, 0.9)}
        return Finding(scan.source, 0, 1, pane.region, plane="transventricular", measurements=found)

    monkeypatch.setattr(Measurer, "measure_pane", measure_pane)
    scan, exam, out = encoded(np.zeros((8, 8), np.uint8), "PNG"), tmp_path / "exam", tmp_path / "out"
    for number in range(10_000):  # Half have one name, half share one folder, and a third are cut off.
        path = exam / (f"IM_{number}.png" if number % 2 else f"{number}/IM.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(scan[:40] if number % 3 == 1 else scan)
    assert main(["measure", str(exam), "--one-exam", "--ga", "20w", "--out", str(out)]) == 1
    assert "Read 6667 files. Could not read 3333 files." in capsys.readouterr().out
    assert len((out / "findings.jsonl").read_text().splitlines()) == 10_000
    assert len(list(out.glob("*.mrk.json"))) == 6667
    (row,) = csv.DictReader((out / "exams.csv").read_text("utf-8-sig").splitlines())
    assert (row["images"], row["flags_firm"]) == ("6667", "aw") and "9990/IM.png" in row["flags"]
    assert "3,313 more files could not be read" in row["notes"]
    assert max(map(len, row.values())) < 32_767  # What a spreadsheet's cell holds.
    assert (out / row["report"]).stat().st_size < 2_000_000


@pytest.fixture
def save_loop(tmp_path, us_dataset, save_dicom):
    def save(kind, frames):
        if kind in ("TIFF", "PNG", "WEBP"):
            first, *rest = map(Image.fromarray, frames)
            first.save(tmp_path / "loop", kind, save_all=True, append_images=rest, lossless=True, method=0)
            return tmp_path / "loop"
        dataset = us_dataset(frames)
        if kind != "uncompressed":
            if kind == "RLE":
                dataset.compress(uid.RLELossless)
                streams = [get_frame(dataset.PixelData, index) for index in range(len(frames))]
            else:
                dataset.file_meta.TransferSyntaxUID = uid.JPEGBaseline8Bit
                streams = [encoded(frame, "JPEG") for frame in frames]
            # With no table of offsets, nothing in the file says where a frame is.
            dataset.PixelData = encapsulate(streams, 2 if kind == "JPEG in fragments" else 1, has_bot=False)
        return save_dicom(dataset)

    return save


@pytest.mark.parametrize("kind", ["uncompressed", "JPEG", "JPEG in fragments", "RLE", "TIFF", "PNG", "WEBP"])
def test_a_frame_costs_no_more_in_a_loop_of_a_thousand(tmp_path, save_loop, kind):
    calls_a_frame = []
    for frame_count in (100, 1000):
        levels = np.arange(frame_count) * 7 % 250
        path = save_loop(kind, np.tile(levels.astype(np.uint8)[:, None, None], (1, 8, 8)))
        with cProfile.Profile() as profile, OutputFolder(tmp_path / f"out{frame_count}") as folder:
            scan = read_scan(path)
            read = [frame.max() for frame in scan.read_frames(range(scan.frame_count))]
            folder.add(scan, [Finding("loop", index, frame_count) for index in range(0, frame_count, 10)])
        np.testing.assert_allclose(read, levels, atol=1)
        calls_a_frame.append(pstats.Stats(profile).total_calls / frame_count)
    assert calls_a_frame[1] < 1.2 * calls_a_frame[0]
