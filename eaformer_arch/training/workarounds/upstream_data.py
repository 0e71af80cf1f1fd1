"""Replaces the functions with which BasicSR's datasets list and read images."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from basicsr import data, utils
from basicsr.utils.file_client import LmdbBackend

from ...data.lmdb_cache import has_entry, is_lmdb, read_entry
from ...errors import InputError
from ...files import images
from .replacements import replace_helpers
from .upstream_lists import (
    list_lmdb_keys,
    pair_directories,
    pair_listed_images,
    pair_lmdbs,
    read_meta_info_file,
)


def patch_image_readers() -> ExitStack:
    """Call once per process. Exiting the returned context restores BasicSR's readers."""
    return replace_helpers(
        scandir=_scan_images,
        FileClient=_NamingFileClient,
        imfrombytes=_decode_image,
        paired_paths_from_folder=pair_directories,
        paired_paths_from_meta_info_file=pair_listed_images,
        paired_paths_from_lmdb=pair_lmdbs,
        paths_from_lmdb=list_lmdb_keys,
    )


def build_dataset(dataset_opt: dict[str, Any]) -> Any:
    # SingleImageDataset parses its list inline, with the same faults as the paired dataset.
    is_single = dataset_opt["type"] == "SingleImageDataset" and dataset_opt["io_backend"]["type"] != "lmdb"
    list_path = dataset_opt.pop("meta_info_file", None) if is_single else None
    try:
        dataset = data.build_dataset(dataset_opt)
        if list_path:
            root = dataset_opt["dataroot_lq"]
            dataset.paths = [str(Path(root, name)) for name in read_meta_info_file(list_path, root)]
    except (AssertionError, InputError) as error:
        raise InputError(f"dataset {dataset_opt['name']}: {error}") from error
    if len(dataset) == 0:
        raise InputError(f"dataset {dataset_opt['name']} has no images")
    return dataset


def read_sample_dtype(dataset_opt: dict[str, Any], lq_path: str) -> np.dtype:
    """Return the stored type of an item's input, by default uint8. BasicSR's datasets yield only floats."""
    with suppress(InputError):  # A third-party class may mean something else by these keys.
        if Path(lq_path).is_file():
            return images.read_image(Path(lq_path)).pixels.dtype
        if is_lmdb(root := Path(str(dataset_opt.get("dataroot_lq")))):
            return images.decode_image(_read_lmdb_entry(str(root), lq_path), lq_path).pixels.dtype
    return np.dtype(np.uint8)


def _read_lmdb_entry(path: str, key: str) -> bytes:
    """Also takes a key with the suffix that `list_lmdb_keys` adds."""
    stem = key.removesuffix(".png")
    return read_entry(path, stem if stem != key and has_entry(path, stem) else key)


def _scan_images(
    dir_path: str, suffix: Any = None, recursive: bool = False, full_path: bool = False
) -> Iterator[str]:
    for path in images.list_files(Path(dir_path), recursive):
        if path.name.endswith(suffix) if suffix else path.suffix.lower() in images.IMAGE_SUFFIXES:
            yield str(path if full_path else path.relative_to(dir_path))


class _NamedBytes(bytes):
    name: str


class _SharedLmdbBackend(LmdbBackend):
    """lmdb cannot open one database twice in a process, as when training and validation share it."""

    def __init__(self, db_paths: str | list[str], client_keys: str | list[str] = "default", **_: Any) -> None:
        paths, keys = ([value] if isinstance(value, str) else value for value in (db_paths, client_keys))
        self.paths = dict(zip(keys, paths, strict=True))

    def get(self, filepath: str, client_key: str) -> bytes:
        return _read_lmdb_entry(self.paths[client_key], str(filepath))


class _NamingFileClient(utils.FileClient):
    """Attaches the file name to the bytes, so that a decoding error can name the file."""

    _backends = utils.FileClient._backends | {"lmdb": _SharedLmdbBackend}

    def get(self, filepath: str, client_key: str = "default") -> bytes:
        name = f"{self.client.paths[client_key]}/{filepath}" if self.backend == "lmdb" else str(filepath)
        named = _NamedBytes(super().get(filepath, client_key))
        named.name = name
        return named


def _decode_image(content: bytes, flag: str = "color", float32: bool = False) -> np.ndarray:
    if flag == "unchanged":  # raw samples, such as optical flow
        return utils.imfrombytes(content, flag, float32)
    pixels = images.decode_image(content, getattr(content, "name", "an image")).pixels
    if flag == "grayscale":
        pixels = images.to_gray(pixels)[..., 0]
    else:
        pixels = cv2.cvtColor(images.to_rgb(pixels), cv2.COLOR_RGB2BGR)
    if float32:
        return images.to_float(pixels)
    return pixels if pixels.dtype == np.uint8 else images.from_float(images.to_float(pixels), np.uint8)
