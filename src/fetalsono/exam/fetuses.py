"""Fetus labels, as a user types them and as a scanner writes them in `SeriesDescription`."""

import re
from typing import NamedTuple

from fetalsono.export.wording import replace_control_characters

_MULTIPLE = r"twins?|triplets?|quadruplets?|zwillinge?|drillinge?|jumeaux?|gemel+[oi]s?|gemelar|tweeling|tvilling"
_SINGLE = r"fo?etus|feto|baby"
# "Fetus 4 chamber", "Baby 3-D" and "Twins 2. trimester" name no fetus.
_NOT_A_LABEL = r"[ .-]*(?:d|ch|chambers?|v|vv|vessels?|trim\w*)\b"
_LABEL = rf"(?:[a-d]|[1-4](?!{_NOT_A_LABEL})|i{{1,3}})\b"
_LABELS = re.compile(rf"\b(?:{_MULTIPLE}|{_SINGLE})[ #:(-]*({_LABEL}(?: *(?:and|[&+/,]) *{_LABEL})*)")
_FIRST_LABELS = ("A", "1", "I")


class FetusDescription(NamedTuple):
    label: str
    """Empty unless the description names exactly one fetus."""
    implies_multiple: bool


def normalize_fetus_label(text: str) -> str:
    """`a`, `Twin A` and `fetus A` are one fetus."""
    words = replace_control_characters(text).upper().split()
    return " ".join(words[1:] if len(words) > 1 and words[0] in ("TWIN", "TRIPLET", "FETUS") else words)


def parse_fetus_description(description: str) -> FetusDescription:
    """Parse a `SeriesDescription`. "Fetus A" does not imply a second fetus, because scanners also call a singleton so.

    >>> parse_fetus_description("OB_TwinB_head")
    FetusDescription(label='B', implies_multiple=True)
    """
    text = description.replace("_", " ").casefold()
    labels = {label.upper() for match in _LABELS.findall(text) for label in re.findall(r"\b(?:\w|i+)\b", match)}
    implies_multiple = bool(re.search(rf"\b(?:{_MULTIPLE})(?:{_LABEL}|\b)", text) or labels.difference(_FIRST_LABELS))
    return FetusDescription(labels.pop() if len(labels) == 1 else "", implies_multiple)
