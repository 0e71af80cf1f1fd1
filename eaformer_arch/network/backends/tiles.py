"""Applies a local function tile by tile, with the same result as on the whole image.

A tile is read with a halo as wide as the function's receptive-field radius. The halo is cropped from the
result.
"""

import math
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .buffers import OutputBuffer

# Pixels × channels of one tile. A CPU's tile should fit in the cache, and a GPU's should hide launch latency.
CPU_TILE_ELEMENTS = 1_200_000
GPU_TILE_ELEMENTS = 32_000_000
_MIN_TILE_PIXELS = 48 * 48  # Below this, the halo costs more than the cache saves.

# Takes a window of each input and an interior mask or None. Returns an output and statistics, or None.
TileFunction = Callable[..., tuple[Any, Any]]


class Tile(NamedTuple):
    rows: slice
    columns: slice

    def crop(self, x: Tensor, scale: int = 1) -> Tensor:
        rows, columns = (slice(span.start * scale, span.stop * scale) for span in self)
        return x[:, :, rows, columns]

    def add_halo(self, halo: int) -> "Tile":
        return Tile(*(slice(max(span.start - halo, 0), span.stop + halo) for span in self))

    def relative_to(self, window: "Tile") -> "Tile":
        pairs = zip(self, window, strict=True)
        return Tile(*(slice(span.start - outer.start, span.stop - outer.start) for span, outer in pairs))

    def build_mask(self, x: Tensor) -> Tensor:
        """Return a 1×1×H×W mask of the size of `x` that is true inside this tile."""
        mask = x.new_zeros(1, 1, *x.shape[2:], dtype=torch.bool)
        self.crop(mask).fill_(True)
        return mask


def get_tile_elements(device: torch.device) -> int:
    if device.type == "cpu":
        # More cores have more cache, and need more work in each operation.
        return CPU_TILE_ELEMENTS * max(1, torch.get_num_threads() // 4)
    return GPU_TILE_ELEMENTS


def split_range(length: int, max_length: int) -> list[slice]:
    """Split `length` into the fewest nearly equal spans of at most `max_length`."""
    count = math.ceil(length / max_length)
    return [slice(length * index // count, length * (index + 1) // count) for index in range(count)]


def choose_tile_size(height: int, width: int, pixel_count: int) -> tuple[int, int]:
    """Return a size of about `pixel_count` pixels. Square tiles have the smallest halo for their area."""
    pixel_count = max(pixel_count, _MIN_TILE_PIXELS)
    column_count = math.ceil(width / max(math.isqrt(pixel_count), pixel_count // height))
    return pixel_count * column_count // width, math.ceil(width / column_count)


def plan_tiles(x: Tensor, tile_size: tuple[int, int]) -> list[Tile]:
    """Return the tiles in row-major order, or an empty list if one tile covers `x`."""
    rows, columns = map(split_range, x.shape[2:], tile_size)
    return [Tile(row, column) for row in rows for column in columns] if len(rows) * len(columns) > 1 else []


def run_tiles(
    function: TileFunction, inputs: Sequence[Tensor], tiles: list[Tile], halo: int, buffer: OutputBuffer
) -> tuple[Tensor, Any]:
    """Assemble the outputs of `function` in `buffer`, and sum its statistics.

    Later inputs and the output may be an integer multiple of the first input's size. `buffer` may hold one of
    the inputs.
    """
    height, width = inputs[0].shape[2:]
    in_place = any(buffer.tensor is x for x in inputs)
    total = None
    pending: deque[tuple[Tile, Tensor, Tensor]] = deque()
    for tile in tiles:
        window = tile.add_halo(halo)
        # An output is written once no later window reads the pixels that it replaces.
        while pending and (not in_place or pending[0][0].rows.stop <= window.rows.start):
            _, destination, tile_output = pending.popleft()
            destination.copy_(tile_output)
        buffer.release_inputs(window.rows.start, height)
        crops = [
            window.crop(x, x.shape[2] // height).contiguous(memory_format=torch.channels_last) for x in inputs
        ]
        interior = tile.relative_to(window)
        tile_output, statistics = function(*crops, interior.build_mask(crops[0]))
        scale = tile_output.shape[2] // crops[0].shape[2]
        output = buffer.get_or_allocate(tile_output, height * scale, width * scale)
        pending.append((tile, tile.crop(output, scale), interior.crop(tile_output, scale)))
        if statistics is not None:
            total = statistics if total is None else total + statistics
    for _, destination, tile_output in pending:
        destination.copy_(tile_output)
    return output, total
