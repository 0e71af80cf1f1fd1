"""Channel attention for one stream, or for two that share their attention map.

In the kernels, `first_ptr` and `second_ptr` point to the streams' statistics: (D+2)×D for each image and
head.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from ...network.backends.operators import MIN_SQUARED_NORM
from .braid import backpropagate_softmax, compute_softmax
from .library import define_operator, divide_up, launch_kernel, round_up_to_power_of_2
from .statistics import compute_statistics, compute_statistics_backward

_TILE_ELEMENTS = 2048
_MIN_SQUARED_NORM = tl.constexpr(MIN_SQUARED_NORM)


@triton.jit
def _load_cosines(statistics_ptr, rows, columns, D: tl.constexpr):
    """Return a tile of Q̂K̂ᵀ, and the squared norms of its queries and keys."""
    gram = tl.load(statistics_ptr + rows * D + columns, (rows < D) & (columns < D), 0.0)
    query_squares = tl.maximum(tl.load(statistics_ptr + D * D + rows, rows < D, 1.0), _MIN_SQUARED_NORM)
    key_squares = tl.maximum(
        tl.load(statistics_ptr + D * D + D + columns, columns < D, 1.0), _MIN_SQUARED_NORM
    )
    return gram * tl.rsqrt(query_squares) * tl.rsqrt(key_squares), query_squares, key_squares


@triton.jit
def _compute_map(
    first_ptr, second_ptr, first_temperature_ptr, second_temperature_ptr, rows, columns,
    HEADS: tl.constexpr, D: tl.constexpr,
):  # fmt: skip
    """Return some rows of the attention map of the program's image and head."""
    offset, head = tl.program_id(0).to(tl.int64) * (D * (D + 2)), tl.program_id(0) % HEADS
    logits = _load_cosines(first_ptr + offset, rows, columns, D)[0] * tl.load(first_temperature_ptr + head)
    if second_ptr is not None:
        logits += _load_cosines(second_ptr + offset, rows, columns, D)[0] * tl.load(
            second_temperature_ptr + head
        )
    return compute_softmax(logits, (rows < D) & (columns < D))


@triton.jit
def _map_kernel(
    first_ptr, second_ptr, first_temperature_ptr, second_temperature_ptr, output_ptr,
    HEADS: tl.constexpr, D: tl.constexpr, BLOCK_R: tl.constexpr, BLOCK_D: tl.constexpr,
):  # fmt: skip
    rows, columns = (
        tl.program_id(1) * BLOCK_R + tl.arange(0, BLOCK_R)[:, None],
        tl.arange(0, BLOCK_D)[None, :],
    )
    weights = _compute_map(
        first_ptr, second_ptr, first_temperature_ptr, second_temperature_ptr, rows, columns, HEADS, D
    )
    output_ptr += (tl.program_id(0).to(tl.int64) * D + columns) * (HEADS * D) + rows
    for head in range(HEADS):  # Write this head's rows of the transposed map: its diagonal block, and zeros.
        block = tl.where(head == tl.program_id(0) % HEADS, weights, 0.0)
        tl.store(output_ptr + head * D, block, (rows < D) & (columns < D))


@triton.jit
def _map_backward_kernel(
    first_ptr, second_ptr, first_temperature_ptr, second_temperature_ptr, grad_ptr, output_ptr,
    grad_temperature_ptr, HEADS: tl.constexpr, D: tl.constexpr, BLOCK_R: tl.constexpr, BLOCK_D: tl.constexpr,
):  # fmt: skip
    """One program for each image and head, and for each stream."""
    index, head, columns = (
        tl.program_id(0).to(tl.int64),
        tl.program_id(0) % HEADS,
        tl.arange(0, BLOCK_D)[None, :],
    )
    statistics_ptr, temperature_ptr = first_ptr, first_temperature_ptr
    if second_ptr is not None:  # noqa: SIM102  (The first condition is known at compile time.)
        if tl.program_id(1) == 1:
            statistics_ptr, temperature_ptr = second_ptr, second_temperature_ptr
    statistics_ptr += index * (D * (D + 2))
    temperature = tl.load(temperature_ptr + head).to(tl.float32)
    output_index = tl.program_id(1) * tl.num_programs(0) + index
    output_ptr += output_index * (D * (D + 2))
    products, key_squares = tl.zeros((BLOCK_R, BLOCK_D), tl.float32), tl.zeros((1, BLOCK_D), tl.float32)
    for start in range(0, D, BLOCK_R):
        rows = start + tl.arange(0, BLOCK_R)[:, None]
        mask = (rows < D) & (columns < D)
        grad = tl.load(grad_ptr + (index * D + columns) * (HEADS * D) + head * D + rows, mask, 0.0).to(
            tl.float32
        )
        weights = _compute_map(
            first_ptr, second_ptr, first_temperature_ptr, second_temperature_ptr, rows, columns, HEADS, D
        )
        cosines, query_squares, key_squares = _load_cosines(statistics_ptr, rows, columns, D)
        grad = backpropagate_softmax(weights, grad)
        grad_gram = grad * temperature * tl.rsqrt(query_squares) * tl.rsqrt(key_squares)
        tl.store(output_ptr + rows * D + columns, grad_gram, mask)
        grad_query_squares = -0.5 * temperature * tl.sum(grad * cosines, 1, keep_dims=True) / query_squares
        tl.store(
            output_ptr + D * D + rows,
            tl.where(query_squares > _MIN_SQUARED_NORM, grad_query_squares, 0.0),
            rows < D,
        )
        products += grad * cosines
    column_sums = tl.sum(products, 0, keep_dims=True)
    grad_key_squares = tl.where(
        key_squares > _MIN_SQUARED_NORM, -0.5 * temperature * column_sums / key_squares, 0.0
    )
    tl.store(output_ptr + D * D + D + columns, grad_key_squares, columns < D)
    tl.store(grad_temperature_ptr + output_index, tl.sum(column_sums))


def _pad_to_two_streams(statistics: Sequence[Tensor], temperatures: Sequence[Tensor]) -> list[Any]:
    return [*(*statistics, None)[:2], *(*temperatures, None)[:2]]


def _get_tile_options(statistics: Tensor) -> dict[str, int]:
    heads, head_size = statistics.shape[1], statistics.shape[3]
    block_d = round_up_to_power_of_2(head_size)
    block_r = min(max(_TILE_ELEMENTS // block_d, 1), block_d)
    return {"HEADS": heads, "D": head_size, "BLOCK_R": block_r, "BLOCK_D": block_d, "num_warps": 8}


@define_operator()
def compute_attention_map(statistics: list[Tensor], temperatures: list[Tensor], dtype: torch.dtype) -> Tensor:
    """Return the transpose of `softmax(Σ t·Q̂K̂ᵀ)`, as N×C×C with a diagonal block for each head."""
    batch, heads, _, head_size = statistics[0].shape
    output = statistics[0].new_empty(batch, heads * head_size, heads * head_size, dtype=dtype)
    options = _get_tile_options(statistics[0])
    grid = batch * heads, divide_up(head_size, options["BLOCK_R"])
    launch_kernel(_map_kernel, grid, *_pad_to_two_streams(statistics, temperatures), output, **options)
    return output


@define_operator()
def compute_attention_map_backward(
    statistics: list[Tensor], temperatures: list[Tensor], grad: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the gradients of the statistics and of the temperatures, each stacked over the streams."""
    output = statistics[0].new_empty(len(statistics), *statistics[0].shape)
    stream_count, batch, heads = output.shape[:3]
    grad_temperatures = output.new_empty(stream_count, batch, heads, 1, 1)
    launch_kernel(
        _map_backward_kernel, (batch * heads, stream_count), *_pad_to_two_streams(statistics, temperatures),
        grad, output, grad_temperatures, **_get_tile_options(statistics[0]),
    )  # fmt: skip
    return output, grad_temperatures.sum(1)


def split_projection(projection: Tensor, heads: int, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Return V and the statistics of the concatenated Q, K and V."""
    query, key, value = projection.chunk(3, dim=3)
    return value, compute_statistics(query, key, mask, heads, with_norms=True)


def fold_output_matrix(attention_map: Tensor, matrix: Tensor | None) -> Tensor:
    """Fold the output 1×1 into the transposed attention map, so that V is multiplied once."""
    return attention_map if matrix is None else F.linear(attention_map, matrix)


def apply_channel_matrices(x: Tensor, matrices: Tensor) -> Tensor:
    return torch.bmm(x.flatten(1, 2), matrices).view(x.shape)


class _Attention(torch.autograd.Function):
    """One rule for all steps, so that the gradients of Q, K and V are written into one tensor.

    `tensors` alternates each stream's concatenated Q, K and V with its temperature.
    """

    @staticmethod
    def forward(ctx, matrix, *tensors):
        projections, temperatures = tensors[::2], tensors[1::2]
        values, statistics = zip(
            *(split_projection(x, len(temperatures[0])) for x in projections), strict=True
        )
        attention_map = compute_attention_map(statistics, temperatures, values[0].dtype)
        folded_map = fold_output_matrix(attention_map, matrix)
        ctx.save_for_backward(matrix, attention_map, folded_map, *statistics, *tensors)
        return tuple(apply_channel_matrices(value, folded_map) for value in values)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, *grads):
        matrix, attention_map, folded_map, *saved = ctx.saved_tensors
        statistics, tensors = saved[: len(grads)], saved[len(grads) :]
        pairs = [(x, grad.contiguous()) for x, grad in zip(tensors[::2], grads, strict=True)]
        # Vᵀ·grad for each stream: the same long sum over pixels as QKᵀ.
        terms = [
            compute_statistics(x.chunk(3, dim=3)[2], grad, None, heads=1, with_norms=False)
            for x, grad in pairs
        ]
        grad_map, grad_matrix = sum(terms[1:], terms[0]).squeeze(1).to(folded_map.dtype), None
        if matrix is not None:
            grad_map, grad_matrix = grad_map @ matrix, grad_map.flatten(0, 1).T @ attention_map.flatten(0, 1)
        grad_statistics, grad_temperatures = compute_attention_map_backward(
            statistics, tensors[1::2], grad_map
        )
        results = [grad_matrix]
        for index, (projection, grad) in enumerate(pairs):
            grad_projection = compute_statistics_backward(projection, grad_statistics[index])
            torch.bmm(grad.flatten(1, 2), folded_map.mT, out=grad_projection.flatten(1, 2).chunk(3, dim=2)[2])
            results += grad_projection, grad_temperatures[index]
        return tuple(results)


def attend_streams(streams: Sequence[tuple[Tensor, Tensor]], matrix: Tensor | None) -> tuple[Tensor, ...]:
    """Return `matrix·A·V` for each stream, given as its concatenated Q, K and V and its temperature."""
    return _Attention.apply(matrix, *(tensor for stream in streams for tensor in stream))
