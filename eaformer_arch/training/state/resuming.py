"""Selects the checkpoint that a run resumes from."""

import json
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch.distributed as dist

from ...errors import InputError, WeightsError
from ...weights.containers import CorruptFileError
from ..loading.sampling import SamplePlan
from . import checkpoints


def load_resume_state(opt: dict[str, Any], keep_seed: bool = False) -> dict[str, Any] | None:
    """Read the state that `opt` asks for, if any, and point `opt` at its weights and data position."""
    experiment = Path(opt["path"]["experiments_root"])
    path, state = _select_state(opt, experiment)
    if opt["dist"]:
        _check_ranks_agree(state["iter"] if state else 0, experiment)
    if not state:
        return None

    if state["iter"] > opt["train"]["total_iter"]:
        raise InputError(
            f"train:total_iter is {opt['train']['total_iter']}, but {path} is at iteration {state['iter']}, "
            "already past that"
        )
    opt["path"]["resume_state"] = str(path)
    for network, weights in _get_weight_files(opt, path, state["iter"]).items():
        opt["path"][f"pretrain_network_{network}"] = str(weights)
        opt["path"][f"param_key_{network}"] = "params"
        opt["path"][f"strict_load_{network}"] = True
    if keep_seed:
        opt["manual_seed"] = state.get("seed", opt["manual_seed"])
    # Upstream BasicSR's states record no position in the data.
    samples = state.get("samples", SamplePlan(opt).count_samples_after(state["iter"]))
    opt["resumed_at"] = {"iter": state["iter"], "samples": samples}
    if opt["rank"] == 0:
        _move_later_checkpoints(experiment, state["iter"])
    return {**state, "epoch": 0}  # BasicSR's loop iterates over `TrainLoader` once.


def find_resume_weights(experiment: Path, auto_resume: bool, resume_state: str | None) -> Path | None:
    """Return a valid `net_g` file of the run that is being resumed. It defines the network's shape."""
    iterations = checkpoints.list_saved_iterations(experiment) if auto_resume else []
    for iteration in reversed(iterations):
        with suppress(WeightsError):
            checkpoints.read_checkpoint(path := checkpoints.get_weights_path(experiment, "net_g", iteration))
            return path
    if resume_state:
        with suppress(WeightsError):  # `load_resume_state` reports it.
            state = Path(resume_state).expanduser().absolute()
            iteration = checkpoints.read_checkpoint(state).get("iter", 0)
            return checkpoints.get_weights_path(state.parent.parent, "net_g", iteration)
    return None


def flatten_options(options: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield each option under its `--force_yml` key, except those that always differ on resume."""
    for key, value in options.items():
        if not prefix and key in ("path", "root_path", "auto_resume", "resumed_at", "rank"):
            continue
        if isinstance(value, dict):
            yield from flatten_options(value, f"{prefix}{key}:")
        else:
            yield f"{prefix}{key}", json.dumps(value, default=str)


def _select_state(opt: dict[str, Any], experiment: Path) -> tuple[Path, dict[str, Any]]:
    """The state is empty if the run starts from the beginning."""
    for iteration in reversed(checkpoints.list_saved_iterations(experiment) if opt["auto_resume"] else []):
        try:
            return _read_state(opt, checkpoints.get_state_path(experiment, iteration))
        except CorruptFileError as error:
            print(f"Skipping checkpoint {iteration}: {error}", file=sys.stderr)
    if named := opt["path"].get("resume_state"):
        return _read_state(opt, Path(named))
    if opt["auto_resume"] and checkpoints.has_completed_checkpoint(
        experiment, opt["logger"]["save_checkpoint_freq"]
    ):
        raise WeightsError(
            f"cannot resume: every checkpoint in {experiment} is corrupt or incomplete. "
            "Restore a valid one, or start a new run with --force_yml name=NEW_NAME; "
            "path:pretrain_network_g=FILE starts from weights that are still valid."
        )
    return experiment, {}


def _read_state(opt: dict[str, Any], path: Path) -> tuple[Path, dict[str, Any]]:
    state = checkpoints.read_checkpoint(path)
    if "optimizers" not in state or not isinstance(state.get("iter"), int):
        raise WeightsError(f"{path} is not a training state. Weights alone go under path:pretrain_network_g.")
    for weights in _get_weight_files(opt, path, state["iter"]).values():
        checkpoints.read_checkpoint(weights)
    return path, state


def _get_weight_files(opt: dict[str, Any], state: Path, iteration: int) -> dict[str, Path]:
    """Return the weights files next to `state`, which may belong to a run with another name."""
    ignored = opt["path"].get("ignore_resume_networks") or ()
    networks = [
        key.removeprefix("network_") for key in opt if key.startswith("network_") and key not in ignored
    ]
    experiment = state.absolute().parent.parent
    return {
        network: checkpoints.get_weights_path(experiment, f"net_{network}", iteration) for network in networks
    }


def _check_ranks_agree(iteration: int, experiment: Path) -> None:
    iterations = [iteration] * dist.get_world_size()
    dist.all_gather_object(iterations, iteration)
    if len(set(iterations)) > 1:
        raise InputError(
            f"the ranks would resume at iterations {iterations}; every node must see {experiment}"
        )


def _move_later_checkpoints(experiment: Path, iteration: int) -> None:
    """Move later checkpoints aside. The run would overwrite them, or resume from them next time."""
    for directory in (experiment / "models", experiment / "training_states"):
        directory.mkdir(parents=True, exist_ok=True)
        for leftover in directory.glob(".*.partial"):  # from a run that was killed while saving
            leftover.unlink()
    if later := [saved for saved in checkpoints.list_saved_iterations(experiment) if saved > iteration]:
        archive = Path(tempfile.mkdtemp(prefix=f"after_{iteration}_", dir=experiment))
        for path in (
            path for saved in later for path in checkpoints.list_checkpoint_files(experiment, saved)
        ):
            (archive / path.parent.name).mkdir(exist_ok=True)
            path.rename(archive / path.parent.name / path.name)
        print(f"Moved the checkpoints after iteration {iteration} to {archive}.", file=sys.stderr)
