"""A low-resolution pass, for degradations and lighting that exceed a small network's receptive field."""

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

# About the size at which rain, snow and shake span the few pixels that they do in training.
COARSE_PIXEL_COUNT = 500_000
# The multiples of that count between which the pass fades in. Below, it would repeat the first pass's work.
_FADE_RANGE = 2, 4
# The ratios of the correction to the fine detail between which `only_if_soft` fades the correction in.
_SOFTNESS_RANGE = 0.9, 1.1
# Added to the numerator and denominator of a gain, which near black would be dominated by noise.
_PEDESTAL = 0.04
# The bilateral grid of `smooth_tone_gain`: luminance bins, cells on each axis, and smoothing in cells.
_BIN_COUNT, _CELL_COUNT, _GRID_SIGMA = 16, 24, 4.5
# The input's 99th percentile of luminance at which that smoothing starts, and at which it is complete.
_GUIDE_RANGE = 0.15, 0.35
# That smoothing raises no pixel above this level, so it clips no highlight.
_MAX_LIFTED_LEVEL = 0.97


def compute_coarse_weight(height: int, width: int) -> float:
    """Return the coarse pass's weight in [0, 1]. It is continuous in the image's size."""
    return float(np.interp(height * width / COARSE_PIXEL_COUNT, _FADE_RANGE, (0, 1)))


def compute_coarse_size(height: int, width: int) -> tuple[int, int]:
    """Return the reduced copy's height and width."""
    reduction = (height * width / COARSE_PIXEL_COUNT) ** 0.5
    return max(round(height / reduction), 1), max(round(width / reduction), 1)


def add_coarse_correction(
    image: Tensor, size: tuple[int, int], network: Callable[[Tensor], Tensor], only_if_soft: bool
) -> Tensor:
    """Add to a 1×C×H×W image what `network` changes in a copy of that size. Finer detail stays as it is.

    In that copy, texture can resemble grain. Real texture extends to higher frequencies and coarse grain
    does not, so `only_if_soft` drops a correction that is weaker than the detail which the copy lacks.
    """
    upsample = partial(_resize_tensor, size=image.shape[2:], interpolation=cv2.INTER_CUBIC)
    reduced = _resize_tensor(image, size, cv2.INTER_AREA).clamp_(0, 1)
    correction = network(reduced) - reduced
    if only_if_soft:
        detail = upsample(reduced).sub_(image).std().clamp_min(1e-12)
        correction *= float(np.interp(float(correction.std() / detail), _SOFTNESS_RANGE, (0, 1)))
    return upsample(correction).add_(image)


def take_coarse_tone(
    restored: Tensor, original: Tensor, size: tuple[int, int], network: Callable[[Tensor], Tensor]
) -> Tensor:
    """Give `restored` the brightness and colours that `network` gives a copy of `original` at that size.

    At full size its receptive field covers part of a surface, so the gain varies within surfaces.
    """
    shifted = restored.clamp(0, 1).add_(_PEDESTAL)
    reduced = _resize_tensor(original, size, cv2.INTER_AREA)
    target = smooth_tone_gain(network(reduced), reduced).clamp(0, 1) + _PEDESTAL
    gain = target / _resize_tensor(shifted, size, cv2.INTER_AREA)
    # Not cubic, whose overshoot would outline a subject.
    return shifted.mul_(_resize_tensor(gain, restored.shape[2:], cv2.INTER_LINEAR)).sub_(_PEDESTAL)


def smooth_tone_gain(restored: Tensor, original: Tensor) -> Tensor:
    """Refit the gain from `original` to `restored` as a smooth function of position and input luminance.

    Nearby pixels of equal luminance then get equal gains, so a surface is not brightened in patches. An
    image that is dark throughout is returned unchanged: its luminance is too noisy to guide the fit.
    """
    restored = restored.clamp(0, 1)
    luminance = _compute_luminance(original)
    weight = float(np.interp(np.quantile(luminance[::4, ::4], 0.99), _GUIDE_RANGE, (0, 1)))
    if not weight:
        return restored
    log_gain = np.log((_compute_luminance(restored) + _PEDESTAL) / (luminance + _PEDESTAL))
    correction = _filter_bilaterally(log_gain, np.log(luminance + 0.01)).sub_(torch.from_numpy(log_gain))
    smoothed = (restored + _PEDESTAL).mul_(correction.mul_(weight).exp_()).sub_(_PEDESTAL)
    return smoothed.clamp_max_(restored.clamp_min_(_MAX_LIFTED_LEVEL))


def _compute_luminance(image: Tensor) -> np.ndarray:
    """The H×W mean over channels, blurred so that noise and fine detail do not enter the gain."""
    return cv2.GaussianBlur(image[0].mean(0).clamp_(0, 1).float().numpy(), (0, 0), 2)


def _filter_bilaterally(plane: np.ndarray, guide: np.ndarray) -> Tensor:
    """Average `plane` over nearby pixels with similar `guide` in a bilateral grid (Chen et al., 2007)."""
    x, y = np.meshgrid(*(np.linspace(0, 1, length, dtype=np.float32) for length in plane.shape[::-1]))
    z = (guide - guide.min()) / max(np.ptp(guide), 1e-3)
    lower_bin = np.minimum(z * (_BIN_COUNT - 1), _BIN_COUNT - 2).astype(np.int32)
    fraction = z * (_BIN_COUNT - 1) - lower_bin
    row, column = (np.rint(axis * (_CELL_COUNT - 1)).astype(np.int32) for axis in (y, x))
    indices = ((row * _CELL_COUNT + column) * _BIN_COUNT + lower_bin).ravel()

    def accumulate_grid(values: np.ndarray | float) -> np.ndarray:
        size = _CELL_COUNT**2 * _BIN_COUNT
        grid = np.bincount(indices, ((1 - fraction) * values).ravel(), size)
        grid += np.bincount(indices + 1, (fraction * values).ravel(), size)
        return cv2.GaussianBlur(grid.reshape(_CELL_COUNT, _CELL_COUNT, _BIN_COUNT), (0, 0), _GRID_SIGMA)

    means = torch.from_numpy(accumulate_grid(plane) / (accumulate_grid(1) + 1e-12)).float()
    coordinates = torch.from_numpy(np.stack([z, x, y], -1)).mul_(2).sub_(1)
    return functional.grid_sample(means[None, None], coordinates[None, None], align_corners=True)[0, 0, 0]


def _resize_tensor(image: Tensor, size: tuple[int, ...], interpolation: int) -> Tensor:
    # torch has no exact area average for a fractional factor, and its smoother filters would resemble blur.
    pixels = cv2.resize(image[0].permute(1, 2, 0).numpy(), size[::-1], interpolation=interpolation)
    return torch.from_numpy(np.atleast_3d(pixels)).permute(2, 0, 1)[None]
