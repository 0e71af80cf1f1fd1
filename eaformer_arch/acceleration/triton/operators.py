"""The tiled backend's operators, on Triton kernels and cuBLAS."""

from collections.abc import Hashable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...network.backends.operators import TorchOperators, fold_dmfef, get_streams
from ...network.model import AFNM, BDCA, DMFEF, ChannelAttention, FeedForward, GatedUnit, to_nchw, to_nhwc
from ...network.precision import get_autocast_dtype
from .attention import (
    apply_channel_matrices,
    attend_streams,
    compute_attention_map,
    fold_output_matrix,
    split_projection,
)
from .braid import apply_braid
from .depthwise import GELU_GATE, PLAIN, PRODUCT_GATE, SUM, apply_projection
from .norm import add_and_normalize
from .weights import pack_matrices, pack_taps

# A 1280×720 frame of the full network is one tile, and its temporaries take about 10 bytes for each element.
MAX_TILE_ELEMENTS = 256_000_000
_DEVICE_BYTES_PER_TILE_ELEMENT = 64


class TritonOperators(TorchOperators):
    max_matrix_length = 1024  # Up to this length, a GPU's matmul is faster than its FFT.

    @staticmethod
    def get_tile_elements(device: torch.device) -> int:
        if device.type != "cuda":
            return MAX_TILE_ELEMENTS
        device_bytes = torch.cuda.get_device_properties(device).total_memory
        return min(MAX_TILE_ELEMENTS, device_bytes // _DEVICE_BYTES_PER_TILE_ELEMENT)

    def prepare_weights(self, modules: Sequence[Any]) -> None:
        pointwise: dict[Hashable, list[Any]] = {}
        depthwise: dict[Hashable, list[Any]] = {}

        def add_pointwise(*layers: Any) -> None:
            pointwise.update({layer: [(layer.weight, layer.bias)] for layer in layers if layer is not None})

        def add_projections(owner: nn.Module, *projections: Any) -> None:
            pointwise[owner] = [(p.pointwise.weight, p.pointwise.bias) for p in projections]
            depthwise[owner] = [(p.depthwise.weight, p.depthwise.bias) for p in projections]

        for module in modules:
            if type(module) is DMFEF:
                pointwise[module] = [(module.pointwise.weight, module.pointwise.bias)]
            elif type(module) is FeedForward:
                add_projections(module, module.gate, module.value)
                add_pointwise(module.output)
            elif type(module) is AFNM:
                for unit in module.low_unit, module.high_unit, module.image_unit:
                    add_projections(unit, unit.gate, unit.value)
            elif type(module) in (ChannelAttention, BDCA):
                for input_layer, stream in get_streams(module):
                    add_projections(stream, stream.query, stream.key, stream.value)
                    add_pointwise(input_layer, module.output)
        for module, (direct, projected, bias) in fold_dmfef(self.edge_filters).items():
            depthwise[module] = [(direct, None), (projected, bias)]
        if pointwise:
            weight = next(iter(pointwise.values()))[0][0]
            self.dtype = get_autocast_dtype(weight) or weight.dtype
            self.matrices, self.taps = pack_matrices(pointwise, self.dtype), pack_taps(depthwise)

    def add_and_normalize(self, norm: Any, x: Tensor, residual: Tensor | None) -> tuple[Tensor, Tensor]:
        residual = None if residual is None else to_nhwc(residual)
        x, normalized = add_and_normalize(to_nhwc(x), residual, norm.weight, norm.bias, self.dtype)
        return to_nchw(x), to_nchw(normalized)

    def filter_edges(self, module: Any, x: Tensor) -> Tensor:
        if type(module) is not DMFEF:
            return super().filter_edges(module, x)
        return to_nchw(self._project(module, to_nhwc(x), SUM))

    def project_attention(self, module: Any, x: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        pairs = [
            split_projection(qkv, len(temperature), mask)
            for qkv, temperature in self._project_streams(module, x)
        ]
        values = pairs[0][0] if len(pairs) == 1 else torch.cat([value for value, _ in pairs], dim=3)
        return to_nchw(values), torch.stack([statistics for _, statistics in pairs])

    def compute_attention_weights(self, module: Any, statistics: Tensor) -> Tensor:
        temperatures = [stream.temperature for _, stream in get_streams(module)]
        attention_map = compute_attention_map(statistics.unbind(), temperatures, self.dtype)
        return fold_output_matrix(attention_map, self._get_folded_matrix(module))

    def apply_attention_weights(self, module: Any, values: Tensor, weights: Tensor) -> Tensor:
        streams = to_nhwc(values).split(weights.shape[1], dim=3)
        return self._compute_output(module, [apply_channel_matrices(value, weights) for value in streams])

    def apply_attention(self, module: Any, x: Tensor) -> Tensor:
        mixed = attend_streams(self._project_streams(module, x), self._get_folded_matrix(module))
        return self._compute_output(module, mixed)

    def apply_feed_forward(self, module: Any, x: Tensor) -> Tensor:
        return to_nchw(F.linear(self._project(module, to_nhwc(x), GELU_GATE), *self.matrices[module.output]))

    def apply_gate(self, unit: GatedUnit, x: Tensor) -> Tensor:
        return to_nchw(self._project(unit, to_nhwc(x), PRODUCT_GATE))

    def _project(self, owner: nn.Module, x: Tensor, mode: str) -> Tensor:
        return apply_projection(x.to(self.dtype), *self.matrices[owner], self.taps[owner], mode)

    def _project_streams(self, module: Any, x: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Return each stream's concatenated Q, K and V, and its temperature."""
        x = to_nhwc(x)
        streams: list[tuple[Tensor, Tensor]] = []
        for input_layer, stream in get_streams(module):
            source = x if input_layer is None else F.linear(x, *self.matrices[input_layer])
            streams.append((self._project(stream, source, PLAIN), stream.temperature))
        return streams

    def _get_folded_matrix(self, module: Any) -> Tensor | None:
        """BDCA's output layer follows a nonlinearity, so it cannot be folded into the attention map."""
        return None if type(module) is BDCA else self.matrices[module.output][0]

    def _compute_output(self, module: Any, mixed: Sequence[Tensor]) -> Tensor:
        matrix, bias = self.matrices[module.output]
        if type(module) is BDCA:
            return to_nchw(F.linear(apply_braid(*mixed), matrix, bias))
        return to_nchw(mixed[0] if bias is None else mixed[0] + bias)
