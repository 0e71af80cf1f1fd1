"""Precision, torch.compile and host synchronization in a training step."""

import math

import pytest
import torch

from eaformer_arch.training.model.eaformer import EAFormerModel
from tests.training.runs import EAFORMER, apply_at_calls, assert_same_weights

STAGES = [{"iters": 8, "gt_size": 8, "batch_size": 2}, {"iters": 4, "gt_size": 16, "batch_size": 1}]


def test_training_continues_eagerly_where_compiling_fails(workspace, no_compiler):
    workspace.options["network_g"] = EAFORMER
    short = "train:total_iter=2", "datasets:val=~"
    workspace.train(*short, "name=eager")
    workspace.train(*short, "train:compile=true")
    assert (
        workspace.read_log().count("Running without torch.compile") == 1
        and "compiled: False" in workspace.read_log()
    )
    assert_same_weights(workspace.load_weights(), workspace.load_weights(name="eager"))


def test_float32_keeps_tf32_off_through_backward(workspace):
    seen = []

    def record_call(output):
        output.register_hook(lambda _: seen.append(torch.backends.cudnn.conv.fp32_precision))
        return output

    apply_at_calls({1}, record_call)
    workspace.train("train:total_iter=1", "train:precision=float32")
    assert seen == ["ieee"] and torch.backends.cudnn.conv.fp32_precision == "tf32"


@pytest.mark.parametrize(("instructions", "dtype"), [(True, torch.bfloat16), (False, torch.float32)])
def test_a_cpu_uses_bfloat16_only_if_it_has_the_instructions(workspace, monkeypatch, instructions, dtype):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: instructions)
    products, baddbmm = set(), torch.baddbmm
    monkeypatch.setattr(torch, "baddbmm", lambda x, *y, **z: products.add(x.dtype) or baddbmm(x, *y, **z))
    workspace.options["network_g"] = EAFORMER
    workspace.options["train"]["optim_g"] = {"type": "Muon", "lr": 0.01}
    workspace.train("train:total_iter=1", "train:precision=bfloat16", "datasets:val=~")
    assert products == {dtype} and f"Device: cpu, {dtype}" in workspace.read_log()


def test_compiling_is_asked_for_on_the_cpu_and_covers_training_but_not_validation(workspace, monkeypatch):
    calls = []

    def mock_compile(function, mode=None, **settings):
        return lambda *arguments: calls.append((mode, torch.is_grad_enabled())) or function(*arguments)

    monkeypatch.setattr(torch, "compile", mock_compile)
    monkeypatch.setattr("eaformer_arch.training.model.eaformer.can_compile", lambda *_: True)
    workspace.options["network_g"] = EAFORMER
    workspace.train("train:total_iter=1", "datasets:val=~")
    assert calls == []
    workspace.train("train:total_iter=1", "train:compile=true", "train:ema_decay=0", "name=compiled")
    assert set(calls) == {(None, True)}


def test_a_step_reads_no_value_back_from_the_device(workspace, monkeypatch):
    """Each of these would make the host wait for a GPU."""
    reads, step = [], EAFormerModel.optimize_parameters

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function.__name__ in ("item", "tolist", "cpu", "numpy", "__bool__", "__int__", "__float__"):
                reads.append(function.__name__)
            return function(*args, **kwargs or {})

    def run_recorded_step(model, current_iter):
        with Watch():
            step(model, current_iter)

    monkeypatch.setattr(EAFormerModel, "optimize_parameters", run_recorded_step)
    monkeypatch.setattr("eaformer_arch.training.model.eaformer.is_check_due", lambda device, step: False)
    workspace.options |= {"network_g": EAFORMER, "datasets": workspace.options["datasets"] | {"val": None}}
    workspace.train(
        "train:total_iter=3", "train:grad_clip=0.01", "train:accumulate=2", "train:precision=bfloat16"
    )
    assert reads == ["tolist"]  # the check for divergence at the last step


def compute_relative_error(workspace, gpu_count, *changes, stages=STAGES):
    """The distance from the float32 run, relative to the change of its weights after iteration 4."""
    workspace.options |= {"network_g": EAFORMER, "num_gpu": gpu_count}
    workspace.options["datasets"]["val"] = None
    workspace.options["train"] |= {"progressive": stages, "precision": "float32"}
    workspace.options["train"]["optim_g"] = {"type": "SGD", "lr": 0.01, "fused": True}
    workspace.train("name=reference")
    workspace.train(*changes)
    early, reference, changed = (
        torch.nn.utils.parameters_to_vector(workspace.load_weights(which, name)["params"].values())
        for which, name in [(4, "reference"), ("latest", "reference"), ("latest", "run")]
    )
    return ((changed - reference).norm() / (reference - early).norm()).item()


@pytest.mark.parametrize("gpu_count", [0, pytest.param(1, marks=pytest.mark.cuda)])
@pytest.mark.parametrize(("precision", "tolerance"), [("bfloat16", 0.02), ("float16", 0.005)])
def test_half_precision_follows_float32(workspace, monkeypatch, gpu_count, precision, tolerance):
    """On a CPU with both formats the errors are 0.0045 and 0.0008."""
    # A CPU without bfloat16 instructions would train in float32. torch emulates them.
    monkeypatch.setattr("eaformer_arch.training.model.eaformer.has_bfloat16", lambda device: True)
    assert 0 < compute_relative_error(workspace, gpu_count, f"train:precision={precision}") < tolerance


def test_that_bound_would_catch_steps_a_tenth_too_long(workspace):
    assert compute_relative_error(workspace, 0, "train:optim_g:lr=0.011") > 0.1


@pytest.mark.cuda
def test_compiled_training_follows_eager(workspace, monkeypatch):
    """With one stage and one level, since each block width and patch size takes seconds to compile."""
    monkeypatch.setitem(EAFORMER, "num_blocks", [1, 0, 0, 0])
    monkeypatch.setitem(EAFORMER, "num_refinement_blocks", 0)
    monkeypatch.setitem(EAFORMER, "use_afnm", False)
    assert (
        compute_relative_error(workspace, 1, "train:compile=true", stages=[STAGES[0] | {"iters": 12}]) < 0.01
    )
    assert "compiled: True" in workspace.read_log()
    assert workspace.read_log().count("Captured the training step") == 1


@pytest.mark.cuda
def test_a_non_finite_step_is_skipped_on_the_gpu(workspace):
    apply_at_calls({4}, lambda output: output * math.nan)
    workspace.train("num_gpu=1", "logger:save_checkpoint_freq=1", "train:total_iter=4")
    torch.testing.assert_close(
        workspace.load_weights(3)["params"], workspace.load_weights(4)["params"], rtol=0, atol=0
    )


@pytest.mark.cuda
def test_a_gpu_run_resumes_with_its_random_state_and_continues_on_the_cpu(each_workspace):
    each_workspace.options |= {"num_gpu": 1, "network_g": {"type": "RecordingNet", "noisy": True}}
    each_workspace.options["train"]["optim_g"] = {"type": "SGD", "lr": 0.1, "momentum": 0.9}
    each_workspace.train("name=uninterrupted")
    each_workspace.train("train:total_iter=5")
    each_workspace.train("--auto_resume")
    assert_same_weights(
        each_workspace.load_weights(), each_workspace.load_weights(name="uninterrupted"), 1e-3
    )
    assert len(each_workspace.train("--auto_resume", "num_gpu=0", "train:total_iter=14")) == 2
