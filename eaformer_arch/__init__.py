"""EAFormer image restoration. Importing this package makes it known to BasicSR, where that is installed."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .plugin import register_with_basicsr

if TYPE_CHECKING:
    from .inference.api import restore
    from .inference.files import restore_files
    from .network import AFNM, BDCA, DMFEF, EAFormer, register_part
    from .weights.files import load

__all__ = ["AFNM", "BDCA", "DMFEF", "EAFormer", "load", "register_part", "restore", "restore_files"]


def __getattr__(name: str) -> Any:
    """Import public names on first use: torch takes seconds, and several commands never need it."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = {"load": ".weights.files", "restore": ".inference.api", "restore_files": ".inference.files"}.get(
        name, ".network"
    )
    import_module(".acceleration.selection", __name__).register_backends()
    return getattr(import_module(home, __name__), name)


register_with_basicsr()
