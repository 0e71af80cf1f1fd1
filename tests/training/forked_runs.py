"""Starts `basicsr train` as a fork of a server that has already imported torch and BasicSR.

A new interpreter spends about five seconds on those imports, which is most of a short run.
"""

import multiprocessing
import os
import signal
import sys
from contextlib import contextmanager, suppress

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["eaformer_arch.training.launcher"])


def run_command(directory, arguments, output):
    import torch

    from eaformer_arch.cli.basicsr import main

    os.setsid()
    os.chdir(directory)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(output.fileno(), stream.fileno())
    multiprocessing.set_start_method("fork", force=True)  # For the loader's workers.
    torch.set_num_threads(1)
    sys.argv = ["basicsr", *arguments]
    main()


class ForkedRun:
    """The subset of `subprocess.Popen` that benchmarks/soak.py uses."""

    def __init__(self, process, stdout):
        self.process, self.pid, self.stdout = process, process.pid, stdout

    @property
    def returncode(self):
        return self.process.exitcode

    def communicate(self):
        output = self.stdout.read()
        self.process.join()
        return output, None


@contextmanager
def fork_command(directory, arguments):
    """Yield the running command, in a new process group that is killed on exit."""
    reader, writer = CONTEXT.Pipe(duplex=False)
    process = CONTEXT.Process(target=run_command, args=(directory, arguments, writer))
    with writer:
        process.start()
    try:
        with reader, os.fdopen(reader.fileno(), closefd=False) as stdout:
            yield ForkedRun(process, stdout)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.join()
