"""The noise that real files hold: clipped, signal-dependent, correlated, compressed, or none at all."""

import cv2
import numpy as np
from numpy.random import Generator

from ..files.images import from_float, to_float, to_rgb
from .jpeg import round_trip_jpeg
from .light import GAMMA

_CLEAN_PROBABILITY = 0.08
_DEMOSAICING = (cv2.COLOR_BayerBG2RGB, cv2.COLOR_BayerBG2RGB_EA)


def add_camera_noise(clean: np.ndarray, rng: Generator, white: float = 0.5) -> np.ndarray:
    """One random type of noise on float32 H×W×C in [0, 1], rounded to 8 bits as a file would be.

    The noise is white with probability `white`, absent with probability 0.08, and otherwise a sensor's.
    """
    variant = rng.random()
    if variant < _CLEAN_PROBABILITY:
        return clean.copy()
    if variant < _CLEAN_PROBABILITY + white:
        noisy, jpeg_probability = clean + _sample_white_noise(clean.shape, rng), 0.12
    else:
        noisy, jpeg_probability = _add_sensor_noise(clean, rng), 0.35
    pixels = from_float(noisy, np.uint8)
    if rng.random() < jpeg_probability:
        pixels = round_trip_jpeg(pixels, int(rng.integers(50, 98)))
    return to_float(pixels)


def _sample_white_noise(shape: tuple[int, ...], rng: Generator) -> np.ndarray:
    channels = 1 if rng.random() < 0.08 else shape[2]
    return rng.standard_normal((*shape[:2], channels), np.float32) * float(rng.triangular(2, 25, 52) / 255)


def _add_sensor_noise(clean: np.ndarray, rng: Generator) -> np.ndarray:
    """Shot and read noise in linear light, then demosaicing, white balance, colour correction and gamma."""
    light = to_rgb(clean) ** GAMMA
    shot = 10 ** rng.uniform(-3.7, -1.5)
    read = shot * 10 ** rng.uniform(-2.6, -0.8)
    gains = np.array([rng.uniform(1.2, 2.4), 1, rng.uniform(1.2, 2.4)], np.float32)
    deviation = np.sqrt(shot * light / gains + read)
    noise = _filter_noise(_sample_demosaiced_noise(clean.shape[:2], rng), rng) * deviation * gains
    # Colour correction amplifies differences between channels; in-camera denoising damps them.
    grey = noise.mean(2, keepdims=True)
    noise = grey + (noise - grey) * rng.uniform(0.2, 1.7)
    return np.clip(light + (noise if clean.shape[2] == 3 else grey), 0, 1)[..., : clean.shape[2]] ** (
        1 / GAMMA
    )


def _sample_demosaiced_noise(size: tuple[int, ...], rng: Generator) -> np.ndarray:
    """Unit noise on a Bayer grid of any phase, interpolated to three channels."""
    middle, scale, margin = 32768, 4096, 4
    mosaic = rng.standard_normal((size[0] + margin, size[1] + margin), np.float32) * scale + middle
    colours = cv2.cvtColor(mosaic.astype(np.uint16), int(rng.choice(_DEMOSAICING)))
    top, left = rng.integers(1, 3, 2)
    noise = (colours[top : top + size[0], left : left + size[1]].astype(np.float32) - middle) / scale
    # Better demosaicers share fine detail between the channels.
    detail = noise - cv2.GaussianBlur(noise, (5, 5), 1.0)
    return noise + rng.random() * (detail.sum(2, keepdims=True) / 3**0.5 - detail)


def _filter_noise(noise: np.ndarray, rng: Generator) -> np.ndarray:
    """Simulate in-camera smoothing or sharpening."""
    return noise + rng.uniform(-0.5, 1) * (cv2.GaussianBlur(noise, (7, 7), rng.uniform(0.5, 1.3)) - noise)
