"""Slurm's signals and launcher, and GPUs that torch cannot use. Slurm's and NVIDIA's commands are stubs."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
import torch

from benchmarks import soak
from eaformer_arch.training.workarounds import devices

SCRIPT = Path(__file__).parents[2] / "scripts" / "train.sbatch"
OVERRIDES = ["datasets:train:num_worker_per_gpu=0", "logger:save_checkpoint_freq=1000", "datasets:val=~"]


@pytest.fixture
def add_stub(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.defpath]))

    def add_stub(name, body):
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)

    return add_stub


@contextmanager
def start_job(directory, total_iter):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        job = {"SLURM_JOB_ID": "77", "NPROC_PER_NODE": "2", "MASTER_PORT": str(probe.getsockname()[1])}
    arguments = ["-opt", "soak.yml", "--force_yml", "name=run", f"train:total_iter={total_iter}", *OVERRIDES]
    environment = os.environ | job | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(
        ["bash", SCRIPT, *arguments], cwd=directory, env=environment, text=True, **streams
    ) as process:
        try:
            yield process
        finally:
            with suppress(psutil.NoSuchProcess):
                kill_processes(psutil.Process(process.pid).children(recursive=True))


def kill_processes(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def get_saved_iteration(directory):
    return max(int(path.stem) for path in directory.glob("experiments/run/training_states/*.state"))


@pytest.mark.skipif(sys.platform != "linux", reason="Slurm runs on Linux")
def test_the_sbatch_script_saves_requeues_and_resumes(tmp_path, add_stub):
    soak.set_up_workspace(tmp_path)
    add_stub("scontrol", 'echo "$@" >> scontrol.log')
    with start_job(tmp_path, 1000) as process:
        soak.read_until(process, 3)
        process.send_signal(signal.SIGUSR1)
        output, _ = process.communicate(timeout=120)
    saved = get_saved_iteration(tmp_path)
    assert f"Stopped by SIGUSR1 after iteration {saved}." in output

    with start_job(tmp_path, saved + 2) as process:
        output, _ = process.communicate()
    assert process.returncode == 0 and "with 2 rank(s)" in output
    assert [step for step in map(soak.parse_logged_step, output.splitlines()) if step] == [
        saved + 1,
        saved + 2,
    ]
    assert (tmp_path / "scontrol.log").read_text() == "requeue 77\n"


def test_ranks_save_and_stop_when_torchrun_dies(tmp_path):
    soak.set_up_workspace(tmp_path)
    with soak.start_training(tmp_path, "run", "train:total_iter=1000", *OVERRIDES, ranks=2) as process:
        soak.read_until(process, 3)
        ranks = psutil.Process(process.pid).children()
        try:
            process.send_signal(signal.SIGUSR1)
            process.communicate(timeout=60)  # The ranks hold the pipe until they exit.
        finally:
            kill_processes(ranks)
    assert 3 <= get_saved_iteration(tmp_path) < 1000


@pytest.mark.parametrize(("gpu_count", "expected_device"), [(4, 1), (1, 0)])
def test_the_slurm_launcher_uses_the_local_rank_and_a_timeout(
    monkeypatch, add_stub, gpu_count, expected_device
):
    add_stub("scontrol", "printf '127.0.0.1\\n127.0.0.2\\n'")
    task = {"SLURM_PROCID": "3", "SLURM_NTASKS": "4", "SLURM_LOCALID": "1", "SLURM_NODELIST": "node[1-2]"}
    monkeypatch.setattr(os, "environ", {"PATH": os.environ["PATH"], **task})
    calls = {}
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpu_count)
    monkeypatch.setattr(torch.cuda, "set_device", lambda index: calls.update(device=index))
    monkeypatch.setattr(
        torch.distributed, "init_process_group", lambda backend, **options: calls.update(options)
    )
    monkeypatch.setattr(torch.distributed, "destroy_process_group", lambda: None)
    with devices.join_process_group("slurm", {"dist_params": {"port": 1234}}):
        assert calls["device"] == expected_device and calls["timeout"].total_seconds() == 3600
    keys = ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
    assert [os.environ[key] for key in keys] == ["3", "4", "127.0.0.1", "1234"]


def test_a_visible_gpu_that_torch_cannot_use_is_an_error(workspace, monkeypatch, add_stub):
    add_stub("nvidia-smi", "echo 'NVIDIA A100, 535.183.01'")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    with pytest.raises(SystemExit, match=r"A100 with driver 535.*num_gpu=0"):
        workspace.train("num_gpu=auto")
    assert len(workspace.train("num_gpu=0", "train:total_iter=1")) == 1
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert len(workspace.train("num_gpu=auto", "name=hidden", "train:total_iter=1")) == 1
