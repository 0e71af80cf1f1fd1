"""Captures GPU work as a CUDA graph, whose replay replaces thousands of kernel launches."""

import gc
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import torch
from torch import Tensor

from .compiler import summarize_error

ImageFunction = Callable[[Tensor], Tensor]
Procedure = Callable[[], object]

# A graph holds its memory while it lives, and on larger images the kernels hide the launch overhead.
MAX_PIXEL_COUNT = 1_000_000
# A capture costs about three eager calls, so an image size must repeat before it is captured.
EAGER_CALL_COUNT = 3
# Half an 8-bit level. The same kernels run, but some reduce in a nondeterministic order.
TOLERANCE = 2e-3
_log = logging.getLogger(__name__)
# After an invalidated capture, torch 2.11's pinned-memory allocator keeps a pointer to the graph object.
_invalidated_graphs: list[torch.cuda.CUDAGraph] = []


class GraphReplay:
    """Calls `function` on N×C×H×W images, and replays its graph while their shape stays the same.

    `function` must not synchronize, and the tensors that it reads must keep their addresses. A graph is used
    only if its first replay matches the eager call. After a failure, all calls are eager.
    """

    def __init__(self, function: ImageFunction) -> None:
        self.function = function
        self.is_enabled = True
        self._shape: torch.Size | None = None
        self._call_count = 0
        self._replay: ImageFunction | None = None

    @property
    def is_captured(self) -> bool:
        return self._replay is not None

    def __call__(self, image: Tensor) -> Tensor:
        if image.shape != self._shape:
            self._shape, self._call_count, self._replay = image.shape, 0, None
        if self._replay:
            return self._replay(image)
        output = self.function(image)
        self._call_count += 1
        pixel_count = image[:, 0].numel()
        if self.is_enabled and self._call_count >= EAGER_CALL_COUNT and pixel_count <= MAX_PIXEL_COUNT:
            self._try_capture(image, output)
        return output

    def _try_capture(self, image: Tensor, expected: Tensor) -> None:
        try:
            # The capture sees zeros, so a match also shows that the graph reads its input.
            replay = capture_image_function(self.function, torch.zeros_like(image))
            max_abs_error = (replay(image) - expected).abs().max().item()
            failure = None if max_abs_error <= TOLERANCE else f"{max_abs_error=:.1e}, tolerance={TOLERANCE}"
        except RuntimeError as error:
            failure = summarize_error(error)
        if failure:
            self.is_enabled = False
            _log.warning(f"Running without CUDA graphs: the capture failed ({failure})")
        else:
            self._replay = replay


def capture_image_function(function: ImageFunction, static_input: Tensor) -> ImageFunction:
    """Capture `function(static_input)`. The returned function copies an image there and replays the graph."""
    static_outputs: list[Tensor] = []
    with use_capture_stream(static_input.device):
        function(static_input)
    (replay,) = capture_graphs([lambda: static_outputs.append(function(static_input))], static_input.device)

    def replay_on_image(image: Tensor) -> Tensor:
        static_input.copy_(image)
        replay()
        return static_outputs[0].clone()

    return replay_on_image


def supports_graphs(device: torch.device) -> bool:
    return device.type == "cuda"


@contextmanager
def use_capture_stream(device: torch.device) -> Iterator[None]:
    """Run on the stream that captures use, in order with the work on the current stream.

    Warm-up calls belong here: cuBLAS keeps a workspace for each stream, and autograd binds nodes to streams.
    """
    current_stream = torch.cuda.current_stream(device)
    capture_stream = _get_capture_stream(current_stream.device)
    capture_stream.wait_stream(current_stream)
    try:
        with torch.cuda.device(current_stream.device), torch.cuda.stream(capture_stream):
            yield
    finally:
        current_stream.wait_stream(capture_stream)


def capture_graphs(procedures: Sequence[Procedure], device: torch.device) -> list[Procedure]:
    """Capture one graph for each procedure, and return their replay functions. No kernel runs.

    The graphs share a memory pool, so they must be replayed in this order. If a capture raises an exception,
    the device stays usable.
    """
    pool = torch.cuda.graph_pool_handle()
    with use_capture_stream(device), _pause_garbage_collection():
        torch.cuda.synchronize()
        torch.cuda.empty_cache()  # The pool cannot reuse cached blocks, and a capture cannot free them.
        return [_capture_graph(procedure, pool).replay for procedure in procedures]


@cache
def _get_capture_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def _capture_graph(procedure: Procedure, pool: Any) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    # In the default mode, calls by the pin-memory thread or NCCL's watchdog would invalidate the capture.
    graph.capture_begin(pool=pool, capture_error_mode="thread_local")
    try:
        with _forbid_synchronization():
            procedure()
    except BaseException:
        with suppress(RuntimeError), warnings.catch_warnings(action="ignore"):  # about an empty graph
            _end_capture(graph, pool)
        raise
    _end_capture(graph, pool)
    return graph


def _end_capture(graph: torch.cuda.CUDAGraph, pool: Any) -> None:
    try:
        graph.capture_end()
    except RuntimeError:
        # torch 2.11 leaves the allocator and the default generator in capture mode.
        _invalidated_graphs.append(graph)
        with suppress(RuntimeError):
            torch._C._cuda_endAllocateToPool(torch.cuda.current_device(), pool)
            torch._C._cuda_releasePool(torch.cuda.current_device(), pool)
        _reset_generator_capture_mode()
        raise


def _reset_generator_capture_mode() -> None:
    """Only the end of a valid capture resets it."""
    scratch, graph = torch.empty(1, device="cuda"), torch.cuda.CUDAGraph()
    graph.capture_begin(capture_error_mode="thread_local")
    scratch.zero_()
    graph.capture_end()


@contextmanager
def _forbid_synchronization() -> Iterator[None]:
    """torch then raises an exception before a synchronizing call can invalidate the capture."""
    previous_mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # that the debug mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(previous_mode)


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Destroying an unreachable CUDA graph during a capture would invalidate that capture."""
    was_enabled = gc.isenabled()
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
