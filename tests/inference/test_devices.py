"""Choosing a device. CUDA and MPS are mocked on the CPU."""

from pkgutil import resolve_name

import pytest
import torch

from eaformer_arch.errors import InputError
from eaformer_arch.inference import devices


@pytest.mark.parametrize(("capability", "build"), [((7, 0), "cu126"), ((6, 1), "cu126"), ((13, 0), "newest")])
def test_a_gpu_without_kernels_names_the_build_needed(monkeypatch, capability, build):
    def launch_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nand more")

    monkeypatch.setattr(torch, "ones", launch_kernel)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Some GPU")
    with pytest.raises(InputError, match=f"no kernels for the Some GPU.*{build}"):
        devices.choose_device()


@pytest.mark.parametrize(("agrees", "device_type"), [(True, "mps"), (False, "cpu")])
def test_apples_gpu_is_chosen_only_after_a_self_test(monkeypatch, agrees, device_type):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(devices, "run_self_test", lambda _: agrees)
    assert devices._select_device_type() == device_type


def test_the_self_test_passes_on_a_sound_device_and_leaves_the_random_state():
    state = torch.get_rng_state()
    assert devices.run_self_test.__wrapped__("cpu")
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("operation", ["torch.fft.irfft", "torch.cos", "torch.nn.functional.gelu"])
def test_the_self_test_finds_an_operation_that_is_silently_wrong(monkeypatch, caplog, operation):
    real, move = resolve_name(operation), devices.EAFormer.to

    def move_and_break(net, device):
        monkeypatch.setattr(operation, lambda *arguments, **more: -real(*arguments, **more))
        return move(net, device)

    monkeypatch.setattr(devices.EAFormer, "to", move_and_break)
    assert not devices.run_self_test.__wrapped__("cpu")
    assert "max_abs_error=" in caplog.text


def test_the_self_test_survives_a_device_that_raises(caplog):
    assert not devices.run_self_test.__wrapped__("meta")
    assert len(caplog.messages) == 1
