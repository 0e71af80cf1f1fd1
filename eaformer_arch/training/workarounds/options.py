"""What BasicSR's `parse_options` adds to an option file."""

import sys
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch.distributed as dist
from basicsr.utils.dist_util import get_dist_info

from ..state.run_directory import get_run_name
from .devices import resolve_gpu_count


def build_pipeline_options(resolved: dict[str, Any], is_train: bool, debug: bool) -> dict[str, Any]:
    """A copy with the ranks, phases and output directories that the pipelines expect."""
    opt = deepcopy(resolved)
    opt.update(is_train=is_train, dist=dist.is_initialized())
    opt["rank"], opt["world_size"] = get_dist_info()
    resolve_gpu_count(opt)
    for key, dataset in opt["datasets"].items():
        dataset.update(phase=key.split("_")[0], scale=opt["scale"])
    for section in (opt["path"], *opt["datasets"].values()):
        for key, value in section.items():
            if key.startswith(("dataroot_", "pretrain_network", "resume_state")) and str(value)[:1] == "~":
                section[key] = str(Path(value).expanduser())

    opt["name"] = get_run_name(opt["name"], debug)
    if is_train and "debug" in opt["name"]:
        opt["logger"].update(print_freq=1, save_checkpoint_freq=8)
        opt.get("val", {}).update(val_freq=8)
    if is_train and "debug" in resolved["name"]:
        print(
            f"The name {opt['name']!r} contains 'debug', so BasicSR saves and validates every 8 iterations "
            "and writes no TensorBoard log.",
            file=sys.stderr,
        )

    root_name = "experiments" if is_train else "results"
    directory = Path.cwd() / root_name / opt["name"]
    inner = ["visualization", "models", "training_states"] if is_train else ["visualization"]
    opt["path"] |= {f"{root_name}_root": str(directory), "log": str(directory)}
    opt["path"] |= {name: str(directory / name) for name in inner}
    return opt
