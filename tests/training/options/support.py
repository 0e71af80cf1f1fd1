"""Small datasets and a valid option file, written with OpenCV and LMDB alone."""

from copy import deepcopy
from pathlib import Path

import cv2
import lmdb
import numpy as np
import pytest
import yaml

from datasets_prep.catalogue import get_prepare_command
from eaformer_arch.errors import InputError
from eaformer_arch.training.options.loading import load_options
from tests.helpers import TINY

PAIRS = {"type": "RestorationDataset", "dataroot_lq": "lq", "dataroot_gt": "gt"}
TRAIN = {
    "name": "run",
    "model_type": "EAFormerModel",
    "datasets": {"train": {"name": "pairs", **PAIRS}, "val": {"name": "held", **PAIRS}},
    "network_g": {"type": "EAFormer", **TINY},
    "train": {
        "total_iter": 100,
        "progressive": [
            {"iters": 50, "gt_size": 8, "batch_size": 2},
            {"iters": 30, "gt_size": 16, "batch_size": 1},
            {"iters": 20, "gt_size": 24, "batch_size": 1},
        ],
        "optim_g": {"type": "AdamW", "lr": 0.0003},
        "scheduler": {"type": "CosineAnnealingLR", "eta_min": 1e-6},
        "pixel_opt": {"type": "L1Loss"},
    },
    "val": {"metrics": {"psnr": {"type": "calculate_psnr", "crop_border": 0}}},
}
TEST = {
    "name": "run",
    "model_type": "EAFormerModel",
    "datasets": {"test": {"name": "pairs", **PAIRS}},
    "network_g": TRAIN["network_g"],
    "path": {"pretrain_network_g": "weights.pth"},
}


def make_image(seed, height=24, width=32, channels=3, dtype=np.uint8):
    """Random pixels in OpenCV's channel order."""
    return np.random.default_rng(seed).integers(
        np.iinfo(dtype).max + 1, size=(height, width, channels), dtype=dtype
    )


def write_set(root, images):
    """A directory of PNG files, or an LMDB in BasicSR's format if the path ends in .lmdb."""
    root = Path(root)
    root.mkdir(parents=True, exist_ok=True)
    encoded = {name: cv2.imencode(".png", image)[1].tobytes() for name, image in images.items()}
    if root.suffix == ".lmdb":
        with lmdb.open(str(root), map_size=1 << 24) as database, database.begin(write=True) as transaction:
            for name, data in encoded.items():
                transaction.put(name.encode(), data)
        lines = [f"{name}.png ({','.join(map(str, image.shape))}) 1\n" for name, image in images.items()]
        (root / "meta_info.txt").write_text("".join(lines))
    else:
        for name, data in encoded.items():
            (root / f"{name}.png").write_bytes(data)
    return str(root)


def load_test_options(*overrides, options=TRAIN, is_train=True):
    text = options if isinstance(options, str) else yaml.safe_dump(deepcopy(options), sort_keys=False)
    Path("options.yml").write_text(text)
    return load_options("options.yml", list(overrides), is_train, get_prepare_command).to_dict()


def get_error_message(*overrides, **arguments):
    with pytest.raises(InputError) as raised:
        load_test_options(*overrides, **arguments)
    return str(raised.value)
