"""Walker et al.'s four-fold cross-validation: their Table 2, ROC curves and a Grad-CAM sheet.

python training/hygroma_folds.py DATA_DIR --out DIR [--small]

Where the `train` split has no hygroma, it simulates as many as the paper had, each on a normal scan of its own.
"""

import argparse
import json
from itertools import count
from pathlib import Path

import cv2
import numpy as np
from hygroma.folds import Counts, FoldRow, compute_fold_table
from matplotlib.figure import Figure
from monai.bundle import run

from fetalsono.anatomy import PROFILE
from fetalsono.evaluation.statistics import Auc, Proportion
from fetalsono.export.heat_map import create_heat_overlay
from fetalsono.inference.bundle import Bundle
from fetalsono.inference.hygroma.prediction import NeckPrediction, predict_neck
from fetalsono.label_format import Label, read_labels, select_split
from fetalsono.learning.hygroma import RandHygromad, TraceNeckd, hygroma_samples
from fetalsono.learning.samples import LoadScand, read_labelled_pane

TRAINING_DIRECTORY = Path(__file__).resolve().parent
CONFIGS = TRAINING_DIRECTORY.parent / "monai_bundles/fetal_cystic_hygroma/configs"
FOLD_COUNT = 4
SIMULATED = {
    "hygroma": (129, dict.fromkeys(["large", "septated", "ill_bordered", "down_the_back", "round_the_head"], 1)),
    "normal": (160, dict.fromkeys(["untouched", "sham", "below_skin"], 1)),
}

Scored = list[tuple[Label, NeckPrediction]]


def simulate_cases(labels: list[Label], directory: Path) -> list[Label]:
    loaded = map(TraceNeckd(), map(LoadScand(), hygroma_samples(labels)))
    traced = (sample for sample in loaded if "neck" in sample)
    for name, (image_count, kinds) in SIMULATED.items():
        (directory / name).mkdir(parents=True, exist_ok=True)
        edit = RandHygromad(kinds).set_random_state(0)
        for number, sample in zip(range(image_count), traced, strict=False):
            cv2.imwrite(str(directory / name / f"{name}_{number}.png"), edit(sample)["image"][0])
    return read_labels(directory)


def assign_folds(cases: list[Label]) -> dict[str, int]:
    """Return each patient's fold. They are assigned in turn, positives first, which stratifies the folds."""
    shuffled = [cases[index] for index in np.random.default_rng(0).permutation(len(cases))]
    patients = dict.fromkeys(case.patient for case in sorted(shuffled, key=lambda case: not case.nuchal_grade))
    return {patient: index % FOLD_COUNT for patient, index in zip(patients, count())}


def score_fold(fitted: list[Label], held_out: list[Label], directory: Path, small: bool) -> Scored:
    """Scores the last epoch. The paper picks the best epoch on the fold that it reports, which inflates scores."""
    (directory / "data").mkdir(parents=True, exist_ok=True)
    lines = [
        {"image": str(case.image.resolve()), "plane": PROFILE, "nuchal_grade": case.nuchal_grade} for case in fitted
    ]
    (directory / "data/labels.jsonl").write_text("\n".join(map(json.dumps, lines)))
    files = [
        CONFIGS / "train.json",
        CONFIGS / "paper.json",
        *[TRAINING_DIRECTORY / "hygroma/small_budget.json"] * small,
    ]
    run(
        config_file=list(map(str, files)),
        dataset_dir=str(directory / "data"),
        output_dir=str(directory),
        validation_share=0,
    )
    bundle = Bundle.open(directory)
    return [(case, predict_neck(bundle, read_labelled_pane(case)[0], None)) for case in held_out]


def split_scores_by_class(scored: Scored) -> list[list[float]]:
    return [
        [prediction.scores["hygroma"] for case, prediction in scored if bool(case.nuchal_grade) == positive]
        for positive in (True, False)
    ]


def format_table(folds: list[Scored]) -> str:
    rows = compute_fold_table([Counts.from_scores(*split_scores_by_class(fold)) for fold in folds])
    rows["AUC"] = FoldRow([Auc.from_scores(*split_scores_by_class(fold)).value for fold in folds], maximum=1)
    positives, negatives = split_scores_by_class([pair for fold in folds for pair in fold])
    pooled = {
        "sensitivity": Proportion.from_outcomes(score >= 0.5 for score in positives),
        "specificity": Proportion.from_outcomes(score < 0.5 for score in negatives),
        "AUC": Auc.from_scores(positives, negatives),
    }
    lines = [["", *(f"Fold {fold}" for fold in range(FOLD_COUNT)), "Mean ± SD", "Mean ± 1.96 SD", "Pooled (95% CI)"]]
    lines.append(["---"] * len(lines[0]))
    for name, row in rows.items():
        cells = [f"{value:.{2 * (row.maximum == 1)}f}" for value in row.folds]
        summary = [f"{row.mean:.2f} ± {row.deviation:.2f}", "{:.2f} to {:.2f}".format(*row.spread)]
        lines.append([name.replace("_", " "), *cells, *summary, str(pooled.get(name, ""))])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def plot_roc_curves(folds: list[Scored], title: str) -> Figure:
    figure = Figure((4.6, 4.6), layout="constrained")
    axes = figure.subplots(subplot_kw={"xlabel": "1 - specificity", "ylabel": "Sensitivity", "title": title})
    for number, (positives, negatives) in enumerate(map(split_scores_by_class, folds)):
        thresholds = [np.inf, *sorted(positives + negatives, reverse=True)]
        false_positive_rates, true_positive_rates = (
            np.greater_equal.outer(scores, thresholds).mean(0) for scores in (negatives, positives)
        )
        axes.plot(
            false_positive_rates,
            true_positive_rates,
            label=f"Fold {number}: AUC {Auc.from_scores(positives, negatives).value:.2f}",
        )
    axes.legend(loc="lower right")
    return figure


def plot_gradcam_sheet(folds: list[Scored], title: str) -> Figure:
    """For each fold, the hygromas that scored highest and lowest, and then the same of the normals."""
    figure = Figure((12, 9.5), layout="constrained")
    figure.suptitle(title)
    for row, fold in zip(figure.subplots(FOLD_COUNT, 4), folds, strict=True):
        ranked = sorted(fold, key=lambda pair: -pair[1].scores["hygroma"])
        classes = [[pair for pair in ranked if bool(pair[0].nuchal_grade) == positive] for positive in (True, False)]
        for axes, (case, prediction) in zip(row, [pairs[end] for pairs in classes for end in (0, -1)], strict=True):
            pixels = read_labelled_pane(case)[0]
            axes.imshow(pixels, cmap="gray")
            axes.imshow(create_heat_overlay(prediction.heat_map, pixels.shape[:2]))
            axes.set_title(f"{'hygroma' if case.nuchal_grade else 'normal'}, scored {prediction.scores['hygroma']:.2f}")
            axes.set_axis_off()
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--small", action="store_true", help="use hygroma/small_budget.json, for a CPU")
    args = parser.parse_args()
    output_directory = args.out / ("small" if args.small else "full")
    samples = hygroma_samples(select_split(read_labels(args.data_dir), "train"))
    cases, title = [sample["label"] for sample in samples], "Real cases"
    if not any(case.nuchal_grade for case in cases):
        cases, title = simulate_cases(cases, output_directory / "simulated"), "Simulated hygromas on real normal scans"
    fold_of, folds = assign_folds(cases), []
    for fold in range(FOLD_COUNT):
        fitted, held_out = (
            [case for case in cases if (fold_of[case.patient] == fold) == held] for held in (False, True)
        )
        folds.append(score_fold(fitted, held_out, output_directory / f"fold_{fold}", args.small))
    plot_roc_curves(folds, title).savefig(output_directory / "roc.png")
    plot_gradcam_sheet(folds, title).savefig(output_directory / "gradcam.png")
    print(f"\n{title}\n\n{format_table(folds)}\n\nThe ROC curves and the Grad-CAM sheet are in {output_directory}")


if __name__ == "__main__":
    main()
