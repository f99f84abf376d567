import bz2
import gzip

import numpy as np
import pytest

import fetalsono
from fetalsono.phantom import head_phantom
from fetalsono.scans import ScanError, read_scan

DIRECTIONS = "(-0.2,0,0) (0, -0.3, 0) (0,0,1)"


def write_nrrd(path, fields, data=b"", dtype="uchar", encoding="raw"):
    path.write_bytes(f"NRRD0005\n# a comment\ntype: {dtype}\nencoding: {encoding}\n{fields}\n\n".encode() + data)
    return path


def assert_loop_equal(path, frames):
    scan = read_scan(path, spacing=0.9)
    assert scan.panes[0].shows_anatomy and scan.panes[0].spacing_mm == (0.2, 0.3)
    np.testing.assert_array_equal(list(scan.read_frames(range(scan.frame_count))), frames)


@pytest.mark.parametrize("frame_count", [1, 2, 3, 4, 7])
def test_a_slicer_sequence_is_a_calibrated_loop_in_each_of_its_layouts(tmp_path, speckle, frame_count):
    frames, path = np.stack([np.roll(speckle, index, 0) for index in range(frame_count)]), tmp_path / "loop.nrrd"
    last = f"sizes: 160 120 1 {frame_count}\nspace directions: {DIRECTIONS} none\nkinds: domain domain domain list"
    assert_loop_equal(write_nrrd(path, f'{last}\nunits: "" "" "" "s"', frames.tobytes()), frames)
    first = f"sizes: {frame_count} 160 120 1\nspace directions: none {DIRECTIONS}\nkinds: list domain domain domain"
    data = np.moveaxis(frames, 0, -1).tobytes()
    assert_loop_equal(write_nrrd(path, f"{first}\naxis 0 index type:=numeric", data), frames)
    assert_loop_equal(write_nrrd(tmp_path / "loop.seq.nrrd", first, data), frames)
    colour = np.stack([frames, frames // 2, frames // 4], axis=-1)
    fields = f"sizes: 3 160 120 1 {frame_count}\nspace directions: none {DIRECTIONS} none"
    assert_loop_equal(
        write_nrrd(path, f"{fields}\nkinds: RGB-color domain domain domain list", colour.tobytes()), colour
    )


@pytest.mark.parametrize("field", ["kinds: domain domain time", 'units: "mm" "mm" "ms"', 'labels: "x" "y" "frame"'])
def test_a_third_axis_is_time_if_the_header_says_so(tmp_path, speckle, field):
    path = write_nrrd(tmp_path / "a.nrrd", f"sizes: 160 120 2\nspacings: 0.2 0.3 40\n{field}", speckle.tobytes() * 2)
    assert_loop_equal(path, [speckle] * 2)


@pytest.mark.parametrize("sizes", ["640 480 4", "640 480 2 2\nkinds: domain domain domain list"])
def test_a_volume_is_not_measured_even_as_a_named_plane(tmp_path, sizes):
    path = write_nrrd(tmp_path / "a.nrrd", f"sizes: {sizes}", head_phantom("transcerebellar").pixels.tobytes() * 4)
    (finding,) = fetalsono.measure(path, spacing=0.17, plane="transcerebellar")
    assert not finding.measurements and "3D volume" in finding.notes[0]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ('spacings: 0.02 0.02\nunits: "mm" "mm"', (0.02, 0.02)),
        ('spacings: 0.02 0.02\nunits: "cm" "cm"', None),
        ('space directions: (0.02,0) (0,0.02)\nspace units: "cm" "cm"', None),
        ("space directions: (0.12,0.16) (-0.16,0.12)", (0.2, 0.2)),
        ("spacings: nan nan", None),
    ],
)
def test_only_millimetres_are_a_calibration(tmp_path, speckle, fields, expected):
    path = write_nrrd(tmp_path / "a.nrrd", f"sizes: 160 120\n{fields}", speckle.tobytes())
    assert read_scan(path).panes[0].spacing_mm == expected


def test_a_colour_image_is_read_as_rgb(tmp_path, speckle):
    rgb = np.dstack([speckle, speckle // 2, speckle // 4])
    path = write_nrrd(tmp_path / "a.nrrd", "sizes: 3 160 120 1\nkinds: vector domain domain domain", rgb.tobytes())
    np.testing.assert_array_equal(read_scan(path).frame(0), rgb)


@pytest.mark.parametrize(
    ("encoding", "encode"),
    [
        ("raw", np.ndarray.tobytes),
        ("gzip", lambda values: gzip.compress(values.tobytes())),
        ("bzip2", lambda values: bz2.compress(values.tobytes())),
        ("ascii", lambda values: " ".join(map(str, values.ravel())).encode()),
    ],
)
def test_each_encoding_is_read_attached_or_detached_and_fails_if_it_is_cut_off(tmp_path, speckle, encoding, encode):
    data, options = encode(speckle.astype(">u2")), {"dtype": "unsigned short", "encoding": encoding}
    fields = "sizes: 160 120\nspacings: 0.2 0.3\nendian: big"
    assert_loop_equal(write_nrrd(tmp_path / "a.nrrd", fields, data, **options), [speckle])
    (tmp_path / "échos 1.raw").write_bytes(b"skipped\n" + data)
    detached = write_nrrd(tmp_path / "a.nhdr", f"{fields}\nline skip: 1\ndata file: échos 1.raw", **options)
    assert_loop_equal(detached, [speckle])
    with pytest.raises(ScanError, match="cut off"):
        read_scan(write_nrrd(tmp_path / "a.nrrd", fields, data[:-20], **options))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ("sizes: 4000 4000 4000", "too large"),
        ("sizes: 160 120\ndata file: missing.raw", "data file"),
        ("sizes: 160", "not an image"),
        ("sizes: many", "damaged"),
    ],
)
def test_a_bad_header_is_refused_with_its_cause(tmp_path, fields, cause):
    with pytest.raises(ScanError, match=cause):
        read_scan(write_nrrd(tmp_path / "a.nrrd", fields))
