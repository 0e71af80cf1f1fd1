"""What can be proved of the GPU path without a GPU: register use, operation counts and fallbacks."""

import sys

import pytest
import torch
from torch._subclasses import FakeTensorMode

from benchmarks.traffic import count_traffic
from eaformer_arch import EAFormer
from eaformer_arch.acceleration.triton import operators, self_test
from eaformer_arch.errors import InputError
from eaformer_arch.network import strip_size
from eaformer_arch.network.backends.operators import TorchOperators
from eaformer_arch.network.precision import autocast
from tests.acceleration.triton.compilation import compile_variant, get_spill_bytes, record_variants
from tests.helpers import TINY


def record_network(shape, **arguments):
    """Return the kernel variants of a training step and of tiled inference."""

    def run_network():
        with FakeTensorMode():
            net, image = EAFormer(**arguments), torch.empty(shape)
            with autocast(image.device, torch.bfloat16):
                output = net(image)
                with torch.no_grad(), strip_size(shape[2] - 1, shape[3]):
                    net.navigators = torch.nn.ModuleList()
                    net(image[:1])
            output.sum().backward()

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EAFORMER_BACKEND", "triton")
        return record_variants(run_network)


@pytest.fixture(scope="module")
def variants():
    """The full network's stages of 96 and 384 channels, which launch every kernel in every mode."""
    return record_network((2, 3, 32, 32), num_blocks=[0, 0, 0, 1], num_refinement_blocks=1)


@pytest.mark.parametrize("capability", [80, 90])
def test_every_kernel_compiles_without_spills(variants, capability):
    assert len({name for name, *_ in variants}) == 9
    # Variants that differ only in their channel count have the same code, with other offsets.
    distinct = {
        (key[0], str(variant[2] | {"C": 0, "STRIDE": 0})): variant for key, variant in variants.items()
    }
    assert [
        key for key, variant in distinct.items() if get_spill_bytes(compile_variant(capability, *variant))
    ] == []


def test_a_new_size_needs_no_new_variant(variants):
    assert (
        record_network((1, 3, 40, 136), num_blocks=[0, 0, 0, 1], num_refinement_blocks=1).keys()
        == variants.keys()
    )


@pytest.mark.parametrize(
    ("shape", "training", "max_operations", "max_bytes"),
    [((4, 3, 128, 128), True, 4000, 33e9), ((1, 3, 720, 1280), False, 1300, 150e9)],
)
def test_the_full_network_stays_within_its_traffic_budget(shape, training, max_operations, max_bytes):
    traffic = count_traffic(shape, training)
    assert 500 < traffic.operation_count <= max_operations and max_bytes / 2 < traffic.byte_count <= max_bytes


@pytest.mark.parametrize("backend", ["auto", "triton"])
def test_frozen_blocks_save_no_activations(monkeypatch, backend):
    monkeypatch.setenv("EAFORMER_BACKEND", backend)
    counts = []
    with FakeTensorMode():
        net = EAFormer(**TINY, bias=True)
        for trained in net, net.refinement:
            net.requires_grad_(False)
            trained.requires_grad_()
            saved = []
            with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
                net(torch.empty(1, 3, 256, 256))
            counts.append(sum(tensor.numel() for tensor in saved))
    assert counts[1] < counts[0] / 3


class WrongOperators(TorchOperators):
    def apply_feed_forward(self, module, x):
        return 1.01 * super().apply_feed_forward(module, x)


class WrongGradientOperators(TorchOperators):
    def apply_feed_forward(self, module, x):
        return super().apply_feed_forward(module, x.detach())


@pytest.mark.parametrize(
    ("operators_class", "seconds", "cause"),
    [
        (TorchOperators, (1, 2), None),
        (TorchOperators, (2, 1), "slower than eager"),
        (WrongOperators, (1, 2), "differs from eager"),
        (WrongGradientOperators, (1, 2), "differs from eager"),
        (None, (1, 2), "ModuleNotFoundError"),
    ],
)
def test_a_failed_self_test_logs_one_line(monkeypatch, caplog, operators_class, seconds, cause):
    timings = iter(seconds * 100)
    monkeypatch.setattr(self_test, "_time_call", lambda *_: next(timings))
    monkeypatch.setattr(self_test, "_failed_devices", set())
    monkeypatch.setattr(operators, "TritonOperators", operators_class)
    if operators_class is None:
        monkeypatch.setitem(sys.modules, operators.__name__, None)
    random_state = torch.get_rng_state()
    with torch.inference_mode():
        results = {
            self_test.passes_self_test.__wrapped__(torch.device("cpu"), torch.float32, True) for _ in range(2)
        }
    assert results == {cause is None} and torch.equal(random_state, torch.get_rng_state())
    assert [cause in line and "\n" not in line for line in caplog.messages] == ([True] if cause else [])


@pytest.mark.parametrize(
    ("name", "error", "message"),
    [("triton", InputError, "TRITON_INTERPRET=1"), ("fast", ValueError, "auto, eager or triton, not 'fast'")],
)
def test_a_backend_that_cannot_run_is_named(monkeypatch, name, error, message):
    monkeypatch.setenv("EAFORMER_BACKEND", name)
    with pytest.raises(error, match=message):
        EAFormer(**TINY)(torch.rand(1, 3, 8, 8))
