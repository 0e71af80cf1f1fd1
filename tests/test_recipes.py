import json
import math
from pathlib import Path

import cv2
import pytest
import torch
import yaml
from spandrel_extra_arches.architectures.Restormer import Restormer

from datasets_prep.catalogue import get_prepare_command
from eaformer_arch import load
from eaformer_arch.data.image_sets import parse_data_roots
from eaformer_arch.files.option_files import read_yaml
from eaformer_arch.network import EAFormer
from eaformer_arch.training import launcher
from tests.helpers import TINY
from tests.training.options.support import make_image, write_set

OPTIONS = Path(__file__).parents[1] / "options"
GREY_SETS, COLOUR_SETS = ["Set12", "BSD68", "Urban100"], ["CBSD68", "Kodak24", "McMaster", "Urban100"]
CLEAN_SETS = ["DIV2K", "Flickr2K", "WED", "BSD400"]
ABLATED = {
    "Ablation_A_NoDMFEF": {"use_dmfef": False},
    "Ablation_B_NoBDCA": {"use_bdca": False},
    "Ablation_C_NoAFNM": {"use_afnm": False},
    "Swap_ECB": {"edge_filter": "ecb"},
    "Swap_AFLB": {"navigator": "aflb"},
}
# Training sets, test sets and protocol.
PAPER = {
    "Derain_Rain13K": (["Rain13K"], ["Test100", "Rain100L", "Rain100H", "Test1200", "Test2800"], "rain"),
    "Deblur_GoPro": (["GoPro"], ["GoPro", "HIDE", "RealBlur-R", "RealBlur-J"], "gopro"),
    "Defocus_DPDD": (["DPDD"], ["DPDD"], "dpdd"),
    "Denoise_SIDD": (["SIDD"], ["SIDD"], "sidd"),
    "Desnow_CSD": (["CSD"], ["CSD"], "csd"),
    "LowLight_LOLv1": (["LOL-v1"], ["LOL-v1"], "lol"),
    "LowLight_LOLv2_real": (["LOL-v2-real"], ["LOL-v2-real"], "lol"),
    "LowLight_LOLv2_synthetic": (["LOL-v2-synthetic"], ["LOL-v2-synthetic"], "lol"),
    **{f"Denoise_Gaussian_Gray_{sigma}": (CLEAN_SETS, GREY_SETS, "gaussian") for sigma in (15, 25, 50)},
    **{f"Denoise_Gaussian_Color_{sigma}": (CLEAN_SETS, COLOUR_SETS, "gaussian") for sigma in (15, 25, 50)},
    **dict.fromkeys(ABLATED, (["Rain13K"], ["Rain100L"], "rain")),
}


# The paper's PSNR, then SSIM, MAE and LPIPS where it gives them. Its one LOL-v2 row names no subset.
PUBLISHED = {
    "Derain_Rain13K": {"Test100": (32.02, 0.924), "Rain100L": (39.10, 0.977), "Test1200": (33.29, 0.927)},
    "Deblur_GoPro": {
        "GoPro": (33.34, 0.965),
        "HIDE": (31.29, 0.943),
        "RealBlur-R": (36.26, 0.958),
        "RealBlur-J": (29.03, 0.885),
    },
    "Defocus_DPDD": {
        "DPDD": (26.23, 0.821, 0.037, 0.171),
        "DPDD/indoor": (29.09, 0.885, 0.024, 0.142),
        "DPDD/outdoor": (23.47, 0.754, 0.049, 0.199),
    },
    "Denoise_SIDD": {"SIDD": (40.06,)},
    "Desnow_CSD": {"CSD": (38.55, 0.992)},
    "LowLight_LOLv1": {"LOL-v1": (24.00, 0.861)},
    "LowLight_LOLv2_real": {},
    "LowLight_LOLv2_synthetic": {},
    "Denoise_Gaussian_Gray_15": {"Set12": (33.40,), "BSD68": (31.98,), "Urban100": (33.80,)},
    "Denoise_Gaussian_Gray_25": {"Set12": (31.05,), "BSD68": (29.53,), "Urban100": (31.42,)},
    "Denoise_Gaussian_Gray_50": {"Set12": (27.97,), "BSD68": (26.63,), "Urban100": (28.19,)},
    "Denoise_Gaussian_Color_15": {
        "CBSD68": (34.43,),
        "Kodak24": (35.49,),
        "McMaster": (35.60,),
        "Urban100": (35.13,),
    },
    "Denoise_Gaussian_Color_25": {
        "CBSD68": (31.82,),
        "Kodak24": (33.03,),
        "McMaster": (33.34,),
        "Urban100": (32.95,),
    },
    "Denoise_Gaussian_Color_50": {
        "CBSD68": (28.55,),
        "Kodak24": (30.02,),
        "McMaster": (30.33,),
        "Urban100": (29.96,),
    },
    "Ablation_A_NoDMFEF": {"Rain100L": (38.77, 0.974)},
    "Ablation_B_NoBDCA": {"Rain100L": (39.06, 0.977)},
    "Ablation_C_NoAFNM": {"Rain100L": (38.63, 0.973)},
    "Swap_ECB": {"Rain100L": (38.79,)},
    "Swap_AFLB": {"Rain100L": (39.00,)},
}
BUNDLED = ["Deblur", "Defocus", "Denoise", "Derain", "Desnow", "LowLight"]
FILES = sorted(path.relative_to(OPTIONS).as_posix() for path in OPTIONS.rglob("*.yml"))


def read_recipe(phase, name):
    return read_yaml(OPTIONS / phase / f"{name}.yml")


def list_roots(dataset):
    sections = [dataset, *dataset.get("mix", [])]
    return [
        root
        for section in sections
        for role in ("gt", "lq")
        for root in parse_data_roots(section.get(f"dataroot_{role}"))
    ]


def list_sources(dataset):
    """Each (set, split) that a dataset reads."""
    return list(dict.fromkeys(root.parts[1:3] for root in list_roots(dataset)))


@pytest.mark.parametrize("name", PAPER)
def test_training_follows_the_paper(name):
    options = read_recipe("train", name)
    stages = [(92000, 128, 4), (64000, 160, 2), (48000, 192, 2), (36000, 224, 1), (60000, 256, 1)]
    assert options["train"] == {
        "total_iter": 300_000,
        "progressive": [dict(zip(("iters", "gt_size", "batch_size"), row, strict=True)) for row in stages],
        "optim_g": {"type": "AdamW", "lr": 3e-4, "betas": [0.9, 0.99], "weight_decay": 1e-4},
        "scheduler": {"type": "CosineAnnealingLR", "eta_min": 1e-6},
        "grad_clip": 0.01,
        "pixel_opt": {"type": "L1Loss", "loss_weight": 1, "reduction": "mean"},
    }
    train_set = options["datasets"]["train"]
    assert [train_set[key] for key in ("use_hflip", "use_vflip", "use_rot")] == [True, True, False]
    assert list_sources(train_set) == [(source, "train") for source in PAPER[name][0]]
    assert list_sources(options["datasets"]["val"]) == [(PAPER[name][0][-1], "val")]

    channels = 1 if "Gray" in name else 3
    expected = {"type": "EAFormer", "inp_channels": channels, "out_channels": channels, "dim": 48}
    expected |= {"num_blocks": [4, 6, 6, 8], "num_refinement_blocks": 4, "heads": [1, 2, 4, 8]}
    expected |= {
        "ffn_expansion_factor": 2.66,
        "LayerNorm_type": "BiasFree" if "Denoise" in name else "WithBias",
    }
    assert options["network_g"] == expected | ABLATED.get(name, {})


@pytest.mark.parametrize("name", PAPER)
def test_scoring_follows_the_paper(name):
    options, (_, test_sets, protocol) = read_recipe("test", name), PAPER[name]
    val, datasets = options["val"], list(options["datasets"].values())
    assert options["network_g"] == read_recipe("train", name)["network_g"]
    assert [list_sources(dataset) for dataset in datasets] == [[(source, "test")] for source in test_sets]
    for dataset in datasets:
        assert dataset.get("protocol", val["protocol"]) == (
            "realblur" if "Real" in dataset["name"] else protocol
        )
        assert (
            get_prepare_command(list_roots(dataset)[0])
            == f"eaformer prepare {dataset['name'].lower()} SOURCE"
        )
    for dataset in [*datasets, *read_recipe("train", name)["datasets"].values()]:
        noise = {"type": "gaussian", "sigma": int(name[-2:])} if protocol == "gaussian" else None
        assert dataset.get("degradation") == noise
        assert dataset.get("bit_depth") == (8 if protocol == "dpdd" else None)
    assert not val.get("gt_mean")
    assert val["metrics"] == {
        key: {"type": f"calculate_{key}", "crop_border": 0, "test_y_channel": protocol == "rain"}
        for key in ("psnr", "ssim")
    }
    assert options.get("paper", {}) == get_published_metrics(name)


def get_published_metrics(name):
    metrics = ("psnr", "ssim", "mae", "lpips")
    return {key: dict(zip(metrics, values, strict=False)) for key, values in PUBLISHED[name].items()}


@pytest.mark.parametrize("file", FILES)
def test_every_file_means_the_same_to_plain_yaml(file):
    """A user's own script reads them through BasicSR's parser, to which 3e-4 is text."""
    assert yaml.safe_load((OPTIONS / file).read_text("ascii")) == read_yaml(OPTIONS / file)


def test_each_bundled_model_has_one_recipe():
    assert [file for file in FILES if "train/Bundled_" in file] == [
        f"train/Bundled_{name}.yml" for name in BUNDLED
    ]


@pytest.mark.parametrize("name", BUNDLED)
def test_a_bundled_recipe_trains_the_shipped_architecture_from_random_weights(name):
    options = read_recipe("train", f"Bundled_{name}")
    arguments = {key: value for key, value in options["network_g"].items() if key != "type"}
    assert EAFormer(**arguments).config == load(name.lower()).config
    assert "path" not in options
    assert {split for _, split in list_sources(options["datasets"]["train"])} == {"train"}


def test_the_rain_recipe_excludes_the_sets_that_hold_rain100l_test_scenes():
    names = {name for name, _ in list_sources(read_recipe("train", "Bundled_Derain")["datasets"]["train"])}
    assert names == {"OpenPhotos", "RainTrainL"}


@pytest.mark.parametrize("name", [path.stem for path in sorted(OPTIONS.glob("train/*.yml"))])
def test_every_recipe_trains_and_its_weights_are_scored(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train = read_recipe("train", name)
    network_overrides = [f"network_g:{key}={value}" for key, value in TINY.items()]
    test_name, test_overrides = name, []
    if not (OPTIONS / "test" / f"{name}.yml").exists():
        weights = f"experiments/{train['name']}/models/net_g_latest.pth"
        test_name = "OwnData"
        test_overrides = [f"network_g={json.dumps(train['network_g'])}", f"path:pretrain_network_g={weights}"]
    test = read_recipe("test", test_name)
    datasets = [*train["datasets"].values(), *test["datasets"].values()]
    for root in {root for dataset in datasets for root in list_roots(dataset)}:
        assert not root.is_absolute()
        write_set(root, {"a": cv2.GaussianBlur(make_image(0, 32, 32), (0, 0), 1.5)})
    if start := train.get("path", {}).get("pretrain_network_g"):
        Path(start).parent.mkdir(parents=True, exist_ok=True)
        shape = {key: value for key, value in train["network_g"].items() if key != "type"} | TINY
        network = Restormer(**shape) if "Restormer" in name else EAFormer(**shape)
        torch.save({"params": network.state_dict()}, start)

    train_overrides = [
        "train:total_iter=2",
        "datasets:train:gt_size=16",
        "datasets:train:batch_size_per_gpu=1",
    ]
    train_overrides += ["datasets:train:num_worker_per_gpu=0", "train:compile=false"]
    launcher.train(
        ["-opt", str(OPTIONS / "train" / f"{name}.yml"), "--force_yml", *network_overrides, *train_overrides]
    )
    launcher.test(
        [
            "-opt",
            str(OPTIONS / "test" / f"{test_name}.yml"),
            "--force_yml",
            *test_overrides,
            *network_overrides,
        ]
    )

    scored = json.loads(Path("results", test_name, "summary.json").read_text())["datasets"]
    assert scored.keys() == {dataset["name"] for dataset in test["datasets"].values()}
    for set_name, summary in scored.items():
        assert math.isfinite(summary["mean"]["psnr"])
        assert 0 < summary["mean"]["ssim"] < 1
        assert all(key.split("/")[0] == set_name for key in summary["paper"])
        for metric in summary["paper"].get(set_name, {}):
            assert metric in summary["mean"] or metric.endswith("lpips")
    printed = {
        key: list(row.values()) for summary in scored.values() for key, row in summary["paper"].items()
    }
    assert printed == {key: list(row.values()) for key, row in test.get("paper", {}).items()}
