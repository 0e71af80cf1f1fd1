"""Runs jobs as concurrent processes, and grants each one exclusive use of the machine for its timings."""

import multiprocessing
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

POLL_INTERVAL_SECONDS = 0.02
# A fast path that falls back logs one of these. The job's result is then not what it claims to be.
FALLBACK_MESSAGES = ("Triton backend disabled", "without CUDA graphs", "hit config.recompile_limit")


@dataclass
class Job:
    """`function` is "module:name". It is called with a JobContext and `arguments`."""

    name: str
    function: str
    arguments: dict[str, Any] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)
    exclusive_timeout_seconds: float = 60
    fallback_messages: Sequence[str] = FALLBACK_MESSAGES
    records: list[dict[str, Any]] = field(default_factory=list)
    error: str | None = "not started"
    concurrent_seconds: float = 0
    exclusive_seconds: float = 0


@dataclass
class JobContext:
    """The worker's side of the scheduler."""

    connection: Connection
    device: str

    @property
    def is_small(self) -> bool:
        return self.device == "cpu"

    def acquire_machine(self) -> None:
        """Block until no other job runs. The machine is released when this job ends."""
        self.connection.send(("waiting", None))
        self.connection.recv()

    def add_record(self, record_type: str, **values: Any) -> None:
        """Send a result at once, so that a later failure or timeout does not lose it."""
        self.connection.send(("record", {"type": record_type, **values}))


class Worker:
    """A job's process, which leads a process group with its loader and compiler workers."""

    def __init__(self, job: Job, device: str, log_path: Path, start_method: str) -> None:
        self.job, self.log_path = job, log_path
        self.is_waiting = self.is_finished = False
        context: Any = multiprocessing.get_context(start_method)
        self.connection, worker_connection = context.Pipe()
        log_path.write_text("")
        arguments = job, JobContext(worker_connection, device), log_path
        self.process = context.Process(target=_run_job, args=arguments)
        self.start_time = time.monotonic()
        self.process.start()

    def poll(self) -> None:
        is_alive = self.process.is_alive()
        with suppress(EOFError, ConnectionError):
            while not self.is_finished and self.connection.poll():
                message_type, payload = self.connection.recv()
                if message_type == "record":
                    self.job.records.append(payload)
                elif message_type == "waiting":
                    self.is_waiting = True
                    self.job.concurrent_seconds = time.monotonic() - self.start_time
                else:
                    self.finish(payload)
        if not is_alive and not self.is_finished:
            self.finish(f"exit status {self.process.exitcode}")

    def send_signal(self, signal_number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal_number)

    def finish(self, error: str | None) -> None:
        self.send_signal(signal.SIGKILL)
        self.process.kill()  # It may not have created its group yet.
        self.process.join()
        self.is_finished = True
        self.job.concurrent_seconds = self.job.concurrent_seconds or time.monotonic() - self.start_time
        lines = self.log_path.read_text(encoding="utf-8", errors="replace").splitlines()
        fallbacks = (line for line in lines if any(text in line for text in self.job.fallback_messages))
        self.job.error = error or next(fallbacks, None)


def run_jobs(
    jobs: Sequence[Job],
    device: str,
    log_directory: Path,
    *,
    timeout_seconds: float,
    straggler_timeout_seconds: float,
    max_worker_count: int,
    start_method: str = "spawn",
    on_finish: Callable[[Job], None] = lambda job: None,
) -> None:
    """Fill in the records and the error of each job.

    Jobs run concurrently until all have ended or wait in `acquire_machine`. The waiting ones then continue
    one at a time, in order. After `straggler_timeout_seconds`, jobs that are still busy no longer delay
    that: they are suspended meanwhile.
    """
    start_time = time.monotonic()
    deadline = start_time + timeout_seconds
    pending_jobs, workers = list(jobs), []

    def remove_finished_workers() -> None:
        for worker in [worker for worker in workers if worker.is_finished]:
            workers.remove(worker)
            on_finish(worker.job)

    try:
        while (pending_jobs or workers) and time.monotonic() < deadline:
            while pending_jobs and len(workers) < max_worker_count:
                job = pending_jobs.pop(0)
                workers.append(Worker(job, device, log_directory / f"{job.name}.log", start_method))
            time.sleep(POLL_INTERVAL_SECONDS)
            for worker in workers:
                worker.poll()
            remove_finished_workers()
            waiting_workers = [worker for worker in workers if worker.is_waiting]
            busy_workers = [worker for worker in workers if not worker.is_waiting]
            is_overdue = time.monotonic() > start_time + straggler_timeout_seconds
            if waiting_workers and (is_overdue or not busy_workers):
                for worker in busy_workers:
                    worker.send_signal(signal.SIGSTOP)
                for worker in waiting_workers:
                    _run_exclusively(worker, deadline)
                    remove_finished_workers()
                for worker in busy_workers:
                    worker.send_signal(signal.SIGCONT)
    finally:
        for worker in workers:
            worker.poll()
            if not worker.is_finished:
                worker.finish(f"stopped after {time.monotonic() - start_time:.0f} s")
        remove_finished_workers()


def _run_exclusively(worker: Worker, deadline: float) -> None:
    start_time = time.monotonic()
    deadline = min(deadline, start_time + worker.job.exclusive_timeout_seconds)
    with suppress(ConnectionError):
        worker.connection.send(None)
    while not worker.is_finished and time.monotonic() < deadline:
        time.sleep(POLL_INTERVAL_SECONDS)
        worker.poll()
    worker.job.exclusive_seconds = time.monotonic() - start_time
    if not worker.is_finished:
        worker.finish(f"timeout after {worker.job.exclusive_seconds:.0f} s of timing")


def _run_job(job: Job, context: JobContext, log_path: Path) -> None:
    os.setsid()
    os.environ.update(job.environment)
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.SIG_DFL)
    multiprocessing.set_start_method(None, force=True)  # Data loaders must use the platform's default.
    with log_path.open("a", buffering=1, encoding="utf-8") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
        sys.stdout = sys.stderr = log
        try:
            function = resolve_name(job.function)
            if context.device == "cuda" and not resolve_name("torch.cuda:is_available")():
                raise RuntimeError("torch finds no CUDA device; --small runs on the CPU")
            function(context, **job.arguments)
            error_message = None
        except BaseException as error:
            traceback.print_exc()
            error_message = f"{type(error).__name__}: {error}".splitlines()[0]
        context.connection.send(("finished", error_message))
