"""Computes the windows of training patches and centre crops."""

import cv2
import numpy as np

from ..files.images import to_gray
from .patch_grid import PatchGrid

Window = tuple[slice, slice]


def compute_patch_windows(clean: np.ndarray, patches: PatchGrid) -> list[Window]:
    """Return the windows in row-major order, or an empty list if the image is not split."""
    height, width = clean.shape[:2]
    if min(height, width) <= patches.min_image_size or max(height, width) <= patches.size:
        return []
    windows = [
        (rows, columns)
        for rows in _compute_spans(height, patches)
        for columns in _compute_spans(width, patches)
    ]
    dropped = int(len(windows) * patches.drop_fraction)
    if dropped:
        kept = np.argsort(_compute_sharpness(clean, windows), kind="stable")[dropped:]
        windows = [windows[index] for index in sorted(kept)]
    return windows


def compute_center_window(image: np.ndarray, size: int) -> Window:
    top, left = (max(0, (length - size) // 2) for length in image.shape[:2])
    return slice(top, top + size), slice(left, left + size)


def _compute_spans(length: int, patches: PatchGrid) -> list[slice]:
    last = max(0, length - patches.size)
    return [slice(start, start + patches.size) for start in [*range(0, last, patches.stride), last]]


def _compute_sharpness(clean: np.ndarray, windows: list[Window]) -> np.ndarray:
    """DPDD's measure: gradient energy at four scales, each stretched to [0, 1] over the image, multiplied."""
    gray = to_gray(clean)[..., 0].astype(np.float32)
    scores = np.array([[_sum_gradients(gray[window], size) for size in (3, 7, 11, 15)] for window in windows])
    spread = np.ptp(scores, axis=0)
    return ((scores - scores.min(axis=0)) / np.where(spread > 0, spread, 1)).prod(axis=1)


def _sum_gradients(gray: np.ndarray, size: int) -> float:
    gradient_x, gradient_y = (cv2.Sobel(gray, cv2.CV_32F, dx, 1 - dx, ksize=size) for dx in (1, 0))
    return float(cv2.magnitude(gradient_x, gradient_y).sum(dtype=np.float64))
