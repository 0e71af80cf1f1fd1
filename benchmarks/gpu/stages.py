"""Times iterations of the real `basicsr train`: in each stage of a recipe, and for its loader alone."""

import statistics
import time
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch

from ..implementations import SMALL_NETWORK
from .commands import (
    GOPRO_RECIPE,
    StopTraining,
    format_arguments,
    prepare_gopro,
    train_with_step_wrapper,
    use_temporary_directory,
)
from .implementations import read_recipe
from .scheduler import JobContext

# The model synchronizes at this interval anyway, so reading the clock there adds no wait.
WINDOW_STEP_COUNT = 10
# The first window of a stage holds its warm-up and capture, and is not counted.
WINDOW_COUNT = 5
# The full dataset is too large for the cache, so each sample is decoded anew.
UNCACHED = {"datasets:train:cache": False}


@use_temporary_directory()
def time_stages(context: JobContext, gopro_directory: str | None) -> None:
    prepare_gopro(context, gopro_directory)
    stages = read_recipe(GOPRO_RECIPE)["train"]["progressive"]
    overrides = UNCACHED | {"train:gradient_checkpointing": False}
    for stage, seconds in zip(stages, measure_stages(context, GOPRO_RECIPE, stages, overrides), strict=True):
        context.add_record("stage", **stage, seconds=seconds)


@use_temporary_directory()
def time_loader(context: JobContext, gopro_directory: str | None) -> None:
    prepare_gopro(context, gopro_directory)
    recipe = read_recipe(GOPRO_RECIPE)
    stage, worker_count = recipe["train"]["progressive"][0], recipe["datasets"]["train"]["num_worker_per_gpu"]
    overrides = UNCACHED | {f"network_g:{key}": value for key, value in SMALL_NETWORK.items()}
    overrides["train:gradient_checkpointing"] = False  # The automatic choice would compile kernels.
    (seconds,) = measure_stages(context, GOPRO_RECIPE, [stage], overrides, skip_steps=True)
    context.add_record(
        "summary",
        text=f"With num_worker_per_gpu={worker_count} and no cache, the loader alone yields "
        f"{stage['batch_size'] / seconds:.0f} patches/s, or a first-stage batch in {1000 * seconds:.1f} ms",
    )


def measure_stages(
    context: JobContext,
    recipe: str,
    stages: list[dict[str, int]],
    overrides: dict[str, Any],
    skip_steps: bool = False,
) -> list[float]:
    """The median seconds for an iteration of each stage. Acquires the machine after the first iteration."""
    window_step_count = 1 if context.is_small else WINDOW_STEP_COUNT
    short_stages = [fit_stage(context, stage, WINDOW_COUNT * window_step_count) for stage in stages]
    timestamps: list[float] = []

    def time_step(run_step: Callable[[], None], iteration: int) -> None:
        if not skip_steps:
            run_step()
        if iteration == 1:
            torch.cuda.empty_cache()
            context.acquire_machine()
        if iteration % window_step_count == 0:
            if not context.is_small:
                torch.cuda.synchronize()
            timestamps.append(time.perf_counter())
        if len(timestamps) == WINDOW_COUNT * len(stages):
            raise StopTraining

    overrides = overrides | {"name": "timing", "train:progressive": short_stages}
    train_with_step_wrapper(format_arguments(context, "train", recipe, overrides), time_step)
    return [
        statistics.median(end - start for start, end in pairwise(timestamps[index : index + WINDOW_COUNT]))
        / window_step_count
        for index in range(0, len(timestamps), WINDOW_COUNT)
    ]


def fit_stage(context: JobContext, stage: dict[str, int], step_count: int) -> dict[str, int]:
    return stage | {"iters": step_count, "gt_size": stage["gt_size"] // (8 if context.is_small else 1)}
