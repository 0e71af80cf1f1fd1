"""A one-minute demo: degrade images, write LMDBs, then train and test through BasicSR."""

import contextlib
import itertools
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import skimage
import torch

from datasets_prep.builder import PrepareOptions
from datasets_prep.prepare import prepare_synthetic

from ..errors import InputError
from ..evaluation.fidelity import ScoredPair
from ..evaluation.panels import concatenate_panels
from ..evaluation.protocols import PROTOCOLS
from ..evaluation.report import ImageScore, SetScores, format_rows
from ..files.images import Image, read_image, to_float, to_rgb, write_image
from ..files.option_files import read_yaml
from ..training import launcher
from ..training.loading.datasets import RestorationDataset

# Files inside scikit-image's wheel. Its `skimage.data` functions would download any that were missing.
IMAGE_FILES = {
    "train": ["coffee.png", "motorcycle_left.png", "rocket.jpg", "ihc.png", "camera.png", "coins.png"],
    "test": ["astronaut.png", "chelsea.png"],
}
COPIES = {"train": 4, "test": 1}
# One level of degradation for each task: a minute is too short to learn them all.
TASKS: dict[str, dict[str, Any]] = {
    "noise": {"sigma": 25},
    "rain": {"strength": 0.5},
    "blur": {"strength": 0.1},
    "defocus": {"strength": 0.2},
    "snow": {"strength": 0.5},
    "lowlight": {"strength": 0.5},
}
COMPARISON_FILE = "comparison.png"


def run_demo(task: str, out: Path, iterations: int | None = None) -> str:
    """Work in a new directory under `out`, and return the results as text."""
    if task not in TASKS:
        raise InputError(f"unknown task {task!r}; choose from {', '.join(TASKS)}")
    directory = _create_run_directory(out, task)
    with contextlib.chdir(directory), _use_one_thread():
        _prepare_data(task)
        overrides = ["--force_yml", f"train:total_iter={iterations}"] if iterations else []
        launcher.train(["-opt", "train.yml", *overrides])
        launcher.test(["-opt", "test.yml"])
        table = _compare_results()
    return "\n".join(
        [
            f"\nTask {task}, on {len(IMAGE_FILES['test'])} photos that it was not trained on:\n\n{table}\n",
            f"Degraded, restored and clean: {directory / COMPARISON_FILE}",
            f"Option files:                 {directory / 'train.yml'}, {directory / 'test.yml'}",
            f"Logs for TensorBoard:         {directory / 'tb_logger'}",
        ]
    )


def _create_run_directory(out: Path, task: str) -> Path:
    """`noise`, then `noise-2` and so on, so that nothing is ever overwritten."""
    out.mkdir(parents=True, exist_ok=True)
    numbers = itertools.count(2)
    directory = out / task
    while True:
        with contextlib.suppress(FileExistsError):
            directory.mkdir()
            return directory
        directory = out / f"{task}-{next(numbers)}"


@contextlib.contextmanager
def _use_one_thread() -> Iterator[None]:
    """Use one thread. More gain little on this network, and are much slower under a CPU quota or load."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _prepare_data(task: str) -> None:
    for name in ("train.yml", "test.yml"):
        shutil.copyfile(Path(__file__).with_name(name), name)
    for split, names in IMAGE_FILES.items():
        image_directory = Path("photos", split)
        for name in names:
            pixels = read_image(Path(skimage.__file__).with_name("data") / name).pixels
            write_image((image_directory / name).with_suffix(".png"), Image(to_rgb(pixels)))
        prepare_synthetic(
            image_directory,
            "Demo",
            task,
            PrepareOptions(split=split, val=0),
            copies=COPIES[split],
            **TASKS[task],
        )


def _compare_results() -> str:
    """Score the input and what `basicsr test` saved, and draw them beside the clean photos."""
    dataset = RestorationDataset(read_yaml(Path("test.yml"))["datasets"]["test"] | {"phase": "test"})
    scores: dict[str, list[ImageScore]] = {"input": [], "output": []}
    rows = []
    for item in map(dataset.__getitem__, range(len(dataset))):
        degraded, clean = (item[role].permute(1, 2, 0).contiguous().numpy() for role in ("lq", "gt"))
        saved = Path("results/Demo/visualization/Demo", f"{item['name']}_restored.png")
        restored = to_float(read_image(saved).pixels)
        for role, image in (("input", degraded), ("output", restored)):
            scores[role].append(
                ImageScore(item["name"], "", PROTOCOLS["rgb"].score_pair(ScoredPair(image, clean)))
            )
        rows.append((degraded, restored, clean))
    width = min(clean.shape[1] for *_, clean in rows)
    comparison = np.vstack([concatenate_panels(*(image[:, :width] for image in row)) for row in rows])
    write_image(Path(COMPARISON_FILE), Image(comparison))

    before, after = (SetScores("rgb", images).compute_means() for images in scores.values())
    return format_rows(
        [
            ["", "PSNR (dB)", "SSIM"],
            ["input", f"{before['psnr']:.2f}", f"{before['ssim']:.4f}"],
            ["output", f"{after['psnr']:.2f}", f"{after['ssim']:.4f}"],
            ["gain", f"{after['psnr'] - before['psnr']:+.2f}", f"{after['ssim'] - before['ssim']:+.4f}"],
        ]
    )
