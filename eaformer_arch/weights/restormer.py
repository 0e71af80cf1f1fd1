"""Converts a Restormer state dict to that of an EAFormer with the same output."""

import re

import torch

from ..network import BDCA, DMFEF, EAFormer
from .shapes import State, infer_config

RESTORMER_LICENSE = "See https://github.com/swz30/Restormer/blob/main/LICENSE.md"

_LAYERS = {
    "patch_embed.proj": "stem",
    "down1_2.body.0": "downsamplers.0",
    "down2_3.body.0": "downsamplers.1",
    "down3_4.body.0": "downsamplers.2",
    "up2_1.body.0": "upsamplers.0",
    "up3_2.body.0": "upsamplers.1",
    "up4_3.body.0": "upsamplers.2",
    "reduce_chan_level2": "joins.1",
    "reduce_chan_level3": "joins.2",
    "skip_conv": "stem_skip",
    "output": "output",
}
_STAGES = {
    **{
        f"{path_name}_level{level + 1}": f"{path_name}s.{level}"
        for path_name in ("encoder", "decoder")
        for level in range(3)
    },
    "latent": "bottleneck",
    "refinement": "refinement",
}
# Where Restormer chunks a layer's output, each chunk is a separate layer here.
_BLOCK_LAYERS = {
    "norm1.body": ["attention_norm"],
    "attn": ["attention.{stream}"],
    "attn.qkv": [f"attention.{{stream}}.{projection}.pointwise" for projection in ("query", "key", "value")],
    "attn.qkv_dwconv": [
        f"attention.{{stream}}.{projection}.depthwise" for projection in ("query", "key", "value")
    ],
    "attn.project_out": ["attention.output"],
    "norm2.body": ["feed_forward_norm"],
    "ffn.project_in": ["feed_forward.gate.pointwise", "feed_forward.value.pointwise"],
    "ffn.dwconv": ["feed_forward.gate.depthwise", "feed_forward.value.depthwise"],
    "ffn.project_out": ["feed_forward.output"],
}
_ADDED_MODULES = (".edge_filter.", "navigators.", ".attention.first_input.", ".attention.second")


def is_restormer(state: State) -> bool:
    return "patch_embed.proj.weight" in state and "down1_2.body.0.weight" in state


def convert_restormer(restormer: State) -> State:
    """Initialize the added modules to have no effect, but so that each parameter gets a gradient."""
    shared = _rename_keys(restormer)
    config = infer_config(shared)
    config.update(use_dmfef=True, use_bdca=True, use_afnm=True)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        net = EAFormer(**config).requires_grad_(False)
    for module in net.modules():
        if isinstance(module, DMFEF):
            module.alpha.zero_()
            module.beta[0], module.beta[1:] = 1, 0
        elif isinstance(module, BDCA):
            _zero_second_stream(module)

    state = {name: initial for name, initial in net.state_dict().items() if _is_added(name)} | shared
    for name, initial in net.state_dict().items():
        if ".feed_forward." in name and name in shared:
            # The added hidden channels keep random inputs and get zero outputs.
            if name.endswith("output.weight"):
                initial.zero_()[:, : shared[name].shape[1]] = shared[name]
            else:
                initial[: len(shared[name])] = shared[name]
            state[name] = initial
    return state


def _is_added(name: str) -> bool:
    return any(pattern in name for pattern in _ADDED_MODULES)


def _zero_second_stream(attention: BDCA) -> None:
    """With X₂ = 0 the braid is X₁, and with t₂ = 0 the map is the first stream's."""
    torch.nn.init.dirac_(attention.first_input.weight)
    if attention.first_input.bias is not None:
        attention.first_input.bias.zero_()
    for parameter in (attention.second.temperature, *attention.second.value.depthwise.parameters()):
        parameter.zero_()


def _rename_keys(restormer: State) -> State:
    state = {}
    for name, tensor in restormer.items():
        layer, _, parameter_name = name.rpartition(".")
        block = re.fullmatch(r"(\w+)\.(\d+)\.(.+)", layer)
        if layer in _LAYERS:
            targets = [_LAYERS[layer]]
        elif block and block[1] in _STAGES and block[3] in _BLOCK_LAYERS:
            stream = "first" if block[1] == "latent" else "stream"
            prefix = f"{_STAGES[block[1]]}.{block[2]}"
            targets = [f"{prefix}.{chunk.format(stream=stream)}" for chunk in _BLOCK_LAYERS[block[3]]]
        else:
            raise ValueError(f"{name} belongs to no layer of Restormer")
        for target, chunk in zip(targets, tensor.chunk(len(targets)), strict=True):
            state[f"{target}.{parameter_name}"] = chunk.clone()
    return state
