"""Recovers a network's arguments from the names and shapes of its tensors."""

from typing import Any

import torch
from torch import Tensor

from ..network import EAFormer
from ..network.config import COMPONENT_TYPES

State = dict[str, Tensor]

_STAGES = ("encoders.0", "encoders.1", "encoders.2", "bottleneck")
_PAPER_EXPANSION = 2.66


def infer_config(state: State) -> dict[str, Any]:
    """Raises KeyError, IndexError or ValueError if the tensors describe no EAFormer."""

    def has_key(substring: str) -> bool:
        return any(substring in name for name in state)

    def count_blocks(stage: str) -> int:
        return sum(name.startswith(stage) and name.endswith("attention_norm.weight") for name in state)

    def count_heads(level: int) -> int:
        stages = _STAGES[level], f"navigators.{level - 1}" if level else "refinement"
        names = (name for name in state if name.startswith(stages) and name.endswith("temperature"))
        return next((state[name].shape[0] for name in names), 1)

    # A non-default component stores its name as a key, as in `edge_filter=ecb`.
    component_names = dict(name.split("=", 1) for name in state if "=" in name)
    dim, inp_channels = state["stem.weight"].shape[:2]
    return {
        "inp_channels": inp_channels,
        "out_channels": state["output.weight"].shape[0],
        "dim": dim,
        "num_blocks": [count_blocks(stage) for stage in _STAGES],
        "num_refinement_blocks": count_blocks("refinement"),
        "heads": [count_heads(level) for level in range(len(_STAGES))],
        "ffn_expansion_factor": _infer_expansion_factor(state),
        "bias": "output.bias" in state,
        "LayerNorm_type": "WithBias" if has_key("attention_norm.bias") else "BiasFree",
        "dual_pixel_task": has_key("stem_skip"),
        "use_dmfef": has_key("edge_filter"),
        "use_bdca": has_key("attention.second") or "bottleneck_attention" in component_names,
        "use_afnm": has_key("navigators") or "navigator" in component_names,
    } | {
        component_type: component_names.get(component_type, default)
        for component_type, (_, default, _) in COMPONENT_TYPES.items()
    }


def check_state_shapes(
    state: State, config: dict[str, Any], network_class: type[EAFormer] = EAFormer
) -> None:
    """Raise ValueError unless `state` has exactly the tensors of `network_class(**config)`."""
    with torch.device("meta"):
        expected = network_class(**config).state_dict()
    for name, tensor in expected.items():
        if name not in state:
            raise ValueError(f"{name} is missing")
        if state[name].shape != tensor.shape:
            raise ValueError(f"{name} has shape {list(state[name].shape)}, not {list(tensor.shape)}")
    if unknown := state.keys() - expected.keys():
        raise ValueError(f"{min(unknown)} belongs to no layer")


def _infer_expansion_factor(state: State) -> float:
    """Hidden widths are rounded, so a range of factors fits. Prefer the paper's, then the fewest digits."""
    low, high = 0.0, float("inf")
    for name, tensor in state.items():
        if name.endswith("feed_forward.output.weight"):
            width, hidden = tensor.shape[:2]
            rounded = hidden + -hidden % 8
            low, high = max(low, (rounded - 7) / width), min(high, (rounded + 1) / width)
    for factor in (_PAPER_EXPANSION, *(round((low + high) / 2, digits) for digits in range(9))):
        if low <= factor < high:
            return factor
    raise ValueError("no single ffn_expansion_factor gives its feed-forward widths")
