"""White Gaussian noise, with `sigma` on the scale of 255."""

import numpy as np
from numpy.random import Generator

from .sampling import sample_normal


def add_unclipped_noise(clean: np.ndarray, rng: Generator, sigma: float = 25) -> np.ndarray:
    """As the benchmarks add it. This is the only degradation whose output exceeds [0, 1]."""
    return clean + np.float32(sigma / 255) * rng.standard_normal(clean.shape, np.float32)


def add_noise(clean: np.ndarray, rng: Generator, sigma: float = 25) -> np.ndarray:
    """Clipped, as a file would hold it."""
    return np.clip(clean + np.float32(sigma / 255) * sample_normal(clean.shape, rng), 0, 1)
