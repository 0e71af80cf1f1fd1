"""Replaces a dataset's splits atomically: a kill at any moment leaves either the old or the new ones.

The splits are built in a hidden staging directory. One rename commits them, and from then on the directory's
name records the remaining step. Every step is idempotent, so the next process that opens the dataset finishes
them.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from ..files.atomic import lock_directory, wrap_write_errors
from .index import INDEX_FILE

# The generated entries of a split directory, which may also contain the user's downloads. Every reader needs
# `gt.lmdb`, so it is removed first and moved in last: a partial split is never readable.
_ENTRIES = ("gt.lmdb", "lq.lmdb", "gray.lmdb", INDEX_FILE)
_REMOVING_OLD, _PLACING_NEW = ".new-1-of-2", ".new-2-of-2"


def is_prepared(split_directory: Path) -> bool:
    return any((split_directory / entry).exists() for entry in _ENTRIES)


@contextmanager
def open_staging_directory(dataset: Path) -> Iterator[Path]:
    """Lock `dataset` and yield a hidden directory on its file system. Removes a killed build's files."""
    with _lock_dataset(dataset):
        _finish_commit(dataset)
        parent = dataset if dataset.is_dir() else dataset.parent  # It may be a symlink.
        staging_directories = {
            directory: directory / f".{dataset.name}.partial" for directory in (dataset, dataset.parent)
        }
        try:
            for staging_directory in staging_directories.values():
                shutil.rmtree(staging_directory, ignore_errors=True)
            with wrap_write_errors(dataset):
                yield staging_directories[parent]
        finally:
            shutil.rmtree(staging_directories[parent], ignore_errors=True)


def commit_splits(staging_directory: Path, dataset: Path) -> None:
    """Replace the splits of `dataset` with those in `staging_directory`, all together."""
    # Fail on a conflicting file now, while the old splits are intact.
    for split in staging_directory.iterdir():
        (dataset / split.name).mkdir(parents=True, exist_ok=True)
    staging_directory.rename(dataset / _REMOVING_OLD)
    _finish_commit(dataset)


def recover_interrupted_commit(root: Path) -> None:
    """Complete an interrupted replacement, if `root` is `<dataset>/<split>/<role>.lmdb`."""
    dataset = Path(os.path.normpath(root.absolute())).parent.parent
    if root.suffix == ".lmdb" and any(
        os.path.lexists(dataset / step) for step in (_REMOVING_OLD, _PLACING_NEW)
    ):
        with _lock_dataset(dataset):
            _finish_commit(dataset)


def _lock_dataset(dataset: Path) -> AbstractContextManager[None]:
    return lock_directory(
        dataset.with_name(".locks"), f"another process is preparing {dataset}", name=dataset.name
    )


def _finish_commit(dataset: Path) -> None:
    removing, placing = dataset / _REMOVING_OLD, dataset / _PLACING_NEW
    with wrap_write_errors(dataset):
        if removing.is_dir():
            for entry in _ENTRIES:
                for split in removing.iterdir():
                    _remove_path(dataset / split.name / entry)
            removing.rename(placing)
        if placing.is_dir():
            for entry in reversed(_ENTRIES):
                for staged in placing.glob(f"*/{entry}"):
                    # Per file: a split may be a symlink to another file system, where a move is a copy.
                    for file in sorted(staged.iterdir()) if staged.is_dir() else [staged]:
                        target = dataset / file.relative_to(placing)
                        target.parent.mkdir(parents=True, exist_ok=True)
                        shutil.move(file, target)
            shutil.rmtree(placing)


def _remove_path(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
