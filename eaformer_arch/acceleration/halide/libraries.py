"""Caches compiled kernels on disk as shared libraries, so that each is compiled once on a machine."""

import ctypes
import hashlib
import os
import shutil
import stat
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ...files.atomic import write_atomically


@cache
def find_cache_directory() -> Path | None:
    """Return None if there is no linker or the directory is not writable. Kernels then stay in memory."""
    if sys.platform != "linux" or not shutil.which("cc"):
        return None
    try:
        directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "eaformer", "kernels")
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    except (OSError, RuntimeError):
        return None
    # Its files are executed, so another user must not be able to replace them.
    status = directory.stat()
    is_private = status.st_uid == os.getuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return directory if is_private and os.access(directory, os.W_OK) else None


def load_kernel(
    directory: Path, pipeline: Any, parameters: Sequence[Any], target: Any, description: str
) -> Callable[[Sequence[Any]], None]:
    """Return a function that fills output buffers from the buffers that are bound to `parameters`."""
    import halide as hl

    target = target.without_feature(hl.TargetFeature.JIT)

    def link_library(path: Path) -> None:
        runtime = _get_or_build(
            directory, f"{target}", ".o", lambda p: hl.compile_standalone_runtime(str(p), target)
        )
        with tempfile.TemporaryDirectory() as name:
            kernel_target = target.with_feature(hl.TargetFeature.NoRuntime)
            pipeline.compile_to_object(f"{name}/kernel.o", parameters, "run_kernel", kernel_target)
            subprocess.run(
                ["cc", "-shared", "-o", path, f"{name}/kernel.o", runtime], check=True, capture_output=True
            )

    function = ctypes.CDLL(
        str(_get_or_build(directory, f"{target} {description}", ".so", link_library))
    ).run_kernel

    def realize(outputs: Sequence[Any]) -> None:
        buffers = [*(parameter.get() for parameter in parameters), *outputs]
        if status := function(*(ctypes.c_void_p(buffer._get_raw_halide_buffer_t()) for buffer in buffers)):
            raise RuntimeError(f"a Halide kernel returned status {status}")

    return realize


def _get_or_build(directory: Path, key: str, suffix: str, build: Callable[[Path], None]) -> Path:
    path = directory / (hashlib.sha256(f"{_hash_generator()} {key}".encode()).hexdigest() + suffix)
    if not path.exists():
        with write_atomically(path) as temporary_path:
            build(temporary_path)
    return path


@cache
def _hash_generator() -> str:
    """Identify the code that turns a graph into a kernel."""
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    return version("halide") + hashlib.sha256(sources).hexdigest()
