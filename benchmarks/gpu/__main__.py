"""Checks and times everything that needs a GPU.

    python -m benchmarks.gpu                    # every suite but rain
    python -m benchmarks.gpu training tests     # only these suites
    python -m benchmarks.gpu --only '*-eaformer' bandwidth    # only these jobs
    python -m benchmarks.gpu --small            # tiny networks on the CPU, to test this harness

It writes report.md, results.json and one log for each job. The exit status is 1 unless every job passes.
"""

import argparse
import json
import os
import signal
import sys
import time
from dataclasses import asdict
from fnmatch import fnmatch
from importlib import import_module
from pathlib import Path

from .jobs import DEFAULT_SUITES, SUITES, create_jobs
from .report import format_report
from .scheduler import Job, run_jobs

# Of the time limit. The rest is enough for all timings.
STRAGGLER_TIMEOUT_FRACTION = 0.55


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add_argument = parser.add_argument
    add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(SUITES))
    add_argument("--only", nargs="+", default=["*"], metavar="PATTERN", help="job names, with wildcards")
    add_argument("--out", type=Path, default=Path("results/gpu"), help="default: %(default)s")
    add_argument("--minutes", type=float, default=4.8, help="the total time limit (default: %(default)s)")
    add_argument("--jobs", type=int, default=32, help="the most processes at once (default: %(default)s)")
    add_argument("--small", action="store_true", help="run on the CPU, at a small size")
    add_argument("--gopro", type=Path, metavar="DIR", help="GoPro pairs, in place of synthetic frames")
    add_argument("--rain-pairs", type=Path, nargs=2, metavar=("LQ", "GT"), help="Rain100L's training pairs")
    add_argument("--rain-test", type=Path, metavar="DIR", help="Rain100L's test set")
    add_argument("--rain-minutes", type=float, default=5, help="added to --minutes (default: %(default)s)")
    arguments = parser.parse_args(argv)
    arguments.suites = arguments.suites or [*DEFAULT_SUITES, *(["rain"] if arguments.rain_pairs else [])]
    if unknown_suites := [suite for suite in arguments.suites if suite not in SUITES]:
        parser.error(f"unknown suite {unknown_suites[0]!r}; choose from {', '.join(SUITES)}")
    if "rain" in arguments.suites and not (arguments.rain_pairs and arguments.rain_test):
        parser.error("the suite rain requires --rain-pairs and --rain-test")
    if min(arguments.jobs, arguments.minutes, arguments.rain_minutes) <= 0:
        parser.error("--jobs, --minutes and --rain-minutes must be positive")
    for directory in (arguments.gopro, arguments.rain_test, *(arguments.rain_pairs or ())):
        if directory and not directory.is_dir():
            parser.error(f"{directory} is not a directory")
    return arguments


def main(argv: list[str] | None = None) -> None:
    arguments, start_time = parse_arguments(argv), time.monotonic()
    all_jobs = create_jobs(arguments)
    jobs = [job for job in all_jobs if any(fnmatch(job.name, pattern) for pattern in arguments.only)]
    if not jobs:
        sys.exit(f"--only matches none of: {', '.join(job.name for job in all_jobs)}")
    output_directory = arguments.out.resolve()
    output_directory.mkdir(parents=True, exist_ok=True)
    for signal_number in (signal.SIGTERM, signal.SIGHUP):  # Exit through the cleanup in run_jobs.
        signal.signal(signal_number, lambda number, _: sys.exit(128 + number))
    # Each process would otherwise start a thread and a compiler for every core.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "4")
    if arguments.small:
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
        # Without CUDA the workers can be forked, and then share these imports.
        for module in ("eaformer_arch.training.launcher", "torch._dynamo"):
            import_module(module)

    def save_results(job: Job) -> None:
        print(
            f"{time.monotonic() - start_time:4.0f} s  {job.name}: {job.error or 'passed'}"[:200], flush=True
        )
        (output_directory / "report.md").write_text(format_report(jobs), encoding="utf-8")
        (output_directory / "results.json").write_text(json.dumps([asdict(job) for job in jobs], indent=1))

    timeout_seconds = 60 * arguments.minutes
    try:
        run_jobs(
            jobs,
            "cpu" if arguments.small else "cuda",
            output_directory,
            timeout_seconds=timeout_seconds + 60 * arguments.rain_minutes * ("rain" in arguments.suites),
            straggler_timeout_seconds=STRAGGLER_TIMEOUT_FRACTION * timeout_seconds,
            max_worker_count=arguments.jobs,
            start_method="fork" if arguments.small else "spawn",
            on_finish=save_results,
        )
    finally:
        print(f"\n{format_report(jobs)}\nThe logs are in {arguments.out}.")
    sys.exit(any(job.error for job in jobs))


if __name__ == "__main__":
    main()
