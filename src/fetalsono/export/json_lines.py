"""`findings.jsonl`, and what `--json` prints."""

import json

from fetalsono.findings import Finding


def format_json_line(finding: Finding) -> str:
    """One line of plain ASCII, with no newline."""
    return json.dumps(finding.to_json(), allow_nan=False)
