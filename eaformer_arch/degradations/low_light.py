"""Underexposure of a whole scene or of parts of it."""

import numpy as np
from numpy.random import Generator

from .arrays import (
    apply_guided_filter,
    blend_images,
    compute_channel_max,
    compute_channel_mean,
    repeat_channels,
)
from .light import decode_gamma, encode_gamma
from .masks import sample_region_mask, sample_subject_mask, smooth_texture
from .sampling import resolve_strength, sample_log_uniform, sample_normal

_HIGHLIGHT_THRESHOLD = 0.8


def underexpose(clean: np.ndarray, rng: Generator, strength: float | None = None) -> np.ndarray:
    """Underexpose by 3 to 6 stops, with a slight colour cast, shot noise and read noise."""
    gain = np.exp2(-3 - 3 * resolve_strength(strength, rng)) * rng.uniform(0.9, 1.1, clean.shape[2])
    shot, read = 10 ** rng.uniform(-4.7, -4), 10 ** rng.uniform(-4.3, -3.8)
    return _simulate_sensor(decode_gamma(clean) * gain.astype(np.float32), shot, read, rng)


def darken_shadows(clean: np.ndarray, rng: Generator, strength: float | None = None) -> np.ndarray:
    """Darken shadows by 1.5 to 5 stops and keep skies and lamps. `clean` should span a scene."""
    stops = 1.5 + 3.5 * resolve_strength(strength, rng)
    value = compute_channel_max(clean)
    brightness = smooth_texture(value, max(clean.shape[:2]) / rng.uniform(10, 40)).clip(0, 1)
    illumination = decode_gamma(brightness, rng.uniform(1.5, 4))
    if rng.random() < 0.4:
        lit_region = sample_region_mask(clean, sample_log_uniform(0.04, 0.65, rng), rng)
        illumination = np.maximum(illumination * rng.uniform(0, 0.8), _smooth_surfaces(lit_region, clean))
    # White is preserved, so a model learns a highlight roll-off instead of clipping.
    highlights = ((value - _HIGHLIGHT_THRESHOLD) / (1 - _HIGHLIGHT_THRESHOLD)).clip(0, 1) ** 2
    illumination += (1 - illumination) * highlights
    gain = np.exp(np.float32(stops * np.log(2)) * (illumination - 1))
    return _simulate_low_iso_sensor(decode_gamma(clean) * repeat_channels(gain, clean.shape[2]), rng)


def darken_subject(clean: np.ndarray, rng: Generator, strength: float | None = None) -> np.ndarray:
    """Darken one object by 2 to 6 stops and keep the background. `clean` should span a scene."""
    stops = 2 + 4 * resolve_strength(strength, rng)
    light = decode_gamma(clean)
    dark = decode_gamma(light, rng.uniform(1, 1.2)) * 2**-stops  # A tone curve deepens shadows further.
    light = blend_images(light, dark, _smooth_surfaces(sample_subject_mask(clean, rng), clean))
    flare = light[::4, ::4].mean((0, 1)) * sample_log_uniform(1e-4, 6e-3, rng)
    return _simulate_low_iso_sensor(light + np.tile(flare, (light.shape[1], 1)), rng)


def _smooth_surfaces(mask: np.ndarray, clean: np.ndarray) -> np.ndarray:
    """Keep the edges of `mask` that `clean` shares, and spread the others over a quarter of the image.

    A gain that jumps within a uniform surface teaches a model to produce such jumps.
    """
    smoothed = apply_guided_filter(mask, compute_channel_mean(clean), max(mask.shape) / 16, 1e-3)
    return (1.2 * smoothed - 0.1).clip(0, 1)


def _simulate_low_iso_sensor(light: np.ndarray, rng: Generator) -> np.ndarray:
    shot, read = sample_log_uniform(3e-6, 2e-4, rng), sample_log_uniform(1e-5, 1.5e-4, rng)
    return _simulate_sensor(light, shot, read, rng)


def _simulate_sensor(light: np.ndarray, shot: float, read: float, rng: Generator) -> np.ndarray:
    return encode_gamma(light + sample_normal(light.shape, rng) * np.sqrt(shot * light + read**2))
