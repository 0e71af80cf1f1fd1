"""Runs the real commands for a job, in a temporary working directory."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest import mock

from ..frames import make_frames
from ..implementations import SMALL_NETWORK
from .implementations import ROOT, get_option_path
from .scheduler import JobContext

GOPRO_RECIPE = "Deblur_GoPro"
GOPRO_PAIR_COUNTS = {"train": 4, "test": 2}


class StopTraining(BaseException):
    """Ends a run without the checkpoint that an Exception would cause."""


@contextmanager
def use_temporary_directory() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        yield


def run_command(program: str, *arguments: str) -> float:
    """Run `eaformer` or `basicsr` from this checkout, and return the elapsed seconds."""
    code = (
        f"import sys; sys.path.insert(0, {str(ROOT)!r}); from eaformer_arch.cli.{program} import main; main()"
    )
    start_time = time.perf_counter()
    if status := subprocess.call([sys.executable, "-c", code, *arguments]):
        raise RuntimeError(f"`{program} {arguments[0]}` exited with status {status}")
    return time.perf_counter() - start_time


def format_arguments(context: JobContext, command: str, recipe: str, overrides: dict[str, Any]) -> list[str]:
    """The arguments of `basicsr` for an option file with `overrides`."""
    if context.is_small:
        overrides = {f"network_g:{key}": value for key, value in SMALL_NETWORK.items()} | overrides
    assignments = [f"{key}={json.dumps(value)}" for key, value in overrides.items()]
    option_path = str(get_option_path(command, recipe))
    return [command, "-opt", option_path, *(["--force_yml", *assignments] if assignments else [])]


def train_with_step_wrapper(
    arguments: list[str], wrap_step: Callable[[Callable[[], None], int], None]
) -> None:
    """Run `basicsr train` in this process. `wrap_step` is called with each step and its iteration."""
    from eaformer_arch.cli.basicsr import main
    from eaformer_arch.training.model.eaformer import EAFormerModel

    original = EAFormerModel.optimize_parameters

    def optimize_parameters(model: EAFormerModel, current_iter: int) -> None:
        wrap_step(lambda: original(model, current_iter), current_iter)

    with mock.patch.object(EAFormerModel, "optimize_parameters", optimize_parameters), suppress(StopTraining):
        main(arguments)


def read_test_scores(run_name: str, dataset_name: str) -> dict[str, float]:
    summary = json.loads(Path("results", run_name, "summary.json").read_bytes())
    return summary["datasets"][dataset_name]["mean"]


def prepare_gopro(context: JobContext, gopro_directory: str | None) -> float:
    """Run `eaformer prepare gopro` on a few real or synthetic pairs, and return the elapsed seconds."""
    source = Path("frames")
    real_pairs = _find_gopro_pairs(Path(gopro_directory)) if gopro_directory else []
    for split, pair_count in GOPRO_PAIR_COUNTS.items():
        if not real_pairs:
            make_frames(source, pair_count, (96, 64) if context.is_small else (1280, 720), split)
        for index, pair in enumerate(
            real_pairs[:pair_count] if split == "train" else real_pairs[-pair_count:]
        ):
            for role, path in zip(("input", "target"), pair, strict=True):
                (source / split / role).mkdir(parents=True, exist_ok=True)
                shutil.copy(path, source / split / role / f"{index}.png")
    return run_command("eaformer", "prepare", "gopro", str(source))


def _find_gopro_pairs(directory: Path) -> list[tuple[Path, Path]]:
    """Their relative paths differ in `blur` and `sharp`, or in `input` and `target`."""
    pairs = []
    for lq_path in sorted(directory.rglob("*.png")):
        relative_path = str(lq_path.relative_to(directory))
        gt_path = directory / relative_path.replace("blur", "sharp").replace("input", "target")
        if gt_path != lq_path and gt_path.exists():
            pairs.append((lq_path, gt_path))
    if not pairs:
        raise FileNotFoundError(f"{directory} holds no blur/sharp or input/target pair of PNG files")
    return pairs
