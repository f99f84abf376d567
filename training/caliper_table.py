"""Shankar et al.'s Table 1 and their transventricular runs. The same command resumes them.

python training/caliper_table.py DATA_DIR --out DIR [--small] [--rows NAME...]
"""

import argparse
import json
from itertools import product
from pathlib import Path

import numpy as np
from monai.bundle import run

TRAINING_DIRECTORY = Path(__file__).resolve().parent
TRAIN_CONFIG = TRAINING_DIRECTORY.parent / "monai_bundles/fetal_brain_calipers/configs/train.json"

BACKBONES = {"U-Net": [], "HRNet": ["hrnet"], "Hourglass": ["hourglass"]}
ABLATIONS = {"DA + BCS": [], "BCS": ["no_augmentation"], "DA": ["no_bcs"]}
CEREBELLAR = {f"{net} + {parts}": BACKBONES[net] + ABLATIONS[parts] for net, parts in product(BACKBONES, ABLATIONS)}
CEREBELLAR["U-Net + DA + Liu"] = ["relation_loss"]
VENTRICULAR = {f"aw: {row}": [*overlays, "transventricular"] for row, overlays in CEREBELLAR.items() if "U-Net" in row}
ROWS = CEREBELLAR | VENTRICULAR

# Mean point errors in millimetres, in the order of ROWS. The last is given only as 5% worse than the best.
PUBLISHED_MM = dict(
    zip(ROWS, (1.98, 2.28, 2.10, 2.03, 2.26, 2.19, 2.09, 2.44, 2.19, 2.11, 2.99, 3.08, 3.18), strict=False)
)


def run_experiment(row: str, data_dir: Path, output_directory: Path, small: bool, **options: object) -> list[dict]:
    overlays = ["paper", *ROWS[row], *["small_budget"] * small]
    run_directory = output_directory / "-".join(overlays)
    files = [TRAIN_CONFIG, *(TRAINING_DIRECTORY / "calipers" / f"{overlay}.json" for overlay in overlays)]
    run(config_file=list(map(str, files)), dataset_dir=str(data_dir), output_dir=str(run_directory), **options)
    return json.loads((run_directory / "errors.json").read_text())


def compute_bootstrap_means(errors: list[dict]) -> np.ndarray:
    """The mean over all of the points, first as it is and then for 2,000 resamplings of the images.

    Every row gets the same resamplings, so that two rows' difference is paired.
    """
    images, names = (sorted({error[key] for error in errors}) for key in ("image", "caliper"))
    table = np.full((len(images), len(names)), np.nan)
    for error in errors:
        table[images.index(error["image"]), names.index(error["caliper"])] = np.mean(error["point_errors_mm"])
    draws = np.random.default_rng(0).integers(len(images), size=(2000, len(images)))
    return np.nanmean(np.nanmean(table[np.vstack([np.arange(len(images)), draws])], 1), 1)


def format_interval(means: np.ndarray, sign: str = "") -> str:
    low, high = np.percentile(means[1:], [2.5, 97.5])
    return f"{means[0]:{sign}.2f} ({low:{sign}.2f} to {high:{sign}.2f})"


def format_table(results: dict[str, list[dict]]) -> str:
    first = next(iter(results.values()))
    names = [name for name in ("tcd", "cms", "nft", "aw") if any(error["caliper"] == name for error in first)]

    def get_column(errors: list[dict], name: str, key: str) -> np.ndarray:
        return np.array([error[key] for error in errors if error["caliper"] == name])

    truths = {name: get_column(first, name, "true_mm") for name in names}
    headers = [f"`{name}` points; length (n = {len(truths[name])})" for name in names]
    lines = [["Row", *headers, "Mean point error (95% CI)", "Less the first row", "Paper"]]
    lines.append(["---"] * len(lines[0]))
    for row, errors in results.items():
        cells = []
        for name in names:
            start, end = get_column(errors, name, "point_errors_mm").mean(0)
            length = np.abs(get_column(errors, name, "measured_mm") - get_column(errors, name, "true_mm")).mean()
            cells.append(f"{start:.2f}, {end:.2f}; {length:.2f}")
        means = compute_bootstrap_means(errors)
        difference = "" if errors is first else format_interval(means - compute_bootstrap_means(first), "+")
        published = f"{PUBLISHED_MM[row]:.2f}" if row in PUBLISHED_MM else ""
        lines.append([row.removeprefix("aw: "), *cells, format_interval(means), difference, published])
    medians = [f"-; {np.abs(lengths - np.median(lengths)).mean():.2f}" for lengths in truths.values()]
    lines.append(["Always the median", *medians, "", "", ""])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--small", action="store_true", help="use calipers/small_budget.json, for a CPU")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS, metavar="NAME")
    args = parser.parse_args()
    results = {row: run_experiment(row, args.data_dir, args.out, args.small) for row in args.rows}
    for rows in (CEREBELLAR, VENTRICULAR):
        if selected := {row: errors for row, errors in results.items() if row in rows}:
            print(f"\n{format_table(selected)}")


if __name__ == "__main__":
    main()
