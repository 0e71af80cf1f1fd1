"""The noise of finished photos: film grain, scans, and what a camera's own processing leaves."""

import cv2
import numpy as np
from numpy.random import Generator

from .arrays import (
    apply_gaussian_blur,
    compute_channel_mean,
)
from .sampling import (
    Shape,
    resolve_strength,
    sample_correlated_noise,
    sample_log_uniform,
)


def add_grain(clean: np.ndarray, rng: Generator, strength: float | None = None) -> np.ndarray:
    """Grain of deviation 1.5 to 20 levels, with chroma noise unless the photo is grey."""
    sigma = 1.5 * (20 / 1.5) ** resolve_strength(strength, rng) / 255
    noise = _sample_luma_grain(clean.shape[:2], rng)[..., None]
    if (clean[..., 0] != clean[..., 1:].transpose(2, 0, 1)).any() and rng.random() < 0.9:
        noise = noise + _sample_chroma_noise(clean.shape, rng) * sample_log_uniform(0.25, 1.4, rng)
    noise = noise * _sample_level_gain(clean, rng)
    if rng.random() < 0.05:
        noise += _sample_hot_pixels(noise.shape, rng)
    return np.clip(clean + sigma * noise, 0, 1).astype(np.float32)


def _sample_luma_grain(shape: Shape, rng: Generator) -> np.ndarray:
    # Most grain is about a pixel wide. Enlarged photos and fine scans have coarser.
    size = rng.uniform(0.2, 1.0) if rng.random() < 0.8 else rng.uniform(1.0, 1.8)
    grain = sample_correlated_noise(shape, size, rng)
    variant = rng.random()
    if variant < 0.25:  # Sharpened.
        grain += rng.uniform(0.5, 2) * (grain - apply_gaussian_blur(grain, size + 0.8))
    elif variant < 0.4:  # In-camera median filtering.
        grain = cv2.medianBlur(np.ascontiguousarray(grain), 3) + 0.25 * grain
    elif variant < 0.5:  # In-camera coring, which keeps outliers.
        grain *= np.abs(grain) ** 0.6
    elif variant < 0.6:  # Stretched along the lines of a scanner or a video.
        grain = apply_gaussian_blur(grain, *rng.permutation([0, rng.uniform(0.6, 1.5)]))
    grain /= max(float(np.sqrt(np.mean(grain**2))), 1e-3)
    if rng.random() < 0.05:  # Banding.
        grain += rng.uniform(0.1, 0.5) * rng.standard_normal((shape[0], 1), np.float32)
    return grain


def _sample_chroma_noise(shape: Shape, rng: Generator) -> np.ndarray:
    noise = sample_correlated_noise(shape, sample_log_uniform(0.5, 3.5, rng), rng) + rng.uniform(
        0, 0.5
    ) * sample_correlated_noise(shape, 0.6, rng)
    # White balance amplifies red and blue, and the colours leave the luminance as it was.
    noise *= np.array([rng.uniform(0.8, 1.5), 0.7, rng.uniform(0.8, 1.7)], np.float32)
    return noise - cv2.cvtColor(noise, cv2.COLOR_RGB2GRAY)[..., None]


def _sample_level_gain(clean: np.ndarray, rng: Generator) -> np.ndarray:
    """A sensor's noise is strongest in the shadows; film's, and that under a contrasty curve, in midtones."""
    level = apply_gaussian_blur(compute_channel_mean(clean)[..., None], 1)
    shadows = ((level + 0.1) / 0.45) ** -rng.uniform(0, 0.7)
    return shadows * (1 - max(rng.uniform(-0.6, 0.8), 0) * (2 * level - 1) ** 2)


def _sample_hot_pixels(shape: Shape, rng: Generator) -> np.ndarray:
    hot = (rng.random((*shape[:2], 1)) < sample_log_uniform(2e-4, 3e-3, rng)) * rng.uniform(0, 30, shape)
    return apply_gaussian_blur(hot.astype(np.float32), rng.uniform(0.3, 0.7))
