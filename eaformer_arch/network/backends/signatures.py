"""Finds the modules that are still as they were built. A backend may optimize only those."""

from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.nn.modules import module as torch_modules

from .. import model
from ..ecb import ECB

_BASE_ATTRIBUTES = frozenset(vars(nn.Module()))
_HOOK_ATTRIBUTES = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"


class Signature(NamedTuple):
    """A module's structure, without the values of its tensors."""

    state: tuple[Any, ...]
    children: dict[str, "Signature | None"]


def _get_methods(cls: type) -> list[Any]:
    return [value for value in vars(cls).values() if callable(value)]


_MODEL_CLASSES = [cls for cls in vars(model).values() if isinstance(cls, type) and issubclass(cls, nn.Module)]
_ORIGINAL_METHODS = {cls: _get_methods(cls) for cls in (*_MODEL_CLASSES, ECB, nn.Conv2d, nn.Identity)}


def record_signature(module: nn.Module) -> Signature:
    children = {
        name: None if child is None else record_signature(child) for name, child in module._modules.items()
    }
    return Signature(_get_state(module), children)


def find_unmodified(root: nn.Module, signature: Signature) -> dict[nn.Module, bool]:
    """Map each module that matches its own signature to whether all of its descendants match theirs.

    A module matches if its type, attributes and parameter shapes are unchanged, its methods are not patched
    and it has no hook.
    """
    unmodified: dict[nn.Module, bool] = {}
    if has_global_hooks():
        return unmodified
    patched_classes = {cls for cls, methods in _ORIGINAL_METHODS.items() if _get_methods(cls) != methods}
    mismatched = []

    def visit(module: nn.Module | None, expected: Signature | None) -> bool:
        if module is None:
            return expected is None
        if expected is None:
            mismatched.append(module)
            return False
        child_results = [visit(child, expected.children.get(name)) for name, child in module._modules.items()]
        if type(module) in patched_classes or has_hooks(module) or not _has_state(module, expected.state):
            mismatched.append(module)
            return False
        unmodified[module] = all(child_results)
        return unmodified[module]

    visit(root, signature)
    for module in mismatched:  # A shared module can match in one position and not in another.
        unmodified.pop(module, None)
    return unmodified


def mark_custom(module: nn.Module) -> None:
    """Mark a module that user code built. It may have a built-in type, and yet be modified from the start."""
    vars(module)["_is_custom"] = True


def is_marked_custom(module: nn.Module) -> bool:
    return "_is_custom" in vars(module)


def has_hooks(module: nn.Module) -> bool:
    return any(getattr(module, name) for name in _HOOK_ATTRIBUTES)


def has_global_hooks() -> bool:
    return any(getattr(torch_modules, f"_global{name}") for name in _HOOK_ATTRIBUTES)


def _get_state(module: nn.Module) -> tuple[Any, ...]:
    attributes = vars(module)
    return (
        type(module),
        {name: attributes[name] for name in attributes.keys() - _BASE_ATTRIBUTES},
        {name: _describe_parameter(parameter) for name, parameter in module._parameters.items()},
        list(module._modules),
    )


def _describe_parameter(parameter: Tensor | None) -> object:
    """A tensor subclass, such as a quantized or sharded weight, has its own operators."""
    if parameter is None:
        return None
    return tuple(parameter.size()), type(parameter).__name__ in ("Parameter", "Tensor", "FakeTensor")


def _has_state(module: nn.Module, state: tuple[Any, ...]) -> bool:
    try:
        return _get_state(module) == state
    except (RuntimeError, ValueError):  # A reassigned tensor or array attribute has no single truth value.
        return False
