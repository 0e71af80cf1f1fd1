"""`eaformer-setup` against a pretend pip, and the promises that pyproject.toml makes."""

import os
import re
import socket
import subprocess
import sys
import threading
import tomllib
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement

from eaformer_arch import installer
from eaformer_arch.cli.setup import main

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


@pytest.fixture(autouse=True)
def no_cpu_index(monkeypatch):
    monkeypatch.setenv("EAFORMER_CPU_INDEX", "")


class Environment:
    """Replaces the subprocesses, on a machine without libGL unless told otherwise."""

    def __init__(self, monkeypatch, packages, has_libgl=False):
        self.packages, self.has_libgl, self.commands = {"pip", *packages}, has_libgl, []
        self.gpu = ""  # What nvidia-smi prints.
        monkeypatch.setattr(installer, "subprocess", SimpleNamespace(run=self.run))
        monkeypatch.setattr(
            installer, "_filter_installed", lambda names: [n for n in names if n in self.packages]
        )

    def run(self, command, **_):
        self.commands.append(" ".join(command[1:]))
        names = {Requirement(word).name for word in command[4:] if "pip" in command and word[0] != "-"}
        self.packages = self.packages - names if "uninstall" in command else self.packages | names
        loads = (
            self.has_libgl if "opencv-python" in self.packages else "opencv-python-headless" in self.packages
        )
        return SimpleNamespace(returncode=int("cv2" in command[-1] and not loads), stdout=self.gpu)


@pytest.mark.parametrize("before", [[], ["basicsr", "opencv-python", "tb-nightly", "tensorboard"]])
def test_an_empty_or_broken_environment_ends_sound_and_then_stays(monkeypatch, before):
    environment = Environment(monkeypatch, before)
    main([])
    assert {"basicsr", "opencv-python-headless", "tensorboard", "torch"} <= environment.packages
    assert not {"opencv-python", "tb-nightly", "pytest", "lpips"} & environment.packages
    (basicsr,) = [command for command in environment.commands if "basicsr==" in command]
    assert "--no-deps" in basicsr and "--no-build-isolation" in basicsr
    environment.commands.clear()
    main([])
    assert not any("uninstall" in command for command in environment.commands)


def test_an_opencv_that_loads_is_kept(monkeypatch):
    environment = Environment(monkeypatch, ["opencv-python"], has_libgl=True)
    main([])
    assert "opencv-python" in environment.packages and "opencv-python-headless" not in environment.packages


def test_extras_nest_and_only_lpips_by_name_fetches_weights(monkeypatch):
    environment = Environment(monkeypatch, [])
    main(["dev"])
    assert {"pytest", "lpips", "onnx"} <= environment.packages and PROJECT["name"] not in environment.packages
    assert not any("LPIPS" in command for command in environment.commands)
    main(["lpips"])
    assert any("LPIPS" in command for command in environment.commands)


def test_a_wrong_extra_or_a_failing_step_ends_in_a_message(monkeypatch):
    monkeypatch.setattr(
        installer,
        "subprocess",
        SimpleNamespace(run=lambda *_, **__: SimpleNamespace(returncode=1, stdout="")),
    )
    with pytest.raises(SystemExit, match=r"no extra 'onxx'.*onnx"):
        main(["onxx"])
    with pytest.raises(SystemExit, match=r"this step failed.*pip install"):
        main([])


@pytest.fixture
def cpu_index(monkeypatch, tmp_path):
    """A server on loopback that has a page for torch, on a Linux machine with no programs on its path."""
    (tmp_path / "torch").mkdir()
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("EAFORMER_CPU_INDEX", f"http://127.0.0.1:{server.server_port}")
        yield os.environ["EAFORMER_CPU_INDEX"]
        server.shutdown()


def from_the_cpu_index(environment):
    return [command for command in environment.commands if "--index-url" in command]


@pytest.mark.parametrize("extras", [[], ["dev"]])
def test_without_a_gpu_torch_comes_first_and_from_the_cpu_index(monkeypatch, cpu_index, extras):
    environment = Environment(monkeypatch, [])
    main(extras)
    main(extras)
    assert from_the_cpu_index(environment) == environment.commands[:1]
    *flags, torch, torchvision = environment.commands[0].split()
    assert flags[-2:] == [f"--index-url={cpu_index}", "--no-deps"]
    assert {torch, torchvision} <= set(installer.list_requirements([]))
    assert [Requirement(line).name for line in (torch, torchvision)] == ["torch", "torchvision"]


@pytest.mark.parametrize("program", ["nvidia-smi", "sbatch"])
def test_a_gpu_or_a_cluster_gets_the_usual_torch(monkeypatch, cpu_index, tmp_path, program):
    (tmp_path / program).touch(0o755)
    environment = Environment(monkeypatch, [])
    main([])
    assert "torch" in environment.packages and not from_the_cpu_index(environment)


@pytest.mark.parametrize(
    "version", ["2.13.0", "2.13.0+cpu", "2.12.0+cu126", "2.11.0+rocm7.1", "2.12.0a0+git1"]
)
def test_an_installed_torch_stays_and_gets_its_torchvision(monkeypatch, cpu_index, version):
    environment = Environment(monkeypatch, ["torch"])
    monkeypatch.setattr(installer.metadata, "version", lambda name: version)
    main([])
    installs = [command for command in environment.commands if "torchvision" in command]
    assert installs and all(command.endswith(f" torch=={version}") for command in installs)
    build = version.partition("+")[2].replace("git1", "")
    expected = [cpu_index] if build == "cpu" else [f"{installer.TORCH_INDEX}/{build}"] if build else []
    assert list_indexes(environment) == expected


def list_indexes(environment):
    return re.findall(r"--index-url=(\S+)", " ".join(environment.commands))


@pytest.mark.parametrize(
    ("gpu", "build"),
    [
        ("535.183.01, 8.0", "cu126"),
        ("570.86, 12.0", "cu128"),
        ("580.65, 7.0", "cu126"),
        ("580.65, 9.0", None),
    ],
)
def test_the_build_fits_the_driver_and_the_gpu(monkeypatch, cpu_index, tmp_path, gpu, build):
    (tmp_path / "nvidia-smi").touch(0o755)
    environment = Environment(monkeypatch, [])
    environment.gpu = gpu
    main([])
    assert list_indexes(environment) == ([f"{installer.TORCH_INDEX}/{build}"] if build else [])


@pytest.mark.parametrize(
    ("packages", "message"), [([], "driver 525 or later"), (["torch"], "cannot use the GPU")]
)
def test_a_gpu_that_torch_cannot_use_is_not_ready(monkeypatch, cpu_index, tmp_path, packages, message):
    (tmp_path / "nvidia-smi").touch(0o755)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    environment = Environment(monkeypatch, packages)
    environment.gpu = "515.65, 8.0"
    installer.subprocess.run = lambda command, **_: (
        SimpleNamespace(returncode=1) if "is_available" in command[-1] else environment.run(command)
    )
    with pytest.raises(SystemExit, match=message):
        main([])


@pytest.mark.parametrize("fault", ["silent", "no page", "no wheel"])
def test_an_index_that_fails_leaves_torch_to_the_usual_one(monkeypatch, cpu_index, capsys, fault):
    environment = Environment(monkeypatch, [])
    installer.subprocess.run = lambda command, **_: (
        SimpleNamespace(returncode=1) if "--index-url" in str(command) else environment.run(command)
    )
    with socket.create_server(("127.0.0.1", 0)) as silent:
        if fault == "silent":
            monkeypatch.setattr(installer, "TIMEOUT_SECONDS", 0.1)
            monkeypatch.setenv("EAFORMER_CPU_INDEX", f"http://127.0.0.1:{silent.getsockname()[1]}")
        elif fault == "no page":
            monkeypatch.setenv("EAFORMER_CPU_INDEX", f"{cpu_index}/elsewhere")
        main([])
    printed = capsys.readouterr().out
    assert {"torch", "torchvision"} <= environment.packages and "the default, larger torch" in printed
    assert ("Installing torch's CPU build" in printed) == (fault == "no wheel")


def test_the_command_needs_only_the_standard_library():
    code = "from eaformer_arch.cli.setup import main; main(['--help'])"
    result = subprocess.run([sys.executable, "-S", "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0 and "eaformer-setup" in result.stdout, result.stderr


def test_the_build_hook_supplies_a_version_that_exec_does_not_leave_in_locals(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(installer.VERSION_HOOK)
    # Running the file in a namespace of its own is what Python 3.13 does, on any version.
    code = "def f(n):\n exec(compile('x = 0', n, 'exec'), {})\n return locals().get('__version__')\n"
    code += "print(f('basicsr/version.py'), f('other/version.py'))"
    output = subprocess.check_output(
        [sys.executable, "-c", code], env={**os.environ, "PYTHONPATH": str(tmp_path)}
    )
    assert output.decode().split() == [installer.BASICSR.partition("==")[2], "None"]


@pytest.mark.parametrize(
    ("python", "builds"), [("3.11", True), ("3.12", True), ("3.13", False), ("3.14", False)]
)
def test_plain_pip_builds_basicsr_only_where_that_works(python, builds):
    lines = [
        *PROJECT["dependencies"],
        *(line for extra in PROJECT["optional-dependencies"].values() for line in extra),
    ]
    chosen = [
        r for r in map(Requirement, lines) if not r.marker or r.marker.evaluate({"python_version": python})
    ]
    assert (
        Requirement(installer.BASICSR).specifier in [r.specifier for r in chosen if r.name == "basicsr"]
    ) == builds
    assert ("tensorboard" in [r.name for r in chosen]) != builds


def test_a_dependency_that_cannot_load_points_to_the_remedy(tmp_path):
    (tmp_path / "cv2.py").write_text(
        "raise ImportError('libGL.so.1: cannot open shared object file', name='cv2')"
    )
    command = [sys.executable, "-c", "from eaformer_arch.cli.eaformer import main; main()", "score", ".", "."]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert "libGL" in result.stderr and "eaformer-setup" in result.stderr
