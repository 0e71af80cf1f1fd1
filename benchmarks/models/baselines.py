"""What a photo editor offers for each task, at one setting for all images. 8-bit RGB in and out."""

import cv2
import numpy as np


def apply_non_local_means(image: np.ndarray) -> np.ndarray:
    """OpenCV's, as strong as the noise that the finest diagonal detail suggests (Donoho's estimate)."""
    green = image[..., 1].astype(np.float32)
    diagonal = np.diff(np.diff(green, axis=0), axis=1) / 2
    strength = max(0.5 * float(np.median(np.abs(diagonal))) / 0.6745, 3)
    restored = cv2.fastNlMeansDenoisingColored(image[..., ::-1].copy(), None, strength, strength, 5, 15)
    return restored[..., ::-1]


def apply_automatic_gamma(image: np.ndarray) -> np.ndarray:
    """The curve that lifts the mean level to 0.45."""
    exponent = min(np.log(0.45) / np.log(np.clip(image.mean() / 255, 0.01, 0.99)), 1)
    return np.rint(255 * (image / 255) ** exponent).astype(np.uint8)


def apply_opening(image: np.ndarray) -> np.ndarray:
    """Removes whatever is bright and under three pixels wide."""
    return cv2.morphologyEx(image, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))


def apply_unsharp_mask(image: np.ndarray) -> np.ndarray:
    return cv2.addWeighted(image, 1.7, cv2.GaussianBlur(image, (0, 0), 2.5), -0.7, 0)


BASELINES = {
    "denoise": apply_non_local_means,
    "lowlight": apply_automatic_gamma,
    "derain": apply_opening,
    "desnow": apply_opening,
    "deblur": apply_unsharp_mask,
    "defocus": apply_unsharp_mask,
}
