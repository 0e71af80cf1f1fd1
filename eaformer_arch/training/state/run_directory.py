"""Archives a run's directory, and records the options of each launch in it."""

import shlex
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import yaml

from ...errors import InputError
from ...files.atomic import LOCK_NAME, write_atomically
from ...files.option_files import get_section, read_yaml


def format_timestamp() -> str:
    return datetime.now().strftime("%Y%m%d_%H%M%S_%f")[:-3]


def get_run_name(name: str, debug: bool) -> str:
    return f"debug_{name}" if debug and not name.startswith("debug") else name


def archive_run_directory(path: str) -> None:
    """Move the directory's contents, except its lock, to an archive beside it."""
    directory = Path(path)
    directory.mkdir(parents=True, exist_ok=True)
    if entries := [entry for entry in directory.iterdir() if entry.name != LOCK_NAME]:
        archive = Path(f"{directory.resolve()}_archived_{format_timestamp()}")
        archive.mkdir()
        for entry in entries:
            entry.rename(archive / entry.name)
        print(f"Moved the contents of {directory} to {archive}.", flush=True)


def check_name_unused(experiment: Path, resume_state: str | None) -> None:
    """Without this check, a forgotten --auto_resume would archive the run and start from scratch."""
    is_resuming = resume_state and experiment.resolve() in Path(resume_state).resolve().parents
    if not is_resuming and any(experiment.glob("models/*.pth")):
        raise InputError(
            f"{experiment} already contains a run. Resume it with --auto_resume, "
            "or start another with --force_yml name=NEW_NAME."
        )


def record_options(path: Path, options: dict[str, Any], command: list[str]) -> Path:
    """Write an option file that reproduces this launch, beside those of earlier launches."""
    header = "".join(f"# {line}\n" for line in shlex.join(command).splitlines())
    path = path.with_stem(f"{path.stem}_{format_timestamp()}") if path.exists() else path
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(
            header + yaml.safe_dump(options, sort_keys=False), "utf-8", "backslashreplace"
        )
    return path


def iter_recorded_training_sets(weights: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    """If `weights` is in its run directory, yield each launch's working directory and training set."""
    models = weights.absolute().parent
    for path in sorted(models.parent.glob("*.y*ml")) if models.name == "models" else []:
        with suppress(InputError):  # Not an option file.
            yield (
                models.parent.parent.parent,
                get_section(get_section(read_yaml(path), "datasets", path), "train", path),
            )
