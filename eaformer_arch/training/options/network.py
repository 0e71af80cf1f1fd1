"""Completes `network_g` from the weights that a run starts from, or tests."""

import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from ...errors import WeightsError
from ...network import EAFormer
from ...weights.files import read_tensors, read_weights
from ..baselines import Baseline
from .registries import NETWORK_ARGUMENTS, get_registry
from .schema import Network, Options

_SHAPE_ARGUMENTS = {"dim", "num_blocks", "width", "enc_blk_nums"}


def resolve_network(options: Options, checkpoint: Path | None = None) -> Iterator[str]:
    """Fill in `network_g` and report conflicts. A `checkpoint` to resume from replaces the starting weights.

    With `strict_load_g: false` nothing conflicts, and a `network_g` that states a shape is left unchanged.
    """
    network, paths = options.network_g, options.path
    source, param_key = (
        (str(checkpoint), "params") if checkpoint else (paths.pretrain_network_g, paths.param_key_g)
    )
    if not network or not source:
        return
    network_class = get_registry("arch")[network.type]
    arguments_in_file = network.model_dump(exclude={"type"})
    is_strict = bool(checkpoint) or paths.strict_load_g is not False
    if not is_strict and arguments_in_file.keys() & _SHAPE_ARGUMENTS:
        return
    stored = read_stored_arguments(network_class, source, param_key, is_strict)
    differing = [key for key in stored if arguments_in_file.get(key, stored[key]) != stored[key]]
    # Different numbers can give equal tensors: widths are rounded, and a level may have no blocks. A
    # subclass's argument may change the output without changing any tensor.
    if (
        is_strict
        and differing
        and (
            any(isinstance(stored[key], str) or key not in NETWORK_ARGUMENTS for key in differing)
            or _get_state_shapes(network_class, stored | {key: arguments_in_file[key] for key in differing})
            != _get_state_shapes(network_class, stored)
        )
    ):
        for key in differing:
            yield f"network_g:{key}: is {arguments_in_file[key]}, but {source} has {stored[key]}; remove it"
    defaults = {
        key: parameter.default for key, parameter in inspect.signature(network_class).parameters.items()
    }
    for key in stored:
        default = defaults.get(key, inspect.Parameter.empty)  # A subclass may take **kwargs.
        if key not in arguments_in_file and stored[key] != (
            list(default) if isinstance(default, tuple) else default
        ):
            arguments_in_file[key] = stored[key]
    options.network_g = Network(type=network.type, **arguments_in_file)


def read_stored_arguments(
    network_class: Any, source: str, key: str | None, is_strict: bool = True
) -> dict[str, Any]:
    """Return the arguments that the weights imply. Empty for a third-party network or an invalid file."""
    try:
        if isinstance(network_class, type) and issubclass(network_class, EAFormer):
            weights = read_weights(source, key)
            if weights.network_class is network_class:
                return dict(weights.config)
            return {} if is_strict else _filter_accepted_arguments(network_class, weights.config)
        if isinstance(network_class, Baseline):
            return network_class.infer_arguments(read_tensors(Path(source).expanduser(), key)[1])
    except (WeightsError, OSError, KeyError, RuntimeError):
        pass
    return {}


def _filter_accepted_arguments(network_class: type, arguments: dict[str, Any]) -> dict[str, Any]:
    """Return those of EAFormer's arguments that another EAFormer class names, or takes as `**kwargs`."""
    parameters = inspect.signature(network_class).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    accepted = {name for name in NETWORK_ARGUMENTS if takes_any or name in parameters}
    return {name: value for name, value in arguments.items() if name in accepted}


def _get_state_shapes(network_class: Any, arguments: dict[str, Any]) -> dict[str, torch.Size]:
    try:
        with torch.device("meta"):
            return {name: tensor.shape for name, tensor in network_class(**arguments).state_dict().items()}
    except ValueError:
        return {}
