"""The format of `agreement.json`. Its keys are stable, and independent of the names of fields."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from fetalsono.anatomy import NECK_SCREEN
from fetalsono.evaluation.agreement.classes import PlaneAgreement, ScreenAgreement
from fetalsono.evaluation.agreement.estimates import Estimate, Icc
from fetalsono.evaluation.agreement.lengths import Errors, LengthAgreement, PercentErrors
from fetalsono.evaluation.agreement.readers import Contrast, RaterAgreement
from fetalsono.evaluation.agreement.results import Agreement
from fetalsono.evaluation.agreement.subgroups import Subgroup
from fetalsono.evaluation.statistics import Proportion

Json = dict[str, Any]
T = TypeVar("T")

_NECK_CLASS_KEYS = {"positive": "thick", "nonstandard": "odd"}
_NEGATIVE_SUFFIXES = {"labelled": "", "standard": "_standard", "unlabelled": "_unlabelled"}


def serialize_agreement(agreement: Agreement) -> Json:
    return {
        "images": agreement.images,
        "patients": agreement.patients,
        "models": agreement.models,
        "lengths": _map_values(_serialize_lengths, agreement.lengths),
        "relative_errors": _map_values(_serialize_percent_errors, agreement.percent_errors),
        "readers": _map_values(_serialize_raters, agreement.readers),
        "passes": _map_values(_serialize_raters, agreement.passes),
        "planes": _serialize_planes(agreement.planes),
        **_serialize_screens(agreement.screens),
        "by_scanner": _map_values(_serialize_subgroup, agreement.by_scanner),
        "by_head_size": _map_values(_serialize_subgroup, agreement.by_head_size),
    }


def _map_values(serialize: Callable[[T], Any], values: Mapping[str, T]) -> Json:
    return {key: serialize(value) for key, value in values.items()}


def _serialize_estimate(estimate: Estimate | None) -> Json | None:
    return {"value": estimate.value, "interval": estimate.interval} if estimate else None


def _serialize_estimates(**estimates: Estimate | None) -> Json:
    return _map_values(_serialize_estimate, estimates)


def _serialize_icc(icc: Icc | None) -> Json | None:
    if icc is None:
        return None
    return {**_serialize_estimates(single=icc.single, average=icc.average), "images": icc.images, "raters": icc.raters}


def _serialize_errors(errors: Errors) -> Json:
    return {
        "answered": errors.answered.to_json(),
        "patients": errors.patients,
        **_serialize_estimates(point=errors.point, length=errors.length, bias=errors.bias),
        "always_median": _serialize_estimate(errors.always_median),
    }


def _serialize_percent_errors(errors: PercentErrors) -> Json:
    estimates = _serialize_estimates(length_percent=errors.length, bias_percent=errors.bias)
    return {"answered": errors.answered.to_json(), **estimates}


def _serialize_lengths(lengths: LengthAgreement) -> Json:
    limits = lengths.limits
    return {
        "errors": _serialize_errors(lengths.errors),
        "limits": _serialize_estimates(lower=limits.lower, upper=limits.upper) if limits else None,
        "icc": _serialize_icc(lengths.icc),
    }


def _serialize_contrast(contrast: Contrast) -> Json:
    return _serialize_estimates(model=contrast.model, raters=contrast.raters, excess=contrast.excess)


def _serialize_raters(raters: RaterAgreement) -> Json:
    return {
        "images": raters.images,
        "point": _serialize_contrast(raters.point),
        "length": _serialize_contrast(raters.length),
        "icc_raters": _serialize_icc(raters.icc_raters),
        "icc_with_model": _serialize_icc(raters.icc_with_model),
        "bias_by_rater": {key: [n, _serialize_estimate(bias)] for key, (n, bias) in raters.bias_by_rater.items()},
    }


def _serialize_planes(planes: PlaneAgreement) -> Json:
    return {
        "confusion": planes.confusion,
        "accuracy": planes.accuracy.to_json(),
        "recall": _map_values(Proportion.to_json, planes.recall),
        "precision": _map_values(Proportion.to_json, planes.precision),
    }


def _serialize_screens(screens: Mapping[str, ScreenAgreement]) -> Json:
    """The neck screen's key is `screen`, and any other's is `<name>_screen`, as in `metrics.json`."""
    entries: dict[str, Json] = {}
    for name, screen in screens.items():
        key, class_keys = ("screen", _NECK_CLASS_KEYS) if name == NECK_SCREEN.name else (f"{name}_screen", {})
        entries[key] = {
            "calls": {class_keys.get(class_name, class_name): counts for class_name, counts in screen.calls.items()},
            "sensitivity": screen.sensitivity.to_json(),
        }
        for group, (specificity, auc) in screen.negatives.items():
            entries[key][f"specificity{_NEGATIVE_SUFFIXES[group]}"] = specificity.to_json()
            entries[key][f"auc{_NEGATIVE_SUFFIXES[group]}"] = auc.to_json() if auc else None
    return entries


def _serialize_subgroup(subgroup: Subgroup) -> Json:
    screens = _serialize_screens(subgroup.screens)
    neck = screens.pop("screen")
    return {
        "images": subgroup.images,
        "errors": _map_values(_serialize_errors, subgroup.errors),
        "right_plane": subgroup.right_plane.to_json(),
        "sensitivity": neck["sensitivity"],
        "specificity": neck["specificity"],
        **screens,
    }
