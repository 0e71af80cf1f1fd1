"""Distinct rain streaks, from three generators so that a model does not overfit to one."""

import cv2
import numpy as np
from numpy.random import Generator

from .arrays import (
    apply_gaussian_blur,
    apply_kernel,
    repeat_channels,
)
from .light import composite_particles
from .sampling import (
    Shape,
    build_kernel_axes,
    resolve_strength,
    sample_correlated_noise,
    sample_log_uniform,
    sample_smooth_field,
    scatter_sprites,
)

_SUBPIXEL_BITS = 4


def add_rain(clean: np.ndarray, rng: Generator, strength: float | None = None) -> np.ndarray:
    """Layers of streaks at several distances, mostly parallel, sometimes with mist."""
    strength = resolve_strength(strength, rng)
    angle = rng.normal(0, 0.33) if rng.random() < 0.9 else rng.uniform(-1.3, 1.3)
    scale = sample_log_uniform(0.65, 1.9, rng)
    layer_count = int(rng.integers(1, 4))
    coverage = 0.032 * 9**strength * rng.uniform(0.7, 1.3) / layer_count
    angle_deviation = 0.4 if rng.random() < 0.15 else 0.03
    streaks = np.zeros(clean.shape[:2], np.float32)
    for layer_rng in rng.spawn(layer_count):
        draw = (_draw_sprite_streaks, _draw_line_streaks, _draw_noise_streaks)[
            layer_rng.choice(3, p=(0.4, 0.4, 0.2))
        ]
        length, width = (
            scale * sample_log_uniform(9, 55, layer_rng),
            scale * sample_log_uniform(0.35, 1.0, layer_rng),
        )
        streaks += draw(
            streaks.shape, coverage, length, width, angle + layer_rng.normal(0, angle_deviation), layer_rng
        )
    if rng.random() < 0.3:  # Gusts, and lamps that light only some of the rain.
        streaks *= 0.3 + 1.4 * sample_smooth_field(streaks.shape, rng, 80)
    mist = max(rng.uniform(-0.2, 0.1), 0) * strength
    if rng.random() < 0.3:
        return np.clip(
            clean + repeat_channels(0.7 * streaks + mist, clean.shape[2]) - np.float32(mist) * clean, 0, 1
        )
    colour = rng.normal(rng.uniform(0.8, 1.1), 0.025, clean.shape[2:])
    return composite_particles(clean, 1 - np.exp(-streaks) * (1 - mist), colour)


def _draw_sprite_streaks(
    shape: Shape, coverage: float, length: float, width: float, angle: float, rng: Generator
) -> np.ndarray:
    """Identical streaks. Drops oscillate, so the brightness may vary periodically."""
    parallel, normal = build_kernel_axes(length / 2 + 2 * width, angle)
    profile = np.maximum(0, 1 - np.abs(2 * parallel / length) ** rng.uniform(1, 5))
    flicker = 1 + max(rng.uniform(-0.6, 0.6), 0) * np.sin(parallel * rng.uniform(0.2, 0.9))
    sprite = profile * flicker * np.exp(-0.5 * (normal / width) ** 2) * sample_log_uniform(0.25, 1.3, rng)
    return scatter_sprites(sprite, coverage / (0.65 * sprite.sum()), shape, rng)


def _draw_line_streaks(
    shape: Shape, coverage: float, length: float, width: float, angle: float, rng: Generator
) -> np.ndarray:
    """Each streak has a random length, direction and brightness."""
    brightness, margin = sample_log_uniform(0.35, 1.8, rng), int(length)
    layer = np.zeros((shape[0] + 2 * margin, shape[1] + 2 * margin), np.uint8)
    thickness = 1 + int(width > 1.1)
    count = rng.poisson(coverage * layer.size / (0.85 * brightness * length * thickness))
    centres = rng.random((count, 2)) * layer.shape[::-1]
    angles = rng.normal(angle, rng.uniform(0, 0.09), count)
    half_vectors = np.stack([np.sin(angles), np.cos(angles)], 1) * length * rng.uniform(0.2, 0.8, (count, 1))
    ends = (
        (np.stack([centres - half_vectors, centres + half_vectors], 1) * 2**_SUBPIXEL_BITS)
        .astype(int)
        .tolist()
    )
    for (start, end), level in zip(ends, rng.integers(50, 256, count).tolist(), strict=True):
        cv2.line(layer, start, end, level, thickness, cv2.LINE_AA, _SUBPIXEL_BITS)
    streaks = apply_gaussian_blur(layer.astype(np.float32), 0.8 * width, width * rng.uniform(0.8, 2))
    return streaks[margin:-margin, margin:-margin] * (brightness / 255)


def _draw_noise_streaks(
    shape: Shape, coverage: float, length: float, width: float, angle: float, rng: Generator
) -> np.ndarray:
    """Thresholded noise under motion blur, for rain too dense to resolve single drops."""
    parallel, normal = build_kernel_axes(length / 2, angle)
    margin = len(parallel) // 2
    peaks = sample_correlated_noise((shape[0] + 2 * margin, shape[1] + 2 * margin), width, rng) - rng.uniform(
        0.8, 2.2
    )
    line = np.clip(1 - np.abs(normal), 0, 1) * (np.abs(parallel) < length / 2)
    streaks = apply_kernel(peaks.clip(0), line)
    return streaks[margin:-margin, margin:-margin] * np.float32(0.8 * coverage / max(streaks.mean(), 1e-3))
