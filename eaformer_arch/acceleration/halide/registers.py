"""How loops over channels and pixels are cut to fit the processor's vector registers."""

import math
from typing import Any, NamedTuple

import halide as hl

c, x, y, panel, lane, group, pixel = map(hl.Var, ("c", "x", "y", "panel", "lane", "group", "pixel"))


class RegisterTile(NamedTuple):
    """The accumulators that a matmul holds in registers at once."""

    channels: int
    pixels: int


class Registers:
    def __init__(self, target: hl.Target) -> None:
        self.lanes = target.natural_vector_size(hl.Float(32))
        # Three quarters of them are accumulators. Only x86 before AVX-512 has 16, not 32.
        self.accumulator_count = 12 if target.arch == hl.TargetArch.X86 and self.lanes < 16 else 24

    def get_lane_count(self, width: int) -> int:
        """Return the largest lane count that divides `width`."""
        return math.gcd(width, self.lanes)

    def get_tile(self, width: int) -> RegisterTile:
        vector = self.get_lane_count(width)
        counts = (3, 4, 2, 1) if self.accumulator_count > 12 else (2, 3, 1)
        count = next(count for count in counts if width % (count * vector) == 0)
        return RegisterTile(count * vector, min(self.accumulator_count // count, 12))

    def vectorize_fully(self, stage: Any, axis: hl.Var, width: int) -> Any:
        """Work on all `width` channels along `axis` without a loop."""
        return stage.vectorize(axis, self.get_lane_count(width)).unroll(axis)


def fix_shape(buffer: Any, *extents: int) -> Any:
    """Promise that the first axes are dense and have these lengths."""
    stride = 1
    for axis, extent in enumerate(extents):
        buffer.dim(axis).set_bounds(0, extent).set_stride(stride)
        stride *= extent
    return buffer
