"""Data parallelism with explicit collectives, which run between the two CUDA graphs of a step.

DistributedDataParallel reduces from autograd hooks, which a graph replay does not run.
"""

from collections.abc import Sequence

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.distributed_c10d import _get_default_group

# Fused optimizers vectorize their loads only for aligned tensors.
ALIGNMENT_ELEMENT_COUNT = 4
BROADCAST_BUCKET_BYTES = 250 * 2**20


def broadcast_tensors(tensors: Sequence[Tensor]) -> None:
    """Overwrite `tensors` with those of rank 0."""
    if tensors:
        detached = [tensor.detach() for tensor in tensors]
        dist._broadcast_coalesced(_get_default_group(), detached, BROADCAST_BUCKET_BYTES, 0)


class GradientReducer:
    """Averages gradients over all ranks, in one flat bucket for each dtype."""

    def __init__(self, net: nn.Module, parameters: Sequence[Tensor]) -> None:
        self._net = net
        self._buffer_names = sorted(dict(net.named_buffers()).keys() & net.state_dict().keys())
        offsets, sizes = [], dict.fromkeys((parameter.dtype for parameter in parameters), 0)
        for parameter in parameters:
            offsets.append(sizes[parameter.dtype])
            sizes[parameter.dtype] += parameter.numel() + -parameter.numel() % ALIGNMENT_ELEMENT_COUNT
        device = parameters[0].device
        self._buckets = {
            dtype: torch.zeros(size, dtype=dtype, device=device) for dtype, size in sizes.items()
        }
        self._views = [
            self._buckets[parameter.dtype].as_strided(parameter.shape, parameter.stride(), offset)
            for parameter, offset in zip(parameters, offsets, strict=True)
        ]

    def pack_gradients(self, gradients: Sequence[Tensor | None]) -> list[Tensor]:
        """Copy this rank's contribution into the buckets. Returns views that `all_reduce` completes.

        A missing gradient counts as zero, since another rank may have used that parameter.
        """
        pairs = list(zip(self._views, gradients, strict=True))
        torch._foreach_copy_(
            [view for view, gradient in pairs if gradient is not None],
            [gradient for gradient in gradients if gradient is not None],
        )
        if unused_views := [view for view, gradient in pairs if gradient is None]:
            torch._foreach_zero_(unused_views)
        for bucket in self._buckets.values():
            bucket.div_(dist.get_world_size())
        return self._views

    def all_reduce(self) -> None:
        """Sum the buckets, and copy rank 0's persistent buffers, such as batch norm statistics."""
        for bucket in self._buckets.values():
            dist.all_reduce(bucket)
        broadcast_tensors([self._net.get_buffer(name) for name in self._buffer_names])
