"""What `basicsr train`, `basicsr test` and the data loader add to the bare network, at full size.

python -m benchmarks.commands [training]    # all, or only the training step
"""

import contextlib
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import torch

from datasets_prep.builder import PrepareOptions
from datasets_prep.prepare import prepare_pairs
from eaformer_arch.data.patch_grid import PatchGrid
from eaformer_arch.inference.devices import choose_device
from eaformer_arch.training.loading.datasets import RestorationDataset
from eaformer_arch.training.model.eaformer import EAFormerModel

from .case import measure_case, measure_seconds
from .frames import make_frames
from .implementations import Implementation
from .runs import make_dataset_options, run_basicsr, score_run

NETWORK = {"type": "EAFormer"}
STEPS = 7
PATCHES = {"gt_size": 128, "batch_size_per_gpu": 1, "use_hflip": True, "num_worker_per_gpu": 1}


def train(steps: int) -> None:
    training = {
        "total_iter": steps,
        "optim_g": {"type": "AdamW", "lr": 3e-4},
        "scheduler": {"type": "CosineAnnealingLR"},
        "grad_clip": 0.01,
        "pixel_opt": {"type": "L1Loss"},
    }
    datasets = {"train": make_dataset_options("Patches/train", **PATCHES)}
    run_basicsr(
        "train", {"name": f"steps{steps}", "datasets": datasets, "network_g": NETWORK, "train": training}
    )


def measure_median_steps(steps: int) -> tuple[float, float]:
    """Through the command, from start to start, and bare. The first two steps fill the allocator."""
    starts, optimise = [], EAFormerModel.optimize_parameters

    def record_step(model: EAFormerModel, current_iter: int) -> None:
        starts.append(time.perf_counter())
        optimise(model, current_iter)

    with mock.patch.object(EAFormerModel, "optimize_parameters", record_step):
        train(steps + 1)
    device = choose_device()
    step = Implementation("eaformer+tuned", device, True).prepare_training_step(
        torch.rand(1, 3, 128, 128, device=device)
    )
    baseline = [measure_seconds(lambda: (step(), torch.ones(1, device=device).item())) for _ in range(steps)]
    return float(np.median(np.diff(starts)[2:])), float(np.median(baseline[2:]))


def measure_patch_rate(dataset_class: type) -> float:
    options = make_dataset_options(
        "Patches/train", **PATCHES, phase="train", scale=1, use_rot=False, cache=False
    )
    images = dataset_class(options | {"io_backend": {"type": "lmdb"}})
    return 100 / measure_seconds(lambda: [images[index % len(images)] for index in range(100)])


def main() -> None:
    from basicsr.data.paired_image_dataset import PairedImageDataset

    print("| | Through the command | Beside |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        make_frames(Path("frames"), 2)
        directories = Path("frames/train/input"), Path("frames/train/target")
        prepare_pairs(*directories, "Frames", PrepareOptions(out=Path("datasets"), split="test"))
        prepare_pairs(*directories, "Patches", PrepareOptions(out=Path("datasets")), PatchGrid(512, 256))
        step, baseline_step = measure_median_steps(STEPS)
        print(f"| `basicsr train`, 128×128 | {step:.2f} s a step | bare: {baseline_step:.2f} s |", flush=True)
        if sys.argv[1:] == ["training"]:
            return
        upstream_rate, restoration_rate = (
            measure_patch_rate(PairedImageDataset),
            measure_patch_rate(RestorationDataset),
        )
        testing = measure_seconds(
            lambda: score_run(
                f"steps{STEPS + 1}",
                NETWORK,
                make_dataset_options("Frames/test"),
                protocol="gopro",
                save_img=True,
            )
        )
    baseline = measure_case(
        task="inference", device=choose_device().type, implementation="eaformer", height=720, width=1280
    )
    print(f"| `basicsr test`, 1280×720 | {testing / 2:.1f} s an image | bare: {baseline['seconds']:.1f} s |")
    print(
        f"| One loader worker, 512×512 LMDB pairs | {restoration_rate:.0f} patches/s | upstream dataset: "
        f"{upstream_rate:.0f} |"
    )


if __name__ == "__main__":
    main()
