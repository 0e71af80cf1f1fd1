"""Checkpoint files, in BasicSR's layout.

A checkpoint is `models/net_*_ITER.pth` and then `training_states/ITER.state`. Each file is written
atomically, and contains only what `torch.load(weights_only=True)` reads.
"""

from pathlib import Path
from typing import Any

from ...errors import WeightsError
from ...files.atomic import write_atomically
from ...weights.containers import CorruptFileError, read_pth, serialize_pth
from ...weights.files import FORMAT_VERSION, check_version


def write_checkpoint(content: dict[str, Any], *paths: Path) -> None:
    saved = serialize_pth({**content, "version": FORMAT_VERSION})
    for path in paths:
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(saved)


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Raises CorruptFileError if the file is missing or fails its checksums."""
    if not path.exists():
        raise CorruptFileError(f"{path}: is missing")
    content = read_pth(path)
    if not isinstance(content, dict):
        raise WeightsError(f"{path}: contains a {type(content).__name__}, not a checkpoint")
    check_version(path, content.get("version"))
    return content


def list_saved_iterations(experiment: Path) -> list[int]:
    """Return the iterations of the saved states, oldest first.

    Other names, such as `best.state`, are ignored.
    """
    stems = (path.stem for path in (experiment / "training_states").glob("*.state"))
    return sorted(int(stem) for stem in stems if stem.isdecimal())


def has_completed_checkpoint(experiment: Path, first_save: int) -> bool:
    """Whether a checkpoint was ever completed here, as opposed to a kill before or during the first save."""
    names = {path.stem.rpartition("_")[2] for path in experiment.glob("models/net_*.pth")}
    numbers = [int(name) for name in names if name.isdecimal()]
    has_weights = max(numbers) > first_save if numbers else "latest" in names
    return has_weights or bool(list_saved_iterations(experiment))


def get_state_path(experiment: Path, iteration: int) -> Path:
    return experiment / "training_states" / f"{iteration}.state"


def get_weights_path(experiment: Path, label: str, iteration: int | str) -> Path:
    return experiment / "models" / f"{label}_{iteration}.pth"


def list_checkpoint_files(experiment: Path, iteration: int) -> list[Path]:
    """The state comes first, so that removing these in order never leaves a state without its weights."""
    return [get_state_path(experiment, iteration), *(experiment / "models").glob(f"net_*_{iteration}.pth")]


def prune_checkpoints(experiment: Path, keep: int) -> None:
    for iteration in list_saved_iterations(experiment)[:-keep]:
        for path in list_checkpoint_files(experiment, iteration):
            path.unlink()
