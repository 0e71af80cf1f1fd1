"""The whole network under the Triton backend, against the eager backend."""

import logging

import pytest
import torch
import triton

from eaformer_arch import EAFormer
from eaformer_arch.acceleration.triton import self_test
from eaformer_arch.network import strip_size
from eaformer_arch.network.backends.local_attention import local_attention
from eaformer_arch.network.precision import autocast, use_backward_precision
from tests.helpers import Operations, randomise

IS_INTERPRETED = triton.knobs.runtime.interpret
pytestmark = [] if IS_INTERPRETED else [pytest.mark.cuda]
needs_gpu = pytest.mark.skipif(IS_INTERPRETED, reason="too slow under the interpreter")

SMALL = {"dim": 4, "num_blocks": [0, 0, 0, 1], "num_refinement_blocks": 2, "heads": [1, 1, 1, 2]}
RESTORMER = {"use_dmfef": False, "use_bdca": False, "use_afnm": False}


def run_network(monkeypatch, backend, net, image, dtype=torch.float32):
    """Return the correction to the image, then the gradients as one vector if they are enabled."""
    monkeypatch.setenv("EAFORMER_BACKEND", backend)
    with autocast(image.device, dtype):
        correction = net(image) - image
    if not torch.is_grad_enabled():
        return [correction]
    with use_backward_precision(dtype):
        grads = torch.autograd.grad(correction, list(net.parameters()), image - 0.5)
    return [correction, torch.cat([grad.flatten() for grad in grads])]


def compute_errors(actual, expected):
    return [((a - e).norm() / e.norm()).item() for a, e in zip(actual, expected, strict=True)]


def assert_same_as_eager(monkeypatch, net, image):
    actual, expected = (run_network(monkeypatch, backend, net, image) for backend in ("triton", "eager"))
    assert all(error < 1e-4 for error in compute_errors(actual, expected))


@pytest.mark.parametrize(
    ("changes", "use_checkpointing"),
    [({"bias": True}, False), (RESTORMER | {"LayerNorm_type": "BiasFree"}, True)],
    ids=["full", "restormer"],
)
def test_outputs_and_gradients_match_eager(device, monkeypatch, changes, use_checkpointing):
    net = randomise(EAFormer(**SMALL | changes)).to(device)
    net.set_gradient_checkpointing(use_checkpointing)
    assert_same_as_eager(monkeypatch, net, torch.rand(1, 3, 7, 21, device=device))


@torch.no_grad()
def test_tiles_match_eager(device, monkeypatch):
    net = randomise(EAFormer(**SMALL | {"num_refinement_blocks": 1}, use_afnm=False)).to(device)
    with strip_size(8, 12):
        assert_same_as_eager(monkeypatch, net, torch.rand(1, 3, 8, 24, device=device))


def test_a_hooked_module_is_called_and_the_others_use_triton(device, monkeypatch):
    net = randomise(EAFormer(**SMALL | {"num_blocks": [0] * 4}, use_afnm=False)).to(device)
    net.refinement[0].edge_filter.depthwise.register_forward_hook(lambda *arguments: 3 * arguments[2])
    net.refinement[1].attention.output.register_forward_hook(lambda *arguments: 3 * arguments[2])
    image = torch.rand(1, 3, 8, 8, device=device)
    with Operations() as operations:
        assert_same_as_eager(monkeypatch, net, image)
    assert operations.counts["convolve_depthwise_backward"] == 4


@needs_gpu
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_the_full_network_is_as_accurate_as_eager(device, monkeypatch, dtype):
    net, image = randomise(EAFormer()).to(device), torch.rand(2, 3, 72, 100, device=device)
    expected = run_network(monkeypatch, "eager", net, image)
    errors, eager_errors = (
        compute_errors(run_network(monkeypatch, backend, net, image, dtype), expected)
        for backend in ("triton", "eager")
    )
    assert all(error < max(2 * bound, 1e-4) for error, bound in zip(errors, eager_errors, strict=True))


@needs_gpu
@pytest.mark.parametrize("changes", [{}, {"edge_filter": "ecb", "navigator": "aflb"}])
@pytest.mark.parametrize("window_size", [None, 64])
@torch.no_grad()
def test_large_batches_in_tiles_match_eager(device, monkeypatch, changes, window_size):
    net = randomise(EAFormer(**SMALL | changes)).to(device)
    with strip_size(9, 150), local_attention(window_size):
        assert_same_as_eager(monkeypatch, net, torch.rand(2, 3, 21, 2100, device=device))


@needs_gpu
def test_a_new_size_compiles_nothing(device, monkeypatch):
    net, compiled = EAFormer(**SMALL | {"dim": 16}).to(device), []
    run_network(monkeypatch, "triton", net, torch.rand(4, 3, 32, 32, device=device), torch.bfloat16)
    monkeypatch.setattr(triton.knobs.runtime, "jit_post_compile_hook", lambda **event: compiled.append(event))
    for shape in (1, 3, 40, 56), (3, 3, 16, 136):
        run_network(monkeypatch, "triton", net, torch.rand(shape, device=device), torch.bfloat16)
    assert [event["repr"] for event in compiled] == []


@needs_gpu
def test_triton_is_the_default_on_cuda(device, monkeypatch, caplog):
    monkeypatch.setattr(self_test, "_time_call", lambda *_: 1)  # Other tests share the GPU.
    net, image = EAFormer(**SMALL).to(device), torch.rand(1, 3, 16, 16, device=device)
    with (
        caplog.at_level(logging.WARNING),
        autocast(device, torch.bfloat16),
        torch.profiler.profile() as profiler,
    ):
        net(image)
    assert "eaformer::convolve_depthwise" in {event.name for event in profiler.events()} and not caplog.text
