"""ECB and AFLB, the other papers' modules of Table 10."""

import pytest
import torch

from eaformer_arch.network import EAFormer, strip_size
from eaformer_arch.network.aflb import AFLB
from eaformer_arch.network.config import estimate_parameters
from eaformer_arch.network.ecb import ECB
from eaformer_arch.network.precision import autocast
from tests.helpers import TINY, Operations, randomise
from tests.network import reference

BOTH = {"edge_filter": "ecb", "navigator": "aflb"}


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("kind", [ECB, AFLB])
def test_outputs_and_gradients_follow_the_plain_equations(kind, bias):
    module = randomise(ECB(8, bias) if kind is ECB else AFLB(8, 3, 2, bias)).double()
    inputs = [torch.randn(2, channels, 5, 150).double() for channels in ((8,) if kind is ECB else (8, 3))]
    equations = reference.ecb if kind is ECB else reference.aflb
    outputs = module(*inputs), equations(reference.weights_of(module), *inputs)
    actual, expected = ((y, torch.autograd.grad(y, module.parameters(), inputs[0])) for y in outputs)
    torch.testing.assert_close(actual, expected, rtol=1e-8, atol=1e-8)
    assert all(gradient.any() for gradient in actual[1])


def test_a_new_aflb_changes_nothing():
    x = torch.randn(1, 8, 5, 6)
    assert AFLB(8)(x, x[:, :3]).equal(x)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.1)])
def test_strips_give_the_result_with_gradients(dtype, tolerance):
    net, image = randomise(EAFormer(**TINY, **BOTH)), torch.rand(1, 3, 24, 27)
    with torch.no_grad(), strip_size(12, 12), autocast(image.device, dtype):
        actual = net(image)
    torch.testing.assert_close(actual, net(image), rtol=0, atol=tolerance)


@torch.no_grad()
def test_ecb_folds_once_for_a_call():
    net, counts = EAFormer(**TINY, edge_filter="ecb", use_afnm=False), []
    for size in (64, 8):
        with strip_size(size, size), Operations() as operations:
            net(torch.rand(1, 3, 16, 16))
        counts.append(operations.counts)
    assert counts[1]["convolution"] > counts[0]["convolution"] and counts[1]["bmm"] == counts[0]["bmm"] > 0


def test_the_size_limit_counts_them():
    with torch.device("meta"):
        net = EAFormer(**TINY | {"dim": 96}, **BOTH)
    assert estimate_parameters(net.config) == pytest.approx(
        sum(p.numel() for p in net.parameters()), rel=0.02
    )


def test_they_export(eaformer):
    net = randomise(EAFormer(**TINY | {"num_blocks": [1, 0, 0, 0], "num_refinement_blocks": 0}, **BOTH))
    torch.save(net.state_dict(), "bare.pth")  # With no record, the tensors alone name the parts.
    assert "within" in eaformer("export", "bare.pth", "-o", "a.onnx").stdout


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_reaches_every_parameter(dtype):
    net, image = randomise(EAFormer(**TINY, **BOTH)), torch.rand(2, 3, 16, 16)
    with autocast(image.device, dtype):
        loss = net(image).square().mean()
    assert all(gradient.isfinite().all() for gradient in torch.autograd.grad(loss, net.parameters()))
