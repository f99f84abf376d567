import csv
import tracemalloc

import numpy as np
import pydicom
import pytest
from dicom_encoding import LOSSLESS, encode_dataset, encode_jpeg
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydicom import uid
from pydicom.encaps import encapsulate, generate_frames
from pydicom.pixels import convert_color_space

from fetalsono.scans import NotAScanError, ScanError, read_scan


def test_every_real_file_gives_its_published_frames_and_spacing(shared_data):
    with (shared_data / "dicom" / "expected.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 28
    for row in rows:
        path = shared_data / "dicom" / row["file"]
        if "JPEG XL" in row["note"]:
            with pytest.raises(ScanError, match=r"JPEG XL \(1\.2\.840\.10008\.1\.2\.4\.111\)"):
                read_scan(path)
            continue
        scan = read_scan(path)
        last = scan.frame(scan.frame_count - 1)
        assert (scan.frame_count, last.shape[:2], last.dtype) == (int(row["frames"]), scan.shape, np.uint8), path.name
        assert len(scan.panes) == (2 if "two panes" in row["note"] else 1), path.name
        expected = None
        if row["mm_per_pixel_x"] and "or none" not in row["note"]:
            expected = pytest.approx((float(row["mm_per_pixel_x"]), float(row["mm_per_pixel_y"])), abs=1e-6)
        assert [pane.spacing_mm for pane in scan.panes] == [expected] * len(scan.panes), path.name


def test_real_lossless_jpeg_is_exact_and_fails_when_it_stops_early(shared_data):
    dataset = pydicom.dcmread(shared_data / "dicom" / "pydicom-data_JPGLosslessP14SV1_1s_1f_8b.dcm")
    np.testing.assert_array_equal(read_scan(dataset).frame(0), dataset.pixel_array)
    (stream,) = generate_frames(dataset.PixelData, number_of_frames=1)
    dataset.PixelData = encapsulate([stream[:100_000] + b"\xff\xd9"])
    with pytest.raises(ScanError, match="cut off"):
        read_scan(dataset)


@pytest.mark.parametrize("variant", ["expb", "rle"])
def test_a_real_palette_image_is_the_same_in_every_encoding(shared_data, variant):
    plain, other = (
        read_scan(shared_data / "dicom" / f"pydicom-data_OBXXXX1A{suffix}.dcm") for suffix in ("", f"_{variant}")
    )
    np.testing.assert_array_equal(other.frame(0), plain.frame(0))


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, *LOSSLESS])
def test_a_loop_gives_its_frames_in_the_order_asked(us_dataset, save_dicom, speckle, syntax):
    frames = np.stack([speckle, speckle[::-1], 255 - speckle])
    dataset = encode_dataset(us_dataset(frames), syntax)
    for source in (save_dicom(dataset), dataset):
        scan = read_scan(source)
        assert (scan.frame_count, scan.study_uid, scan.instance_uid) == (3, "2.25.1", "2.25.7")
        np.testing.assert_array_equal(list(scan.read_frames([2, 0, 1])), frames[[2, 0, 1]])


@pytest.mark.parametrize("index", [-1, 1])
def test_a_frame_that_is_not_there_is_an_error(us_dataset, speckle, index):
    with pytest.raises(ScanError, match="no frame"):
        read_scan(us_dataset(speckle)).frame(index)


def test_ybr_becomes_rgb(us_dataset, speckle):
    rgb = np.dstack([speckle, speckle[::-1], 255 - speckle])
    scan = read_scan(us_dataset(convert_color_space(rgb, "RGB", "YBR_FULL"), photometric="YBR_FULL"))
    assert np.abs(scan.frame(0) - rgb.astype(int)).max() <= 2


@pytest.mark.parametrize(("photometric", "options"), [("YBR_FULL_422", {}), ("RGB", {}), ("RGB", {"keep_rgb": True})])
def test_colour_jpeg_is_converted_exactly_once(us_dataset, speckle, photometric, options):
    rgb = np.dstack([speckle, speckle // 2, speckle // 4])
    dataset = us_dataset(rgb, photometric="RGB", PhotometricInterpretation=photometric)
    dataset.PixelData = encapsulate([encode_jpeg(rgb, **options)])
    dataset.file_meta.TransferSyntaxUID = uid.JPEGBaseline8Bit
    assert np.abs(read_scan(dataset).frame(0) - rgb.astype(int)).mean() < 3


def test_monochrome1_is_inverted(us_dataset, speckle):
    np.testing.assert_array_equal(read_scan(us_dataset(255 - speckle, photometric="MONOCHROME1")).frame(0), speckle)


@pytest.mark.parametrize("white", [255, 4095, 65535])
def test_sixteen_bits_keep_their_brightness_whatever_depth_is_used(us_dataset, speckle, white):
    deep = np.rint(speckle / 255 * white).astype(np.uint16)
    np.testing.assert_array_equal(read_scan(us_dataset(deep)).frame(0), speckle)


def test_a_bare_data_set_with_no_preamble_is_read(us_dataset, speckle, tmp_path):
    dataset = us_dataset(speckle)
    del dataset.file_meta
    dataset.save_as(tmp_path / "bare", implicit_vr=True, little_endian=True)
    np.testing.assert_array_equal(read_scan(tmp_path / "bare").frame(0), speckle)


def test_a_dataset_is_left_as_it_was(us_dataset, save_dicom, speckle):
    path = save_dicom(encode_dataset(us_dataset(speckle), uid.RLELossless))
    dataset = pydicom.dcmread(path)
    scan = read_scan(dataset, spacing=0.2)
    scan.frame(0)[:] = 0
    assert dataset == pydicom.dcmread(path)
    assert scan.source == str(path)
    np.testing.assert_array_equal(scan.frame(0), speckle)


def test_a_long_loop_is_never_held_whole(us_dataset, save_dicom, speckle):
    path = save_dicom(us_dataset(np.stack([speckle] * 200)))
    read_scan(path)
    tracemalloc.start()
    frame_count = sum(1 for _ in read_scan(path).read_frames(range(200)))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert frame_count == 200
    assert peak_bytes < path.stat().st_size / 5


@pytest.mark.parametrize(
    "elements",
    [
        {"SOPClassUID": uid.CTImageStorage, "Modality": "CT"},
        {"SOPClassUID": uid.MRImageStorage, "Modality": "US"},
        {"SOPClassUID": uid.ComprehensiveSRStorage, "Modality": "SR"},
        {"SOPClassUID": uid.SecondaryCaptureImageStorage, "Modality": "MR"},
    ],
)
def test_what_is_not_ultrasound_is_never_read(us_dataset, save_dicom, speckle, elements):
    dataset = us_dataset(speckle, **elements)
    for source in (dataset, save_dicom(dataset)):
        with pytest.raises(NotAScanError, match="not an ultrasound image"):
            read_scan(source)


@pytest.mark.parametrize("modality", ["US", "OT", ""])
def test_a_secondary_capture_may_be_ultrasound(us_dataset, speckle, modality):
    dataset = us_dataset(speckle, SOPClassUID=uid.SecondaryCaptureImageStorage, Modality=modality)
    assert read_scan(dataset).shape == speckle.shape


@pytest.mark.parametrize(
    ("last_period", "expected"),
    [("20240101", 143), ("20230101", None), ("20240601", None), ("", None), ("20241301", None)],
)
@pytest.mark.filterwarnings("ignore:Invalid value")
def test_age_comes_from_a_plausible_last_period(us_dataset, speckle, last_period, expected):
    assert read_scan(us_dataset(speckle, StudyDate="20240523", LastMenstrualDate=last_period)).age_days == expected


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.JPEGBaseline8Bit, *LOSSLESS])
def test_a_still_cut_off_anywhere_is_an_error_and_never_passed_over(us_dataset, save_dicom, speckle, syntax):
    path = save_dicom(encode_dataset(us_dataset(speckle), syntax))
    whole = path.read_bytes()
    for length in [*range(1, 700, 7), len(whole) // 2, len(whole) - 20]:
        path.write_bytes(whole[:length])
        with pytest.raises(ScanError) as caught:
            read_scan(path)
        assert not isinstance(caught.value, NotAScanError), length


@pytest.mark.parametrize("ending", [b"", b"\xff\xd9"])
@pytest.mark.parametrize("syntax", [uid.JPEGBaseline8Bit, *LOSSLESS])
def test_a_short_frame_deep_in_a_loop_is_an_error(us_dataset, speckle, syntax, ending):
    dataset = encode_dataset(us_dataset(np.stack([speckle] * 2)), syntax)
    first, second = generate_frames(dataset.PixelData, number_of_frames=2)
    dataset.PixelData = encapsulate([first, second[: len(second) // 2] + ending])
    scan = read_scan(dataset)
    with pytest.raises(ScanError, match="frame 1 is damaged"):
        scan.frame(1)


@pytest.mark.parametrize(
    ("syntax", "elements", "cause"),
    [
        (uid.ExplicitVRLittleEndian, {"Rows": 60000, "Columns": 60000}, "too large"),
        (uid.ExplicitVRLittleEndian, {"NumberOfFrames": 10**9}, "too large"),
        (uid.ExplicitVRLittleEndian, {"Rows": 121}, "cut off"),
        (uid.ExplicitVRLittleEndian, {"Columns": 80}, "header describes"),
        (uid.ExplicitVRLittleEndian, {"Columns": 100}, "header describes"),
        (uid.ExplicitVRLittleEndian, {"Rows": None}, "no Rows"),
        (uid.JPEGBaseline8Bit, {"Rows": 160, "Columns": 120}, "another size"),
    ],
)
def test_a_header_that_does_not_fit_the_data_is_refused(us_dataset, save_dicom, speckle, syntax, elements, cause):
    dataset = encode_dataset(us_dataset(speckle), syntax)
    dataset.update(elements)
    with pytest.raises(ScanError, match=cause):
        read_scan(save_dicom(dataset))


def test_a_huge_file_of_zeros_is_given_up_on(tmp_path):
    with (tmp_path / "IM").open("wb") as file:
        file.write(bytes(128) + b"DICM")
        file.truncate(2**30)
    with pytest.raises(ScanError, match="header is damaged"):
        read_scan(tmp_path / "IM")


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.JPEGBaseline8Bit, *LOSSLESS])
def test_changed_bytes_give_a_scan_or_an_error_with_no_patient_in_it(
    us_dataset, us_region, save_dicom, speckle, syntax
):
    path = save_dicom(encode_dataset(us_dataset(speckle[:48, :64], [us_region((0, 0, 63, 47))]), syntax))
    whole = path.read_bytes()

    @settings(suppress_health_check=list(HealthCheck))
    @given(st.dictionaries(st.integers(132, 1000), st.integers(0, 255), min_size=1, max_size=3))
    def check(changes):
        path.write_bytes(bytes(changes.get(offset, byte) for offset, byte in enumerate(whole)))
        try:
            scan = read_scan(path)
        except ScanError as error:
            assert "Roe" not in str(error) and "4711" not in str(error) and "\n" not in str(error)
        else:
            assert all(pane.crop(scan.frame(0)).size for pane in scan.panes)

    check()
