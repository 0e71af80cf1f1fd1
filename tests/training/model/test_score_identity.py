"""A score identifies its data by content, its share of the official set, and the weights' training sets."""

import json
import shutil
from pathlib import Path

import cv2
import pytest
import torch

from datasets_prep.catalogue import DATASETS
from eaformer_arch.data.benchmarks import TEST_IMAGE_COUNTS, identify_test_set
from tests.training.runs import RecordingNet, apply_at_calls, make_pair_options


def read_summary(set_name):
    return json.loads(Path("results/test/summary.json").read_text())["datasets"][set_name]


def save_weights(training_sets=()):
    metadata = {"training_sets": json.dumps(training_sets)}
    torch.save({"params": RecordingNet().state_dict(), "metadata": metadata}, "net.pth")
    return "net.pth"


def list_best_files(workspace):
    return sorted(path.stem for path in workspace.get_path("models").glob("net_g_best*"))


@pytest.mark.parametrize("change", ["degraded images", "fewer images", "metric options"])
def test_another_validation_under_the_same_name_resets_the_best(each_workspace, change):
    each_workspace.create_held_out_set()
    each_workspace.train("train:total_iter=4")
    if change == "degraded images":
        for path in Path("held_lq").iterdir():
            cv2.imwrite(str(path), cv2.imread(str(path)) // 9)
    elif change == "fewer images":
        for role in ("gt", "lq"):
            Path(f"held_{role}/0.png").unlink()
    else:
        each_workspace.options["val"]["metrics"]["psnr"]["crop_border"] = 4
    each_workspace.train("train:total_iter=4", "--auto_resume")
    assert list_best_files(each_workspace) == ["net_g_best", "net_g_best_at4"]
    score = each_workspace.load_weights("best")["best"]["score"]
    assert f"psnr: {score:.4f}\tBest: {score:.4f}" in each_workspace.read_log()


def test_a_moved_set_keeps_its_best_and_no_earlier_best_is_overwritten(workspace):
    workspace.create_held_out_set()
    workspace.train("train:total_iter=4")
    for role in ("gt", "lq"):
        shutil.move(f"held_{role}", f"moved_{role}")
    workspace.options["datasets"]["val"] = make_pair_options("renamed", "moved_")
    workspace.train("train:total_iter=4", "--auto_resume")
    assert list_best_files(workspace) == ["net_g_best"]
    for border in (1, 2):
        workspace.train("train:total_iter=4", "--auto_resume", f"val:metrics:psnr:crop_border={border}")
    assert list_best_files(workspace) == ["net_g_best", "net_g_best_at4", "net_g_best_at4-2"]


def test_a_part_of_a_benchmark_says_so_in_every_report(workspace, eaformer):
    log = workspace.test(save_weights(), "--force_yml", "datasets:test:name=Test100")
    shutil.copytree("gt", "Test100/target")
    Path("score.json").write_text(eaformer("score", "lq", "Test100/target", "--json", "--set", "Mine").stdout)
    reports = [
        log,
        Path("results/test/Test100.csv").read_text(),
        eaformer("score", "lq", "Test100/target").stdout,
    ]
    for results in ("results/test", "score.json"):
        reports += [eaformer("compare", results, "--format", name).stdout for name in ("md", "tex", "csv")]
    assert all("8 of 98" in report for report in reports)


def test_official_counts_match_the_catalogue_and_apply_only_to_test_splits():
    assert {
        name: DATASETS[name.lower()].splits["test"].count for name in TEST_IMAGE_COUNTS
    } == TEST_IMAGE_COUNTS
    paths = ["GoPro/test/target", "GoPro/val/gt.lmdb", "LOLdataset/our485/high", "x/eval15/high"]
    assert [identify_test_set("mine", [Path(path)]) for path in paths] == ["GoPro", "", "", "LOL-v1"]


@pytest.mark.parametrize(
    ("training_set", "test_set", "is_labelled"),
    [("LOL-v1", "LOL-v2-real", True), ("lol_v2_real", "LOLv1", True), ("LOL-v1", "LOL-v1", False)],
)
def test_a_known_overlap_labels_the_score(workspace, training_set, test_set, is_labelled):
    workspace.create_held_out_set()
    workspace.train(
        "train:total_iter=1", f"datasets:train:name={training_set}", f"datasets:val:name={test_set}"
    )
    assert ("Scored on training scenes" in workspace.read_log()) == is_labelled


def test_an_ancestors_training_set_labels_the_score(workspace, eaformer):
    workspace.create_held_out_set()
    workspace.train("train:total_iter=1", f"path:pretrain_network_g={save_weights(['BSD400'])}")
    held_out = ["datasets:test:name=Rain100L", "datasets:test:dataroot_gt=held_gt"]
    log = workspace.test(workspace.get_path("models/net_g_1.pth"), "--force_yml", *held_out)
    assert "BSD400 contains 75 of the 100 test scenes of Rain100L" in log
    assert "†" in eaformer("compare", "results/test").stdout


def test_an_ancestors_images_are_recognized_after_its_run_is_deleted(workspace):
    workspace.train("train:total_iter=1")
    shutil.move(workspace.get_path("models/net_g_1.pth"), "first.pth")
    shutil.rmtree("experiments")
    workspace.create_held_out_set()
    workspace.train(
        "train:total_iter=1", "path:pretrain_network_g=first.pth", "datasets:train:dataroot_gt=held_gt"
    )
    workspace.test(workspace.get_path("models/net_g_1.pth"))
    assert read_summary("val")["training_images"] == 8


@pytest.mark.parametrize(
    ("paper", "message"),
    [("{vall: {psnr: 30}}", "paper:vall: names no test set.*'val'"), ("{val: {pnsr: 30}}", "paper:val:pnsr")],
)
def test_a_published_score_that_would_be_ignored_is_an_error(workspace, paper, message):
    with pytest.raises(SystemExit, match=message):
        workspace.test(save_weights(), "--force_yml", f"paper={paper}")


def test_the_log_announces_only_the_saves_that_happen(workspace):
    apply_at_calls(range(1, 100), lambda output: output * torch.nan)
    with pytest.raises(SystemExit, match="diverged"):
        workspace.train()
    assert "Saving models" not in workspace.read_log() and not workspace.list_saved()


@pytest.mark.parametrize("lmdb_role", ["train", "val"])
def test_training_images_are_recognized_between_a_directory_and_an_lmdb(workspace, lmdb_role):
    roots = {f"dataroot_{role}": workspace.as_lmdb(role) for role in ("gt", "lq")}
    workspace.options["datasets"][lmdb_role] |= roots | {"io_backend": {"type": "lmdb"}}
    workspace.train("train:total_iter=1")
    assert workspace.load_weights("best")["best"]["training_images"] == 8
