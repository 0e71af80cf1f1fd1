"""Per-thread execution settings. Only the choice of a backend reads them, once for each call."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from numbers import Integral
from typing import Any, NamedTuple


class Settings(NamedTuple):
    tile_size: tuple[int, int] | None = None
    """The maximum height and width of a tile. By default it suits the device."""
    local_window: int | None = None
    """The window size of local attention, in pixels of the image."""
    on_block: Callable[[], object] | None = None
    """Called after each block, to report progress. Unlike a hook, it does not disable tiling."""
    expected_call_count: float = 1
    allow_int16: bool = False
    """Whether CPU kernels may quantize 1×1 convolutions to 16-bit integers."""


_settings: ContextVar[Settings] = ContextVar("eaformer_settings", default=Settings())  # noqa: B039


def get_settings() -> Settings:
    return _settings.get()


@contextmanager
def override_settings(**changes: Any) -> Iterator[None]:
    token = _settings.set(_settings.get()._replace(**changes))
    try:
        yield
    finally:
        _settings.reset(token)


def strip_size(height: int, width: int) -> AbstractContextManager[None]:
    """Set the size of the tiles in which the network runs without gradients.

    The result is the same up to rounding. Smaller tiles need less memory and more time.

    Args:
        height: The maximum number of rows of a tile, at every level of the network.
        width: The maximum number of columns.

    Returns:
        A context manager that applies to calls in this thread.

    Raises:
        ValueError: A size is not an integer of at least 1.

    Example:
        >>> import torch
        >>> from eaformer_arch import EAFormer
        >>> with torch.no_grad(), strip_size(16, 16):
        ...     restored = EAFormer(dim=8)(torch.rand(1, 3, 24, 32))
    """
    if not all(isinstance(size, Integral) and size >= 1 for size in (height, width)):
        raise ValueError(f"height and width must be integers of at least 1, not {height!r} and {width!r}")
    return override_settings(tile_size=(height, width))


def single_pass() -> AbstractContextManager[None]:
    """Disable tiling, so that every layer processes the whole image at once.

    The result is the same up to rounding, and takes several times the memory.

    Returns:
        A context manager that applies to calls in this thread.

    Example:
        >>> import torch
        >>> from eaformer_arch import EAFormer
        >>> with torch.no_grad(), single_pass():
        ...     restored = EAFormer(dim=8)(torch.rand(1, 3, 24, 32))
    """
    return strip_size(1 << 30, 1 << 30)
