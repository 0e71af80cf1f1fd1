"""Optional augmentations that prepare a model for photos unlike its training set.

Each `probability` is the value of the corresponding key under the dataset's `variety` option. `images` holds
the target, followed by the stored input if there is one.
"""

import math
import random

import cv2
import numpy as np

from ...degradations.arrays import (
    apply_gaussian_blur,
    blend_images,
    compute_channel_mean,
    repeat_channels,
    resize_image,
)
from ...degradations.masks import sample_region_mask
from ...degradations.sampling import sample_smooth_field

_DETAIL_CANDIDATE_COUNT = 3
# Detail is estimated on every nth row.
_DETAIL_ROW_STRIDE = 4


def overview(images: list[np.ndarray], size: int, probability: float) -> list[np.ndarray]:
    """Subsample so that a patch spans the scene. Unlike resizing, this preserves the noise variance."""
    if not _sample_bernoulli(probability):
        return images
    stride = max(min(images[0].shape[:2]) // size, 1)
    top, left = random.randrange(stride), random.randrange(stride)
    return [image[top::stride, left::stride] for image in images]


def sample_crop_size(image: np.ndarray, size: int, zoom: list[float] | None) -> int:
    """The crop size whose resizing to `size` scales by a factor in `zoom`, limited by the image's size."""
    if not zoom:
        return size
    crop_size = round(size / math.exp(random.uniform(math.log(zoom[0]), math.log(zoom[1]))))
    return max(min(crop_size, max(min(image.shape[:2]), size)), 1)


def sample_crop_origin(image: np.ndarray, size: int, detail_probability: float) -> tuple[int, int]:
    """A uniform (top, left) or, with `detail_probability`, the most detailed of several candidates."""
    candidate_count = _DETAIL_CANDIDATE_COUNT if _sample_bernoulli(detail_probability) else 1
    origins = [
        (random.randint(0, image.shape[0] - size), random.randint(0, image.shape[1] - size))
        for _ in range(candidate_count)
    ]

    def measure_detail(origin: tuple[int, int]) -> float:
        top, left = origin
        plane = image[top : top + size : _DETAIL_ROW_STRIDE, left : left + size, 0]
        return cv2.norm(cv2.Laplacian(plane, cv2.CV_32F), cv2.NORM_L1)

    return max(origins, key=measure_detail) if candidate_count > 1 else origins[0]


def resize_patch(patch: np.ndarray, size: int) -> np.ndarray:
    if len(patch) == size:
        return patch
    interpolation = cv2.INTER_AREA if len(patch) > size else cv2.INTER_CUBIC
    return resize_image(patch, (size, size), interpolation).clip(0, 1)


def remove_colour(images: list[np.ndarray], probability: float) -> list[np.ndarray]:
    if not _sample_bernoulli(probability):
        return images
    return [_compute_grey(image) for image in images]


def add_lens_blur(images: list[np.ndarray], probability: float) -> list[np.ndarray]:
    """Reduce sharpness to that of a camera's native pixels, in half of the cases with in-camera sharpening.

    A model whose targets are all downscaled photos learns to over-sharpen.
    """
    if not _sample_bernoulli(probability):
        return images
    sigma, amount = random.uniform(0.4, 1), max(random.uniform(-0.8, 0.8), 0)
    images = [apply_gaussian_blur(image, sigma) for image in images]
    if not amount:
        return images
    return [
        (image + amount * (image - apply_gaussian_blur(image, 1.5 * sigma))).clip(0, 1) for image in images
    ]


def add_haze(images: list[np.ndarray], probability: float) -> list[np.ndarray]:
    """Blend towards a grey airlight. The target is hazy too, so a model learns to preserve haze."""
    if not _sample_bernoulli(probability):
        return images
    rng = np.random.default_rng(random.getrandbits(64))
    shape = images[0].shape
    opacity = rng.uniform(0.1, 0.6) * (0.5 + sample_smooth_field(shape, rng))
    airlight = _fill_colour(shape, np.multiply(rng.uniform(0.3, 0.85), rng.uniform(0.96, 1.04, shape[2])))
    return [blend_images(image, airlight, opacity) for image in images]


def add_night_sky(images: list[np.ndarray], probability: float) -> list[np.ndarray]:
    """Replace much of the scene with a dark, smooth sky. It is in the target, so a model keeps it dark."""
    if not _sample_bernoulli(probability):
        return images
    rng = np.random.default_rng(random.getrandbits(64))
    shape = images[0].shape
    scene_mask = sample_region_mask(images[0], rng.uniform(0.15, 0.7), rng)
    colour = np.multiply(0.16 * rng.random() ** 2, rng.uniform(0.6, 1.2, shape[2]))
    glow = 1 + rng.random() * (sample_smooth_field(shape, rng, max(shape)) - 0.5)
    sky = _fill_colour(shape, colour) * repeat_channels(glow, shape[2])
    return [blend_images(sky, image, scene_mask) for image in images]


def apply_tint(images: list[np.ndarray], probability: float) -> list[np.ndarray]:
    """Simulate coloured light: mostly sodium or tungsten, and otherwise a random hue."""
    if images[0].shape[2] != 3 or not _sample_bernoulli(probability):
        return images
    min_gain = random.uniform(0.05, 0.7)
    gains = [1, min_gain ** random.uniform(0.15, 0.55), min_gain]
    if random.random() < 0.3:
        random.shuffle(gains)
    return [image * _fill_colour(image.shape, np.array(gains)) for image in images]


def recolour(images: list[np.ndarray], probability: float) -> list[np.ndarray]:
    """Permute the channels and scale the saturation. Without a stored input, also change the exposure."""
    if not _sample_bernoulli(probability):
        return images
    order = random.sample(range(images[0].shape[2]), images[0].shape[2])
    saturation = max(random.uniform(-0.3, 2.5), 0)
    exposure = 2 ** random.uniform(-2.5, 1) if len(images) == 1 else 1
    return [
        np.clip(exposure * (grey + saturation * (image.take(order, 2) - grey)), 0, 1)
        for image, grey in zip(images, map(_compute_grey, images), strict=True)
    ]


def soften(degraded: np.ndarray, clean: np.ndarray, probability: float) -> np.ndarray:
    """Blend towards `clean`, fully in half of the cases, so that a model learns to preserve clean inputs."""
    if not _sample_bernoulli(probability):
        return degraded
    return degraded + min(random.uniform(0, 2), 1) * (clean - degraded)


def _sample_bernoulli(probability: float) -> bool:
    """A `probability` of 0 consumes no random number, so an unused key does not change a seeded run."""
    return bool(probability) and random.random() < probability


def _compute_grey(image: np.ndarray) -> np.ndarray:
    return repeat_channels(compute_channel_mean(image), image.shape[2])


def _fill_colour(shape: tuple[int, ...], colour: np.ndarray) -> np.ndarray:
    """A read-only constant image. Broadcasting a whole row is faster than broadcasting one pixel."""
    return np.broadcast_to(np.tile(colour.astype(np.float32), (shape[1], 1)), shape)
