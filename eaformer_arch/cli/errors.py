"""Converts expected errors to a message and an exit status."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import EAFormerError


@contextmanager
def format_cli_errors() -> Iterator[None]:
    """Report bad input, file-system failures and broken dependencies as a message and exit status 1."""
    try:
        yield
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except (EAFormerError, OSError) as error:
        sys.exit(f"error: {error}")
    except ImportError as error:
        if (error.name or "").startswith(("eaformer_arch", "datasets_prep")):
            raise
        sys.exit(f"error: {error}\nRun `eaformer-setup` to complete or fix this Python environment.")
