"""The deblurring recipe through the real commands: prepare, train across a stage change, resume, test."""

import math
from pathlib import Path

from .commands import (
    GOPRO_RECIPE,
    format_arguments,
    prepare_gopro,
    read_test_scores,
    run_command,
    use_temporary_directory,
)
from .implementations import read_recipe
from .scheduler import JobContext


@use_temporary_directory()
def check_recipe(context: JobContext, gopro_directory: str | None) -> None:
    first_stage, *_, last_stage = read_recipe(GOPRO_RECIPE)["train"]["progressive"]
    step_count = 2 if context.is_small else 20
    if context.is_small:
        first_stage, last_stage = first_stage | {"gt_size": 16}, last_stage | {"gt_size": 24}

    def run_training(last_step_count: int, *flags: str) -> float:
        overrides = {
            "train:progressive": [
                first_stage | {"iters": step_count},
                last_stage | {"iters": last_step_count},
            ],
            "logger:print_freq": step_count // 2,
            "logger:save_checkpoint_freq": 2 * step_count,
        }
        return run_command("basicsr", *format_arguments(context, "train", GOPRO_RECIPE, overrides), *flags)

    durations = {"prepare": prepare_gopro(context, gopro_directory), "train": run_training(step_count)}
    durations["resume"] = run_training(2 * step_count, "--auto_resume")
    run_directory = Path("experiments", GOPRO_RECIPE)
    log = "".join(path.read_text(encoding="utf-8") for path in sorted(run_directory.glob("*.log")))
    # Two lines for each `step_count` steps. A second run that started from zero would add four.
    if (
        log.count("l_pix:") != 6
        or not (run_directory / "training_states" / f"{3 * step_count}.state").exists()
    ):
        raise RuntimeError(f"the second run did not resume from iteration {2 * step_count}")
    if not context.is_small and (capture_count := log.count("Captured the training step")) != 3:
        raise RuntimeError(
            f"expected 3 CUDA graph captures, for two stages and a resume, not {capture_count}"
        )
    if "Skipped" in log and "torch.float16" not in log:
        raise RuntimeError("a step had a non-finite loss or gradient")

    durations["test"] = run_command("basicsr", *format_arguments(context, "test", GOPRO_RECIPE, {}))
    psnr = read_test_scores(GOPRO_RECIPE, "GoPro")["psnr"]
    context.add_record(
        "summary",
        text=f"{GOPRO_RECIPE} scores {psnr:.2f} dB on {'real' if gopro_directory else 'synthetic'} frames "
        f"after {3 * step_count} steps, which is no benchmark. Seconds, beside other jobs: "
        + ", ".join(f"{command} {seconds:.0f}" for command, seconds in durations.items()),
    )
    if not math.isfinite(psnr):
        raise RuntimeError(f"the PSNR is {psnr}")
