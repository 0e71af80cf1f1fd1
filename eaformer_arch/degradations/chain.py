"""The registry of degradations, and their sequential application."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from ..files.images import from_float, to_float
from .camera import add_camera_noise
from .defocus import add_defocus
from .drizzle import add_drizzle
from .grain import add_grain
from .jpeg import compress_jpeg
from .low_light import darken_shadows, darken_subject, underexpose
from .motion import add_motion_blur
from .processing import apply_camera_processing, crush_shadows
from .rain import add_rain
from .snow import add_snow
from .white_noise import add_noise, add_unclipped_noise

Step = Mapping[str, Any]
"""A `type`, that type's settings, and optionally `chance` and `quantize`."""


def _return_input(clean: np.ndarray, rng: Generator) -> np.ndarray:
    return clean


DEGRADATIONS: dict[str, Callable[..., np.ndarray]] = {
    "rain": add_rain,
    "drizzle": add_drizzle,
    "snow": add_snow,
    "blur": add_motion_blur,
    "defocus": add_defocus,
    "lowlight": underexpose,
    "shadows": darken_shadows,
    "backlight": darken_subject,
    "noise": add_noise,
    "gaussian": add_unclipped_noise,
    "camera": add_camera_noise,
    "grain": add_grain,
    "processing": apply_camera_processing,
    "crush": crush_shadows,
    "jpeg": compress_jpeg,
    "none": _return_input,
}
_BLURS = {"blur", "defocus"}
_BLUR_MARGIN = 16


def settings_of(degradation_type: str) -> list[str]:
    return list(inspect.signature(DEGRADATIONS[degradation_type]).parameters)[2:]


def get_margin(steps: Sequence[Step]) -> int:
    """The context in pixels to degrade around a patch, since blur mixes in light from outside it."""
    return _BLUR_MARGIN if any(step["type"] in _BLURS for step in steps) else 0


def degrade(clean: np.ndarray, steps: Sequence[Step], rng: Generator) -> np.ndarray:
    """Apply each step in turn. A setting given as `[low, high]` is sampled uniformly from that range."""
    image = clean
    for index, step in enumerate(steps):
        if step.get("chance") is not None and rng.random() >= step["chance"]:
            continue
        settings = {
            name: rng.uniform(*value) if isinstance(value, Sequence) else value
            for name in settings_of(step["type"])
            if (value := step.get(name)) is not None
        }
        image = DEGRADATIONS[step["type"]](image.clip(0, 1) if index else image, rng, **settings)
        if step.get("quantize"):
            image = to_float(from_float(image, np.uint8))
    return image
