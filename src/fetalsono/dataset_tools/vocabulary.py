"""Parsers of user-typed names and numbers. Each raises `ValueError` with the cause."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any, TypeVar

from fetalsono.anatomy import BODY_REGIONS, OTHER, PROFILE, STRUCTURES, TRANSCEREBELLAR, TRANSTHALAMIC, TRANSVENTRICULAR
from fetalsono.export.wording import get_short_label
from fetalsono.label_format import ANY_HEAD, CLASS_DIRECTORY_GRADES
from fetalsono.label_format.label import LABEL_PLANES, SCREENS_BY_FIELD, normalize_text

T = TypeVar("T")


def normalize_token(text: str) -> str:
    """Return the letters and digits of `text`, case-folded."""
    return re.sub(r"[\W_]+", "", normalize_text(text).casefold())


MEASUREMENT_WORDS = {
    normalize_token(word): name
    for name, structure in STRUCTURES.items()
    for word in (name, get_short_label(name), structure.title.partition(",")[0])
} | {"cm": "cms", "nf": "nft"}
# Anatomy as a name for its measurement. These also occur in images' names, so they are not searched for in file names.
MEASUREMENT_HEADINGS = {
    word: region.outline.circumference if region.outline else str(region.axis)
    for region in BODY_REGIONS.values()
    if region.outline or region.axis in STRUCTURES
    for word in (region.title, region.outline.name if region.outline else region.name)
} | MEASUREMENT_WORDS
PLANE_WORDS = {normalize_token(plane): plane for plane in (*LABEL_PLANES, ANY_HEAD)} | {
    "tc": TRANSCEREBELLAR,
    "tv": TRANSVENTRICULAR,
    "tt": TRANSTHALAMIC,
    "profile": PROFILE,
    "notahead": OTHER,
}
GRADE_WORDS = CLASS_DIRECTORY_GRADES | {"borderline": 1, "thick": 2, "cystichygroma": 3}
SCREEN_WORDS: dict[str, dict[str, Any]] = {
    key: {str(value): value for value, _ in screen.label_titles} for key, screen in SCREENS_BY_FIELD.items()
}
"""For each screen's `label_field`, its values by their spellings."""
SCREEN_WORDS["nuchal_grade"] |= GRADE_WORDS
YES_OR_NO = {"yes": True, "y": True, "true": True, "1": True, "no": False, "n": False, "false": False, "0": False}

# The longest first, so that "BPD outer-outer" matches whole. A separator can occur between any two letters.
_MEASUREMENT_IN_NAME = re.compile(
    "(?<![^\\W\\d_])({})(?![^\\W\\d_])".format(
        "|".join("[ _-]?".join(word) for word in sorted(MEASUREMENT_WORDS, key=len, reverse=True))
    ),
    re.IGNORECASE,
)
_BLANKS = ("", "na", "nan", "null", "none")
_GROUPED = re.compile(r"[-+]?\d{1,3}(?:(?:[ ']\d{3})+(?:[.,]\d+)?|(?:,\d{3})+\.\d+|(?:\.\d{3})+,\d+)")
_PLAIN = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d{1,2})?")


def is_blank(text: str) -> bool:
    """Empty, a dash, or a spelling of "not available"."""
    return normalize_token(text) in _BLANKS


def parse_word(text: str, words: Mapping[str, T]) -> T:
    if (word := normalize_token(text)) not in words:
        raise ValueError(f"{text!r} is none of {', '.join(words)}")
    return words[word]


def parse_screen_label(text: str, field: str) -> Any:
    """A spreadsheet may store the grade 2 as 2.0, and "0.3" must not pass for a word."""
    number = re.fullmatch(r"(\d)([.,]0+)?", text)
    if not number and normalize_token(text).isdigit():
        raise ValueError(f"{text!r} is none of {', '.join(SCREEN_WORDS[field])}")
    return parse_word(number[1] if number else text, SCREEN_WORDS[field])


def parse_number(text: str, unit: str = "") -> float:
    """Parse a number with a decimal point or comma, and an optional `unit`."""
    digits = normalize_text(text).lower().replace("\u2212", "-").removesuffix(unit).strip()
    # No image is 10,000 pixels wide, so a thousands separator can follow only a single digit.
    if re.fullmatch(r"[-+]?[1-9][.,]\d{3}", digits):
        raise ValueError(f"{text!r} may be a decimal or thousands: write it with no separator, or add a last 0")
    if _GROUPED.fullmatch(digits):
        digits = re.sub(r"[ ']|[.,](?=\d+[.,])", "", digits)
    if not _PLAIN.fullmatch(digits) or abs(number := float(digits.replace(",", "."))) >= 1e6:
        raise ValueError(f"{text!r} is not a number{f' of {unit}' if unit else ''}")
    return number


def find_measurement_name(name: str, image_name: str = "") -> str | None:
    """Return the one measurement that a name such as `IM_0004_TCD` holds more often than `image_name` does."""
    found, in_image_name = (
        Counter(MEASUREMENT_WORDS[normalize_token(word)] for word in _MEASUREMENT_IN_NAME.findall(text))
        for text in (name, image_name)
    )
    return next(iter(added)) if len(added := found - in_image_name) == 1 else None


def list_names_without_measurement(name: str) -> list[str]:
    """Return `name` without each measurement word in turn, and then without all. `3ac4_TCD` gives `3ac4` too."""
    remainders = [name[: match.start()] + name[match.end() :] for match in _MEASUREMENT_IN_NAME.finditer(name)]
    return [remainder.strip(" _-.") for remainder in (*remainders, _MEASUREMENT_IN_NAME.sub("", name))]
