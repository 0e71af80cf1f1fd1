"""Muon (Jordan et al., 2024) for convolutional networks, which converges faster than AdamW in a short run.

torch.optim.Muon takes 2-D parameters only, and none of a convolution's are. timm's takes them, but both
orthogonalize one matrix at a time, always in bfloat16, and store their state under other names.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ...network.precision import has_bfloat16

# On a GPU, this much zero padding in a batch costs less than the kernel launches of another batch.
MAX_PADDING_ELEMENT_COUNTS = {"cuda": 2**21}
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
_NEWTON_SCHULZ_STEP_COUNT = 5
_MOMENTUM = 0.95
# Gives an orthogonal update AdamW's usual magnitude, so one learning rate serves both (Liu et al., 2025).
_UPDATE_RMS = 0.2
_MIN_CHANNEL_COUNT = 8


class Muon(torch.optim.AdamW):
    """Orthogonalized momentum for the kernels that mix channels, and AdamW for every other parameter.

    Like fused AdamW, it accepts a tensor as `lr`, honours the attributes `grad_scale` and `found_inf`, and
    never synchronizes.
    """

    def __init__(
        self,
        parameters: Iterable[nn.Parameter],
        lr: float = 1e-3,
        weight_decay: float = 0.0,
        betas: tuple[float, float] = (0.9, 0.99),
    ) -> None:
        super().__init__(parameters, lr=lr, weight_decay=weight_decay, betas=betas, fused=True)

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            if kernels := [p for p in group["params"] if p.grad is not None and _mixes_channels(p)]:
                self._update_kernels(
                    sorted(kernels, key=_get_matrix_shape), group["lr"], group["weight_decay"]
                )
                for kernel in kernels:
                    kernel.grad = None  # AdamW then skips it.
        super().step(closure)

    def _update_kernels(self, kernels: list[Any], learning_rate: float | Tensor, weight_decay: float) -> None:
        """Elementwise operations run on flat concatenations, to keep the number of launches small."""
        for kernel in kernels:
            if not self.state[kernel]:  # AdamW expects a step count in every state that it loads.
                self.state[kernel].update(step=torch.zeros(()), momentum=torch.zeros_like(kernel))
        momenta = [self.state[kernel]["momentum"] for kernel in kernels]
        momentum, gradient = (
            _concatenate_flat(momenta),
            _concatenate_flat([kernel.grad for kernel in kernels]),
        )
        if (grad_scale := getattr(self, "grad_scale", None)) is not None:
            gradient /= grad_scale
        if (found_inf := getattr(self, "found_inf", None)) is not None:
            # A skipped step then changes neither the momentum nor the weights.
            gradient = torch.where(found_inf.bool(), momentum, gradient)
            learning_rate = learning_rate * (1 - found_inf)
        momentum.lerp_(gradient, 1 - _MOMENTUM)
        torch._foreach_copy_(momenta, _split_like(momentum, kernels))

        update = gradient.lerp_(momentum, _MOMENTUM)
        _orthogonalize_flat(update, Counter(map(_get_matrix_shape, kernels)))
        if weight_decay:
            torch._foreach_mul_(kernels, 1 - learning_rate * weight_decay)
        torch._foreach_sub_(kernels, _split_like(update.mul_(learning_rate), kernels))


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Bring the singular values of each matrix in a batch close to 1. Zero rows and columns stay zero."""
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    x = x.bfloat16() if has_bfloat16(x.device) else x.float()
    for _ in range(_NEWTON_SCHULZ_STEP_COUNT):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.to(matrices.dtype)


def _orthogonalize_flat(flat: Tensor, shape_counts: dict[tuple[int, int], int]) -> None:
    """Replace the matrices that are concatenated in `flat` with their scaled orthogonalizations."""
    chunks = flat.split([count * rows * columns for (rows, columns), count in shape_counts.items()])
    stacks = [chunk.view(-1, *shape) for chunk, shape in zip(chunks, shape_counts, strict=True)]
    wide_stacks = [stack.mT if stack.shape[1] > stack.shape[2] else stack for stack in stacks]
    for group in _group_stacks(wide_stacks, MAX_PADDING_ELEMENT_COUNTS.get(flat.device.type, 0)):
        batch = flat.new_zeros(_get_padded_shape(group))
        for view, stack in zip(_select_unpadded(batch, group), group, strict=True):
            view.copy_(stack)
        for view, stack in zip(_select_unpadded(orthogonalize_matrices(batch), group), group, strict=True):
            torch.mul(view, _UPDATE_RMS * stack.shape[2] ** 0.5, out=stack)


def _group_stacks(stacks: list[Tensor], max_padding: int) -> list[list[Tensor]]:
    """Group stacks of similar matrices, so that no group needs more than `max_padding` zeros."""
    groups: list[list[Tensor]] = []
    for stack in sorted(stacks, key=lambda stack: tuple(stack.shape[1:])):
        merged = [*groups[-1], stack] if groups else []
        if merged and _get_padded_shape(merged).numel() - sum(map(torch.numel, merged)) <= max_padding:
            groups[-1] = merged
        else:
            groups.append([stack])
    return groups


def _get_padded_shape(stacks: Sequence[Tensor]) -> torch.Size:
    counts, row_counts, column_counts = zip(*(stack.shape for stack in stacks), strict=True)
    # cuBLAS's fast bfloat16 kernels need multiples of 8.
    sizes = (size + -size % 8 for size in (max(row_counts), max(column_counts)))
    return torch.Size([sum(counts), *sizes])


def _select_unpadded(batch: Tensor, stacks: Sequence[Tensor]) -> list[Tensor]:
    chunks = batch.split([len(stack) for stack in stacks])
    return [chunk[:, : stack.shape[1], : stack.shape[2]] for chunk, stack in zip(chunks, stacks, strict=True)]


def _concatenate_flat(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.flatten() for tensor in tensors])


def _split_like(flat: Tensor, tensors: Sequence[Tensor]) -> list[Tensor]:
    chunks = flat.split([tensor.numel() for tensor in tensors])
    return [chunk.view(tensor.shape) for chunk, tensor in zip(chunks, tensors, strict=True)]


def _get_matrix_shape(kernel: Tensor) -> tuple[int, int]:
    return len(kernel), kernel.numel() // len(kernel)


def _mixes_channels(parameter: Tensor) -> bool:
    return parameter.ndim == 4 and min(parameter.shape[:2]) >= _MIN_CHANNEL_COUNT
