"""Writes a split in BasicSR's format: one LMDB of encoded images per role, with its `meta_info.txt`."""

import errno
import hashlib
import re
from pathlib import Path
from types import TracebackType

import lmdb

from eaformer_arch.data.index import Index, write_index
from eaformer_arch.files.atomic import write_atomically

from .records import EncodedImage

_MAX_KEY_LENGTH = 200  # LMDB allows 511 bytes, but BasicSR also makes file names of keys


def make_key(name: str) -> str:
    """Return `name` if it is a valid BasicSR key (ASCII, no dots), or else a sanitized name with a digest."""
    key = re.sub(r"[^A-Za-z0-9_-]", "_", name)[-_MAX_KEY_LENGTH:]
    return key if key == name else f"{key}_{hashlib.sha1(ascii(name).encode()).hexdigest()[:12]}"


class SplitWriter:
    """Writes one sample at a time. BasicSR can read the LMDBs only after `finish_split`."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.index: Index = {}
        self._environments: dict[str, lmdb.Environment] = {}
        self._meta: dict[str, list[str]] = {}
        directory.mkdir(parents=True)

    def add_sample(self, name: str, group: str, source: str, images: dict[str, EncodedImage]) -> None:
        unique, copy = name, 1
        while make_key(unique) in self.index:
            copy += 1
            unique = f"{name}_{copy}"
        key = make_key(unique)
        self.index[key] = {"name": unique, "source": source} | ({"group": group} if group else {})
        for role, (data, shape) in images.items():
            if role not in self._environments:
                # LMDB memory-maps its lock file, which raises SIGBUS on a full disk.
                self._environments[role] = lmdb.open(
                    str(self.directory / f"{role}.lmdb"), sync=False, lock=False
                )
                self._meta[role] = []
            _put_entry(self._environments[role], key, data)
            self._meta[role].append(f"{key}.png ({','.join(map(str, shape))}) 1\n")

    def finish_split(self, from_training: bool, benchmark: str) -> None:
        for role, environment in self._environments.items():
            with write_atomically(self.directory / f"{role}.lmdb" / "meta_info.txt") as temporary_path:
                temporary_path.write_text("".join(self._meta[role]), "ascii")
            environment.sync(True)
        write_index(self.directory, self.index, from_training, benchmark)

    def __enter__(self) -> "SplitWriter":
        return self

    def __exit__(
        self, error_type: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        for environment in self._environments.values():
            environment.close()
        if isinstance(error, lmdb.Error):
            # LMDB reports a write that was truncated as an input/output error.
            raise OSError(errno.EIO, f"is the disk full? ({str(error).rpartition(': ')[2]})") from error


def _put_entry(environment: lmdb.Environment, key: str, data: bytes) -> None:
    while True:
        try:
            with environment.begin(write=True) as transaction:
                transaction.put(key.encode("ascii"), data)
            return
        except lmdb.MapFullError:
            environment.set_mapsize(2 * environment.info()["map_size"])
