"""The harness of `make gpu-check`. CI also runs all of it with --small."""

import time
from itertools import pairwise
from pathlib import Path

import psutil
import pytest

from benchmarks.gpu.__main__ import main, parse_arguments
from benchmarks.gpu.jobs import create_jobs
from benchmarks.gpu.report import format_report
from benchmarks.gpu.scheduler import Job, run_jobs

JOB_SOURCE = """
import os, subprocess, sys, time

def record_interval(context):
    context.acquire_machine()
    start = time.monotonic()
    time.sleep(0.3)
    context.add_record("interval", start=start, end=time.monotonic(), variable=os.environ.get("VARIABLE"))

def record_ticks(context):
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
    context.add_record("child", pid=child.pid)
    while True:
        context.add_record("tick", time=time.monotonic())
        time.sleep(0.02)

def hang(context):
    context.add_record("early")
    context.acquire_machine()
    time.sleep(60)

def raise_error(context):
    raise ValueError("first line\\nsecond line")

def crash(context):
    os._exit(3)

def log_fallback(context):
    print("Triton backend disabled: self-test failed", file=sys.stderr)
"""


@pytest.fixture
def run_test_jobs(tmp_path, monkeypatch):
    (tmp_path / "example_jobs.py").write_text(JOB_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)

    def run(jobs, **settings):
        defaults = {"timeout_seconds": 60, "straggler_timeout_seconds": 60, "max_worker_count": 8}
        run_jobs(jobs, "cpu", tmp_path, **defaults | settings)

    return run


def create_job(function, name=None, **settings):
    return Job(name or function, f"example_jobs:{function}", **settings)


@pytest.mark.parametrize("max_worker_count", [2, 8])
def test_timings_run_one_at_a_time_in_order(run_test_jobs, max_worker_count):
    jobs = [create_job("record_interval", name, environment={"VARIABLE": name}) for name in "abc"]
    run_test_jobs(jobs, max_worker_count=max_worker_count)
    intervals = [job.records[0] for job in jobs]
    assert [interval["variable"] for interval in intervals] == ["a", "b", "c"]
    assert all(first["end"] < second["start"] for first, second in pairwise(intervals))
    assert not any(job.error for job in jobs)


def test_a_straggler_is_suspended_during_timings_and_killed_with_its_children(run_test_jobs):
    straggler, timed_job = create_job("record_ticks"), create_job("record_interval")
    run_test_jobs([straggler, timed_job], timeout_seconds=5, straggler_timeout_seconds=3)
    (interval,), (child, *ticks) = timed_job.records, straggler.records
    assert not any(interval["start"] + 0.05 < tick["time"] < interval["end"] for tick in ticks)
    assert ticks[-1]["time"] > interval["end"]
    assert straggler.error.startswith("stopped after") and not timed_job.error
    time.sleep(0.1)
    assert (
        not psutil.pid_exists(child["pid"]) or psutil.Process(child["pid"]).status() == psutil.STATUS_ZOMBIE
    )


def test_failing_jobs_do_not_lose_other_results(run_test_jobs, tmp_path):
    jobs = [create_job("hang", exclusive_timeout_seconds=0.2)]
    jobs += map(create_job, ("raise_error", "crash", "log_fallback", "record_interval"))
    run_test_jobs(jobs)
    assert jobs[0].error.startswith("timeout") and jobs[0].records == [{"type": "early"}]
    assert [job.error for job in jobs[1:]] == [
        "ValueError: first line",
        "exit status 3",
        "Triton backend disabled: self-test failed",
        None,
    ]
    assert jobs[-1].records and "second line" in (tmp_path / "raise_error.log").read_text()


def test_the_report_computes_ratios_the_floor_and_hours():
    case = {"task": "training", "shape": (4, 3, 128, 128)}
    timing = {"type": "timing", **case, "peak_bytes": 2e9}
    records = [
        {"type": "device", "name": "GPU", "torch_version": "2", "bytes_per_second": 3e12},
        {"type": "traffic", **case, "operation_count": 4000, "byte_count": 30e9},
        timing | {"implementation": "restormer", "seconds": 0.1},
        timing | {"implementation": "eaformer", "seconds": 0.02},
        timing | {"implementation": "tuned", "seconds": 0.04, "shape": (1, 3, 256, 256)},
        {"type": "stage", "iters": 180_000, "gt_size": 128, "batch_size": 4, "seconds": 0.02},
        {"type": "stage", "iters": 120_000, "gt_size": 256, "batch_size": 1, "seconds": 0.03},
    ]
    report = format_report([Job("good", "", records=records, error=None), Job("bad", "", error="timeout")])
    assert "| Restormer as published | 100.00 | 5.00× | 2,000 |" in report
    assert "| 10.00 | EAFormer takes 2.00× the floor |" in report
    assert "| training, 1×256×256 | Restormer, tuned | 40.00 |  | 2,000 |" in report
    assert "| Total | 300,000 |  | 2.00 |" in report and "FAILED: timeout" in report


def test_parts_select_jobs_with_unique_names():
    names = [job.name for job in create_jobs(parse_arguments([]))]
    assert len(set(names)) == len(names) and "rain" not in names
    assert [job.name for job in create_jobs(parse_arguments(["stages"]))] == ["stages", "loader"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["eager"], "unknown suite 'eager'"),
        (["rain"], "requires --rain-pairs and --rain-test"),
        (["--gopro", str(Path(__file__))], "is not a directory"),
        (["--jobs", "0"], "must be positive"),
        (["--only", "nothing"], "matches none of: bandwidth"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message, capsys):
    with pytest.raises(SystemExit) as exit_info:
        main(arguments)
    assert message in f"{exit_info.value}{capsys.readouterr().err}"
