"""Checks at first use on a device that the Triton kernels are correct, and faster than eager PyTorch."""

import logging
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import torch
from torch import Tensor

from ...network import EAFormer
from ...network.backends.eager import CallContext, EagerBackend, call_directly
from ...network.backends.settings import Settings
from ...network.backends.signatures import record_signature
from ...network.backends.tiled import TiledBackend
from ...network.precision import autocast, use_backward_precision
from ..compiler import summarize_error

# One block with channel attention and one with BDCA, at a width that the paper's network uses.
_NETWORK = {"dim": 12, "num_blocks": [0, 0, 0, 1], "num_refinement_blocks": 0, "heads": [1, 1, 1, 2]}
CHECK_SHAPE = 2, 96, 19, 27
TIMING_SHAPE = 1, 96, 96, 128  # The eager pass saves under 400 MB for its backward pass.
_QUEUEING_CYCLES = 60_000_000  # about 30 ms
_MAX_TIMING_ROUNDS = 12
# The relative error may be this multiple of eager's in the same dtype, or the floor.
_ERROR_FACTOR, _ERROR_FLOOR = 3, 1e-4
_log = logging.getLogger(__name__)
_failed_devices: set[torch.device] = set()


@cache
def passes_self_test(device: torch.device, dtype: torch.dtype, with_gradients: bool) -> bool:
    """Log one line for the first failure on a device."""
    # A new thread has none of the caller's autocast, inference mode and saved-tensor hooks.
    with ThreadPoolExecutor(1) as pool:
        error = pool.submit(run_self_test, device, dtype, with_gradients).exception()
    if isinstance(error, torch.OutOfMemoryError):
        raise error  # It says nothing about the kernels, so the result is not cached.
    if error and device not in _failed_devices:
        _failed_devices.add(device)
        _log.warning(
            f"Triton backend disabled on {device}; using PyTorch operators ({summarize_error(error)})"
        )
    return error is None


def run_self_test(device: torch.device, dtype: torch.dtype, with_gradients: bool) -> None:
    """Raise an exception if Triton is missing, cannot compile, gives a wrong result or is slower."""
    from .operators import TritonOperators

    with torch.device("cpu"), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        net = EAFormer(**_NETWORK, use_afnm=False)  # type: ignore[arg-type]
        net.bottleneck += EAFormer(**_NETWORK, use_afnm=False, use_bdca=False).bottleneck  # type: ignore[arg-type]
        x = torch.randn(CHECK_SHAPE).to(device)
    signature, parameters = record_signature(net.to(device)), list(net.bottleneck.parameters())

    def run_blocks(
        backend_class: Callable[[CallContext], EagerBackend], dtype: torch.dtype, x: Tensor
    ) -> list[Tensor]:
        with torch.set_grad_enabled(with_gradients), use_backward_precision(dtype):
            with autocast(device, dtype):
                backend = backend_class(CallContext(net, signature, x, Settings(), call_directly))
                update = backend.run_stage(net.bottleneck, x) - x
            if not with_gradients:
                return [update]
            # Under reentrant checkpointing, the caller that waits for this thread is autograd's own thread.
            with torch.autograd.set_multithreading_enabled(False):
                grads = torch.autograd.grad(update, parameters, x, materialize_grads=True)
        return [update.detach(), torch.cat([grad.flatten() for grad in grads])]

    backends = partial(TiledBackend, operators_class=TritonOperators), EagerBackend
    expected = run_blocks(EagerBackend, torch.float32, x)
    for reference, *results in zip(expected, *(run_blocks(cls, dtype, x) for cls in backends), strict=True):
        error, eager_error = (((result - reference).norm() / reference.norm()).item() for result in results)
        if not error <= (tolerance := max(_ERROR_FACTOR * eager_error, _ERROR_FLOOR)):
            raise ArithmeticError(f"result differs from eager: relative_error={error:.1e}, {tolerance=:.1e}")

    x = torch.randn(TIMING_SHAPE, device=device, generator=torch.Generator(device))
    triton_ms = eager_ms = math.inf
    for index in range(_MAX_TIMING_ROUNDS):  # Other processes may share the GPU, so one round proves little.
        triton_seconds, eager_seconds = (
            _time_call(partial(run_blocks, cls, dtype, x), device) for cls in backends
        )
        triton_ms, eager_ms = min(triton_ms, 1000 * triton_seconds), min(eager_ms, 1000 * eager_seconds)
        if index > 0 and triton_ms <= eager_ms:  # The first round includes cuDNN's choice of algorithms.
            _log.debug(f"Triton self-test passed on {device}: {triton_ms=:.1f}, {eager_ms=:.1f}")
            return
    raise RuntimeError(f"slower than eager: {triton_ms=:.1f}, {eager_ms=:.1f}")


def _time_call(function: Callable[[], object], device: torch.device) -> float:
    """Return the GPU's seconds. It waits first, so that the host's launches are queued and do not count."""
    with torch.cuda.device(device):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        torch.cuda._sleep(_QUEUEING_CYCLES)
        start.record()
        function()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1000
