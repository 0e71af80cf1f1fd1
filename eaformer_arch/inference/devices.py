"""Selects the device, and measures the memory available on it."""

import logging
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import cast

import psutil
import torch

from ..acceleration.compiler import summarize_error
from ..errors import InputError
from ..network import AFNM, EAFormer, strip_size
from ..network.model import MAX_MATRIX_LENGTH

# The mount, the limit, the usage, and the counters of file cache that the kernel can drop.
_CGROUP_V1 = ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_{}_file")
_CGROUP_V2 = ("", "memory.max", "memory.current", "{}_file")
_SELF_TEST_TOLERANCE = 1e-3
_log = logging.getLogger(__name__)


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, or else a GPU if there is one. Under torchrun each rank takes its own GPU."""
    name = name or _select_device_type()
    try:
        device = torch.device(name)
        if device == torch.device("cuda") and "LOCAL_RANK" in os.environ and torch.cuda.is_available():
            device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        probe = torch.ones(1, device=device)
        probe.item()  # Fails if torch has no kernels for this GPU.
        return probe.device
    except (RuntimeError, AssertionError) as error:
        cause = (
            _format_missing_kernels(device) if "no kernel image" in str(error) else str(error).splitlines()[0]
        )
        raise InputError(f"device {name} cannot be used: {cause}") from None


def _select_device_type() -> str:
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() and run_self_test("mps") else "cpu"


def _format_missing_kernels(device: torch.device) -> str:
    major, minor = torch.cuda.get_device_capability(device)
    # Builds for CUDA 12.8 and later exclude the GPUs before Turing.
    build = "for CUDA 12.6 (cu126)" if (major, minor) < (7, 5) else "for the newest CUDA"
    return (
        f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(device)} "
        f"(sm_{major}{minor}), only for {', '.join(torch.cuda.get_arch_list())}. "
        f"Install torch's build {build}, or use the CPU by setting CUDA_VISIBLE_DEVICES=-1"
    )


@cache
@torch.no_grad()
def run_self_test(device: str) -> bool:
    """Compare a small network's output on `device` and on the CPU. MPS has had silently wrong operators."""
    generator = torch.Generator().manual_seed(0)
    with torch.random.fork_rng(devices=[]):
        net = EAFormer(dim=8, num_blocks=[1, 1, 1, 1], num_refinement_blocks=0, heads=[1, 2, 2, 4])
    for parameter in net.parameters():  # AFNM starts at zero, which would hide it.
        parameter.copy_(
            torch.randn(parameter.shape, generator=generator) * 0.5 * parameter[0].numel() ** -0.5
        )
    # Wide enough for both implementations of the low-pass filter, and for several tiles.
    image = torch.rand(1, 3, 13, 2 * MAX_MATRIX_LENGTH + 13, generator=generator)
    features = torch.randn(1, 16, 7, MAX_MATRIX_LENGTH + 7, generator=generator)

    def compute_outputs(target: str) -> torch.Tensor:
        # The bands are compared too: with random weights they hardly show in the output.
        with strip_size(16, MAX_MATRIX_LENGTH):
            outputs = net(image.to(target)), *cast(AFNM, net.navigators[0]).split_bands(features.to(target))
        return torch.cat([output.cpu().flatten() for output in outputs])

    expected = compute_outputs("cpu")
    try:
        net.to(device)
        difference = (compute_outputs(device) - expected).abs().max().item()
        failure = (
            None
            if difference <= _SELF_TEST_TOLERANCE
            else f"max_abs_error={difference:.1e}, tolerance={_SELF_TEST_TOLERANCE:.0e}"
        )
    except (RuntimeError, TypeError) as error:
        failure = summarize_error(error)
    if failure:
        _log.warning(f"Using the CPU, because a self-test on {device} failed ({failure})")
    return not failure


def get_free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    free = min([psutil.virtual_memory().available, *iter_cgroup_headroom()])
    return min([free // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), *_iter_rlimit_headroom()])


def _iter_rlimit_headroom() -> Iterator[int]:
    """Yield the bytes left under this process's `ulimit -d` and `ulimit -v`, which only Linux enforces."""
    if not psutil.LINUX:
        return
    process = psutil.Process()
    usage = process.memory_info()
    for resource, used_bytes in ((psutil.RLIMIT_DATA, usage.data), (psutil.RLIMIT_AS, usage.vms)):
        if (limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
            yield limit - used_bytes


def iter_cgroup_headroom(root: Path = Path("/")) -> Iterator[int]:
    """Yield the bytes left under each memory limit of this process's cgroup and its ancestors."""
    membership = root / "proc/self/cgroup"
    if not membership.exists():
        return
    for line in membership.read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, limit_file, usage_file, cache_counter = _CGROUP_V1 if controllers else _CGROUP_V2
        relative = Path(group.lstrip("/"))
        for level in (relative, *relative.parents):
            directory = root / "sys/fs/cgroup" / mount / level
            try:
                limit = int((directory / limit_file).read_text())
                usage = int((directory / usage_file).read_text())
                counters = dict(row.split() for row in (directory / "memory.stat").read_text().splitlines())
            except (OSError, ValueError):  # This level is hidden from the container, or its limit is "max".
                continue
            droppable = sum(
                int(counters.get(cache_counter.format(state), 0)) for state in ("active", "inactive")
            )
            yield limit - usage + droppable
