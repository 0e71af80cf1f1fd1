"""Calls custom components, and validates the `halo` that allows one to run in tiles."""

import operator
import warnings
from collections.abc import Callable, Sequence
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from ..precision import disable_autocast, disable_tf32
from .tiles import Tile

_TEST_TILE_SIZE = 8
_BUILD_TEST_SIZE = 128
_results: WeakKeyDictionary[nn.Module, dict[torch.Size, bool]] = WeakKeyDictionary()


def call_component(
    component: nn.Module, *inputs: Tensor, call: Callable[..., Tensor] = operator.call
) -> Tensor:
    """Reject an output shape that would broadcast silently, or fail far from its cause."""
    output = call(component, *inputs)
    if output.shape != inputs[0].shape:
        raise ValueError(
            f"{type(component).__name__} must return its input's shape {tuple(inputs[0].shape)}, "
            f"not {tuple(output.shape)}"
        )
    return output


def call_on_copies(component: nn.Module, *windows: Tensor) -> Tensor:
    """A component may work in place, and windows overlap."""
    return call_component(component, *(x.clone(memory_format=torch.channels_last) for x in windows))


def get_validated_halo(component: nn.Module, *inputs: Tensor) -> int | None:
    """Return the component's halo, or None if it must process these inputs whole.

    The receptive field can depend on the image size, so each size is validated once. In training mode, batch
    norm and dropout depend on the whole image.
    """
    halo, size = getattr(component, "halo", None), inputs[0].shape[2:]
    if halo is None or component.training:
        return None
    results = _results.setdefault(component, {})
    if size not in results:
        results[size] = _is_within_halo(component, halo, inputs)
        if not results[size]:
            warnings.warn(
                f"{type(component).__name__}: the receptive-field radius exceeds halo={halo}; "
                "tiling is disabled for this module",
                stacklevel=2,
            )
    return halo if results[size] else None


@torch.no_grad()
def validate_halo(build: Callable[[], nn.Module], channel_counts: Sequence[int], description: str) -> None:
    """Raise ValueError for an incorrect halo when the network is built, before any training."""
    with torch.device("cpu"), torch.random.fork_rng(devices=[]):
        component = build().eval()
        if (halo := getattr(component, "halo", None)) is None:
            return
        if type(halo) is not int or halo < 0:
            raise ValueError(f"{description} must have an integer of at least 0 as its halo, not {halo!r}")
        torch.default_generator.manual_seed(0)
        for parameter in component.parameters():  # A zero-initialized layer would hide its receptive field.
            parameter.add_(torch.randn_like(parameter) / 10)
        inputs = [torch.empty(1, count, _BUILD_TEST_SIZE, _BUILD_TEST_SIZE) for count in channel_counts]
        try:
            is_valid = _is_within_halo(component, halo, inputs)
        except RuntimeError:  # It may run only on a GPU. `get_validated_halo` checks it there.
            return
    if not is_valid:
        raise ValueError(
            f"{description} has halo = {halo}, but its output depends on pixels further away, or on their "
            "position. Raise its halo, or remove it so that the component gets the whole image"
        )


def _is_within_halo(component: nn.Module, halo: int, inputs: Sequence[Tensor]) -> bool:
    """Compare tiles with the full output, on one band of noise as wide as the image and one as tall."""
    first, thickness = inputs[0], 2 * halo + _TEST_TILE_SIZE + 2
    height, width = first.shape[2:]
    dtype = next((p.dtype for p in component.parameters()), first.dtype)
    generator = torch.Generator().manual_seed(0)
    for size in (min(thickness, height), width), (height, min(thickness, width)):
        band = [torch.randn(1, x.shape[1], *size, generator=generator).to(x.device, dtype) for x in inputs]
        with disable_autocast(first), disable_tf32():
            expected = call_on_copies(component, *band)
            tolerance = torch.finfo(dtype).eps ** (2 / 3) * expected.abs().max()
            # Both corners, and a window that starts at pixel 1, which is off the grid of any stride.
            for start in 0, halo + 1, max(size):
                starts = (max(min(start, length - _TEST_TILE_SIZE), 0) for length in size)
                tile = Tile(*(slice(index, index + _TEST_TILE_SIZE) for index in starts))
                window = tile.add_halo(halo)
                actual = tile.relative_to(window).crop(call_on_copies(component, *map(window.crop, band)))
                if (actual - tile.crop(expected)).abs().max() > tolerance:
                    return False
    return True
