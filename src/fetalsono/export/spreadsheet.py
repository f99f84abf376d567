"""`findings.csv`: a row for each finding, a column for each measurement."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fetalsono.anatomy import SCREENS, STRUCTURES
from fetalsono.export.wording import get_short_label

COLUMN_STEMS = {name: re.sub(r"\W", "_", get_short_label(name).lower()) for name in STRUCTURES}
# The columns of version 0.2.0 keep their positions. Those of any other measurement or screen come after them.
ORIGINAL_STEMS = ("tcd", "cms", "nft", "aw", "hc", "bpd_outer_outer", "ofd", "nt")
INTERVAL_SUFFIXES = ("low_mm", "high_mm")
_SCREEN_KEYS = ("call", "probability", "note")


def create_columns(stems: Iterable[str], suffixes: Sequence[str]) -> list[str]:
    return [f"{stem}_{suffix}" for stem in stems for suffix in suffixes]


COLUMNS = tuple(
    dict.fromkeys(
        [
            *("source", "frame", "frames", "region", "plane", "plane_confidence"),
            *("spacing_x_mm", "spacing_y_mm", "age_days"),
            *create_columns(ORIGINAL_STEMS, ["mm"]),
            *("placed", "edited", "withheld", "hygroma_call", "hygroma_probability", "hygroma_note"),
            *("study_uid", "instance_uid", "models", "picture", "error"),
            *create_columns(ORIGINAL_STEMS, INTERVAL_SUFFIXES),
            "image_notes",
            *create_columns(SCREENS, _SCREEN_KEYS),
            *create_columns(COLUMN_STEMS.values(), ["mm", *INTERVAL_SUFFIXES]),
        ]
    )
)


def get_finding_cells(entry: Mapping[str, Any], picture: str | None) -> dict[str, object]:
    """Return the value for each of `COLUMNS`, with None for an empty cell.

    `entry` is a line of `findings.jsonl`, so that a stored finding gives the row that it gave when it was written.
    """
    measurements = entry["measurements"]
    x_mm, y_mm = entry["spacing_mm"] or (None, None)
    cells = {
        **entry,
        "region": " ".join(map(str, entry["region"] or ())),
        "spacing_x_mm": x_mm,
        "spacing_y_mm": y_mm,
        **{f"{COLUMN_STEMS[name]}_mm": measurement["mm"] for name, measurement in measurements.items()},
        **get_interval_cells({name: measurement.get("interval_mm") for name, measurement in measurements.items()}),
        "placed": " ".join(measurements),
        "edited": " ".join(name for name, measurement in measurements.items() if measurement["edited"]),
        "withheld": "; ".join(f"{name}: {reason}" for name, reason in entry["withheld"].items()),
        **{f"{name}_{key}": entry[name][key] for name in SCREENS if entry.get(name) for key in _SCREEN_KEYS},
        "models": "; ".join(f"{name} {version}" for name, version in entry["models"].items()),
        "picture": picture,
        "image_notes": " ".join(entry.get("notes", ())),
    }
    return {column: escape_csv_formula(cells.get(column)) for column in COLUMNS}


def get_interval_cells(intervals_mm: Mapping[str, Sequence[float] | None]) -> dict[str, float]:
    return {
        f"{COLUMN_STEMS[name]}_{suffix}": length_mm
        for name, interval_mm in intervals_mm.items()
        for suffix, length_mm in zip(INTERVAL_SUFFIXES, interval_mm or (), strict=False)
    }


def escape_csv_formula(cell: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    return f"'{cell}" if isinstance(cell, str) and re.match(r"[\t\r\n]|\s*[=+\-@]", cell) else cell
