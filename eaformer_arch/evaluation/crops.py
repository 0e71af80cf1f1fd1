"""The content of a comparison figure for one image: each method's output, its PSNR and the crop box."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from ..data.image_sets import ImageSet, count_training_images, pair_sets
from ..data.pairing import FilePair
from ..data.similarity import is_same_scene
from ..errors import InputError
from ..files.images import from_float, to_float, to_rgb
from .fidelity import ScoredPair, compute_psnr, split_rows
from .protocols import Protocol
from .scoring import make_scored_pair
from .summaries import find_test_summary


class Box(NamedTuple):
    left: int
    top: int
    width: int
    height: int

    def crop_image(self, image: np.ndarray) -> np.ndarray:
        return image[self.top : self.top + self.height, self.left : self.left + self.width].copy()


class Crop(NamedTuple):
    title: str
    pixels: np.ndarray  # 8-bit RGB
    psnr: float | None = None  # Of the whole image.


@dataclass
class Scene:
    name: str
    overview: np.ndarray
    box: Box
    crops: list[Crop]  # The degraded image's, each method's, and the clean image's.


class FigureSources:
    """The image sets of a figure, each paired with the clean one."""

    def __init__(self, clean: Path, degraded: Path, methods: Mapping[str, Path]) -> None:
        self.clean = ImageSet(clean, exclude=degraded)
        self.sets = [ImageSet(root, exclude=clean) for root in (degraded, *methods.values())]
        self.records = {name: find_test_summary(root) for name, root in methods.items()}
        self.titles = ["Degraded"]
        for name, record in self.records.items():
            self.titles.append("\n+ ".join([name, *(record.labels if record else [])]))
        self.pairs = [{p.gt: p for p in pair_sets(s, self.clean, confirm=False).pairs} for s in self.sets]
        trained_on = count_training_images([clean]) or any(
            r and r.has_training_overlap for r in self.records.values()
        )
        self.clean_title = "Clean\n(training set)" if trained_on else "Clean"

    def infer_protocol(self) -> str:
        """Return the protocol of the methods' test runs, so that the figure agrees with their tables."""
        used = {record.protocol for record in self.records.values() if record and record.protocol}
        if len(used) > 1:
            raise InputError(
                f"the methods were tested by {' and '.join(sorted(used))}; choose with --protocol"
            )
        return used.pop() if used else "rgb"

    def list_files(self) -> list[Path]:
        return [file for images in (self.clean, *self.sets) for file in images.list_files()]

    def build_scene(self, name: str, protocol: Protocol, box: Box | None) -> Scene:
        gt_path = self._find_clean_path(name)
        clean = self.clean.read(gt_path)
        images, scores = [], []
        for source, pairs in zip(self.sets, self.pairs, strict=True):
            if gt_path not in pairs:
                raise InputError(f"{source.root} has no image that pairs with {gt_path}")
            pair = make_scored_pair(pairs[gt_path], source.read(pairs[gt_path].lq), clean, protocol)
            if not is_same_scene(pair.restored, pair.clean):
                pair_sets(source, self.clean)  # Raises if the other pairs also fail the check.
            images.append(_to_8_bit_rgb(pair.restored))
            scores.append(_compute_chunked_psnr(pair, protocol))
        reference = _to_8_bit_rgb(pair.clean)
        height, width = reference.shape[:2]
        box = box or find_max_variance_box(images[1:] if len(images) > 2 else images)
        if box.left + box.width > width or box.top + box.height > height:
            raise InputError(f"--box {','.join(map(str, box))} does not fit in {gt_path} ({width}×{height})")
        crops = [
            Crop(title, box.crop_image(image), score)
            for title, image, score in zip(self.titles, images, scores, strict=True)
        ]
        return Scene(
            self.pairs[0][gt_path].name,
            images[0],
            box,
            [*crops, Crop(self.clean_title, box.crop_image(reference))],
        )

    def _find_clean_path(self, name: str) -> Path:
        """Find the clean image by its own or the degraded image's name, with or without the suffix."""
        clean = [FilePair(clean_name, path, path) for path, clean_name in self.clean.names.items()]
        for known in (clean, self.pairs[0].values()):
            matches = [pair.gt for pair in known if name in (pair.name, pair.name + pair.lq.suffix)]
            if len(matches) > 1:
                raise InputError(
                    f"--image {name} could be {' or '.join(map(str, matches))}; add its extension"
                )
            if matches:
                return matches[0]
        examples = ", ".join(list(self.clean.names.values())[:3])
        raise InputError(f"{self.clean.root} has no image {name!r}; its names are like {examples}")


def find_max_variance_box(images: Sequence[np.ndarray]) -> Box:
    """Return the square, a quarter of the shorter dimension, with the largest variance between `images`."""
    height, width = images[0].shape[:2]
    size = min(height, width, max(16, min(256, min(height, width) // 4)))
    variance = np.empty((height, width), np.float32)
    for rows in split_rows(variance):
        total, squares = np.zeros((2, *images[0][rows].shape), np.float32)
        for image in images:
            cv2.accumulate(image[rows], total)
            cv2.accumulateSquare(image[rows], squares)
        variance[rows] = cv2.transform(squares * len(images) - total * total, np.ones((1, 3)))
    sums = cv2.boxFilter(variance, -1, (size, size), anchor=(0, 0), normalize=False)
    inside = sums[: height - size + 1, : width - size + 1]
    top, left = np.unravel_index(inside.argmax(), inside.shape)
    return Box(int(left), int(top), size, size)


def _compute_chunked_psnr(stored: ScoredPair, protocol: Protocol) -> float:
    """Work in row chunks, to avoid float copies of a large image. Only alignment needs the full image."""
    error = 0.0
    for rows in [slice(None)] if "aligned" in protocol.metrics else split_rows(stored.clean):
        chunk = ScoredPair(stored.restored[rows], stored.clean[rows]).map_images(to_float)
        error += 10 ** (-compute_psnr(protocol.prepare(chunk)) / 10) * len(chunk.clean) / len(stored.clean)
    return -10 * math.log10(error) if error else math.inf


def _to_8_bit_rgb(pixels: np.ndarray) -> np.ndarray:
    return to_rgb(pixels if pixels.dtype == np.uint8 else from_float(to_float(pixels), np.uint8))


def parse_box(text: str) -> Box | None:
    """Parse a `--box` value. Returns None for `auto`."""
    if text == "auto":
        return None
    if not re.fullmatch(r"\d{1,9}(,\d{1,9})(,[1-9]\d{0,8}){1,2}", text.replace(" ", "")):
        raise InputError(f"--box {text}: expected LEFT,TOP,SIZE or LEFT,TOP,WIDTH,HEIGHT in pixels, or auto")
    left, top, *size = map(int, text.replace(" ", "").split(","))
    return Box(left, top, size[0], size[-1])
