"""The tables of planes, measurements, derived values and screens that drive training, decoding and every output."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeVar

from fetalsono.growth import CHARTS, THIRD_CENTILE_Z, WEIGHT_CHART, Chart, estimate_weight_g

TRANSCEREBELLAR = "transcerebellar"
TRANSVENTRICULAR = "transventricular"
TRANSTHALAMIC = "transthalamic"
OTHER_HEAD = "other_head"
PROFILE = "first_trimester_sagittal"
FEMUR = "femur"
ABDOMEN = "abdomen"
OTHER = "other"


@dataclass(frozen=True)
class Outline:
    """An ellipse that is labelled, and that the network predicts as a mask."""

    name: str
    """Its field in `labels.jsonl`."""
    title: str
    """The anatomy that it follows. The network's channel is `mask/<title>`."""
    circumference: str
    """The name of the measurement that is its length."""


@dataclass(frozen=True)
class BodyRegion:
    """A part of the fetus. Its `outline`, or else its `axis`, gives the region of interest for the second pass."""

    name: str
    outline: Outline | None = None
    axis: str | None = None
    """The name of a point pair that the network predicts."""
    axis_scale: float = 1
    """The long semi-axis of the region of interest, divided by the length of `axis`."""
    axis_boxes: tuple[str, str] | None = None
    """Where `axis` is not a caliper: the labelled boxes whose centres are its two points."""

    @property
    def title(self) -> str:
        return self.outline.title if self.outline else self.name


@dataclass(frozen=True)
class Plane:
    name: str
    title: str
    body_region: BodyRegion | None


HEAD_REGION = BodyRegion("head", Outline("head", "skull", "hc"))
PROFILE_REGION = BodyRegion("profile", axis="profile_axis", axis_scale=1.3, axis_boxes=("nt", "palate"))

PLANE_TABLE = {
    plane.name: plane
    for plane in (
        Plane(TRANSCEREBELLAR, "transcerebellar plane", HEAD_REGION),
        Plane(TRANSVENTRICULAR, "transventricular plane", HEAD_REGION),
        Plane(TRANSTHALAMIC, "transthalamic plane", HEAD_REGION),
        Plane(OTHER_HEAD, "head in no standard plane", HEAD_REGION),
        Plane(PROFILE, "first-trimester profile", PROFILE_REGION),
        Plane(FEMUR, "femur", BodyRegion("femur", axis="fl", axis_scale=0.8)),
        Plane(ABDOMEN, "abdomen", BodyRegion("trunk", Outline("abdomen", "abdomen", "ac"))),
        Plane(OTHER, "other view", None),
    )
}
PLANES = tuple(PLANE_TABLE)
BODY_REGIONS = {plane.body_region.name: plane.body_region for plane in PLANE_TABLE.values() if plane.body_region}
OUTLINES = {region.outline.name: region.outline for region in BODY_REGIONS.values() if region.outline}


def validate_plane(plane: str | None, allowed_names: tuple[str, ...] = PLANES) -> None:
    """Raise `ValueError` unless `plane` is in `allowed_names`, or is None."""
    if plane is not None and plane not in allowed_names:
        raise ValueError(f"plane is one of {', '.join(allowed_names)}, not {plane!r}")


def get_region_planes(region: BodyRegion) -> tuple[str, ...]:
    return tuple(name for name, plane in PLANE_TABLE.items() if plane.body_region == region)


HEAD_PLANES = get_region_planes(HEAD_REGION)
BRAIN_PLANES = tuple(plane for plane in HEAD_PLANES if plane != OTHER_HEAD)

_Points = TypeVar("_Points")

# 11w0d to 13w6d: the ages at which the limit of `nt` and the neck screen apply.
NECK_AGES_DAYS = (11 * 7, 13 * 7 + 6)
# From the last menstrual period to the due date.
TERM_DAYS = 280


@dataclass(frozen=True)
class Limit:
    """A threshold that raises a flag, in millimetres or as a z-score on the growth chart."""

    side: Literal["from", "over", "under"]
    mm: float | None = None
    z: float | None = None
    title: str | None = None
    """The display name of `z`."""
    ages_days: tuple[int, int] | None = None
    """The first and the last day on which it applies."""
    high_mm: float | None = None
    """From this length on, the flag also calls the value high."""
    needs_age: bool = False
    """Whether its plane is also scanned at ages at which a normal fetus exceeds it."""
    flags_near_values: bool = True
    """Whether a value that does not exceed it is flagged as borderline if the value's error band does."""

    @property
    def text(self) -> str:
        size = self.title or f"{self.mm:g} mm"
        return f"{size} or more" if self.side == "from" else f"{self.side} {size}"

    def applies_at_age(self, age_days: int | None) -> bool:
        """True also if `age_days` is None."""
        return self.ages_days is None or age_days is None or self.ages_days[0] <= age_days <= self.ages_days[1]

    def is_exceeded(self, value: float, threshold: float) -> bool:
        return {"from": value >= threshold, "over": value > threshold, "under": value < threshold}[self.side]


class Quantity:
    """The chart lookup and the limit test that `Structure` and `DerivedValue` share."""

    name: str
    title: str
    unit: str
    chart: Chart | None
    limits: tuple[Limit, ...]
    notable_limits: tuple[Limit, ...]
    """Those that the measurement table shows, and that raise no flag."""

    def find_chart(self, age_days: int | None) -> Chart | None:
        """Return `chart` if it covers `age_days`."""
        return self.chart if self.chart and age_days is not None and self.chart.covers_age(age_days) else None

    def compute_z(self, value: float | None, age_days: int | None) -> float | None:
        chart = self.find_chart(age_days)
        return chart.compute_z(value, age_days) if chart and age_days and value is not None else None

    def get_limit_value(self, limit: Limit, age_days: int | None) -> float | None:
        """The value of `limit` at `age_days`, or None where it does not apply or its chart needs another age."""
        if limit.z is None:
            return limit.mm if limit.applies_at_age(age_days) else None
        chart = self.find_chart(age_days)
        return chart.compute_value(limit.z, age_days) if chart and age_days else None

    def find_exceeded_limit(
        self, value: float, age_days: int | None, limits: tuple[Limit, ...] | None = None
    ) -> Limit | None:
        """The first of `limits`, by default its own, that `value` exceeds. `Limit.mm` applies to the rounded value."""
        for limit in self.limits if limits is None else limits:
            threshold = self.get_limit_value(limit, age_days)
            if threshold is not None and limit.is_exceeded(round(value, 1) if limit.z is None else value, threshold):
                return limit
        return None


@dataclass(frozen=True)
class Structure(Quantity):
    """A length that is measured on one image."""

    unit = "mm"

    name: str
    title: str
    planes: tuple[str, ...]
    colour: tuple[int, int, int]
    unclear: str
    """The reason given when it cannot be seen well enough."""
    source: Literal["points", "outline", "long_axis", "short_axis"] = "points"
    """Its own point pair, or the outline of its body region, or an axis of that outline."""
    ends: tuple[str, str] | None = None
    """The anatomy at each point, in order. None for a symmetric pair, whose upper point is first."""
    possible_mm: tuple[float, float] = (0.0, float("inf"))
    """The range for any fetus, however abnormal. Outside it, the scale or the points are wrong."""
    plausible_mm: tuple[float, float] = (0.0, float("inf"))
    """Wider than every chart from 11 weeks to term. A label outside it is more likely a mistake than an anomaly."""
    gross_error_mm: float = float("inf")
    """The length error from which evaluation counts a caliper as grossly wrong."""
    is_inside_outline: bool = False
    """Whether both points lie inside the outline of its body region."""
    can_be_zero: bool = False
    """Whether its two points can coincide, as those of an obliterated cistern do."""
    loinc: tuple[str, str] | None = None
    """Its code in a structured report, and that code's meaning. Without one, it gets a private code."""
    section: Literal["Fetal Biometry", "Fetal Long Bones", "Fetal Cranium", "Early Gestation"] = "Fetal Cranium"
    """Its container in a structured report."""
    limits: tuple[Limit, ...] = ()
    repeatability_tolerance: tuple[float, float] = (float("inf"), 0.0)
    """Millimetres, and a fraction of the larger value. Values of one fetus never differ by more than both."""
    largest_counts: bool = False
    absence_matters: bool = False
    """Whether a malformation can make it unmeasurable on its own plane, so that a missing value raises a flag."""
    bisects: str | None = None
    """A caliper across the midline, if this one lies on the midline."""
    notable_limits: tuple[Limit, ...] = ()
    caveat: str | None = None
    """A sentence that a report with this measurement includes once."""

    @property
    def chart(self) -> Chart | None:  # type: ignore[override]
        return CHARTS.get(self.name)

    @property
    def shape(self) -> Literal["line", "ellipse"]:
        return "ellipse" if self.source == "outline" else "line"

    @property
    def body_region(self) -> BodyRegion:
        region = PLANE_TABLE[self.planes[0]].body_region
        assert region is not None
        return region

    @property
    def outline(self) -> Outline | None:
        """The outline that its points come from, or None for a point pair."""
        return None if self.source == "points" else self.body_region.outline

    def select_points(self, axis_ends: _Points) -> _Points:
        """Its points among its outline's `axis_ends`: the two of the long axis, then the two of the short one."""
        return axis_ends[{"long_axis": slice(2), "short_axis": slice(2, 4)}.get(self.source, slice(4))]  # type: ignore[index]

    def can_be_measured_on(self, plane: str | None) -> bool:
        """A point pair is valid on any plane of its body region; a size from an outline only on its own `planes`."""
        return plane in (self.planes if self.outline else get_region_planes(self.body_region))


_TENTH_CENTILE = Limit("under", z=-1.281552, title="the 10th centile")
_NINETIETH_CENTILE = Limit("over", z=1.281552, title="the 90th centile")
_GROWTH_RESTRICTION = Limit("under", z=THIRD_CENTILE_Z, title="the 3rd centile", flags_near_values=False)
_SKULL_PLANES = (TRANSTHALAMIC, TRANSVENTRICULAR)
_NO_SKULL = "the outline of the skull is not clear enough"

STRUCTURES = {
    structure.name: structure
    for structure in (
        Structure(
            "tcd",
            "transcerebellar diameter",
            (TRANSCEREBELLAR,),
            (255, 214, 0),
            "the edges of the cerebellum are not clear enough",
            possible_mm=(2, 90),
            plausible_mm=(8, 65),
            is_inside_outline=True,
            loinc=("11863-8", "Transverse Cerebellar Diameter"),
            limits=(Limit("under", z=THIRD_CENTILE_Z, title="the 3rd centile"),),
            repeatability_tolerance=(3, 0.15),
            absence_matters=True,
        ),
        Structure(
            "cms",
            "cisterna magna",
            (TRANSCEREBELLAR,),
            (0, 229, 255),
            "the cisterna magna is not clear enough",
            ends=("vermis", "bone"),
            bisects="tcd",
            possible_mm=(0, 70),
            plausible_mm=(1, 20),
            gross_error_mm=2,
            is_inside_outline=True,
            can_be_zero=True,
            loinc=("11860-4", "Cisterna Magna Length"),
            limits=(Limit("over", 10), Limit("under", 2)),
            repeatability_tolerance=(4, 0.4),
            absence_matters=True,
        ),
        Structure(
            "nft",
            "nuchal fold",
            (TRANSCEREBELLAR,),
            (255, 110, 199),
            "the back of the head is not clear enough",
            ends=("bone", "skin"),
            bisects="tcd",
            possible_mm=(0, 70),
            plausible_mm=(1, 15),
            gross_error_mm=2,
            loinc=("12146-7", "Nuchal Fold thickness"),
            limits=(Limit("from", 6, ages_days=(15 * 7, 22 * 7 + 6), needs_age=True),),
            repeatability_tolerance=(3, 0.4),
            absence_matters=True,
        ),
        Structure(
            "aw",
            "atrial width",
            (TRANSVENTRICULAR,),
            (255, 145, 0),
            "the walls of the far ventricle are not clear enough",
            possible_mm=(0, 80),
            plausible_mm=(2, 25),
            gross_error_mm=2,
            is_inside_outline=True,
            loinc=("33196-7", "Posterior Horn Lateral ventricular width"),
            limits=(Limit("from", 10),),  # It has no `repeatability_tolerance`, because one fetus has two ventricles.
            largest_counts=True,
            absence_matters=True,
        ),
        Structure(
            "hc",
            "head circumference",
            _SKULL_PLANES,
            (118, 255, 3),
            _NO_SKULL,
            "outline",
            possible_mm=(25, 650),
            plausible_mm=(40, 400),
            loinc=("11984-2", "Head Circumference"),
            section="Fetal Biometry",
            limits=(Limit("under", z=-2, title="-2 SD"),),
            repeatability_tolerance=(8, 0.08),
        ),
        Structure(
            "bpd",
            "biparietal diameter, outer-outer",
            _SKULL_PLANES,
            (100, 181, 246),
            _NO_SKULL,
            "short_axis",
            possible_mm=(6, 200),
            plausible_mm=(10, 115),
            loinc=("11820-8", "Biparietal Diameter"),
            section="Fetal Biometry",
            repeatability_tolerance=(4, 0.12),
        ),
        Structure(
            "ofd",
            "occipitofrontal diameter",
            _SKULL_PLANES,
            (206, 147, 216),
            _NO_SKULL,
            "long_axis",
            possible_mm=(8, 240),
            plausible_mm=(12, 140),
            loinc=("11851-3", "Occipital-Frontal Diameter"),
            section="Fetal Biometry",
            repeatability_tolerance=(5, 0.12),
        ),
        Structure(
            "nt",
            "nuchal translucency",
            (PROFILE,),
            (0, 255, 170),
            "the borders of the translucency are not clear enough",
            possible_mm=(0, 50),
            plausible_mm=(0.4, 12),
            loinc=("33069-6", "Nuchal Translucency"),
            section="Early Gestation",
            limits=(Limit("from", 3.0, ages_days=NECK_AGES_DAYS, high_mm=3.5),),
            repeatability_tolerance=(2, 0.4),
            largest_counts=True,
        ),
        Structure(
            "fl",
            "femur length",
            (FEMUR,),
            (255, 171, 145),
            "the ends of the femur are not clear enough",
            possible_mm=(2, 110),
            plausible_mm=(3, 90),
            loinc=("11963-6", "Femur Length"),
            section="Fetal Long Bones",
            limits=(Limit("under", z=-2, title="-2 SD", flags_near_values=False),),
            repeatability_tolerance=(4, 0.12),
            caveat="A humerus cannot be told from a femur here: check the image, and reject its FL if it shows an arm.",
        ),
        Structure(
            "ac",
            "abdominal circumference",
            (ABDOMEN,),
            (255, 241, 118),
            "the outline of the abdomen is not clear enough",
            "outline",
            possible_mm=(20, 600),
            plausible_mm=(30, 450),
            loinc=("11979-2", "Abdominal Circumference"),
            section="Fetal Biometry",
            limits=(_GROWTH_RESTRICTION,),
            repeatability_tolerance=(12, 0.12),
            notable_limits=(_TENTH_CENTILE,),
        ),
    )
}


def get_plane_structures(plane: str) -> list[Structure]:
    """The structures whose own plane is `plane`, in display order."""
    return [structure for structure in STRUCTURES.values() if plane in structure.planes]


def get_outline_measurements(region: BodyRegion) -> tuple[str, ...]:
    """The names of the measurements that come from the outline of `region`."""
    return tuple(name for name, one in STRUCTURES.items() if one.outline and one.body_region == region)


@dataclass(frozen=True)
class DerivedValue(Quantity):
    """A value that is computed from the chosen lengths of one fetus."""

    name: str
    unit: str
    """A UCUM code. The value's column in `exams.csv` is `<name>_<unit>`."""
    inputs: tuple[str, ...]
    formula: Callable[..., float]
    """It takes the lengths of `inputs` in millimetres, in that order."""
    chart: Chart | None
    code: tuple[str, str]
    """Its LOINC code, and that code's meaning. The other codes have the same form."""
    title: str
    decimals: int = 0
    formula_relative_sd: float = 0
    """The formula's own error, as a fraction of the value."""
    formula_code: tuple[str, str] | None = None
    centile_code: tuple[str, str] | None = None
    discordance_code: tuple[str, str] | None = None
    """If set, an exam of several fetuses gives the discordance of this value."""
    limits: tuple[Limit, ...] = ()
    notable_limits: tuple[Limit, ...] = ()


DERIVED_VALUES = {
    derived.name: derived
    for derived in (
        DerivedValue(
            "efw",
            "g",
            ("hc", "ac", "fl"),
            estimate_weight_g,
            WEIGHT_CHART,
            ("11727-5", "Estimated Weight"),
            "estimated fetal weight",
            formula_relative_sd=0.075,
            formula_code=("11746-5", "EFW by AC, FL, HC, Hadlock 1985"),
            centile_code=("11767-1", "EFW percentile rank"),
            discordance_code=("98031-8", "EFW Discordance"),
            limits=(_GROWTH_RESTRICTION,),
            notable_limits=(_TENTH_CENTILE, _NINETIETH_CENTILE),
        ),
    )
}
QUANTITIES: dict[str, Quantity] = {**STRUCTURES, **DERIVED_VALUES}

Call = Literal["suspicious", "not_suspicious", "cannot_assess"]


@dataclass(frozen=True)
class Screen:
    """A prompt to look at one part of the fetus, with a score and a heat map. It is never a diagnosis."""

    name: str
    """Its key in a finding's JSON, and the name of its flag."""
    organ: str
    planes: tuple[str, ...]
    suspicion: str
    """What a `suspicious` image resembles."""
    structures: tuple[str, ...]
    """The measurements that make the call `suspicious` when they are past an upper limit."""
    label_field: str
    positive_labels: tuple[object, ...]
    negative_labels: tuple[object, ...]
    label_titles: tuple[tuple[object, str], ...]
    """Each value of `label_field` that a reader can give, with the words that complete "The <organ> is ..."."""
    ages_days: tuple[int, int] | None = None
    """The first and the last day on which it can give `not_suspicious`."""
    defers_to_limit_flags: bool = False
    """Whether its flag is omitted where it would only repeat the limit flag of one of `structures`."""
    inconclusive_structures: tuple[str, ...] = ()
    """Those of `structures` that are past their limit in many normal fetuses, and so give `cannot_assess` instead."""

    @property
    def title(self) -> str:
        return f"{self.organ} screen"


NECK_SCREEN = Screen(
    "hygroma",
    "neck",
    (PROFILE,),
    "a thick translucency or cystic hygroma",
    ("nt",),
    "nuchal_grade",
    (2, 3),
    (0,),
    ((0, "normal"), (1, "borderline"), (2, "thick"), (3, "like a cystic hygroma")),
    NECK_AGES_DAYS,
)
BRAIN_SCREEN = Screen(
    "brain",
    "brain",
    HEAD_PLANES,
    "one with excess fluid",
    ("aw", "cms"),
    "fluid",
    ("plain",),
    ("none",),
    (
        ("none", "free of excess fluid"),
        ("unsure", "possibly holding excess fluid"),
        ("plain", "plainly holding excess fluid"),
    ),
    defers_to_limit_flags=True,
    inconclusive_structures=("cms",),
)
SCREENS = {screen.name: screen for screen in (NECK_SCREEN, BRAIN_SCREEN)}
