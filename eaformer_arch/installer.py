"""Completes or repairs a Python environment. Uses only the standard library, since it installs the rest."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Iterable, Mapping
from http.client import HTTPException
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from .errors import InputError

DISTRIBUTION = "eaformer-basicsr"
BASICSR = "basicsr==1.4.2"
OPENCV_BUILDS = (
    "opencv-python",
    "opencv-python-headless",
    "opencv-contrib-python",
    "opencv-contrib-python-headless",
)
INSTALLED_SEPARATELY = ("basicsr", "opencv-python", "tensorboard")
TORCH_INDEX = "https://download.pytorch.org/whl"
# The default build uses CUDA 13. Each CUDA major version has a minimum driver.
MIN_DRIVER_CUDA_13, MIN_DRIVER_CUDA_12 = 580, 525
MIN_CAPABILITY_CUDA_13 = 7.5
MAX_CAPABILITY_CUDA_126 = 9.0
GPU_CHECK = "import sys, torch; sys.exit(bool(torch.version.cuda) and not torch.cuda.is_available())"
TIMEOUT_SECONDS = 5
# NVIDIA's driver, or a cluster's scheduler: a login node has no GPU, but installs for nodes that do.
GPU_INDICATOR_COMMANDS = ("nvidia-smi", "sbatch", "qsub", "bsub", "condor_submit")

# BasicSR's setup.py calls exec() on its version file and expects `__version__` in locals() afterwards, which
# Python 3.13 no longer provides. This hook puts it there. It exists only in the process that builds BasicSR.
VERSION_HOOK = """
import sys

def keep_version(event, arguments):
    if event == "exec" and getattr(arguments[0], "co_filename", None) == "basicsr/version.py":
        sys._getframe(1).f_locals["__version__"] = "1.4.2"

sys.addaudithook(keep_version)
"""


class Gpu(NamedTuple):
    driver_version: int
    compute_capability: float


def set_up_environment(extras: list[str]) -> None:
    """Install missing packages and replace broken ones. A working environment is not changed."""
    required = [
        line for line in list_requirements(extras) if parse_project_name(line) not in INSTALLED_SEPARATELY
    ]
    if not _filter_installed(["pip"]):
        run_python("-m", "ensurepip")
    gpu = _query_gpu()
    _install_torch_build(required, gpu)
    _run_pip("install", *required, *_pin_installed_torch(required))
    _ensure_opencv()
    _ensure_tensorboard()
    build_basicsr("install")
    if "lpips" in extras:
        # Building the network downloads AlexNet's weights.
        run_python("-P", "-W", "ignore", "-c", "import lpips; lpips.LPIPS(net='alex')")
    run_python("-P", "-c", "import eaformer_arch, basicsr")
    if gpu and "CUDA_VISIBLE_DEVICES" not in os.environ:
        _check_gpu_usable(gpu)


def list_requirements(extras: Iterable[str]) -> list[str]:
    """This package's requirements with those of the extras, as its metadata lists them."""
    known = metadata.metadata(DISTRIBUTION).get_all("Provides-Extra") or []
    if unknown := sorted(set(extras) - set(known)):
        raise InputError(f"there is no extra {unknown[0]!r}; choose from {', '.join(known)}")
    lines = []
    for declared in metadata.requires(DISTRIBUTION) or []:
        optional = re.fullmatch(r"""(.+?) *; *extra == ["'](.+)["']""", declared)
        if optional and optional[2] not in extras:
            continue
        line = optional[1] if optional else declared
        if parse_project_name(line) == DISTRIBUTION:
            lines += list_requirements(re.findall(r"[\w-]+", line)[1:])
        else:
            lines.append(line)
    return list(dict.fromkeys(lines))


def _query_gpu() -> Gpu | None:
    if not shutil.which("nvidia-smi"):
        return None
    command = ["nvidia-smi", "--query-gpu=driver_version,compute_cap", "--format=csv,noheader"]
    output = subprocess.run(command, capture_output=True, text=True).stdout
    match = re.match(r"(\d+)[\d.]*, (\d+\.\d+)", output)
    return Gpu(int(match[1]), float(match[2])) if match else None


def _choose_cuda_build(gpu: Gpu) -> str | None:
    """Return the build that runs on `gpu`, or None for the default one."""
    if gpu.driver_version < MIN_DRIVER_CUDA_12:
        raise InputError(
            f"torch needs NVIDIA driver {MIN_DRIVER_CUDA_12} or later, and this one is {gpu.driver_version}. "
            "Upgrade it, or install torch's CPU build first: see docs/install.md."
        )
    if gpu.driver_version >= MIN_DRIVER_CUDA_13 and gpu.compute_capability >= MIN_CAPABILITY_CUDA_13:
        return None
    return "cu126" if gpu.compute_capability <= MAX_CAPABILITY_CUDA_126 else "cu128"


def _check_gpu_usable(gpu: Gpu) -> None:
    if subprocess.run([sys.executable, "-P", "-W", "ignore", "-c", GPU_CHECK]).returncode:
        raise InputError(
            f"the installed torch cannot use the GPU with NVIDIA driver {gpu.driver_version}. Run `pip "
            "uninstall torch torchvision` and then this command again, for the build that fits the driver."
        )


def _pin_installed_torch(required: list[str]) -> list[str]:
    """Pin a torch that meets the floor. Otherwise pip replaces it to suit the newest torchvision."""
    if not _filter_installed(["torch"]):
        return []
    version = metadata.version("torch")
    floor = next(line for line in required if parse_project_name(line) == "torch")
    installed, minimum = ([*map(int, re.findall(r"\d+", text)[:2])] for text in (version, floor))
    return [f"torch=={version}"] if installed >= minimum else []


def _install_torch_build(required: list[str], gpu: Gpu | None) -> None:
    """Install torch and torchvision from PyTorch's index, where the default build does not suit."""
    pin = _pin_installed_torch(required)
    if pin and _filter_installed(["torchvision"]):
        return
    pair = [line for line in required if parse_project_name(line) in ("torch", "torchvision")]
    # The default index supplies their requirements: the pip of Python 3.11 rejects this one's copies.
    arguments = [*pair, *pin] if pin else ["--no-deps", *pair]
    build: str | None
    if pin:  # torchvision loads only with a torch of the same build.
        match = re.search(r"\+(cpu|xpu|cu\d+|rocm[\d.]+)$", pin[0])
        build = match[1] if match else None
    elif gpu and sys.platform == "linux":
        build = _choose_cuda_build(gpu)
    else:
        build = (
            "cpu" if sys.platform == "linux" and not any(map(shutil.which, GPU_INDICATOR_COMMANDS)) else None
        )
    index = f"{os.environ.get('EAFORMER_TORCH_INDEX', TORCH_INDEX).rstrip('/')}/{build}"
    if build == "cpu":
        _try_cpu_build(os.environ.get("EAFORMER_CPU_INDEX", index).rstrip("/"), arguments)
    elif build:
        print(f"Installing from {index}, whose build fits this machine.", flush=True)
        _run_pip("install", f"--index-url={index}", *arguments)


def _try_cpu_build(index: str, arguments: list[str]) -> None:
    """The default Linux build also runs on a CPU, but has gigabytes of CUDA libraries."""
    if not index:
        return
    try:
        # pip itself would retry for minutes behind a firewall.
        urllib.request.urlopen(f"{index}/torch/", timeout=TIMEOUT_SECONDS).close()
        print("Installing torch's CPU build. For the CUDA build, see docs/install.md.", flush=True)
        _run_pip("install", f"--index-url={index}", *arguments)
    except (OSError, HTTPException, ValueError) as error:
        print(f"Taking the default, larger torch, since {index} gave no CPU build ({error}).", flush=True)


def _ensure_opencv() -> None:
    """Keep any OpenCV that loads. The default build needs libGL, and all builds write to the same files."""
    if subprocess.run([sys.executable, "-P", "-c", "from cv2 import imread"], capture_output=True).returncode:
        _replace_packages(OPENCV_BUILDS, "opencv-python-headless")


def _ensure_tensorboard() -> None:
    """BasicSR asks for tb-nightly, whose command does not start and whose files are TensorBoard's too."""
    if _filter_installed(["tb-nightly"]) or not _filter_installed(["tensorboard"]):
        _replace_packages(["tb-nightly", "tensorboard"], "tensorboard")


def build_basicsr(*pip_command: str) -> None:
    """Build BasicSR without its conflicting dependencies or an isolated build's second torch."""
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "sitecustomize.py").write_text(VERSION_HOOK)
        search_path = os.pathsep.join(filter(None, [directory, os.environ.get("PYTHONPATH")]))
        flags = ["--no-deps", "--no-build-isolation", "--use-pep517"]
        _run_pip(*pip_command, *flags, BASICSR, environment={**os.environ, "PYTHONPATH": search_path})


def _replace_packages(conflicting: Iterable[str], replacement: str) -> None:
    if present := _filter_installed(conflicting):
        _run_pip("uninstall", "--yes", *present)
    _run_pip("install", replacement)


def _filter_installed(names: Iterable[str]) -> list[str]:
    return [name for name in names if any(True for _ in metadata.distributions(name=name))]


def parse_project_name(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement, maxsplit=1)[0].lower().replace("_", "-")


def _run_pip(action: str, *arguments: str, environment: Mapping[str, str] | None = None) -> None:
    # pip would otherwise report each of BasicSR's requirements that was replaced on purpose as an error.
    quiet = ["--no-warn-conflicts"] if action == "install" else []
    run_python("-m", "pip", action, *quiet, *arguments, environment=environment)


def run_python(
    *arguments: str, python: str = sys.executable, environment: Mapping[str, str] | None = None
) -> None:
    command = [python, *arguments]
    if subprocess.run(command, env=environment).returncode:
        raise InputError(f"this step failed, for the reason above: {shlex.join(command)}")
