"""BasicSR's lists, LMDBs and dataset keys, as users and BasicSR's own tools write them."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from tests.training.runs import RecordingNet

# isort: split
from basicsr.utils.lmdb_util import make_lmdb_from_imgs

NAMES = [f"{number}.png" for number in range(8)]


@pytest.fixture(autouse=True)
def identity_weights(workspace):
    state = {name: tensor * 0 for name, tensor in RecordingNet().state_dict().items()}
    torch.save({"params": state}, "net.pth")


def run_test(workspace, *overrides):
    """Return the mean PSNR. An override is of the dataset unless it names a section."""
    keys = [word if word.startswith("val:") else f"datasets:test:{word}" for word in overrides]
    log = workspace.test("net.pth", "--force_yml", "val:save_img=true", *keys)
    return float(re.findall(r"# psnr: (\S+)", log)[-1])


def list_saved_images():
    return sorted(Path("results/test/visualization/val").rglob("*.png"))


def rename_pairs(names):
    for role in ("gt", "lq"):
        for old, new in zip(NAMES, names, strict=False):
            Path(role, new).parent.mkdir(exist_ok=True)
            Path(role, old).rename(Path(role, new))
    return [*names, *NAMES[len(names) :]]


@pytest.mark.parametrize(
    ("line", "encoding"),
    [("{} (20,24,3)\n\n", "utf-8"), ("{}\r\n", "utf-8-sig"), (" {}\t(20, 24, 3) 1\n", "utf-16")],
)
def test_a_list_gives_the_score_of_its_directory(workspace, line, encoding):
    expected = run_test(workspace)
    names = rename_pairs(["my photo (1).png", "café.v2.PNG", "sub/a.png"])
    Path("list.txt").write_bytes("".join(map(line.format, names)).encode(encoding))
    assert run_test(workspace, "meta_info_file=list.txt") == expected


def test_a_single_image_dataset_reads_such_a_list_too(workspace):
    Path("list.txt").write_text("\n\n".join(rename_pairs(["a b.png"])[:2]), "utf-8-sig")
    dataset = {"name": "val", "type": "SingleImageDataset", "dataroot_lq": "lq", "meta_info_file": "list.txt"}
    workspace.test("net.pth", "--force_yml", f"datasets:test={json.dumps(dataset)}", "val:save_img=true")
    assert [path.name for path in list_saved_images()] == ["1_test.png", "a b_test.png"]


@pytest.mark.parametrize("text", ["".join(f"{n}_s001.png (480,480,3)\n" for n in range(300)), "\n", None])
def test_an_unusable_list_is_one_short_error(workspace, text):
    if text:
        Path("list.txt").write_text(text)
    with pytest.raises(SystemExit, match=r"meta_info_file: .*list\.txt") as stop:
        run_test(workspace, "meta_info_file=list.txt")
    assert len(str(stop.value).splitlines()) == 2


@pytest.mark.parametrize("dataset_type", ["PairedImageDataset", "RestorationDataset"])
def test_an_lmdb_from_basicsrs_tool_is_read_whatever_its_names(workspace, dataset_type):
    expected = run_test(workspace)
    names = rename_pairs(["a.1.png", "a.2.png", "b (2,3).png", "c.jpg.png", "c d.png"])
    for role in ("gt", "lq"):
        make_lmdb_from_imgs(role, f"{role}.lmdb", names, [name.removesuffix(".png") for name in names])
    roots = ["dataroot_gt=gt.lmdb", "dataroot_lq=lq.lmdb", "io_backend:type=lmdb"]
    assert run_test(workspace, f"type={dataset_type}", *roots) == expected
    assert len(list_saved_images()) == len(names)


def test_inputs_pair_with_targets_of_another_suffix(workspace):
    expected = run_test(workspace)
    for path in list(Path("lq").iterdir()):
        cv2.imwrite(f"lq/{path.stem}_x1.bmp", cv2.imread(str(path)))
        path.unlink()
    assert run_test(workspace, "filename_tmpl='{}_x1'") == expected
    with pytest.raises(SystemExit, match=r"0\.png has 0 partners.*RestorationDataset"):
        run_test(workspace)


def test_mean_and_std_are_undone_before_scoring_and_saving(each_workspace):
    expected = run_test(each_workspace)
    assert run_test(each_workspace, "mean=[0.2, 0.5, 0.6]", "std=[0.5, 0.25, 2]") == expected
    np.testing.assert_array_equal(cv2.imread(str(list_saved_images()[0])), cv2.imread("lq/0.png"))
    with pytest.raises(SystemExit, match="std: missing"):
        run_test(each_workspace, "mean=[0.5, 0.5, 0.5]")


@pytest.mark.parametrize("storage", ["PairedImageDataset", "RestorationDataset", "lmdb"])
def test_a_result_is_saved_at_the_depth_of_its_input(workspace, storage):
    pixels = cv2.imread("lq/0.png").astype(np.uint16) * 256 + 3
    cv2.imwrite("lq/0.png", pixels)
    if storage == "lmdb":
        roots = [f"dataroot_{role}={workspace.as_lmdb(role)}" for role in ("gt", "lq")]
        run_test(workspace, *roots, "io_backend:type=lmdb")
    else:
        run_test(workspace, f"type={storage}")
    deep, shallow = (cv2.imread(str(path), cv2.IMREAD_UNCHANGED) for path in list_saved_images()[:2])
    np.testing.assert_array_equal(deep, pixels, strict=True)
    assert shallow.dtype == np.uint8


def test_niqe_excludes_small_and_flat_images(each_workspace):
    textured = np.random.default_rng(0).integers(256, size=(200, 200, 3), dtype=np.uint8)
    for role in ("gt", "lq"):
        for name, pixels in zip(NAMES, [textured, textured[:128, :128], textured * 0], strict=False):
            cv2.imwrite(f"{role}/{name}", pixels)
    assert np.isfinite(run_test(each_workspace, "val:metrics:psnr:type=calculate_niqe"))


def test_accented_names_work_in_an_ascii_locale(workspace):
    run_test(workspace)
    Path("gt").rename("propre-é")
    options = Path("options.yml").read_text().replace("RecordingNet", "EAFormer").replace("net.pth", "derain")
    options = options.replace("name: val", "name: Café").replace("dataroot_gt: gt", "dataroot_gt: propre-é")
    Path("options.yml").write_text(options, "utf-8")
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-m", "eaformer_arch", "test", "-opt", "options.yml"]
    subprocess.run(command, env=os.environ | locale, check=True)
    assert Path("results/test/Café.csv").is_file()
