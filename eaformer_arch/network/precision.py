"""The floating-point precision of the forward and backward passes."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor


def has_bfloat16(device: torch.device) -> bool:
    """Whether the device has bfloat16 instructions. Without them it is emulated, slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8  # Ampere
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def get_fastest_dtype(device: torch.device) -> torch.dtype:
    if device.type != "cuda":
        return torch.float32
    return torch.bfloat16 if has_bfloat16(device) else torch.float16


def autocast(device: torch.device, dtype: torch.dtype) -> AbstractContextManager[object]:
    """Run a forward pass in `dtype`."""
    if dtype == torch.float32:
        return disable_tf32()
    # A CUDA graph would keep reading autocast's cached weights after they are freed.
    return torch.autocast(device.type, dtype, cache_enabled=False)


def use_backward_precision(dtype: torch.dtype) -> AbstractContextManager[object]:
    """Run the backward pass of a forward pass in `dtype`. Autocast must be off there, and TF32 stay off."""
    return disable_tf32() if dtype == torch.float32 else nullcontext()


@contextmanager
def disable_tf32() -> Iterator[None]:
    """Keep all of float32's bits. By default cuDNN rounds a convolution's inputs to 10 of the 23."""
    cudnn: Any = torch.backends.cudnn
    matmul: Any = torch.backends.cuda.matmul
    with ExitStack() as stack:
        # Once set, the convolutions' own setting never follows the wider ones again. So it is tried last.
        for setting, operator in (cudnn, cudnn.conv), (cudnn.conv, cudnn.conv), (matmul, matmul):
            if operator.fp32_precision == "tf32":
                stack.callback(setattr, setting, "fp32_precision", setting.fp32_precision)
                setting.fp32_precision = "ieee"
        yield


def get_autocast_dtype(like: Tensor) -> torch.dtype | None:
    """Return the dtype to which autocast would cast `like` for a convolution, if any."""
    device_type = like.device.type
    is_active = (
        device_type != "meta" and torch.is_autocast_enabled(device_type) and like.dtype != torch.float64
    )
    return torch.get_autocast_dtype(device_type) if is_active else None


def cast_to_autocast_dtype(x: Tensor) -> Tensor:
    """Cast `x` as autocast would, once for all the convolutions that read it."""
    dtype = get_autocast_dtype(x)
    return x if dtype is None else x.to(dtype)


def disable_autocast(like: Tensor) -> AbstractContextManager[object]:
    return (
        nullcontext() if get_autocast_dtype(like) is None else torch.autocast(like.device.type, enabled=False)
    )


def get_accumulation_dtype(x: Tensor) -> torch.dtype:
    return torch.float64 if x.dtype == torch.float64 else torch.float32
