"""JPEG compression."""

import cv2
import numpy as np
from numpy.random import Generator

from ..files.images import from_float, to_float

_CHROMA_SAMPLINGS = (
    cv2.IMWRITE_JPEG_SAMPLING_FACTOR_420,
    cv2.IMWRITE_JPEG_SAMPLING_FACTOR_422,
    cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444,
)


def compress_jpeg(clean: np.ndarray, rng: Generator, quality: float | None = None) -> np.ndarray:
    """Use `quality` (default 60 to 98) and a random chroma subsampling. The block grid is shifted."""
    quality = rng.uniform(60, 98) if quality is None else quality
    top, left = rng.integers(8, size=2)
    pixels = np.pad(from_float(clean, np.uint8), ((top, 0), (left, 0), (0, 0)), mode="edge")
    return to_float(round_trip_jpeg(pixels, round(quality), int(rng.choice(_CHROMA_SAMPLINGS)))[top:, left:])


def round_trip_jpeg(pixels: np.ndarray, quality: int, sampling: int = _CHROMA_SAMPLINGS[0]) -> np.ndarray:
    settings = [cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, sampling]
    _, data = cv2.imencode(".jpg", _swap_red_and_blue(pixels), settings)
    decoded = cv2.imdecode(data, cv2.IMREAD_UNCHANGED)
    assert decoded is not None
    return _swap_red_and_blue(decoded.reshape(pixels.shape))


def _swap_red_and_blue(pixels: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR) if pixels.shape[2] == 3 else pixels
