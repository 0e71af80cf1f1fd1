"""Tests whether a degraded image and a clean image show the same scene."""

import cv2
import numpy as np

from ..files.images import to_float

_THUMBNAIL_SIZE = 24
_MIN_SIMILARITY = 0.3  # Rainy, foggy or dark pairs score at least 0.55; unrelated images at most 0.25.
_MIN_CONTRAST = 0.02


def is_same_scene(degraded: np.ndarray, clean: np.ndarray) -> bool | None:
    """Compare the gradients of the thumbnails. None if either has too little contrast to decide."""
    degraded_thumbnail, clean_thumbnail = _make_thumbnail(degraded), _make_thumbnail(clean)
    # A degraded image may be very dark.
    if clean_thumbnail.std() < _MIN_CONTRAST or np.ptp(degraded_thumbnail) < 1e-4:
        return None
    return _compute_similarity(degraded_thumbnail, clean_thumbnail) > _MIN_SIMILARITY


def format_mismatch_warning(pair: object) -> str:
    return f"{pair} do not look like the same scene; check that they belong together."


def _compute_similarity(degraded_thumbnail: np.ndarray, clean_thumbnail: np.ndarray) -> float:
    """Cosine similarity of the gradients. Square roots limit the weight of a few strong edges."""
    dy, dx = (np.diff([degraded_thumbnail, clean_thumbnail], axis=axis).reshape(2, -1) for axis in (1, 2))
    # Haze adds a ramp to the whole image, so subtract the median gradient.
    gradients = np.hstack([gradient - np.median(gradient, axis=1, keepdims=True) for gradient in (dy, dx)])
    first, second = np.sign(gradients) * np.sqrt(np.abs(gradients))
    return abs(float(first @ second)) / max(float(np.linalg.norm(first) * np.linalg.norm(second)), 1e-9)


def _make_thumbnail(pixels: np.ndarray) -> np.ndarray:
    step = max(1, min(pixels.shape[:2]) // 256)
    size = _THUMBNAIL_SIZE, _THUMBNAIL_SIZE
    small = cv2.resize(to_float(pixels[::step, ::step]), size, interpolation=cv2.INTER_AREA)
    return np.atleast_3d(small).mean(axis=2)
