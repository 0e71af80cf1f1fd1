"""A score says which weights and pairs it is of, and whether the weights were trained on them."""

import json
import re
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.training.runs import EAFORMER, RecordingNet, make_pair_options

REMARK = "Scored on training images (8)"


def read_summary():
    return json.loads(Path("results/test/summary.json").read_text())["datasets"]["val"]


@pytest.mark.parametrize("held_out", [False, True])
def test_a_score_on_training_images_says_so_wherever_it_appears(each_workspace, held_out):
    if held_out:
        each_workspace.create_held_out_set()
    each_workspace.train("logger:use_tb_logger=true", "train:total_iter=4")
    # With the scores, and with the best one.
    assert each_workspace.read_log().count(REMARK) == (0 if held_out else 2)
    assert each_workspace.load_weights("best")["best"]["training_images"] == (0 if held_out else 8)
    tags = [tag for tag in EventAccumulator("tb_logger/run").Reload().Tags()["scalars"] if "psnr" in tag]
    assert tags == ["metrics/val/psnr" if held_out else "metrics_on_training_images/val/psnr"]

    directory = "held_gt" if held_out else "gt"
    log = each_workspace.test(
        each_workspace.get_path("models/net_g_best.pth"),
        "--force_yml",
        f"datasets:test:dataroot_gt={directory}",
    )
    assert (REMARK in log) != held_out
    assert re.search(r"Weights: \S*net_g_best.pth \[params_ema\]", log)


def test_training_images_are_known_under_another_name_and_within_a_mix(workspace):
    Path("link").symlink_to("gt")
    workspace.create_held_out_set()
    mix = [{"share": 1}, {"share": 1, "dataroot_gt": str(Path("link").absolute())}]
    noisy = {"type": "RestorationDataset", "degradation": {"type": "gaussian", "sigma": 25}}
    workspace.options["datasets"]["train"] |= noisy | {
        "dataroot_gt": "held_gt",
        "dataroot_lq": None,
        "mix": mix,
    }
    workspace.options["datasets"]["val"] = make_pair_options("val")
    workspace.train("train:total_iter=1")
    assert REMARK in workspace.read_log()
    test = noisy | {"name": "val", "dataroot_gt": "gt"}
    workspace.test(
        workspace.get_path("models/net_g_1.pth"), "--force_yml", f"datasets:test={json.dumps(test)}"
    )
    about = read_summary()
    assert (about["training_images"], about["clean"], about["degradation"]) == (8, "gt", "gaussian sigma=25")
    assert (about["weights"]["key"], len(about["weights"]["sha256"])) == ("params_ema", 64)
    assert "training" in Path("results/test/val.csv").read_text()


def test_a_best_score_on_training_images_does_not_stand_against_a_held_out_one(workspace):
    workspace.train("train:total_iter=4")
    workspace.create_held_out_set()
    workspace.train("--auto_resume")
    assert [workspace.load_weights(which)["best"]["training_images"] for which in ("best_at4", "best")] == [
        8,
        0,
    ]


def test_a_best_score_with_self_ensemble_does_not_stand_against_a_plain_one(workspace):
    workspace.train("train:total_iter=4", "val:ensemble=true")
    workspace.train("train:total_iter=5", "--auto_resume")
    labels = [workspace.load_weights(which)["best"]["labels"] for which in ("best_at4", "best")]
    assert labels == [["self-ensemble"], []]


@pytest.mark.parametrize("network", [{"type": "RecordingNet"}, EAFORMER], ids=["other", "eaformer"])
def test_the_log_names_the_weights_taken_and_a_named_key_must_be_there(each_workspace, network):
    each_workspace.options |= {"network_g": network}
    each_workspace.train("train:total_iter=1", "train:ema_decay=0", "datasets:val=~")
    weights = each_workspace.get_path("models/net_g_1.pth")
    log = each_workspace.test(weights)
    assert "net_g_1.pth [params]" in log and "[params_ema]" not in log
    with pytest.raises(SystemExit, match="has no weights under params_ema"):
        each_workspace.test(weights, "--force_yml", "path:param_key_g=params_ema")
    tuning = ["train:total_iter=1", "datasets:val=~", f"path:pretrain_network_g={weights}"]
    with pytest.raises(SystemExit, match="has no weights under params_ema"):
        each_workspace.train("name=named", *tuning, "path:param_key_g=params_ema")
    each_workspace.train("name=tuned", *tuning)
    # The average starts from them too.
    assert each_workspace.read_log("tuned").count("net_g_1.pth [params]") == 2


def test_weights_of_which_nothing_fits_are_not_scored_even_when_not_strict(each_workspace):
    torch.save({"params": {"other.weight": torch.ones(1)}}, "other.pth")
    with pytest.raises(SystemExit, match="no tensor fits"):
        each_workspace.test("other.pth", "--force_yml", "path:strict_load_g=false")


def test_corrupt_weights_of_any_network_are_rejected(each_workspace):
    net = RecordingNet()
    torch.save({"params": net.state_dict()}, "net.pth")
    stored = net.body[0].weight.detach().numpy().tobytes()
    Path("net.pth").write_bytes(Path("net.pth").read_bytes().replace(stored, bytes(len(stored))))
    with pytest.raises(SystemExit, match="fails its checksum"):
        each_workspace.test("net.pth")


@pytest.mark.parametrize("resumed_at", [None, 20])
def test_a_short_runs_average_is_of_the_trained_weights(each_workspace, resumed_at):
    start = RecordingNet().state_dict()
    torch.save({"params": start, "params_ema": start}, "start.pth")
    words = ["path:pretrain_network_g=start.pth", "train:ema_decay=0.999", "datasets:val=~", "--auto_resume"]
    if resumed_at:
        each_workspace.train(*words, f"train:total_iter={resumed_at}")
    each_workspace.train(*words, "train:total_iter=50")
    trained, average = (each_workspace.load_weights()[key]["body.2.bias"] for key in ("params", "params_ema"))
    assert (average - trained).norm() < 0.2 * (start["body.2.bias"] - trained).norm()
