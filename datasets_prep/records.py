"""Converts one sample to the encoded images that the LMDBs store. Runs in worker threads."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from eaformer_arch.data.diagnostics import Diagnostics
from eaformer_arch.data.index import compute_source_digest
from eaformer_arch.data.patch_grid import PatchGrid
from eaformer_arch.data.patches import compute_center_window, compute_patch_windows
from eaformer_arch.data.similarity import format_mismatch_warning, is_same_scene
from eaformer_arch.errors import InputError
from eaformer_arch.files.images import decode_image, encode_png, to_gray

from .samples import SourceSample

_PNG_OR_JPEG = (b"\x89PNG", b"\xff\xd8\xff")
_ORIENTATION_MARKERS = (b"eXIf", b"Exif\0", b"Orientation", b"Raw profile type")


@dataclass(frozen=True)
class Preprocessing:
    """The steps applied to every sample of a split, in this order."""

    gray: bool = False
    gray_copy: bool = False
    degrade: Callable[[np.ndarray, str], np.ndarray] | None = None  # from the clean pixels and their name
    patches: PatchGrid | None = None
    center_crop_size: int | None = None


class EncodedImage(NamedTuple):
    data: bytes
    shape: tuple[int, ...]


@dataclass
class Records(Diagnostics):
    """A sample's images, by name suffix (the patch number) and then by role (`lq`, `gt`, `gray`)."""

    images: dict[str, dict[str, EncodedImage]] = field(default_factory=dict)
    size: tuple[int, ...] = ()
    source: str = ""  # a digest of the whole clean image


class _DecodedImage(NamedTuple):
    pixels: np.ndarray
    file: bytes | None = None  # the source's bytes, where every reader decodes them to these pixels

    def encode_image(self) -> EncodedImage:
        return EncodedImage(self.file or encode_png(self.pixels), self.pixels.shape)


def make_records(sample: SourceSample, preprocessing: Preprocessing, check_only: bool) -> Records:
    records = Records()
    images = _read_sample(sample, records)
    if records.errors or check_only:
        return records
    records.source = compute_source_digest(images["gt"].pixels)
    if preprocessing.gray and images["gt"].pixels.shape[2] == 3:
        images["gt"] = _DecodedImage(to_gray(images["gt"].pixels))
    clean = images["gt"].pixels
    if preprocessing.gray_copy:
        images["gray"] = _DecodedImage(_decode_as_gray(images["gt"]))
    if preprocessing.degrade:
        images["lq"] = _DecodedImage(preprocessing.degrade(clean, sample.name))
    windows = {}
    if preprocessing.center_crop_size:
        windows = {"": compute_center_window(clean, preprocessing.center_crop_size)}
    elif preprocessing.patches:
        windows = {
            f"-{n}": window for n, window in enumerate(compute_patch_windows(clean, preprocessing.patches), 1)
        }
    records.size = clean.shape[:2]
    records.images = {
        suffix: {role: _DecodedImage(image.pixels[window]).encode_image() for role, image in images.items()}
        for suffix, window in windows.items()
    } or {"": {role: image.encode_image() for role, image in images.items()}}
    return records


def _read_sample(sample: SourceSample, diagnostics: Diagnostics) -> dict[str, _DecodedImage]:
    images = {}
    for role, source in {"lq": sample.lq if sample.clean_half is None else None, "gt": sample.gt}.items():
        try:
            if source is not None:
                images[role] = (
                    _read_source_image(source) if isinstance(source, Path) else _DecodedImage(source)
                )
        except InputError as error:
            diagnostics.errors.append(str(error))
    if sample.clean_half is not None and images:
        halves = np.array_split(images["gt"].pixels, 2, axis=1)
        images = {
            "lq": _DecodedImage(halves[1 - sample.clean_half]),
            "gt": _DecodedImage(halves[sample.clean_half]),
        }
    if len(images) == 2:
        degraded, clean = images["lq"].pixels, images["gt"].pixels
        if degraded.shape[:2] != clean.shape[:2]:
            sizes = " and ".join(f"{pixels.shape[1]}×{pixels.shape[0]}" for pixels in (degraded, clean))
            diagnostics.errors.append(f"{sample} differ in size: {sizes}")
        elif is_same_scene(degraded, clean) is False:
            diagnostics.warnings.append(format_mismatch_warning(sample))
    return images


def _read_source_image(path: Path) -> _DecodedImage:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    image = decode_image(data, str(path))
    # Storing the original bytes avoids encoding, which dominates the time, and keeps a JPEG small.
    can_store_bytes = image.alpha is None and image.icc_profile is None and data.startswith(_PNG_OR_JPEG)
    return _DecodedImage(
        image.pixels, data if can_store_bytes and not any(m in data for m in _ORIENTATION_MARKERS) else None
    )


def _decode_as_gray(image: _DecodedImage) -> np.ndarray:
    """Published grayscale scores use the PNG decoder's conversion, often one level off `to_gray`."""
    gray = cv2.imdecode(np.frombuffer(image.encode_image().data, np.uint8), cv2.IMREAD_GRAYSCALE)
    assert gray is not None
    return gray[..., None]
