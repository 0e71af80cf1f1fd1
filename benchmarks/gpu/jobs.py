"""The jobs of each suite, in the order of their timings. This module does not import torch."""

from argparse import Namespace
from collections.abc import Iterator

from .scheduler import Job

Shape = tuple[int, int, int, int]

DEFAULT_SUITES = ("training", "inference", "stages", "recipe", "tests")
SUITES = (*DEFAULT_SUITES, "rain")
# The last shape of a job is profiled, after its other timings.
SHAPES: dict[str, list[Shape]] = {
    "training": [(1, 3, 256, 256), (4, 3, 128, 128)],
    "inference": [(1, 3, 256, 256), (1, 3, 720, 1280)],
}
LARGE_SHAPE = (1, 3, 3000, 4000)
BUNDLED_SHAPES: dict[str, Shape] = {"training": (4, 3, 128, 128), "inference": (1, 3, 720, 1280)}
SMALL_SHAPE = (1, 3, 16, 24)


def create_jobs(arguments: Namespace) -> list[Job]:
    jobs = []
    if tasks := [task for task in SHAPES if task in arguments.suites]:
        jobs.append(_create_job("bandwidth", "timing:measure_bandwidth"))
    for task in tasks:
        jobs += _create_timing_jobs(task, arguments.small)
    gopro_directory = arguments.gopro and str(arguments.gopro.resolve())
    if "stages" in arguments.suites:
        jobs.append(_create_job("stages", "stages:time_stages", gopro_directory=gopro_directory))
        jobs.append(_create_job("loader", "stages:time_loader", gopro_directory=gopro_directory))
    if "recipe" in arguments.suites:
        jobs.append(_create_job("recipe", "recipe:check_recipe", gopro_directory=gopro_directory))
    if "tests" in arguments.suites:
        jobs.append(_create_job("precision", "checks:compare_precisions"))
        jobs.append(_create_job("tests", "checks:run_cuda_tests"))
        jobs[-1].fallback_messages = ()  # Some tests provoke them.
    if "rain" in arguments.suites:
        directories = [str(path.resolve()) for path in (*arguments.rain_pairs, arguments.rain_test)]
        seconds = 60 * arguments.rain_minutes
        jobs.append(_create_job("rain", "rain:train_and_score", directories=directories, seconds=seconds))
        jobs[-1].exclusive_timeout_seconds = 1.5 * seconds + 120
    return jobs


def _create_timing_jobs(task: str, is_small: bool) -> Iterator[Job]:
    def create_timing_job(implementation: str, shapes: list[Shape], suffix: str = "") -> Job:
        job = _create_job(
            f"{task}-{implementation}{suffix}",
            "timing:time_implementation",
            task=task,
            implementation=implementation,
            shapes=[SMALL_SHAPE] if is_small else shapes,
        )
        job.environment = {"EAFORMER_BACKEND": "eager"} if implementation == "eager" else {}
        return job

    shapes = SHAPES[task]
    yield create_timing_job("eaformer", shapes)
    yield create_timing_job("restormer", shapes)
    # Each shape compiles separately, so each gets a process.
    for shape in [SMALL_SHAPE] if is_small else reversed(shapes):
        yield create_timing_job("tuned", [shape], f"-{shape[3]}")
    yield create_timing_job("eager", shapes)
    yield create_timing_job("bundled", [BUNDLED_SHAPES[task]])
    if is_small:  # The traffic is that of the full network.
        return
    if task == "inference":
        yield create_timing_job("eaformer", [LARGE_SHAPE], f"-{LARGE_SHAPE[3]}")
        shapes = [LARGE_SHAPE, *shapes]
    yield _create_job(f"{task}-traffic", "timing:count_memory_traffic", task=task, shapes=shapes[::-1])


def _create_job(name: str, function: str, **arguments: object) -> Job:
    return Job(name, f"{__package__}.{function}", arguments)
