"""Runs a compiled kernel over an image, tile by tile, on as many threads as torch has."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import product

import halide as hl
import numpy as np
import torch
from torch import Tensor

from ...network.backends.buffers import OutputBuffer
from ...network.backends.tiles import Tile, split_range
from ...network.model import to_nhwc
from .kernels import FusedKernel
from .threads import run_on_threads
from .tracing import Trace

# A tile's width, with its halo. It is a multiple of every group of pixels that a kernel works on.
TILE_COLUMNS = 96
TILE_ROWS = 96
_MIN_TILE_ROWS = 8
# A kernel sees the image in chunks of whole rows, since Halide indexes in 32 bits.
ROW_CHUNK_ELEMENTS = 1 << 25

Border = tuple[np.ndarray, np.ndarray]


def run_kernel(
    kernel: FusedKernel, trace: Trace, inputs: Sequence[Tensor], buffer: OutputBuffer
) -> tuple[Tensor | None, Tensor | None]:
    """Only one call at a time may use a kernel, since the inputs are bound to it."""
    weights = {index: kernel.pack_weights(index, trace.weights[index]) for index in kernel.weights}
    try:
        for index, array in weights.items():
            kernel.weights[index].set(hl.Buffer(array))
        return _KernelRun(kernel, trace, inputs, buffer).run()
    finally:
        for parameter in (*kernel.inputs, *kernel.weights.values()):
            parameter.reset()


class _KernelRun:
    def __init__(
        self, kernel: FusedKernel, trace: Trace, inputs: Sequence[Tensor], buffer: OutputBuffer
    ) -> None:
        self.kernel, self.graph = kernel, trace.graph
        self.height, self.width = inputs[0].shape[2:]
        self.sources = [_to_array(x.contiguous(memory_format=torch.channels_last)) for x in inputs]
        self.buffer = buffer
        self.in_place = any(buffer.tensor is x for x in inputs)
        channels = len(self.graph.results) * kernel.width  # 0 if only statistics are computed.
        self.output = buffer.get_or_allocate(inputs[0].new_empty(1, channels), self.height, self.width)
        self.result = _to_array(self.output)
        self.borders: list[Border] = []

    def run(self) -> tuple[Tensor | None, Tensor | None]:
        halo, threads = self.kernel.halo, torch.get_num_threads()
        totals = [np.zeros(array.shape) for array in self._allocate_statistics()]
        row_elements = self.width * max(array.shape[2] for array in (self.result, *self.sources))
        for row_chunk in split_range(self.height, max(ROW_CHUNK_ELEMENTS // row_elements, 2 * halo, 1)):
            top = max(row_chunk.start - halo, 0)
            self.buffer.release_inputs(top, self.height)
            for parameter, source in zip(self.kernel.inputs, self.sources, strict=True):
                parameter.set(hl.Buffer(source[top : row_chunk.stop + halo]))
            tiles, earlier_borders, self.borders = self._plan_tiles(row_chunk, threads), self.borders, []
            statistics: list[list[np.ndarray]] = [[] for _ in tiles]
            # Fewer threads would make OpenMP end the rest, and start them again for torch's next operation.
            run_on_threads(
                partial(self._process_tiles, deque(zip(tiles, statistics, strict=True)), top), threads
            )
            _write_borders(earlier_borders)
            # In the tiles' order, so that it does not matter which thread took which.
            for total, *terms in zip(totals, *statistics, strict=True):
                for term in terms:
                    total += term
        _write_borders(self.borders)
        return self.output if self.graph.results else None, _stack_statistics(totals)

    def _plan_tiles(self, row_chunk: slice, threads: int) -> list[Tile]:
        """Enough tiles for all threads. The narrow ones come last, so that the threads finish together."""
        step, height = TILE_COLUMNS - 2 * self.kernel.halo, row_chunk.stop - row_chunk.start
        columns = [slice(left, min(left + step, self.width)) for left in range(0, self.width, step)]
        count = max(math.ceil(height / TILE_ROWS), math.ceil(threads / len(columns)))
        count += -count % min(threads, 2)
        max_rows = max(math.ceil(height / count), min(_MIN_TILE_ROWS, TILE_ROWS))
        rows = [
            slice(row_chunk.start + span.start, row_chunk.start + span.stop)
            for span in split_range(height, max_rows)
        ]
        return [Tile(*tile) for group in (columns[:-1], columns[-1:]) for tile in product(rows, group)]

    def _process_tiles(self, queue: deque[tuple[Tile, list[np.ndarray]]], top: int) -> None:
        count, width = len(self.graph.results), self.kernel.width
        scratch = _allocate_aligned(
            1 + 2 * len(self.graph.statistics), TILE_ROWS * TILE_COLUMNS * max(count, 1) * width
        )
        try:
            for tile, statistics in _drain_queue(queue):
                destination = self.result[tile]
                output_tile = (
                    scratch[0, : destination.size].reshape(destination.shape)
                    if self.in_place
                    else destination
                )
                rows, columns, _ = destination.shape
                chunks = [output_tile[..., index * width : (index + 1) * width] for index in range(count)]
                chunks += [
                    array[: rows * columns * width].reshape(rows, columns, width) for array in scratch[1:]
                ]
                buffers = [hl.Buffer(chunk) for chunk in chunks]
                for buffer in buffers:
                    buffer.set_min([0, tile.columns.start, tile.rows.start - top])
                statistics += self._allocate_statistics()
                self.kernel.realize([*buffers, *map(hl.Buffer, statistics)])
                if self.in_place:
                    self.borders += _write_interior(destination, output_tile, self.kernel.halo)
        finally:
            queue.clear()  # After an interrupt, the other threads stop too.

    def _allocate_statistics(self) -> list[np.ndarray]:
        width = self.kernel.width
        shapes = [
            ((heads, width // heads, width // heads), (width,), (width,))
            for *_, heads in self.graph.statistics
        ]
        return [_allocate_aligned(*shape) for stream in shapes for shape in stream]


def _to_array(x: Tensor) -> np.ndarray:
    return to_nhwc(x)[0].detach().numpy()


def _allocate_aligned(*shape: int) -> np.ndarray:
    """Halide takes an output that it reads back to be aligned as its own memory is. NumPy's is not."""
    return torch.empty(shape, dtype=torch.float32, device="cpu").numpy()


def _drain_queue(queue: deque[tuple[Tile, list[np.ndarray]]]) -> Iterator[tuple[Tile, list[np.ndarray]]]:
    with suppress(IndexError):
        while True:
            yield queue.popleft()


def _write_interior(destination: np.ndarray, tile: np.ndarray, halo: int) -> list[Border]:
    """Write all of a tile but its border, which its neighbours still read. Return the border's four edges."""
    inside = slice(halo, -halo or None)
    destination[inside, inside] = tile[inside, inside]
    edges = np.s_[:halo], np.s_[-halo:], np.s_[:, :halo], np.s_[:, -halo:]
    return [(destination[edge], tile[edge].copy()) for edge in edges] if halo else []


def _write_borders(borders: list[Border]) -> None:
    for destination, border in borders:
        destination[...] = border


def _stack_statistics(totals: list[np.ndarray]) -> Tensor | None:
    """For each stream 1×heads×(d+2)×d: QKᵀ, then the squared norms of Q and of K."""
    streams = [
        np.concatenate([one.reshape(len(gram), -1, gram.shape[2]) for one in (gram, *norms)], 1)
        for gram, *norms in zip(totals[::3], totals[1::3], totals[2::3], strict=True)
    ]
    return torch.from_numpy(np.stack(streams)).float()[:, None] if streams else None
