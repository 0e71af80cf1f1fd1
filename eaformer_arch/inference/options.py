"""Test-time options: self-ensemble, local attention, the coarse pass and blended tiles."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from itertools import product
from typing import Literal

from torch import Tensor

from ..errors import InputError
from ..network.backends.local_attention import MIN_WINDOW_SIZE, local_attention
from ..network.backends.workload import expect_calls
from .blending import MIN_TILE_SIZE

CoarsePassMode = Literal["auto", "off"]
Augmentations = Collection[str] | None
"""A subset of `hflip`, `vflip` and `transpose`, or None for weights that do not record theirs."""


def list_orientations(augmentations: Augmentations) -> list[tuple[bool, tuple[int, ...]]]:
    """Return (is_transposed, flipped_axes) for every composition of `augmentations`, identity first."""
    names = {"hflip", "vflip", "transpose"} if augmentations is None else set(augmentations)
    axes = {axis for axis, name in ((2, "vflip"), (3, "hflip")) if name in names}
    if axes and "transpose" in names:  # Transposing exchanges the two flips.
        axes = {2, 3}
    flips = [flip for flip in ((), (2,), (3,), (2, 3)) if axes.issuperset(flip)]
    return list(product((False, True) if "transpose" in names else (False,), flips))


@dataclass(frozen=True)
class InferenceOptions:
    ensemble: bool = False
    local_window: int | None = None
    coarse_pass: CoarsePassMode = "auto"
    blend_tiles: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.ensemble, bool):
            raise InputError(f"ensemble must be true or false, not {self.ensemble!r}")
        if self.coarse_pass not in ("auto", "off"):
            raise InputError(f"coarse_pass must be 'auto' or 'off', not {self.coarse_pass!r}")
        for name, size, min_size in (
            ("the local window", self.local_window, MIN_WINDOW_SIZE),
            ("blend_tiles", self.blend_tiles, MIN_TILE_SIZE),
        ):
            if size is not None and (type(size) is not int or size < min_size):
                raise InputError(f"{name} must be an integer of at least {min_size}, not {size!r}")

    @property
    def labels(self) -> list[str]:
        """The labels with which results and scores report these options."""
        is_enabled = {
            "self-ensemble": self.ensemble,
            f"local attention {self.local_window}": self.local_window,
            "coarse pass off": self.coarse_pass == "off",
            f"blended tiles {self.blend_tiles}": self.blend_tiles,
        }
        return [label for label in is_enabled if is_enabled[label]]

    def count_passes(self, augmentations: Augmentations) -> int:
        return len(list_orientations(augmentations)) if self.ensemble else 1

    def run_network(
        self, network: Callable[[Tensor], Tensor], image: Tensor, augmentations: Augmentations = None
    ) -> Tensor:
        """`network(image)` for N×C×H×W. The ensemble holds one orientation at a time, beside the sum."""
        with local_attention(self.local_window):
            if not self.ensemble:
                return network(image)
            orientations = list_orientations(augmentations)
            with expect_calls(len(orientations)):
                total = network(image).float().clone()
            for transposed, axes in orientations[1:]:
                flipped = image.flip(axes)
                total += (network(flipped.mT).mT if transposed else network(flipped)).flip(axes)
        return total.div_(len(orientations))


DEFAULT_OPTIONS = InferenceOptions()
