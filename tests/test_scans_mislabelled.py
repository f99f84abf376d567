"""DICOM files whose header misdescribes their pixel data, or whose data is partly damaged."""

import subprocess
import sys

import numpy as np
import pytest
from dicom_encoding import LOSSLESS, encode_dataset, encode_jpeg, encode_lossless_jpeg, set_streams
from PIL import Image
from pydicom import uid
from pydicom.encaps import generate_frames
from pydicom.pixels import convert_color_space

import fetalsono
from fetalsono.phantom import head_phantom
from fetalsono.scans import ScanError, read_scan

PHANTOM = head_phantom("transcerebellar", 3)
GREY = np.ascontiguousarray(PHANTOM.pixels[::2, ::2])
FRAMES = np.stack([GREY, GREY[::-1], GREY[:, ::-1]])
JPEG_FAMILY = [uid.JPEGBaseline8Bit, uid.JPEGLSLossless, uid.JPEG2000Lossless]
JFIF_SEGMENT = b"\xff\xe0\x00\x10JFIF\x00\x01\x01\x00\x00\x01\x00\x01\x00\x00"


@pytest.fixture(params=["grey", "amber", "blue", "Doppler"])
def rgb(request):
    gains = {"amber": (1, 0.7, 0.3), "blue": (0.5, 0.75, 1)}.get(request.param, (1, 1, 1))
    pixels = (GREY[..., np.newaxis] * np.array(gains)).astype(np.uint8)
    if request.param == "Doppler":
        pixels[60:180, 60:160], pixels[60:180, 160:260] = (220, 30, 20), (20, 60, 230)
    return pixels


def assert_frames_close(source, expected, tolerance=2):
    scan = read_scan(source)
    assert scan.frame_count == len(expected)
    for frame, pixels in zip(scan.read_frames(range(scan.frame_count)), expected, strict=True):
        assert np.abs(np.atleast_3d(frame) - np.atleast_3d(pixels).astype(int)).mean() <= tolerance


@pytest.mark.parametrize("stated", ["RGB", "YBR_FULL", "YBR_FULL_422"])
@pytest.mark.parametrize("stated_planar", [0, 1])
def test_uncompressed_colour_is_decoded_whatever_the_header_states(us_dataset, rgb, stated, stated_planar):
    ybr = convert_color_space(rgb, "RGB", "YBR_FULL")
    subsampled = np.dstack([ybr[:, ::2, 0], ybr[:, 1::2, 0], ybr[:, ::2, 1], ybr[:, ::2, 2]])
    for stored in (rgb, ybr, np.moveaxis(rgb, 2, 0), np.moveaxis(ybr, 2, 0), subsampled):
        elements = {"PhotometricInterpretation": stated, "PlanarConfiguration": stated_planar}
        assert_frames_close(us_dataset(rgb, photometric="RGB", PixelData=stored.tobytes(), **elements), [rgb])


@pytest.mark.parametrize("syntax", LOSSLESS)
def test_mislabelled_colour_is_decoded_after_lossless_compression(us_dataset, rgb, syntax):
    for stored in (convert_color_space(rgb, "RGB", "YBR_FULL"), np.moveaxis(rgb, 2, 0).reshape(rgb.shape)):
        assert_frames_close(encode_dataset(us_dataset(stored, photometric="RGB"), syntax), [rgb])


@pytest.mark.parametrize("stated", ["RGB", "YBR_FULL_422"])
def test_colour_jpeg_is_decoded_whatever_the_header_and_its_markers_state(us_dataset, rgb, stated):
    ybr_stream, rgb_stream = encode_jpeg(rgb), encode_jpeg(rgb, keep_rgb=True)
    twice_converted = encode_jpeg(convert_color_space(rgb, "RGB", "YBR_FULL"))
    rgb_marked_ybr = rgb_stream.replace(b"Adobe\x00\x64\x00\x00\x00\x00\x00", b"Adobe\x00\x64\x00\x00\x00\x00\x01")
    assert JFIF_SEGMENT in ybr_stream and rgb_marked_ybr != rgb_stream
    for stream in (ybr_stream, ybr_stream.replace(JFIF_SEGMENT, b""), rgb_stream, rgb_marked_ybr, twice_converted):
        dataset = us_dataset(rgb, photometric="RGB", PhotometricInterpretation=stated, PlanarConfiguration=1)
        assert_frames_close(set_streams(dataset, [stream]), [rgb], tolerance=6)


def test_a_picture_that_holds_ycbcr_is_converted(tmp_path, rgb):
    Image.fromarray(convert_color_space(rgb, "RGB", "YBR_FULL")).save(tmp_path / "a.png")
    assert_frames_close(tmp_path / "a.png", [rgb])


def test_colours_that_a_wrong_conversion_clipped_are_an_error(us_dataset):
    clipped = convert_color_space(np.dstack([GREY] * 3), "YBR_FULL", "RGB")
    with pytest.raises(ScanError, match="cannot be recovered"):
        read_scan(us_dataset(clipped, photometric="RGB"))


def test_a_wrong_sample_count_or_swapped_size_is_corrected(us_dataset):
    rgb = np.dstack([GREY] * 3)
    assert_frames_close(us_dataset(GREY, PixelData=rgb.tobytes()), [GREY], 0)
    assert_frames_close(us_dataset(rgb, photometric="RGB", PixelData=GREY.tobytes()), [GREY], 0)
    assert_frames_close(set_streams(us_dataset(rgb, photometric="RGB"), [encode_jpeg(GREY)]), [GREY])
    assert_frames_close(us_dataset(GREY, Rows=320, Columns=240), [GREY], 0)


@pytest.mark.parametrize("stated", ["MONOCHROME1", "MONOCHROME2"])
def test_echoes_are_bright_whichever_polarity_is_stated(us_dataset, stated):
    for stored in (GREY, 255 - GREY):
        assert_frames_close(us_dataset(stored, photometric=stated), [GREY], 0)


@pytest.mark.parametrize("channel_shape", [(), (3,)])
@pytest.mark.parametrize("stated_count", [1, 3])
def test_padding_after_odd_sized_frames_is_skipped(us_dataset, channel_shape, stated_count):
    frames = np.stack([FRAMES[:, 1:, 1:]] * 3, axis=-1) if channel_shape else FRAMES[:, 1:, 1:]
    padded = b"".join(frame.tobytes() + b"\0" for frame in frames)
    photometric = "RGB" if channel_shape else "MONOCHROME2"
    assert_frames_close(us_dataset(frames, (), photometric, PixelData=padded, NumberOfFrames=stated_count), frames, 0)


def test_padding_after_odd_sized_rows_is_skipped(us_dataset):
    assert_frames_close(us_dataset(GREY[:, :-1], PixelData=GREY.tobytes()), [GREY[:, :-1]], 0)


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.RLELossless, *JPEG_FAMILY])
def test_the_data_gives_the_frame_count(us_dataset, save_dicom, syntax):
    dataset = encode_dataset(us_dataset(FRAMES), syntax)
    for stated_count in (None, 0, 1, 2, 4, 9):
        dataset.NumberOfFrames = stated_count
        assert_frames_close(path := save_dicom(dataset), FRAMES)
        assert bool(read_scan(path).panes[0].notes) == (stated_count in (4, 9))


@pytest.mark.parametrize("has_bot", [False, True])
@pytest.mark.parametrize("stated_count", [1, 3, 6])
def test_frames_of_several_fragments_are_counted_by_their_markers(us_dataset, has_bot, stated_count):
    dataset = us_dataset(FRAMES, NumberOfFrames=stated_count)
    streams = list(map(encode_jpeg, FRAMES))
    assert_frames_close(set_streams(dataset, streams, fragments_per_frame=2, has_bot=has_bot), FRAMES)


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.RLELossless, *JPEG_FAMILY])
def test_a_loop_that_is_cut_off_gives_its_complete_frames_and_a_note(us_dataset, save_dicom, syntax):
    path = save_dicom(encode_dataset(us_dataset(FRAMES), syntax))
    path.write_bytes(path.read_bytes()[:-2000])
    assert_frames_close(path, FRAMES[:2])
    assert "only 2 of the 3 frames" in read_scan(path).panes[0].notes[0]


@pytest.mark.parametrize("syntax", JPEG_FAMILY)
def test_a_stream_with_no_end_marker_is_read_only_if_it_is_complete(us_dataset, syntax):
    dataset = encode_dataset(us_dataset(GREY), syntax)
    (stream,) = generate_frames(dataset.PixelData, number_of_frames=1)
    stream = stream[: stream.rindex(b"\xff\xd9")]
    for padding in (b"", bytes(100)):
        assert_frames_close(set_streams(dataset, [stream + padding], syntax), [GREY])
    for padding in (b"", bytes(3000)):
        with pytest.raises(ScanError, match="damaged or cut off"):
            read_scan(set_streams(dataset, [stream[:-3000] + padding], syntax))


@pytest.mark.parametrize("damaged_index", [0, 1, 2])
def test_a_loop_with_a_damaged_frame_is_measured_on_the_others(us_dataset, damaged_index):
    streams = [encode_jpeg(PHANTOM.pixels)] * 3
    streams[damaged_index] = bytes(len(streams[0]))
    dataset = set_streams(us_dataset(np.stack([PHANTOM.pixels] * 3)), streams)
    (finding,) = fetalsono.measure(dataset, spacing=PHANTOM.spacing_mm)
    assert finding.measurements["tcd"].mm == pytest.approx(20.5, abs=1)
    assert finding.frame != damaged_index and finding.notes == (f"Frame {damaged_index} is damaged, and was skipped.",)
    is_lit = [frame.any() for frame in read_scan(dataset).read_frames_or_blank(range(3))]
    assert is_lit == [index != damaged_index for index in range(3)]


def test_the_frames_after_a_damaged_item_header_are_found_from_the_offset_table(us_dataset):
    streams = list(map(encode_jpeg, FRAMES))
    dataset = set_streams(us_dataset(FRAMES), streams)
    start = dataset.PixelData.index(streams[1]) - 8
    dataset.PixelData = dataset.PixelData[:start] + bytes(512) + dataset.PixelData[start + 512 :]
    first, second, third = read_scan(dataset).decode_frames(range(3))
    assert isinstance(second, ScanError) and np.abs([first, third] - FRAMES[::2].astype(int)).mean() < 2


def test_a_loop_with_no_intact_frame_is_an_error(us_dataset):
    with pytest.raises(ScanError, match="frame 0 is damaged"):
        read_scan(set_streams(us_dataset(FRAMES), [bytes(100)] * 3))


@pytest.mark.parametrize("segment", [b"", JFIF_SEGMENT])
def test_lossless_colour_jpeg_is_exact(us_dataset, rgb, segment):
    rgb = np.ascontiguousarray(rgb[::4, ::4])
    stream = encode_lossless_jpeg(rgb, application_segment=segment)
    assert_frames_close(set_streams(us_dataset(rgb, photometric="RGB"), [stream], uid.JPEGLosslessSV1), [rgb], 0)


def test_only_jpeg_of_more_than_8_bits_needs_the_gpl_decoder(us_dataset, save_dicom):
    grey = GREY[::4, ::4]
    rgb, deep = np.dstack([grey] * 3), np.rint(grey / 255 * 4095).astype(np.uint16)
    datasets = [
        set_streams(us_dataset(grey), [encode_lossless_jpeg(grey)], uid.JPEGLosslessSV1),
        set_streams(us_dataset(rgb, photometric="RGB"), [encode_lossless_jpeg(rgb)], uid.JPEGLossless),
        set_streams(us_dataset(rgb, photometric="RGB"), [encode_jpeg(rgb, keep_rgb=True)]),
        set_streams(us_dataset(deep, BitsStored=12), [encode_lossless_jpeg(deep, 12)], uid.JPEGLosslessSV1),
    ]
    paths = [save_dicom(dataset, str(index)) for index, dataset in enumerate(datasets)]
    assert_frames_close(paths[-1], [grey], 0)
    program = """import sys
from importlib import metadata
find_all = metadata.entry_points
metadata.entry_points = lambda **query: [one for one in find_all(**query) if not one.value.startswith("libjpeg")]
sys.modules["libjpeg"] = None
from fetalsono.scans import read_scan
for path in sys.argv[1:]:
    print(read_scan(path).shape)"""
    result = subprocess.run([sys.executable, "-c", program, *paths], capture_output=True, text=True)
    assert result.stdout.splitlines() == ["(60, 80)"] * 3
    assert "12-bit JPEG needs a decoder under the GPL: install FetalSono with its jpeg12 extra" in result.stderr


def test_each_faulty_file_gives_the_controls_lengths_or_none_if_it_was_resized(shared_faults):
    (control,) = fetalsono.measure(shared_faults / "pixels" / "plain.dcm")
    expected = {name: measurement.mm for name, measurement in control.measurements.items()}
    paths = sorted((shared_faults / "pixels").iterdir())
    assert len(paths) == 9 and "tcd" in expected
    for path in paths:
        findings = fetalsono.measure(path)
        lengths = {name: one.mm for finding in findings for name, one in finding.measurements.items()}
        if "shrunk" in path.name:
            assert set(lengths.values()) == {None}
        else:
            assert lengths == pytest.approx(expected, abs=0.3), path.name
