"""Training against the caliper paper's recipe, the fraction of a step that loading takes, and memory for more images.

python benchmarks/training_speed.py DATA_DIR
"""

import json
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from ignite.engine import Events
from monai.bundle import ConfigWorkflow
from peak import peak_megabytes

CHECKOUT = Path(__file__).resolve().parents[1]
CALIPERS, HYGROMA = (
    CHECKOUT / "monai_bundles" / name / "configs" for name in ("fetal_brain_calipers", "fetal_cystic_hygroma")
)
RECIPES = {
    "the paper's 64-wide U-Net": ([CALIPERS / "train.json", CHECKOUT / "training/calipers/paper.json"], 4),
    "calipers, fine-tuning": ([CALIPERS / "train.json"], 20),
    "calipers, afresh": ([CALIPERS / "train.json", CALIPERS / "afresh.json"], 20),
    "hygroma, fine-tuning": ([HYGROMA / "train.json"], 20),
}
CACHE_IMAGES = 200


def time_steps(files: list[Path], steps: int, data_dir: str, output_directory: Path) -> tuple[float, float]:
    """Return images a second, and the fraction of the time spent on loading. The first step is left out."""
    options = {"dataset_dir": data_dir, "output_dir": str(output_directory), "imagenet_trunk": None}
    workflow = ConfigWorkflow(list(map(str, files)), logging_file=False, **options)
    workflow.initialize()
    trainer, timestamps = workflow.parser.get_parsed_content("train#trainer"), []
    for event in (Events.GET_BATCH_STARTED, Events.GET_BATCH_COMPLETED):
        trainer.add_event_handler(event, lambda: timestamps.append(time.perf_counter()))
    trainer.add_event_handler(Events.ITERATION_COMPLETED(once=steps), lambda: timestamps.append(time.perf_counter()))
    trainer.add_event_handler(Events.ITERATION_COMPLETED(once=steps), trainer.terminate)
    trainer.run()
    spans = [end - start for start, end in pairwise(timestamps[2:])]
    return (steps - 1) * trainer.data_loader.batch_size / sum(spans), sum(spans[::2]) / sum(spans)


def measure_peak_megabytes(data_dir: str, count: int, output_directory: Path) -> float:
    lines = [json.loads(line) for line in Path(data_dir, "labels.jsonl").read_text().splitlines()]
    heads = [line for line in lines if line["split"] == "train" and "head" in line]
    output_directory.mkdir()
    repeated = (heads[index % len(heads)] for index in range(count))
    absolute = (line | {"image": str(Path(data_dir, line["image"]).resolve())} for line in repeated)
    (output_directory / "labels.jsonl").write_text("\n".join(map(json.dumps, absolute)))
    options = {
        "config_file": CALIPERS / "train.json",
        "dataset_dir": output_directory,
        "output_dir": output_directory / "run",
        "epochs": 1,
    }
    options |= {"epoch_size": 160, "cache_images": CACHE_IMAGES, "validation_share": 0, "phantoms": 20}
    flags = [f"--{name}={value}" for name, value in options.items()]
    return peak_megabytes([sys.executable, "-m", "monai.bundle", "run", *flags])


def main(data_dir: str) -> int:
    targets_met, paper_rate = [], None
    with tempfile.TemporaryDirectory() as directory:
        for number, (name, (files, steps)) in enumerate(RECIPES.items()):
            rate, loading = time_steps(files, steps, data_dir, Path(directory, f"run{number}"))
            paper_rate = paper_rate or rate
            print(
                f"{name}: {rate:.1f} images a second, {rate / paper_rate:.0f} times the paper's; loading {loading:.0%}"
            )
            targets_met.append(loading < 0.25 and (not number or rate >= 20 * paper_rate))
        few, many = (measure_peak_megabytes(data_dir, count, Path(directory, str(count))) for count in (500, 5000))
    print(f"Peak memory with a cache of {CACHE_IMAGES} images: {few:.0f} MB for 500, {many:.0f} MB for 5,000")
    return 0 if all(targets_met) and many < 1.1 * few else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
