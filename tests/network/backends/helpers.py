"""Runs one block or one AFNM through a backend, without a whole network."""

import torch
from torch import nn

from eaformer_arch.network.backends.eager import CallContext, call_directly
from eaformer_arch.network.backends.executor import TileExecutor
from eaformer_arch.network.backends.settings import get_settings
from eaformer_arch.network.backends.signatures import record_signature
from eaformer_arch.network.backends.tiled import TiledBackend
from eaformer_arch.network.model import AFNM


@torch.no_grad()
def run_module(module, x, image=None, *, executor_class=TileExecutor, low_memory=False, in_place=False):
    net = nn.ModuleList([module])
    net.config, net.navigators = {"dim": x.shape[1]}, [module] if isinstance(module, AFNM) else []
    context = CallContext(net, record_signature(net), x, get_settings(), call_directly)
    backend = TiledBackend(context, executor_class=executor_class)
    backend.executor.low_memory = low_memory
    x = backend.executor.mark_writable(x) if in_place else x
    return backend.run_navigator(module, x, image) if net.navigators else backend.run_blocks([module], x)
