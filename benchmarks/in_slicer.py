"""Slicer's part of `interfaces.py`: a line of JSON for each directory in the arguments.

It runs the real panel on Slicer's libraries, as the tests do. The views are not rendered.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from timeit import repeat

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "slicer"))

import desktop_stubs
import slicer
from application import Application

DRAG_STEPS = 9


def main(directories: list[str]) -> None:
    desktop_stubs.install()
    application, widget = Application(), desktop_stubs.open_module()
    logic, jobs = widget.panel.logic, widget.panel.jobs

    def run_job(start: Callable[[], object]) -> None:
        start()
        while jobs.is_running:
            slicer.app.processEvents()

    def open_and_measure(directory: str) -> float:
        application.scene.Clear()
        start = time.perf_counter()
        run_job(lambda: jobs.start(logic.load_in_steps([directory], []), str))
        run_job(widget.ui.measureButton.click)
        return time.perf_counter() - start

    def drag_caliper() -> None:
        caliper = next(iter(logic.exam.views.current.overlay.calipers.values()))
        x, y, z = caliper.GetNthControlPointPosition(0)
        caliper.SetNthControlPointPosition(0, x, y + 0.1, z)
        slicer.app.processEvents()

    open_and_measure(directories[0])
    for directory in directories:
        measuring_s = open_and_measure(directory)
        findings = [finding.to_json() for image in logic.exam.images for finding in image.results]
        markup_count = application.scene.GetNumberOfNodesByClass("vtkMRMLMarkupsNode")
        assert markup_count == sum(len(finding["measurements"]) for finding in findings)
        dragging_s = median(repeat(drag_caliper, number=1, repeat=DRAG_STEPS))
        assert any(measurement.edited for measurement in logic.exam.views.current.results[0].measurements.values())
        print(json.dumps({"measuring": measuring_s, "dragging": dragging_s, "findings": findings}))


if __name__ == "__main__":
    main(sys.argv[1:])
