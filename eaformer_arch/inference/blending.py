"""Blended tiles: on request, restores overlapping tiles separately to bound the memory. It is inexact."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

MIN_TILE_SIZE = 64
_MAX_OVERLAP = 64


def shrink_tile_size(tile_size: int) -> int:
    """Return the next size to try: about half the area, and a multiple of 8, so that no padding is needed."""
    return int(tile_size * 0.7) // 8 * 8


def compute_tile_spans(length: int, tile_size: int) -> list[slice]:
    """The fewest equal spans of at most `tile_size` that cover `length` and overlap their neighbours."""
    if length <= tile_size:
        return [slice(0, length)]
    overlap = min(_MAX_OVERLAP, tile_size // 4)
    count = math.ceil((length - overlap) / (tile_size - overlap))
    size = math.ceil((length + (count - 1) * overlap) / count)
    starts = (index * (length - size) // (count - 1) for index in range(count))
    return [slice(start, start + size) for start in starts]


def blend_tiles(
    function: Callable[[Tensor], Tensor], image: Tensor, tile_size: int, out_channels: int
) -> Tensor:
    """Apply `function` to each tile of an N×C×H×W image, and cross-fade where tiles overlap."""
    batch, _, height, width = image.shape
    result = image.new_zeros(batch, out_channels, height, width)
    columns = _compute_feathered_spans(width, tile_size)
    for rows, row_weights in _compute_feathered_spans(height, tile_size):
        for span, column_weights in columns:
            weights = row_weights[:, None] * column_weights
            result[..., rows, span].addcmul_(function(image[..., rows, span]), weights)
    return result


def _compute_feathered_spans(length: int, tile_size: int) -> list[tuple[slice, Tensor]]:
    """Spans with weights that fall towards their ends, and sum to one at every position."""
    spans = compute_tile_spans(length, tile_size)
    rising = torch.arange(1.0, spans[0].stop + 1)
    tent = torch.minimum(rising, rising.flip(0))
    total = torch.zeros(length)
    for span in spans:
        total[span] += tent
    return [(span, tent / total[span]) for span in spans]
