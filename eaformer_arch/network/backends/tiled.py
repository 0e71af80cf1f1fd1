"""The default backend. It runs unmodified modules through operators, and without gradients in tiles."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from .. import model
from ..model import AFNM, BDCA, Block, ChannelAttention
from . import blocks
from .buffers import keep_temporaries_in_heap
from .eager import CallContext, EagerBackend
from .executor import KernelKey, TileExecutor
from .navigator import run_afnm
from .operators import TorchOperators
from .signatures import find_unmodified, is_marked_custom

OPTIMIZED_TYPES = {*blocks.EDGE_FILTER_HALOS, ChannelAttention, BDCA, AFNM}
# Memory peaks at the end of the last skip join, whose inputs are released by whole rows of tiles. In
# low-memory mode its tiles are this many times smaller.
_LAST_JOIN_TILE_DIVISOR = 4


class TiledBackend(EagerBackend):
    def __init__(
        self,
        context: CallContext,
        operators_class: type[TorchOperators] = TorchOperators,
        executor_class: type[TileExecutor] = TileExecutor,
    ) -> None:
        super().__init__(context)
        net: Any = context.net
        self.dim = net.config["dim"]
        is_subtree_unmodified = find_unmodified(net, context.signature)
        self.unmodified = {module for module, is_unmodified in is_subtree_unmodified.items() if is_unmodified}
        optimized_blocks: list[Any] = list(filter(self._can_optimize_block, is_subtree_unmodified))
        components = [*net.navigators, *(m for b in optimized_blocks for m in (b.edge_filter, b.attention))]
        self.optimized_components = dict.fromkeys(filter(self._can_optimize_component, components))
        self.has_only_built_in_modules = self._are_unmodified(net.children()) and all(
            component in self.optimized_components for component in components
        )

        feed_forwards = [block.feed_forward for block in optimized_blocks]
        self.operators = operators_class([*self.optimized_components, *feed_forwards])
        tile_elements = self.operators.get_tile_elements(context.image.device)
        self.executor = executor_class(context.settings, tile_elements, self.unmodified)
        self.runners = {
            block: blocks.BlockRunner(block, self.optimized_components, self.operators, self.executor)
            for block in optimized_blocks
        }

    def run_network(self, forward: Callable[[Tensor, model.Backend], Tensor], image: Tensor) -> Tensor:
        if torch.is_grad_enabled():
            return forward(image, self)
        keep_temporaries_in_heap()
        if not self.has_only_built_in_modules:  # A custom module may work in place, or across the batch.
            batches: Sequence[Tensor] = [image.clone()]
        else:
            batches = image.split(1) if self.executor.plan_tiles(image, self.dim) else [image]
        max_element_count = batches[0][:, 0].numel() * 2 * self.dim
        self.executor.low_memory = image.is_cpu and max_element_count > blocks.MAX_STORED_ELEMENTS
        block_counts = Counter(runner.key for runner in self.runners.values())
        for runner in self.runners.values():
            runner.key = runner.key._replace(call_count=block_counts[runner.key] * len(batches))
        outputs = [forward(batch, self) for batch in batches]
        return torch.cat(outputs) if len(outputs) > 1 else outputs[0]

    def run_blocks(self, stage: Iterable[nn.Module], x: Tensor) -> Tensor:
        executor, windows = self.executor, self.plan_windows(x)
        value_buffer = executor.create_buffer()
        residual = None  # The features are `x + residual`. The next normalization may fuse that addition.
        for block in stage:
            runner = self.runners.get(block)
            if runner and not (windows or executor.can_fuse or executor.plan_tiles(x, runner.max_channels)):
                x, residual = self.call_module(runner.run_single_pass, x, residual)
            else:
                x = x if residual is None else x + residual
                residual = None
                if not runner or (
                    windows and (torch.is_grad_enabled() or not runner.has_optimized_attention)
                ):
                    x = self.call_block(block, x)
                else:
                    x = runner.run_in_tiles(x, value_buffer, windows)
            self.report_progress()
        return x if residual is None else x + residual

    def call_block(self, block: nn.Module, x: Tensor) -> Tensor:
        self.executor.mark_shared(x)
        return super().call_block(block, x)

    def run_navigator(self, navigator: Any, x: Tensor, image: Tensor) -> Tensor:
        if navigator in self.optimized_components:
            return self.call_module(partial(run_afnm, self.executor, self.operators, navigator), x, image)
        if torch.is_grad_enabled():
            return super().run_navigator(navigator, x, image)
        return self.executor.run_component(navigator, x, image)

    def run_local(self, function: Callable[..., Tensor], layers: Sequence[Any], *inputs: Tensor) -> Tensor:
        run_function, executor, x = partial(super().run_local, function, layers), self.executor, inputs[0]
        if torch.is_grad_enabled() or not self._are_unmodified(layers):
            executor.mark_shared(*inputs)
            return run_function(*inputs)
        if function is model.embed_image:
            return executor.map(run_function, x, halo=1, channels=max(x.shape[1], self.dim))
        if function is model.downsample_features:  # The tiles lie on the grid of the output.
            grid = x[:, :1, ::2, ::2]
            return executor.map(
                lambda _, window: run_function(window), grid, x, halo=1, channels=4 * x.shape[1]
            )
        buffer = executor.create_buffer(*inputs)
        if function is model.join_skip:
            is_memory_peak = executor.low_memory and x.shape[1] == 2 * self.dim
            channels = 2 * x.shape[1] * (_LAST_JOIN_TILE_DIVISOR if is_memory_peak else 1)
            return executor.map(run_function, *inputs, halo=1, channels=channels, buffer=buffer)
        return executor.map(run_function, *inputs, halo=2, buffer=buffer, key=KernelKey("output", x.shape[1]))

    def _are_unmodified(self, modules: Iterable[nn.Module | None]) -> bool:
        return all(module is None or module in self.unmodified for module in modules)

    def _can_optimize_block(self, module: Any) -> bool:
        """Its edge filter and attention may be custom or modified."""
        return type(module) is Block and self._are_unmodified(
            [module.attention_norm, module.feed_forward_norm, module.feed_forward]
        )

    def _can_optimize_component(self, module: nn.Module) -> bool:
        return type(module) in OPTIMIZED_TYPES and module in self.unmodified and not is_marked_custom(module)
