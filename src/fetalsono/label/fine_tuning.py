"""The process that fine-tunes a bundle and checks the result: `python -m fetalsono.label.fine_tuning RUN_DIRECTORY`.

It reads `job.json` and writes `result.json`. Only the server changes the model in use.
"""

import json
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from fetalsono.inference import Measurer
from fetalsono.label.regression_check import AcceptanceResults, count_cases, find_regressions
from fetalsono.label.store import read_record, write_record
from fetalsono.label_format import LABELS_FILE, read_labels, select_split


def fine_tune(run_directory: Path) -> dict[str, Any]:
    import monai.bundle

    from fetalsono.label.acceptance import AcceptanceSuite

    job, output_directory = read_record(run_directory / "job.json"), run_directory / "bundle"
    role, in_use = job["model"], {role: Path(directory) for role, directory in job["in_use"].items()}
    config_path = in_use[role] / "configs" / "train.json"
    monai.bundle.run(
        config_file=str(config_path), dataset_dir=str(run_directory), output_dir=str(output_directory), **job["options"]
    )

    not_visible = _collect_unanimous_names(run_directory, lambda line: line["not_visible"])
    unmoved = _collect_unanimous_names(
        run_directory, lambda line: [name for name, is_moved in line["moved"].items() if not is_moved]
    )
    suite = AcceptanceSuite(select_split(read_labels(run_directory), "test"), not_visible, unmoved, in_use)

    def evaluate_bundle(bundle_directory: Path) -> AcceptanceResults:
        return suite.evaluate_model(Measurer.load(list((in_use | {role: bundle_directory}).values())))

    new_results = evaluate_bundle(output_directory)
    regressions = find_regressions(evaluate_bundle(in_use[role]), new_results)
    # Otherwise successive runs could each lose the whole margin.
    if not regressions and Path(job["initial"]) != in_use[role]:
        regressions = find_regressions(evaluate_bundle(Path(job["initial"])), new_results)
        regressions = [f"against the initial model, {message}" for message in regressions]
    return {"worse": regressions, "checked": count_cases(new_results)}


def _collect_unanimous_names(
    run_directory: Path, get_names: Callable[[dict[str, Any]], Iterable[str]]
) -> dict[Path, set[str]]:
    """Return, by image, the names that `get_names` finds in every reader's line."""
    names_by_image: dict[Path, set[str]] = {}
    for line in map(json.loads, (run_directory / LABELS_FILE).read_text().splitlines()):
        image, names = run_directory / line["image"], set(get_names(line))
        names_by_image[image] = names_by_image.get(image, names) & names
    return names_by_image


def _exit_with_server() -> None:
    """The server holds the write end of standard input, which closes even if the server is killed."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_exit_with_server, daemon=True).start()
    directory = Path(sys.argv[1])
    try:
        result = fine_tune(directory)
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__:  # MONAI wraps an error once for each config item that it passes through.
            cause = cause.__cause__
        result = {"error": traceback.format_exception_only(cause)[-1].strip()}
    write_record(directory / "result.json", result)
