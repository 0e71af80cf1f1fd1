"""Runs the models, and writes the images that the page shows and downloads."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import cv2
import numpy as np

from ..errors import InputError
from ..files.atomic import write_atomically
from ..files.images import Image, from_float, read_image, to_float, write_image
from ..files.metadata import MetadataLevel
from ..inference.destinations import get_output_suffix
from ..inference.devices import choose_device
from ..inference.model_chain import ModelChain, ProgressCallback
from ..inference.source_image import SaveOptions, restore_file
from .library import Result, Upload, create_id

PREVIEW_SIZE = 384
THUMBNAIL_SIZE = 112
MAX_CACHE_BYTES = 2 * 2**30
_OUTPUT_NAME = "output.npy"


@dataclass(frozen=True)
class ExportOptions:
    """Each field has the meaning of its option in `eaformer restore`."""

    format: Literal["same", "png", "tif", "jpg", "webp"] = "png"
    quality: int | None = None
    metadata: MetadataLevel = "camera"


class _ReplayChain(ModelChain):
    """A chain whose networks are replaced by their float32 output, so that only its blend runs."""

    def __init__(self, output: np.ndarray, strength: float) -> None:
        replay: Any = lambda image, _: from_float(output, image.dtype)  # noqa: E731
        self.restorers, self.strength = [replay], strength


class Renderer:
    """Caches unrounded outputs on disk, so that another strength or format needs no inference."""

    def __init__(self, device: str | None = None) -> None:
        self.device = choose_device(device)
        self._inference_lock, self._cache_lock = threading.Lock(), threading.Lock()
        self._cached_bytes: dict[Path, int] = {}

    def load_models(self, models: Sequence[str]) -> ModelChain:
        with self._inference_lock:
            chain = ModelChain(models, device=self.device)
        if chain.takes_several_views:
            raise InputError("this network takes several views at once; give them to restore() in Python")
        return chain

    def add_preview(
        self, upload: Upload, result: Result, crop: Image, chain: ModelChain, on_progress: ProgressCallback
    ) -> None:
        with self._inference_lock:
            pixels = chain(crop.pixels, on_progress)
        with upload.lock_files():
            _write_viewable_png(result.directory / "before.png", crop)
            _write_viewable_png(result.directory / "after.png", replace(crop, pixels=pixels))
            upload.add_result(result)

    def add_result(
        self,
        upload: Upload,
        result: Result,
        options: ExportOptions,
        chain: ModelChain,
        on_progress: ProgressCallback,
    ) -> None:
        """Restore `upload`, and write the file for `options` at once, since the cache may drop the output."""
        output = self._run_chain(upload, chain, on_progress)
        with upload.lock_files():
            after = result.directory / "after.png"
            result.warnings = restore_file(_ReplayChain(output, 1), upload.path, after)
            self._cache_output(result, output)
            with suppress(InputError):  # A format that cannot store this image is reported on download.
                self.export_result(upload, result, options)
            upload.add_result(result)

    def export_result(self, upload: Upload, result: Result, options: ExportOptions) -> Path:
        """Return the file that `eaformer restore` writes with the result's settings and `options`."""
        strength = result.strength
        if strength == 1 and options == ExportOptions():
            return result.directory / "after.png"
        suffix = get_output_suffix(upload.path, options.format)
        path = result.directory / f"export-{strength}-{options.quality}-{options.metadata}{suffix}"
        with upload.lock_files():
            if not path.exists():
                save_options = SaveOptions(options.quality, options.metadata)
                for previous in result.directory.glob("export-*"):
                    previous.unlink()
                chain = _ReplayChain(self._load_output(upload, result), strength)
                try:
                    restore_file(chain, upload.path, path, save_options)
                except InputError as error:
                    raise InputError(str(error).removeprefix(f"{path}: ")) from None
        return path

    def _run_chain(self, upload: Upload, chain: ModelChain, on_progress: ProgressCallback) -> np.ndarray:
        def report_progress(fraction: float) -> None:
            if upload.is_removed:
                raise InputError("was removed")
            on_progress(fraction)

        with self._inference_lock:
            return chain(to_float(read_image(upload.path).pixels), report_progress)

    def _load_output(self, upload: Upload, result: Result) -> np.ndarray:
        with suppress(FileNotFoundError):
            return np.load(result.directory / _OUTPUT_NAME)
        chain = self.load_models(result.models)
        if chain.fingerprint != result.fingerprint:
            raise InputError("the weights have changed since this result was made; restore it again")
        output = self._run_chain(upload, chain, lambda _: None)
        self._cache_output(result, output)
        return output

    def _cache_output(self, result: Result, output: np.ndarray) -> None:
        """Store `output`, and evict the oldest others while the cache exceeds MAX_CACHE_BYTES."""
        path = result.directory / _OUTPUT_NAME
        with self._cache_lock:
            self._cached_bytes = {key: size for key, size in self._cached_bytes.items() if key.exists()}
            while self._cached_bytes and sum(self._cached_bytes.values()) + output.nbytes > MAX_CACHE_BYTES:
                oldest = next(iter(self._cached_bytes))
                del self._cached_bytes[oldest]
                with suppress(OSError):
                    oldest.unlink()
            with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
                np.save(file, output)
            self._cached_bytes[path] = output.nbytes


def create_result(
    upload: Upload, models: Sequence[str], strength: float, chain: ModelChain, is_preview: bool = False
) -> Result:
    return Result(upload.path.parent / create_id(), tuple(models), strength, chain.fingerprint, is_preview)


def read_crop(upload: Upload, x: float, y: float) -> Image:
    """Read the region to preview. `x` and `y` position it, from 0 to 1."""
    image = read_image(upload.path)
    top, left = (
        round(fraction * max(0, length - PREVIEW_SIZE))
        for fraction, length in zip((y, x), image.pixels.shape, strict=False)
    )
    window = slice(top, top + PREVIEW_SIZE), slice(left, left + PREVIEW_SIZE)
    alpha = None if image.alpha is None else image.alpha[window]
    return replace(image, pixels=image.pixels[window], alpha=alpha)


def write_thumbnail(upload: Upload) -> None:
    """Raises InputError if the upload is not a readable image."""
    image = read_image(upload.path)
    height, width = image.pixels.shape[:2]
    scale = min(1, THUMBNAIL_SIZE / max(height, width))
    size = max(1, round(width * scale)), max(1, round(height * scale))
    pixels = np.atleast_3d(cv2.resize(image.pixels, size, interpolation=cv2.INTER_AREA))
    alpha = None if image.alpha is None else cv2.resize(image.alpha, size, interpolation=cv2.INTER_AREA)
    _write_viewable_png(upload.path.with_name("thumbnail.png"), replace(image, pixels=pixels, alpha=alpha))


def render_original(upload: Upload) -> Path:
    """Return the upload as the models see it, in a format that browsers display."""
    path = upload.path.with_name("original.png")
    if not path.exists():
        with upload.lock_files():
            if not path.exists():
                _write_viewable_png(path, read_image(upload.path))
    return path


def _write_viewable_png(path: Path, image: Image) -> None:
    write_image(path, replace(image, metadata=image.metadata.filter_tags("none")))
