"""A captured step against the eager one: with emulated graphs on a CPU, and with real ones on a GPU."""

import gc
import itertools
import math
import random
import re

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch import nn

from eaformer_arch.training.model.eaformer import EAFormerModel
from eaformer_arch.training.model.side_effects import SideEffectMonitor
from eaformer_arch.training.model.step_graph import StepRunner
from tests.training.model.graph_emulation import emulate_cuda_graphs
from tests.training.runs import EAFORMER

# isort: split
from basicsr.utils.registry import ARCH_REGISTRY, MODEL_REGISTRY

CAPTURED, DISABLED = "Captured the training step as", "Training without CUDA graphs"
MUON = {"type": "Muon", "lr": 0.01, "weight_decay": 0.1}
STAGES = [{"iters": 6, "gt_size": 8, "batch_size": 2}, {"iters": 6, "gt_size": 16, "batch_size": 1}]
GLOBAL_COUNTERS = {"calls": 0}


@ARCH_REGISTRY.register()
class GraphTestNet(nn.Module):
    """A custom network. `behavior` selects what its forward pass does besides convolutions."""

    def __init__(self, behavior="none"):
        super().__init__()
        self.behavior, self.call_count = behavior, 0
        middle = [nn.BatchNorm2d(8, affine=False), nn.Dropout(0.2)] if behavior == "dropout" else []
        self.body = nn.Sequential(
            nn.Conv2d(3, 8, 3, padding=1, bias=False),
            *middle,
            nn.Tanh(),
            nn.Conv2d(8, 12, 1),
            nn.Conv2d(12, 8, 3, padding=1),
            nn.Conv2d(8, 3, 1),
        )
        self.register_buffer("device_counter", torch.zeros(()))
        if behavior == "hook":
            self.body.register_forward_hook(lambda module, inputs, output: output * 0.5)

    def forward(self, image):
        residual = self.body(image)
        if not self.training:
            return image + residual
        self.device_counter += 1
        if self.behavior == "non_finite":
            residual = residual * torch.where(self.device_counter == 7, math.nan, 1.0)
        elif self.behavior == "counter":
            self.call_count += 1
            residual = residual / self.call_count
        elif self.behavior == "random":
            residual = residual * random.random()
        elif self.behavior == "synchronize":
            residual = residual / self.device_counter.item()
        elif self.behavior == "invalidate":  # torch's synchronization check does not see this call.
            torch.cuda.synchronize()
            residual = nn.functional.dropout(residual, 0.1)
        return image + residual


@MODEL_REGISTRY.register()
class GraphTestModel(EAFormerModel):
    def model_ema(self, decay=0.999):
        super().model_ema(0)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def workspace_per_device(request, workspace, monkeypatch):
    if request.param == "cpu":
        emulate_cuda_graphs(monkeypatch)
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    # Other processes may share the GPU, and must not change the number of captures.
    monkeypatch.setattr("eaformer_arch.training.model.eaformer.is_device_memory_low", lambda device: False)
    workspace.options |= {"num_gpu": int(request.param == "cuda"), "network_g": {"type": "GraphTestNet"}}
    workspace.options["train"] |= {
        "precision": "float32",
        "grad_clip": 0.05,
        "warmup_iter": 6,
        "optim_g": {"type": "AdamW", "lr": 0.01, "weight_decay": 0.1, "eps": 1e-5},
        "scheduler": {"type": "CosineAnnealingLR"},
        "pixel_opt": {"type": "MSELoss"},
    }
    return workspace


def assert_same_training(workspace, name="run", tolerance=1e-3):
    """Compare with the run named `eager`, relative to the change of its weights after iteration 4.

    On a CPU the same kernels run in the same order, so the results are identical.
    """
    tolerance *= workspace.options["num_gpu"]
    for key in ("params", "params_ema"):
        early, expected, actual = (
            torch.cat(
                [value.flatten() for value in tensors.values() if value.is_floating_point() and value.ndim]
            )
            for tensors in (
                workspace.load_weights(4, "eager")[key],
                workspace.load_weights("latest", "eager")[key],
                workspace.load_weights("latest", name)[key],
            )
        )
        assert (actual - expected).norm() <= tolerance * (expected - early).norm() != math.inf
        assert not torch.equal(early, expected)
    assert read_last_scalars(workspace.read_log(name)) == pytest.approx(
        read_last_scalars(workspace.read_log("eager")), rel=10 * tolerance
    )


def read_last_scalars(log):
    (line,) = re.findall("iter 12/12.*", log)
    return {name: float(value) for name, value in re.findall(r"(lr|l_\w+|grad_norm):? (\S+)", line)}


def compare_with_eager(workspace, *overrides, capture_count=1, tolerance=1e-3):
    workspace.train(*overrides, "name=eager", "train:cuda_graph=false")
    workspace.train(*overrides)
    assert CAPTURED not in workspace.read_log("eager")
    assert workspace.read_log().count(CAPTURED) == capture_count, workspace.read_log()
    assert workspace.read_log().count(DISABLED) == (capture_count == 0), workspace.read_log()
    assert_same_training(workspace, tolerance=tolerance)


@pytest.mark.parametrize(
    "train_options",
    [
        pytest.param({}, id="adamw"),
        pytest.param({"optim_g": MUON}, id="muon"),
        pytest.param({"accumulate": 2}, id="accumulation"),
        pytest.param({"optim_g": {"type": "SGD", "lr": 0.1, "momentum": 0.9}}, id="eager_optimizer"),
        pytest.param({"scheduler": {"type": "MultiStepLR", "milestones": [7, 10]}}, id="multi_step"),
    ],
)
def test_replays_match_eager_steps(workspace_per_device, train_options):
    workspace_per_device.options["train"] |= train_options
    compare_with_eager(workspace_per_device, tolerance=1e-2 if train_options.get("optim_g") is MUON else 1e-3)


def test_built_in_losses_are_capturable(workspace_per_device):
    names = ["PatchRMSE", "PatchLogMSE", "BurnOut", "FFT", "Amplitude", "SSIM", "Edge", "Charbonnier"]
    del workspace_per_device.options["train"]["pixel_opt"]
    workspace_per_device.options["train"]["losses"] = [{"type": f"{name}Loss"} for name in names]
    compare_with_eager(workspace_per_device, "datasets:train:gt_size=16", tolerance=1e-2)


def test_each_stage_is_captured_once(workspace_per_device):
    workspace_per_device.options["train"]["progressive"] = STAGES
    compare_with_eager(workspace_per_device, capture_count=2)


@pytest.mark.parametrize(
    "optimizer", [{"type": "AdamW", "lr": 0.01, "eps": 1e-5}, MUON], ids=["adamw", "muon"]
)
def test_a_replay_skips_a_non_finite_step(workspace_per_device, optimizer):
    workspace = workspace_per_device
    workspace.options["train"]["optim_g"] = optimizer
    compare_with_eager(workspace, "network_g:behavior=non_finite", tolerance=1e-2)
    assert "Skipped 1 step(s)" in workspace.read_log()
    assert workspace.load_state(12)["optimizers"][0]["state"][0]["step"] == 11


def test_a_replay_updates_the_float16_loss_scale(workspace_per_device):
    workspace = workspace_per_device
    compare_with_eager(workspace, "train:precision=float16", "network_g:behavior=non_finite", tolerance=2e-2)
    scaler_state = workspace.load_state(12)["scaler"]
    assert scaler_state == workspace.load_state(12, "eager")["scaler"]
    assert scaler_state["scale"] == workspace.load_state(4)["scaler"]["scale"] / 2


def test_replays_follow_the_seed_of_each_step_and_update_buffers(workspace_per_device):
    # Emulated dropout draws from the host's generator, which `auto` rejects.
    mode = "auto" if workspace_per_device.options["num_gpu"] else True
    workspace_per_device.options["train"]["cuda_graph"] = mode
    compare_with_eager(workspace_per_device, "network_g:behavior=dropout")
    assert workspace_per_device.load_weights()["params_ema"]["body.1.num_batches_tracked"] == 12


@pytest.mark.parametrize(
    "optimizer", [{"type": "AdamW", "lr": 0.01, "eps": 1e-5}, MUON], ids=["adamw", "muon"]
)
def test_a_captured_run_resumes_on_its_device_and_on_a_cpu(workspace_per_device, optimizer):
    workspace = workspace_per_device
    workspace.options["train"]["optim_g"] = optimizer
    workspace.train("name=eager")
    workspace.train("path:resume_state=experiments/eager/training_states/4.state")
    assert CAPTURED in workspace.read_log()
    assert_same_training(workspace, tolerance=1e-2)
    (group,) = workspace.load_state(12)["optimizers"][0]["param_groups"]
    assert isinstance(group["lr"], float) and not group["capturable"]
    workspace.train("--auto_resume", "num_gpu=0", "train:total_iter=14")
    assert workspace.load_state(14)["optimizers"][0]["state"][0]["step"] == 14


@pytest.mark.parametrize(
    ("behavior", "reason"),
    [
        ("hook", "has a hook"),
        ("counter", "modifies Python state"),
        ("random", "draws random numbers on the host"),
        ("synchronize", "the capture failed"),
    ],
)
def test_an_uncapturable_step_runs_eagerly(workspace_per_device, behavior, reason):
    compare_with_eager(workspace_per_device, f"network_g:behavior={behavior}", capture_count=0)
    assert reason in workspace_per_device.read_log()
    assert workspace_per_device.load_weights()["params"]["device_counter"] == 12


@pytest.mark.cuda
@pytest.mark.parametrize("workspace_per_device", ["cuda"], indirect=True)
def test_the_gpu_recovers_from_an_invalidated_capture(workspace_per_device):
    compare_with_eager(workspace_per_device, "network_g:behavior=invalidate", capture_count=0)
    workspace_per_device.train("name=next")
    assert CAPTURED in workspace_per_device.read_log("next")


def test_a_failure_late_in_the_capture_applies_nothing(workspace_per_device, monkeypatch):
    update_ema = EAFormerModel.update_ema
    monkeypatch.setattr(EAFormerModel, "update_ema", lambda model, weight: update_ema(model, float(weight)))
    compare_with_eager(workspace_per_device, "train:precision=float16", capture_count=0, tolerance=2e-2)


def test_a_subclass_is_captured_only_on_request_and_keeps_its_model_ema(workspace_per_device):
    workspace = workspace_per_device
    compare_with_eager(workspace, "model_type=GraphTestModel", capture_count=0)
    workspace.train("model_type=GraphTestModel", "name=forced", "train:cuda_graph=true")
    assert CAPTURED in workspace.read_log("forced")
    assert_same_training(workspace, "forced")
    weights = workspace.load_weights(name="forced")
    torch.testing.assert_close(weights["params_ema"], weights["params"])


@pytest.mark.parametrize("change", ["loss_weight", "hook"])
def test_a_change_between_replays_takes_effect(workspace_per_device, monkeypatch, change):
    feed_data = EAFormerModel.feed_data

    def feed_data_and_modify(model, data):
        if model.current_iter == 7 and change == "hook":
            model.net_g.body.register_forward_hook(lambda module, inputs, output: output * 0.5)
        elif model.current_iter == 7:
            model.cri_pix.loss_weight = 0.1
        feed_data(model, data)

    monkeypatch.setattr(EAFormerModel, "feed_data", feed_data_and_modify)
    workspace_per_device.train("name=eager", "train:cuda_graph=false")
    workspace_per_device.train()
    log = workspace_per_device.read_log()
    assert (log.count(CAPTURED), log.count(DISABLED)) == ((1, 1) if change == "hook" else (2, 0))
    assert_same_training(workspace_per_device)


def test_an_attribute_that_changes_before_every_step_disables_graphs(workspace_per_device, monkeypatch):
    feed_data = EAFormerModel.feed_data

    def feed_data_and_modify(model, data):
        model.cri_pix.loss_weight = 1 / model.current_iter
        feed_data(model, data)

    monkeypatch.setattr(EAFormerModel, "feed_data", feed_data_and_modify)
    compare_with_eager(workspace_per_device, capture_count=0)


def test_low_memory_releases_the_graph_for_validation(workspace_per_device, monkeypatch):
    monkeypatch.setattr("eaformer_arch.training.model.eaformer.is_device_memory_low", lambda device: True)
    compare_with_eager(workspace_per_device, capture_count=3)


def test_gradients_are_reduced_between_two_graphs(workspace_per_device, monkeypatch, tmp_path):
    workspace = workspace_per_device
    workspace.train("name=eager", "train:cuda_graph=false", "train:accumulate=2")
    backend = "nccl" if workspace.options["num_gpu"] else "gloo"
    reduced_sizes, all_reduce = [], dist.all_reduce
    monkeypatch.setattr(
        dist,
        "all_reduce",
        lambda tensor, *rest: reduced_sizes.append(tensor.numel()) or all_reduce(tensor, *rest),
    )
    dist.init_process_group(backend, store=dist.FileStore(str(tmp_path / "store"), 1), rank=0, world_size=1)
    try:
        workspace.train("train:accumulate=2")
    finally:
        dist.destroy_process_group()
    assert f"{CAPTURED} 2 CUDA graph(s)" in workspace.read_log()
    assert sum(size > 1000 for size in reduced_sizes) == 12
    assert_same_training(workspace)


@pytest.mark.parametrize(
    ("network", "overrides"),
    [
        pytest.param(EAFORMER, [], id="eaformer"),
        pytest.param(EAFORMER, ["train:gradient_checkpointing=true"], id="checkpointing"),
        pytest.param({"type": "Restormer", "dim": 8, "num_blocks": [1, 1, 1, 1]}, [], id="restormer"),
    ],
)
def test_networks_are_capturable(workspace_per_device, network, overrides):
    workspace = workspace_per_device
    workspace.options["network_g"] = network
    workspace.options["val"]["val_freq"] = 6
    workspace.options["train"]["optim_g"]["lr"] = 1e-3
    compare_with_eager(workspace, *overrides, tolerance=2e-2)
    # Validation between replays must read the current weights, and no cached copy.
    actual, expected = (re.findall(r"# psnr: (\S+)", workspace.read_log(name)) for name in ("run", "eager"))
    assert len(set(actual)) == 2
    assert list(map(float, actual)) == pytest.approx(list(map(float, expected)), abs=0.02)


@pytest.mark.cuda
@pytest.mark.parametrize("workspace_per_device", ["cuda"], indirect=True)
def test_replays_do_not_synchronize_beside_a_pin_memory_thread(workspace_per_device, monkeypatch):
    optimize_parameters = EAFormerModel.optimize_parameters

    def optimize_strictly(model, current_iter):
        torch.cuda.set_sync_debug_mode("error" if 4 < current_iter < 10 else "default")
        try:
            optimize_parameters(model, current_iter)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(EAFormerModel, "optimize_parameters", optimize_strictly)
    workspace_per_device.options["train"] |= {"optim_g": MUON, "precision": "auto"}
    gc.collect()  # A forked worker must not destroy the graphs of earlier tests.
    workspace_per_device.train("datasets:train:num_worker_per_gpu=1")
    assert CAPTURED in workspace_per_device.read_log() and workspace_per_device.list_saved()[-1] == 12


@pytest.mark.cuda
@pytest.mark.parametrize("workspace_per_device", ["cuda"], indirect=True)
def test_a_stage_change_frees_the_memory_of_the_graph(workspace_per_device, monkeypatch):
    reserved_bytes, run_step = [], StepRunner.__call__

    def run_and_measure(runner, lq, gt):
        run_step(runner, lq, gt)
        reserved_bytes.append(torch.cuda.memory_reserved())

    monkeypatch.setattr(StepRunner, "__call__", run_and_measure)
    stages = [{"iters": 5, "gt_size": 16, "batch_size": size} for size in (64, 32, 64, 32, 64, 32)]
    workspace_per_device.options["train"] |= {"progressive": stages, "total_iter": 30}
    workspace_per_device.train("datasets:val=~", "logger:save_checkpoint_freq=30")
    assert workspace_per_device.read_log().count(CAPTURED) == 6
    assert reserved_bytes[29] <= reserved_bytes[9] + 2**22


def test_requesting_graphs_on_a_cpu_logs_one_line(workspace):
    workspace.train("train:cuda_graph=true")
    assert workspace.read_log().count(DISABLED) == 1 and "CUDA graphs: False" in workspace.read_log()


class StatefulModule(nn.Linear):
    class_counter = 0

    def __init__(self):
        super().__init__(1, 1)
        self.history, self.iterator = {"losses": []}, itertools.count()
        self.generators = random.Random(0), np.random.default_rng(0), torch.Generator()
        self.register_buffer("average", torch.zeros(()))

    def forward(self, x):
        return x * GLOBAL_COUNTERS["calls"]


@pytest.mark.parametrize(
    "modify",
    [
        lambda module: module.history["losses"].append(1.0),
        lambda module: next(module.iterator),
        lambda module: module.generators[0].random(),
        lambda module: module.generators[1].random(),
        lambda module: torch.rand(1, generator=module.generators[2]),
        lambda module: setattr(module, "average", module.average + 1),
        lambda module: setattr(StatefulModule, "class_counter", StatefulModule.class_counter + 1),
        lambda module: GLOBAL_COUNTERS.update(calls=GLOBAL_COUNTERS["calls"] + 1),
        lambda module: module.weight.requires_grad_(False),
        lambda module: module.eval(),
    ],
)
def test_snapshots_detect_python_state_but_not_in_place_tensor_updates(modify):
    module = StatefulModule()
    net = nn.Sequential(module)
    monitor = SideEffectMonitor(net, [], torch.optim.AdamW(net.parameters()))
    snapshot = monitor.take_snapshot()
    module.average += 1
    assert monitor.take_snapshot() == snapshot
    modify(module)
    assert monitor.take_snapshot() != snapshot
