"""`agreement.html`: one self-contained file, with no script."""

import base64
import json
import re
from collections.abc import Mapping
from pathlib import Path

import jinja2

from fetalsono import __version__
from fetalsono.anatomy import PLANES, SCREENS, STRUCTURES
from fetalsono.evaluation.agreement import figures
from fetalsono.evaluation.agreement.case_table import write_case_table
from fetalsono.evaluation.agreement.estimates import MIN_PATIENTS
from fetalsono.evaluation.agreement.lengths import AnsweredPairs
from fetalsono.evaluation.agreement.readers import RaterAgreement
from fetalsono.evaluation.agreement.results import Agreement
from fetalsono.evaluation.agreement.serialization import serialize_agreement
from fetalsono.evaluation.agreement.worst_cases import LABEL_COLOUR, MODEL_COLOUR, find_worst_cases
from fetalsono.evaluation.calipers import collect_length_pairs
from fetalsono.evaluation.summary import Summary
from fetalsono.export.atomic import write_atomically
from fetalsono.export.wording import DISCLAIMER, get_plane_title, get_short_label

PAGE = "agreement.html"


def write_agreement(summary: Summary, output_directory: str | Path, split: str) -> Path:
    """Write the page, `agreement.json` and `cases.csv` to `output_directory`. Returns the page's path."""
    cases, output_directory = summary.cases, Path(output_directory)
    pairs = {name: selected for name in STRUCTURES if (selected := collect_length_pairs(name, cases))}
    results, all_cases = Agreement.from_cases(cases, pairs, summary.abnormal_cases), cases + summary.abnormal_cases
    answers = {name: answered for name in pairs if (answered := AnsweredPairs.from_pairs(pairs[name])).pairs}
    page = _load_template().render(
        summary=summary,
        results=results,
        split=split,
        bland_altman={name: figures.draw_bland_altman(answers[name], results.lengths[name]) for name in answers},
        roc={name: figures.draw_roc(screen, all_cases, results.screens[name]) for name, screen in SCREENS.items()},
        bars={"readers": _draw_bars(results.readers, "readers"), "passes": _draw_bars(results.passes, "passes")},
        worst=find_worst_cases(cases, pairs, summary.abnormal_cases),
        case_numbers={case.label: number for number, case in enumerate(all_cases, 1)},
    )
    output_directory.mkdir(parents=True, exist_ok=True)
    with (
        write_atomically(output_directory / PAGE) as html,
        write_atomically(output_directory / "agreement.json") as numbers,
        write_atomically(output_directory / "cases.csv") as table,
    ):
        html.write_text(page, "utf-8", "backslashreplace")
        numbers.write_text(json.dumps(serialize_agreement(results), indent=2, allow_nan=False))
        write_case_table(cases, pairs, summary.abnormal_cases, table)
    return output_directory / PAGE


def _draw_bars(agreements: Mapping[str, RaterAgreement], raters: str) -> dict[str, bytes]:
    charts = {
        "Point error": {name: result.point for name, result in agreements.items() if result.point.model},
        "Length error": {name: result.length for name, result in agreements.items()},
    }
    return {
        quantity: figures.draw_rater_bars(contrasts, quantity, raters)
        for quantity, contrasts in charts.items()
        if contrasts
    }


def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "data_uri": lambda content, kind: f"data:image/{kind};base64,{base64.b64encode(content).decode()}",
        "get_short_label": get_short_label,
        "get_plane_title": lambda plane: re.sub(r"^(\S+) plane$", r"\1", get_plane_title(plane)).capitalize(),
        "decimals": lambda number, count=2: f"{number:z.{count}f}".replace("-", "\u2212"),
    }
    environment.globals |= {
        "version": __version__,
        "disclaimer": DISCLAIMER,
        "structures": STRUCTURES,
        "planes": PLANES,
        "screens": SCREENS,
        "negative_titles": figures.NEGATIVE_TITLES,
        "min_patients": MIN_PATIENTS,
        "label_colour": LABEL_COLOUR,
        "model_colour": MODEL_COLOUR,
    }
    return environment.get_template("page.html")
