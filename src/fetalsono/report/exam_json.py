"""An exam's chosen values, derived values, calls and flags as JSON. It holds no patient name or ID."""

import json
from typing import Any

from fetalsono.anatomy import DERIVED_VALUES, SCREENS
from fetalsono.clinical.assessment import Assessment
from fetalsono.exam import Exam
from fetalsono.scans.formats import OUTPUT_MARK

SCHEMA = 1


def encode_exam_json(exam: Exam) -> bytes:
    document = {
        "generator": OUTPUT_MARK,
        "schema": SCHEMA,
        "study_uid": exam.tags.get("StudyInstanceUID"),
        "age_days": exam.age.days,
        "age_source": exam.age.source,
        "fetuses": [_serialize_fetus(label, fetus) for label, fetus in exam.fetuses.items()],
        "discordance_percent": exam.discordances_percent,
    }
    return json.dumps(document, indent=1, allow_nan=False).encode()


def _serialize_fetus(label: str, fetus: Assessment) -> dict[str, Any]:
    screens = fetus.screens
    return {
        "fetus": label or None,
        "measurements": {
            name: {"image": chosen.image, **chosen.measurement.to_json(is_dated=True)}
            for name, (chosen, *_) in fetus.candidates.items()
        },
        "derived": {name: result.to_json(DERIVED_VALUES[name].unit) for name, result in fetus.derived.items()},
        "withheld": dict(fetus.missing),
        "not_seen": list(fetus.not_seen),
        **{name: screens[name].to_json() if name in screens else None for name in SCREENS},
        "flags": [flag.to_json() for flag in fetus.flags],
    }
