"""Validates the arguments of each `type:` section against its signature."""

import inspect
from collections.abc import Iterator, Set
from typing import Any

import torch
from basicsr.models.lr_scheduler import CosineAnnealingRestartLR, MultiStepRestartLR

from ..model.muon import Muon
from .messages import find_typo, format_suggestion, format_unknown_value
from .registries import MODEL, get_registry, is_builtin, is_third_party
from .schema import Component, Loss, Options

OPTIMIZERS = {
    name: member
    for name, member in vars(torch.optim).items()
    if torch.optim.Optimizer in getattr(member, "__mro__", ())[1:]
    and name not in {"LBFGS", "SparseAdam", "Muon"}  # They need a closure, sparse gradients, only matrices.
}
SCHEDULERS = {
    "CosineAnnealingLR": lambda optimizer, T_max=None, eta_min=0, hold=0: None,  # Only its signature.
    "CosineAnnealingRestartLR": CosineAnnealingRestartLR,
    "MultiStepLR": MultiStepRestartLR,
    "MultiStepRestartLR": MultiStepRestartLR,
}
# Arguments that come from the caller, not from the file.
CALLER_ARGUMENTS = {"img", "img2", "params", "parameters", "optimizer", "last_epoch"}


def check_arguments(options: Options) -> Iterator[str]:
    if options.has_third_party_model:
        return  # A third-party model may change the arguments before it builds anything.
    for key_path, component, choices in _iter_components(options):
        if component is None:
            continue
        if component.type not in choices:
            yield f"{key_path}:type: {format_unknown_value(component.type, choices)}"
            continue
        entry, arguments = choices[component.type], component.model_dump(exclude={"type", "better"})
        errors = [
            f"{key_path}:{error}" for error in _check_signature(component.type, entry, arguments.keys())
        ]
        yield from errors
        # These are cheap to build on the meta device, and validate their own arguments.
        is_builtin_loss = (
            isinstance(component, Loss) and not is_third_party(entry) and component.type != "PerceptualLoss"
        )
        if not errors and ((key_path == "network_g" and is_builtin(entry)) or is_builtin_loss):
            try:
                with torch.device("meta"):
                    entry(**arguments)
            except (TypeError, ValueError) as error:
                yield f"{key_path}: {error}"


def _iter_components(options: Options) -> Iterator[tuple[str, Component | None, dict[str, Any]]]:
    """Yield each component's key path, its options, and the types that it may name."""
    yield "network_g", options.network_g, get_registry("arch")
    for key, metric in (options.val.metrics or {}).items():
        yield f"val:metrics:{key}", metric, get_registry("metric")
    train, extra_optimizers = options.train, {"Muon": Muon} if options.model_type == MODEL else {}
    yield "train:pixel_opt", train.pixel_opt, get_registry("loss")
    for index, loss in enumerate(train.losses):
        yield f"train:losses:{index}", loss, get_registry("loss")
    yield "train:perceptual_opt", train.perceptual_opt, get_registry("loss")
    yield "train:optim_g", train.optim_g, OPTIMIZERS | extra_optimizers
    yield "train:scheduler", train.scheduler, SCHEDULERS


def _check_signature(name: str, entry: Any, keys: Set[str]) -> Iterator[str]:
    parameters = inspect.signature(entry).parameters.values()
    named = {p.name: p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
    allowed = named.keys() - CALLER_ARGUMENTS
    # BasicSR's and this package's metrics accept **kwargs but ignore them.
    discards = inspect.isfunction(entry) and not is_third_party(entry)
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters) and not discards
    for key in sorted(keys - allowed):
        if not takes_any or find_typo(key, allowed - keys):
            yield f"{key}: {name} takes no such key; {format_suggestion(key, allowed)}"
    for key in sorted(allowed - keys):
        if named[key].default is inspect.Parameter.empty:
            yield f"{key}: missing"
