"""Packs all layers' weights into the kernels' layouts with a few differentiable operations.

Casting and concatenating them layer by layer would double the number of kernel launches.
"""

from collections.abc import Hashable, Mapping, Sequence
from itertools import chain

import torch
import torch.nn.functional as F
from torch import Tensor

from ...network.backends.operators import detach_if_frozen

# Each key's layers, as weight and bias. Their output channels are concatenated.
Layers = Mapping[Hashable, Sequence[tuple[Tensor, Tensor | None]]]
# The row stride of the taps is a compile-time constant, so round it up to let networks share kernels.
_TAPS_ALIGNMENT = 1 << 17


def pack_matrices(layers: Layers, dtype: torch.dtype) -> dict[Hashable, tuple[Tensor, Tensor | None]]:
    """Return each key's 1×1 convolutions as one out×in matrix, and its bias."""
    groups: dict[tuple[Hashable, int], list[Tensor]] = {}
    for index in range(2):  # Biases come last, so that they do not misalign the matrices.
        for key, pairs in layers.items():
            if tensors := [tensor for pair in pairs if (tensor := pair[index]) is not None]:
                groups[key, index] = tensors
    packed = torch.cat([tensor.flatten() for group in groups.values() for tensor in group]).to(dtype)
    sizes = [sum(tensor.numel() for tensor in group) for group in groups.values()]
    chunks = dict(zip(groups, map(detach_if_frozen, packed.split(sizes), groups.values()), strict=True))
    return {
        key: (chunks[key, 0].view(-1, pairs[0][0].shape[1]), chunks.get((key, 1)))
        for key, pairs in layers.items()
    }


def pack_taps(layers: Layers) -> dict[Hashable, Tensor]:
    """Return each key's depthwise 3×3 convolutions as float32 10×C: nine weights, then the bias."""
    pairs = [pair for group in layers.values() for pair in group]
    # Flattening makes the gradient contiguous again, so that each parameter can keep a view of it.
    weights = torch.cat([weight for weight, _ in pairs]).flatten().view(-1, 9)
    zeros = weights.new_zeros(len(weights))
    biases = torch.cat([zeros[: len(weight)] if bias is None else bias for weight, bias in pairs])
    padding = -len(weights) % _TAPS_ALIGNMENT
    taps = F.pad(torch.cat([weights.T, biases[None]]).float(), (0, padding)).contiguous()
    sizes = [sum(len(weight) for weight, _ in group) for group in layers.values()]
    chunks = taps.split([*sizes, padding], dim=1)[:-1]
    return {
        key: detach_if_frozen(chunk, chain(*layers[key])) for key, chunk in zip(layers, chunks, strict=True)
    }
