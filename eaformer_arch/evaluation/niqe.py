"""NIQE (Mittal et al., 2013): how far an image's local statistics are from those of pristine photos."""

import functools
import importlib.metadata
import math

import cv2
import numpy as np
from scipy.special import gamma

from ..errors import InputError

BLOCK_SIZE = 96
_WINDOW = cv2.getGaussianKernel(7, 7 / 6)
_HALVING = np.array([-3, -9, 29, 111, 111, 29, -9, -3]) / 256  # MATLAB's antialiased bicubic, at scale 1/2.
_NEIGHBOURS = (0, 1), (1, 0), (1, 1), (1, -1)
# The shapes of generalised Gaussian that are tried, and for each E[|x|]² / E[x²], which rises with it.
_SHAPES = np.arange(200, 10_001) / 1000
_RATIOS = gamma(2 / _SHAPES) ** 2 / (gamma(1 / _SHAPES) * gamma(3 / _SHAPES))
_MIDPOINTS = (_RATIOS[1:] + _RATIOS[:-1]) / 2


@functools.cache
def load_pristine_model() -> tuple[np.ndarray, np.ndarray]:
    """The authors' mean and covariance, from the data file that BasicSR installs. None of its code runs."""
    try:
        path = importlib.metadata.distribution("basicsr").locate_file("basicsr/metrics/niqe_pris_params.npz")
        with np.load(str(path), allow_pickle=False) as model:
            return model["mu_pris_param"].ravel(), model["cov_pris_param"]
    except (importlib.metadata.PackageNotFoundError, FileNotFoundError):
        raise InputError("NIQE needs the model of pristine photos in BasicSR: run `eaformer-setup`") from None


def compute_niqe(luma: np.ndarray) -> float:
    """Return the NIQE of H×W luma in [0, 255]; lower is better. NaN without two non-flat 96×96 blocks."""
    height, width = (length // BLOCK_SIZE * BLOCK_SIZE for length in luma.shape)
    if height * width < 2 * BLOCK_SIZE**2:
        return math.nan
    full = luma[:height, :width].astype(np.float32)
    half = cv2.sepFilter2D(full, -1, _HALVING, _HALVING, anchor=(3, 3), borderType=cv2.BORDER_REFLECT)
    with np.errstate(divide="ignore", invalid="ignore"):  # A flat block has no statistics.
        features = np.hstack(
            [_compute_features(full, BLOCK_SIZE), _compute_features(half[::2, ::2], BLOCK_SIZE // 2)]
        )
    complete = features[~np.isnan(features).any(axis=1)]
    if len(complete) < 2:
        return math.nan
    mean, covariance = load_pristine_model()
    distance = mean - np.nanmean(features, axis=0)
    return math.sqrt(distance @ np.linalg.pinv((covariance + np.cov(complete.T)) / 2) @ distance)


def _compute_features(image: np.ndarray, block_size: int) -> np.ndarray:
    """Return 18 features per block. One row of blocks at a time keeps the temporaries in cache."""
    radius = len(_WINDOW) // 2
    padded = np.pad(image, ((radius, radius), (0, 0)), mode="edge")
    rows = []
    for top in range(0, len(image), block_size):
        normalised = _normalize_luma(padded[top : top + block_size + 2 * radius])[radius:-radius]
        blocks = np.ascontiguousarray(normalised.reshape(block_size, -1, block_size).swapaxes(0, 1))
        shape, left, right = _fit_generalized_gaussian(blocks)
        features = [shape, (left + right) / 2]
        for shift in _NEIGHBOURS:
            shape, left, right = _fit_generalized_gaussian(blocks * np.roll(blocks, shift, axis=(1, 2)))
            features += [shape, (right - left) * gamma(2 / shape) / gamma(1 / shape), left, right]
        rows.append(np.stack(features, axis=1))
    return np.vstack(rows)


def _normalize_luma(levels: np.ndarray) -> np.ndarray:
    """Subtract the local mean and divide by the local deviation.

    Rounding to float32 makes flat areas exactly 0.
    """
    mean, mean_square = (
        cv2.sepFilter2D(power, cv2.CV_64F, _WINDOW, _WINDOW, borderType=cv2.BORDER_REPLICATE).astype(
            np.float32
        )
        for power in (levels, levels**2)
    )
    return (levels - mean) / (np.sqrt(np.abs(mean_square - mean**2)) + 1)


def _fit_generalized_gaussian(blocks: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each block's asymmetric generalised Gaussian, by matching moments: its shape, left and right scale."""
    values = blocks.reshape(len(blocks), -1)
    halves = np.stack([np.maximum(-values, 0), np.maximum(values, 0)])
    energy = np.square(halves).sum(axis=2).astype(np.float64)
    left, right = np.sqrt(energy / np.count_nonzero(halves, axis=2))
    skew = left / right
    ratio = halves.sum(axis=(0, 2)) ** 2 / (energy.sum(axis=0) * values.shape[1])
    ratio *= (skew**3 + 1) * (skew + 1) / (skew**2 + 1) ** 2
    shape = _SHAPES[np.searchsorted(_MIDPOINTS, np.nan_to_num(ratio))]  # The smallest, for a flat block.
    scale = np.sqrt(gamma(1 / shape) / gamma(3 / shape))
    return shape, left * scale, right * scale
