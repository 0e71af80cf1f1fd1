"""Attention statistics: for each head, QKᵀ and the squared norms of Q and K, summed over pixels in float32.

The result is small and the sum is long, so cuBLAS would use only a few multiprocessors. Here each program
sums one chunk of pixels.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...network.precision import has_bfloat16
from .library import define_operator, divide_up, get_pixel_stride, launch_kernel, round_up_to_power_of_2

# Pixels of a tile, warps for a tile of 64 channels or more, and pipeline stages.
CONFIGS = {"forward": (32, 8, 3), "backward": (64, 8, 1)}
TARGET_PROGRAM_COUNT = 256
MIN_CHUNK_PIXELS = 256


@triton.jit(do_not_specialize=["pixel_count", "chunk_pixels"])
def _statistics_kernel(
    query_ptr, key_ptr, mask_ptr, partial_ptr, pixel_count, chunk_pixels,
    QUERY_STRIDE: tl.constexpr, KEY_STRIDE: tl.constexpr, D: tl.constexpr, WITH_NORMS: tl.constexpr,
    BLOCK_P: tl.constexpr, BLOCK_D: tl.constexpr,
):  # fmt: skip
    BLOCKS: tl.constexpr = (D + BLOCK_D - 1) // BLOCK_D
    chunk_count, head = tl.cdiv(pixel_count, chunk_pixels), tl.program_id(1)
    image, start = tl.program_id(0) // chunk_count, tl.program_id(0) % chunk_count * chunk_pixels
    rows = tl.program_id(2) // BLOCKS * BLOCK_D + tl.arange(0, BLOCK_D)
    columns = tl.program_id(2) % BLOCKS * BLOCK_D + tl.arange(0, BLOCK_D)
    pixels = start + tl.arange(0, BLOCK_P)[:, None]
    batch_pixels = image.to(tl.int64) * pixel_count + pixels
    query_ptr += batch_pixels * QUERY_STRIDE + (head * D + rows[None, :])
    key_ptr += batch_pixels * KEY_STRIDE + (head * D + columns[None, :])
    gram = tl.zeros((BLOCK_D, BLOCK_D), tl.float32)
    query_squares, key_squares = (
        tl.zeros((BLOCK_P, BLOCK_D), tl.float32),
        tl.zeros((BLOCK_P, BLOCK_D), tl.float32),
    )
    for offset in range(0, tl.minimum(chunk_pixels, pixel_count - start), BLOCK_P):
        is_valid = pixels + offset < pixel_count
        if mask_ptr is not None:
            is_valid &= tl.load(mask_ptr + pixels + offset, is_valid, 0) != 0
        query = tl.load(query_ptr, is_valid & (rows[None, :] < D), 0.0)
        key = tl.load(key_ptr, is_valid & (columns[None, :] < D), 0.0)
        gram = tl.dot(tl.trans(query), key, gram, input_precision="ieee")
        if WITH_NORMS:
            query_squares += query.to(tl.float32) * query.to(tl.float32)
            key_squares += key.to(tl.float32) * key.to(tl.float32)
        query_ptr += BLOCK_P * QUERY_STRIDE
        key_ptr += BLOCK_P * KEY_STRIDE
    partial_ptr += (tl.program_id(0).to(tl.int64) * tl.num_programs(1) + head) * (D * (D + 2 * WITH_NORMS))
    tl.store(
        partial_ptr + rows[:, None] * D + columns[None, :], gram, (rows[:, None] < D) & (columns[None, :] < D)
    )
    if WITH_NORMS:
        tl.store(
            partial_ptr + D * D + rows,
            tl.sum(query_squares, 0),
            (rows < D) & (tl.program_id(2) % BLOCKS == 0),
        )
        tl.store(
            partial_ptr + D * D + D + columns,
            tl.sum(key_squares, 0),
            (columns < D) & (tl.program_id(2) < BLOCKS),
        )


@triton.jit(do_not_specialize=["pixel_count"])
def _statistics_backward_kernel(
    projection_ptr, grad_ptr, output_ptr, pixel_count,
    HEADS: tl.constexpr, D: tl.constexpr, BLOCK_P: tl.constexpr, BLOCK_D: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    """`dQ = K·dGᵀ + 2·Q ⊙ d‖Q‖²` and `dK = Q·dG + 2·K ⊙ d‖K‖²`, for G = QᵀK of pixels×d matrices."""
    BLOCKS: tl.constexpr = (D + BLOCK_D - 1) // BLOCK_D
    block, tile = tl.program_id(0) % (HEADS * BLOCKS), tl.program_id(0) // (HEADS * BLOCKS)
    head, image = block // BLOCKS, tile // tl.cdiv(pixel_count, BLOCK_P)
    pixels = tile % tl.cdiv(pixel_count, BLOCK_P) * BLOCK_P + tl.arange(0, BLOCK_P)[:, None]
    offsets = (image.to(tl.int64) * pixel_count + pixels) * (3 * HEADS * D) + head * D
    columns = block % BLOCKS * BLOCK_D + tl.arange(0, BLOCK_D)[None, :]
    grad_ptr += (image * HEADS + head).to(tl.int64) * (D * (D + 2))
    for side in tl.static_range(2):  # queries, then keys
        total = tl.zeros((BLOCK_P, BLOCK_D), tl.float32)
        for start in range(0, D, BLOCK_K):
            terms = start + tl.arange(0, BLOCK_K)
            other_ptr = projection_ptr + offsets + (1 - side) * HEADS * D + terms[None, :]
            other = tl.load(other_ptr, (pixels < pixel_count) & (terms[None, :] < D), 0.0)
            indices = columns * D + terms[:, None] if side == 0 else terms[:, None] * D + columns
            grad_gram = tl.load(grad_ptr + indices, (terms[:, None] < D) & (columns < D), 0.0)
            total = tl.dot(other, grad_gram.to(other.dtype), total, input_precision="ieee")
        mask, own_offsets = (pixels < pixel_count) & (columns < D), offsets + side * HEADS * D + columns
        grad_norm = tl.load(grad_ptr + (D + side) * D + columns, columns < D, 0.0)
        total += 2 * grad_norm * tl.load(projection_ptr + own_offsets, mask, 0.0).to(tl.float32)
        tl.store(output_ptr + own_offsets, total, mask)


def _get_tile_options(config: tuple[int, int, int], x: Tensor, head_size: int) -> dict[str, int]:
    """Without tensor cores, as in float32 or before Ampere, a tile needs more registers."""
    has_tensor_cores = x.dtype != torch.float32 and (not x.is_cuda or has_bfloat16(x.device))
    block_d = min(max(round_up_to_power_of_2(head_size), 16), 128 if has_tensor_cores else 32)
    block_p, warp_count, stage_count = config
    warp_count = warp_count if block_d >= 64 else 4
    block_p *= 2 if has_tensor_cores and block_d < 128 else 1
    # Without a register limit, ptxas picks a lower one and spills.
    options = {"num_warps": warp_count, "num_stages": stage_count, "maxnreg": 255}
    return {"BLOCK_P": block_p, "BLOCK_D": block_d, **options}


@define_operator()
def compute_statistics(
    query: Tensor, key: Tensor, mask: Tensor | None, heads: int, with_norms: bool
) -> Tensor:
    """Return N×heads×(d+2)×d over the pixels in the H×W `mask`: QKᵀ, then the norms if `with_norms`."""
    batch, height, width, channel_count = query.shape
    pixel_count, head_size = height * width, channel_count // heads
    options = _get_tile_options(CONFIGS["forward"], query, head_size)
    block_count = divide_up(head_size, options["BLOCK_D"]) ** 2
    chunk_count = divide_up(TARGET_PROGRAM_COUNT, batch * heads * block_count)
    chunk_pixels = divide_up(pixel_count, chunk_count * MIN_CHUNK_PIXELS) * MIN_CHUNK_PIXELS
    chunk_count = divide_up(pixel_count, chunk_pixels)
    shape = heads, head_size + 2 * with_norms, head_size
    partials = query.new_empty(batch, chunk_count, *shape, dtype=torch.float32)
    launch_kernel(
        _statistics_kernel, (batch * chunk_count, heads, block_count), query, key, mask, partials,
        pixel_count, chunk_pixels, get_pixel_stride(query), get_pixel_stride(key), head_size, with_norms,
        **options,
    )  # fmt: skip
    return partials.sum(1) if chunk_count > 1 else partials.squeeze(1)


@define_operator()
def compute_statistics_backward(projection: Tensor, grad: Tensor) -> Tensor:
    """Return a gradient of `projection`, the concatenated Q, K and V. The caller must fill in that of V."""
    (batch, heads, _, head_size), output = grad.shape, torch.empty_like(projection)
    pixel_count = projection.shape[1] * projection.shape[2]
    options = _get_tile_options(CONFIGS["backward"], projection, head_size)
    tile_count = batch * divide_up(pixel_count, options["BLOCK_P"])
    launch_kernel(
        _statistics_backward_kernel, (tile_count * heads * divide_up(head_size, options["BLOCK_D"]),),
        projection, grad, output, pixel_count, heads, head_size, BLOCK_K=32 if head_size % 32 == 0 else 16,
        **options,
    )  # fmt: skip
    return output
