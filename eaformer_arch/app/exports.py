"""Names the files that the page downloads, and packs several into a ZIP."""

import re
import unicodedata
import zipfile
from itertools import chain, count
from pathlib import Path

from ..files.atomic import write_atomically
from .library import USER_ERRORS, Result, Upload
from .rendering import ExportOptions, Renderer

_RESERVED_CHARACTERS = re.compile(r'[\x00-\x1f<>:"/\\|?*]')


def format_stem(upload: Upload, result: Result) -> str:
    """Return a name such as `IMG_0042_lowlight+denoise_strength50`."""
    models = "+".join(
        Path(model).stem if Path(model).suffix else model.replace("/", "-") for model in result.models
    )
    strength = "" if result.strength == 1 else f"_strength{result.strength * 100:g}"
    return _RESERVED_CHARACTERS.sub("_", f"{Path(upload.name).stem}_{models}{strength}")


def write_archive(
    path: Path, results: list[tuple[Upload, Result]], renderer: Renderer, options: ExportOptions
) -> list[str]:
    """Write a ZIP of `results`, and return an error message for each that it lacks."""
    errors, used_names = [], set()
    with (
        write_atomically(path) as temporary_path,
        zipfile.ZipFile(temporary_path, "w", strict_timestamps=False) as archive,
    ):
        for upload, result in results:
            try:
                file = renderer.export_result(upload, result, options)
            except USER_ERRORS as error:
                errors.append(upload.format_error(error))
                continue
            stem = format_stem(upload, result)
            for tag in chain([""], (f"-{number}" for number in count(2))):
                name = f"{stem}{tag}{file.suffix}"
                # Compared as a case-insensitive file system would.
                if (key := unicodedata.normalize("NFC", name).casefold()) not in used_names:
                    break
            used_names.add(key)
            archive.write(file, name)
    return errors
