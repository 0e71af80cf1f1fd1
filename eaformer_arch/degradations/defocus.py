"""A lens focused at the wrong distance."""

import numpy as np
from numpy.random import Generator

from .arrays import (
    apply_gaussian_blur,
    apply_kernel,
    blend_images,
)
from .light import GAMMA, encode_gamma, estimate_radiance
from .masks import restore_random_region
from .sampling import (
    build_kernel_axes,
    resolve_strength,
    sample_smooth_field,
)


def add_defocus(
    clean: np.ndarray,
    rng: Generator,
    strength: float | None = None,
    radius: float | None = None,
    gamma: float = GAMMA,
    partly: float = 0,
) -> np.ndarray:
    """Blur with an aperture of `radius` pixels (2 to 6 by `strength`), which may vary over the image."""
    radius = 2 + 4 * resolve_strength(strength, rng) if radius is None else radius
    light = estimate_radiance(clean, gamma, rng)
    shape_seed = rng.integers(1 << 32)  # Both kernels have the same aperture shape.
    defocused = apply_kernel(light, _sample_aperture(radius, np.random.default_rng(shape_seed)))
    if rng.random() < 0.5:
        near = apply_kernel(
            light, _sample_aperture(radius * rng.uniform(0.5, 0.9), np.random.default_rng(shape_seed))
        )
        defocused = blend_images(
            defocused, near, np.clip(3 * sample_smooth_field(clean.shape, rng) - 1, 0, 1)
        )
    return restore_random_region(encode_gamma(defocused, gamma), clean, partly, rng)


def _sample_aperture(radius: float, rng: Generator) -> np.ndarray:
    """A disc or a polygon, compressed as by vignetting, with a bright or a soft border."""
    parallel, normal = build_kernel_axes(radius * 1.4 + 1, rng.uniform(0, 2 * np.pi))
    normal = normal * max(rng.uniform(0.6, 1.25), 1)
    distance = np.hypot(parallel, normal)
    if rng.random() < 0.4:
        sector = 2 * np.pi / rng.integers(5, 10)
        distance *= np.cos(np.arctan2(parallel, normal) % sector - sector / 2) / np.cos(sector / 2)
    radial_gain = 1 + np.clip(rng.normal(0, 0.3), -0.8, 0.8) * np.minimum(distance / max(radius, 1), 1) ** 2
    return apply_gaussian_blur(
        np.clip(radius + 0.5 - distance, 0, 1) * radial_gain, max(rng.uniform(-0.2, 0.25), 0) * radius
    )
