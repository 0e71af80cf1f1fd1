"""Atomic file writes, overwrite checks and directory locks. Every file is written through this module."""

import errno
import hashlib
import os
import time
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLease, Timeout

from ..errors import InputError, WriteError

LOCK_NAME = ".lock"
# Without `flock`, a lock expires when its holder has not renewed it for this long.
LEASE_SECONDS = 60.0
_NO_FLOCK_ERRNOS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
# A temporary file's name is 16 hex digits that identify its destination, then 16 random ones.
_PARTIAL_PATTERN = f".{'[0-9a-f]' * 32}.partial"
_MAX_PARTIAL_AGE_SECONDS = 3600


def check_output(destination: Path, *, overwrite: bool, inputs: Iterable[str | Path] = ()) -> None:
    """Raise InputError if `destination` is one of `inputs`, or exists without `overwrite`.

    Follows symlinks.
    """
    if not os.path.lexists(destination):
        return
    if (file_id := get_file_id(destination)) and any(get_file_id(path) == file_id for path in inputs):
        raise InputError(f"{destination}: is an input, and inputs are never replaced; choose another output")
    if destination.exists() and not destination.is_file():
        raise InputError(f"{destination}: is a directory or a device, not a file")
    if not overwrite:
        raise InputError(f"{destination}: exists; pass --overwrite to replace it")


def get_file_id(path: str | Path) -> tuple[int, int] | None:
    """Return (device, inode), which is equal for every path of one file, or None if the file is missing."""
    try:
        status = Path(path).stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


@contextmanager
def write_atomically(destination: Path, *, overwrite: bool = True) -> Iterator[Path]:
    """Yield a temporary path that is renamed to `destination` if the block raises no error.

    For a user-supplied path, pass the user's `overwrite`: the file may have appeared since `check_output`.
    """
    temporary_path = destination.with_name(f".{_hash_name(destination)}{uuid.uuid4().hex[:16]}.partial")
    try:
        with wrap_write_errors(destination):
            destination.parent.mkdir(parents=True, exist_ok=True)
            yield temporary_path
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            check_output(destination, overwrite=overwrite)
            temporary_path.replace(destination)
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def remove_partial_files(destinations: Iterable[Path]) -> None:
    """Remove the temporary files that killed processes left beside `destinations`.

    A recent one for any other destination is retained, because another process may still be writing it.
    """
    name_hashes = defaultdict(set)
    for destination in destinations:
        name_hashes[destination.parent].add(_hash_name(destination))
    for directory, hashes in name_hashes.items():
        for path in directory.glob(_PARTIAL_PATTERN):
            with suppress(OSError):
                if path.name[1:17] in hashes or time.time() - path.stat().st_ctime > _MAX_PARTIAL_AGE_SECONDS:
                    path.unlink()


def _hash_name(path: Path) -> str:
    return hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]


@contextmanager
def wrap_write_errors(destination: Path) -> Iterator[None]:
    """Convert an OSError inside the block to a `WriteError` that names `destination`."""
    try:
        yield
    except WriteError:
        raise
    except OSError as error:
        reason = (
            f"{error.filename} is not a directory" if isinstance(error, FileExistsError) else error.strerror
        )
        raise WriteError(error.errno, reason or str(error), str(destination)) from error


@contextmanager
def lock_directory(
    directory: Path, error_message: str | None = None, *, name: str = LOCK_NAME
) -> Iterator[None]:
    """Create `directory` and hold its lock, or raise `InputError(error_message)` if it is already locked.

    The operating system releases the lock when the process ends, even after a kill. On a file system without
    `flock`, this waits `LEASE_SECONDS` to distinguish a live holder from a killed one.
    """
    with wrap_write_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
        try:
            lock = _acquire_lock(directory / name)
        except Timeout:
            raise InputError(error_message or f"{directory}: another process is writing there") from None
    try:
        yield
    finally:
        lock.release()


def _acquire_lock(path: Path) -> BaseFileLock:
    """Without `flock`, `path` becomes a directory that holds a lease, which every later process then uses."""
    lock: BaseFileLock
    if not path.is_dir():
        lock = FileLock(path, thread_local=False, fallback_to_soft=False)
        try:
            lock.acquire(blocking=False)
            return lock
        except OSError as error:
            if error.errno not in _NO_FLOCK_ERRNOS:
                raise
        with suppress(OSError):  # Another process may have replaced the file already.
            path.unlink()
        path.mkdir(exist_ok=True)
    lock = SoftFileLease(path / "lease", lease_duration=LEASE_SECONDS, thread_local=False)
    lock.acquire(timeout=1.5 * LEASE_SECONDS)
    return lock
