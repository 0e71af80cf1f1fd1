"""Decides which passes run as fused Halide kernels, and caches the compiled kernels.

No lock here is ever waited for: a pass that finds one taken runs in PyTorch tiles. So threads never queue,
and a forked child cannot hang on a lock that another thread of its parent held.
"""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from importlib.util import find_spec
from threading import Lock
from typing import Any

import torch
from torch import Tensor

from ...errors import InputError
from ...network.backends.buffers import OutputBuffer
from ...network.backends.executor import KernelKey, TileExecutor
from ...network.backends.tiles import TileFunction
from ...network.precision import get_autocast_dtype
from ..compiler import summarize_error
from .libraries import find_cache_directory
from .quantization import has_int16_matmul, quantize_trace
from .tracing import Graph, Trace

MODE_VARIABLE = "EAFORMER_PIPELINES"
# Pixels × channels, for each thread, after which a kernel has saved its compilation time. Both times grow
# with the number of layers, so one value serves all passes. `python -m benchmarks.halide_blocks` measures it.
BREAK_EVEN_ELEMENTS = 100_000_000
# A kernel that is cached on disk is compiled only once, so a much smaller job justifies it.
CACHED_BREAK_EVEN_ELEMENTS = 8_000_000
# Below these sizes, or with channels that do not fill a vector, a kernel is slower than PyTorch.
MIN_SIZE = 40
MIN_ELEMENTS = 200_000
CHANNEL_MULTIPLE = 8
# PyTorch's wide float32 matmuls are near the CPU's peak, so on a small image the halos outweigh the gain.
MIN_SIZE_PER_CHANNEL = 1 / 4
_SELF_TEST_SIZE = 11, 13
_SELF_TEST_TOLERANCE = 1e-3
_log = logging.getLogger(__name__)


@dataclass
class _CacheEntry:
    """Weights are arguments of a kernel, so all passes with one graph share it."""

    kernel: Any = None
    has_failed: bool = False
    run_lock: Lock = field(default_factory=Lock)


_cache: dict[tuple[Graph, bool], _CacheEntry] = {}
_compile_lock = Lock()


class HalideExecutor(TileExecutor):
    can_fuse = True

    def run_fused(
        self, key: KernelKey, function: TileFunction, inputs: tuple[Tensor, ...], buffer: OutputBuffer
    ) -> tuple[Any, Any] | None:
        mode, size = _get_mode(), inputs[0].shape[2:]
        use_int16 = self.settings.allow_int16 and has_int16_matmul()
        if mode == "never" or self.settings.tile_size or not _is_faster(key.channels, size, use_int16):
            return None
        if not (_is_supported(inputs, buffer) and _has_halide()):
            return None
        call_count = key.call_count * self.settings.expected_call_count
        if mode == "auto" and not _should_compile(key.channels * size.numel() * call_count):
            return None
        try:
            trace = Trace(function, inputs)
        except Exception:  # An operation has no tracing rule. A real error will recur in the tiles.
            return None
        entry = _cache.setdefault((trace.graph, use_int16), _CacheEntry())
        if entry.has_failed:
            return None
        if use_int16:
            trace = quantize_trace(trace)
        if entry.kernel is None:
            _compile_kernel(entry, trace, function, inputs)
        with _try_lock(entry.run_lock) as is_acquired:
            if not (is_acquired and entry.kernel):
                return None
            from .tiles import run_kernel

            return run_kernel(entry.kernel, trace, inputs, buffer)


def _get_mode() -> str:
    mode = os.environ.get(MODE_VARIABLE) or "auto"
    if mode not in ("auto", "always", "never"):
        raise InputError(f"{MODE_VARIABLE} must be auto, always or never, not {mode!r}")
    return mode


def _should_compile(element_count: float) -> bool:
    """It depends only on the job, since earlier calls must not change how a result is rounded."""
    if element_count >= BREAK_EVEN_ELEMENTS * torch.get_num_threads():
        return True
    return element_count >= CACHED_BREAK_EVEN_ELEMENTS and find_cache_directory() is not None


def _is_supported(inputs: Sequence[Tensor], buffer: OutputBuffer) -> bool:
    size, output = inputs[0].shape[2:], buffer.tensor
    return (
        all(x.dtype == torch.float32 and (len(x), *x.shape[2:]) == (1, *size) for x in inputs)
        and (output is None or (output.dtype == torch.float32 and output.stride(1) == 1))
        and not get_autocast_dtype(inputs[0])
        and not torch.overrides.has_torch_function(tuple(inputs))
    )


def _is_faster(channels: int, size: torch.Size, use_int16: bool) -> bool:
    return (
        channels % CHANNEL_MULTIPLE == 0
        and min(size) >= MIN_SIZE
        and channels * size.numel() >= MIN_ELEMENTS
        and (use_int16 or min(size) >= channels * MIN_SIZE_PER_CHANNEL)
    )


@cache
def _has_halide() -> bool:
    return find_spec("halide") is not None


@contextmanager
def _try_lock(lock: Lock) -> Iterator[bool]:
    is_acquired = lock.acquire(blocking=False)
    try:
        yield is_acquired
    finally:
        if is_acquired:
            lock.release()


def _compile_kernel(
    entry: _CacheEntry, trace: Trace, function: TileFunction, inputs: Sequence[Tensor]
) -> None:
    """Halide's code depends on the CPU, so a kernel must first match PyTorch on a small image."""
    with _try_lock(_compile_lock) as is_acquired:
        if not is_acquired or entry.has_failed or entry.kernel:
            return
        generator = torch.Generator().manual_seed(0)
        samples = [x.new_empty(*x.shape[:2], *_SELF_TEST_SIZE).normal_(generator=generator) for x in inputs]
        expected_results = [result for result in function(*samples, None) if result is not None]
        if not all(result.isfinite().all() for result in expected_results):  # The weights have diverged.
            return
        try:
            from .kernels import FusedKernel
            from .tiles import run_kernel

            kernel = FusedKernel(trace.graph)
            results = [x for x in run_kernel(kernel, trace, samples, OutputBuffer()) if x is not None]
            for actual, expected in zip(results, expected_results, strict=True):
                error, tolerance = (
                    (actual - expected).abs().max(),
                    _SELF_TEST_TOLERANCE * expected.abs().max(),
                )
                if not error <= tolerance:
                    raise ArithmeticError(
                        f"output differs from PyTorch: max_abs_error={error:.1e}, tolerance={tolerance:.1e}"
                    )
            entry.kernel = kernel
        except Exception as failure:
            if not any(other.has_failed for other in list(_cache.values())):
                _log.warning(f"A Halide kernel failed; using PyTorch operators ({summarize_error(failure)})")
            entry.has_failed = True
