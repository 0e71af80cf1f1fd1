"""Detects Python code in a training step whose effect a CUDA graph replay would lose."""

import pickle
import random
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count, islice
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules import module as torch_module
from torch.optim import optimizer as torch_optimizer
from torch.utils.hooks import RemovableHandle

# The modules of these packages keep no Python state between calls.
STATELESS_PACKAGES = {
    "builtins",
    "eaformer_arch",
    "spandrel",
    "spandrel_extra_arches",
    "torch",
    "torchvision",
}
MAX_ITEM_COUNT = 1000  # of one container
_MODULE_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_OPTIMIZER_HOOKS = ("_optimizer_step_pre_hooks", "_optimizer_step_post_hooks")
_MODULE_INTERNALS = vars(nn.Module()).keys() - {"training", "_parameters", "_buffers"}
_PICKLED_TYPES = (random.Random, np.random.Generator, np.random.RandomState, np.ndarray, np.generic)


def get_host_random_state() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()))


class SideEffectMonitor:
    """Finds hooks, and takes snapshots of the Python state that custom modules and losses can read."""

    def __init__(self, net: nn.Module, losses: Sequence[Any], optimizer: torch.optim.Optimizer) -> None:
        self._net, self._optimizer = net, optimizer
        self._parameters = list(net.parameters())
        self._modules = list(nn.ModuleList([net, *losses]).modules())[1:]
        custom_modules = [module for module in self._modules if _is_custom(type(module))]
        self._tracked_modules = list(dict.fromkeys([*custom_modules, *losses]))
        self._custom_packages = {
            _get_package(cls) for module in custom_modules for cls in type(module).__mro__ if _is_custom(cls)
        }
        self._checked_hook_id = -1

    def find_hook(self) -> str | None:
        """Describe a hook or a patched `forward`. The search repeats only after a hook registration."""
        if self._checked_hook_id == RemovableHandle.next_id:
            return None
        self._checked_hook_id = RemovableHandle.next_id
        return next(self._describe_hooks(), None)

    def take_snapshot(self) -> list[object]:
        """Snapshots compare equal unless the state has changed. This reads nothing from the device."""
        snapshot: list[object] = [
            self._net.training,
            [parameter.requires_grad for parameter in self._parameters],
        ]
        visited: dict[int, object] = {}
        for group in self._optimizer.param_groups:
            self._visit_values(
                (group[key] for key in group if key not in ("lr", "params")), snapshot, visited
            )
        for module in self._tracked_modules:
            attributes = [value for name, value in vars(module).items() if name not in _MODULE_INTERNALS]
            self._visit_values([type(module), *attributes], snapshot, visited)
        return snapshot

    def _describe_hooks(self) -> Iterator[str]:
        if any(getattr(torch_module, f"_global{name}") for name in _MODULE_HOOKS):
            yield "a global module hook is registered"
        for module in self._modules:
            if any(getattr(module, name) for name in _MODULE_HOOKS) or "forward" in vars(module):
                yield f"a {type(module).__name__} module has a hook or a patched forward"
        if any(tensor._backward_hooks or tensor._post_accumulate_grad_hooks for tensor in self._parameters):
            yield "a parameter has a gradient hook"
        global_hooks = (
            torch_optimizer._global_optimizer_pre_hooks,
            torch_optimizer._global_optimizer_post_hooks,
        )
        if any(global_hooks) or any(getattr(self._optimizer, name) for name in _OPTIMIZER_HOOKS):
            yield "the optimizer has a step hook"

    def _visit_values(
        self, values: Iterable[Any], snapshot: list[object], visited: dict[int, object]
    ) -> None:
        for value in values:
            if value is None or isinstance(value, int | str | bytes):
                snapshot.append(value)
            elif isinstance(value, float | count):
                snapshot.append(repr(value))  # NaN must equal itself.
            elif isinstance(value, Tensor):
                # A replay repeats in-place updates on the training device, but not those on the host.
                is_on_host = value.device != self._parameters[0].device
                snapshot += [_Identity(value), is_on_host and value._version]
            elif isinstance(value, _PICKLED_TYPES):
                snapshot.append(pickle.dumps(value))
            elif isinstance(value, torch.Generator):
                snapshot.append(value.get_state().numpy().tobytes())
            elif id(value) not in visited:
                visited[id(value)] = value
                children = self._list_children(value)
                snapshot.append(_Identity(value) if children is None else len(children))
                self._visit_values(islice(children or (), MAX_ITEM_COUNT), snapshot, visited)

    def _list_children(self, value: Any) -> Any:
        """The sized collection of values that `value` refers to, or None if it is opaque."""
        if isinstance(value, Mapping):
            return value.values()
        if isinstance(value, list | tuple | set | deque):
            return value
        if isinstance(value, SimpleNamespace):
            return vars(value).values()
        if isinstance(value, staticmethod | classmethod):
            return [value.__func__]
        definition = value if isinstance(value, type | FunctionType) else type(value)
        if _get_package(definition) not in self._custom_packages or isinstance(value, nn.Module):
            return None
        if isinstance(value, FunctionType):
            return _list_function_variables(value)
        return [*getattr(value, "__dict__", {}).values(), *getattr(value, "__bases__", [definition])]


class _Identity:
    """Compares by identity. The reference keeps the object's address from being reused."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value


def _list_function_variables(function: FunctionType) -> list[object]:
    """Its default arguments, its closure's variables and the global variables that its code names."""
    codes = [function.__code__]
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    variables = [function.__globals__.get(name) for code in codes for name in code.co_names]
    for cell in function.__closure__ or ():
        try:
            variables.append(cell.cell_contents)
        except ValueError:  # The variable is unassigned.
            variables.append(None)
    return [function.__defaults__, *variables]


def _get_package(definition: Any) -> str:
    return str(definition.__module__).partition(".")[0]


def _is_custom(cls: type) -> bool:
    return _get_package(cls) not in STATELESS_PACKAGES
