"""PSNR, MAE and the variants of SSIM that benchmarks use."""

import math
from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np

C1, C2 = 0.01**2, 0.03**2
GAUSSIAN = cv2.getGaussianKernel(11, 1.5).ravel()
UNIFORM = np.full(7, 1 / 7)
CHUNK_ROW_COUNT = 96  # Keeps the temporaries in cache, and memory independent of the image's height.


class ScoredPair(NamedTuple):
    """Two float32 H×W×C images in RGB order with peak 1, and optionally the H×W pixels that count."""

    restored: np.ndarray
    clean: np.ndarray
    mask: np.ndarray | None = None

    def map_images(self, transform: Callable[[np.ndarray], np.ndarray]) -> "ScoredPair":
        return ScoredPair(transform(self.restored), transform(self.clean), self.mask)


def split_rows(image: np.ndarray) -> list[slice]:
    return [slice(top, top + CHUNK_ROW_COUNT) for top in range(0, len(image), CHUNK_ROW_COUNT)]


def compute_psnr(pair: ScoredPair) -> float:
    """In dB; infinite for identical images."""
    squared = np.square(pair.restored - pair.clean)
    error = (squared if pair.mask is None else squared[pair.mask]).mean(dtype=np.float64)
    return -10 * math.log10(error) if error else math.inf


def compute_mae(pair: ScoredPair) -> float:
    return float(np.abs(pair.restored - pair.clean).mean(dtype=np.float64))


def compute_wang_ssim(pair: ScoredPair) -> float:
    """Wang et al. (2004), and BasicSR: an 11×11 Gaussian window wherever it fits, channels averaged."""
    return _compute_mean_ssim(pair, GAUSSIAN)


def compute_uniform_ssim(pair: ScoredPair) -> float:
    """scikit-image's default: a 7×7 box and sample covariance."""
    return _compute_mean_ssim(pair, UNIFORM, variance_scale=49 / 48)


def compute_volume_ssim(pair: ScoredPair) -> float:
    """MATLAB's `ssim`, which takes RGB for a volume: an 11×11×11 Gaussian over replicated borders."""
    radius = len(GAUSSIAN) // 2
    identity = np.pad(np.eye(pair.clean.shape[2]), ((radius, radius), (0, 0)), mode="edge")
    channel_filter = np.lib.stride_tricks.sliding_window_view(identity, len(GAUSSIAN), axis=0) @ GAUSSIAN
    padded = pair.map_images(
        lambda image: np.pad(image, ((radius, radius), (radius, radius), (0, 0)), mode="edge")
    )
    return _compute_mean_ssim(padded, GAUSSIAN, channel_filter=channel_filter)


def compute_pooled_ssim(pair: ScoredPair) -> float:
    """ConvIR's: Wang after pooling. Its size comes from the dimensions rounded up *past* a multiple of 32."""
    height, width = ((length // 32 + 1) * 32 for length in pair.clean.shape[:2])
    ratio = max(1, round(min(height, width) / 256))
    return compute_wang_ssim(
        pair.map_images(lambda image: _pool_adaptive_average(image, height // ratio, width // ratio))
    )


def _pool_adaptive_average(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """torch's `adaptive_avg_pool2d`, whose cells overlap, unlike those of OpenCV's area resizing."""
    sums = cv2.integral(image, sdepth=cv2.CV_64F).reshape(image.shape[0] + 1, image.shape[1] + 1, -1)
    for cells in (height, width):
        edges = np.arange(cells + 1) * (len(sums) - 1)
        starts, stops = edges[:-1] // cells, -(-edges[1:] // cells)
        sums = ((sums[stops] - sums[starts]) / (stops - starts)[:, None, None]).swapaxes(0, 1)
    return np.ascontiguousarray(sums, dtype=np.float32)


def _compute_mean_ssim(
    pair: ScoredPair,
    window: np.ndarray,
    variance_scale: float = 1.0,
    channel_filter: np.ndarray | None = None,
) -> float:
    """The mean over every position where the separable window fits, or NaN if there is none.

    With s = x + y and d = x − y, SSIM = (1 − 2μd² / (μs² + μd² + 2C₁)) · (1 − 2σd² / (σs² + σd² + 2C₂)).
    That takes four filters instead of five, and its rounding errors shrink with d, so float32 is enough.
    """
    radius = len(window) // 2
    height, width, channels = pair.clean.shape
    if min(height, width) < len(window):
        return math.nan

    def compute_local_mean(values: np.ndarray) -> np.ndarray:
        means = cv2.sepFilter2D(values, -1, window, window)[radius:-radius]
        return means if channel_filter is None else cv2.transform(means, channel_filter)

    total, count = 0.0, 0
    for top in range(0, height - 2 * radius, CHUNK_ROW_COUNT):
        rows = slice(top, top + CHUNK_ROW_COUNT + 2 * radius)
        centred_sum, difference = (
            pair.restored[rows] + pair.clean[rows] - 1,
            pair.restored[rows] - pair.clean[rows],
        )
        mean_sum, mean_difference_squared = (
            compute_local_mean(centred_sum),
            compute_local_mean(difference) ** 2,
        )
        variance_sum = compute_local_mean(centred_sum**2) - mean_sum**2
        variance_difference = compute_local_mean(difference**2) - mean_difference_squared
        luminance = 1 - 2 * mean_difference_squared / ((mean_sum + 1) ** 2 + mean_difference_squared + 2 * C1)
        structure = 1 - 2 * variance_difference / (
            variance_sum + variance_difference + 2 * C2 / variance_scale
        )
        similarity = (luminance * structure).reshape(-1, width, channels)[:, radius:-radius]
        if pair.mask is not None:
            similarity = similarity[pair.mask[rows][radius:-radius, radius:-radius]]
        total += float(similarity.sum(dtype=np.float64))
        count += similarity.size
    return total / count if count else math.nan
