"""Custom components and subclasses go through every command, and so do the inference options."""

import json
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from eaformer_arch import load, restore
from eaformer_arch.errors import WeightsError
from eaformer_arch.weights.records import RECORD_KEY
from tests.helpers import TINY
from tests.training.runs import EAFORMER, assert_same_weights

MODULE = """
from torch import nn
from eaformer_arch import EAFormer, register_part
from basicsr.utils.registry import ARCH_REGISTRY


@register_part("edge_filter", "normed")
class Normed(nn.Sequential):
    halo = 2

    def __init__(self, dim):
        super().__init__(nn.Conv2d(dim, dim, 5, padding=2, groups=dim), nn.BatchNorm2d(dim))


@register_part("navigator", "negate")
class Negate(nn.Module):
    def __init__(self, dim):
        super().__init__()

    def forward(self, x, image):
        return -x


@ARCH_REGISTRY.register()
class WideEnd(EAFormer):
    def __init__(self, kernel=3, **arguments):
        super().__init__(**arguments)
        self.output = nn.Conv2d(self.output.in_channels, 3, kernel, padding=kernel // 2)


@ARCH_REGISTRY.register()
class Dimmed(EAFormer):
    def __init__(self, by=2, **arguments):
        super().__init__(**arguments)
        self.by = by

    def forward(self, image):
        return super().forward(image) / self.by
"""
SMALL = TINY | {"num_blocks": [1, 0, 0, 0], "num_refinement_blocks": 0, "use_afnm": False}
NETWORKS = {
    "parts": {"type": "EAFormer", **SMALL, "use_afnm": True, "edge_filter": "normed", "navigator": "negate"},
    "subclass": {"type": "WideEnd", **SMALL, "kernel": 7},
}


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    path = tmp_path_factory.mktemp("code") / "own_networks.py"
    path.write_text(MODULE)
    return f"--import={path}"


def read_summary(workspace):
    return json.loads((workspace.root / "results/test/summary.json").read_text())["datasets"]["val"]


@pytest.mark.parametrize("name", NETWORKS)
def test_it_trains_resumes_tests_loads_and_exports(workspace, eaformer, module, name):
    workspace.options["network_g"] = NETWORKS[name]
    workspace.train(module, "name=unbroken", "train:total_iter=4")
    workspace.train(module, "train:total_iter=2")
    workspace.train(module, "train:total_iter=4", "--auto_resume")
    assert_same_weights(workspace.load_weights(), workspace.load_weights(name="unbroken"))

    weights = workspace.get_path("models/net_g_latest.pth")
    workspace.options["network_g"] = {"type": NETWORKS[name]["type"]}
    workspace.test(weights, module)
    assert eaformer("restore", "lq", "-m", weights, module).exit_code == 0
    scores = [cv2.PSNR(cv2.imread(f"restored/{n}.png"), cv2.imread(f"gt/{n}.png")) for n in range(8)]
    assert read_summary(workspace)["mean"]["psnr"] == pytest.approx(np.mean(scores), abs=1e-3)

    net = load(weights)
    assert f"{sum(p.numel() for p in net.parameters()):,}" in eaformer("inspect", weights, module).stdout
    assert eaformer("convert", weights, "-o", "a.safetensors", module).exit_code == 0
    image = torch.rand(3, 9, 9)
    assert restore("a.safetensors", image).equal(restore(net, image))
    assert "within" in eaformer("export", weights, "-o", "a.onnx", module).stdout


def test_weights_never_import_code_and_name_what_they_need(workspace, module):
    for name, network in NETWORKS.items():
        workspace.options["network_g"] = network
        workspace.train(module, f"name={name}", "train:total_iter=1")
    Path("own_networks.py").write_text(MODULE)
    code = """
from eaformer_arch import load
from eaformer_arch.files.user_modules import import_user_modules
files = [f"experiments/{name}/models/net_g_latest.pth" for name in ("parts", "subclass")]
for file in files:
    try:
        load(file)
    except ValueError as error:
        print(error)
import_user_modules(["own_networks"])
print(*(type(load(file)).__name__ for file in files))
"""
    lines = subprocess.check_output([sys.executable, "-P", "-c", code], text=True).splitlines()
    assert (
        "'normed'" in lines[0] and "'WideEnd'" in lines[1] and all("--import" in line for line in lines[:2])
    )
    assert lines[2] == "EAFormer WideEnd"


@pytest.mark.parametrize(
    ("trained", "message"),
    [
        ({"type": "Dimmed"}, "holds a Dimmed"),
        ({"use_afnm": True, "navigator": "negate"}, "use_afnm|navigator"),
    ],
)
def test_the_same_tensors_are_not_scored_as_another_network(workspace, module, trained, message):
    workspace.options["network_g"] = EAFORMER | SMALL | trained
    workspace.train(module, "train:total_iter=1")
    workspace.options["network_g"] = EAFORMER | SMALL
    with pytest.raises(SystemExit, match=message):
        workspace.test(workspace.get_path("models/net_g_latest.pth"))


def test_a_subclass_argument_conflicts_though_it_changes_no_tensor(workspace, module):
    workspace.options["network_g"] = {"type": "Dimmed", **SMALL, "by": 3}
    workspace.train(module, "train:total_iter=1")
    with pytest.raises(SystemExit, match=r"network_g:by: is 4, but \S+ has 3"):
        workspace.test(workspace.get_path("models/net_g_latest.pth"), "--force_yml", "network_g:by=4")


@pytest.mark.parametrize(
    "record", ["{", "[]", "[" * 100_000, '{"type": "EAFormer", "arguments": {"a": 1}}'], ids=len
)
def test_a_corrupt_record_is_rejected(net, weights, record):
    torch.save({"params": net.state_dict(), "metadata": {RECORD_KEY: record}}, weights)
    with pytest.raises(WeightsError, match="not a valid EAFormer"):
        load(weights)


@pytest.mark.parametrize(
    ("name", "message"),
    [("absent", "no such module"), ("absent.py", "no such file"), ("json", "rename"), ("needy", "'absent'")],
)
def test_a_module_that_cannot_be_imported_is_named(workspace, name, message):
    Path("json.py").touch()
    Path("needy.py").write_text("import absent")
    with pytest.raises(SystemExit, match=f"--import {name}: .*{message}"):
        workspace.train(f"--import={name}")


def test_inference_options_are_applied_and_labelled(workspace, net, weights):
    for role in ("gt", "lq"):
        for number, path in enumerate(sorted(Path(role).iterdir())):
            cv2.imwrite(
                str(path), cv2.resize(cv2.imread(str(path)), (44, 12))
            ) if number == 0 else path.unlink()
    workspace.options["network_g"] = EAFORMER
    degraded, clean = (cv2.imread(f"{role}/0.png")[..., ::-1].copy() for role in ("lq", "gt"))
    assert "With" not in workspace.test(weights) and not read_summary(workspace)["labels"]
    log = workspace.test(weights, "--force_yml", "val:ensemble=true", "val:local_window=32")
    assert "With self-ensemble, local attention 32." in log
    assert read_summary(workspace)["labels"] == ["self-ensemble", "local attention 32"]
    expected = cv2.PSNR(restore(net, degraded, ensemble=True, local_window=32), clean)
    assert read_summary(workspace)["mean"]["psnr"] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("network", "message"), [(EAFORMER, "at least 32"), ({"type": "RecordingNet"}, "only with")]
)
def test_a_local_window_that_cannot_work_is_rejected(workspace, network, message):
    workspace.options["network_g"] = network
    with pytest.raises(SystemExit, match=f"val:local_window: .*{message}"):
        workspace.train("val:local_window=8")
