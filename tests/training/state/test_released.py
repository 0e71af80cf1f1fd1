"""What version 1 of the stored formats holds still opens.

released_v1.zip was written by commit eb92bf6, and must never be written again by a later one. It holds three
random pairs after `eaformer prepare pairs`, the checkpoint of `train.yml` at step 6, those weights after
`eaformer convert`, an image that they restored, and the weights that the same commit reached at step 9.
"""

import zipfile
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from eaformer_arch import load, restore
from eaformer_arch.cli.basicsr import main


@pytest.fixture(autouse=True)
def released(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with zipfile.ZipFile(Path(__file__).with_name("released_v1.zip")) as archive:
        archive.extractall()


@pytest.mark.parametrize("weights", ["weights.safetensors", "experiments/Released/models/net_g_6.pth"])
def test_both_weights_files_restore_as_they_did(weights):
    degraded, expected = (cv2.imread(f"{name}.png")[..., ::-1].copy() for name in ("degraded", "restored"))
    difference = np.abs(restore(weights, degraded).astype(int) - expected)
    assert difference.max() <= 1 and difference.mean() < 0.01  # Another CPU may round a value the other way.
    assert np.abs(degraded.astype(int) - expected).mean() > 1


def test_the_run_continues_as_it_would_have_then():
    main(["train", "-opt", "train.yml", "--auto_resume", "--force_yml", "train:total_iter=9"])
    (log,) = (path.read_text() for path in Path("experiments/Released").glob("*.log"))
    assert log.count("Changed since") == 1 and "train:total_iter was 6 and is now 9" in log
    assert "Scored on training images" in log  # That release cut a small set's validation from them.
    reached = load("experiments/Released/models/net_g_9.pth").state_dict()
    torch.testing.assert_close(reached, load("after_9.safetensors").state_dict(), rtol=0, atol=1e-4)
    assert (reached["output.weight"] - load("weights.safetensors").output.weight).abs().max() > 1e-3
