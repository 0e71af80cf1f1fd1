"""Checks that training can be left alone, through the real command and on the CPU.

    python -m benchmarks.soak [kills] [ranks] [memory]

Prints what it measured, and exits 1 if a check fails.
"""

import argparse
import os
import random
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import skimage.data
import torch
import yaml

from eaformer_arch.files.images import Image, write_image

OPTIONS = """
name: soak
model_type: EAFormerModel
num_gpu: 0
manual_seed: 7
datasets:
  train: {name: clean, type: RestorationDataset, dataroot_gt: clean, use_hflip: true, use_vflip: true,
          degradation: {type: gaussian, sigma: [10, 50]}, num_worker_per_gpu: 2}
  val: {name: clean, type: RestorationDataset, dataroot_gt: clean, degradation: {type: gaussian, sigma: 25}}
network_g: {type: EAFormer, dim: 8, num_blocks: [1, 1, 1, 1], num_refinement_blocks: 1, heads: [1, 1, 1, 1]}
train:
  progressive: [{iters: 1, gt_size: 16, batch_size: 2}, {iters: 1, gt_size: 24, batch_size: 1}]
  ema_decay: 0.9
  grad_clip: 1
  optim_g: {type: AdamW, lr: 1.0e-3}
  scheduler: {type: CosineAnnealingLR, eta_min: 1.0e-6}
  pixel_opt: {type: L1Loss}
val: {val_freq: 6, metrics: {psnr: {type: calculate_psnr, crop_border: 0}}}
logger: {print_freq: 1, save_checkpoint_freq: 3, keep_checkpoints: 2}
"""
SAVE_MESSAGE = "Saving models"


def set_up_workspace(directory: Path) -> None:
    image = skimage.data.astronaut()
    for number in range(5):
        write_image(directory / "clean" / f"{number}.png", Image(image[64 * number :][:32, 200:240]))
    (directory / "soak.yml").write_text(OPTIONS)


def build_arguments(name: str, *overrides: str) -> list[str]:
    return ["train", "-opt", "soak.yml", "--auto_resume", "--force_yml", f"name={name}", *overrides]


@contextmanager
def start_training(
    directory: Path, name: str, *overrides: str, ranks: int = 1
) -> Iterator[subprocess.Popen[str]]:
    """Yield a run in a new process group, which is killed on exit."""
    command = ["-m", "eaformer_arch", *build_arguments(name, *overrides)]
    if ranks > 1:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address_flags = ["--master_addr=127.0.0.1", f"--master_port={probe.getsockname()[1]}"]
        command = ["-m", "torch.distributed.run", f"--nproc_per_node={ranks}", *address_flags, *command]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    with subprocess.Popen(
        [sys.executable, *command],
        cwd=directory,
        env=os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": loopback},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def run_to_completion(directory: Path, name: str, *overrides: str, ranks: int = 1) -> str:
    with start_training(directory, name, *overrides, ranks=ranks) as process:
        output, _ = process.communicate()
    if process.returncode:
        raise RuntimeError(f"{name} ended with status {process.returncode}:\n{output}")
    return output


def parse_logged_step(line: str) -> int:
    """The iteration that a log line reports, or 0."""
    match = re.search(r"INFO: iter ([\d,]+)/", line)
    return int(match[1].replace(",", "")) if match else 0


def read_until(process: subprocess.Popen[str], step: int, then: str = "") -> None:
    """Read the log up to `step`, and on to a line that holds `then`."""
    lines = []
    for line in process.stdout or ():
        lines.append(line)
        if then in line and any(parse_logged_step(earlier) >= step for earlier in lines):
            return
    raise RuntimeError(f"the run ended before step {step}:\n{''.join(lines)}")


def load_weights(directory: Path, name: str, which: str = "latest") -> dict[str, Any]:
    return torch.load(directory / "experiments" / name / "models" / f"net_g_{which}.pth", weights_only=True)


def compute_max_difference(first: dict[str, Any], second: dict[str, Any]) -> float:
    pairs = ((first[key][name], second[key][name]) for key in ("params", "params_ema") for name in first[key])
    return max(float((a - b).abs().max()) for a, b in pairs)


def check_kills(directory: Path, count: int = 20) -> bool:
    """Compare a run that is killed `count` times with an uninterrupted one. Uses workers, EMA and stages."""
    rng = random.Random(0)
    overrides = (f"train:total_iter={6 * count + 6}", "train:accumulate=2")
    run_to_completion(directory, "whole", *overrides)
    in_saves = 0
    for kill in range(count):
        with start_training(directory, "killed", *overrides) as process:
            aimed = kill % 2 == 0  # at a save, which chance alone would seldom hit
            read_until(process, 6 * kill + rng.randint(1, 6), SAVE_MESSAGE if aimed else "")
            time.sleep(rng.uniform(0, 0.15))
        run = directory / "experiments" / "killed"
        newest = [
            max(
                (int(number) for path in run.glob(pattern) for number in re.findall(r"\d+", path.name)),
                default=0,
            )
            for pattern in ("models/*.pth", "training_states/*.state")
        ]
        in_saves += newest[0] != newest[1] or any(run.glob("*/.*.partial"))
    run_to_completion(directory, "killed", *overrides)
    gaps = [
        compute_max_difference(
            load_weights(directory, "whole", which), load_weights(directory, "killed", which)
        )
        for which in ("latest", "best")
    ]
    print(f"{count} kills, {in_saves} of which left a checkpoint half written.")
    print(f"Largest difference from the unbroken run: {gaps[0]} in the last weights, {gaps[1]} in the best.")
    return gaps == [0, 0]


def check_ranks(directory: Path, steps: int = 20) -> bool:
    """Two ranks, and one rank accumulating twice, against one rank with double the batch."""
    # Adam turns a gradient that is only rounding into a full step, so plain SGD makes the sharper comparison.
    common = (f"train:total_iter={steps}", "train:optim_g:type=SGD", "train:optim_g:lr=0.1")
    common += ("datasets:train:num_worker_per_gpu=0", "logger:save_checkpoint_freq=1000")
    batch = "datasets:train:batch_size_per_gpu={}".format
    run_to_completion(directory, "double", *common, batch(4))
    run_to_completion(directory, "accumulated", *common, batch(2), "train:accumulate=2")
    run_to_completion(directory, "ranks", *common, batch(2), ranks=2)
    run_to_completion(directory, "single", *common, batch(2))
    gaps = {
        name: compute_max_difference(load_weights(directory, "double"), load_weights(directory, name))
        for name in ("accumulated", "ranks", "single")
    }
    print(
        f"Largest difference from a batch of 4 after {steps} steps: {gaps['ranks']:.1e} with two ranks of 2,"
    )
    print(f"{gaps['accumulated']:.1e} accumulating 2 twice, against {gaps['single']:.1e} with a batch of 2.")
    return max(gaps["accumulated"], gaps["ranks"]) < gaps["single"] / 100


def get_allocated_mib(process: psutil.Process) -> float:
    """Without mapped libraries, whose pages the kernel may drop, which would hide a leak."""
    info = process.memory_info()
    return (info.rss - getattr(info, "shared", 0)) / 2**20


def check_memory(directory: Path, steps: int = 5000) -> bool:
    """Memory of the run and its workers, through 50 validations and 10 saves."""
    options = yaml.safe_load(OPTIONS)
    options["train"]["progressive"] = [{"iters": steps, "gt_size": 16, "batch_size": 1}]
    options["val"]["val_freq"] = options["logger"]["print_freq"] = steps // 50
    options["logger"]["save_checkpoint_freq"] = steps // 10
    (directory / "soak.yml").write_text(yaml.safe_dump(options))
    sizes = []
    with start_training(directory, "memory") as process:
        run = psutil.Process(process.pid)
        for line in process.stdout or ():
            if 1 < parse_logged_step(line) < steps:
                sizes.append(sum(map(get_allocated_mib, [run, *run.children()])))
        ended_well = process.wait() == 0
    fifths = [float(np.median(section)) for section in np.array_split(sizes, 5)]
    print(f"Allocated MiB in each fifth of {steps:,} steps: {', '.join(f'{size:.0f}' for size in fifths)}.")
    return ended_well and fifths[-1] < 1.01 * fifths[1]


def main() -> None:
    checks = {"kills": check_kills, "ranks": check_ranks, "memory": check_memory}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checks", nargs="*", metavar="|".join(checks), help="all of them by default")
    chosen = parser.parse_args().checks or list(checks)
    if unknown := set(chosen) - set(checks):
        parser.error(f"no such check: {', '.join(unknown)}")
    failed = []
    for name in chosen:
        with tempfile.TemporaryDirectory() as directory:
            set_up_workspace(Path(directory))
            if not checks[name](Path(directory)):
                failed.append(name)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
