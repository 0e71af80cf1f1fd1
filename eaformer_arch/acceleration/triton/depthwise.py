"""The depthwise 3×3 convolution: alone, or on two inputs whose results are summed or gated.

`taps` is float32 with 10 rows, the nine weights and the bias, and one column for each input channel. Each
thread computes a patch of ROWS×COLUMNS pixels for a few channels, so it loads each neighbour only once.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from .library import define_operator, divide_up, get_pixel_stride, launch_kernel

PLAIN, SUM, GELU_GATE, PRODUCT_GATE = "plain", "sum", "gelu_gate", "product_gate"


class TileConfig(NamedTuple):
    thread_channels: int
    rows: int
    columns: int
    warp_count: int
    max_block_channels: int = 64


CONFIGS = {
    "plain": TileConfig(4, 4, 2, 4),
    "pair": TileConfig(4, 2, 2, 4),
    "gate_backward": TileConfig(4, 2, 2, 4),
    "backward": TileConfig(2, 4, 2, 4),
}
# Each program of the backward kernel writes a partial weight gradient for about this many pixels.
BACKWARD_PIXELS = 256


@triton.jit
def _locate_tile(block_count, height, width, row_count, BLOCK_W: tl.constexpr, COLUMNS: tl.constexpr):
    """Return the program's channel block, tile index, first row, first columns, and its row's pixel index."""
    channel_block, tile = tl.program_id(0) % block_count, tl.program_id(0) // block_count
    column_tiles, row_tiles = tl.cdiv(width, BLOCK_W * COLUMNS), tl.cdiv(height, row_count)
    columns = (tile % column_tiles * BLOCK_W + tl.arange(0, BLOCK_W)[:, None]) * COLUMNS
    row, image = tile // column_tiles % row_tiles * row_count, tile // column_tiles // row_tiles
    return channel_block, tile, row, columns, (image.to(tl.int64) * height + row) * width


@triton.jit
def _load_taps(taps_ptr, TAPS_STRIDE: tl.constexpr):
    taps = ()
    for tap in tl.static_range(10):
        taps = taps + (tl.load(taps_ptr + tap * TAPS_STRIDE),)
    return taps


@triton.jit
def _load_patch(
    ptr, STRIDE: tl.constexpr, bounds, ROWS: tl.constexpr, COLUMNS: tl.constexpr, HALO: tl.constexpr
):
    """Return the patch at `ptr` with its halo, in row-major order. Pixels outside the image are zero."""
    row, columns, height, width = bounds
    patch = ()
    for dy in tl.static_range(-HALO, ROWS + HALO):
        row_ptr, is_valid_row = ptr + width.to(tl.int64) * dy * STRIDE, (row + dy >= 0) & (row + dy < height)
        for dx in tl.static_range(-HALO, COLUMNS + HALO):
            mask = is_valid_row & (columns + dx >= 0) & (columns + dx < width)
            patch = patch + (tl.load(row_ptr + dx * STRIDE, mask, 0.0).to(tl.float32),)
    return patch


@triton.jit
def _store_patch(ptr, STRIDE: tl.constexpr, bounds, patch, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    row, columns, height, width = bounds
    for dy in tl.static_range(ROWS):
        row_ptr = ptr + width.to(tl.int64) * dy * STRIDE
        for dx in tl.static_range(COLUMNS):
            tl.store(
                row_ptr + dx * STRIDE, patch[dy * COLUMNS + dx], (row + dy < height) & (columns + dx < width)
            )


@triton.jit
def _convolve_patch(patch, taps, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    outputs = ()
    for index in tl.static_range(ROWS * COLUMNS):
        total = taps[9]
        for tap in tl.static_range(9):
            total += (
                taps[tap] * patch[(index // COLUMNS + tap // 3) * (COLUMNS + 2) + index % COLUMNS + tap % 3]
            )
        outputs = outputs + (total,)
    return outputs


@triton.jit
def _compute_gelu(x):
    """Return the exact GELU and its derivative. erfc is Abramowitz and Stegun's 7.1.26, within 1.5e-7."""
    gaussian = tl.exp2(x * x * -0.7213475204444817)
    t = tl.rsqrt(1.0 + tl.abs(x) * (0.3275911 * 0.7071067811865476))
    t *= t  # A reciprocal by the approximate square root needs no range check.
    half_erfc = t * (
        0.127414796 + t * (-0.142248368 + t * (0.7107068705 + t * (-0.7265760135 + t * 0.5307027145)))
    )
    half_erfc *= gaussian
    cdf = tl.where(x < 0, half_erfc, 1.0 - half_erfc)
    return x * cdf, cdf + x * gaussian * 0.3989422804014327


@triton.jit(do_not_specialize=["height", "width"])
def _convolve_kernel(
    first_ptr, second_ptr, taps_ptr, grad_ptr, output_ptr, height, width,
    C: tl.constexpr, STRIDE: tl.constexpr, TAPS_STRIDE: tl.constexpr, MODE: tl.constexpr,
    BLOCK_W: tl.constexpr, BLOCK_C: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """With `grad_ptr`, write the gradients of the gate's two inputs instead of its output."""
    block, _, row, columns, pixel = _locate_tile(C // BLOCK_C, height, width, ROWS, BLOCK_W, COLUMNS)
    # Taps that are loaded at the tile's shape share its layout, and so bypass shared memory.
    channels = tl.broadcast_to(block * BLOCK_C + tl.arange(0, BLOCK_C)[None, :], BLOCK_W, BLOCK_C)
    bounds, pixels = (row, columns, height, width), pixel + columns
    patch = _load_patch(first_ptr + pixels * STRIDE + channels, STRIDE, bounds, ROWS, COLUMNS, 1)
    outputs = _convolve_patch(patch, _load_taps(taps_ptr + channels, TAPS_STRIDE), ROWS, COLUMNS)
    if MODE != "plain":
        patch = _load_patch(second_ptr + pixels * STRIDE + channels, STRIDE, bounds, ROWS, COLUMNS, 1)
        seconds = _convolve_patch(patch, _load_taps(taps_ptr + C + channels, TAPS_STRIDE), ROWS, COLUMNS)
        if grad_ptr is not None:
            grads = _load_patch(grad_ptr + pixels * C + channels, C, bounds, ROWS, COLUMNS, 0)
        firsts, outputs, second_grads = outputs, (), ()
        for index in tl.static_range(ROWS * COLUMNS):
            gate, slope = firsts[index], 1.0
            if MODE == "gelu_gate":
                gate, slope = _compute_gelu(gate)
            if grad_ptr is not None:
                outputs = outputs + (grads[index] * seconds[index] * slope,)
                second_grads = second_grads + (grads[index] * gate,)
            elif MODE == "sum":
                outputs = outputs + (gate + seconds[index],)
            else:
                outputs = outputs + (gate * seconds[index],)
    if grad_ptr is None:
        _store_patch(output_ptr + pixels * C + channels, C, bounds, outputs, ROWS, COLUMNS)
    else:
        _store_patch(output_ptr + pixels * (2 * C) + channels, 2 * C, bounds, outputs, ROWS, COLUMNS)
        _store_patch(output_ptr + pixels * (2 * C) + C + channels, 2 * C, bounds, second_grads, ROWS, COLUMNS)


@triton.jit(do_not_specialize=["height", "width", "row_count", "plane_pixels"])
def _convolve_backward_kernel(
    first_ptr, second_ptr, taps_ptr, grad_ptr, grad_x_ptr, partial_ptr, height, width, row_count,
    plane_pixels, C: tl.constexpr, TAPS_STRIDE: tl.constexpr, BLOCK_W: tl.constexpr, BLOCK_C: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """Write the input gradient and this program's term of the taps' gradient. Two inputs share a `grad`."""
    INPUTS: tl.constexpr = 1 if second_ptr is None else 2
    BLOCKS: tl.constexpr = C // BLOCK_C
    block, tile, row, columns, pixel = _locate_tile(
        INPUTS * BLOCKS, height, width, row_count, BLOCK_W, COLUMNS
    )
    x_ptr = first_ptr
    if second_ptr is not None:  # noqa: SIM102  (The first condition is known at compile time.)
        if block >= BLOCKS:
            x_ptr = second_ptr
            grad_x_ptr += plane_pixels.to(tl.int64) * C
    tap_channels = block * BLOCK_C + tl.arange(0, BLOCK_C)[None, :]
    taps = _load_taps(taps_ptr + tl.broadcast_to(tap_channels, BLOCK_W, BLOCK_C), TAPS_STRIDE)
    zero = tl.zeros((BLOCK_W, BLOCK_C), tl.float32)
    flipped = (taps[8], taps[7], taps[6], taps[5], taps[4], taps[3], taps[2], taps[1], taps[0], zero)
    sums = (zero, zero, zero, zero, zero, zero, zero, zero, zero, zero)
    end_row = tl.minimum(row + row_count, height)
    while row < end_row:
        bounds = (row, columns, height, width)
        offsets = (pixel + columns) * C + (block % BLOCKS * BLOCK_C + tl.arange(0, BLOCK_C)[None, :])
        grads = _load_patch(grad_ptr + offsets, C, bounds, ROWS, COLUMNS, 1)
        xs = _load_patch(x_ptr + offsets, C, bounds, ROWS, COLUMNS, 0)
        for index in tl.static_range(ROWS * COLUMNS):
            updated = ()
            for tap in tl.static_range(9):
                grad = grads[
                    (index // COLUMNS + 2 - tap // 3) * (COLUMNS + 2) + index % COLUMNS + 2 - tap % 3
                ]
                updated = updated + (sums[tap] + xs[index] * grad,)
            sums = updated + (sums[9] + grads[(index // COLUMNS + 1) * (COLUMNS + 2) + index % COLUMNS + 1],)
        _store_patch(
            grad_x_ptr + offsets, C, bounds, _convolve_patch(grads, flipped, ROWS, COLUMNS), ROWS, COLUMNS
        )
        row += ROWS
        pixel += ROWS * width
    partial_ptr += tile.to(tl.int64) * (10 * INPUTS * C) + tap_channels
    for tap in tl.static_range(10):
        tl.store(partial_ptr + tap * (INPUTS * C), tl.sum(sums[tap], 0, keep_dims=True))


def _get_tile_options(config: TileConfig, channel_count: int) -> dict[str, int]:
    block_c = min(channel_count & -channel_count, config.max_block_channels)
    block_w = 32 * config.warp_count * min(config.thread_channels, block_c) // block_c
    shape = {"BLOCK_W": block_w, "BLOCK_C": block_c, "ROWS": config.rows, "COLUMNS": config.columns}
    return shape | {"num_warps": config.warp_count}


@define_operator()
def convolve_depthwise(
    first: Tensor, second: Tensor | None, taps: Tensor, mode: str, grad: Tensor | None = None
) -> Tensor:
    """With a gate's output gradient `grad`, return the gradients of both convolutions, concatenated."""
    batch, height, width, channel_count = first.shape
    output = first.new_empty(batch, height, width, channel_count * (1 if grad is None else 2))
    config = CONFIGS["plain" if mode == PLAIN else "pair" if grad is None else "gate_backward"]
    options = _get_tile_options(config, channel_count)
    tile_count = (
        batch * divide_up(height, config.rows) * divide_up(width, options["BLOCK_W"] * config.columns)
    )
    launch_kernel(
        _convolve_kernel, (tile_count * channel_count // options["BLOCK_C"],), first, second, taps, grad,
        output, height, width, channel_count, get_pixel_stride(first), taps.stride(0), mode, **options,
    )  # fmt: skip
    return output


@define_operator()
def convolve_depthwise_backward(
    first: Tensor, second: Tensor | None, taps: Tensor, grad: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the stacked gradients of the contiguous inputs, and that of `taps`, for `PLAIN` or `SUM`."""
    (batch, height, width, channel_count), config = first.shape, CONFIGS["backward"]
    options = _get_tile_options(config, channel_count)
    tile_width = options["BLOCK_W"] * config.columns
    row_count = divide_up(BACKWARD_PIXELS, min(tile_width, width) * config.rows) * config.rows
    tile_count = batch * divide_up(height, row_count) * divide_up(width, tile_width)
    grad_x = first.new_empty(taps.shape[1] // channel_count, *first.shape)
    partials = taps.new_empty(tile_count, *taps.shape)
    launch_kernel(
        _convolve_backward_kernel, (tile_count * taps.shape[1] // options["BLOCK_C"],), first, second, taps,
        grad, grad_x, partials, height, width, row_count, batch * height * width, channel_count,
        taps.stride(0), **options,
    )  # fmt: skip
    return grad_x, partials.sum(0)


class _Projection(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, matrix, bias, taps, mode):
        ctx.mode, projected = mode, torch.nn.functional.linear(x, matrix, bias)
        ctx.save_for_backward(x, matrix, projected, taps)
        return convolve_depthwise(*_select_inputs(x, projected, mode), taps, mode)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, grad):
        (x, matrix, projected, taps), grad = ctx.saved_tensors, grad.contiguous()
        if ctx.mode in (GELU_GATE, PRODUCT_GATE):
            grad = convolve_depthwise(*_select_inputs(x, projected, ctx.mode), taps, ctx.mode, grad)
        inputs = (x, projected) if ctx.mode == SUM else (projected, None)
        grads, grad_taps = convolve_depthwise_backward(*inputs, taps, grad)
        grad, grad_x = grads[-1].flatten(0, 2), None
        if ctx.mode == SUM:
            grad_x = grads[0].flatten(0, 2).addmm_(grad, matrix).view(x.shape)
        elif ctx.needs_input_grad[0]:
            grad_x = (grad @ matrix).view(x.shape)
        grad_bias = grad.sum(0) if ctx.needs_input_grad[2] else None
        return grad_x, grad.T @ x.flatten(0, 2), grad_bias, grad_taps, None


def _select_inputs(x: Tensor, projected: Tensor, mode: str) -> tuple[Tensor, Tensor | None]:
    if mode in (PLAIN, SUM):
        return (x, projected) if mode == SUM else (projected, None)
    first, second = projected.chunk(2, dim=3)
    return first, second


def apply_projection(x: Tensor, matrix: Tensor, bias: Tensor | None, taps: Tensor, mode: str) -> Tensor:
    """Apply a 1×1 convolution P, then the depthwise convolution D.

    `PLAIN` gives `D(P(x))`, and `SUM` gives `D₁(x) + D₂(P(x))`. A gate multiplies the halves of `D(P(x))`.
    """
    return _Projection.apply(x.contiguous(), matrix, bias, taps, mode)
