"""Runs a function on several threads at once: torch's own, where they can be borrowed.

After each of torch's operations its OpenMP threads spin for some milliseconds. Other threads would have to
share the cores with them, for about as long as a small pass takes.
"""

import ctypes
import sys
from collections.abc import Callable
from functools import cache
from threading import Thread
from typing import Any

import torch

_Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


@cache
def _find_openmp_parallel() -> Any:
    """What `#pragma omp parallel` calls, in the OpenMP library that torch is linked to."""
    if sys.platform != "linux" or not (
        start := getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    ):
        return None
    start.argtypes, start.restype = (_Task, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint), None
    return start


def run_on_threads(work: Callable[[], None], count: int) -> None:
    """Call `work` on up to `count` threads, this one among them. Wait for all, and raise the first error."""
    errors: list[BaseException] = []

    def task(_: object = None) -> None:
        try:
            work()
        except BaseException as error:
            errors.append(error)

    if count > 1 and (start := _find_openmp_parallel()):
        start(_Task(task), None, count, 0)
    else:
        helpers = [Thread(target=task) for _ in range(count - 1)]
        for helper in helpers:
            helper.start()
        task()
        for helper in helpers:
            helper.join()
    if errors:
        raise errors[0]
