"""Dates as people write them."""

import re
import unicodedata
from contextlib import suppress
from datetime import date

# Not `calendar`'s, which follow the locale.
_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_TIME = r"(t|\s+)\d\d?:\d\d(:\d\d(\.\d+)?)?\s*(z|[ap]m|[+-]\d\d:?\d\d)?$"
_IGNORED_WORDS = r"(?<=\d)(st|nd|rd|th)\b|\bof\b|\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*|[年月日년월일]"
_ADVICE = "write year, month and day, as in 2026-06-04"


def parse_date(text: str) -> date:
    """Raises `ValueError`, with the reason, unless `text` can mean exactly one day.

    >>> parse_date("4 June 2026") == parse_date("2026-06-04")
    True
    """
    written = re.sub(_IGNORED_WORDS, " ", re.sub(_TIME, "", unicodedata.normalize("NFKC", text).strip().casefold()))
    parts = re.findall(r"\d+|[^\W\d_]+", re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", written))
    if len(parts) != 3:
        raise ValueError(f"date {text!r} cannot be read: {_ADVICE}")
    if _is_year(parts[0]):
        orders = [parts]
    elif _is_year(parts[2]):
        orders = [parts[::-1], [parts[2], *parts[:2]]]
    else:
        raise ValueError(f"date {text!r} is ambiguous without a year of four digits: {_ADVICE}")
    days = set()
    for year, month, day in orders:
        with suppress(ValueError, OverflowError):
            days.add(date(int(year), _parse_month(month), int(day)))
    if len(days) > 1:
        raise ValueError(f"date {text!r} is ambiguous: it could be {min(days)} or {max(days)}. Write one of those")
    if not days:
        raise ValueError(f"date {text!r} is no day of the calendar: {_ADVICE}")
    return days.pop()


def _is_year(part: str) -> bool:
    return len(part) == 4 and part.isdecimal()


def _parse_month(part: str) -> int:
    named = [number for number, month in enumerate(_MONTHS, 1) if len(part) >= 3 and month.startswith(part)]
    return named[0] if named else int(part)
