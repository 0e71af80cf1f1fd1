"""Reading the text files that describe image sets and their scores."""

import json
from pathlib import Path
from typing import Any

from ..errors import InputError

MAX_BYTES = 256 << 20  # The index of two million patches.


def read_text(path: Path) -> str:
    """Read a UTF-8 file. Any failure is an InputError that names it."""
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text: {error}") from None


def read_json(path: Path) -> Any:
    """Parse JSON in any Unicode encoding, because PowerShell's `>` writes UTF-16."""
    data = read_bytes(path)
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None


def read_bytes(path: Path) -> bytes:
    try:
        if not path.is_file():  # Opening a pipe would block indefinitely.
            raise InputError(f"{path} is missing, or is not a regular file")
        if path.stat().st_size > MAX_BYTES:
            raise InputError(
                f"{path} has {path.stat().st_size:,} bytes, which is larger than the limit of "
                f"{MAX_BYTES >> 20} MiB"
            )
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
