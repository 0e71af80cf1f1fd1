"""A TensorBoard writer whose I/O errors never stop training."""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from basicsr.utils import get_root_logger

from .workarounds.replacements import patch_attributes


class TensorBoardWriter:
    """A proxy for SummaryWriter. It recreates a removed directory, and stops writing on a full disk."""

    def __init__(self, directory: str, purge_step: int | None) -> None:
        self._directory, self._lock = Path(directory), threading.Lock()
        self._writer: Any = None
        self._open_writer(purge_step)

    def _open_writer(self, purge_step: int | None = None) -> None:
        from torch.utils.tensorboard import SummaryWriter

        try:
            self._writer = SummaryWriter(str(self._directory), purge_step=purge_step)
        except OSError as error:
            self._log_failure(error)

    def _log_failure(self, error: OSError) -> None:
        get_root_logger().warning(
            f"TensorBoard events in {self._directory} are lost: {error.strerror}. Training continues."
        )

    def __getattr__(self, name: str) -> Any:
        def call_writer(*arguments: Any, **keywords: Any) -> None:
            with self._lock:  # Validation adds images from several threads.
                try:
                    if self._writer:
                        getattr(self._writer, name)(*arguments, **keywords)
                except OSError as error:
                    self._log_failure(error)
                    self._writer = None
                    if isinstance(error, FileNotFoundError) and name != "close":
                        self._open_writer()

        return (
            call_writer
            if name.startswith("add_") or name in ("flush", "close")
            else getattr(self._writer, name)
        )


@contextmanager
def open_tensorboard_writer(directory: str, purge_step: int | None) -> Iterator[TensorBoardWriter]:
    """Open a writer, and suppress the traceback that TensorBoard's thread prints for a failed write."""
    previous_hook = threading.excepthook

    def filter_exception(failure: threading.ExceptHookArgs) -> None:
        if not (issubclass(failure.exc_type, OSError) and "tensorboard" in type(failure.thread).__module__):
            previous_hook(failure)

    with (
        patch_attributes(threading, excepthook=filter_exception),
        closing(TensorBoardWriter(directory, purge_step)) as writer,
    ):
        yield writer
