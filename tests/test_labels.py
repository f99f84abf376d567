import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fetalsono.evaluation import Case, Summary
from fetalsono.evaluation.statistics import Auc, Proportion
from fetalsono.findings import Finding, Measurement, ScreenResult
from fetalsono.label_format import Label, LabelError, read_labels, select_split, write_labels


def make_case(label, spacing=(0.5, 0.5), plane="other", hygroma=None, **points):
    measurements = {name: Measurement.from_points(name, ends, spacing, 1) for name, ends in points.items()}
    finding = Finding(
        "a", plane=plane, spacing_mm=spacing, measurements=measurements, screens={"hygroma": hygroma} if hygroma else {}
    )
    return Case(Label.from_json({"image": "a.png"} | label, "."), finding)


def test_labels_saved_on_windows_with_empty_rows_read_the_same(tmp_path):
    (tmp_path / "labels.jsonl").write_bytes(
        b'\xef\xbb\xbf{"image": "a.png", "plane": "Other", "split": "TEST"}\r\n\r\n'
    )
    (label,) = read_labels(tmp_path)
    assert (label.image, label.planes, label.split) == (tmp_path / "a.png", ("other",), "test")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ({"plane": "other"}, "'image' is missing"),
        ({"image": "a", "plane": "thorax"}, "plane is one of .*, unlisted, head, not 'thorax'"),
        ({"image": "a", "calipers": {"tdc": [[0, 0], [1, 1]]}}, "caliper 'tdc'"),
        ({"image": "a", "calipers": {"tcd": [[0, 0]]}}, "tcd must be 2 x 2"),
        ({"image": "a", "spacing_mm": [0, 1]}, "positive"),
        ({"image": "a", "nuchal_grade": "thick"}, "nuchal_grade"),
        ({"image": "a", "fluid": "some"}, "fluid must be one of none, unsure, plain"),
        ({"image": "a", "standard": "no"}, "standard"),
        ({"image": "a", "patient_id": "p"}, "is it 'patient'"),
        ({"image": "a", "split": "Validation"}, "a split cannot be called"),
        ({"image": "a", "calipers": {"hc": [[0, 0], [1, 1]]}}, "give its ellipse as head"),
        ({"image": "a", "calipers": {"ac": [[0, 0], [1, 1]]}}, "give its ellipse as abdomen"),
        ({"image": "a", "abdomen": [1, 2]}, "abdomen must be a JSON object"),
        ({"image": "a", "frame": 12}, "first frame"),
        ({"image": "a", "hc_mm": "17,5"}, "hc_mm must be a number"),
        ({"image": "a", "reader": "Anna"}, "each of its lines needs a reader"),
        (["a"], "must be a JSON object"),
    ],
)
def test_a_bad_label_is_refused_with_its_line_and_cause(tmp_path, line, cause):
    (tmp_path / "labels.jsonl").write_text('{"image": "a"}\n' + json.dumps(line))
    with pytest.raises(LabelError, match=f"line 2: .*{cause}"):
        read_labels(tmp_path)


def write_and_read(directory, *lines, **options):
    (directory / "labels.jsonl").write_text("\n".join(map(json.dumps, lines)))
    return read_labels(directory, **options)


def test_keys_in_any_case_backslashes_and_nulls_read_as_they_are_meant(tmp_path):
    first, second = write_and_read(
        tmp_path, {"Image": "p\\a.png", "Split": " Test", "patient": None}, {"image": "b", "patient": ""}
    )
    assert (first.image, first.split) == (tmp_path / "p/a.png", "test")
    assert first.patient != second.patient


def test_on_error_receives_the_invalid_lines_and_the_others_are_read(tmp_path):
    errors = {}
    labels = write_and_read(tmp_path, {}, {"image": "a"}, on_error=errors.__setitem__)
    assert (len(labels), errors) == (1, {f"{tmp_path / 'labels.jsonl'}, line 1": "'image' is missing"})


def test_readers_are_averaged_whichever_end_or_axis_they_start_from(tmp_path):
    anna = {"calipers": {"aw": [[0, 0], [40, 1]]}, "head": {"centre": [0, 0], "semi_axes": [50, 30], "angle_deg": 89}}
    ben = {"calipers": {"aw": [[42, 1], [2, 2]]}, "head": {"centre": [2, 0], "semi_axes": [32, 52], "angle_deg": 1}}
    (label,) = write_and_read(
        tmp_path, anna | {"image": "a", "reader": "Anna"}, ben | {"image": "./a", "reader": "Ben"}
    )
    assert label.calipers["aw"].tolist() == [[1, 1], [41, 1]]
    assert (*label.head.centre, *label.head.semi_axes) == pytest.approx((1, 0, 51, 31), abs=0.02)


@pytest.mark.parametrize(
    ("field", "votes", "expected"),
    [
        ("nuchal_grade", [0, 0, 3], 0),
        ("nuchal_grade", [0, 3], 1),
        ("nuchal_grade", [2, 3, None], 2),
        ("fluid", ["plain", "Plain", "none"], "plain"),
        ("fluid", ["plain", "none"], "unsure"),
        ("fluid", [None, "none"], "none"),
        ("plane", ["head", "other_head"], ("other_head",)),
        ("plane", ["head", "transthalamic"], ("transthalamic",)),
        ("plane", ["transthalamic", "transventricular"], ("transventricular", "transthalamic")),
    ],
)
def test_readers_classes_go_by_majority_and_a_tie_stays_open(tmp_path, field, votes, expected):
    (label,) = write_and_read(
        tmp_path, *({"image": "a", "reader": f"r{n}", field: vote} for n, vote in enumerate(votes))
    )
    assert (label.planes if field == "plane" else getattr(label, field)) == expected


def test_readers_cannot_put_one_image_in_two_splits(tmp_path):
    with pytest.raises(LabelError, match=r"line 2: .*different split"):
        write_and_read(tmp_path, {"image": "a", "reader": "Anna"}, {"image": "a", "reader": "Ben", "split": "test"})


FULL_LINE = {
    "image": "p/a.png",
    "split": "test",
    "patient": "p",
    "scanner": "E6",
    "reader": "Anna",
    "plane": ["transthalamic", "transventricular"],
    "spacing_mm": [0.2, 0.25],
    "calipers": {"aw": [[1, 2], [3, 4.5]], "fl": [[9, 2], [3, 4]]},
    "calipers_unsure": {"tcd": [[5, 6], [7, 8]]},
    "passes": [{"aw": [[1, 2], [3, 4]]}],
    "head": {"centre": [3, 4], "semi_axes": [9, 7], "angle_deg": -20},
    "abdomen": {"centre": [5, 6], "semi_axes": [12, 11], "angle_deg": 35},
    "hc_mm": 170.5,
    "standard": False,
    "boxes": {"nt": [1, 2, 3, 4]},
    "nuchal_grade": 0,
    "fluid": "none",
}


def test_labels_are_written_as_they_were_read(tmp_path):
    write_labels(write_and_read(tmp_path, FULL_LINE), tmp_path)
    assert json.loads((tmp_path / "labels.jsonl").read_text()) == FULL_LINE


@pytest.mark.parametrize("plane", ["femur", "abdomen", "other_head", "unlisted"])
def test_a_plane_that_is_only_labelled_survives_the_consensus(tmp_path, plane):
    (label,) = write_and_read(
        tmp_path, *({"image": "a", "reader": reader, "plane": plane} for reader in ("Anna", "Ben"))
    )
    assert label.planes == (plane,)


def test_each_outline_and_the_femur_are_averaged_transformed_and_measured(tmp_path):
    def make_line(reader, radius, femur):
        abdomen = {"centre": [100, 80], "semi_axes": [radius, radius], "angle_deg": 0}
        return {"image": "a", "reader": reader, "abdomen": abdomen, "calipers": {"fl": femur}}

    (label,) = write_and_read(
        tmp_path, make_line("Anna", 48, [[0, 0], [60, 0]]), make_line("Ben", 52, [[64, 0], [0, 0]])
    )
    doubled = label.transformed(np.diag([2.0, 2.0, 1.0]))
    assert (list(doubled.outlines), doubled.head, doubled.length_mm("hc", (0.1, 0.1))) == (["abdomen"], None, None)
    assert doubled.length_mm("ac", (0.1, 0.1)) == pytest.approx(2 * np.pi * 10)
    assert doubled.length_mm("fl", (0.1, 0.1)) == pytest.approx(12.4)


JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(["tcd", "nt", "centre"]), inner),
    max_leaves=6,
)


@given(st.sampled_from(list(FULL_LINE)), JSON)
def test_any_value_of_any_field_gives_finite_numbers_or_an_error_that_is_reported(key, value):
    try:
        label = Label.from_json(FULL_LINE | {key: value}, Path())
    except (KeyError, TypeError, ValueError):
        return
    assert all(np.isfinite(points).all() for points in label.points_px.values())
    assert json.dumps(label.to_json(Path()), allow_nan=False)


def test_class_directories_are_labels_and_a_subdirectory_is_one_patient(tmp_path, speckle):
    for name in ("Normal/p1/a.png", "Normal/p1/b.png", "hygroma/c.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(tmp_path / name), speckle)
    (tmp_path / "hygroma/notes.txt").write_text("from the archive")
    labels = read_labels(tmp_path)
    assert [(label.patient, label.nuchal_grade) for label in labels] == [("p1", 0), ("p1", 0), ("c.png", 3)]


def test_validation_is_split_from_train_by_patient():
    lines = [{"image": str(i), "patient": i // 3, "split": "train" if i < 600 else "test"} for i in range(660)]
    labels = [Label.from_json(line, ".") for line in lines]
    fit, validation = (select_split(labels, split, 0.2) for split in ("fit", "validation"))
    assert len(fit) + len(validation) == 600
    assert 80 < len(validation) < 160
    assert not {label.patient for label in fit} & {label.patient for label in validation}


def test_errors_count_answered_images_and_match_a_symmetric_pair_either_way():
    tcd = {"plane": "transcerebellar", "calipers": {"tcd": [[0, 0], [0, 40]]}}
    larger = {"plane": "transcerebellar", "calipers": {"tcd": [[0, 0], [0, 60]]}}
    summary = Summary.from_cases([make_case(tcd, plane="transcerebellar", tcd=[[0, 44], [0, 0]]), make_case(larger)])
    score = summary.calipers["tcd"]
    assert (score.n, score.answered, score.point_mm, score.length_mm, score.always_median_mm) == (2, 1, 1, 2, 5)
    assert summary.plane_f1 == {"transcerebellar": (pytest.approx(2 / 3), 2)}


def test_a_hygroma_call_on_what_is_no_head_is_a_false_measurement():
    cases = [
        make_case(
            {"plane": "other"},
            plane="first_trimester_sagittal",
            hygroma=ScreenResult(0.1, "cannot_assess"),
        ),
        make_case({"plane": "other"}),
    ]
    assert Summary.from_cases(cases).false_measurements == Proportion(1, 2)


def test_wilsons_interval_matches_newcombes_example():
    assert Proportion(81, 263).interval == pytest.approx((0.2553, 0.3662), abs=1e-4)


def test_auc_counts_a_tie_as_half():
    assert Auc.from_scores([0.9, 0.5], [0.5, 0.1]).value == 0.875
