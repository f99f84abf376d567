"""The model cards' figures that `fetalsono evaluate` does not print: warped anatomy, altered copies and phantoms.

python benchmarks/robustness.py DATA_DIR [--split test] [--bundle DIR]... [--only calipers|brain|screen]
"""

import argparse

import numpy as np

from fetalsono.anatomy import PROFILE
from fetalsono.evaluation import measure_labelled
from fetalsono.evaluation.abnormal import (
    ABNORMAL_SIZES,
    MAGNIFIED_WINDOW_MM,
    compute_nt_stretch_ratios,
    score_abnormal,
    score_magnified,
)
from fetalsono.evaluation.alterations import ALTERATIONS, COPIES, degrade_to_print
from fetalsono.evaluation.brain import is_presumed_normal, score_brain_screen
from fetalsono.evaluation.neck import score_neck_screen
from fetalsono.evaluation.stability import score_stability
from fetalsono.evaluation.statistics import Proportion
from fetalsono.inference import Measurer
from fetalsono.label_format import Label, read_labels, select_split
from fetalsono.phantom import profile_phantom
from fetalsono.scans import read_scan


def report_calipers(measurer: Measurer, labels: list[Label]) -> None:
    print("| Warped to | Measured | Change shown | Reads past its limit | Flagged |\n|---|---|---|---|---|")
    for name, title, size in ABNORMAL_SIZES:
        score = score_abnormal(measurer, labels, name, size)
        shown = "" if score.shown is None else f"{score.shown:.0%}"
        counts = f"{score.measured.count} | {shown} | {score.past_limit.count} | {score.flagged.count}"
        print(f"| `{name}` {title} (n = {score.measured.n}) | {counts} |", flush=True)
    cases = [measure_labelled(measurer, label) for label in labels if "tcd" in label.calipers]
    print("\n| Copy | `tcd` answered | Moved, mm |\n|---|---|---|")
    for title, alteration in ALTERATIONS.items():
        stability = score_stability(measurer, cases, "tcd", alteration)
        print(f"| {title} | {stability.answered.count} of {stability.answered.n} | {stability.moved_mm:.2f} |")


def report_brain_screen(measurer: Measurer, labels: list[Label]) -> None:
    heads = [label for label in labels if is_presumed_normal(label)]
    print("Normal heads, degraded like prints")
    for title, score in score_brain_screen(
        [measure_labelled(measurer, one, degrade_to_print) for one in heads]
    ).items():
        print(f"  {title:<40}{score}")
    print("Windows of {} x {} mm".format(*MAGNIFIED_WINDOW_MM))
    for title, share in score_magnified(measurer, labels).items():
        print(f"  {title:<40}{share}")


def report_screen(measurer: Measurer, labels: list[Label]) -> None:
    profiles = [label for label in labels if label.planes == (PROFILE,)]
    for name, alter in COPIES.items():
        print(name)
        for title, score in score_neck_screen([measure_labelled(measurer, label, alter) for label in profiles]).items():
            if "box" not in title and "withheld" not in title:
                print(f"  {title:<40}{score}")
    for factor in (1.5, 2.5):
        ratios = compute_nt_stretch_ratios(measurer, profiles, factor)
        errors = [abs(ratio - 1) for ratio in ratios if ratio is not None]
        within = Proportion.from_outcomes(ratio is not None and abs(ratio - 1) <= 0.15 for ratio in ratios)
        print(f"nt widened {factor} times: median error {np.median(errors):.0%}; within 15%: {within}")
    errors_mm = []
    for seed, nt_mm in enumerate(np.linspace(1, 8, 50)):
        phantom = profile_phantom(seed, nt_mm, septated=nt_mm > 5)
        nt = measurer.measure(read_scan(phantom.pixels, phantom.spacing_mm))[0].measurements.get("nt")
        errors_mm.append(abs(nt.mm - nt_mm) if nt and nt.mm else np.inf)
    within = Proportion.from_outcomes(error <= 0.3 for error in errors_mm)
    print(f"nt on phantoms of 1 to 8 mm: worst error {max(errors_mm):.2f} mm; within 0.3 mm: {within}")


def main() -> None:
    reports = {"calipers": report_calipers, "brain": report_brain_screen, "screen": report_screen}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir")
    parser.add_argument("--split", default="test")
    parser.add_argument("--bundle", action="append", default=[])
    parser.add_argument("--only", choices=list(reports))
    args = parser.parse_args()
    measurer, labels = Measurer.load(args.bundle), select_split(read_labels(args.data_dir), args.split)
    for name in [args.only] if args.only else reports:
        reports[name](measurer, labels)


if __name__ == "__main__":
    main()
