"""The network's three replaceable components, by name."""

import inspect
import re
from collections.abc import Callable
from typing import Any, TypeVar

from torch import nn

from .aflb import AFLB
from .backends.halo import validate_halo
from .backends.signatures import mark_custom
from .ecb import ECB
from .model import AFNM, BDCA, DMFEF, ChannelAttention

ComponentClass = TypeVar("ComponentClass", bound=Callable[..., nn.Module])

_classes: dict[str, dict[str, Callable[..., nn.Module]]] = {
    "edge_filter": {"dmfef": DMFEF, "ecb": ECB},
    "bottleneck_attention": {"bdca": BDCA, "channel": ChannelAttention},
    "navigator": {"afnm": AFNM, "aflb": AFLB},
}
_BUILT_IN = {(component_type, cls) for component_type, named in _classes.items() for cls in named.values()}
_validated = set(_BUILT_IN)


class NotImportedError(ValueError):
    """A name refers to a component or subclass that this program has not defined."""


def register_part(slot: str, name: str) -> Callable[[ComponentClass], ComponentClass]:
    """Give a module class a name, under which `EAFormer` and option files can use it as a component.

    The class is built as `Component(dim)`. It also gets `heads`, `bias` and `image_channels` if its
    constructor names them. A call takes N×dim×H×W features and returns that shape; a navigator also gets the
    image, at that size. An attribute `halo` declares the receptive-field radius in pixels. With it the
    component runs in tiles, after the value is validated. Without it the component gets the whole image.

    Args:
        slot: "edge_filter", "bottleneck_attention" or "navigator".
        name: Up to 64 letters, digits, `_` and `-`. Weights record it.

    Returns:
        A class decorator, which returns the class unchanged.

    Raises:
        ValueError: The slot is unknown, or the name is malformed or taken by another class.

    Example:
        >>> from eaformer_arch import EAFormer
        >>> @register_part("edge_filter", "wide")
        ... class Wide(nn.Conv2d):
        ...     halo = 3
        ...
        ...     def __init__(self, dim):
        ...         super().__init__(dim, dim, 7, padding=3, groups=dim)
        >>> EAFormer(dim=8, edge_filter="wide").config["edge_filter"]
        'wide'
    """
    if slot not in _classes:
        raise ValueError(f"slot must be one of {', '.join(_classes)}, not {slot!r}")
    if not isinstance(name, str) or not re.fullmatch(r"[\w-]{1,64}", name):
        raise ValueError(f"name must be up to 64 letters, digits, _ and -, not {name!r}")

    def register_class(cls: ComponentClass) -> ComponentClass:
        # Running a notebook cell again defines a new class with the same qualified name.
        registered_name = _get_qualified_name(_classes[slot].get(name, cls))
        if registered_name != _get_qualified_name(cls):
            raise ValueError(f"the {slot} {name!r} is already {registered_name}")
        _classes[slot][name] = cls
        return cls

    return register_class


def get_component_class(component_type: str, name: str) -> Callable[..., nn.Module]:
    if name not in _classes[component_type]:
        raise NotImportedError(
            f"{component_type} must be one of {', '.join(_classes[component_type])}, not {name!r}. "
            "For a custom component, import the module that registers it (--import my_parts)"
        )
    return _classes[component_type][name]


def build_component(component_type: str, name: str, dim: int, **optional_arguments: Any) -> nn.Module:
    """Pass only those `optional_arguments` that the constructor names."""
    cls = get_component_class(component_type, name)
    parameters = inspect.signature(cls).parameters
    arguments = {key: value for key, value in optional_arguments.items() if key in parameters}
    if (component_type, cls) not in _validated:
        channel_counts = (
            [dim, optional_arguments["image_channels"]] if component_type == "navigator" else [dim]
        )
        validate_halo(lambda: cls(dim, **arguments), channel_counts, f"the {component_type} {name!r}")
        _validated.add((component_type, cls))
    component = cls(dim, **arguments)
    if (component_type, cls) not in _BUILT_IN:
        mark_custom(component)
    return component


def _get_qualified_name(cls: Any) -> str:
    return f"{cls.__module__}.{getattr(cls, '__qualname__', cls)}"
