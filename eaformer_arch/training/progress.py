"""Writes training progress to the log and to TensorBoard."""

import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import psutil
import torch
from basicsr.utils import get_root_logger

from .loading.sampling import SamplePlan


class ValidationTimer:
    """Measures validations, which recur every `interval` steps and after the last step."""

    def __init__(self, interval: int | None) -> None:
        self.interval, self.total_seconds = interval, 0.0
        self.seconds_by_set: dict[str, float] = {}

    @contextmanager
    def measure_set(self, set_name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        seconds = self.seconds_by_set[set_name] = time.perf_counter() - start
        self.total_seconds += seconds

    def count_remaining(self, step: int, total_iter: int) -> int:
        """A step is logged before it is validated, so its own validation counts."""
        return math.ceil(total_iter / self.interval) - (step - 1) // self.interval if self.interval else 0


class ProgressLogger:
    """Replaces BasicSR's MessageLogger."""

    def __init__(
        self,
        plan: SamplePlan,
        dataset_size: int,
        device: torch.device,
        tb_logger: Any,
        validation_timer: ValidationTimer,
    ) -> None:
        self.plan, self.dataset_size, self.device, self.tb_logger = plan, dataset_size, device, tb_logger
        self.validation_timer = validation_timer
        self.last_step = plan.start.iter
        self.reset_start_time()

    def reset_start_time(self) -> None:
        self.last_time = self._read_training_clock()

    def _read_training_clock(self) -> float:
        return time.perf_counter() - self.validation_timer.total_seconds

    def _format_time_left(self, step: int, speed: float) -> str:
        count = self.validation_timer.count_remaining(step, self.plan.total_iter)
        durations = self.validation_timer.seconds_by_set.values()
        time_left = timedelta(seconds=round((self.plan.total_iter - step) / speed + count * sum(durations)))
        return f"time left {time_left}" + (f" + {count:,} validation(s)" if count and not durations else "")

    def __call__(self, values: dict[str, Any]) -> None:
        step, rates = values.pop("iter"), values.pop("lrs")
        data_seconds = values.pop("data_time", 0.0)
        losses = {name: value for name, value in values.items() if name not in ("epoch", "time")}
        epoch = self.plan.count_samples_after(step) / self.dataset_size
        scalars = {"lr": rates[0], "peak_memory_gib": get_peak_memory(self.device) / 2**30}
        fields = [f"iter {step:,}/{self.plan.total_iter:,}", f"epoch {epoch:.1f}", f"lr {rates[0]:.3e}"]
        fields += [f"{name}: {value:.4e}" for name, value in losses.items()]
        if step > self.plan.start.iter + 1:  # the first step's time is mostly start-up
            speed = scalars["iter_per_second"] = (step - self.last_step) / (
                self._read_training_clock() - self.last_time
            )
            fields += [f"{speed:.2f} iter/s (data {data_seconds:.3f} s)", self._format_time_left(step, speed)]
        fields.append(f"peak memory {scalars['peak_memory_gib']:.2f} GiB")
        get_root_logger().info("  ".join(fields))
        if self.tb_logger:
            for name, value in losses.items():
                self.tb_logger.add_scalar(f"losses/{name}" if name.startswith("l_") else name, value, step)
            for name, value in scalars.items():
                self.tb_logger.add_scalar(f"training/{name}", value, step)
        self.last_step = step
        self.reset_start_time()


def get_peak_memory(device: torch.device) -> int:
    """Bytes: the GPU's on CUDA, otherwise this process's."""
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device)
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
