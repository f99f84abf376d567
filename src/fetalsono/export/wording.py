"""The display text that all outputs share."""

import re

from fetalsono.anatomy import OTHER, PLANE_TABLE, QUANTITIES, SCREENS
from fetalsono.clinical.derived import DerivedResult
from fetalsono.clinical.flags import Flag, format_value
from fetalsono.findings import Finding, Measurement, ScreenResult

DISCLAIMER = "Research software, not a medical device."


def get_plane_title(plane: str | None) -> str:
    """A label can name a plane that is not in `PLANE_TABLE`."""
    name = plane or OTHER
    return PLANE_TABLE[name].title if name in PLANE_TABLE else f"{name} plane"


def get_short_label(name: str) -> str:
    """The abbreviation, with whatever qualifies the title: `TCD`, but `BPD outer-outer`."""
    return f"{name.upper()} {QUANTITIES[name].title.partition(', ')[2]}".strip()


def format_length(measurement: Measurement) -> str:
    return "no scale" if measurement.mm is None else f"{measurement.mm:.1f} mm"


def format_interval(name: str, interval: tuple[float, float] | None) -> str:
    """Empty if `interval` is None."""
    ends = [format_value(name, end, with_unit=False) for end in interval or ()]
    return f"95% interval {' to '.join(ends)}" if ends else ""


def format_centile(measurement: Measurement | DerivedResult) -> str:
    """Empty where there is none. The tails of a chart are not known well enough for a number."""
    if (centile := measurement.centile) is None:
        return ""
    return "<1" if centile < 1 else ">99" if centile > 99 else f"{centile:.1f}" if centile < 5 else f"{centile:.0f}"


def format_z(measurement: Measurement | DerivedResult) -> str:
    return "" if measurement.z is None else f"{measurement.z:+z.2f}"


def get_flag_title(flag: Flag) -> str:
    if flag.name == "dates":
        return "one exam?"
    return {"firm": "look again", "conflict": "one fetus?"}.get(flag.kind, flag.kind.replace("_", " "))


def format_flag(flag: Flag) -> str:
    return f"{flag.text} See {flag.image}." if flag.image else flag.text


def format_flag_line(flag: Flag) -> str:
    return f"{get_flag_title(flag).capitalize()}: {format_flag(flag)}"


def replace_control_characters(text: str) -> str:
    """Replace control characters, bidirectional overrides and lone surrogates in `text` with U+FFFD."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]", "\ufffd", text)


def format_call(result: ScreenResult) -> str:
    return result.call.replace("_", " ")


def format_screen(name: str, result: ScreenResult) -> str:
    return f"{SCREENS[name].title.capitalize()}: {format_call(result)}"


def format_frame(finding: Finding) -> str:
    """Empty for a still. Frames count from 0, as in the JSON."""
    return f"frame {finding.frame}" if (finding.frames or 1) > 1 else ""
