"""Caches one handle per LMDB and process. The library rejects a second one, even in a forked child."""

from contextlib import suppress
from pathlib import Path

import lmdb

from ..errors import InputError

# Resolved path -> (inode of data.mdb, handle).
_handles: dict[Path, tuple[int, lmdb.Environment]] = {}


def is_lmdb(path: Path) -> bool:
    return path.suffix == ".lmdb" or (path / "data.mdb").is_file()


def is_open(path: Path) -> bool:
    return path.resolve() in _handles


def open_lmdb(path: str | Path) -> lmdb.Environment:
    """A shared, read-only handle. Do not close it."""
    directory = Path(path).resolve()
    try:
        data_file = (directory / "data.mdb").stat()
    except OSError as error:
        raise InputError(f"{path} is not an LMDB: data.mdb: {error.strerror}") from None
    if directory in _handles and _handles[directory][0] != data_file.st_ino:  # The LMDB was replaced.
        _handles.pop(directory)[1].close()
    if directory not in _handles:
        _handles[directory] = data_file.st_ino, _open_environment(directory, data_file.st_size)
    return _handles[directory][1]


def has_entry(path: str | Path, key: str) -> bool:
    with suppress(lmdb.Error), open_lmdb(path).begin(buffers=True) as transaction:
        return transaction.get(key.encode()) is not None
    return False


def read_entry(path: str | Path, key: str) -> bytes:
    """The encoded image that an LMDB stores under `key`."""
    try:
        with open_lmdb(path).begin() as transaction:
            data = transaction.get(key.encode())
    except lmdb.Error as error:
        raise InputError(f"{path}: cannot read {key[:80]} ({error}); prepare the LMDB again") from None
    if data is None:
        raise InputError(
            f"{path}/{key}.png is listed in meta_info.txt but not stored; prepare the LMDB again"
        )
    return data


def _open_environment(directory: Path, file_size: int) -> lmdb.Environment:
    try:
        handle = lmdb.open(str(directory), readonly=True, lock=False, readahead=False)
    except lmdb.Error as error:
        raise InputError(f"cannot open the LMDB {error}") from None
    # Reading a page past the end of the file would kill the process with SIGBUS.
    if file_size < (handle.info()["last_pgno"] + 1) * handle.stat()["psize"]:
        handle.close()
        raise InputError(
            f"{directory}: data.mdb is truncated at {file_size:,} bytes; copy or prepare it again"
        )
    return handle
