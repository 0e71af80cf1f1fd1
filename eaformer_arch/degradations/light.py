"""Conversion between encoded levels and linear light, and compositing of bright particles."""

import cv2
import numpy as np
from numpy.random import Generator

from .arrays import repeat_channels

GAMMA = 2.2
_CLIPPED_LEVEL = 0.96


def decode_gamma(image: np.ndarray, gamma: float = GAMMA) -> np.ndarray:
    return _compute_power(image, gamma)


def encode_gamma(light: np.ndarray, gamma: float = GAMMA) -> np.ndarray:
    return _compute_power(light, 1 / gamma).clip(0, 1)


def estimate_radiance(image: np.ndarray, gamma: float, rng: Generator) -> np.ndarray:
    """Decode `image`. With probability 0.5, extend clipped highlights, so lamps blur into solid shapes."""
    excess = max(rng.uniform(-3, 3), 0) * (gamma - 1)
    light = decode_gamma(image, gamma)
    if excess:
        light += np.float32(excess / (1 - _CLIPPED_LEVEL)) * (image - _CLIPPED_LEVEL).clip(0, 1)
    return light


def composite_particles(image: np.ndarray, opacity: np.ndarray, colour: np.ndarray) -> np.ndarray:
    """Overlay `colour` with an H×W `opacity`, only where it is brighter than `image`."""
    colour_row = np.tile(colour.astype(np.float32), (image.shape[1], 1))
    contrast = (colour_row - image).clip(0, 2)
    return (image + repeat_channels(opacity, image.shape[2]) * contrast).clip(0, 1)


def _compute_power(image: np.ndarray, exponent: float) -> np.ndarray:
    """Negative values give 0. The floor keeps cv2.pow, which takes a logarithm, off its slow path."""
    return cv2.pow(image.clip(1e-16, np.inf), exponent).reshape(image.shape)
