"""Motion blur from camera shake and moving objects."""

import cv2
import numpy as np
from numpy.random import Generator

from .arrays import apply_gaussian_blur, apply_kernel, blend_images, repeat_channels, resize_image
from .light import GAMMA, encode_gamma, estimate_radiance
from .masks import restore_random_region, sample_object_mask
from .sampling import resolve_strength, sample_smooth_field

_SAMPLE_COUNT = 96
_INPAINTING_STRIDE = 8


def add_motion_blur(
    clean: np.ndarray,
    rng: Generator,
    strength: float | None = None,
    length: float | None = None,
    gamma: float = GAMMA,
    partly: float = 0,
    tremor: float | None = None,
    frames: float | None = None,
    objects: float = 0,
) -> np.ndarray:
    """Average light along a zero-mean trajectory of `length` pixels (5 to 21 by `strength`).

    Without a moving object, half of the trajectories rotate and scale across the image, as under camera roll
    or parallax.

    Args:
        partly: The probability that a region stays sharp.
        tremor: The amplitude of the shake, relative to the constant velocity.
        frames: Split the exposure into this many short ones, as in averaged video.
        objects: The probability that one object follows a second trajectory and occludes the background.
    """
    length = 5 + 16 * resolve_strength(strength, rng) if length is None else length
    trajectory = length * _sample_trajectory(rng, tremor)
    times = _sample_exposure_times(frames, rng)
    radiance = estimate_radiance(clean, gamma, rng)
    if objects and rng.random() < objects:
        relative = length * rng.uniform(0.3, 1) * _sample_trajectory(rng, 0.3 * rng.random())
        trajectories = [trajectory * rng.random() ** 2, trajectory * rng.uniform(0, 0.6) + relative]
        # In one order the object moves past the scene, and in the other the camera tracks the object.
        background, foreground = (
            _rasterize_trajectory(trajectories[index], times) for index in rng.permutation(2)
        )
        blurred = _blur_layers(radiance, sample_object_mask(clean, rng), background, foreground)
    else:
        blurred = apply_kernel(radiance, _rasterize_trajectory(trajectory, times))
        if rng.random() < 0.5:
            rotated = trajectory * rng.uniform(0.7, 1) * np.exp(1j * rng.normal(0, 0.15))
            second = apply_kernel(radiance, _rasterize_trajectory(rotated, times))
            blurred = blend_images(blurred, second, sample_smooth_field(clean.shape, rng))
    return restore_random_region(encode_gamma(blurred, gamma), clean, partly, rng)


def _sample_trajectory(rng: Generator, shake_amplitude: float | None) -> np.ndarray:
    """Complex positions at uniform times, with an arc length of 1.

    The velocity is a constant plus low harmonics, so it drops at turns, as in measured camera shake.
    """
    time, harmonics = np.linspace(0, 1, _SAMPLE_COUNT)[:, None], np.arange(1, 7)
    amplitudes = (rng.normal(size=6) + 1j * rng.normal(size=6)) * harmonics ** -rng.uniform(0.6, 1.6)
    shake = (amplitudes * np.cos(np.pi * harmonics * time + rng.uniform(0, 2 * np.pi, 6))).sum(1)
    drift = np.exp(2j * np.pi * rng.random())
    velocity = drift + (1.6 * rng.random() ** 2 if shake_amplitude is None else shake_amplitude) * shake
    return np.cumsum(velocity) / np.abs(velocity).sum()


def _sample_exposure_times(frames: float | None, rng: Generator) -> np.ndarray:
    """Times in [0, 1] at which the shutter is open: all of them, or a random duty cycle of each frame."""
    if frames is None:
        return np.linspace(0, 1, _SAMPLE_COUNT)
    frame_count, duty_cycle = round(frames), rng.random() ** 2
    offsets = 0.5 + duty_cycle * np.linspace(-0.45, 0.45, 8)
    return (np.arange(frame_count)[:, None] + offsets).ravel() / frame_count


def _rasterize_trajectory(trajectory: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return the unnormalized point spread function of `trajectory` at `times`, centred on its centroid."""
    points = np.interp(times, np.linspace(0, 1, len(trajectory)), trajectory)
    points -= points.mean()
    radius = int(np.abs(points).max()) + 1
    grid = np.arange(-radius, radius + 1)
    rows, columns = (np.maximum(0, 1 - np.abs(grid - axis[:, None])) for axis in (points.imag, points.real))
    return rows.T @ columns


def _blur_layers(
    radiance: np.ndarray, mask: np.ndarray, background_kernel: np.ndarray, foreground_kernel: np.ndarray
) -> np.ndarray:
    """Blur the object under `mask` and the background separately, and composite by the blurred mask."""
    channel_count = radiance.shape[2]
    alpha = repeat_channels(mask, channel_count)
    background = apply_kernel(
        blend_images(radiance, _inpaint_background(radiance, alpha), mask > 0.5), background_kernel
    )
    coverage = repeat_channels(apply_kernel(mask, foreground_kernel), channel_count)
    return apply_kernel(radiance * alpha, foreground_kernel) + (1 - coverage) * background


def _inpaint_background(radiance: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Estimate the occluded background by normalised convolution at low resolution."""
    stride = _INPAINTING_STRIDE
    weights = 1.001 - alpha[::stride, ::stride]  # Never zero, since it is a divisor.
    estimate = apply_gaussian_blur(radiance[::stride, ::stride] * weights, 1.5) / apply_gaussian_blur(
        weights, 1.5
    )
    return resize_image(estimate, radiance.shape, cv2.INTER_LINEAR)
