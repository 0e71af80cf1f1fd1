"""Identifies clean images by content, so that weights can record which ones they were trained on."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import lmdb

from ..errors import InputError
from ..files.images import list_images, read_image
from ..files.threads import map_in_threads
from .index import compute_source_digest, read_index, read_source_digests
from .lmdb_cache import is_lmdb, is_open, open_lmdb

# A file is identified by its size and a few blocks, because decoding a training set would delay each launch.
_BLOCK_BYTES = 4096
_BLOCK_COUNT = 4
_FILE_DIGEST_PREFIX = "file:"


def collect_digests(roots: Sequence[Path]) -> set[str]:
    """Return the pixel digests of prepared LMDBs, and the file digests of directories and other LMDBs."""
    digests: set[str] = set()
    for root in filter(Path.is_dir, roots):
        if is_lmdb(root):
            digests |= read_source_digests(root) or set(_compute_entry_digests(root).values())
        else:
            digests.update(map_in_threads(_compute_file_digest, list_images(root, recursive=True)))
    return digests - {""}


def count_known_images(roots: Sequence[Path], digests: set[str]) -> int:
    """Count the images under `roots` that have one of `digests`."""
    has_pixel_digests = any(not digest.startswith(_FILE_DIGEST_PREFIX) for digest in digests)

    def is_known(path: Path) -> bool:
        if _compute_file_digest(path) in digests:
            return True
        with suppress(InputError):  # An unreadable file is reported when it is processed.
            return has_pixel_digests and compute_source_digest(read_image(path).pixels) in digests
        return False

    count = 0
    for root in filter(Path.is_dir, roots if digests else []):
        if is_lmdb(root):
            keys = {key for key, entry in read_index(root).items() if entry.get("source") in digests}
            count += len(
                keys | {key for key, digest in _compute_entry_digests(root).items() if digest in digests}
            )
        else:
            count += sum(map_in_threads(is_known, list_images(root, recursive=True)))
    return count


def _compute_file_digest(path: Path) -> str:
    """Returns an empty string for an unreadable file, which is reported when it is processed."""
    with suppress(OSError):
        if path.is_file():
            size, blocks = path.stat().st_size, []
            with path.open("rb") as file:
                for offset in _list_block_offsets(size):
                    file.seek(offset)
                    blocks.append(file.read(_BLOCK_BYTES))
            return _hash_blocks(size, blocks)
    return ""


def _compute_entry_digests(root: Path) -> dict[str, str]:
    """Map each key to its file digest. An LMDB often stores the source files byte for byte."""
    digests: dict[str, str] = {}
    if not is_open(
        root
    ):  # A third-party dataset class may open it later, which a second handle would prevent.
        return digests
    with suppress(InputError, lmdb.Error), open_lmdb(root).begin(buffers=True) as transaction:
        for key, data in transaction.cursor():
            blocks = [
                bytes(data[offset : offset + _BLOCK_BYTES]) for offset in _list_block_offsets(len(data))
            ]
            digests[bytes(key).decode(errors="replace")] = _hash_blocks(len(data), blocks)
    return digests


def _list_block_offsets(size: int) -> list[int]:
    return [max(size - _BLOCK_BYTES, 0) * index // (_BLOCK_COUNT - 1) for index in range(_BLOCK_COUNT)]


def _hash_blocks(size: int, blocks: list[bytes]) -> str:
    return _FILE_DIGEST_PREFIX + hashlib.sha1(b"".join([str(size).encode(), *blocks])).hexdigest()[:16]
