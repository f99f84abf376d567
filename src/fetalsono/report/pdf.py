"""The report as a PDF, set by Typst, which shapes any script that the machine has a font for."""

import json
from functools import cache
from pathlib import Path
from typing import Any

import typst

from fetalsono.scans.formats import OUTPUT_MARK

_TEMPLATE = Path(__file__).with_name("templates") / "report.typ"


def render_pdf(content: dict[str, Any]) -> bytes:
    # The content goes in as data, so a name is never read as markup.
    pdf = typst.compile(str(_TEMPLATE), font_paths=_load_fonts(), sys_inputs={"report": json.dumps(content)})
    # A comment here moves no object, so the file's offsets stay right.
    body, keyword, end = bytes(pdf).rpartition(b"startxref")
    return body + f"%{OUTPUT_MARK}\n".encode() + keyword + end


@cache
def _load_fonts() -> typst.Fonts:
    return typst.Fonts()
