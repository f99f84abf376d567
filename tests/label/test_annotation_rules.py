"""The regression check, the ranking and the store's format, without a server."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from fetalsono.anatomy import SCREENS
from fetalsono.cli import main
from fetalsono.findings import Finding, Measurement, ScreenResult
from fetalsono.geometry import Ellipse
from fetalsono.inference import Measurer
from fetalsono.inference.bundle import CALIPERS, HYGROMA
from fetalsono.label.annotations import AnnotationStore
from fetalsono.label.regression_check import AcceptanceResults, find_regressions
from fetalsono.label.roles import get_plane_role, select_patients
from fetalsono.label.samples import compute_uncertainty
from fetalsono.label_format import Label

OLD = AcceptanceResults({"tcd": [0.5, 0.5], "aw enlarged": [0.4, None]}, {"hygromas": [True, False]})


def test_a_model_that_is_as_good_or_answers_more_is_no_worse():
    assert (
        find_regressions(
            OLD, AcceptanceResults({"tcd": [0.6, 0.48], "aw enlarged": [0.4, 1.0]}, {"hygromas": [True] * 2})
        )
        == []
    )


@pytest.mark.parametrize(
    ("errors_mm", "correct", "expected_message"),
    [
        ({"aw enlarged": [0.5, None]}, {}, "aw enlarged: the mean error rose from 0.40 to 0.50 mm, n = 1"),
        ({"aw enlarged": [None, None]}, {}, "aw enlarged: answered in 0 of 2, down from 1"),
        ({}, {"hygromas": [False, False]}, "hygromas: correct in 0 of 2, down from 1"),
    ],
)
def test_a_gain_in_one_output_does_not_offset_a_loss_in_another(errors_mm, correct, expected_message):
    assert find_regressions(
        OLD, AcceptanceResults(OLD.errors_mm | {"tcd": [0, 0]} | errors_mm, OLD.correct | correct)
    ) == [expected_message]


@pytest.mark.parametrize("screen", SCREENS.values(), ids=SCREENS)
def test_uncertainty_grows_with_a_withheld_caliper_and_a_score_near_the_threshold(screen):
    measurer, plane, name = Measurer.load(), screen.planes[0], screen.structures[0]
    measurements, screens = (
        {name: Measurement(((0, 0), (0, 9)), 2.5, 0.9)},
        {screen.name: ScreenResult(0, "not_suspicious")},
    )
    confident = Finding("", plane=plane, plane_confidence=1, measurements=measurements, screens=screens)
    threshold = measurer.bundles[get_plane_role(measurer, plane)].settings["thresholds"][screen.name]
    for changes in (
        {"measurements": {}, "withheld": {name: "unclear"}},
        {"screens": {screen.name: ScreenResult(threshold, "suspicious")}},
        {"plane_confidence": 0.5},
    ):
        assert compute_uncertainty(replace(confident, **changes), measurer) > compute_uncertainty(confident, measurer)


@pytest.mark.parametrize(
    ("fields", "expected_roles"),
    [
        ({"fluid": "plain"}, [CALIPERS]),
        ({"fluid": "unsure"}, []),
        ({"outlines": {"abdomen": Ellipse((9, 9), (5, 4), 0)}}, [CALIPERS]),
        ({"nuchal_grade": 0}, [HYGROMA]),
        ({"nuchal_grade": 1, "calipers": {"nt": np.eye(2)}}, []),
    ],
)
def test_a_patient_counts_only_for_the_bundle_whose_output_is_labelled(fields, expected_roles):
    labels = [Label(Path("a"), "test", "p", **fields)]
    bundles = Measurer.load().bundles
    assert [role for role, bundle in bundles.items() if select_patients(bundle, labels, "test")] == expected_roles


def test_a_label_of_format_1_opens_whole_and_one_that_cannot_is_named(tmp_path):
    sample = {"file": "a/IM_1", "digest": "ab" * 32, "frame": 0, "pane": 0, "patient": "p", "scanner": None}
    stored = {"format": 1, "sample": sample, "reader": "Anna", "made_at": "2026-01-15T09:00:00+00:00", "revision": 1}
    stored |= {"marks": {"plane": "other"}, "not_visible": [], "blind": True, "proposal": None, "moved": {}}
    stored |= {"plane_changed": False}
    (tmp_path / "labels").mkdir()
    for name, text in {"good": json.dumps(stored), "cut": "{", "later": json.dumps(stored | {"format": 2})}.items():
        (tmp_path / "labels" / f"{name}.json").write_text(text)
    problems = []
    ((reading,),) = AnnotationStore(tmp_path, problems.append).group_latest()
    assert reading.to_json() | {"format": 1} == stored | {"is_spacing_given": None}
    assert "cut.json is damaged" in problems[0] and "later.json has format 2" in problems[1]


def test_the_store_cannot_lie_in_the_studies_and_the_studies_must_exist(tmp_path, capsys):
    assert main(["label", "serve", "--studies", str(tmp_path), "--store", str(tmp_path / "store")]) == 2
    assert main(["label", "serve", "--studies", str(tmp_path / "missing")]) == 2
    assert "missing is not a directory" in capsys.readouterr().err and not list(tmp_path.iterdir())
