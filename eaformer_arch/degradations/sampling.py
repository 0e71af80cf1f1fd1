"""Random values, noise fields and particle layers shared by the degradations."""

import math

import cv2
import numpy as np
from numpy.random import Generator
from scipy.special import ndtri

from .arrays import resize_image

Shape = tuple[int, ...]

_NORMAL_QUANTILES = ndtri((np.arange(1 << 16) + 0.5) / (1 << 16)).astype(np.float32)


def resolve_strength(strength: float | None, rng: Generator) -> float:
    return rng.random() if strength is None else strength


def sample_log_uniform(low: float, high: float, rng: Generator) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def sample_normal(shape: Shape, rng: Generator) -> np.ndarray:
    """Standard normal float32 values from a 16-bit quantile table, which is faster than NumPy's sampler."""
    count = math.prod(shape)
    indices = rng.integers(1 << 64, size=count // 4 + 1, dtype=np.uint64).view(np.uint16)
    return _NORMAL_QUANTILES.take(indices[:count], mode="wrap").reshape(shape)


def sample_correlated_noise(shape: Shape, sigma: float, rng: Generator) -> np.ndarray:
    """Stationary noise of unit variance, correlated by a Gaussian of `sigma` pixels."""
    margin = int(3 * sigma) + 1
    noise = sample_normal((shape[0] + 2 * margin, shape[1] + 2 * margin, *shape[2:]), rng)
    taps = cv2.getGaussianKernel(2 * margin + 1, max(sigma, 0.01))
    taps = taps / np.linalg.norm(taps)
    return cv2.sepFilter2D(noise, -1, taps, taps)[margin:-margin, margin:-margin].reshape(shape)


def sample_smooth_field(shape: Shape, rng: Generator, cell_size: int = 200) -> np.ndarray:
    """H×W values in [0, 1] that change over about `cell_size` pixels."""
    grid = rng.random((shape[0] // cell_size + 2, shape[1] // cell_size + 2), np.float32)
    return resize_image(grid, shape, cv2.INTER_CUBIC).clip(0, 1)


def build_kernel_axes(radius: float, angle: float) -> tuple[np.ndarray, np.ndarray]:
    """A square kernel's coordinates parallel and normal to a direction `angle` radians from the vertical."""
    grid = np.arange(-int(radius) - 1, int(radius) + 2)
    y, x = grid[:, None], grid[None, :]
    return y * np.cos(angle) + x * np.sin(angle), x * np.cos(angle) - y * np.sin(angle)


def scatter_sprites(sprite: np.ndarray, density: float, shape: Shape, rng: Generator) -> np.ndarray:
    """Sum copies of `sprite` with random gains, `density` per pixel, including some centred outside."""
    margin = len(sprite) // 2
    impulses = np.zeros((shape[0] + 2 * margin, shape[1] + 2 * margin), np.float32)
    count = rng.poisson(density * impulses.size)
    gains = rng.uniform(0.3, 1, count).astype(np.float32)
    np.add.at(impulses.ravel(), rng.integers(impulses.size, size=count), gains)
    # Cropping empty columns shortens the DFT for near-vertical streaks.
    support = np.flatnonzero(np.abs(sprite).max(0) > 1e-4 * sprite.max())
    crop = min(support[0], len(sprite) - 1 - support[-1]) if len(support) else 0
    kernel = sprite[:, crop : len(sprite) - crop].astype(np.float32)
    return cv2.filter2D(impulses, -1, kernel)[margin:-margin, margin:-margin]
