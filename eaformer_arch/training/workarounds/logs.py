"""BasicSR's logging assumes one run per process, and at most one run per second."""

import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path

from basicsr.utils import get_root_logger
from basicsr.utils.dist_util import get_dist_info
from basicsr.utils.logger import initialized_logger

from ...errors import EAFormerError, WriteError
from ...files.atomic import wrap_write_errors
from ..state.run_directory import format_timestamp
from .replacements import patch_attributes, replace_helpers

# Several validation sets do work, and the loop announces a save before the model decides whether to save.
_SUPPRESSED_MESSAGES = ("Multiple validation datasets", "Saving models and training", "Save the latest model")


@contextmanager
def reset_log_handlers(is_test: bool = False) -> Iterator[None]:
    """The logger is set up only by the first call to `get_root_logger`; a later run would get no log file."""
    logger = logging.getLogger("basicsr")
    initialized_logger.pop(logger.name, None)
    with (
        patch_attributes(
            logger, handlers=[], filters=[partial(_filter_record, is_test)], propagate=logger.propagate
        ),
        replace_helpers(
            get_root_logger=partial(_open_log, is_test),
            get_time_str=format_timestamp,
            get_env_info=_format_versions,
        ),
    ):
        try:
            yield
        except Exception as error:
            # The command prints the error, so write it only to the log file.
            logger.handlers = [each for each in logger.handlers if isinstance(each, _LogFileHandler)]
            if logger.handlers:
                with suppress(WriteError):
                    logger.error(error, exc_info=not isinstance(error, EAFormerError | OSError))
            raise
        finally:
            for handler in logger.handlers:
                with suppress(OSError):
                    handler.close()
            initialized_logger.pop(logger.name, None)


class _LogFileHandler(logging.FileHandler):
    """A write failure is a warning in training, but an error in a test, which may have no other output."""

    def __init__(self, path: str, is_test: bool) -> None:
        with wrap_write_errors(Path(path)):
            super().__init__(path, "w", encoding="utf-8", errors="backslashreplace")
        self.is_test, self.has_failed = is_test, False

    def handleError(self, record: logging.LogRecord) -> None:
        error = sys.exception()
        if not isinstance(error, OSError):
            super().handleError(record)
        elif not self.has_failed:
            self.has_failed = True
            failure = WriteError(error.errno, error.strerror, self.baseFilename)
            if self.is_test:
                raise failure
            get_root_logger().warning(f"Training continues without its log: {failure}")


def _open_log(is_test: bool, logger_name: str, log_level: int, log_file: str) -> logging.Logger:
    logger = get_root_logger(logger_name)
    if get_dist_info()[0] == 0:
        logger.setLevel(log_level)
        logger.addHandler(file := _LogFileHandler(log_file, is_test))
        file.setFormatter(logger.handlers[0].formatter)
    return logger


def _format_versions() -> str:
    packages = {"BasicSR": "basicsr", "PyTorch": "torch", "TorchVision": "torchvision"}
    packages |= {name: name for name in ("eaformer-basicsr", "numpy", "lmdb", "pillow")}
    return ", ".join(f"{name}: {version(package)}" for name, package in packages.items())


def _filter_record(is_test: bool, record: logging.LogRecord) -> bool:
    if is_test and str(record.msg).startswith("Validation "):  # A test has no iterations, so no best one.
        record.msg = re.sub(r"\tBest: .* iter$", "", record.msg, flags=re.MULTILINE)
    return not (record.module == "train" and str(record.msg).startswith(_SUPPRESSED_MESSAGES))
