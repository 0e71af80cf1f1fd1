"""Rain as most photos record it: dense, faint streaks with little effect on the mean brightness."""

import numpy as np
from numpy.random import Generator

from .arrays import apply_gaussian_blur, repeat_channels
from .masks import sample_region_mask
from .sampling import (
    Shape,
    build_kernel_axes,
    resolve_strength,
    sample_log_uniform,
    sample_smooth_field,
    scatter_sprites,
)


def add_drizzle(clean: np.ndarray, rng: Generator, strength: float | None = None) -> np.ndarray:
    """Two or three layers of streaks, whose opacity has a standard deviation of 0.025 to 0.15."""
    deviation = 0.025 * 6 ** resolve_strength(strength, rng)
    angle = rng.normal(0, 0.25) if rng.random() < 0.8 else rng.uniform(-1.3, 1.3)
    length, width = sample_log_uniform(4, 40, rng), sample_log_uniform(0.4, 1, rng)
    layer_weights = rng.uniform(0.3, 1, rng.integers(2, 4))
    opacity = np.zeros(clean.shape[:2], np.float32)
    for index, weight in enumerate(deviation * layer_weights / np.linalg.norm(layer_weights)):
        # Nearer drops are larger and fewer.
        scale = rng.uniform(1.1, 1.5) ** index
        coverage = sample_log_uniform(0.12, 3, rng) / 2.5**index
        layer_angle = angle + rng.normal(0, 0.06)
        opacity += float(weight) * _draw_layer(
            opacity.shape, length * scale, width * scale, layer_angle, coverage, rng
        )
    if rng.random() < 0.5:
        opacity *= _sample_visibility(clean, rng)
    if rng.random() < 0.5:  # In-camera sharpening gives each streak a dark rim.
        opacity += rng.uniform(0.3, 1.2) * (opacity - apply_gaussian_blur(opacity, rng.uniform(0.8, 1.5)))
    colour = rng.normal(rng.uniform(0.7, 1.15), 0.02, clean.shape[2:]).astype(np.float32)
    contrast = np.tile(colour, (clean.shape[1], 1)) - clean
    return (clean + repeat_channels(opacity.clip(-0.3, 0.9), clean.shape[2]) * contrast).clip(0, 1)


def _draw_layer(
    shape: Shape, length: float, width: float, angle: float, coverage: float, rng: Generator
) -> np.ndarray:
    """Streaks with about unit variance. The veil of overlapping streaks is subtracted: it is scene haze."""
    parallel, normal = build_kernel_axes(length / 2 + 2 * width, angle)
    profile = np.maximum(0, 1 - np.abs(2 * parallel / length) ** rng.uniform(1.5, 5))
    oscillation = 1 + max(rng.uniform(-0.7, 0.7), 0) * np.sin(parallel * rng.uniform(0.3, 1.2))
    sprite = profile * oscillation * np.exp(-0.5 * (normal / width) ** 2)
    density = coverage / sprite.sum()
    # Campbell's theorem gives the moments; the sprites' gains have E[g] = 0.65 and E[g²] = 0.46.
    mean, deviation = 0.65 * coverage, (0.46 * density * np.square(sprite).sum()) ** 0.5
    veil = max(mean - 0.4 * deviation, 0)
    # The floor bounds the peak opacity of sparse layers.
    return (scatter_sprites(sprite, density, shape, rng) - float(veil)) / float(max(deviation, 0.12))


def _sample_visibility(clean: np.ndarray, rng: Generator) -> np.ndarray:
    """An H×W gain: gusts vary it smoothly, and near objects have less rain in front of them."""
    if rng.random() < 0.5:
        return 0.2 + 1.6 * sample_smooth_field(clean.shape, rng, 80)
    return 1.1 - rng.uniform(0.5, 1.1) * sample_region_mask(clean, rng.uniform(0.15, 0.6), rng)
