"""Falling snow: small, irregular, motion-blurred and defocused flakes."""

import cv2
import numpy as np
from numpy.random import Generator
from scipy.special import ndtri

from .arrays import (
    apply_gaussian_blur,
    apply_kernel,
    resize_image,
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


def add_snow(clean: np.ndarray, rng: Generator, strength: float | None = None) -> np.ndarray:
    """Two to four layer_count of flakes, sometimes with large defocused ones in front and with haze."""
    strength = resolve_strength(strength, rng)
    wind_angle, scale = rng.normal(0, 0.5), sample_log_uniform(0.7, 1.7, rng)
    motion = max(rng.uniform(-1.5, 4), 0)
    layer_count = int(rng.integers(2, 5))
    coverage = 0.025 * 8**strength * rng.uniform(0.7, 1.3) / layer_count
    transmission = np.ones(clean.shape[:2], np.float32)
    for depth, layer_rng in enumerate(rng.spawn(layer_count)):
        radius = scale * (
            sample_log_uniform(1.2, 7, layer_rng) if depth else sample_log_uniform(0.6, 1.6, layer_rng)
        )
        # Near flakes are out of focus, so the scene shows through them.
        opacity = min(layer_rng.uniform(0.6, 1.5) * min(1, 3 / radius) ** 0.7, 1)
        length, angle = motion * radius * layer_rng.uniform(0.5, 1.5), wind_angle + layer_rng.normal(0, 0.25)
        parallel, normal = build_kernel_axes(min(length, 24) / 2, angle)
        motion_kernel = np.clip(1 - np.abs(normal), 0, 1) * np.clip(length / 2 + 1 - np.abs(parallel), 0, 1)
        draw = _draw_irregular_flakes if layer_rng.random() < 0.35 else _draw_round_flakes
        flakes = apply_kernel(draw(transmission.shape, coverage, radius, layer_rng), motion_kernel)
        transmission *= 1 - opacity * np.clip(flakes * (1 + motion / 4), 0, 1)
    if rng.random() < 0.4:
        transmission *= 1 - _draw_defocused_flakes(transmission.shape, 0.02 * 5**strength, rng)
    haze = max(rng.uniform(-0.25, 0.12), 0) * strength * (0.5 + sample_smooth_field(clean.shape, rng))
    colour = rng.normal(rng.uniform(0.8, 1.1), 0.02, clean.shape[2:])
    return composite_particles(clean, 1 - transmission * (1 - haze), colour)


def _draw_defocused_flakes(shape: Shape, coverage: float, rng: Generator) -> np.ndarray:
    """The opacity of translucent flakes near the lens, 5 to 20 pixels in radius, drawn at low resolution."""
    radius, reduced_radius = sample_log_uniform(5, 20, rng), rng.uniform(2, 4)
    reduced_shape = tuple(int(length * reduced_radius / radius) + 2 for length in shape)
    enlarged_shape = tuple(round(length * radius / reduced_radius) for length in reduced_shape)
    flakes = _draw_round_flakes(reduced_shape, coverage, reduced_radius, rng)
    enlarged = resize_image(flakes, enlarged_shape, cv2.INTER_CUBIC)[: shape[0], : shape[1]]
    return rng.uniform(0.25, 0.8) * enlarged.clip(0, 1)


def _draw_round_flakes(shape: Shape, coverage: float, radius: float, rng: Generator) -> np.ndarray:
    """Two sprites, elliptical or lobed, with a profile between a Gaussian and a disc."""
    flakes = np.zeros(shape, np.float32)
    for size in radius * rng.uniform(0.7, 1.3, 2):
        parallel, normal = build_kernel_axes(2.4 * size, rng.uniform(0, np.pi))
        polar_angle = np.arctan2(parallel, normal)
        outline = size * (1 + rng.uniform(0, 0.2) * np.cos(rng.integers(3, 7) * polar_angle))
        distance = np.hypot(parallel / rng.uniform(1, 1.5), normal) / outline
        sprite = np.exp(-(np.minimum(distance, 3) ** sample_log_uniform(2, 3 + 2 * size, rng)))
        flakes += 1.3 * scatter_sprites(sprite, coverage / (1.7 * sprite.sum()), shape, rng)
    return flakes


def _draw_irregular_flakes(shape: Shape, coverage: float, radius: float, rng: Generator) -> np.ndarray:
    """The peaks of two octaves of correlated noise."""
    roughness = rng.uniform(0.1, 0.5)
    surface = sample_correlated_noise(shape, radius, rng) * (1 - roughness**2) ** 0.5
    surface += roughness * sample_correlated_noise(shape, radius / 3, rng)
    peaks = np.clip((surface - float(ndtri(1 - 1.5 * coverage))) * rng.uniform(2, 8), 0, 1)
    return apply_gaussian_blur(peaks, radius * rng.uniform(0.1, 0.4))
