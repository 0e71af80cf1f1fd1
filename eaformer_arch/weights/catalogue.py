"""The table of models that can be given by name."""

from .downloads import DOWNLOADS
from .files import list_bundled_names, locate_weights, read_weights


def build_model_table() -> list[tuple[str, str, str, str, str]]:
    """Return a header row, then each model's name, task, size, location and license. Downloads nothing."""
    rows = [("name", "task", "size", "where", "terms")]
    for name in list_bundled_names():
        metadata = read_weights(name).metadata
        size = _format_megabytes(locate_weights(name).stat().st_size)
        rows.append(
            (name, metadata.get("task", "not stated"), size, "bundled", metadata.get("terms", "not stated"))
        )
    for name, download in DOWNLOADS.items():
        size, location = download.size, "downloads on first use"
        if download.path.is_file():
            size, location = _format_megabytes(download.path.stat().st_size), "downloaded"
        rows.append((name, download.task, size, location, download.license))
    return rows


def _format_megabytes(byte_count: int) -> str:
    return f"{byte_count / 1e6:.1f} MB"
