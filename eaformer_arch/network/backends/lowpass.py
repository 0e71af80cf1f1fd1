"""AFNM's low-pass filter, on chunks of lines, so that its temporaries are no larger than a tile."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from ..model import (
    build_circulant,
    compute_axis_mask,
    filter_by_fft,
    filter_by_matrix,
    to_nchw,
    to_nhwc,
    upcast,
)
from .executor import TileExecutor
from .tiles import split_range


def run_low_pass(executor: TileExecutor, x: Tensor, cutoffs: Tensor, max_matrix_length: int) -> Tensor:
    """Equal to `model.apply_low_pass`. An axis longer than `max_matrix_length` is filtered by FFT."""
    output = None
    if executor.plan_tiles(x):  # Both axes are filtered in one buffer.
        output = executor.create_buffer().get_or_allocate(x, *x.shape[2:])
    lines = to_nhwc(x)
    destination = None if output is None else to_nhwc(output)
    for cutoff in (cutoffs[:, 1], cutoffs[:, 0]):
        lines = lines.transpose(1, 2)
        apply_filter = _build_filter(lines, cutoff, max_matrix_length)
        if destination is None:
            lines = apply_filter(lines)
            continue
        destination = destination.transpose(1, 2)
        chunk_elements = executor.tile_elements // (4 if x.is_cpu else 1)
        for chunk in split_range(lines.shape[2], max(chunk_elements * lines.shape[2] // x.numel(), 1)):
            destination[:, :, chunk] = apply_filter(lines[:, :, chunk])
        lines = destination
    return to_nchw(lines) if output is None else executor.mark_writable(output)


def _build_filter(x: Tensor, cutoffs: Tensor, max_matrix_length: int) -> Callable[[Tensor], Tensor]:
    mask = compute_axis_mask(cutoffs, x.shape[1])
    if x.shape[1] <= max_matrix_length:
        return partial(filter_by_matrix, circulant=build_circulant(mask).to(x.dtype))
    use_pairs = x.is_cpu and x.shape[3] % 2 == 0 and not torch.is_grad_enabled()
    return partial(_filter_channel_pairs if use_pairs else filter_by_fft, mask=mask)


def _filter_channel_pairs(x: Tensor, mask: Tensor) -> Tensor:
    """The filter is real, so two channels can form one complex channel. On a CPU that is twice as fast."""
    pairs = torch.view_as_complex(
        upcast(x).clone(memory_format=torch.contiguous_format).unflatten(3, (-1, 2))
    )
    spectrum = torch.fft.fft(pairs, dim=1).mul_((mask / x.shape[1]).to(pairs.dtype)[..., None, None])
    filtered = torch.fft.ifft(spectrum, dim=1, norm="forward").contiguous()
    return torch.view_as_real(filtered).flatten(3).to(x.dtype)
