"""Counts the full network's operations and memory traffic under the Triton backend. It needs no GPU.

python -m benchmarks.traffic
"""

import os
from collections import Counter
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from eaformer_arch import EAFormer
from eaformer_arch.network.precision import autocast

# Operations that launch no kernel, although their schemas do not mark them as views.
_METADATA_OPERATIONS = {"_unsafe_view", "empty", "empty_like", "new_empty"}


class Traffic(NamedTuple):
    operation_count: int
    byte_count: int
    """Each operation reads each of its inputs once and writes each of its outputs once."""


class TrafficCounter(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.operation_counts: Counter[str] = Counter()
        self.byte_counts: Counter[str] = Counter()

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = operation(*args, **kwargs or {}), operation.overloadpacket.__name__
        if not (operation.is_view or operation.namespace == "prim" or name in _METADATA_OPERATIONS):
            inputs = args, {key: value for key, value in (kwargs or {}).items() if key != "out"}
            tensors = [leaf for leaf in tree_leaves((inputs, result)) if isinstance(leaf, torch.Tensor)]
            self.operation_counts[name] += 1
            self.byte_counts[name] += sum(
                min(tensor.numel() * tensor.element_size(), tensor.untyped_storage().nbytes())
                for tensor in tensors
            )
        return result


def count_by_operation(shape: tuple[int, int, int, int], training: bool) -> TrafficCounter:
    """Count a bfloat16 forward pass, and with `training` the backward pass, on fake tensors.

    Fake tensors have no values, so an operation that reads one back to the host raises an exception.
    """
    with (
        patch.dict(os.environ, EAFORMER_BACKEND="triton"),
        FakeTensorMode(),
        torch.set_grad_enabled(training),
    ):
        net, image = EAFormer(), torch.empty(shape)
        with TrafficCounter() as counter:
            with autocast(image.device, torch.bfloat16):
                output = net(image)
            if training:
                output.sum().backward()
    return counter


def count_traffic(shape: tuple[int, int, int, int], training: bool) -> Traffic:
    counter = count_by_operation(shape, training)
    return Traffic(counter.operation_counts.total(), counter.byte_counts.total())


def main() -> None:
    print("| Pass | Operations | GB |\n|---|---|---|")
    for name, shape, training in (
        ("Training", (4, 3, 128, 128), True),
        ("Inference", (1, 3, 720, 1280), False),
    ):
        traffic = count_traffic(shape, training)
        print(f"| {name}, {shape} | {traffic.operation_count:,} | {traffic.byte_count / 1e9:.1f} |")


if __name__ == "__main__":
    main()
