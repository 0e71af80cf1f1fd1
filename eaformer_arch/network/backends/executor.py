"""Runs local functions in tiles for one call of the network, and tracks which tensors it may overwrite."""

from collections.abc import Callable, Container
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import torch
from torch import Tensor, nn

from .buffers import OutputBuffer
from .halo import call_component, call_on_copies, get_validated_halo
from .settings import Settings
from .tiles import Tile, TileFunction, choose_tile_size, plan_tiles, run_tiles


class KernelKey(NamedTuple):
    """Marks a pass that consists of built-in layers only, which a compiler may fuse into one kernel."""

    name: str
    channels: int
    call_count: float = 1
    """The expected number of such passes in this call."""


class TileExecutor:
    """With gradients, every function runs on the whole image. A subclass may override `run_fused`."""

    can_fuse = False

    def __init__(self, settings: Settings, tile_elements: int, unmodified: Container[nn.Module] = ()) -> None:
        self._unmodified = unmodified
        self.settings = settings
        self.tile_elements = tile_elements
        self.low_memory = False
        """Whether to recompute some features instead of storing them."""
        self._writable: WeakValueDictionary[int, Tensor] = WeakValueDictionary()

    def run_fused(
        self, key: KernelKey, function: TileFunction, inputs: tuple[Tensor, ...], buffer: OutputBuffer
    ) -> tuple[Any, Any] | None:
        """Return `function(*inputs, None)` as computed by one fused kernel, or None to run it in tiles."""
        return None

    def plan_tiles(self, x: Tensor, channels: int | None = None) -> list[Tile]:
        """`channels` is the widest intermediate result for each pixel of `x`, if wider than `x`."""
        if torch.is_grad_enabled():
            return []
        pixel_count = self.tile_elements // (len(x) * (channels or x.shape[1]) or 1)
        return plan_tiles(x, self.settings.tile_size or choose_tile_size(x.shape[2], x.shape[3], pixel_count))

    def map_reduce(
        self,
        function: TileFunction,
        *inputs: Tensor,
        halo: int,
        channels: int | None = None,
        buffer: OutputBuffer | None = None,
        key: KernelKey | None = None,
    ) -> tuple[Tensor, Any]:
        """Return the output and the statistics of `function`, whose receptive-field radius is `halo`."""
        buffer = buffer or self.create_buffer()
        if not (key and (result := self.run_fused(key, function, inputs, buffer))):
            if not (tiles := self.plan_tiles(inputs[0], channels)):
                return function(*inputs, None)
            result = run_tiles(function, inputs, tiles, halo, buffer)
        return self.mark_writable(result[0]), result[1]

    def map(self, function: Callable[..., Tensor], *inputs: Tensor, **options: Any) -> Tensor:
        """`map_reduce` for a function that takes no mask and has no statistics."""
        return self.map_reduce(lambda *arguments: (function(*arguments[:-1]), None), *inputs, **options)[0]

    def get_halo(self, component: nn.Module, *inputs: Tensor) -> int | None:
        """Return the halo with which a custom component can run in tiles, or None."""
        needs_halo = component in self._unmodified and self.plan_tiles(inputs[0])
        return get_validated_halo(component, *inputs) if needs_halo else None

    def run_component(self, component: nn.Module, *inputs: Tensor) -> Tensor:
        if (halo := self.get_halo(component, *inputs)) is None:
            self.mark_shared(*inputs)
            return call_component(component, *inputs)
        return self.map(partial(call_on_copies, component), *inputs, halo=halo)

    def create_buffer(self, *consumed: Tensor) -> OutputBuffer:
        """Return a new buffer. The `consumed` inputs are not needed after the pass that fills it."""
        return OutputBuffer(consumed=list(filter(self._is_writable, consumed)), trim_heap=self.low_memory)

    def reuse_buffer(self, x: Tensor) -> OutputBuffer:
        """Return a buffer that overwrites `x`, unless code outside the backend may hold `x`."""
        return OutputBuffer(x) if self._is_writable(x) else self.create_buffer()

    def mark_writable(self, x: Tensor) -> Tensor:
        """Allow later passes to overwrite `x`, which the backend has just computed."""
        self._writable[id(x)] = x
        return x

    def mark_shared(self, *tensors: Tensor) -> None:
        """Never overwrite these tensors: a hook or a custom module is about to receive them."""
        for x in tensors:
            self._writable.pop(id(x), None)

    def _is_writable(self, x: Tensor) -> bool:
        return id(x) in self._writable
