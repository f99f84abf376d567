"""What fine-tuning on one measurement does to the others, with and without `retention`.

python benchmarks/fine_tuning.py DATA_DIR --out DIR

It plays a site that labels only `aw`, on 100 scans, and places it 1 mm wider than the shipped labels do.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from monai.bundle import run

from fetalsono.evaluation import evaluate
from fetalsono.geometry import distance
from fetalsono.inference import Measurer
from fetalsono.inference.bundle import CALIPERS, get_shipped_bundle


def write_site_labels(data_dir: Path, dataset_directory: Path) -> None:
    lines = [json.loads(line) for line in (data_dir / "labels.jsonl").read_text().splitlines()]
    site = []
    calibrated = [line for line in lines if line["split"] == "train" and "spacing_mm" in line]
    for line in [line for line in calibrated if "aw" in line.get("calipers", {})][:100]:
        ends = np.array(line["calipers"]["aw"])
        wider = ends + (ends - ends.mean(0)) / distance(ends, line["spacing_mm"])
        image = str((data_dir / line["image"]).resolve())
        site.append({"image": image, "spacing_mm": line["spacing_mm"], "calipers": {"aw": wider.tolist()}})
    dataset_directory.mkdir(parents=True, exist_ok=True)
    (dataset_directory / "labels.jsonl").write_text("\n".join(map(json.dumps, site)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--split", default="test")
    args = parser.parse_args()
    write_site_labels(args.data_dir, args.out / "site")
    config = str(get_shipped_bundle(CALIPERS) / "configs/train.json")
    for name, options in (("default", {}), ("no_retention", {"retention": 0})):
        run(config_file=config, dataset_dir=str(args.out / "site"), output_dir=str(args.out / name), **options)
        print(f"\n{name}: {evaluate(Measurer.load([args.out / name]), args.data_dir, args.split)}", flush=True)


if __name__ == "__main__":
    main()
