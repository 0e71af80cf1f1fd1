"""One dataset class for every task: stored pairs, or clean images degraded as they are read."""

import random
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from torch.utils.data import Dataset

from ...data.diagnostics import Diagnostics
from ...data.image_sets import StoredImage, StoredSample, check_pairs, list_samples, parse_data_roots
from ...degradations import Step, degrade, get_margin
from ...files.images import from_float, to_float, to_gray, to_rgb, truncate_to_8_bits
from ..options.consistency import check_roots
from ..options.messages import prefix_errors, raise_if_errors
from ..options.registries import DATASET
from ..options.schema import GAUSSIAN, Augmentation, DatasetOptions
from .variety import (
    add_haze,
    add_lens_blur,
    add_night_sky,
    apply_tint,
    overview,
    recolour,
    remove_colour,
    resize_patch,
    sample_crop_origin,
    sample_crop_size,
    soften,
)

AUTO_CACHE_BYTES = 1 << 30  # For all of a loader's workers together, since each keeps its own copy.


class Source(NamedTuple):
    """Samples with one degradation chain and one set of augmentations."""

    samples: list[StoredSample]
    steps: list[Step]
    variety: Augmentation
    sampling_weight: float


class RestorationDataset(Dataset[dict[str, Any]]):
    """Items hold `lq` and `gt` as float32 C×H×W, RGB or grey, with white at 1. Keys: docs/options.md.

    In training every random choice comes from Python's `random`, so seeding it fixes the item.
    """

    def __init__(self, opt: dict[str, Any]) -> None:
        self.opt = opt
        self.training = opt["phase"] == "train"
        self.options = DatasetOptions.model_validate(opt | {"type": DATASET})
        self.diagnostics = Diagnostics()
        self.sources = [self._load_source(keys) for keys in self.options.sources]
        self.samples = list(dict.fromkeys(sample for source in self.sources for sample in source.samples))
        check_pairs(self.samples, self.diagnostics)
        self.diagnostics.raise_if_errors()
        self._cache: dict[StoredImage, np.ndarray] | None = {} if self._should_cache() else None

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> dict[str, Any]:
        if len(self.sources) > 1:
            source = random.choices(self.sources, [source.sampling_weight for source in self.sources])[0]
            sample = random.choice(source.samples)
        else:
            source, sample = self.sources[0], self.samples[index]
        images = [self._read_image(stored) for stored in (sample.gt, sample.lq) if stored]
        lq, gt = (
            self._sample_training_pair(images, source)
            if self.training
            else self._build_test_pair(images, source, index)
        )
        item = {
            "lq": _to_tensor(lq),
            "gt": _to_tensor(gt),
            "lq_path": str(sample.lq or sample.gt),
            "gt_path": str(sample.gt),
        }
        if self.training:
            return item
        bit_depth = min(8 * images[-1].itemsize, self.options.bit_depth)
        return item | {"name": sample.name, "group": sample.group, "bit_depth": bit_depth}

    def _load_source(self, keys: DatasetOptions) -> Source:
        raise_if_errors(prefix_errors(keys.name, check_roots(keys)))
        samples = list_samples(
            parse_data_roots(keys.dataroot_gt), parse_data_roots(keys.dataroot_lq), self.diagnostics
        )
        steps: list[Any] = [step.model_dump() for step in keys.steps]
        return Source(samples, steps, keys.variety or Augmentation(), getattr(keys, "share", 1))

    def _sample_training_pair(
        self, images: list[np.ndarray], source: Source
    ) -> tuple[np.ndarray, np.ndarray]:
        variety, margin = source.variety, get_margin(source.steps)
        size = self.opt["gt_size"] + 2 * margin
        images = overview(images, size, variety.overview)
        patches = _crop_random_patches(
            images, sample_crop_size(images[0], size, variety.zoom), variety.detail
        )
        patches = [resize_patch(self._convert_pixels(patch), size) for patch in self._flip_patches(patches)]
        patches = add_haze(add_lens_blur(patches, variety.lens_blur), variety.haze)
        patches = apply_tint(recolour(patches, variety.recolour), variety.tint)
        gt, *stored = add_night_sky(remove_colour(patches, variety.grey), variety.night)
        lq = stored[0] if stored else degrade(gt, source.steps, np.random.default_rng(random.getrandbits(64)))
        interior = slice(margin, size - margin)
        return soften(lq, gt, variety.soften)[interior, interior], gt[interior, interior]

    def _build_test_pair(
        self, images: list[np.ndarray], source: Source, index: int
    ) -> tuple[np.ndarray, np.ndarray]:
        gt, *stored = map(self._convert_pixels, images)
        if stored:
            return stored[0], gt
        first, *later = source.steps
        rng = np.random.default_rng(index)
        if first["type"] != GAUSSIAN or later or first.get("chance") is not None:
            return degrade(gt, source.steps, rng), gt
        # The published protocol: NumPy's legacy generator, back at seed 0 for every image.
        sigma = rng.uniform(*np.broadcast_to(first["sigma"], 2)) / 255
        noisy = gt + np.random.RandomState(0).normal(0, sigma, gt.shape)
        return to_float(from_float(noisy, np.uint8) if first.get("quantize") else noisy), gt

    def _should_cache(self) -> bool:
        if self.options.cache != "auto":
            return self.options.cache
        pixel_count = sum(s.gt.size[0] * s.gt.size[1] * (2 if s.lq else 1) for s in self.samples)
        copy_count = self.options.num_worker_per_gpu or 1
        return self.training and 3 * pixel_count * copy_count <= AUTO_CACHE_BYTES

    def _read_image(self, stored: StoredImage) -> np.ndarray:
        if self._cache is None:
            return stored.read()
        if stored not in self._cache:
            self._cache[stored] = stored.read()
        return self._cache[stored]

    def _flip_patches(self, images: list[np.ndarray]) -> list[np.ndarray]:
        rotate = self.options.use_rot
        if self.options.use_hflip and random.random() < 0.5:
            images = [cv2.flip(image, 1).reshape(image.shape) for image in images]
        if (self.options.use_vflip or rotate) and random.random() < 0.5:
            images = [image[::-1] for image in images]
        if rotate and random.random() < 0.5:
            images = [cv2.transpose(image).reshape(image.shape) for image in images]
        return images

    def _convert_pixels(self, pixels: np.ndarray) -> np.ndarray:
        if self.options.bit_depth == 8:
            pixels = truncate_to_8_bits(pixels)
        pixels = np.ascontiguousarray(pixels)
        return to_float(to_gray(pixels) if self.options.color == "gray" else to_rgb(pixels))


def _crop_random_patches(images: list[np.ndarray], size: int, detail_probability: float) -> list[np.ndarray]:
    """The same square from each image. An image smaller than `size` is first padded by mirroring."""
    height, width = images[0].shape[:2]
    if min(height, width) < size:
        padding = (0, max(size - height, 0)), (0, max(size - width, 0)), (0, 0)
        images = [np.pad(image, padding, mode="symmetric") for image in images]
    top, left = sample_crop_origin(images[0], size, detail_probability)
    return [image[top : top + size, left : left + size] for image in images]


def _to_tensor(image: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(image.transpose(2, 0, 1).copy())
