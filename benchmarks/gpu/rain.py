"""Trains the full network on Rain100L's training pairs for a fixed time, and scores it on the test set."""

import gc
import time

from .commands import format_arguments, read_test_scores, run_command, use_temporary_directory
from .implementations import read_recipe
from .scheduler import JobContext
from .stages import fit_stage, measure_stages

RECIPE = "Derain_Rain13K"


@use_temporary_directory()
def train_and_score(context: JobContext, directories: list[str], seconds: float) -> None:
    """The recipe's first stage, with its cosine schedule shortened to the steps that fit in `seconds`."""
    from eaformer_arch.cli.basicsr import main

    lq_directory, gt_directory, test_directory = directories
    # Under this name the pairs take the place of the recipe's dataset.
    run_command(
        "eaformer", "prepare", "pairs", "--lq", lq_directory, "--gt", gt_directory, "--name", "Rain13K"
    )
    run_command("eaformer", "prepare", "rain100l", test_directory)
    stage = read_recipe(RECIPE)["train"]["progressive"][0]
    overrides = {"train:gradient_checkpointing": False, "datasets:train:cache": True}
    (step_seconds,) = measure_stages(context, RECIPE, [stage], overrides)
    gc.collect()  # Forked loader workers must not destroy the first run's CUDA graph.

    step_count = max(1, round(seconds / step_seconds))
    overrides |= {
        "train:progressive": [fit_stage(context, stage, step_count)],
        "logger:save_checkpoint_freq": step_count,
        "val:val_freq": step_count,
    }
    start_time = time.perf_counter()
    main(format_arguments(context, "train", RECIPE, overrides))
    elapsed_seconds = time.perf_counter() - start_time
    main(format_arguments(context, "test", RECIPE, {"val:save_img": False}))
    scores = read_test_scores(RECIPE, "Rain100L")
    context.add_record(
        "summary",
        text=f"{step_count:,} steps in {elapsed_seconds:.0f} s score {scores['rain_psnr']:.2f} dB and SSIM "
        f"{scores['rain_ssim']:.4f} on Rain100L, by the rain protocol",
    )
