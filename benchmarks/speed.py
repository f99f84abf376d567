"""FetalSono against stock MONAI, in one run on one machine: warm, from a cold start, and in memory.

python benchmarks/speed.py [DATA_DIR]

With a labelled folder it times real scans of its test split; without one, phantoms saved as PNG.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import cycle
from pathlib import Path
from statistics import median

import cv2
import stock
from peak import peak_megabytes

import fetalsono
from fetalsono.anatomy import BRAIN_PLANES, PROFILE
from fetalsono.label_format import read_labels, select_split
from fetalsono.phantom import head_phantom, profile_phantom

FILES, COLD_STARTS = 30, 5
MEASURE = [sys.executable, "-m", "fetalsono", "measure", "--json"]


def scans(data_dir: str | None, scratch: Path) -> dict[str, list[Path]]:
    if data_dir:
        labels = select_split(read_labels(data_dir), "test")
        heads = [label.image for label in labels if label.calipers]
        profiles = [label.image for label in labels if label.planes == (PROFILE,) and label.standard]
        return {"calipers": heads[:FILES], "hygroma": profiles[:FILES]}
    files: dict[str, list[Path]] = {"calipers": [], "hygroma": []}
    for seed in range(FILES):
        for job, phantom in (
            ("calipers", head_phantom(BRAIN_PLANES[seed % 3], seed)),
            ("hygroma", profile_phantom(seed)),
        ):
            files[job].append(scratch / f"{job}{seed}.png")
            cv2.imwrite(str(files[job][-1]), phantom.pixels)
    return files


def median_seconds(calls: list[Callable[[], object]]) -> float:
    calls[0]()
    times = []
    for call in calls:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return median(times)


def compare(title: str, ours: list[Callable[[], object]], theirs: list[Callable[[], object]], target: int) -> bool:
    our_seconds, their_seconds = median_seconds(ours), median_seconds(theirs)
    ratio = their_seconds / our_seconds
    print(f"{title:<28}{1000 * our_seconds:>12.1f}{1000 * their_seconds:>12.1f}{ratio:>8.1f}{target:>8}{len(ours):>6}")
    return ratio >= target


def measuring_megabytes(files: list[Path], count: int, scratch: Path) -> float:
    folder = scratch / f"exam{count}"
    folder.mkdir()
    for number, path in zip(range(count), cycle(files)):
        shutil.copyfile(path, folder / f"{number}{path.suffix}")
    return peak_megabytes([*MEASURE, str(folder), "--out", str(scratch / f"out{count}")])


def main() -> int:
    met = []
    with tempfile.TemporaryDirectory() as folder:
        files = scans(sys.argv[1] if len(sys.argv) > 1 else None, Path(folder))
        print(f"{'Median ms':<28}{'FetalSono':>12}{'stock':>12}{'ratio':>8}{'target':>8}{'n':>6}")
        for job, target in (("calipers", 8), ("hygroma", 5)):
            paths, theirs = list(map(str, files[job])), stock.JOBS[job]()
            warm = ([partial(run, path) for path in paths] for run in (fetalsono.measure, theirs))
            met.append(compare(f"{job}, file to result", *warm, target))
            commands = ([*MEASURE, paths[0]], [sys.executable, stock.__file__, job, paths[0]])
            cold = (
                [partial(subprocess.run, command, check=True, capture_output=True)] * COLD_STARTS
                for command in commands
            )
            met.append(compare(f"{job}, cold start", *cold, 5))
        mixed = [path for pair in zip(*files.values(), strict=False) for path in pair]
        for count in (10, 1000):
            megabytes = measuring_megabytes(mixed, count, Path(folder))
            print(f"Peak memory, {count} files with --out: {megabytes:.0f} MB (target: under 400)")
            met.append(megabytes < 400)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
