"""What only real processes can show. These are short forms of benchmarks/soak.py."""

import os
import pty
import signal
import subprocess
import sys

import psutil
import pytest

from benchmarks import soak
from tests.training.forked_runs import fork_command


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    soak.set_up_workspace(tmp_path)
    start_interpreter = soak.start_training

    def start_training(directory, name, *overrides, ranks=1):
        if ranks > 1:  # torchrun starts its ranks as new interpreters.
            return start_interpreter(directory, name, *overrides, ranks=ranks)
        return fork_command(directory, soak.build_arguments(name, *overrides))

    monkeypatch.setattr(soak, "start_training", start_training)
    return tmp_path


def test_a_killed_run_ends_with_the_weights_of_an_unbroken_one(directory):
    assert soak.check_kills(directory, count=2)


def test_sigterm_to_every_process_saves_the_step_under_way(directory):
    with soak.start_training(
        directory, "run", "train:total_iter=1000", "logger:save_checkpoint_freq=1000"
    ) as process:
        soak.read_until(process, 3)
        os.killpg(process.pid, signal.SIGTERM)
        output, _ = process.communicate()
    assert process.returncode == 128 + signal.SIGTERM and "Traceback" not in output
    (state,) = (directory / "experiments/run/training_states").iterdir()
    assert f"Stopped by SIGTERM after iteration {state.stem}." in output


LONG = ["train:total_iter=1000", "logger:save_checkpoint_freq=1000"]


def get_only_checkpoint(directory):
    (state,) = (directory / "experiments/run/training_states").iterdir()
    return int(state.stem)


def test_a_closed_terminal_saves_the_step_under_way(directory):
    window, terminal = pty.openpty()
    command = [
        sys.executable,
        "-m",
        "eaformer_arch",
        "train",
        "-opt",
        "soak.yml",
        "--force_yml",
        "name=run",
        *LONG,
    ]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    process = subprocess.Popen(
        command,
        **streams,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    )
    os.close(terminal)
    try:
        with os.fdopen(window, errors="replace") as screen:
            next(line for line in screen if soak.parse_logged_step(line) >= 3)
        os.killpg(process.pid, signal.SIGHUP)  # As the shell does, to the workers too.
        process.wait(120)
    finally:
        process.kill()
    (log,) = (directory / "experiments/run").glob("*.log")
    assert f"Stopped by SIGHUP after iteration {get_only_checkpoint(directory)}." in log.read_text()


def test_two_ranks_stop_together_and_match_one_rank_with_double_the_batch(directory):
    common = ["train:total_iter=1000", "train:optim_g:type=SGD", "train:optim_g:lr=0.1", "val:val_freq=2"]
    common += [
        "datasets:train:num_worker_per_gpu=0",
        "logger:save_checkpoint_freq=2",
        "logger:keep_checkpoints=99",
    ]
    halves = ["datasets:train:batch_size_per_gpu=1", "train:accumulate=2"]
    with soak.start_training(directory, "ranks", *common, *halves, ranks=2) as process:
        soak.read_until(process, 5)
        ranks = psutil.Process(process.pid).children()
        next(rank for rank in ranks if rank.environ().get("RANK") == "1").terminate()
        output, _ = process.communicate()
    assert "Stopped by SIGTERM" in output

    # One rank takes over from the two: its steps 3 and 4 must be theirs.
    state = "path:resume_state=experiments/ranks/training_states/2.state"
    with soak.start_training(
        directory, "one", *common, "datasets:train:batch_size_per_gpu=4", state
    ) as process:
        soak.read_until(process, 5)
    assert (
        soak.compute_max_difference(
            soak.load_weights(directory, "ranks", "4"), soak.load_weights(directory, "one", "4")
        )
        < 1e-5
    )
    assert (
        soak.compute_max_difference(
            soak.load_weights(directory, "ranks", "4"), soak.load_weights(directory, "ranks", "2")
        )
        > 1e-3
    )


def test_the_first_rank_saves_when_another_dies(directory):
    with soak.start_training(
        directory, "run", *LONG, "datasets:train:num_worker_per_gpu=0", ranks=2
    ) as process:
        soak.read_until(process, 3)
        ranks = psutil.Process(process.pid).children()
        next(rank for rank in ranks if rank.environ().get("RANK") == "1").kill()
        process.communicate()
    assert process.returncode and get_only_checkpoint(directory) >= 3
