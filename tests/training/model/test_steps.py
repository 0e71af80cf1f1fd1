"""What a run computes, and for how long."""

import math

import pytest
import torch
from torch.nn import functional

from eaformer_arch import EAFormer, load
from eaformer_arch.training.model import memory
from eaformer_arch.weights.files import read_weights, write_weights
from tests.helpers import TINY
from tests.training.runs import EAFORMER, RecordingNet, apply_at_calls, assert_same_weights, make_pair_options


@pytest.mark.parametrize("batch", [5, 11])
def test_a_run_takes_exactly_total_iter_full_batches(each_workspace, batch):
    batches = each_workspace.train(
        "train:total_iter=30", f"datasets:train:batch_size_per_gpu={batch}", "datasets:val=~"
    )
    assert [len(each) for each in batches] == [batch] * 30
    assert each_workspace.list_saved()[-1] == 30


def test_steps_match_a_plain_loop(workspace):
    """AdamW, cosine after warm-up, clipping and EMA, against torch's own parts."""
    workspace.options["datasets"]["train"]["dataroot_lq"] = "gt"
    workspace.options["train"] |= {
        "warmup_iter": 3,
        "grad_clip": 0.05,
        "ema_decay": 0.5,
        "optim_g": {"type": "AdamW", "lr": 0.01, "betas": [0, 0.99], "weight_decay": 0.1},
        "scheduler": {"type": "CosineAnnealingLR", "eta_min": 1e-4},
    }
    net = RecordingNet()
    torch.save({"params": net.state_dict()}, "start.pth")
    batches = list(workspace.train("path:pretrain_network_g=start.pth"))

    average = {name: tensor.clone() for name, tensor in net.state_dict().items()}
    optimizer = torch.optim.AdamW(net.parameters(), betas=(0.0, 0.99), weight_decay=0.1)
    for step, batch in enumerate(batches, 1):
        cosine = 1e-4 + (0.01 - 1e-4) * (1 + math.cos(math.pi * (step - 1) / 12)) / 2
        optimizer.param_groups[0]["lr"] = 0.01 * step / 3 if step < 3 else cosine
        optimizer.zero_grad()
        functional.l1_loss(net(batch), batch).backward()
        assert torch.nn.utils.clip_grad_norm_(net.parameters(), 0.05) > 0.05
        optimizer.step()
        decay = min(0.5, step / (step + 9))
        average = {name: decay * average[name] + (1 - decay) * now for name, now in net.state_dict().items()}
    assert_same_weights(workspace.load_weights(), {"params": net.state_dict(), "params_ema": average}, 1e-5)


def test_upstream_models_get_adamw_and_the_plain_cosine(workspace):
    workspace.options["train"]["scheduler"] = {"type": "CosineAnnealingLR"}
    workspace.train("model_type=SRModel", "train:optim_g:type=AdamW")
    assert workspace.read_rates()[12] == pytest.approx(0.005 * (1 + math.cos(math.pi * 11 / 12)), rel=1e-3)


def test_stages_set_patch_and_batch(workspace):
    stages = [{"iters": 5, "gt_size": 8, "batch_size": 3}, {"iters": 7, "gt_size": 16, "batch_size": 1}]
    workspace.options["train"]["progressive"] = stages
    shapes = [batch.shape for batch in workspace.train("datasets:train:num_worker_per_gpu=2")]
    assert shapes == [(3, 3, 8, 8)] * 5 + [(1, 3, 16, 16)] * 7


def test_accumulating_twice_matches_double_the_batch(workspace):
    workspace.options["train"]["optim_g"] = {"type": "SGD", "lr": 0.1}
    workspace.train("name=double", "datasets:train:batch_size_per_gpu=4")
    assert [len(batch) for batch in workspace.train("train:accumulate=2")] == [2] * 24
    assert_same_weights(workspace.load_weights(), workspace.load_weights(name="double"), 1e-6)


def test_samples_follow_the_seed_and_not_the_workers(each_workspace):
    alone = torch.cat(each_workspace.train())
    assert torch.equal(
        alone, torch.cat(each_workspace.train("name=b", "datasets:train:num_worker_per_gpu=2"))
    )
    assert len(alone.unique(dim=0)) > 20  # three epochs of eight images, each with new crops
    uncropped = ["datasets:train:gt_size=20", "datasets:train:dataroot_gt=lq"]
    orders = [
        torch.cat(each_workspace.train(f"name=s{seed}", f"manual_seed={seed}", *uncropped)) for seed in (1, 2)
    ]
    assert not torch.allclose(*(order.mean((1, 2, 3)) for order in orders), atol=0.02)


def test_ema_carries_buffers(each_workspace):
    each_workspace.train("network_g:noisy=true")
    saved = each_workspace.load_weights()
    assert saved["params_ema"]["body.1.running_mean"].abs().sum() > 0
    assert torch.equal(saved["params_ema"]["body.1.running_mean"], saved["params"]["body.1.running_mean"])


def test_a_non_finite_step_is_skipped(each_workspace):
    seen = []

    def inject_non_finite(net, output):
        if net.training:
            seen.append(net.body[0].weight.detach().clone())
        return output * math.nan if net.training and len(seen) in (4, 6) else output

    RecordingNet.output_hook = inject_non_finite
    each_workspace.train("train:max_bad_steps=2")
    before, skipped, after = seen[3:6]
    assert each_workspace.list_saved() == [
        5,
        8,
        12,
    ]  # The save that was due at 4 was deferred until a finite step.
    assert torch.equal(before, skipped) and not torch.equal(skipped, after)
    assert each_workspace.load_state(12)["optimizers"][0]["state"][0]["step"] == 10
    assert "Skipped 1 step(s)" in each_workspace.read_log()


@pytest.mark.parametrize("optimizer", ["Adam", "SGD"])
def test_non_finite_losses_in_a_row_stop_the_run(workspace, optimizer):
    apply_at_calls(range(6, 13), lambda output: output + math.inf)  # L1's gradient stays finite
    with pytest.raises(SystemExit, match="diverged: by iteration 8, 3 steps in a row"):
        workspace.train("train:max_bad_steps=3", f"train:optim_g:type={optimizer}")
    assert workspace.list_saved() == [4]
    assert "diverged" in workspace.read_log()


def test_an_upstream_model_that_diverges_stops(workspace):
    apply_at_calls(range(2, 13), lambda output: output * math.nan)
    with pytest.raises(SystemExit, match="diverged: by iteration 11"):
        workspace.train("model_type=SRModel")


def test_non_finite_weights_are_never_saved(each_workspace):
    def inject_non_finite(net, output):
        if len(net.batches) == 6:
            net.body[1].running_var.data.fill_(math.inf)
        return output

    RecordingNet.output_hook = inject_non_finite
    with pytest.raises(SystemExit, match=r"body\.1\.running_var is not finite"):
        each_workspace.train("network_g:noisy=true")
    assert_same_weights(each_workspace.load_weights(), each_workspace.load_weights(4))


def test_float16_overflow_lowers_the_scale_without_counting_as_divergence(workspace):
    apply_at_calls(range(1, 13), lambda output: output * 100)
    workspace.train("train:precision=float16", "train:max_bad_steps=2")
    state = workspace.load_state(12)
    assert state["scaler"]["scale"] <= 2**14
    assert state["optimizers"][0]["state"][0]["step"] == 12 - math.log2(2**16 / state["scaler"]["scale"]) > 0


def test_a_cpu_without_bfloat16_trains_in_float32(workspace, monkeypatch):
    monkeypatch.setattr("eaformer_arch.training.model.eaformer.has_bfloat16", lambda device: False)
    workspace.train()
    workspace.train("name=half", "train:precision=bfloat16")
    assert_same_weights(workspace.load_weights(), workspace.load_weights(name="half"))


def test_eaformer_trains_the_same_with_checkpointing_and_closely_in_bfloat16(workspace, monkeypatch):
    # A CPU without the instructions would train in float32.
    monkeypatch.setattr("eaformer_arch.training.model.eaformer.has_bfloat16", lambda device: True)
    workspace.options |= {"network_g": EAFORMER}
    workspace.options["train"] |= {"total_iter": 2, "optim_g": {"type": "SGD", "lr": 0.1}}
    del workspace.options["datasets"]["val"]
    workspace.train()
    workspace.train("name=lean", "train:gradient_checkpointing=true")
    workspace.train("name=half", "train:precision=bfloat16")
    assert_same_weights(workspace.load_weights(), workspace.load_weights(name="lean"))
    assert_same_weights(workspace.load_weights(), workspace.load_weights(name="half"), 5e-3)
    assert not torch.equal(
        *(workspace.load_weights(name=name)["params"]["stem.weight"] for name in ("run", "half"))
    )


@pytest.mark.parametrize(("memory_factor", "expected"), [(1.2, True), (2.5, False)])
def test_checkpointing_comes_on_by_itself_when_the_largest_stage_would_not_fit(
    workspace, monkeypatch, memory_factor, expected
):
    net = EAFormer(**TINY)
    needed = memory.saved_bytes(net, lambda: net(torch.zeros(1, 3, 128, 128)))
    monkeypatch.setattr(memory, "get_free_bytes", lambda device: memory_factor * needed)
    workspace.options |= {"network_g": EAFORMER, "datasets": workspace.options["datasets"] | {"val": None}}
    stages = [{"iters": 1, "gt_size": 8, "batch_size": 1}, {"iters": 1, "gt_size": 16, "batch_size": 64}]
    workspace.options["train"] |= {"total_iter": 2, "progressive": stages}
    workspace.train()
    assert f"gradient checkpointing: {expected}" in workspace.read_log()


def test_eaformer_starts_from_safetensors_and_names_weights_of_another_shape(workspace):
    workspace.options |= {"network_g": EAFORMER, "datasets": workspace.options["datasets"] | {"val": None}}
    workspace.train("train:total_iter=1")
    write_weights(
        workspace.root / "start.safetensors", read_weights(workspace.get_path("models/net_g_1.pth"))
    )
    start = ["path:pretrain_network_g=start.safetensors", "train:total_iter=1"]
    workspace.train("name=tuned", "train:optim_g:lr=0", *start)
    torch.testing.assert_close(
        workspace.load_weights(name="tuned")["params"], load("start.safetensors").state_dict()
    )
    with pytest.raises(SystemExit, match=r"network_g:dim: is 16, but start\.safetensors has 8"):
        workspace.train("name=wider", "network_g:dim=16", *start)


def test_an_upstream_gan_with_two_optimisers_trains_and_resumes(workspace):
    train = workspace.options["train"]
    workspace.options |= {"model_type": "SRGANModel", "network_d": {"type": "RecordingNet"}}
    train |= {"optim_d": dict(train["optim_g"]), "gan_opt": {"type": "GANLoss", "gan_type": "vanilla"}}
    workspace.options["datasets"]["val"] = make_pair_options("val")
    workspace.train("name=whole")
    workspace.train("train:total_iter=5")
    workspace.train("--auto_resume")
    assert_same_weights(workspace.load_weights(), workspace.load_weights(name="whole"))
