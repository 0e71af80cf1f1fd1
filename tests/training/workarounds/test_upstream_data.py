"""BasicSR's own dataset classes under the launcher."""

import multiprocessing
import shutil

import cv2
import numpy as np
import PIL.Image
import pytest
import torch
from basicsr.data import build_dataset as build_stock_dataset
from basicsr.data import paired_image_dataset
from basicsr.utils import imfrombytes

from eaformer_arch.errors import InputError
from eaformer_arch.training.workarounds.upstream_data import build_dataset, patch_image_readers
from tests.training.runs import apply_at_calls, make_pair_options, truncate_file


@pytest.fixture
def patched_readers():
    with patch_image_readers():
        yield


def make_options(**more):
    return make_pair_options("set", **{"phase": "val", "scale": 1} | more)


def make_lmdb_roots(workspace):
    return {
        "dataroot_gt": workspace.as_lmdb("gt"),
        "dataroot_lq": workspace.as_lmdb("lq"),
        "io_backend": {"type": "lmdb"},
    }


def test_ordinary_images_read_as_in_upstream_basicsr_which_is_left_as_it_was(workspace):
    with patch_image_readers():
        actual = {item["gt_path"]: item for item in build_dataset(make_options())}
    workspace.train("train:total_iter=1")
    assert paired_image_dataset.imfrombytes is imfrombytes and len(actual) == 8
    for item in build_stock_dataset(make_options()):
        torch.testing.assert_close(
            [item["lq"], item["gt"]], [actual[item["gt_path"]][key] for key in ("lq", "gt")]
        )


def test_deep_grey_alpha_and_rotated_images_mean_the_same_from_directories_and_lmdb(
    workspace, patched_readers
):
    rng = np.random.default_rng(0)
    deep, rgba = (
        rng.integers(2**16, size=(20, 24, 3), dtype=np.uint16),
        rng.integers(256, size=(20, 24, 4), dtype=np.uint8),
    )
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    for role in ("gt", "lq"):
        cv2.imwrite(f"{role}/0.png", deep[..., ::-1])
        PIL.Image.fromarray(rgba[..., 0]).save(f"{role}/1.png")
        PIL.Image.fromarray(rgba).save(f"{role}/2.png")
        PIL.Image.fromarray(np.rot90(rgba[..., :3])).save(f"{role}/3.png", exif=exif)
    expected = [deep / 65535, rgba[..., [0, 0, 0]] / 255, rgba[..., :3] / 255, rgba[..., :3] / 255]
    for dataset in (build_dataset(make_options()), build_dataset(make_options(**make_lmdb_roots(workspace)))):
        for index, image in enumerate(expected):
            np.testing.assert_allclose(dataset[index]["gt"].permute(1, 2, 0), image, atol=1e-6)


def test_training_and_validation_share_an_lmdb_on_both_roles(each_workspace):
    shared = each_workspace.as_lmdb("gt")
    for dataset in each_workspace.options["datasets"].values():
        dataset |= {"dataroot_gt": shared, "dataroot_lq": shared, "io_backend": {"type": "lmdb"}}
    assert len(each_workspace.train("datasets:train:num_worker_per_gpu=1")) == 12


def test_ignored_files_beside_the_images_is_skipped(each_workspace):
    for name in ("gt/Thumbs.db", "gt/.DS_Store", "lq/notes.txt", "lq/._0.png"):
        (each_workspace.root / name).write_text("not an image")
    assert len(each_workspace.train()) == 12
    assert "Training on 8 images" in each_workspace.read_log()


@pytest.mark.parametrize("workers", [0, 1])
def test_an_image_that_goes_bad_is_named_and_the_run_is_saved(each_workspace, workers):
    del each_workspace.options["datasets"]["val"]
    each_workspace.options["datasets"]["train"] |= {"num_worker_per_gpu": workers, "prefetch_mode": "cpu"}
    apply_at_calls({2}, lambda output: truncate_file(each_workspace.root / "lq/5.png") or output)
    with pytest.raises(SystemExit, match=r"^error: lq/5\.png"):
        each_workspace.train("logger:save_checkpoint_freq=100")
    assert len(each_workspace.list_saved()) == 1 and each_workspace.list_saved()[0] >= 2


def test_a_bad_validation_image_is_named_and_the_run_is_saved(each_workspace):
    shutil.copytree("gt", "val_gt")
    each_workspace.options["datasets"]["val"]["dataroot_gt"] = "val_gt"
    apply_at_calls({2}, lambda output: truncate_file(each_workspace.root / "val_gt/5.png") or output)
    with pytest.raises(SystemExit, match=r"^error: val_gt/5\.png"):
        each_workspace.train("val:val_freq=3")
    assert each_workspace.list_saved() == [3]


def test_a_crash_in_a_worker_leaves_no_process_to_wait_for(workspace, monkeypatch):
    before = set(multiprocessing.active_children())
    monkeypatch.setattr(paired_image_dataset, "augment", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError) as crash:
        workspace.train("datasets:train:num_worker_per_gpu=1")
    assert crash.traceback and set(multiprocessing.active_children()) <= before


def test_a_missing_lmdb_entry_is_named(workspace, patched_readers):
    roots = make_lmdb_roots(workspace)
    for role in ("gt", "lq"):
        (workspace.root / f"{role}.lmdb/meta_info.txt").write_text("gone.png (20,24,3) 1\n")
    with pytest.raises(InputError, match=r"gt\.lmdb/gone\.png is listed"):
        build_dataset(make_options(**roots))[0]


@pytest.mark.parametrize("phase", ["train", "val"])
def test_an_unequal_pair_is_named(workspace, phase):
    cv2.imwrite("gt/0.png", np.zeros((30, 24, 3), np.uint8))
    workspace.options["datasets"]["val" if phase == "train" else "train"]["dataroot_gt"] = "lq"
    with pytest.raises(
        SystemExit, match=rf"datasets:{phase}: (?s:.*)lq/0\.png \(24×20\) and gt/0\.png \(24×30\)"
    ):
        workspace.train()


def test_a_remainder_of_the_scale_is_still_cropped(workspace, patched_readers):
    cv2.imwrite("gt/0.png", np.zeros((41, 49, 3), np.uint8))
    assert build_dataset(make_options(scale=2))[0]["gt"].shape == (3, 40, 48)
