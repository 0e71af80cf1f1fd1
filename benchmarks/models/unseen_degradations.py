"""Test degradations that no model trains on. They share no code or method with `eaformer_arch.degradations`.

Rain and snow are particles in front of a pinhole camera, drawn at three times the size and added in linear
light. Each function takes and returns 8-bit RGB; `amount` runs from 0 to 1.
"""

import io
from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFilter
from scipy import ndimage, signal

SUPERSAMPLING = 3
DEPTHS = (6.0, 4.0, 2.5, 1.5, 1.0)  # Far to near, in units of the nearest.
Painter = Callable[[ImageDraw.ImageDraw, np.ndarray, float], None]


def add_rain(clean: np.ndarray, amount: float, rng: Generator) -> np.ndarray:
    """Drops of exponentially distributed size (Marshall and Palmer). Large ones fall faster and steeper."""
    wind, exposure = rng.uniform(-0.5, 0.5), rng.uniform(35, 80)

    def paint(canvas: ImageDraw.ImageDraw, at: np.ndarray, depth: float) -> None:
        size = 0.6 + min(rng.exponential(0.5), 2)
        fall = np.array([wind + rng.normal(0, 0.03), size**0.5]) * exposure / depth * SUPERSAMPLING
        width = max(round(2.2 * size / depth * SUPERSAMPLING), 1)
        canvas.line([*at, *(at + fall)], fill=int(rng.uniform(25, 120)), width=width)

    return _composite_particles(clean, 6e-5 * 30**amount, paint, rng)


def add_snow(clean: np.ndarray, amount: float, rng: Generator) -> np.ndarray:
    """Clumps of a few crystals, each drawn along its fall."""
    fall = np.array([rng.uniform(-0.8, 0.8), 1]) * rng.uniform(0, 12)

    def paint(canvas: ImageDraw.ImageDraw, at: np.ndarray, depth: float) -> None:
        size, level = rng.lognormal(1.2, 0.3) / depth * SUPERSAMPLING, int(rng.uniform(70, 230))
        for crystal in at + rng.normal(0, 0.5 * size, (rng.integers(1, 4), 2)):
            for moment in np.linspace(0, 1, 4):
                centre = crystal + moment * fall / depth * SUPERSAMPLING
                canvas.ellipse([*(centre - 0.7 * size), *(centre + 0.7 * size)], fill=level)

    return _composite_particles(clean, 4e-5 * 5**amount, paint, rng)


def _composite_particles(clean: np.ndarray, density: float, paint: Painter, rng: Generator) -> np.ndarray:
    height, width = clean.shape[:2]
    light, focus = (clean / 255) ** 2.2, rng.uniform(2.5, 8)
    for depth in DEPTHS:
        layer = Image.new("L", (width * SUPERSAMPLING, height * SUPERSAMPLING))
        canvas = ImageDraw.Draw(layer)
        # A layer twice as far spans four times the area.
        for at in rng.uniform(-0.1, 1.1, (int(density * depth**2 * height * width), 2)) * layer.size:
            paint(canvas, at, depth)
        unfocused = layer.reduce(SUPERSAMPLING).filter(
            ImageFilter.GaussianBlur(2 * abs(1 / depth - 1 / focus))
        )
        opacity = (np.asarray(unfocused)[..., None] / 255) ** 1.5
        light = light * (1 - opacity) + 0.9 * opacity
    return _round_levels(255 * light ** (1 / 2.2))


def add_noise(clean: np.ndarray, sigma: float, rng: Generator) -> np.ndarray:
    return _round_levels(clean + rng.normal(0, sigma, clean.shape))


def add_shake(clean: np.ndarray, kernel: np.ndarray, rng: Generator) -> np.ndarray:
    """A measured kernel, moved so that its centre of mass is its middle, then noise of σ = 1."""
    kernel = np.pad(kernel, 8)
    offset = (np.array(kernel.shape) - 1) / 2 - ndimage.center_of_mass(kernel)
    return add_noise(_convolve_image(clean, ndimage.shift(kernel, offset, order=1)), 1, rng)


def add_defocus(clean: np.ndarray, amount: float, rng: Generator) -> np.ndarray:
    """A round or six-bladed aperture of 2 to 6 pixels' radius, then noise of σ = 2 and JPEG at quality 90."""
    radius, size = (2 + 4 * amount) * 8, 17 * 8
    aperture = Image.new("L", (size, size))
    blades = int(rng.choice([6, 48]))
    middle = (size - 1) / 2
    ImageDraw.Draw(aperture).regular_polygon((middle, middle, radius), blades, rng.uniform(0, 60), fill=255)
    light = _convolve_image((clean / 255) ** 2.2, np.asarray(aperture.reduce(8), float))
    file = io.BytesIO()
    noisy = add_noise(255 * light.clip(0) ** (1 / 2.2), 2, rng)
    Image.fromarray(noisy).save(file, "jpeg", quality=90)
    return np.array(Image.open(file))


def _convolve_image(image: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    padded = np.pad(image, [(size // 2,) * 2 for size in kernel.shape] + [(0, 0)], mode="reflect")
    return signal.fftconvolve(
        padded.astype(float), kernel[..., None] / kernel.sum(), mode="valid", axes=(0, 1)
    )


def _round_levels(levels: np.ndarray) -> np.ndarray:
    return np.rint(levels.clip(0, 255)).astype(np.uint8)
