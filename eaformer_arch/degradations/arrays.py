"""Array operations shared by the degradations.

They use OpenCV where NumPy is slow: in reductions and broadcasts over a last axis of length 3.
"""

from functools import reduce

import cv2
import numpy as np


def repeat_channels(plane: np.ndarray, channel_count: int) -> np.ndarray:
    """Copy an H×W plane to each channel of a float32 H×W×C array."""
    return cv2.merge([plane.astype(np.float32, copy=False)] * channel_count).reshape(*plane.shape, -1)


def compute_channel_mean(image: np.ndarray) -> np.ndarray:
    return reduce(np.add, image.transpose(2, 0, 1)) / np.float32(image.shape[2])


def compute_channel_max(image: np.ndarray) -> np.ndarray:
    return reduce(np.maximum, image.transpose(2, 0, 1))


def blend_images(background: np.ndarray, foreground: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Interpolate linearly between two H×W×C images by an H×W `alpha`."""
    return background + repeat_channels(alpha, background.shape[2]) * (foreground - background)


def apply_gaussian_blur(image: np.ndarray, sigma_x: float, sigma_y: float | None = None) -> np.ndarray:
    sigma_y = sigma_x if sigma_y is None else sigma_y
    blurred = cv2.GaussianBlur(image, (0, 0), sigmaX=max(sigma_x, 0.01), sigmaY=max(sigma_y, 0.01))
    return blurred.reshape(image.shape)


def apply_kernel(image: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    """Correlate with an odd-sized `kernel`, normalised to sum to 1. Borders are reflected."""
    kernel = (kernel / kernel.sum()).astype(np.float32)
    rows, columns = np.nonzero(kernel)
    # Above about 100 taps, filter2D's DFT is faster than one pass for each tap.
    if len(rows) > 100 or len(kernel) < 11:
        return cv2.filter2D(image, -1, kernel).reshape(image.shape)
    pad_y, pad_x = kernel.shape[0] // 2, kernel.shape[1] // 2
    padded = cv2.copyMakeBorder(image, pad_y, pad_y, pad_x, pad_x, cv2.BORDER_REFLECT_101)
    height, width = image.shape[:2]
    output = np.zeros_like(padded[:height, :width], order="C")
    for row, column in zip(rows.tolist(), columns.tolist(), strict=True):
        shifted = padded[row : row + height, column : column + width]
        cv2.scaleAdd(shifted, float(kernel[row, column]), output, output)
    return output.reshape(image.shape)


def resize_image(image: np.ndarray, shape: tuple[int, ...], interpolation: int) -> np.ndarray:
    """Resize to `shape[:2]` (height, width), keeping a channel axis of length 1."""
    resized = cv2.resize(image, (shape[1], shape[0]), interpolation=interpolation)
    return resized.reshape(*shape[:2], *image.shape[2:])


def apply_guided_filter(plane: np.ndarray, guide: np.ndarray, radius: float, epsilon: float) -> np.ndarray:
    """Smooth `plane`, keeping only the edges that it shares with `guide` (He et al., 2010)."""
    window = (2 * int(radius) + 3,) * 2
    guide_mean, plane_mean = cv2.blur(guide, window), cv2.blur(plane, window)
    variance = np.maximum(cv2.blur(guide * guide, window) - guide_mean * guide_mean, 0)
    slope = (cv2.blur(guide * plane, window) - guide_mean * plane_mean) / (variance + epsilon)
    return cv2.blur(slope, window) * guide + cv2.blur(plane_mean - slope * guide_mean, window)
