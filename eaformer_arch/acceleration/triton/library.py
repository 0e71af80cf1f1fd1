"""Registers kernel launchers as `torch.ops.eaformer` operators.

All tensors are N×H×W×C. Channels are dense, and pixels are a constant stride apart, so a slice of channels is
a valid input. Kernels compute in float32, use no atomics, and are never specialized on the image size.
"""

from collections.abc import Callable
from typing import Any

import torch
import triton
from torch import Tensor
from torch._subclasses import FakeTensor

_library = torch.library.Library("eaformer", "FRAGMENT")


def define_operator(*mutated_arguments: str) -> Callable[[Callable[..., Any]], Any]:
    """Unlike `torch.library.custom_op`, this adds no Python dispatch to a call and does not import Dynamo."""

    def register_launcher(launcher: Callable[..., Any]) -> Any:
        name = launcher.__name__
        _library.define(name + torch.library.infer_schema(launcher, mutates_args=mutated_arguments))
        _library.impl(name, launcher, "CompositeExplicitAutograd")
        _library.impl(name, launcher, "Meta")
        return getattr(torch.ops.eaformer, name).default

    return register_launcher


def launch_kernel(
    kernel: Any, grid: tuple[int, ...], first: Tensor, /, *arguments: Any, **options: Any
) -> None:
    """Skip tensors without data, so that each launcher is also its own shape function."""
    if not (first.is_meta or isinstance(first, FakeTensor)):
        with torch.cuda.device_of(first):
            kernel[grid](first, *arguments, **options)


def can_launch(x: Tensor) -> bool:
    return x.is_cuda or isinstance(x, FakeTensor) or triton.knobs.runtime.interpret


def get_pixel_stride(x: Tensor) -> int:
    """The stride of an axis of length 1 is arbitrary, so use the innermost longer one."""
    return next((x.stride(axis) for axis in (2, 1, 0) if x.shape[axis] > 1), x.shape[3])


# Triton's own `cdiv` and `next_power_of_2` take several microseconds on the host.
def divide_up(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def round_up_to_power_of_2(value: int) -> int:
    return 1 << (value - 1).bit_length()
