"""Collects and installs a wheelhouse for a cluster node without internet. Uses only the standard library."""

import site
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

from .errors import InputError
from .installer import build_basicsr, parse_project_name, run_python

# Packages assumed to be on the node, in any version. Their wheels would take gigabytes.
PREINSTALLED_PACKAGES = {
    *("torch", "torchvision", "numpy", "scipy", "opencv-python", "scikit-image", "pillow", "tifffile"),
    *("matplotlib", "safetensors", "pyyaml", "typer", "tqdm", "psutil", "tensorboard"),
}
# HEIC's decoder is loaded only for such a photo, Halide only for a CPU, and BasicSR has no wheel to download.
EXCLUDED_PACKAGES = {"pillow-heif", "halide", "basicsr"}
CHECK_REQUIREMENTS = ["hypothesis", "einops"]
# Restormer, for the benchmarks. Their other requirements are on the node.
NO_DEPS_PACKAGES = ["spandrel", "spandrel_extra_arches"]
# torch's own wheels need glibc 2.28, so the node has at least that.
_LINUX_TAGS = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, 29))]


def collect_wheelhouse(wheelhouse: Path, python_version: str, machine: str) -> None:
    """Download the wheels that a Linux node lacks into `wheelhouse`, for a Python version such as "3.12"."""
    if any(wheelhouse.glob("*")):
        raise InputError(f"{wheelhouse} is not empty; remove it or name another directory")
    download = ["-m", "pip", "download", "--dest", str(wheelhouse), "--only-binary=:all:"]
    download += [
        f"--python-version={python_version}",
        *(f"--platform={tag}_{machine}" for tag in _LINUX_TAGS),
    ]
    run_python(*download, "pip", *list_wheelhouse_requirements())
    run_python(*download, "--no-deps", *NO_DEPS_PACKAGES)
    build_basicsr("wheel", "--wheel-dir", str(wheelhouse))


def install_wheelhouse(wheelhouse: Path, environment: Path) -> None:
    """Make a virtual environment that sees this Python's packages, and install the wheels and the checkout.

    This Python itself is not changed, so it may be read-only, and may lack pip.
    """
    pip = next(wheelhouse.glob("pip-*.whl"), None)
    if pip is None or not any(wheelhouse.glob("basicsr-*.whl")):
        raise InputError(
            f"{wheelhouse} is not a complete wheelhouse; run `make kit` on a machine with internet"
        )
    if (environment / "pyvenv.cfg").exists() and not any(environment.glob("lib/*/site-packages/node.pth")):
        raise InputError(f"{environment} was not created by --install-kit; remove it first")
    if environment.resolve() == Path(sys.prefix).resolve():
        raise InputError(f"run this with the node's own Python, not with that of {environment}")
    venv.create(environment, symlinks=True)
    python = str(environment / "bin" / "python")
    # --system-site-packages would skip this Python's packages if it is a virtual environment itself.
    directories = [*([site.getusersitepackages()] if site.ENABLE_USER_SITE else []), *site.getsitepackages()]
    site_packages = subprocess.check_output(
        [python, "-c", "import site; print(site.getsitepackages()[0])"], text=True
    )
    Path(site_packages.strip(), "node.pth").write_text(
        "".join(f"import site; site.addsitedir({name!r})\n" for name in directories)
    )
    install = [
        str(pip / "pip"),
        "install",
        "--no-index",
        "--find-links",
        str(wheelhouse),
        "--no-warn-conflicts",
    ]
    run_python(*install, *list_wheelhouse_requirements(), python=python)
    run_python(*install, "--no-deps", "basicsr", *NO_DEPS_PACKAGES, "--editable", ".", python=python)
    run_python("-P", "-c", "import eaformer_arch, basicsr", python=python)


def list_wheelhouse_requirements() -> list[str]:
    """Return the project's requirements that are not preinstalled, plus those of the GPU checks."""
    project = Path("pyproject.toml")
    if not (project.exists() and Path("eaformer_arch").is_dir()):
        raise InputError("run this in the root directory of a clone of EAFormer")
    lines = tomllib.loads(project.read_text(encoding="utf-8"))["project"]["dependencies"]
    return [
        line for line in lines if parse_project_name(line) not in PREINSTALLED_PACKAGES | EXCLUDED_PACKAGES
    ] + CHECK_REQUIREMENTS
