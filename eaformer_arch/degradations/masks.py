"""Random H×W masks that follow a scene's edges."""

import cv2
import numpy as np
from numpy.random import Generator

from ..files.images import from_float, to_rgb
from .arrays import apply_gaussian_blur, apply_guided_filter, blend_images
from .sampling import sample_log_uniform, sample_smooth_field

_INSIDE, _OUTSIDE = 1, 2


def smooth_texture(plane: np.ndarray, radius: float) -> np.ndarray:
    """Remove texture within `radius` pixels and keep strong edges."""
    return apply_guided_filter(plane, plane, radius, 0.015)


def sample_region_mask(image: np.ndarray, fraction: float, rng: Generator) -> np.ndarray:
    """Select about `fraction` of the scene by colour and position, favouring bright regions."""
    size = max(image.shape[:2])
    weights = np.asarray(rng.normal(0, 0.5, image.shape[2]) + rng.uniform(0, 1), np.float32)
    position_bias = sample_smooth_field(image.shape, rng, size // 3 + 1)
    affinity = smooth_texture(cv2.transform(image, weights[None]), size / 24) + 0.5 * position_bias
    threshold = float(np.quantile(affinity[::3, ::3], 1 - fraction))
    return (0.5 + (affinity - threshold) / sample_log_uniform(0.03, 0.3, rng)).clip(0, 1)


def sample_subject_mask(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Select a large object in the lower part of the frame."""
    centre = rng.uniform(0.45, 0.95), rng.uniform(0.2, 0.8)
    return _segment_ellipse(image, centre, (rng.uniform(0.3, 0.7), sample_log_uniform(0.15, 0.8, rng)), rng)


def sample_object_mask(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Select an object of any size and position."""
    radii = sample_log_uniform(0.15, 0.7, rng), sample_log_uniform(0.15, 0.7, rng)
    return _segment_ellipse(image, (rng.uniform(0.1, 0.9), rng.uniform(0.1, 0.9)), radii, rng)


def restore_random_region(
    degraded: np.ndarray, clean: np.ndarray, probability: float, rng: Generator
) -> np.ndarray:
    """With `probability`, copy a region of `clean` into `degraded`."""
    if not probability or rng.random() >= probability:
        return degraded
    mask = np.clip(4 * sample_region_mask(clean, rng.uniform(0.15, 0.7), rng) - 1.5, 0, 1)
    return blend_images(degraded, clean, mask)


def _segment_ellipse(
    image: np.ndarray, centre: tuple[float, float], radii: tuple[float, float], rng: Generator
) -> np.ndarray:
    """The watershed contour nearest to an ellipse. `centre` and `radii` are (y, x) fractions of the image."""
    # cv2.watershed overwrites the outermost pixels, so both inputs are padded by 1.
    y, x = (
        np.pad((np.linspace(0, 1, length, dtype=np.float32) - offset) / radius, 1, "edge")
        for length, offset, radius in zip(image.shape[:2], centre, radii, strict=True)
    )
    squared_distance = y[:, None] ** 2 + x**2
    markers = np.zeros(squared_distance.shape, np.int32)
    markers[squared_distance < 0.65**2] = _INSIDE
    markers[squared_distance > 1.25**2] = _OUTSIDE
    scene = to_rgb(from_float(apply_gaussian_blur(image, 0.8), np.uint8))
    labels = cv2.watershed(cv2.copyMakeBorder(scene, 1, 1, 1, 1, cv2.BORDER_REPLICATE), markers)
    return apply_gaussian_blur((labels[1:-1, 1:-1] == _INSIDE).astype(np.float32), rng.uniform(0.3, 0.9))
