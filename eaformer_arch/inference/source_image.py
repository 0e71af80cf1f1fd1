"""Reads, restores and writes one image file. Shared by the command and the app."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from ..errors import InputError
from ..files.atomic import check_output, write_atomically
from ..files.formats import is_lossless_webp, list_attachments
from ..files.images import (
    DEFAULT_QUALITY,
    Image,
    check_writable,
    decode_image,
    encode_image,
    read_image_bytes,
)
from ..files.metadata import MetadataLevel
from .manifest import ResultManifest, compute_fingerprint
from .model_chain import ModelChain, ProgressCallback

# In 8-bit levels: the largest RMS difference, and the largest single difference, of an unchanged image.
_MAX_UNCHANGED_RMS, _MAX_UNCHANGED_DIFFERENCE = 0.5, 8
_UNCHANGED_MESSAGE = "unchanged: the model found nothing to remove"


@dataclass(frozen=True)
class SaveOptions:
    """How results are stored. Without a `quality`, JPEG and WebP get 95, and lossless WebP stays lossless."""

    quality: int | None = None
    metadata: MetadataLevel = "camera"
    overwrite: bool = False

    def __post_init__(self) -> None:
        if self.quality is not None and (type(self.quality) is not int or not 1 <= self.quality <= 100):
            raise InputError(f"the quality must be an integer from 1 to 100, not {self.quality!r}")
        if self.metadata not in ("none", "camera", "location"):
            raise InputError(f"metadata must be none, camera or location, not {self.metadata!r}")


@dataclass(frozen=True)
class SourceImage:
    """An image with the properties of its file. `warnings` are reported with its result."""

    image: Image
    fingerprint: str
    modified_ns: int
    lossless_webp: bool
    warnings: list[str]
    is_unchanged: bool = False

    def restore_pixels(
        self, chain: ModelChain, destination: Path, progress_callback: ProgressCallback
    ) -> "SourceImage":
        check_writable(destination, self.image)
        pixels = chain(self.image.pixels, progress_callback)
        _preserve_missing_data(self.image, pixels)
        is_unchanged = _is_unchanged(self.image.pixels, pixels, chain.strength)
        warnings = [*self.warnings, _UNCHANGED_MESSAGE] if is_unchanged else self.warnings
        return replace(
            self, image=replace(self.image, pixels=pixels), warnings=warnings, is_unchanged=is_unchanged
        )


def _preserve_missing_data(image: Image, restored: np.ndarray) -> None:
    """In place, give `restored` a GeoTIFF's `missing_value` in exactly the samples where `image` has it."""
    stored_value = image.metadata.geometry.missing_value
    white_level = image.white_level or np.iinfo(restored.dtype).max
    if stored_value is None or stored_value > white_level:
        return
    step = np.iinfo(restored.dtype).max / white_level
    missing, neighbour = (round(value * step) for value in (stored_value, abs(stored_value - 1)))
    restored[(restored >= missing - step / 2) & (restored <= missing + step / 2)] = neighbour
    restored[image.pixels == missing] = missing


def _is_unchanged(original: np.ndarray, restored: np.ndarray, strength: float) -> bool:
    """Whether the model's correction is invisible. Like the correction, the limits scale with `strength`."""
    if original.shape != restored.shape:
        return False
    level = strength * np.iinfo(original.dtype).max / 255
    # At a low strength, rounding would hide a real correction.
    if level < _MAX_UNCHANGED_RMS:
        return False
    rms_difference = cv2.norm(original, restored, cv2.NORM_L2) / original.size**0.5
    max_difference = cv2.norm(original, restored, cv2.NORM_INF)
    return (
        rms_difference <= _MAX_UNCHANGED_RMS * level and max_difference <= _MAX_UNCHANGED_DIFFERENCE * level
    )


def restore_file(
    chain: ModelChain,
    source: Path,
    destination: Path,
    save_options: SaveOptions = SaveOptions(),
    progress_callback: ProgressCallback = lambda done: None,
) -> list[str]:
    """Write the file that `eaformer restore` would, and return its warnings. Raises EAFormerError.

    `progress_callback` receives each completed fraction. If it raises, the error propagates and nothing is
    written.
    """
    check_output(destination, overwrite=save_options.overwrite, inputs=[source])
    source_image = read_source_image(source, save_options.metadata)
    write_result(
        source_image.restore_pixels(chain, destination, progress_callback), destination, save_options
    )
    return source_image.warnings


def read_source_image(
    path: Path, metadata: MetadataLevel = "camera", white_level: int | None = None
) -> SourceImage:
    data = read_image_bytes(path)
    image = decode_image(data, str(path), white_level)
    image = replace(image, metadata=image.metadata.filter_tags(metadata))
    warnings = [f"its {name} is not copied; keep the original" for name in list_attachments(data)]
    return SourceImage(
        image, compute_fingerprint(data), path.stat().st_mtime_ns, is_lossless_webp(data), warnings
    )


def write_result(
    source_image: SourceImage,
    destination: Path,
    save_options: SaveOptions,
    manifest: ResultManifest | None = None,
) -> None:
    stays_lossless = source_image.lossless_webp and destination.suffix.lower() == ".webp"
    data = encode_image(
        destination, source_image.image, save_options.quality or (100 if stays_lossless else DEFAULT_QUALITY)
    )
    with write_atomically(destination, overwrite=save_options.overwrite) as temporary_path:
        temporary_path.write_bytes(data)
        if save_options.metadata != "none":
            os.utime(temporary_path, ns=(source_image.modified_ns, source_image.modified_ns))
        if manifest:
            manifest.add_result(destination, data, source_image.fingerprint)
