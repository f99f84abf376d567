"""The model against each reader, beside the readers against each other (Shankar et al. 2022, figure 2)."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from statistics import fmean
from typing import NamedTuple, Self

from numpy.typing import ArrayLike

from fetalsono.evaluation.agreement.estimates import Estimate, Icc, estimate_mean, estimate_mean_error
from fetalsono.evaluation.calipers import Pair, compute_point_error_mm
from fetalsono.label_format import Label

Raters = Callable[[Label], Mapping[str, Label]]


def get_readers(label: Label) -> dict[str, Label]:
    return {str(reading.reader): reading for reading in label.readings}


def get_passes(label: Label) -> dict[str, Label]:
    base_label = replace(label, outlines={}, hc_mm=None)
    return {f"pass {number}": replace(base_label, calipers=calipers) for number, calipers in enumerate(label.passes, 1)}


class _Rating(NamedTuple):
    mm: float
    points_px: ArrayLike | None


class _Image(NamedTuple):
    pair: Pair
    model: _Rating
    raters: dict[str, _Rating]


Error = Callable[[_Image, _Rating, _Rating], float]


@dataclass(frozen=True)
class Contrast:
    """Mean absolute differences in millimetres, on the same images."""

    model: Estimate | None
    raters: Estimate | None
    excess: Estimate | None
    """`model` minus `raters`."""

    @classmethod
    def from_images(cls, images: Sequence[_Image], error: Error) -> Self:
        def average_error(image: _Image, rating_pairs: Iterable[tuple[_Rating, _Rating]]) -> float:
            return fmean(error(image, *rating_pair) for rating_pair in rating_pairs)

        patients = [image.pair.case.label.patient for image in images]
        model = [average_error(image, ((image.model, rating) for rating in image.raters.values())) for image in images]
        raters = [average_error(image, combinations(image.raters.values(), 2)) for image in images]
        excess = [model_error - rater_error for model_error, rater_error in zip(model, raters, strict=True)]
        return cls(
            estimate_mean_error(model, patients), estimate_mean_error(raters, patients), estimate_mean(excess, patients)
        )


@dataclass(frozen=True)
class RaterAgreement:
    """Over the images that the model answered and at least two raters measured."""

    images: int
    point: Contrast
    length: Contrast
    icc_raters: Icc | None
    icc_with_model: Icc | None
    bias_by_rater: dict[str, tuple[int, Estimate | None]]
    """For each rater, their image count, and the mean of the model's length minus theirs."""

    @classmethod
    def from_pairs(cls, name: str, pairs: Sequence[Pair], get_raters: Raters) -> Self | None:
        def point_error(image: _Image, first: _Rating, second: _Rating) -> float:
            assert first.points_px is not None and second.points_px is not None
            return compute_point_error_mm(name, first.points_px, second.points_px, image.pair.spacing_mm)

        if not (images := [image for pair in pairs if (image := _collect_ratings(name, pair, get_raters))]):
            return None
        with_points = [
            image for image in images if all(rating.points_px is not None for rating in image.raters.values())
        ]
        # A two-way ICC needs the same raters on every image, so it uses the most frequent set of raters.
        panel = Counter(tuple(sorted(image.raters)) for image in images).most_common(1)[0][0]
        table = [
            [image.model.mm, *(image.raters[rater].mm for rater in panel)]
            for image in images
            if image.raters.keys() >= set(panel)
        ]
        return cls(
            len(images),
            Contrast.from_images(with_points, point_error),
            Contrast.from_images(images, lambda _, first, second: abs(first.mm - second.mm)),
            Icc.from_ratings([row[1:] for row in table]),
            Icc.from_ratings(table),
            {
                rater: _estimate_bias(rater, images)
                for rater in sorted({rater for image in images for rater in image.raters})
            },
        )


def _collect_ratings(name: str, pair: Pair, get_raters: Raters) -> _Image | None:
    ratings = {
        rater: _Rating(mm, label.calipers.get(name))
        for rater, label in get_raters(pair.case.label).items()
        if (mm := label.length_mm(name, pair.spacing_mm)) is not None
    }
    if pair.predicted_mm is None or len(ratings) < 2:
        return None
    return _Image(pair, _Rating(pair.predicted_mm, pair.case.finding.measurements[name].points), ratings)


def _estimate_bias(rater: str, images: Sequence[_Image]) -> tuple[int, Estimate | None]:
    selected = [image for image in images if rater in image.raters]
    differences = [image.model.mm - image.raters[rater].mm for image in selected]
    return len(selected), estimate_mean(differences, [image.pair.case.label.patient for image in selected])
