"""Findings as text for a terminal, a block at a time, so that a long run shows its results as they come."""

import sys
import textwrap

from fetalsono.anatomy import QUANTITIES, SCREENS
from fetalsono.exam import Exam
from fetalsono.export.wording import format_call, format_flag_line, format_frame, get_plane_title
from fetalsono.findings import Finding
from fetalsono.report import texts

_NAME_WIDTH = max(map(len, QUANTITIES))
_TITLE_WIDTH = max(len(quantity.title) for quantity in QUANTITIES.values())


def format_finding(finding: Finding, is_one_of_several_panes: bool = False) -> str:
    """A heading that names the source and the plane, and a row for each measurement."""
    if finding.error:
        return escape_for_terminal(f"{finding.source}: error: {finding.error}")
    pane = f"region {list(finding.region)}" if is_one_of_several_panes and finding.region else ""
    location = ", ".join(filter(None, (finding.source, format_frame(finding), pane)))
    suffix = "" if finding.measurements or finding.withheld or finding.screens else ", nothing measured"
    lines = [escape_for_terminal(f"{location}: {get_plane_title(finding.plane)}{suffix}")]
    lines += [_format_row(name, row) for name, row in texts.get_finding_rows(finding).items()]
    for name, result in finding.screens.items():
        lines.append(_align_columns("", SCREENS[name].title, format_call(result)))
        lines.append(textwrap.indent(result.note, " " * (_NAME_WIDTH + 4)))
    return "\n".join([*lines, *(escape_for_terminal(f"  {note}") for note in finding.notes)])


def format_exam(exam: Exam) -> list[str]:
    """The age and the flags; and for an exam of several images, the value that was chosen from them."""
    lines = []
    for label, fetus in exam.fetuses.items():
        if fetus.is_empty:
            continue
        if len(exam.images) > 1:
            title = ", ".join(filter(None, (f"Exam of {len(exam.images)} images", exam.get_fetus_title(label))))
            lines += ["", title]
            lines += [_format_row(name, row) for name, row in texts.get_fetus_rows(fetus).items()]
            lines += [f"  {remark}" for remark in texts.get_fetus_remarks(fetus)]
        if len(exam.images) > 1 or exam.age.source or exam.age.problem:
            lines.append(f"  Gestational age: {exam.age.text}.")
        lines += [f"  ! {format_flag_line(flag)}" for flag in fetus.flags]
    if lines:
        lines += [f"  {note}" for note in (*texts.format_discordances(exam), *exam.context.notes)]
    return [escape_for_terminal(line) for line in lines] + [""] * (bool(lines) and len(exam.images) > 1)


def escape_for_terminal(text: str) -> str:
    """Escape the characters of `text` that are not printable, or that standard output cannot encode."""
    encoding = sys.stdout.encoding or "utf-8"
    escaped = "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
    return escaped.encode(encoding, "backslashreplace").decode(encoding)


def _format_row(name: str, row: texts.Row) -> str:
    if row.value in ("withheld", "none"):
        return _align_columns(name, QUANTITIES[name].title, f"{row.value}: {row.note}")
    details = texts.join_phrases(row.interval, row.z and f"centile {row.centile}, z {row.z}", row.flag)
    return _align_columns(name, QUANTITIES[name].title, f"{row.value:>8}  {details}")


def _align_columns(name: str, title: str, value: str) -> str:
    return f"  {name:<{_NAME_WIDTH}}  {title:<{_TITLE_WIDTH}}  {value}".rstrip()
