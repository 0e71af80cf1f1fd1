"""Local attention (TLC, Chu et al., 2022): attention statistics are computed over overlapping windows."""

import copy
import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn

from ..model import BDCA, SIZE_MULTIPLE, ChannelAttention
from .settings import override_settings
from .tiles import Tile

MIN_WINDOW_SIZE = 32  # 4 pixels in the bottleneck


def local_attention(window_size: int | None) -> AbstractContextManager[None]:
    """For this thread's calls. `window_size` is in image pixels, and is rounded up as the image is padded."""
    return override_settings(local_window=window_size and window_size + -window_size % SIZE_MULTIPLE)


def plan_windows(x: Tensor, window_size: int | None, image_height: int) -> list[Tile]:
    """Return the windows for the features `x`, or an empty list for global attention."""
    if window_size is None:
        return []
    size = window_size * x.shape[2] // (image_height + -image_height % SIZE_MULTIPLE)
    if size >= max(x.shape[2:]):
        return []
    rows, columns = (_cover_range(length, min(size, length)) for length in x.shape[2:])
    return [Tile(row, column) for row in rows for column in columns]


def add_window_average(total: Tensor, windows: list[Tile], attend: Callable[[Tile], Tensor]) -> Tensor:
    """Add each window's attention to `total` in place, averaged where windows overlap."""
    overlap_count = torch.zeros_like(total[:1, :1])
    for window in windows:
        window.crop(overlap_count).add_(1)
    for window in windows:
        window.crop(total).addcdiv_(attend(window), window.crop(overlap_count))
    return total


def localize_block(block: nn.Module, windows: list[Tile]) -> nn.Module:
    """Return a shallow copy of `block`, with its hooks and layers, whose attention runs on each window."""
    if type(block) is nn.Sequential:  # a stage
        stage = copy.copy(block)
        stage._modules = {
            name: localize_block(child, windows) for name, child in zip(block._modules, block, strict=True)
        }
        return stage
    attention: Any = getattr(block, "attention", None)
    if type(attention) not in (ChannelAttention, BDCA):
        return block
    if "forward" in vars(block) or "forward" in vars(attention):
        raise ValueError("local attention cannot run on a block or attention whose `forward` is patched")

    def attend_locally(x: Tensor) -> Tensor:
        projections = attention.project(x)
        return add_window_average(
            torch.zeros_like(x), windows, lambda window: attention.attend(*map(window.crop, projections))
        )

    local_block, local_module = copy.copy(block), copy.copy(attention)
    local_module.forward = attend_locally
    local_block._modules = block._modules | {"attention": local_module}
    return local_block


def _cover_range(length: int, size: int) -> list[slice]:
    """Return the fewest spans of `size` that cover `length`, at TLC's positions."""
    gap_count, last_start = math.ceil(length / size) - 1, length - size
    starts = [*range(0, last_start, math.ceil(last_start / gap_count)), last_start] if gap_count else [0]
    return [slice(start, start + size) for start in starts]
