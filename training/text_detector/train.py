"""Train the detector of burned-in text, on one CPU core, and export it as ONNX.

apt-get install fonts-{dejavu,freefont-ttf,open-sans,oxygen,comic-neue,unifont,wqy-microhei}
python training/text_detector/train.py DATA_DIR src/fetalsono/scans/text_detector.onnx
"""

import argparse
import copy
from pathlib import Path

import cv2
import numpy as np
import torch
from samples import make_sample, render_text_lines
from torch import nn
from torch.nn import functional

from fetalsono.anatomy import BRAIN_PLANES
from fetalsono.label_format import read_labels, select_split
from fetalsono.phantom import head_phantom, profile_phantom
from fetalsono.scans import read_scan
from fetalsono.scans.scan import to_grey

OUTPUT_STRIDE = 4
BATCH_SIZE = 16
# Beyond a margin that is cropped, as fractions of the frame: left, top, right, bottom.
TEXT_AREAS = ((0.72, 0, 1, 0.18), (0.8, 0, 1, 0.42), (0, 0, 0.18, 0.22), (0.75, 0.85, 1, 1))
EXPORT_INTERVAL = 500
SCAN_COUNT, PHANTOM_COUNT, LINE_COUNT = 600, 70, 10000


def make_block(inputs: int, outputs: int, kernel: int = 3, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, dilation * (kernel - 1) // 2, dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class TextDetector(nn.Module):
    """Maps RGB levels from 0 to 255, with sides that are multiples of 8, to logits at `OUTPUT_STRIDE`."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(make_block(3, 16, 4, 2), make_block(16, 32, 4, 2))
        self.down = make_block(32, 48, 4, 2)
        self.context = nn.ModuleList(make_block(48, 48, dilation=dilation) for dilation in (1, 2, 3))
        self.lateral = nn.Conv2d(48, 32, 1)
        self.head = nn.Sequential(make_block(32, 16), nn.Conv2d(16, 1, 1))
        # Zero-mean kernels respond to edges and not to brightness, which shortens training.
        with torch.no_grad():
            weight = self.stem[0][0].weight
            weight[2:] -= weight[2:].mean((2, 3), keepdim=True)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        fine = self.stem(pixels / 64)
        coarse = self.down(fine)
        for block in self.context:
            coarse = coarse + block(coarse)
        return self.head(fine + functional.interpolate(self.lateral(coarse), scale_factor=2.0))


def load_backgrounds(dataset_directory: Path, rng: np.random.Generator) -> list[np.ndarray]:
    """Return phantoms, and scans of the `fit` split with the areas in which scanners print text removed."""
    labels, backgrounds = select_split(read_labels(dataset_directory), "fit"), []
    for index in rng.permutation(len(labels))[:SCAN_COUNT]:
        grey = to_grey(read_scan(labels[index].image).frame(0))
        grey, (rows, columns) = grey.copy(), grey.shape
        for left, top, right, bottom in TEXT_AREAS:
            grey[round(top * rows) : round(bottom * rows), round(left * columns) : round(right * columns)] = 0
        backgrounds.append(grey[rows // 12 : -rows // 12, columns // 8 : -columns // 8])
    for seed in range(1000, 1000 + PHANTOM_COUNT):
        phantom = head_phantom(BRAIN_PLANES[seed % 4], seed) if seed % 4 < 3 else profile_phantom(seed)
        backgrounds.append(phantom.pixels)
    return backgrounds


def compute_loss(logits: torch.Tensor, masks: torch.Tensor) -> torch.Tensor:
    """Cross-entropy, with extra weight on text and on the 2% of the background that scores highest."""
    targets = functional.avg_pool2d(masks, OUTPUT_STRIDE)
    losses = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    background = losses[functional.max_pool2d(targets, 5, 1, 2) == 0]
    return (losses * (1 + 2 * targets)).mean() + 0.05 * background.topk(len(background) // 50 + 1).values.mean()


def train_network(dataset_directory: Path, output_path: Path, step_count: int) -> None:
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    scans, lines = load_backgrounds(dataset_directory, rng), render_text_lines(LINE_COUNT, rng)
    network = TextDetector().to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.02)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 6e-3, total_steps=step_count, pct_start=0.1)
    losses = []
    for step in range(1, step_count + 1):
        pixels, masks = map(np.stack, zip(*(make_sample(scans, lines, rng) for _ in range(BATCH_SIZE)), strict=True))
        logits = network(torch.from_numpy(pixels).permute(0, 3, 1, 2).float())
        loss = compute_loss(logits, torch.from_numpy(masks)[:, None] / 255)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
        if step % EXPORT_INTERVAL == 0 or step == step_count:
            print(f"step {step}: loss {np.mean(losses[-EXPORT_INTERVAL:]):.4f}", flush=True)
            export_network(copy.deepcopy(network), output_path)


def export_network(network: TextDetector, path: Path) -> None:
    axes = {2: "rows", 3: "columns"}
    torch.onnx.export(
        nn.Sequential(network, nn.Sigmoid()).eval(),
        (torch.zeros(1, 3, 64, 64),),
        path,
        input_names=["pixels"],
        output_names=["probability"],
        dynamic_axes={"pixels": axes, "probability": {axis: f"output_{name}" for axis, name in axes.items()}},
        opset_version=17,
        dynamo=False,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset_directory", type=Path)
    parser.add_argument("output_path", type=Path)
    parser.add_argument("--steps", type=int, default=7000)
    args = parser.parse_args()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    train_network(args.dataset_directory, args.output_path, args.steps)


if __name__ == "__main__":
    main()
