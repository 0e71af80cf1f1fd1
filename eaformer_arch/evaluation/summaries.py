"""Scores on disk: the `summary.json` of a test run, and what `eaformer score --json` prints."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError

from ..data.documents import read_json
from ..errors import InputError
from ..files.atomic import write_atomically
from .report import FORMAT_VERSION, Provenance, SetScores, to_json

SUMMARY_FILE = "summary.json"


@dataclass(kw_only=True)
class Means:
    """The mean metrics of a set or of a group in it. An undefined mean is None."""

    count: Annotated[int, Field(ge=0, le=10**9)]
    mean: dict[str, float | None]


@dataclass(kw_only=True)
class SetSummary(Means, Provenance):
    """One set's entry. Keys that a file lacks have their defaults."""

    protocol: str | None
    groups: dict[str, Means] = field(default_factory=dict)
    left_out: dict[str, list[Any]] = field(default_factory=dict)
    paper: dict[str, dict[str, float]] = field(default_factory=dict)
    fingerprint: str = ""


_SETS = TypeAdapter(dict[str, SetSummary])


def add_to_summary(
    directory: Path, set_name: str, report: SetScores, paper: Mapping[str, Mapping[str, float]]
) -> None:
    """Add a set to a run's results as soon as it is scored, so that a later failure loses nothing."""
    report.write_csv(directory / f"{set_name}.csv")
    summary = directory / SUMMARY_FILE
    earlier = read_json(summary)["datasets"] if summary.exists() else {}
    with write_atomically(summary) as temporary_path:
        temporary_path.write_text(
            to_json({"datasets": earlier | {set_name: report.to_summary() | {"paper": paper}}})
        )


def get_summary_path(path: Path) -> Path:
    return path / SUMMARY_FILE if path.is_dir() else path


def read_summary(path: Path) -> dict[str, SetSummary]:
    """Each set of a results directory, a `summary.json` or a `score --json` file, by its name."""
    file = get_summary_path(path)
    document = read_json(file)
    if not isinstance(document, dict) or not document.keys() & {"datasets", "mean"}:
        raise InputError(f"{file} contains no scores from `basicsr test` or `eaformer score --json`")
    if (version := document.get("version")) != FORMAT_VERSION:
        raise InputError(f"{file} has version {version!s:.40}; this release reads version {FORMAT_VERSION}")
    try:
        return _SETS.validate_python(document.get("datasets", {str(document.get("set", "Images")): document}))
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{file}: {'.'.join(map(str, first['loc'])):.200}: {first['msg']}") from None


def find_test_summary(directory: Path) -> SetSummary | None:
    """Return the summary that `basicsr test` wrote for `results/NAME/visualization/SET`, if any."""
    resolved = directory.resolve()
    if resolved.parent.name == "visualization" and (resolved.parent.with_name(SUMMARY_FILE)).is_file():
        return read_summary(resolved.parent.parent).get(resolved.name)
    return None
