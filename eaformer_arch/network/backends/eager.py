"""The eager backend, which calls every module as written, on the whole image."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from .. import model
from ..precision import disable_autocast
from .halo import call_component
from .local_attention import localize_block, plan_windows
from .settings import Settings
from .signatures import Signature, has_hooks
from .tiles import Tile


class CallContext(NamedTuple):
    """One call of the network, from which a backend is built."""

    net: nn.Module
    signature: Signature
    image: Tensor
    settings: Settings
    call_with_gradients: Callable[..., Any]
    """Calls a block or a navigator: directly, with checkpointing, or compiled."""


def call_directly(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


def call_with_checkpointing(function: Callable[..., Any], *arguments: Any) -> Any:
    return checkpoint(function, *arguments, use_reentrant=False)


class EagerBackend(model.Backend):
    """Adds checkpointing, local attention, progress reports and shape checks to the model's own backend."""

    def __init__(self, context: CallContext) -> None:
        self.settings = context.settings
        self.call_module = context.call_with_gradients if torch.is_grad_enabled() else call_directly
        self.image_height = context.image.shape[2]

    def run_network(self, forward: Callable[[Tensor, model.Backend], Tensor], image: Tensor) -> Tensor:
        return forward(image.clone(), self)  # A custom layer may work in place.

    def run_stage(self, stage: Any, x: Tensor) -> Tensor:
        x = x.contiguous(memory_format=torch.channels_last)
        is_sequence = type(stage) in (nn.Sequential, nn.ModuleList) and "forward" not in vars(stage)
        return self.run_blocks(stage if is_sequence and not has_hooks(stage) else [stage], x)

    def run_blocks(self, stage: Iterable[nn.Module], x: Tensor) -> Tensor:
        for block in stage:
            x = self.call_block(block, x)
            self.report_progress()
        return x

    def run_navigator(self, navigator: nn.Module, x: Tensor, image: Tensor) -> Tensor:
        return call_component(navigator, x, image, call=self.call_module)

    def run_local(self, function: Callable[..., Tensor], layers: Sequence[Any], *inputs: Tensor) -> Tensor:
        if function not in (model.embed_image, model.reconstruct_image):
            return function(*layers, *inputs)
        with disable_autocast(inputs[-1]):  # Half precision cannot represent all 8-bit levels.
            return function(*layers, *inputs)

    def call_block(self, block: nn.Module, x: Tensor) -> Tensor:
        windows = self.plan_windows(x)
        return self.call_module(localize_block(block, windows) if windows else block, x)

    def plan_windows(self, x: Tensor) -> list[Tile]:
        return plan_windows(x, self.settings.local_window, self.image_height)

    def report_progress(self) -> None:
        if self.settings.on_block:
            self.settings.on_block()
