"""Where the calipers' errors lie: by fraction answered, by scanner and by decoder, and how much is the labels' own.

python benchmarks/errors.py DATA_DIR [--split test] [--bundle DIR]...
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from fetalsono.evaluation import Case, measure_labelled
from fetalsono.evaluation.calipers import Pair, collect_length_pairs, count_gross_errors, score_caliper
from fetalsono.inference import Measurer
from fetalsono.inference.bundle import CALIPERS
from fetalsono.inference.decoding import DECODERS
from fetalsono.label_format import Label, read_labels, select_split
from fetalsono.scans import read_scan

NAMES = ("tcd", "cms", "nft", "aw")
FRACTIONS = (1, 0.9, 0.75, 0.5)


def replace_settings(measurer: Measurer, **settings: Any) -> Measurer:
    bundle = measurer.bundles[CALIPERS]
    metadata = bundle.metadata | {"fetalsono": bundle.settings | settings}
    return Measurer.from_bundles(replace(bundle, metadata=metadata))


def measure_all(measurer: Measurer, labels: list[Label]) -> list[Case]:
    return [measure_labelled(measurer, label) for label in labels]


def measure_on_same_plane(measurer: Measurer, case: Case) -> Case:
    scan = read_scan(case.label.image, case.label.spacing_mm)
    finding = measurer.measure_pane(scan, case.label.find_pane(scan), 0, scan.frame(0), plane=case.finding.plane)
    return replace(case, finding=finding)


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|")


def print_heading(*cells: str) -> None:
    print()
    print_row(*cells)
    print("|" + "---|" * len(cells))


def list_answered_pairs(name: str, cases: list[Case]) -> list[Pair]:
    """`hc` is that of the images whose circumference was published."""
    return [
        pair
        for pair in collect_length_pairs(name, cases)
        if pair.predicted_mm is not None and (name != "hc" or pair.case.label.hc_mm)
    ]


def report_by_fraction(measurer: Measurer, cases: list[Case]) -> None:
    """Nothing is withheld for being unclear. The answers with the narrowest intervals are kept."""
    thresholds = measurer.bundles[CALIPERS].settings["thresholds"] | dict.fromkeys([*NAMES, "skull"], 0)
    cases = [measure_on_same_plane(replace_settings(measurer, thresholds=thresholds), case) for case in cases]
    print_heading("Length error, mm", *(f"Most confident {fraction:.0%}" for fraction in FRACTIONS))
    for name in (*NAMES, "hc"):
        errors_mm = [
            abs(pair.error_mm) for pair in sorted(list_answered_pairs(name, cases), key=lambda pair: pair.margin_mm)
        ]
        means = (np.mean(errors_mm[: round(fraction * len(errors_mm))]) for fraction in FRACTIONS)
        print_row(f"`{name}` (n = {len(errors_mm)})", *(f"{mean:.2f}" for mean in means))
    print("\nGrossly wrong, with nothing withheld for being unclear:", count_gross_errors(cases))


def format_scores(cases: list[Case], names: tuple[str, ...]) -> list[str]:
    scores = [score_caliper(name, cases) for name in names]
    return [f"{one.length_mm:.2f} ({one.answered} of {one.n})" if one and one.answered else "" for one in scores]


def report_by_scanner(cases: list[Case]) -> None:
    scanners = defaultdict(list)
    for case in cases:
        scanners[case.label.scanner or case.label.image.parent.name].append(case)
    names = (*NAMES, "hc", "bpd")
    print_heading("Length error, mm (answered)", *(f"`{name}`" for name in names))
    for scanner, own in sorted(scanners.items()):
        print_row(scanner, *format_scores(own, names))


def report_label_noise(cases: list[Case]) -> None:
    """Grubbs's estimate, from patients with two labelled images.

    Label and model both follow the real difference between the two. What the label's difference has beyond that is
    noise. It leaves out any error that a labeller repeats on one patient, and the interval resamples the patients.
    """
    print_heading("", "Patients", "The labels' noise, SD (95% interval)", "Model against label, SD")
    for name in ("aw", "hc"):
        patients = defaultdict(list)
        for pair in list_answered_pairs(name, cases):
            patients[pair.case.label.patient].append((pair.labelled_mm, pair.predicted_mm))
        steps = [np.diff(lengths, axis=0) for lengths in patients.values() if len(lengths) > 1]
        variances = [np.mean(step[:, 0] * (step[:, 0] - step[:, 1])) / 2 for step in steps]
        resampled = np.random.default_rng(0).choice(variances, (2000, len(variances))).mean(1)
        noise, low, high = np.sqrt(np.maximum([np.mean(variances), *np.percentile(resampled, (2.5, 97.5))], 0))
        spread = np.std([pair.error_mm for pair in list_answered_pairs(name, cases)], ddof=1)
        print_row(f"`{name}`", len(steps), f"{noise:.2f} ({low:.2f} to {high:.2f})", f"{spread:.2f}")


def report_by_stage(measurer: Measurer, labels: list[Label]) -> None:
    coarse_stage = Measurer.from_bundles(replace(measurer.bundles[CALIPERS], run_edges=None))
    variants = {"Shipped": measure_all(measurer, labels)}
    variants |= {
        f"No edge refinement, `{name}` decoder": measure_all(replace_settings(coarse_stage, decoder=name), labels)
        for name in DECODERS
    }
    print_heading("Length error on validation, mm (answered)", *(f"`{name}`" for name in (*NAMES, "hc")))
    for title, cases in variants.items():
        print_row(
            title,
            *format_scores([case for case in cases if case.label.calipers], NAMES),
            *format_scores([case for case in cases if case.label.hc_mm], ("hc",)),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir")
    parser.add_argument("--split", default="test")
    parser.add_argument("--bundle", action="append", default=[])
    args = parser.parse_args()
    measurer = Measurer.load(args.bundle)
    labelled = [
        label for label in read_labels(args.data_dir) if label.spacing_mm and (label.calipers or label.outlines)
    ]
    labels, validation = select_split(labelled, args.split), select_split(labelled, "validation")
    cases = measure_all(measurer, labels)
    report_by_fraction(measurer, cases)
    report_by_scanner(cases)
    report_label_noise(cases + (measure_all(measurer, validation) if args.split == "test" else []))
    report_by_stage(measurer, validation)


if __name__ == "__main__":
    main()
