"""Weights keep their metadata through training, resuming and conversion."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from eaformer_arch import EAFormer, load
from eaformer_arch.errors import InputError, WeightsError
from eaformer_arch.weights.files import Weights, read_weights, write_weights
from tests.helpers import TINY
from tests.training.runs import RecordingNet

START = {
    "task": "rain",
    "terms": "Research use",
    "coarse_pass": "tone",
    "augmentations": '["hflip", "vflip"]',
    "training_sets": '["BSD400"]',
}
ONE_STEP = ["train:total_iter=1", "datasets:val=~"]


def write_start(path="start.safetensors", **arguments):
    net = EAFormer(**TINY | arguments)
    write_weights(Path(path), Weights(net.state_dict(), net.config, START), overwrite=True)


@pytest.fixture
def tuning(workspace):
    write_start()
    workspace.options |= {
        "network_g": {"type": "EAFormer"},
        "path": {"pretrain_network_g": "start.safetensors"},
    }
    return workspace


def read_inherited(path):
    metadata = read_weights(path).metadata
    return {key: metadata.get(key) for key in START}


def test_checkpoints_conversions_and_second_generations_inherit_the_metadata(tuning, eaformer):
    tuning.train("train:total_iter=1")
    expected = START | {"training_sets": '["BSD400", "train"]'}
    for name in ("1", "latest", "best"):
        assert read_inherited(tuning.get_path(f"models/net_g_{name}.pth")) == expected
    eaformer("convert", tuning.get_path("models/net_g_best.pth"), "-o", "mine.safetensors", "--half")
    assert read_inherited("mine.safetensors") == expected
    assert "BSD400, train" in eaformer("inspect", "mine.safetensors", "--size", "8x8").stdout

    second = ["name=second", "path:pretrain_network_g=mine.safetensors", "datasets:train:name=other"]
    tuning.train(*ONE_STEP, *second, "datasets:train:use_rot=false", "model_type=SRModel")
    path = tuning.get_path("models/net_g_1.pth", "second")
    assert json.loads(read_weights(path).metadata["training_sets"]) == ["BSD400", "other", "train"]
    assert (load(path).coarse_pass, load(path).augmentations) == ("tone", ("hflip",))


def test_a_baseline_network_inherits_too(workspace):
    torch.save({"params": RecordingNet().state_dict(), "metadata": START}, "start.pth")
    workspace.train(*ONE_STEP, "path:pretrain_network_g=start.pth")
    assert workspace.load_weights()["metadata"]["terms"] == "Research use"


def test_conversion_records_augmentations_and_training_sets(eaformer, weights):
    eaformer("convert", weights, "-o", "a.pth", "--augmentations", "hflip", "--training-set", "LOL-v1")
    assert load("a.pth").augmentations == ("hflip",) and len(load(weights).augmentations) == 3
    assert read_weights("a.pth").metadata["training_sets"] == '["LOL-v1"]'
    with pytest.raises(InputError, match="--augmentations 'rot'"):
        eaformer("convert", weights, "-o", "b.pth", "--augmentations", "rot")
    torch.save(torch.load(weights) | {"metadata": {"training_sets": "BSD400"}}, "c.pth")
    with pytest.raises(WeightsError, match=r"c\.pth: the metadata key training_sets"):
        load("c.pth")


@pytest.mark.parametrize(("named_key", "expected_key"), [(None, "params_ema"), ("params", "params")])
def test_the_network_and_its_average_start_from_the_same_key(each_workspace, named_key, expected_key):
    start = {key: RecordingNet().state_dict() for key in ("params", "params_ema")}
    torch.save(start, "start.pth")
    each_workspace.options["path"] = {"pretrain_network_g": "start.pth", "param_key_g": named_key}
    each_workspace.train(*ONE_STEP, "train:optim_g:lr=0")
    for key in start:
        torch.testing.assert_close(each_workspace.load_weights()[key], start[expected_key])


@pytest.mark.parametrize("change", ["removed", "replaced", "debug", "branch"])
def test_a_checkpoint_is_enough_to_resume(tuning, change):
    flags = ["--debug"] * (change == "debug")
    tuning.train(*ONE_STEP, *flags)
    Path("start.safetensors").unlink()
    name, resume = "debug_run" if flags else "run", "--auto_resume"
    if change == "replaced":
        write_start(dim=4)
    if change == "branch":
        shutil.move("experiments/run", "elsewhere")
        resume = "path:resume_state=elsewhere/training_states/1.state"
    tuning.train("train:total_iter=2", "datasets:val=~", resume, *flags)
    resumed = read_weights(tuning.get_path("models/net_g_2.pth", name))
    assert resumed.config["dim"] == TINY["dim"]
    assert (resumed.metadata["terms"], resumed.metadata["parent"]) == ("Research use", "start.safetensors")


def test_without_strict_loading_the_shape_still_comes_from_the_weights(tuning):
    relaxed = "path:strict_load_g=false"
    scores = []
    for flags in ([], ["--force_yml", relaxed]):
        tuning.test("start.safetensors", *flags)
        scores.append(json.loads(Path("results/test/summary.json").read_text())["datasets"]["val"]["mean"])
    assert scores[0] == scores[1]
    with pytest.raises(SystemExit, match=r"strict_load_g is false.*no fitting values"):
        tuning.test("start.safetensors", "--force_yml", relaxed, "network_g:edge_filter=ecb")
    tuning.train(*ONE_STEP, relaxed, "network_g:edge_filter=ecb")
    config = read_weights(tuning.get_path("models/net_g_1.pth")).config
    assert (config["dim"], config["edge_filter"]) == (TINY["dim"], "ecb")


def test_weights_trained_with_mean_and_std_restore_as_they_validated(tuning, eaformer):
    normalization = {"mean": [0.4, 0.5, 0.6], "std": [0.5, 0.25, 0.2]}
    for dataset in tuning.options["datasets"].values():
        dataset |= normalization
    tuning.train("train:total_iter=1", "val:save_img=true")
    eaformer(
        "convert", tuning.get_path("models/net_g_1.pth"), "-o", "mine.safetensors", "--coarse-pass", "off"
    )
    eaformer("restore", "lq/0.png", "-m", "mine.safetensors", "-o", "restored")
    validated = cv2.imread(str(tuning.get_path("visualization/val/0/0_1.png")))
    np.testing.assert_allclose(cv2.imread("restored/0.png").astype(int), validated, atol=1)


def test_a_tests_self_ensemble_uses_the_recorded_augmentations(workspace):
    torch.save({"params": RecordingNet().state_dict(), "metadata": START}, "net.pth")
    shapes = []
    RecordingNet.output_hook = lambda net, output: shapes.append(output.shape[2:]) or output
    workspace.test("net.pth", "--force_yml", "val:ensemble=true")
    assert shapes == [(20, 24)] * 4 * 8  # Four flips of eight images, none transposed.


@pytest.mark.parametrize("is_training_normalized", [False, True])
def test_a_test_normalizes_as_the_training_did(each_workspace, is_training_normalized):
    normalization = {"mean": [0.4, 0.5, 0.6], "std": [0.5, 0.25, 0.2]}
    for dataset in each_workspace.options["datasets"].values() if is_training_normalized else []:
        dataset |= normalization
    each_workspace.train("train:total_iter=1")
    overrides = ["--force_yml", "datasets:test:mean=[0.5]", "datasets:test:std=[0.5]"]
    log = each_workspace.test(each_workspace.get_path("models/net_g_1.pth"), *overrides)
    assert f"# psnr: {each_workspace.load_weights('best')['best']['score']:.4f}" in log
