"""The app's state: a list of uploads, each with its results, and each result with its settings."""

import shutil
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import EAFormerError, InputError

# The errors that the page shows as a message.
USER_ERRORS = (EAFormerError, OSError, MemoryError)


def create_id() -> str:
    return uuid.uuid4().hex[:16]


@dataclass(eq=False)
class Result:
    """The output of `models` in order. `directory` holds its files. A preview covers only a crop."""

    directory: Path
    models: tuple[str, ...]
    strength: float
    fingerprint: str
    is_preview: bool = False
    warnings: list[str] = field(default_factory=list)

    @property
    def id(self) -> str:
        return self.directory.name

    def to_dict(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("id", "models", "strength", "is_preview", "warnings")}


@dataclass(eq=False)
class Upload:
    """An uploaded image. `name` is the user's text, and is never part of a path."""

    path: Path
    name: str
    digest: str = ""
    # Replaced, never mutated, so that other threads can iterate over it.
    results: tuple[Result, ...] = ()
    selected_result: Result | None = None
    is_removed: bool = False
    _lock: threading.RLock = field(default_factory=threading.RLock)

    @property
    def id(self) -> str:
        return self.path.parent.name

    @contextmanager
    def lock_files(self) -> Iterator[None]:
        """Keep the upload's files from being removed or written by another thread."""
        with self._lock:
            if self.is_removed:
                raise InputError(f"{self.name}: was removed")
            yield

    def get_result(self, result_id: str) -> Result:
        for result in self.results:
            if result.id == result_id:
                return result
        raise InputError(f"{self.name}: the result was removed or replaced")

    def add_result(self, result: Result) -> None:
        with self.lock_files():
            self.results = (*self.results, result)
            self.selected_result = result

    def remove_results(self, removed: list[Result]) -> None:
        with self.lock_files():
            self.results = tuple(result for result in self.results if result not in removed)
            if self.selected_result in removed:
                self.selected_result = self.results[-1] if self.results else None
            for result in removed:
                shutil.rmtree(result.directory, ignore_errors=True)

    def remove_files(self) -> None:
        self.is_removed = True  # Set before locking: it stops the inference that may hold the lock.
        with self._lock:
            shutil.rmtree(self.path.parent, ignore_errors=True)

    def format_error(self, error: BaseException) -> str:
        """Return the message of `error`, with the upload's name instead of its temporary path."""
        reason = (str(error) or "out of memory").replace(str(self.path), self.name)
        return f"{self.name}: {reason.removeprefix(f'{self.name}: ')}"

    def to_dict(self) -> dict[str, Any]:
        selected = self.selected_result
        return {
            "id": self.id,
            "name": self.name,
            "results": [result.to_dict() for result in self.results],
            "selected_result_id": selected and selected.id,
        }


class Library:
    """The uploads in order of arrival. Every browser tab shows the same library."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._uploads: dict[str, Upload] = {}

    def create_upload(self, name: str) -> Upload:
        """Create the directory for an upload, which is not listed before `add_upload`."""
        name = name.replace("\\", "/").rpartition("/")[2] or "photo"
        suffix = Path(name).suffix
        is_safe_suffix = len(suffix) <= 8 and suffix.isascii() and suffix[1:].isalnum()
        path = self.directory / create_id() / f"source{suffix if is_safe_suffix else ''}"
        path.parent.mkdir()
        return Upload(path, name)

    def add_upload(self, upload: Upload) -> Upload:
        """List `upload`, or return the listed one with its name and content, so that a retry is harmless."""
        for existing in self.list_uploads():
            if (existing.name, existing.digest) == (upload.name, upload.digest):
                upload.remove_files()
                return existing
        self._uploads[upload.id] = upload
        return upload

    def list_uploads(self) -> list[Upload]:
        return list(self._uploads.values())

    def get_upload(self, upload_id: str) -> Upload:
        if upload := self._uploads.get(upload_id):
            return upload
        raise InputError("the photo was removed")

    def remove_uploads(self, uploads: list[Upload]) -> None:
        for upload in uploads:
            self._uploads.pop(upload.id, None)
            upload.remove_files()
        self.remove_archives()  # They may hold these uploads' results.

    def remove_archives(self) -> None:
        for archive in self.directory.glob("*.zip"):
            with suppress(OSError):  # Windows keeps a file that is still being sent.
                archive.unlink()
