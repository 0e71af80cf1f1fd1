"""A directory with images and option files, and ways to run the real command there."""

import re
from copy import deepcopy

import cv2
import lmdb
import numpy as np
import torch
import yaml
from torch import nn

import eaformer_arch.training  # noqa: F401  (BasicSR does not import without it)

# isort: split
from basicsr.utils.registry import ARCH_REGISTRY

from eaformer_arch.cli.basicsr import main
from tests.helpers import TINY

EAFORMER = {"type": "EAFormer", **TINY}


@ARCH_REGISTRY.register()
class RecordingNet(nn.Module):
    """Far quicker than any EAFormer. It keeps its training batches, and calls `output_hook` on its output."""

    batches = None
    output_hook = None

    def __init__(self, noisy=False):
        super().__init__()
        middle = [nn.BatchNorm2d(4), nn.Dropout(0.2)] if noisy else []
        self.body = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), *middle, nn.Tanh(), nn.Conv2d(4, 3, 1))

    def forward(self, x):
        if self.training:
            RecordingNet.batches.append(x.clone())
        output = x + self.body(x)
        return RecordingNet.output_hook(self, output) if RecordingNet.output_hook else output


def apply_at_calls(calls, action):
    """Apply `action` to the network's output at these training calls, counted from 1."""
    RecordingNet.output_hook = lambda net, out: (
        action(out) if net.training and len(net.batches) in calls else out
    )


def make_pair_options(name, root="", **more):
    roots = {"dataroot_gt": f"{root}gt", "dataroot_lq": f"{root}lq"}
    return {"name": name, "type": "PairedImageDataset", "io_backend": {"type": "disk"}, **roots, **more}


TRAIN = {
    "name": "run",
    "model_type": "EAFormerModel",
    "scale": 1,
    "num_gpu": 0,
    "manual_seed": 3,
    "datasets": {
        "train": make_pair_options(
            "train", gt_size=8, batch_size_per_gpu=2, num_worker_per_gpu=0, use_hflip=True, use_rot=True
        ),
        "val": make_pair_options("val"),
    },
    "network_g": {"type": "RecordingNet"},
    "path": {"resume_state": None},
    "train": {
        "total_iter": 12,
        "ema_decay": 0.9,
        "optim_g": {"type": "Adam", "lr": 0.01},
        "scheduler": {"type": "MultiStepLR", "milestones": [6, 10], "gamma": 0.5},
        "pixel_opt": {"type": "L1Loss"},
    },
    "val": {
        "val_freq": 4,
        "save_img": False,
        "metrics": {"psnr": {"type": "calculate_psnr", "crop_border": 0}},
    },
    "logger": {"print_freq": 4, "save_checkpoint_freq": 4, "use_tb_logger": False},
}


class Workspace:
    def __init__(self, root):
        self.root = root
        self.options = deepcopy(TRAIN)
        rng = np.random.default_rng(0)
        for role in ("gt", "lq"):
            (root / role).mkdir()
        for number in range(8):
            clean = cv2.resize(rng.integers(256, size=(5, 6, 3), dtype=np.uint8), (24, 20))
            cv2.imwrite(str(root / "gt" / f"{number}.png"), clean)
            cv2.imwrite(
                str(root / "lq" / f"{number}.png"),
                clean // 2 + rng.integers(20, size=clean.shape, dtype=np.uint8),
            )

    def create_held_out_set(self):
        """Validate on other images than those trained on."""
        for role in ("gt", "lq"):
            (self.root / f"held_{role}").mkdir()
            for file in (self.root / role).iterdir():
                cv2.imwrite(str(self.root / f"held_{role}" / file.name), 255 - cv2.imread(str(file)))
        self.options["datasets"]["val"] = make_pair_options("val", "held_")

    def write_options(self, options=None):
        (self.root / "options.yml").write_text(yaml.safe_dump(options or self.options, sort_keys=False))

    def train(self, *words):
        """Words are flags or overrides. Returns the batches that the network was trained on."""
        self.write_options()
        RecordingNet.batches = []
        flags = [word for word in words if word.startswith("-")]
        overrides = [token for word in words if word not in flags for token in ("--force_yml", word)]
        main(["train", "-opt", "options.yml", *flags, *overrides])
        return RecordingNet.batches

    def test(self, weights, *flags):
        shared = {key: self.options[key] for key in ("model_type", "scale", "num_gpu", "network_g")}
        val = {"metrics": self.options["val"]["metrics"]}
        path = {"pretrain_network_g": str(weights)}
        self.write_options(
            {
                "name": "test",
                **shared,
                "datasets": {"test": make_pair_options("val")},
                "path": path,
                "val": val,
            }
        )
        main(["test", "-opt", "options.yml", *flags])
        return max((self.root / "results" / "test").glob("*.log")).read_text()

    def get_path(self, relative, name="run"):
        return self.root / "experiments" / name / relative

    def load_weights(self, which="latest", name="run"):
        return torch.load(self.get_path(f"models/net_g_{which}.pth", name), weights_only=True)

    def load_state(self, iteration, name="run"):
        return torch.load(self.get_path(f"training_states/{iteration}.state", name), weights_only=True)

    def list_saved(self, name="run"):
        return sorted(int(path.stem) for path in self.get_path("training_states", name).glob("[0-9]*.state"))

    def read_log(self, name="run"):
        return max(self.get_path("", name).glob("*.log")).read_text()

    def read_rates(self, name="run"):
        return {
            int(step): float(lr) for step, lr in re.findall(r"iter (\d+)/.* lr (\S+)", self.read_log(name))
        }

    def as_lmdb(self, role):
        """The directory's files as they are, in BasicSR's format."""
        files, path = sorted((self.root / role).iterdir()), self.root / f"{role}.lmdb"
        with lmdb.open(str(path)) as database, database.begin(write=True) as transaction:
            for file in files:
                transaction.put(file.stem.encode(), file.read_bytes())
        (path / "meta_info.txt").write_text("".join(f"{file.stem}.png (20,24,3) 1\n" for file in files))
        return str(path)


def assert_same_weights(first, second, tolerance=0.0):
    for key in ("params", "params_ema"):
        torch.testing.assert_close(first[key], second[key], rtol=0, atol=tolerance)


def truncate_file(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
