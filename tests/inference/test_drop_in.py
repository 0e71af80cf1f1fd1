import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import spandrel
import spandrel_extra_arches
import torch

from eaformer_arch import network
from eaformer_arch.spandrel import install
from tests.helpers import TINY

TRAIN_A_FEW_STEPS = f"""
import torch
net = build({{"type": "EAFormer", **{TINY}}})
net.load_state_dict(torch.load("converted.pth")["params"])
optimiser = torch.optim.AdamW(net.parameters(), 1e-3)
image = torch.rand(1, 3, 16, 16)
for _ in range(5):
    loss = (net(image) - image).abs().mean()
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    print(loss.item())
"""


@pytest.fixture
def train(eaformer, weights):
    eaformer("convert", weights, "-o", "converted.pth")

    def run_command(preamble):
        Path("train.py").write_text(preamble + TRAIN_A_FEW_STEPS)
        done = subprocess.run([sys.executable, "train.py"], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return [float(line) for line in done.stdout.split()]

    return run_command


def test_a_project_on_upstream_basicsr_needs_one_import(train):
    losses = train("import eaformer_arch\nfrom basicsr.archs import build_network as build")
    assert losses[-1] < losses[0]


def test_a_fork_without_a_registry_needs_only_a_copy_of_the_network(train):
    archs = Path("basicsr/models/archs")
    shutil.copytree(Path(network.__file__).parent, archs / "eaformer")
    Path("basicsr/__init__.py").touch()
    (archs / "eaformer_arch.py").write_text("from .eaformer import EAFormer\n")
    losses = train("""
import importlib, pathlib, sys
sys.modules["eaformer_arch"] = sys.modules["datasets_prep"] = None  # As if they were not installed.

def build(options):
    found = {}
    for path in pathlib.Path("basicsr/models/archs").glob("*_arch.py"):
        found |= vars(importlib.import_module(f"basicsr.models.archs.{path.stem}"))
    return found[options.pop("type")](**options)
""")
    assert losses[-1] < losses[0]


@pytest.mark.parametrize("name", ["a.safetensors", "a.pth"])
def test_spandrel_loads_the_weights_after_install(eaformer, net, weights, name):
    eaformer("convert", weights, "-o", name)
    registry = spandrel.MAIN_REGISTRY.copy()
    registry.add(*spandrel_extra_arches.EXTRA_REGISTRY, ignore_duplicates=True)
    loader = spandrel.ModelLoader(registry=registry)
    with pytest.raises(spandrel.UnsupportedModelError):
        loader.load_from_file(name)

    install(registry)
    install(registry)
    model = loader.load_from_file(name)
    image = torch.rand(1, 3, 13, 22)
    assert (model.architecture.id, model.purpose, model.scale) == ("EAFormer", "Restoration", 1)
    torch.testing.assert_close(model(image), net(image).clamp(0, 1))
    assert model.half().model.stem.weight.dtype == torch.float16
    torch.testing.assert_close(model(image.half()).float(), net(image).clamp(0, 1), atol=0.01, rtol=0)
