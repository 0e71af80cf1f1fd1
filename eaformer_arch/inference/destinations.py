"""Maps the input files of a job to their output paths."""

import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain, count
from pathlib import Path

from ..errors import InputError
from ..files.formats import IMAGE_SUFFIXES, READABLE_FORMATS, get_unsupported_reason
from ..files.images import OUTPUT_FORMATS, get_output_format, list_files

FORMATS = ("same", "png", "tif", "jpg", "webp")


@dataclass(frozen=True)
class OutputPlan:
    """`results` maps each input to its output path.

    `output_directory` is None if `-o` names a single file.
    """

    results: dict[Path, Path]
    output_directory: Path | None = None
    ignored: list[Path] = field(default_factory=list)
    unlisted: dict[Path, OSError] = field(default_factory=dict)

    def format_ignored_files(self) -> list[str]:
        """Return one line for each reason that files were ignored."""
        groups = defaultdict(list)
        for path in self.ignored:
            groups[get_unsupported_reason(path) or f"not {READABLE_FORMATS}"].append(str(path))
        return [
            f"Ignoring {len(names)} ({', '.join(names[:5])}{', ...' if len(names) > 5 else ''}): {reason}"
            for reason, names in groups.items()
        ]


def plan_outputs(inputs: Sequence[Path], output: Path, format: str) -> OutputPlan:
    """Mirror the inputs under the directory `output`, or map one image to the file `output`."""
    if format not in FORMATS:
        raise InputError(f"the format must be one of {', '.join(FORMATS)}, not {format!r}")
    if output.suffix.lower() in IMAGE_SUFFIXES and not output.is_dir():
        if len(inputs) != 1 or inputs[0].is_dir():
            raise InputError(
                f"{output}: several images need a directory for their results, not one file name"
            )
        get_output_format(output)
        return OutputPlan({inputs[0]: output})
    if os.path.lexists(output) and not output.is_dir():
        raise InputError(f"{output}: is a file, but the results need a directory")

    plan = OutputPlan({}, output)
    relative_paths: dict[Path, Path] = {}
    for input_path in inputs:
        if not os.path.isdir(input_path):  # noqa: PTH112 (Path.is_dir can raise PermissionError)
            relative_paths.setdefault(input_path, Path(input_path.name))
            continue
        prefix = Path(input_path.resolve().name if len(inputs) > 1 else "")
        for path in _list_input_files(input_path, output, plan.unlisted):
            if path.suffix.lower() in IMAGE_SUFFIXES:
                relative_paths.setdefault(path, prefix / path.relative_to(input_path))
            else:
                plan.ignored.append(path)
    if not relative_paths:
        message = f"no {READABLE_FORMATS} files in {', '.join(map(str, inputs))}"
        unlisted = (f"{directory}: {error.strerror}" for directory, error in plan.unlisted.items())
        raise InputError("\n".join([message, *unlisted, *plan.format_ignored_files()]))
    names = _assign_unique_names(list(relative_paths.values()), format)
    plan.results.update((source, output / name) for source, name in zip(relative_paths, names, strict=True))
    return plan


def get_output_suffix(source: Path, format: str) -> str:
    """`same` falls back to PNG for formats that can be read but not written."""
    if format != "same":
        return f".{format}"
    return source.suffix if source.suffix.lower() in OUTPUT_FORMATS else ".png"


def _list_input_files(directory: Path, output: Path, unlisted: dict[Path, OSError]) -> list[Path]:
    """List the files under `directory`, except those under `output`, which are earlier results."""
    real_directory, real_output = directory.resolve(), output.resolve()
    if real_directory == real_output:
        raise InputError(f"{output}: contains the inputs; choose another directory for the results")
    files = list_files(directory, recursive=True, on_error=unlisted.__setitem__)
    if real_directory.is_relative_to(real_output):
        return files
    results = {
        parent for parent in {path.parent for path in files} if parent.resolve().is_relative_to(real_output)
    }
    return [path for path in files if path.parent not in results]


def _assign_unique_names(sources: list[Path], format: str) -> list[Path]:
    """`a.jpg` becomes `a.png`, or `a.jpg.png` on a collision. A further collision adds a number."""
    name_counts = Counter(
        _normalize_name(source.with_suffix(get_output_suffix(source, format))) for source in sources
    )
    numbers = {name: count(2) for name in name_counts}
    taken = set()
    names = []
    for source in sources:
        suffix = get_output_suffix(source, format)
        default_name = _normalize_name(source.with_suffix(suffix))
        stem = (
            source.stem
            if name_counts[default_name] == 1 or source.suffix.lower() == suffix.lower()
            else source.name
        )
        stems = chain([stem], (f"{stem}-{number}" for number in numbers[default_name]))
        for candidate in stems:
            name = source.with_name(candidate + suffix)
            normalized = _normalize_name(name)
            if normalized not in taken and (normalized == default_name or normalized not in name_counts):
                break
        taken.add(normalized)
        names.append(name)
    return names


def _normalize_name(path: Path) -> str:
    """Normalize a name as case-insensitive file systems compare it."""
    return unicodedata.normalize("NFC", str(path)).casefold()
