"""Runs one block through the operators, on the whole image or in tiles.

A block needs the whole image only for its attention statistics, so tiles take two passes. The first stores V
and sums the statistics. The second applies the attention and the feed-forward, in place.
"""

import math
from collections.abc import Container
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ..ecb import ECB
from ..model import DMFEF, Block
from .buffers import OutputBuffer
from .executor import KernelKey, TileExecutor
from .halo import call_component
from .local_attention import add_window_average
from .operators import TorchOperators, get_streams
from .tiles import Tile, TileFunction

# If the widest features have more elements than this, a CPU recomputes some of them to halve the memory.
MAX_STORED_ELEMENTS = 400_000_000
EDGE_FILTER_HALOS: dict[type, int] = {DMFEF: 1, ECB: 1, nn.Identity: 0}


class BlockRunner:
    """The block's edge filter and attention are called as written unless they are in `optimized`."""

    def __init__(
        self, block: Block, optimized: Container[nn.Module], operators: TorchOperators, executor: TileExecutor
    ) -> None:
        self.block, self.operators, self.executor = block, operators, executor
        self.has_optimized_filter = block.edge_filter in optimized
        self.has_optimized_attention = block.attention in optimized
        output_layer = block.feed_forward.output
        self.max_channels = max(output_layer.in_channels, output_layer.out_channels)
        heads = (
            [stream.heads for _, stream in get_streams(block.attention)]
            if self.has_optimized_attention
            else []
        )
        self.key = KernelKey(f"project with heads={heads}", output_layer.out_channels)

    def run_single_pass(self, x: Tensor, residual: Tensor | None) -> tuple[Tensor, Tensor]:
        """The block's input is `x + residual`, and its output is the sum of the returned pair."""
        x, filtered = self._add_and_filter(x, residual)
        if self.has_optimized_attention:
            residual = self.operators.apply_attention(self.block.attention, filtered)
        else:
            residual = call_component(self.block.attention, filtered)
        x, normalized = self.operators.add_and_normalize(self.block.feed_forward_norm, x, residual)
        return x, self.operators.apply_feed_forward(self.block.feed_forward, normalized)

    def run_in_tiles(self, x: Tensor, value_buffer: OutputBuffer, windows: list[Tile]) -> Tensor:
        """`windows` are those of local attention, which needs an optimized attention."""
        if self.has_optimized_filter:
            filter_halo: int | None = EDGE_FILTER_HALOS[type(self.block.edge_filter)]
        else:
            filter_halo = self.executor.get_halo(self.block.edge_filter, x)
        if not self.has_optimized_attention:
            return self._run_with_custom_attention(x, filter_halo)

        source, project, halo = x, self._filter_and_project, 1 + (filter_halo or 0)
        if filter_halo is None:
            source, project = (
                self._filter_features(x),
                partial(self.operators.project_attention, self.block.attention),
            )
        if windows:
            attend = partial(self._attend_in_window, project, source, halo)
            x = self.executor.mark_writable(add_window_average(x.clone(), windows, attend))
            return self._run_last_pass(self._add_feed_forward, x)
        if (output := self._run_without_storing_values(x, halo)) is not None:
            return output
        key = self.key if self.has_optimized_filter else None
        values, statistics = self.executor.map_reduce(
            project, source, halo=halo, buffer=value_buffer, key=key
        )
        weights = self.operators.compute_attention_weights(self.block.attention, statistics)
        return self._run_last_pass(partial(self._update_features, weights), x, values)

    def _run_with_custom_attention(self, x: Tensor, filter_halo: int | None) -> Tensor:
        filtered = (
            self._filter_features(x)
            if filter_halo is None
            else self.executor.map(self._filter_features, x, halo=filter_halo)
        )
        attended = self.executor.run_component(self.block.attention, filtered)
        return self._run_last_pass(self._add_feed_forward, self.executor.mark_writable(x + attended))

    def _run_without_storing_values(self, x: Tensor, halo: int) -> Tensor | None:
        """In low-memory mode, recompute V in the second pass. Only a fused kernel can skip Q and K there."""
        if not (self.has_optimized_filter and self.executor.low_memory and x.numel() > MAX_STORED_ELEMENTS):
            return None

        def compute_statistics(x: Tensor, mask: Tensor | None) -> tuple[None, Tensor]:
            return None, self._filter_and_project(x, mask)[1]

        key = self.key._replace(name="statistics")
        if not (result := self.executor.run_fused(key, compute_statistics, (x,), OutputBuffer())):
            return None
        weights = self.operators.compute_attention_weights(self.block.attention, result[1])

        def update_features(x: Tensor) -> Tensor:
            return self._update_features(weights, x, self._filter_and_project(x, None)[0])

        return self._run_last_pass(update_features, x, halo=halo + 1, key=key._replace(call_count=math.inf))

    def _run_last_pass(self, function: Any, x: Tensor, *inputs: Tensor, **overrides: Any) -> Tensor:
        options = {"halo": 1, "channels": self.max_channels, "key": self.key._replace(name="update")}
        return self.executor.map(
            function, x, *inputs, buffer=self.executor.reuse_buffer(x), **options | overrides
        )

    def _attend_in_window(self, project: TileFunction, source: Tensor, halo: int, window: Tile) -> Tensor:
        def project_interior(
            x: Tensor, window_mask: Tensor, tile_mask: Tensor | None
        ) -> tuple[Tensor, Tensor]:
            return project(x, window_mask if tile_mask is None else window_mask & tile_mask)

        attention, with_halo = self.block.attention, window.add_halo(halo)
        interior = window.relative_to(with_halo)
        x = with_halo.crop(source).contiguous(memory_format=torch.channels_last)
        values, statistics = self.executor.map_reduce(project_interior, x, interior.build_mask(x), halo=halo)
        weights = self.operators.compute_attention_weights(attention, statistics)
        attend = partial(self.operators.apply_attention_weights, attention, weights=weights)
        return interior.crop(self.executor.map(attend, values, halo=0))

    def _add_and_filter(self, x: Tensor, residual: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return `x + residual` and the attention's input. Custom modules get full-precision inputs."""
        norm, edge_filter = self.block.attention_norm, self.block.edge_filter
        if self.has_optimized_filter and self.has_optimized_attention:
            x, normalized = self.operators.add_and_normalize(norm, x, residual)
            return x, self.operators.filter_edges(edge_filter, normalized)
        x = x if residual is None else x + residual
        if self.has_optimized_filter:
            return x, self.operators.filter_edges(edge_filter, norm(x)).to(x.dtype)
        return x, call_component(edge_filter, norm(x))

    def _filter_features(self, x: Tensor) -> Tensor:
        return self._add_and_filter(x, None)[1]

    def _filter_and_project(self, x: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        return self.operators.project_attention(self.block.attention, self._filter_features(x), mask)

    def _update_features(self, weights: Tensor, x: Tensor, values: Tensor) -> Tensor:
        return self._add_feed_forward(
            x, self.operators.apply_attention_weights(self.block.attention, values, weights)
        )

    def _add_feed_forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        x, normalized = self.operators.add_and_normalize(self.block.feed_forward_norm, x, residual)
        return x + self.operators.apply_feed_forward(self.block.feed_forward, normalized)
