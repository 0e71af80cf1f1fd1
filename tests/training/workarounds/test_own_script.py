"""EAFormerModel in a user's own script, without the launcher."""

import subprocess
import sys
from contextlib import chdir

import basicsr.train
import pytest
import torch
from basicsr.models import build_model
from basicsr.utils.options import parse_options

from eaformer_arch.errors import InputError
from eaformer_arch.training.workarounds.logs import reset_log_handlers
from eaformer_arch.training.workarounds.upstream_data import patch_image_readers
from tests.training.runs import EAFORMER, RecordingNet, assert_same_weights

STAGES = [{"iters": 5, "gt_size": 8, "batch_size": 3}, {"iters": 7, "gt_size": 16, "batch_size": 1}]
SCRIPT = """
import multiprocessing
import eaformer_arch
from basicsr.train import train_pipeline

if __name__ == "__main__":
    multiprocessing.set_start_method("spawn")
    train_pipeline(".")
"""


def run_pipeline(workspace, monkeypatch, *flags):
    """From a directory other than the root, where upstream --auto_resume finds no checkpoints."""
    for dataset in workspace.options["datasets"].values():
        dataset |= {"dataroot_gt": str(workspace.root / "gt"), "dataroot_lq": str(workspace.root / "lq")}
    workspace.write_options()
    monkeypatch.setattr(sys, "argv", ["train.py", "-opt", "../options.yml", *flags])
    with reset_log_handlers(), patch_image_readers(), chdir(workspace.root / "gt"):
        basicsr.train.train_pipeline(str(workspace.root))


def test_train_pipeline_trains_and_resumes_as_the_command_does(workspace, monkeypatch):
    workspace.options["train"] |= {"progressive": STAGES, "accumulate": 2}
    run_pipeline(workspace, monkeypatch)
    workspace.get_path("training_states/12.state").unlink()
    run_pipeline(workspace, monkeypatch, "--auto_resume")
    assert len(RecordingNet.batches) == 2 * (12 + 4)
    workspace.train("name=command")
    assert_same_weights(workspace.load_weights(), workspace.load_weights(name="command"))


def test_a_run_that_upstream_basicsr_began_continues_under_the_command(workspace, monkeypatch):
    workspace.options["model_type"] = "SRModel"
    run_pipeline(workspace, monkeypatch, "--force_yml", "train:total_iter=8")
    assert "version" not in workspace.load_state(8)
    assert len(workspace.train("--auto_resume")) == 4
    assert workspace.load_state(12)["optimizers"][0]["state"][0]["step"] == 12
    assert workspace.read_rates()[12] == pytest.approx(0.0025)


def test_a_loop_with_its_loader_gets_each_stages_sizes(workspace, monkeypatch):
    workspace.options["train"]["progressive"] = STAGES
    workspace.write_options()
    monkeypatch.setattr(sys, "argv", ["train.py", "-opt", "options.yml"])
    model = build_model(parse_options(str(workspace.root))[0])
    model.feed_data({"lq": torch.rand(3, 3, 16, 16), "gt": torch.rand(3, 3, 16, 16)})
    model.optimize_parameters(5)
    model.optimize_parameters(6)
    assert [batch.shape for batch in RecordingNet.batches] == [(3, 3, 8, 8), (1, 3, 16, 16)]
    model.feed_data({"lq": torch.rand(3, 3, 8, 8), "gt": torch.rand(3, 3, 8, 8)})
    with pytest.raises(InputError, match="iteration 7 needs 1 patches of size 16"):
        model.optimize_parameters(7)


def test_a_script_with_spawned_workers_and_the_upstream_dataset(workspace):
    workspace.options["network_g"] = EAFORMER
    workspace.options["train"]["total_iter"] = 2
    workspace.options["datasets"]["train"] |= {
        "num_worker_per_gpu": 1,
        "dataroot_lq": workspace.as_lmdb("lq"),
    }
    workspace.options["datasets"]["train"] |= {
        "io_backend": {"type": "lmdb"},
        "dataroot_gt": workspace.as_lmdb("gt"),
    }
    workspace.write_options()
    (workspace.root / "train.py").write_text(SCRIPT)
    subprocess.run([sys.executable, "train.py", "-opt", "options.yml"], check=True)
    assert workspace.load_weights("best")["best"]["iter"] == 2
