"""BDCA's mutual gating, `C·(x₂ ⊙ softmax(x₁) + x₁ ⊙ softmax(x₂))`, with softmaxes over the C channels."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .library import define_operator, launch_kernel
from .norm import locate_pixels, plan_pixel_tiles

_CONFIG = 1024, 4


@triton.jit
def compute_softmax(x, mask):
    """Softmax over the unmasked elements of each row. Masked elements are zero."""
    x = tl.where(mask, x, -1e30)
    powers = tl.exp(x - tl.max(x, 1, keep_dims=True))
    return tl.where(mask, powers / tl.sum(powers, 1, keep_dims=True), 0.0)


@triton.jit
def backpropagate_softmax(softmax, grad):
    return softmax * (grad - tl.sum(softmax * grad, 1, keep_dims=True))


@triton.jit(do_not_specialize=["pixel_count"])
def _braid_kernel(
    first_ptr, second_ptr, grad_ptr, output_ptr, pixel_count,
    C: tl.constexpr, BLOCK_P: tl.constexpr, BLOCK_C: tl.constexpr,
):  # fmt: skip
    _, offsets, mask = locate_pixels(tl.program_id(0), pixel_count, C, BLOCK_P, BLOCK_C)
    first = tl.load(first_ptr + offsets, mask, 0.0).to(tl.float32)
    second = tl.load(second_ptr + offsets, mask, 0.0).to(tl.float32)
    first_gate, second_gate = compute_softmax(first, mask), compute_softmax(second, mask)
    if grad_ptr is None:
        tl.store(output_ptr + offsets, (second * first_gate + first * second_gate) * C, mask)
    else:
        grad = tl.load(grad_ptr + offsets, mask, 0.0).to(tl.float32) * C
        tl.store(
            output_ptr + offsets, grad * second_gate + backpropagate_softmax(first_gate, grad * second), mask
        )
        output_ptr += pixel_count.to(tl.int64) * C
        tl.store(
            output_ptr + offsets, grad * first_gate + backpropagate_softmax(second_gate, grad * first), mask
        )


@define_operator()
def braid(first: Tensor, second: Tensor, grad: Tensor | None = None) -> Tensor:
    """With the output gradient `grad`, return the two input gradients instead, stacked."""
    output = first.new_empty(first.shape if grad is None else (2, *first.shape))
    pixel_count, tile_count, options = plan_pixel_tiles(first, _CONFIG)
    launch_kernel(_braid_kernel, (tile_count,), first, second, grad, output, pixel_count, **options)
    return output


class _Braid(torch.autograd.Function):
    @staticmethod
    def forward(ctx, first, second):
        ctx.save_for_backward(first, second)
        return braid(first, second)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, grad):
        return braid(*ctx.saved_tensors, grad.contiguous()).unbind()


def apply_braid(first: Tensor, second: Tensor) -> Tensor:
    return _Braid.apply(first.contiguous(), second.contiguous())
