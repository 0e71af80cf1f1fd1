"""Runs `basicsr train` and `basicsr test` from options in memory, for any registered network."""

import contextlib
import io
from pathlib import Path
from typing import Any

import yaml

from eaformer_arch.training import launcher


def run_basicsr(command: str, options: dict[str, Any], *flags: str) -> None:
    """Quietly, in the current directory, where the run's own log is."""
    file = Path(f"{options['name']}.{command}.yml")
    file.write_text(yaml.safe_dump({"model_type": "EAFormerModel", **options}, sort_keys=False))
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        getattr(launcher, command)(["-opt", str(file), *flags])


def make_dataset_options(directory: str, **keys: Any) -> dict[str, Any]:
    """Options for the LMDBs under datasets/`directory`. With a `degradation`, only the clean one is read."""
    roles = ("gt",) if "degradation" in keys else ("gt", "lq")
    roots = {f"dataroot_{role}": f"datasets/{directory}/{role}.lmdb" for role in roles}
    return {"name": directory.replace("/", "-"), "type": "RestorationDataset", **roots, **keys}


def score_run(name: str, network: dict[str, Any], test_set: dict[str, Any], **validation: Any) -> None:
    """Test the run's last weights."""
    weights = {"pretrain_network_g": f"experiments/{name}/models/net_g_latest.pth"}
    metrics = {metric: {"type": f"calculate_{metric}", "crop_border": 0} for metric in ("psnr", "ssim")}
    options = {"name": name, "datasets": {"test": test_set}, "network_g": network, "path": weights}
    run_basicsr("test", options | {"val": {"metrics": metrics, **validation}})
