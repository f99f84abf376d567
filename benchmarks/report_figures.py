"""The figures of docs/report.md: flags on real normal scans, and on a ventricle of 12 mm.

python benchmarks/report_figures.py DATA_DIR [--split test] [--max-scans N]

Exits with 1 if a target is missed.
"""

import argparse
import sys
from collections import Counter, defaultdict
from dataclasses import replace
from statistics import median

from fetalsono.anatomy import STRUCTURES
from fetalsono.clinical.flags import Bands, compute_error_bands, create_limit_flag
from fetalsono.evaluation import measure_labelled
from fetalsono.evaluation.abnormal import measure_warped_lengths
from fetalsono.findings import Finding, Measurement
from fetalsono.growth import estimate_age_from_hc
from fetalsono.inference import Measurer
from fetalsono.inference.bundle import CALIPERS
from fetalsono.label_format import Label, read_labels, select_split

MAX_FIRM_FRACTION = 0.05


def estimate_patient_ages(labels: list[Label]) -> dict[str, int | None]:
    """The scans have no dates, so the age is estimated from each patient's labelled head."""
    sizes_mm = defaultdict(list)
    for label in labels:
        if label.head and label.spacing_mm:
            sizes_mm[label.patient].append(
                Measurement.from_points("hc", label.head.axis_ends, label.spacing_mm, None).mm
            )
    return {patient: estimate_age_from_hc(median(sizes)) for patient, sizes in sizes_mm.items()}


def check_flag_rates(findings: list[Finding], bands: Bands) -> bool:
    print("| Limit | Band, mm | Values | Firm | Borderline | Needs age |\n|---|---|---|---|---|---|")
    firmly_over = set()
    for name, structure in STRUCTURES.items():
        found = [(each.measurements[name], each) for each in findings if name in each.measurements]
        if not (found and structure.limits):
            continue
        flags = [(create_limit_flag(name, measurement, each.age_days, bands), each) for measurement, each in found]
        kinds = Counter(flag.kind for flag, _ in flags if flag)
        cells = [f"{kinds[kind]} ({kinds[kind] / len(found):.0%})" for kind in ("firm", "borderline", "needs_age")]
        band = "-{:.1f} to +{:.1f}".format(*bands.get(name, (0, 0)))
        limits = ", ".join(limit.text for limit in structure.limits)
        print(f"| `{name}` {limits} | {band} | {len(found)} | {' | '.join(cells)} |")
        if structure.limits[0].mm is not None:
            firmly_over |= {each.source for flag, each in flags if flag and flag.kind == "firm"}
    fraction = len(firmly_over) / len(findings)
    print(
        f"\nFirm at a limit in millimetres: {len(firmly_over)} of {len(findings)} scans ({fraction:.1%}; at most 5%)."
    )
    return fraction <= MAX_FIRM_FRACTION


def check_wide_ventricles(measurer: Measurer, labels: list[Label], bands: Bands) -> bool:
    lengths_mm = measure_warped_lengths(measurer, labels, "aw", 12)
    flags = (create_limit_flag("aw", Measurement((), mm, 1), None, bands) for mm in lengths_mm if mm is not None)
    kinds = Counter(flag.kind if flag else "no flag" for flag in flags)
    print(
        f"Of {len(lengths_mm)} ventricles warped to 12 mm: {kinds['firm']} firm, {kinds['borderline']} borderline, "
        f"{lengths_mm.count(None)} withheld or off their plane, {kinds['no flag']} with no flag. "
        f"The median length is {median(filter(None, lengths_mm)):.1f} mm."
    )
    return kinds["firm"] >= 0.9 * kinds.total()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data_dir")
    parser.add_argument("--split", default="test")
    parser.add_argument("--max-scans", type=int, help="use only this many scans, spread over the split")
    args = parser.parse_args()
    labels = select_split(read_labels(args.data_dir), args.split)
    ages = estimate_patient_ages(labels)
    planes = {plane for structure in STRUCTURES.values() for plane in structure.planes}
    scans = [label for label in labels if label.spacing_mm and planes.intersection(label.planes)]
    scans = scans[:: -(-len(scans) // (args.max_scans or len(scans)))]
    measurer = Measurer.load()
    bands = compute_error_bands(measurer.bundles[CALIPERS].settings)
    findings = [replace(measure_labelled(measurer, label).finding, age_days=ages.get(label.patient)) for label in scans]
    met = [check_flag_rates(findings, bands), check_wide_ventricles(measurer, scans, bands)]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
