"""Converts between 16-bit samples at full range and samples whose white is a lower value."""

import numpy as np

from ..errors import InputError

FULL_RANGE = 65535


def check_white_level(white_level: int | None) -> None:
    if white_level is not None and (type(white_level) is not int or not 1 <= white_level <= FULL_RANGE):
        raise InputError(f"white_level must be an integer from 1 to {FULL_RANGE}, not {white_level!r}")


def scale_to_16_bits(samples: np.ndarray, white_level: int) -> np.ndarray:
    """Map `white_level` to 65535. `scale_to_white_level` inverts this exactly."""
    levels = np.rint(np.linspace(0, FULL_RANGE, white_level + 1)).astype(np.uint16)
    return levels.take(samples, mode="clip")


def scale_to_white_level(samples: np.ndarray, white_level: int) -> np.ndarray:
    return np.rint(np.linspace(0, white_level, FULL_RANGE + 1)).astype(np.uint16)[samples]
