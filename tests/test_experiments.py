"""The papers' experiments in `training/`."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch

TRAINING = Path(__file__).resolve().parents[1] / "training"
BACKBONES, FOLDS = (runpy.run_path(str(TRAINING / name)) for name in ("calipers/backbones.py", "hygroma/folds.py"))
Counts, compute_fold_table = FOLDS["Counts"], FOLDS["compute_fold_table"]

# Walker et al.'s Table 2: the four folds, their mean and SD, and what it calls the 95% interval.
PUBLISHED = {
    "true_positives": [27, 29, 32, 31, 29.75, 1.92, 26.0, 33.5],
    "true_negatives": [38, 38, 37, 37, 37.50, 0.50, 36.5, 38.5],
    "false_positives": [2, 2, 3, 3, 2.50, 0.50, 1.5, 3.5],
    "false_negatives": [6, 3, 0, 1, 2.50, 2.29, 0.0, 7.0],
    "accuracy": [0.89, 0.93, 0.96, 0.94, 0.93, 0.03, 0.88, 0.98],
    "sensitivity": [0.82, 0.91, 1.00, 0.97, 0.92, 0.07, 0.79, 1.0],
    "specificity": [0.95, 0.95, 0.93, 0.93, 0.94, 0.01, 0.91, 0.96],
}


def test_the_hygroma_papers_table_follows_from_its_counts():
    table = compute_fold_table([Counts(27, 38, 2, 6), Counts(29, 38, 2, 3), Counts(32, 37, 3, 0), Counts(31, 37, 3, 1)])
    assert table.keys() == PUBLISHED.keys()
    for name, row in table.items():
        assert [*row.folds, row.mean, row.deviation] == pytest.approx(PUBLISHED[name][:6], abs=0.00501), name
        assert row.spread == pytest.approx(PUBLISHED[name][6:], abs=0.005 if row.maximum == 1 else 0.05), name


def test_scores_are_counted_at_the_threshold():
    assert Counts.from_scores([0.9, 0.5, 0.1], [0.6, 0.2, 0.3, 0.4]) == Counts(2, 3, 1, 1)


@pytest.mark.parametrize("backbone", ["UNet", "HRNet", "Hourglass"])
def test_each_backbone_gives_features_for_every_pixel_and_uses_all_its_weights(backbone):
    network = BACKBONES[backbone](16)
    features = network(torch.rand(2, 1, 96, 160))
    assert features.shape == (2, 16, 96, 160)
    features.sum().backward()
    assert all(weights.grad is not None for weights in network.parameters())


@pytest.mark.slow
def test_every_row_of_the_caliper_table_is_a_different_experiment(labelled, tmp_path):
    from monai.bundle import ConfigParser

    script = runpy.run_path(str(TRAINING / "caliper_table.py"))
    files = {
        row: [str(script["TRAIN_CONFIG"]), *(str(TRAINING / f"calipers/{name}.json") for name in ("paper", *overlays))]
        for row, overlays in script["ROWS"].items()
    }
    assert len({str(ConfigParser.load_config_files(row)) for row in files.values()}) == 14

    rows = ["U-Net + DA + Liu", "HRNet + BCS"]
    results = {
        row: script["run_experiment"](row, labelled, tmp_path, small=True, epochs=1, epoch_size=8) for row in rows
    }
    assert sorted(error["caliper"] for error in results[rows[0]]) == ["cms", "tcd"]
    mean_mm = np.mean([error["point_errors_mm"] for error in results[rows[1]]])
    assert f"| {mean_mm:.2f} (" in script["format_table"](results).splitlines()[3]
