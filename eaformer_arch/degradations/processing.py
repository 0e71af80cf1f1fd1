"""In-camera processing of a captured image: denoising, resampling, sharpening and shadow compression."""

import cv2
import numpy as np
from numpy.random import Generator

from .arrays import apply_gaussian_blur, compute_channel_mean, repeat_channels, resize_image
from .sampling import resolve_strength


def apply_camera_processing(clean: np.ndarray, rng: Generator, strength: float | None = None) -> np.ndarray:
    """Denoise by coring, resample with probability 0.4, then apply an unsharp mask."""
    strength = resolve_strength(strength, rng)
    detail = clean - apply_gaussian_blur(clean, rng.uniform(0.8, 1.8))
    threshold = np.float32((0.5 + 5 * strength * rng.random()) / 255)
    # A Wiener-style gain removes detail below `threshold` and keeps edges.
    image = clean - detail * (threshold**2 / (detail * detail + threshold**2))
    if rng.random() < 0.4:
        scale = 1 - 0.45 * strength * rng.random()
        reduced_shape = tuple(max(round(length * scale), 1) for length in clean.shape[:2])
        image = resize_image(
            resize_image(image, reduced_shape, cv2.INTER_CUBIC), clean.shape, cv2.INTER_CUBIC
        )
    amount = np.float32((0.2 + strength) * rng.uniform(0.3, 1))
    return (image + amount * (image - apply_gaussian_blur(image, rng.uniform(0.7, 1.6)))).clip(0, 1)


def crush_shadows(clean: np.ndarray, rng: Generator, strength: float | None = None) -> np.ndarray:
    """Smooth, attenuate and quantise the chroma of dark pixels, and clip the black level."""
    strength = resolve_strength(strength, rng)
    channel_count = clean.shape[2]
    luma = compute_channel_mean(clean)
    darkness = np.exp(apply_gaussian_blur(luma, 1.5) * np.float32(-1 / rng.uniform(0.06, 0.2)))
    chroma = clean - repeat_channels(luma, channel_count)
    step = np.float32((1 + 3 * strength * rng.random()) / 255)
    saturation = np.float32(1 - 0.8 * strength * rng.uniform(0.5, 1))
    crushed = np.rint(apply_gaussian_blur(chroma, 0.8 + 1.2 * strength) * (saturation / step)) * step
    weight = repeat_channels(np.minimum(2 * darkness, 1), channel_count)
    black_level = np.float32(4 / 255 * strength * rng.random())
    return ((clean + weight * (crushed - chroma) - black_level) / (1 - black_level)).clip(0, 1)
