"""Reads and writes .pth and safetensors files. Reading validates the file first, and never runs code."""

import hashlib
import io
import pickle
import stat
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import safetensors.torch
import torch
from torch import Tensor

from ..errors import WeightsError

MAX_FILE_BYTES = 8 * 2**30
# Tensors may share storage or be compressed, but a valid file never expands by more than this factor.
_MAX_EXPANSION = 16
_CHECKSUM_KEY = "eaformer_sha256"
_FORMAT_ERROR = "not a weights file: incomplete, of another format, or with objects besides tensors"


class CorruptFileError(WeightsError):
    """The file is truncated or fails its checksum, as opposed to being valid but unsuitable."""


def read_pth(path: Path) -> Any:
    """Load the tensors and primitive values that `torch.save` wrote, onto the CPU.

    Raises CorruptFileError for a corrupt file, and WeightsError for any other unusable file.
    """
    max_bytes = _get_max_bytes(path)
    with path.open("rb") as file:
        # Files from before torch 1.6 are an unwrapped pickle without checksums.
        if file.read(1) != pickle.PROTO:
            _check_archive(path, file, max_bytes)
        file.seek(0)
        try:
            with warnings.catch_warnings(action="ignore"):
                content = torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:  # The unpickler raises many exception types for other formats.
            raise WeightsError(f"{path}: {_FORMAT_ERROR}") from error
    tensors = list(_iter_tensors(content))
    if any(tensor.layout != torch.strided or tensor.is_meta or tensor.is_nested for tensor in tensors):
        raise WeightsError(f"{path}: contains sparse, nested or meta tensors; expected dense ones")
    _check_declared_bytes(path, sum(tensor.numel() * tensor.element_size() for tensor in tensors), max_bytes)
    return content


def serialize_pth(content: object) -> memoryview:
    """Serialize with `torch.save` to memory, because torch reports a full disk with an obscure error."""
    buffer = io.BytesIO()
    torch.save(content, buffer)
    return buffer.getbuffer()


def is_safetensors(path: Path) -> bool:
    _get_max_bytes(path)
    with path.open("rb") as file:
        return file.read(9)[8:] == b"{"  # An 8-byte length, then JSON.


def read_safetensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Return the tensors and metadata. The format has no checksum, so one is kept in the metadata."""
    _get_max_bytes(path)
    try:
        with safetensors.safe_open(path, "pt") as file:
            names, metadata = file.keys(), file.metadata() or {}
            tensors = {name: file.get_tensor(name) for name in names}
    except (safetensors.SafetensorError, RuntimeError) as error:
        raise CorruptFileError(f"{path}: {_FORMAT_ERROR}") from error
    if _CHECKSUM_KEY in metadata and metadata.pop(_CHECKSUM_KEY) != compute_digest(tensors):
        raise CorruptFileError(f"{path}: is corrupt: its tensors fail their checksum")
    return tensors, metadata


def serialize_safetensors(tensors: dict[str, Tensor], metadata: dict[str, str]) -> bytes:
    return safetensors.torch.save(tensors, metadata | {_CHECKSUM_KEY: compute_digest(tensors)})


def compute_digest(tensors: dict[str, Tensor]) -> str:
    """SHA-256 of each tensor's name, type and bytes, in the order of the names."""
    hasher = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        hasher.update(f"{name} {tensor.dtype}".encode())
        if tensor.numel():
            hasher.update(tensor.detach().contiguous().view(-1).view(torch.uint8).numpy().data)
    return hasher.hexdigest()


def _get_max_bytes(path: Path) -> int:
    """Validate the file, and return the maximum number of tensor bytes that it may declare."""
    try:
        status = path.stat()
    except OSError as error:
        raise WeightsError(f"{path}: {error.strerror}") from None
    if not stat.S_ISREG(status.st_mode):
        raise WeightsError(f"{path}: is a directory, pipe or device, not a file")
    if status.st_size > MAX_FILE_BYTES:
        raise WeightsError(
            f"{path}: has {status.st_size:,} bytes, which is larger than the limit of {MAX_FILE_BYTES >> 30} "
            "GiB"
        )
    return min(MAX_FILE_BYTES, _MAX_EXPANSION * status.st_size)


def _check_declared_bytes(path: Path, declared_bytes: int, max_bytes: int) -> None:
    if declared_bytes > max_bytes:
        raise WeightsError(
            f"{path}: declares {declared_bytes / 2**20:,.1f} MiB of tensors; the limit is {_MAX_EXPANSION} "
            "times "
            f"the file's size, and {MAX_FILE_BYTES >> 30} GiB"
        )


def _check_archive(path: Path, file: BinaryIO, max_bytes: int) -> None:
    """A .pth file is a zip archive with a CRC-32 for each tensor, and torch.load verifies none."""
    try:
        with zipfile.ZipFile(file) as archive:
            declared_bytes = sum(entry.file_size for entry in archive.infolist())
            corrupt_entry = archive.testzip() if declared_bytes <= max_bytes else None
    except Exception as error:  # zipfile passes on whatever its decompressors and struct raise.
        raise CorruptFileError(f"{path}: {_FORMAT_ERROR}") from error
    _check_declared_bytes(path, declared_bytes, max_bytes)
    if corrupt_entry is not None:
        raise CorruptFileError(f"{path}: is corrupt: the archive entry {corrupt_entry!r} fails its checksum")


def _iter_tensors(content: object) -> Iterator[Tensor]:
    pending, seen = [content], set()
    while pending:
        item = pending.pop()
        if isinstance(item, Tensor):
            yield item
        elif isinstance(item, dict | list | tuple) and id(item) not in seen:
            seen.add(id(item))
            pending.extend(item.values() if isinstance(item, dict) else item)
