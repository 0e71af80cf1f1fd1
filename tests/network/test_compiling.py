"""The network under torch.compile, on other devices and in half precision."""

import copy
from functools import partial

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch._dynamo.utils import counters

from eaformer_arch.network import AFNM, EAFormer, strip_size
from eaformer_arch.network.compiling import compile_function
from eaformer_arch.network.precision import autocast
from tests.helpers import TINY, randomise

# One stage with each kind of attention, each several blocks deep, and no other blocks.
SHALLOW = TINY | {"num_blocks": [0, 0, 0, 3], "num_refinement_blocks": 3}
CUDA = pytest.param("cuda", marks=pytest.mark.cuda)


@pytest.fixture
def graphs(monkeypatch):
    """Counts the graphs that torch.compile captures, and runs them without generating code."""
    torch.compiler.reset()
    counters.clear()
    counter, real = CompileCounterWithBackend("eager"), torch.compile
    monkeypatch.setattr(
        torch, "compile", lambda function, dynamic, **_: real(function, backend=counter, dynamic=dynamic)
    )
    yield counter
    assert not counters["graph_break"]
    torch.compiler.reset()


def compute_psnr(a, b):
    return -10 * (a - b).square().mean().log10().item()


def compute_gradients(net, image):
    return torch.autograd.grad(net(image).square().mean(), list(net.parameters()))


@pytest.mark.parametrize("checkpointing", [False, True])
def test_training_takes_one_graph_for_each_module_shape_and_size(graphs, checkpointing):
    eager = randomise(EAFormer(**SHALLOW, use_afnm=checkpointing))
    net = copy.deepcopy(eager)
    net.set_gradient_checkpointing(checkpointing)
    net.compile_training()
    shape_count = 2 + len(net.navigators)
    for _ in range(2):
        image = torch.rand(2, 3, 16, 16)
        torch.testing.assert_close(compute_gradients(net, image), compute_gradients(eager, image))
    with torch.no_grad():
        net(torch.rand(1, 3, 40, 56))
    assert graphs.frame_count == shape_count
    assert net.state_dict().keys() == eager.state_dict().keys()


def test_compiled_backward_keeps_the_precision_of_eager(monkeypatch):
    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))

    def multiply_in_float32(x):
        with torch.autocast("cpu", enabled=False):
            return x @ x

    results, x = [], torch.rand(6, 6, requires_grad=True)
    for function in (multiply_in_float32, compile_function(multiply_in_float32)):
        with autocast(x.device, torch.bfloat16):
            loss = function(x).square().sum()
        results.append(torch.autograd.grad(loss, x))
    torch.testing.assert_close(*results, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("with_gradients", [False, True])
def test_the_whole_network_compiles_as_one_graph(with_gradients):
    net, image = randomise(EAFormer(**SHALLOW | {"num_refinement_blocks": 0})), torch.rand(1, 3, 9, 16)
    with torch.set_grad_enabled(with_gradients):
        torch.testing.assert_close(torch.compile(net, backend="eager", fullgraph=True)(image), net(image))


def test_compiling_is_not_taken_for_exporting():
    module, x, image = randomise(AFNM(4)), torch.rand(1, 4, 6, 8), torch.rand(1, 3, 12, 16)
    torch.testing.assert_close(
        torch.compile(module, backend="eager", fullgraph=True)(x, image), module(x, image)
    )


def test_every_tensor_is_made_on_the_inputs_device():
    net, image = EAFormer(**TINY).to("meta"), torch.empty(2, 3, 21, 30, device="meta")
    net(image).sum().backward()
    with torch.no_grad(), strip_size(12, 16):
        assert net(image).device.type == "meta"
    assert {p.grad.device.type for p in net.parameters()} == {"meta"}


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@torch.no_grad()
def test_half_precision_stays_close(device, dtype):
    net, image = randomise(EAFormer(**TINY)).to(device), torch.rand(1, 3, 264, 280, device=device)
    with autocast(image.device, torch.float32):
        expected = net(image)
    with autocast(image.device, dtype), strip_size(150, 280):
        actual = net(image)
    assert actual.dtype == torch.float32
    assert compute_psnr(actual, expected) > 55


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@torch.no_grad()
def test_a_network_cast_to_half_precision_runs(dtype):
    net, image = randomise(EAFormer(**TINY)), torch.rand(1, 3, 24, 40)
    expected = net(image)
    assert compute_psnr(net.to(dtype)(image.to(dtype)).float(), expected) > 40


@pytest.mark.cuda
def test_compiled_training_on_cuda_matches_the_cpu():
    on_cpu = randomise(EAFormer(**SHALLOW, use_afnm=False))
    net = copy.deepcopy(on_cpu).cuda()
    net.compile_training()
    for _ in range(2):
        image = torch.rand(2, 3, 32, 32)
        with autocast(torch.device("cuda"), torch.float32):
            actual = [gradient.cpu() for gradient in compute_gradients(net, image.cuda())]
        torch.testing.assert_close(actual, list(compute_gradients(on_cpu, image)), rtol=1e-3, atol=1e-5)


@pytest.mark.cuda
@torch.no_grad()
def test_tiles_on_cuda_match_the_cpu():
    on_cpu, image = randomise(EAFormer(**SHALLOW)), torch.rand(1, 3, 201, 123)
    net = copy.deepcopy(on_cpu).cuda()
    with autocast(torch.device("cuda"), torch.float32), strip_size(64, 64):
        actual = net(image.cuda()).cpu()
    torch.testing.assert_close(actual, on_cpu(image), rtol=0, atol=1e-4)
