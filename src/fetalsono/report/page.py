"""The report as one HTML file that fetches nothing."""

from functools import cache
from typing import Any

import jinja2

from fetalsono.scans.formats import OUTPUT_MARK


def render_page(content: dict[str, Any]) -> bytes:
    return _load_template().render(content, mark=OUTPUT_MARK).encode()


@cache
def _load_template() -> jinja2.Template:
    loader = jinja2.PackageLoader("fetalsono.report")
    return jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined).get_template(
        "page.html"
    )
