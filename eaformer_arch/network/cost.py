"""Estimates the cost of running the network."""

from typing import NamedTuple

import torch

from .backends.selection import get_backend_name
from .backends.signatures import find_unmodified
from .backends.tiled import OPTIMIZED_TYPES
from .backends.tiles import get_tile_elements
from .eaformer import EAFormer
from .model import SIZE_MULTIPLE, Block

# Measured peaks, in elements held: for each pixel and unit of `dim`, and for each element of a tile.
_ELEMENTS_PER_PIXEL = 5.5
_ELEMENTS_PER_TILE_ELEMENT = 30
# An estimate for a component that gets the whole image: six tensors of the widest features at full size.
_ELEMENTS_PER_COMPONENT_PIXEL = 12
# Local attention holds a window's input, values and output, each of the widest features.
_ELEMENTS_PER_WINDOW_PIXEL = 6


class MultiplyAdds(NamedTuple):
    convolutions: int
    """Convolutions and linear layers only, as the paper counts."""
    total: int
    """Also the matmuls in attention and in AFNM's low-pass filter. FFTs are excluded."""


def count_multiply_adds(net: EAFormer, height: int, width: int) -> MultiplyAdds:
    """Count the model as written. The counter's module hooks stop every backend from taking over."""
    from torch.utils.flop_counter import FlopCounterMode  # It imports Triton, which restoring does not need.

    with torch.device("meta"):
        meta_model = type(net)(**net.arguments).eval()
        image = torch.empty(1, net.config["inp_channels"], height, width)
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        meta_model(image)
    by_operator = counter.get_flop_counts()["Global"]
    layer_flops = sum(by_operator.get(op, 0) for op in (torch.ops.aten.convolution, torch.ops.aten.addmm))
    return MultiplyAdds(layer_flops // 2, counter.get_total_flops() // 2)


def estimate_inference_bytes(
    net: EAFormer, height: int, width: int, device: torch.device, local_window: int | None = None
) -> int:
    """Return an upper estimate of the memory that one image needs in addition to the weights."""
    elements = (height + -height % SIZE_MULTIPLE) * (width + -width % SIZE_MULTIPLE) * net.config["dim"]
    unmodified = find_unmodified(net, net._signature)
    is_tiled = get_backend_name() != "eager" and all(map(unmodified.get, net.children()))
    tile_elements = min(2 * elements, get_tile_elements(device)) if is_tiled else 2 * elements
    working_elements = tile_elements * _ELEMENTS_PER_TILE_ELEMENT
    blocks = [module for module in unmodified if isinstance(module, Block)]
    components = [*net.navigators, *(m for block in blocks for m in (block.edge_filter, block.attention))]
    if any(
        type(m) not in OPTIMIZED_TYPES and (m.training or getattr(m, "halo", None) is None)
        for m in components
    ):
        working_elements += elements * _ELEMENTS_PER_COMPONENT_PIXEL
    if local_window and local_window < max(height, width):
        window_pixel_count = min(local_window, height) * min(local_window, width)
        working_elements += window_pixel_count * net.config["dim"] * _ELEMENTS_PER_WINDOW_PIXEL
    image_elements = height * width * 4 * net.config["inp_channels"]
    return int(4 * (elements * _ELEMENTS_PER_PIXEL + image_elements + working_elements))
