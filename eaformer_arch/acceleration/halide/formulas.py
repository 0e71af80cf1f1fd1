"""What each step of a graph that works value by value computes, in Halide."""

import operator
from collections.abc import Callable

import halide as hl

# Abramowitz and Stegun, 7.1.28: erfc(x) is this polynomial to the power of -16, within 3e-7.
_ERFC = (0.0000430638, 0.0002765672, 0.0001520143, 0.0092705272, 0.0422820123, 0.0705230784, 1.0)
# Beyond it erfc is 0 in float32, and the power would overflow.
_LARGEST_GELU_ARGUMENT = 11


def _compute_gelu(value: hl.Expr) -> hl.Expr:
    """GELU needs erf's absolute accuracy only, which takes half the work of Halide's own erf."""
    size = hl.abs(value)
    argument, power = hl.min(size, _LARGEST_GELU_ARGUMENT), hl.f32(0)
    for degree, coefficient in zip(range(6, -1, -1), _ERFC, strict=True):
        power = power * argument + hl.f32(coefficient * 0.5 ** (degree / 2))
    for _ in range(4):
        power = power * power
    return (value + size - argument / power) * hl.f32(0.5)


ELEMENTWISE: dict[str, Callable[..., hl.Expr]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "square": lambda value: value * value,
    "rsqrt": lambda value: 1 / hl.sqrt(value),
    "reciprocal": lambda value: 1 / value,
    "round": lambda value: hl.i16(hl.i32(hl.round(value))),
    "exp": hl.exp,
    "gelu": _compute_gelu,
    "prelu": lambda value, slope: hl.select(value > 0, value, value * slope),
}
