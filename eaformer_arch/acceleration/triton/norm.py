"""The residual addition and the LayerNorm after it, in one pass. Without a bias it does not centre."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...network.model import NORM_EPSILON
from .library import define_operator, divide_up, launch_kernel, round_up_to_power_of_2

# Elements of a tile, and warps.
CONFIGS = {"forward": (1024, 4), "backward": (2048, 8)}
# Each program of the backward kernel writes a partial parameter gradient.
MAX_BACKWARD_PROGRAMS = 512
_EPSILON = tl.constexpr(NORM_EPSILON)


@triton.jit
def locate_pixels(tile, pixel_count, C: tl.constexpr, BLOCK_P: tl.constexpr, BLOCK_C: tl.constexpr):
    """Return the channels, element offsets and mask of a tile of whole pixels."""
    pixels = tile.to(tl.int64) * BLOCK_P + tl.arange(0, BLOCK_P)[:, None]
    channels = tl.broadcast_to(tl.arange(0, BLOCK_C)[None, :], BLOCK_P, BLOCK_C)
    return channels, pixels * C + channels, (pixels < pixel_count) & (channels < C)


@triton.jit
def _center(x, mask, C: tl.constexpr):
    """Return the centred features and the reciprocal of their standard deviation."""
    centered = tl.where(mask, x - tl.sum(x, 1, keep_dims=True) * (1 / C), 0.0)
    return centered, tl.rsqrt(tl.sum(centered * centered, 1, keep_dims=True) * (1 / C) + _EPSILON)


@triton.jit(do_not_specialize=["pixel_count"])
def _add_norm_kernel(
    x_ptr, residual_ptr, weight_ptr, bias_ptr, sum_ptr, output_ptr, pixel_count,
    C: tl.constexpr, BLOCK_P: tl.constexpr, BLOCK_C: tl.constexpr,
):  # fmt: skip
    channels, offsets, mask = locate_pixels(tl.program_id(0), pixel_count, C, BLOCK_P, BLOCK_C)
    x = tl.load(x_ptr + offsets, mask, 0.0).to(tl.float32)
    if residual_ptr is not None:
        x += tl.load(residual_ptr + offsets, mask, 0.0).to(tl.float32)
    weight = tl.load(weight_ptr + channels, channels < C, 0.0).to(tl.float32)
    centered, scale = _center(x, mask, C)
    if bias_ptr is None:
        output = x * scale * weight
    else:
        output = centered * scale * weight + tl.load(bias_ptr + channels, channels < C, 0.0).to(tl.float32)
    tl.store(output_ptr + offsets, output, mask)
    if residual_ptr is not None:
        tl.store(sum_ptr + offsets, x, mask)


@triton.jit(do_not_specialize=["pixel_count"])
def _add_norm_backward_kernel(
    sum_ptr, weight_ptr, grad_sum_ptr, grad_output_ptr, grad_x_ptr, grad_residual_ptr, partial_ptr,
    pixel_count, C: tl.constexpr, HAS_BIAS: tl.constexpr, BLOCK_P: tl.constexpr, BLOCK_C: tl.constexpr,
):  # fmt: skip
    tile = tl.program_id(0)
    channels, offsets, mask = locate_pixels(tile, pixel_count, C, BLOCK_P, BLOCK_C)
    weight = tl.load(weight_ptr + channels, channels < C, 0.0).to(tl.float32)
    grad_weight, grad_bias = tl.zeros_like(weight), tl.zeros_like(weight)
    while tile < tl.cdiv(pixel_count, BLOCK_P):
        channels, offsets, mask = locate_pixels(tile, pixel_count, C, BLOCK_P, BLOCK_C)
        x = tl.load(sum_ptr + offsets, mask, 0.0).to(tl.float32)
        grad = tl.load(grad_output_ptr + offsets, mask, 0.0).to(tl.float32)
        grad_x = tl.load(grad_sum_ptr + offsets, mask, 0.0).to(tl.float32)
        centered, scale = _center(x, mask, C)
        normalized = (centered if HAS_BIAS else x) * scale
        grad_weight += grad * normalized
        grad_bias += grad
        grad *= weight
        correction = centered * scale * tl.sum(grad * normalized, 1, keep_dims=True)
        if HAS_BIAS:
            correction += tl.sum(grad, 1, keep_dims=True)
        grad_x += (grad - correction * (1 / C)) * scale
        tl.store(grad_x_ptr + offsets, grad_x, mask)
        if grad_residual_ptr is not None:
            tl.store(grad_residual_ptr + offsets, grad_x, mask)
        tile += tl.num_programs(0)
    columns = tl.arange(0, BLOCK_C)
    partial_ptr += tl.program_id(0) * (2 * C) + columns
    tl.store(partial_ptr, tl.sum(grad_weight, 0), columns < C)
    tl.store(partial_ptr + C, tl.sum(grad_bias, 0), columns < C)


def plan_pixel_tiles(x: Tensor, config: tuple[int, int]) -> tuple[int, int, dict[str, int]]:
    """Return the pixel count, the tile count and the kernel options."""
    channel_count, (tile_elements, warp_count) = x.shape[3], config
    block_c, pixel_count = round_up_to_power_of_2(channel_count), x.numel() // channel_count
    block_p = max(tile_elements // block_c, 1)
    options = {"C": channel_count, "BLOCK_P": block_p, "BLOCK_C": block_c, "num_warps": warp_count}
    return pixel_count, divide_up(pixel_count, block_p), options


@define_operator()
def add_norm(
    x: Tensor, residual: Tensor | None, weight: Tensor, bias: Tensor | None, dtype: torch.dtype
) -> list[Tensor]:
    """Return the normalized sum in `dtype`, then the sum itself if there is a residual."""
    output, total = torch.empty_like(x, dtype=dtype), None if residual is None else torch.empty_like(x)
    pixel_count, tile_count, options = plan_pixel_tiles(x, CONFIGS["forward"])
    launch_kernel(
        _add_norm_kernel, (tile_count,), x, residual, weight, bias, total, output, pixel_count, **options
    )
    return [output] if total is None else [output, total]


@define_operator()
def add_norm_backward(
    total: Tensor,
    weight: Tensor,
    grad_total: Tensor,
    grad_output: Tensor,
    has_bias: bool,
    residual_dtype: torch.dtype | None,
) -> list[Tensor]:
    """Return the gradients of the stacked weight and bias, of x, and of the residual if it has a dtype."""
    pixel_count, tile_count, options = plan_pixel_tiles(total, CONFIGS["backward"])
    partials = total.new_empty(min(tile_count, MAX_BACKWARD_PROGRAMS), 2, len(weight), dtype=torch.float32)
    grad_x = torch.empty_like(total)
    grad_residual = None if residual_dtype is None else torch.empty_like(total, dtype=residual_dtype)
    launch_kernel(
        _add_norm_backward_kernel, (len(partials),), total, weight, grad_total, grad_output, grad_x,
        grad_residual, partials, pixel_count, HAS_BIAS=has_bias, **options,
    )  # fmt: skip
    return [partials.sum(0), grad_x, *([] if grad_residual is None else [grad_residual])]


class _AddNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, residual, weight, bias, dtype):
        output, total = [*add_norm(x, residual, weight, bias, dtype), x][:2]
        ctx.has_bias, ctx.residual_dtype = bias is not None, None if residual is None else residual.dtype
        ctx.save_for_backward(total, weight)
        return total, output

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, grad_total, grad_output):
        grads = grad_total.contiguous(), grad_output.contiguous()
        results = add_norm_backward(*ctx.saved_tensors, *grads, ctx.has_bias, ctx.residual_dtype)
        (grad_weight, grad_bias), grad_x, grad_residual = [*results, None][:3]
        return grad_x, grad_residual, grad_weight, grad_bias if ctx.has_bias else None, None


def add_and_normalize(
    x: Tensor, residual: Tensor | None, weight: Tensor, bias: Tensor | None, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """Return `x + residual` in the dtype of `x`, and its LayerNorm in `dtype`."""
    residual = None if residual is None else residual.contiguous()
    return _AddNorm.apply(x.contiguous(), residual, weight, bias, dtype)
