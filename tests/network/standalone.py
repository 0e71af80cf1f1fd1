"""Checks model.py without the package or pytest, so that `make old-torch` can run it on Python 3.8."""

import runpy
import sys
from pathlib import Path

import torch

from tests.network import reference

MODEL_FILE = Path(__file__).parents[2] / "eaformer_arch/network/model.py"


def check_model_file():
    torch.manual_seed(0)
    net = runpy.run_path(str(MODEL_FILE))["EAFormer"](
        dim=8, num_blocks=[1] * 4, num_refinement_blocks=1
    ).double()
    for parameter in net.parameters():  # AFNM starts at zero, which would hide it.
        parameter.data += torch.randn_like(parameter) / 20
    for shape in (2, 3, 19, 26), (1, 3, 9, 780):  # The second takes the FFT.
        image = torch.rand(shape, dtype=torch.float64)
        outputs = net(image), reference.eaformer(reference.weights_of(net), image)
        results = [(y, *torch.autograd.grad(y.square().mean(), list(net.parameters()))) for y in outputs]
        torch.testing.assert_close(*results, rtol=1e-7, atol=1e-9)


if __name__ == "__main__":
    check_model_file()
    print(f"model.py matches the reference on Python {sys.version.split()[0]} and torch {torch.__version__}")
