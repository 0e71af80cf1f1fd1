"""Lists, reads and writes images for dataset preparation, training, scoring and inference."""

import io
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO

import cv2
import numpy as np
from numpy.typing import DTypeLike

from ..errors import InputError
from .atomic import write_atomically
from .base_decoder import Decoder
from .decoders import open_decoder
from .encoders import encode_jpeg, encode_png, encode_tiff, encode_webp
from .formats import IMAGE_SUFFIXES, get_unsupported_reason
from .metadata import Metadata
from .profiles import check_profile_transfer
from .white_level import FULL_RANGE, scale_to_16_bits, scale_to_white_level

MAX_PIXEL_COUNT = 250_000_000
MAX_FILE_BYTES = 4 * 2**30
DEFAULT_QUALITY = 95
OUTPUT_FORMATS = {".png": "PNG", ".tif": "TIFF", ".tiff": "TIFF", ".webp": "WebP"}
OUTPUT_FORMATS |= dict.fromkeys((".jpg", ".jpeg", ".jfif"), "JPEG")

_MAX_SIZES = {"JPEG": 65500, "WebP": 16383}
_TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)


@dataclass(frozen=True)
class Image:
    """An image with its EXIF orientation applied.

    `pixels` is H×W×1 or H×W×3 (RGB), uint8 or uint16; `alpha` is H×W of the same dtype. Both are at full
    range. If the file had a lower `white_level`, such as 4095, `pixels` has been scaled up from it.
    """

    pixels: np.ndarray
    alpha: np.ndarray | None = None
    icc_profile: bytes | None = None
    metadata: Metadata = field(default_factory=Metadata)
    white_level: int | None = None
    is_range_declared: bool = True
    """False if `white_level` came from the caller, and not from the file."""


def is_ignored_file(name: str) -> bool:
    """Whether a file or directory is hidden, or is operating system metadata."""
    return name.startswith(".") or name in ("__MACOSX", "Thumbs.db", "desktop.ini", "@eaDir")


def list_files(
    directory: Path, recursive: bool = False, on_error: Callable[[Path, OSError], object] | None = None
) -> list[Path]:
    """Return the sorted files in `directory`, without ignored ones. Follows symlinks, except cycles.

    Broken symlinks and pipes are listed, so that reading them reports them. An error from listing a directory
    is passed to `on_error`, or raised if that is None.
    """

    def walk_directory(current: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
        resolved = current.resolve()
        if resolved in ancestors:
            return
        try:
            entries = list(os.scandir(current))
        except OSError as error:
            if on_error is None:
                raise
            on_error(current, error)
            return
        for entry in entries:
            if is_ignored_file(entry.name):
                continue
            if not _is_directory(entry):
                yield Path(entry.path)
            elif recursive:
                yield from walk_directory(Path(entry.path), ancestors | {resolved})

    return sorted(walk_directory(Path(directory), frozenset()))


def list_images(directory: Path, recursive: bool = False) -> list[Path]:
    return [path for path in list_files(directory, recursive) if path.suffix.lower() in IMAGE_SUFFIXES]


def read_image_size(path: Path) -> tuple[int, int]:
    """Return (height, width) after EXIF orientation. Reads only the header."""
    with _add_error_context(str(path)), _open_image_file(Path(path)) as file:
        decoder = _open_checked_decoder(file)
        width, height = decoder.size
        return (width, height) if decoder.orientation in _TRANSPOSED_ORIENTATIONS else (height, width)


def read_image(path: Path) -> Image:
    """Decode a file and apply its orientation. Any failure is an InputError that names the file."""
    return decode_image(read_image_bytes(path), str(path))


def read_image_bytes(path: Path) -> bytes:
    with _add_error_context(str(path)), _open_image_file(Path(path)) as file:
        return file.read()


def decode_image(data: bytes, name: str, white_level: int | None = None) -> Image:
    """`white_level` is the value of white in a 16-bit file that does not declare its range."""
    with _add_error_context(name):
        decoder = _open_checked_decoder(io.BytesIO(data))
        samples = np.atleast_3d(decoder.read_samples())
        if samples.shape[1::-1] != decoder.size:
            raise InputError(
                f"corrupt image (decoded size (width, height) is {samples.shape[1::-1]}, but the header "
                f"states {decoder.size})"
            )
        samples = _apply_orientation(samples, decoder.orientation)
        color_count = 1 if samples.shape[2] < 3 else 3
        alpha = samples[..., color_count].copy() if samples.shape[2] > color_count else None
        profile, metadata = decoder.read_profile(gray=color_count == 1), decoder.read_metadata()
        profile = profile if isinstance(profile, bytes) else None
        check_profile_transfer(profile or b"")
        if (dpi := metadata.geometry.dpi) and decoder.orientation in _TRANSPOSED_ORIENTATIONS:
            metadata = replace(metadata, geometry=replace(metadata.geometry, dpi=dpi[::-1]))
        image = Image(np.ascontiguousarray(samples[..., :color_count]), alpha, profile, metadata)
        if samples.dtype != np.uint16:
            return image
        return _apply_white_level(image, decoder.read_white_level(), white_level)


def _apply_white_level(image: Image, declared: int | None, requested: int | None) -> Image:
    """Scale `image` to full range. A declaration that its samples exceed is false, and is ignored."""
    max_value = int(image.pixels.max())
    is_declared = declared is not None and max_value <= declared
    white_level = declared if is_declared else requested
    if white_level is None or white_level == FULL_RANGE:
        return image
    if max_value > white_level:
        raise InputError(f"has samples up to {max_value}, above --white-level {white_level}")
    pixels = scale_to_16_bits(image.pixels, white_level)
    return replace(image, pixels=pixels, white_level=white_level, is_range_declared=is_declared)


def get_output_format(path: Path) -> str:
    if path.suffix.lower() not in OUTPUT_FORMATS:
        raise InputError(
            f"{path}: unsupported output suffix {path.suffix!r}; expected .png, .tif, .jpg or .webp"
        )
    return OUTPUT_FORMATS[path.suffix.lower()]


def check_writable(path: Path, image: Image) -> None:
    """Raise InputError if the format of `path` cannot store the transparency, georeference or size."""
    format_name, alpha = get_output_format(path), image.alpha
    if format_name == "JPEG" and alpha is not None and alpha.min() < np.iinfo(alpha.dtype).max:
        raise InputError(f"{path}: JPEG does not support transparency; write PNG, TIFF or WebP")
    if format_name != "TIFF" and image.metadata.geometry.georeference:
        raise InputError(f"{path}: {format_name} cannot store a georeference; write TIFF")
    if max(image.pixels.shape[:2]) > _MAX_SIZES.get(format_name, MAX_PIXEL_COUNT):
        raise InputError(
            f"{path}: {format_name} supports at most {_MAX_SIZES[format_name]} pixels per dimension, got "
            f"{max(image.pixels.shape[:2])}; write PNG or TIFF"
        )


def encode_image(path: Path, image: Image, quality: int = DEFAULT_QUALITY) -> bytes:
    """Encode `image` and its metadata in the format of the suffix. JPEG and WebP store 8 bits."""
    check_writable(path, image)
    format_name = get_output_format(path)
    samples = image.pixels
    # PNG declares a range only for samples that are scaled to full range.
    keeps_range = format_name == "TIFF" or (format_name == "PNG" and not image.is_range_declared)
    if image.white_level and keeps_range:
        samples = scale_to_white_level(samples, image.white_level)
    if image.alpha is not None and format_name != "JPEG":
        samples = np.dstack([samples, image.alpha])
    if format_name == "TIFF":
        return encode_tiff(samples, image.icc_profile, image.metadata, image.white_level)
    if format_name == "PNG":
        return encode_png(
            samples, image.icc_profile, image.metadata, None if keeps_range else image.white_level
        )
    if samples.dtype != np.uint8:
        samples = from_float(to_float(samples), np.uint8)
    encode_lossy = encode_jpeg if format_name == "JPEG" else encode_webp
    return encode_lossy(samples, image.icc_profile, image.metadata, quality)


def write_image(path: Path, image: Image, *, overwrite: bool = True) -> None:
    data = encode_image(path, image)
    with write_atomically(path, overwrite=overwrite) as temporary_path:
        temporary_path.write_bytes(data)


def to_float(pixels: np.ndarray) -> np.ndarray:
    """Convert to float32, mapping an integer dtype's maximum to 1."""
    if pixels.dtype.kind == "f":
        return pixels.astype(np.float32, copy=False)
    return np.divide(pixels, np.float32(np.iinfo(pixels.dtype).max), dtype=np.float32)


def from_float(array: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """Clip to [0, 1], and for an integer type scale to its range and round."""
    clipped = np.clip(array, 0, 1)
    if np.dtype(dtype).kind != "f":
        clipped *= np.iinfo(np.dtype(dtype).name).max
        np.rint(clipped, out=clipped)
    return clipped.astype(dtype, copy=False)


def truncate_to_8_bits(pixels: np.ndarray) -> np.ndarray:
    """Truncate uint16 to its high byte, as `cv2.imread` does by default. Other dtypes are unchanged."""
    return (pixels >> 8).astype(np.uint8) if pixels.dtype == np.uint16 else pixels


def to_gray(pixels: np.ndarray) -> np.ndarray:
    """H×W×1 full-range luma (BT.601 weights)."""
    return pixels if pixels.shape[2] == 1 else cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)[..., None]


def to_rgb(pixels: np.ndarray) -> np.ndarray:
    return pixels if pixels.shape[2] == 3 else np.repeat(pixels, 3, axis=2)


def _is_directory(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # Such as a link to itself.
        return False


def _open_image_file(path: Path) -> BinaryIO:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):  # Opening a pipe would wait indefinitely.
        raise InputError("is a directory, pipe or device, not a file")
    if error_message := get_unsupported_reason(path):
        raise InputError(error_message)
    if status.st_size > MAX_FILE_BYTES:
        raise InputError(
            f"has {status.st_size:,} bytes, which is larger than the limit of {MAX_FILE_BYTES >> 30} GiB"
        )
    return path.open("rb")


def _open_checked_decoder(file: BinaryIO) -> Decoder:
    decoder = open_decoder(file)
    width, height = decoder.size
    if width * height > MAX_PIXEL_COUNT:
        raise InputError(
            f"{width}×{height} is larger than the limit of {MAX_PIXEL_COUNT // 10**6} megapixels"
        )
    if width < 1 or height < 1:
        raise InputError(f"corrupt image (the header states {width}×{height} pixels)")
    return decoder


@contextmanager
def _add_error_context(name: str) -> Iterator[None]:
    """Convert any exception in the block to an InputError that names the file."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    except MemoryError:
        raise InputError(f"{name}: out of memory while decoding") from None
    except ImportError as error:
        raise InputError(f"{name}: its decoder is not installed ({error})") from error
    except Exception as error:
        reason = getattr(error, "strerror", None) or f"corrupt image ({' '.join(str(error).split())})"
        raise InputError(f"{name}: {reason}") from error


def _apply_orientation(samples: np.ndarray, orientation: int) -> np.ndarray:
    if orientation in _TRANSPOSED_ORIENTATIONS:
        samples = samples.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        samples = samples[:, ::-1]
    if orientation in (3, 4, 7, 8):
        samples = samples[::-1]
    return samples
