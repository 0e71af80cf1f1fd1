"""The operators that the tiled backend composes, in PyTorch. The Triton backend overrides them.

Attention is split into three steps so that it can run in tiles. `project_attention` is local, and also
returns statistics summed over its pixels. `compute_attention_weights` turns the whole image's statistics into
small matrices, and `apply_attention_weights` multiplies the values by them, pixel by pixel.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.grad import conv2d_weight

from ..ecb import ECB
from ..model import (
    BDCA,
    DMFEF,
    MAX_MATRIX_LENGTH,
    AttentionStream,
    GatedUnit,
    combine_stencils,
    mix_channels,
    split_heads,
    to_nhwc,
    upcast,
)
from ..precision import cast_to_autocast_dtype, disable_autocast, get_accumulation_dtype
from .tiles import get_tile_elements

MIN_SQUARED_NORM = 1e-24  # The square of F.normalize's epsilon.


class TorchOperators:
    """Built once for each call, so the folded weights are never stale. `modules` are all unmodified."""

    max_matrix_length = MAX_MATRIX_LENGTH
    get_tile_elements = staticmethod(get_tile_elements)

    def __init__(self, modules: Sequence[nn.Module]) -> None:
        self.edge_filters = [module for module in modules if type(module) is DMFEF]
        self.kernels: dict[nn.Module, Any] = {m: m.fold_kernels() for m in modules if type(m) is ECB}
        self.prepare_weights(modules)

    def prepare_weights(self, modules: Sequence[nn.Module]) -> None:
        self.kernels |= fold_dmfef(self.edge_filters)

    def add_and_normalize(self, norm: Any, x: Tensor, residual: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return `x + residual` and its normalization."""
        x = x if residual is None else x + residual
        return x, norm(x)

    def filter_edges(self, module: Any, x: Tensor) -> Tensor:
        x = cast_to_autocast_dtype(x)
        if type(module) is nn.Identity:
            return x
        if type(module) is ECB:
            return module.activation(F.conv2d(x, self.kernels[module], module.plain.bias, padding=1))
        direct, projected, bias = self.kernels[module]
        filtered = F.conv2d(x, direct, padding=1, groups=len(direct))
        return filtered.add_(F.conv2d(module.pointwise(x), projected, bias, padding=1, groups=len(direct)))

    def project_attention(self, module: Any, x: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the values of all streams, and streams×N×heads×(d+2)×d statistics inside `mask`."""
        x, values, statistics = cast_to_autocast_dtype(x), [], []
        for input_layer, stream in get_streams(module):
            source = x if input_layer is None else input_layer(x)
            statistics.append(
                compute_statistics(stream.query(source), stream.key(source), stream.heads, mask)
            )
            values.append(stream.value(source))
        return values[0] if len(values) == 1 else torch.cat(values, dim=1), torch.stack(statistics)

    def compute_attention_weights(self, module: Any, statistics: Tensor) -> Tensor:
        if type(module) is BDCA:
            logits = compute_logits(module.first, statistics[0]) + compute_logits(
                module.second, statistics[1]
            )
            return logits.softmax(-1).repeat(1, 2, 1, 1)
        # The output 1×1 is folded into the attention map, so V is multiplied once instead of twice.
        weight = upcast(module.output.weight).flatten(1).unflatten(1, (module.stream.heads, -1))
        with disable_autocast(statistics):
            by_head = weight.transpose(0, 1) @ compute_logits(module.stream, statistics[0]).softmax(-1)
        return by_head.transpose(1, 2).flatten(2)[:, None]

    def apply_attention_weights(self, module: Any, values: Tensor, weights: Tensor) -> Tensor:
        if type(module) is BDCA:
            return module.braid(*_mix_channels(values, weights, None).chunk(2, 1))
        return _mix_channels(values, weights, module.output.bias)

    def apply_attention(self, module: Any, x: Tensor) -> Tensor:
        values, statistics = self.project_attention(module, x, None)
        return self.apply_attention_weights(
            module, values, self.compute_attention_weights(module, statistics)
        )

    def apply_feed_forward(self, module: Any, x: Tensor) -> Tensor:
        return module(cast_to_autocast_dtype(x))

    def apply_gate(self, unit: GatedUnit, x: Tensor) -> Tensor:
        return unit.apply_gate(cast_to_autocast_dtype(x))


def get_streams(attention: Any) -> list[tuple[nn.Conv2d | None, AttentionStream]]:
    """Return each stream with the layer before it, if any."""
    if type(attention) is BDCA:
        return [(attention.first_input, attention.first), (attention.second_input, attention.second)]
    return [(None, attention.stream)]


def fold_dmfef(filters: Sequence[Any]) -> dict[nn.Module, Any]:
    """Fold each DMFEF into a depthwise kernel for x, one for P(x), and a bias.

    Channels fold independently, so all filters are folded as one, with their channels concatenated.
    """
    if not filters:
        return {}
    alpha = torch.cat([module.alpha for module in filters], dim=1)
    beta = torch.cat([module.beta for module in filters], dim=1)[..., None, None, None].unbind()
    stencils = torch.cat([m.stencils[:, None].expand(-1, m.alpha.shape[1], 3, 3) for m in filters], dim=1)
    depthwise = torch.cat([module.depthwise.weight for module in filters])
    direct = combine_stencils(alpha, stencils) + F.pad(beta[0], (1, 1, 1, 1))
    projected = beta[2] * depthwise + F.pad(beta[1], (1, 1, 1, 1))
    widths = [module.depthwise.groups for module in filters]
    biases: Sequence[Tensor | None] = [None] * len(filters)
    if filters[0].depthwise.bias is not None:
        biases = (beta[2].flatten() * torch.cat([module.depthwise.bias for module in filters])).split(widths)
    return {
        module: [detach_if_frozen(tensor, module.parameters()) for tensor in tensors]
        for module, *tensors in zip(
            filters, direct.split(widths), projected.split(widths), biases, strict=True
        )
    }


def detach_if_frozen(chunk: Any, sources: Iterable[Tensor | None]) -> Any:
    """A chunk of concatenated weights requires a gradient if any chunk does, even if its own are frozen."""
    if chunk is None or not chunk.requires_grad or any(x is not None and x.requires_grad for x in sources):
        return chunk
    return chunk.detach()


def compute_statistics(query: Any, key: Any, heads: int, mask: Tensor | None) -> Tensor:
    """Return N×heads×(d+2)×d: the d rows of QKᵀ, then the squared norms of Q and of K. Overwrites both."""
    if not isinstance(query, Tensor):  # The symbolic tensor of a tracing compiler.
        return query.compute_statistics(key, heads)
    pair = [x if mask is None else x.mul_(mask.to(x.dtype)) for x in (query, key)]
    query, key = (x.float() if x.dtype == torch.float16 else x for x in pair)  # Its sums would overflow.
    with disable_autocast(query):
        # Upcasting only the row sums avoids a float32 copy of the features.
        norms = [to_nhwc(x * x).sum(2).sum(1, dtype=get_accumulation_dtype(x)) for x in (query, key)]
        return torch.cat(
            [compute_gram(query, key, heads), *(x.unflatten(1, (heads, 1, -1)) for x in norms)], 2
        )


def compute_gram(query: Tensor, key: Tensor, heads: int) -> Tensor:
    """Return QKᵀ as N×heads×d×d, in at least float32."""
    size = query.shape[1] // heads
    if not query.is_cpu and min(query.shape[2:]) >= size:
        return compute_gram_by_line(query, key, heads)
    if _is_convolution_faster(query):
        gram = conv2d_weight(key, (heads * size, size, 1, 1), query, groups=heads)
    else:
        gram = split_heads(query, heads).mT @ split_heads(key, heads)
    return upcast(gram).reshape(-1, heads, size, size)


def compute_gram_by_line(query: Tensor, key: Tensor, heads: int) -> Tensor:
    """One matmul for each head would occupy few of a GPU's multiprocessors, so each line gets its own."""
    # Rows need no copy with one head, and columns need none with one image.
    order = (0, 2, 3, 1) if heads == 1 else (0, 3, 2, 1)
    query, key = (x.permute(order).unflatten(3, (heads, -1)).transpose(2, 3) for x in (query, key))
    return (query.mT @ key).sum(1, dtype=get_accumulation_dtype(query))


def compute_logits(stream: AttentionStream, statistics: Tensor) -> Tensor:
    # Clamping the norms instead of their squares would give an all-zero channel an infinite gradient.
    norms = statistics[:, :, -2:].clamp_min(MIN_SQUARED_NORM).sqrt()
    return statistics[:, :, :-2] / norms[:, :, 0, :, None] / norms[:, :, 1, None, :] * stream.temperature


def _mix_channels(x: Tensor, matrices: Tensor, bias: Tensor | None) -> Tensor:
    if _is_convolution_faster(x):
        kernel = matrices.to(x.dtype).reshape(-1, matrices.shape[2], 1, 1)
        return F.conv2d(x, kernel, bias, groups=matrices.shape[1])
    mixed = mix_channels(x, matrices)
    return mixed if bias is None else mixed + bias[:, None, None]


def _is_convolution_faster(x: Tensor) -> bool:
    """On a CPU, torch runs convolutions in oneDNN and matmuls in BLAS, which can be half as fast."""
    return x.device.type == "cpu" and len(x) == 1 and not torch.is_grad_enabled()
