"""A network's size and cost, as text."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from ..errors import InputError
from ..inference.padding import get_size_multiple
from ..network import AFNM, BDCA, DMFEF, EAFormer
from ..network.cost import count_multiply_adds, estimate_inference_bytes

COUNTING_RULE = (
    "One multiply-add is one product in a sum. `layers` counts convolutions and linear layers, as the paper\n"
    "does; `all` counts every product as it is run, with attention's and the low-pass filter's. Norms and\n"
    "activations are not counted."
)
MEMORY_RULE = "Memory is an upper estimate for one exact pass on a CPU, with the weights."
COLUMNS = f"{'width×height':<14}{'multiply-adds: layers':>22}{'all':>14}"


def summarize_network(net: nn.Module, metadata: dict[str, str], sizes: Sequence[tuple[int, int]]) -> str:
    """`sizes` are (height, width) pairs."""
    if not isinstance(net, EAFormer):
        return _summarize_other_network(net, sizes)
    parameters = _count_parameters(net)
    breakdown = ", ".join(
        f"{module_class.__name__} "
        f"{sum(_count_parameters(m) for m in net.modules() if isinstance(m, module_class)):,}"
        for module_class in (DMFEF, BDCA, AFNM)
    )
    properties = metadata | net.config | {"parameters": f"{parameters:,} ({breakdown})"}
    lines = [*_format_properties(properties), "", f"{COLUMNS}{'memory':>12}"]
    for height, width in sizes:
        counts = count_multiply_adds(net, height, width)
        memory = 4 * parameters + estimate_inference_bytes(net, height, width, torch.device("cpu"))
        lines.append(f"{_format_row(height, width, *counts)}{memory / 2**30:>8.2f} GiB")
    return "\n".join([*lines, "", f"{COUNTING_RULE} {MEMORY_RULE}"])


def _summarize_other_network(net: nn.Module, sizes: Sequence[tuple[int, int]]) -> str:
    """Count any network whose first convolution takes the image. Moves `net` to the meta device."""
    arguments = getattr(net, "hyperparameters", {})  # spandrel's networks keep theirs.
    properties = {"type": type(net).__name__, **arguments, "parameters": f"{_count_parameters(net):,}"}
    lines = [*_format_properties(properties), "", COLUMNS]
    channels = next((layer.in_channels for layer in net.modules() if isinstance(layer, nn.Conv2d)), 3)
    multiple = get_size_multiple(net)
    net.to("meta").eval()
    for height, width in sizes:
        image = torch.empty(
            1, channels, height + -height % multiple, width + -width % multiple, device="meta"
        )
        try:
            with torch.no_grad(), FlopCounterMode(display=False) as counter:
                net(image)
        except (RuntimeError, TypeError, ValueError) as error:
            raise InputError(f"{properties['type']} cannot be counted at {width}×{height}: {error}") from None
        by_operator = counter.get_flop_counts()["Global"]
        layers = sum(by_operator.get(op, 0) for op in (torch.ops.aten.convolution, torch.ops.aten.addmm))
        lines.append(_format_row(height, width, layers // 2, counter.get_total_flops() // 2))
    return "\n".join([*lines, "", COUNTING_RULE])


def _format_properties(properties: dict[str, Any]) -> list[str]:
    return [f"{name:<23}{value}" for name, value in properties.items()]


def _format_row(height: int, width: int, layers: int, total: int) -> str:
    return f"{f'{width}×{height}':<14}{layers / 1e9:>20,.2f} G{total / 1e9:>12,.2f} G"


def _count_parameters(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())
