"""Whether heads from a source that training never saw are still taken for heads. A source is a top-level directory.

python training/left_out_sources.py DATA_DIR --out DIR [--epochs 6]
"""

import argparse
import json
from pathlib import Path

from monai.bundle import run

from fetalsono.anatomy import BRAIN_PLANES
from fetalsono.evaluation import measure_labelled
from fetalsono.evaluation.planes import count_false_measurements
from fetalsono.evaluation.statistics import Proportion
from fetalsono.inference import Measurer
from fetalsono.inference.bundle import CALIPERS, get_shipped_bundle
from fetalsono.label_format import LABELS_FILE, Label, read_labels, select_split

# About 14 weeks. Before that the skull is hardly bone, and a head looks quite different.
EARLY_HEAD_MM = 100


def is_head(label: Label) -> bool:
    return bool({*label.planes} & {*BRAIN_PLANES})


def train_bundle(labels: list[Label], run_directory: Path, epochs: int) -> None:
    (run_directory / "data").mkdir(parents=True, exist_ok=True)
    lines = (label.to_json(label.image.parent) | {"image": str(label.image.resolve())} for label in labels)
    (run_directory / "data" / LABELS_FILE).write_text("\n".join(map(json.dumps, lines)))
    configs = [str(get_shipped_bundle(CALIPERS) / "configs" / f"{name}.json") for name in ("train", "afresh")]
    options = {"epochs": epochs, "edges#epochs": 1, "validation_share": 0}
    run(config_file=configs, dataset_dir=str(run_directory / "data"), output_dir=str(run_directory), **options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--epochs", type=int, default=6)
    args = parser.parse_args()
    labels, rows = read_labels(args.data_dir), []

    def get_source(label: Label) -> str:
        return label.image.relative_to(args.data_dir).parts[0]

    for source in sorted({get_source(label) for label in labels if is_head(label)}):
        others = [label for label in select_split(labels, "train") if get_source(label) != source]
        train_bundle(others, args.out / source, args.epochs)
        measurer = Measurer.load([args.out / source])
        cases = [measure_labelled(measurer, label) for label in labels if get_source(label) == source]
        heads = [case for case in cases if is_head(case.label)]
        later = [case for case in heads if (case.label.hc_mm or EARLY_HEAD_MM) >= EARLY_HEAD_MM]
        found = [
            Proportion.from_outcomes(case.finding.plane in BRAIN_PLANES for case in group) for group in (heads, later)
        ]
        rows.append(f"| `{source}` | {found[0]} | {found[1]} | {count_false_measurements(cases)} |")
        print(rows[-1], flush=True)
    print(f"| Left out | Heads taken for heads | Less those under {EARLY_HEAD_MM} mm | Other views measured |")
    print("|---|---|---|---|", *rows, sep="\n")


if __name__ == "__main__":
    main()
