"""Selects the backend for one call."""

import os
from collections.abc import Callable

from .eager import CallContext, EagerBackend
from .tiled import TiledBackend

BACKEND_VARIABLE = "EAFORMER_BACKEND"
_BACKEND_NAMES = "auto", "eager", "triton"

# Takes a call and whether Triton was requested explicitly. The package's `acceleration` provides it.
Accelerator = Callable[[CallContext, bool], EagerBackend]
_accelerator: Accelerator | None = None


def set_accelerator(accelerator: Accelerator) -> None:
    """Set it for every network in the process. Networks do not store it, so they copy and pickle as usual."""
    global _accelerator
    _accelerator = accelerator


def get_backend_name() -> str:
    name = os.environ.get(BACKEND_VARIABLE) or "auto"
    if name not in _BACKEND_NAMES:
        raise ValueError(f"{BACKEND_VARIABLE} must be auto, eager or triton, not {name!r}")
    return name


def select_backend(context: CallContext) -> EagerBackend:
    name = get_backend_name()
    if name == "eager":
        return EagerBackend(context)
    if _accelerator:
        return _accelerator(context, name == "triton")
    if name == "triton":
        raise ValueError(
            f"{BACKEND_VARIABLE}=triton needs the network from `from eaformer_arch import EAFormer`"
        )
    return TiledBackend(context)
