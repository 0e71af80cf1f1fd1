"""Checks whether torch.compile works on this machine."""

import logging

import torch
from torch import Tensor


def can_compile(device: torch.device, log: logging.Logger) -> bool:
    """Compile and run a small function on `device`. If that fails, log the cause in one line.

    Compiling needs Triton, a GPU that Triton supports, a C or C++ compiler, Python's headers and a writable
    cache directory. Only a real compilation checks them all.
    """
    try:
        with torch.no_grad():
            torch.compile(_sum_squares, fullgraph=True)(torch.ones(8, 8, device=device)).cpu()
    except Exception as error:
        log.warning(f"Running without torch.compile, which does not work here ({summarize_error(error)})")
        return False
    return True


def summarize_error(error: BaseException) -> str:
    """Return an error's first line. torch wraps a compiler's error in one that only names the compiler."""
    cause = getattr(error, "inner_exception", error)
    return f"{type(cause).__name__}: {str(cause).strip()}".splitlines()[0]


def _sum_squares(x: Tensor) -> Tensor:
    return (x * x + 1).sum(1)
