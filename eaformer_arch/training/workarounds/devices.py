"""BasicSR assumes that `num_gpu` GPUs exist, and that distributed training uses CUDA."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from ...errors import InputError
from ..options.registries import is_eaformer_model

DEFAULT_PORT = 29500
COMMAND_TIMEOUT_SECONDS = 30


def count_usable_gpus(opt: dict[str, Any]) -> int:
    available = torch.cuda.device_count() if torch.cuda.is_available() else 0
    requested = opt.get("num_gpu", "auto")
    if requested != 0 and not available and (gpu := _find_visible_gpu()):
        raise InputError(
            f"num_gpu is {requested}, but torch {torch.__version__} (CUDA {torch.version.cuda}) cannot use "
            f"{gpu}. Run `pip uninstall torch torchvision` and then `eaformer-setup` for the build that fits "
            "the driver, or add --force_yml num_gpu=0 to use the CPU."
        )
    return available if requested == "auto" else min(requested, available)


def _find_visible_gpu() -> str:
    """Return the name and driver version of an NVIDIA GPU that this process may use, or an empty string."""
    visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible_devices is None and "SLURM_JOB_ID" in os.environ:  # The job was allocated no GPU.
        return ""
    if visible_devices is not None and not re.match(r"\s*(\d|GPU-|MIG-)", visible_devices):
        return ""
    line = _read_first_line("nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader")
    return line.replace(", ", " with driver ")


def _read_first_line(*command: str) -> str:
    """Returns an empty string if the command is missing or fails."""
    with suppress(OSError, subprocess.SubprocessError):
        result = subprocess.run(
            command, capture_output=True, text=True, check=True, timeout=COMMAND_TIMEOUT_SECONDS
        )
        return result.stdout.strip().partition("\n")[0]
    return ""


def resolve_gpu_count(opt: dict[str, Any]) -> None:
    """Lower `num_gpu` to what this process will use: any other number crashes, or multiplies the batch."""
    count = count_usable_gpus(opt)
    if count == 0 and opt["num_gpu"] not in (0, "auto"):
        print(f"num_gpu is {opt['num_gpu']}, but there is no CUDA device. Using the CPU.", file=sys.stderr)
    if count > 1 and not opt["dist"] and is_eaformer_model(opt["model_type"]):
        # DataParallel would change the recipe's batch, and cannot run compiled blocks.
        print(f"Using one of {count} GPUs. Start with torchrun to use them all.", file=sys.stderr)
        count = 1
    opt["num_gpu"] = count


def _translate_slurm_environment(port: int | None) -> dict[str, str]:
    """Return the variables that torchrun would set for this srun task."""
    environment = os.environ
    if not {"SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID"} <= environment.keys():
        raise InputError("--launcher slurm is for processes that srun starts")
    nodes = environment.get("SLURM_STEP_NODELIST") or environment.get("SLURM_NODELIST", "")
    address = environment.get("MASTER_ADDR") or _read_first_line("scontrol", "show", "hostnames", nodes)
    if not address:
        raise InputError(f"--launcher slurm: `scontrol show hostnames {nodes}` failed; set MASTER_ADDR")
    return {
        "RANK": environment["SLURM_PROCID"],
        "WORLD_SIZE": environment["SLURM_NTASKS"],
        # With --gpus-per-task, each task sees only its own GPU.
        "LOCAL_RANK": "0" if torch.cuda.device_count() == 1 else environment["SLURM_LOCALID"],
        "MASTER_ADDR": address,
        "MASTER_PORT": str(port or environment.get("MASTER_PORT", DEFAULT_PORT)),
    }


@contextmanager
def join_process_group(launcher: str, opt: dict[str, Any]) -> Iterator[None]:
    """Join the process group, if there is one.

    BasicSR needs `--launcher`, or its ranks archive each other's run.
    """
    cuda, settings = count_usable_gpus(opt) > 0, opt.get("dist_params") or {}
    if launcher == "pytorch" and "RANK" not in os.environ:
        raise InputError("--launcher pytorch is for processes that torchrun starts")
    if launcher == "slurm":
        os.environ.update(_translate_slurm_environment(settings.get("port")))
    if "RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1:
        if cuda:  # Upstream uses the global rank, which is wrong if nodes differ.
            local_rank, gpu_count = int(os.environ.get("LOCAL_RANK", 0)), torch.cuda.device_count()
            if local_rank >= gpu_count:
                raise InputError(
                    f"this machine has {gpu_count} GPU(s); give torchrun --nproc_per_node {gpu_count}, "
                    f"or srun --ntasks-per-node {gpu_count}"
                )
            torch.cuda.set_device(local_rank)
        # Upstream models validate on rank 0 while the others wait, which can outlast NCCL's ten minutes.
        backend = settings.get("backend", "nccl") if cuda else "gloo"
        dist.init_process_group(backend, timeout=timedelta(hours=1))
    else:
        yield
        return
    yield
    dist.destroy_process_group()  # not after an error: it would wait for ranks that may never come
