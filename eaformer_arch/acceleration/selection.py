"""Chooses the accelerated backend for a call: Triton on CUDA, and Halide on a CPU."""

import torch
from torch import Tensor

from ..errors import InputError
from ..network.backends.eager import CallContext
from ..network.backends.selection import BACKEND_VARIABLE, set_accelerator
from ..network.backends.signatures import has_global_hooks
from ..network.backends.tiled import TiledBackend
from ..network.precision import get_autocast_dtype
from .halide.executor import HalideExecutor
from .triton.self_test import passes_self_test

_TRITON_DTYPES = torch.float32, torch.bfloat16, torch.float16


def register_backends() -> None:
    """Enable them for every network in this process. Triton and Halide are imported only when they run."""
    set_accelerator(select_accelerated_backend)


def select_accelerated_backend(context: CallContext, is_triton_forced: bool) -> TiledBackend:
    weight = next(context.net.parameters(), context.image)  # A DataParallel replica lists no parameters.
    dtype = get_autocast_dtype(weight) or weight.dtype
    if (
        dtype in _TRITON_DTYPES
        and not weight.is_meta
        and (is_triton_forced or _can_use_triton(context.image, dtype))
    ):
        from .triton.library import can_launch
        from .triton.operators import TritonOperators

        if not can_launch(context.image):
            raise InputError(
                f"{BACKEND_VARIABLE}=triton needs CUDA or TRITON_INTERPRET=1, not {weight.device}"
            )
        return TiledBackend(context, operators_class=TritonOperators)
    if context.image.is_cpu and not torch.is_grad_enabled() and _allows_custom_kernels(context.image):
        return TiledBackend(context, executor_class=HalideExecutor)
    return TiledBackend(context)


def _can_use_triton(image: Tensor, dtype: torch.dtype) -> bool:
    return (
        image.is_cuda
        and _allows_custom_kernels(image)
        and not has_global_hooks()
        and passes_self_test(image.device, dtype, torch.is_grad_enabled())
    )


def _allows_custom_kernels(image: Tensor) -> bool:
    """Tensor subclasses, dispatch modes, `torch.func` and forward-mode AD need PyTorch's own operators."""
    return not (
        type(image) is not Tensor
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
    )
