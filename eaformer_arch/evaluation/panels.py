"""Degraded, restored and clean, side by side."""

import cv2
import numpy as np

from ..data.patches import compute_center_window
from ..files.images import from_float, to_rgb

MAX_PANEL_SIZE = 512  # A centre crop shows the detail, and keeps a week of TensorBoard logs small.
GAP = 4


def concatenate_panels(degraded: np.ndarray, restored: np.ndarray, clean: np.ndarray | None) -> np.ndarray:
    """One 8-bit RGB image of float H×W×C images. A dual-pixel input shows its first view."""
    height, width = restored.shape[:2]
    degraded = degraded[..., :3] if degraded.shape[2] >= 3 else degraded[..., :1]
    if degraded.shape[:2] != (height, width):
        degraded = np.atleast_3d(cv2.resize(degraded, (width, height), interpolation=cv2.INTER_NEAREST))
    panels = [
        to_rgb(from_float(image[compute_center_window(restored, MAX_PANEL_SIZE)], np.uint8))
        for image in (degraded, restored, clean)
        if image is not None
    ]
    return np.hstack([np.pad(p, ((0, 0), (0, GAP), (0, 0)), constant_values=255) for p in panels])[:, :-GAP]
