"""The jobs that time one implementation, and those that give its memory-traffic floor."""

import statistics
import time
import traceback
from collections.abc import Callable
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile

from eaformer_arch.acceleration.cuda_graphs import MAX_PIXEL_COUNT

from .implementations import build_call_factory
from .jobs import Shape
from .scheduler import JobContext

# Three eager calls, a capture and a replay.
WARMUP_CALL_COUNT = 5
SAMPLE_COUNT = 7
# A sample holds several short calls, so that the host can run ahead of the device as it does in a real loop.
MIN_SAMPLE_SECONDS = 0.1
PROFILED_IMPLEMENTATIONS = ("eaformer", "bundled")
BANDWIDTH_BYTE_COUNT = 2**30


def time_implementation(context: JobContext, task: str, implementation: str, shapes: list[Shape]) -> None:
    device = torch.device(context.device)
    create_call = build_call_factory(task, implementation, device, context.is_small)
    calls = {shape: create_call(torch.rand(shape, device=device)) for shape in shapes}
    for shape, call in calls.items():
        # This compiles and autotunes. A large image needs the memory that other jobs now hold.
        is_large = shape[2] * shape[3] > MAX_PIXEL_COUNT
        try:
            (create_call(torch.rand(1, 3, 512, 512, device=device)) if is_large else call)()
        except torch.OutOfMemoryError:
            traceback.print_exc()
        _synchronize(device)
        torch.cuda.empty_cache()

    context.acquire_machine()
    for shape in shapes:
        call, case = calls.pop(shape), {"task": task, "implementation": implementation, "shape": shape}
        if device.type == "cuda":
            torch.cuda.reset_peak_memory_stats()
        samples = measure_call(call, device)
        context.add_record(
            "timing",
            **case,
            seconds=statistics.median(samples),
            samples=samples,
            peak_bytes=torch.cuda.max_memory_allocated() if device.type == "cuda" else None,
        )
    if implementation in PROFILED_IMPLEMENTATIONS and not is_large:
        context.add_record("profile", **case, kernels=profile_kernels(call, device))


def measure_call(call: Callable[[], object], device: torch.device) -> list[float]:
    """Samples of the wall-clock seconds for one call, including the device's work."""

    def measure_sample(call_count: int) -> float:
        start_time = time.perf_counter()
        for _ in range(call_count):
            call()
        _synchronize(device)
        return (time.perf_counter() - start_time) / call_count

    warmup_samples = [measure_sample(1) for _ in range(WARMUP_CALL_COUNT)]
    call_count = max(1, round(MIN_SAMPLE_SECONDS / warmup_samples[-1])) if device.type == "cuda" else 1
    return [measure_sample(call_count) for _ in range(SAMPLE_COUNT)]


def profile_kernels(call: Callable[[], object], device: torch.device) -> list[dict[str, Any]]:
    """The kernels of one call, slowest first. On a CPU, its operators."""
    is_cuda = device.type == "cuda"
    with profile(activities=[ProfilerActivity.CUDA if is_cuda else ProfilerActivity.CPU]) as profiler:
        call()
        _synchronize(device)
    kernels = [
        {
            "name": event.key,
            "count": event.count,
            "seconds": 1e-6 * (event.self_device_time_total if is_cuda else event.self_cpu_time_total),
        }
        for event in profiler.key_averages()
        if event.device_type.name == device.type.upper()
    ]
    return sorted(kernels, key=lambda kernel: -kernel["seconds"])


def measure_bandwidth(context: JobContext) -> None:
    """The bytes that a large copy reads and writes in a second."""
    device = torch.device(context.device)
    source = torch.rand(BANDWIDTH_BYTE_COUNT // (256 if context.is_small else 4), device=device)
    destination = torch.empty_like(source)
    context.acquire_machine()
    seconds = statistics.median(measure_call(lambda: destination.copy_(source), device))
    context.add_record(
        "device",
        name="the CPU, with tiny networks" if context.is_small else torch.cuda.get_device_name(),
        torch_version=str(torch.__version__),
        bytes_per_second=2 * source.nbytes / seconds,
    )


def count_memory_traffic(context: JobContext, task: str, shapes: list[Shape]) -> None:
    from ..traffic import count_traffic

    for shape in shapes:
        traffic = count_traffic(shape, task == "training")
        counts = {"operation_count": traffic.operation_count, "byte_count": traffic.byte_count}
        context.add_record("traffic", task=task, shape=shape, **counts)


def _synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize()
