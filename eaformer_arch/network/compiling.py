"""torch.compile, one block at a time: a few graphs then serve all 44 blocks."""

from collections.abc import Callable
from typing import Any

import torch

# The recipe needs 40: eight module shapes at five patch sizes. Beyond the limit, torch runs eagerly.
MAX_GRAPH_COUNT = 96


def compile_function(function: Callable[..., Any], **settings: Any) -> Callable[..., Any]:
    graph = torch.compile(function, **settings)

    def call_compiled(*arguments: Any) -> Any:
        with (
            torch._dynamo.config.patch(recompile_limit=MAX_GRAPH_COUNT),
            # By default backward is traced under autocast, which rounds the float32 sums' gradients.
            torch._functorch.config.patch(backward_pass_autocast="off"),
        ):
            return graph(*arguments)

    return call_compiled
