"""Converts an option file for Restormer's fork of BasicSR to one for this package."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from ...errors import InputError
from ...files.option_files import get_section, read_document
from .keys import validate_options
from .messages import add_error_context, prefix_errors
from .registries import DATASET, MODEL

DATASETS = ("Dataset_PairedImage", "Dataset_GaussianDenoising")
GRADIENT_NORM = 0.01  # Fixed in Restormer's model class.
UNUSED_KEYS = (
    "io_backend",
    "use_shuffle",
    "dataset_enlarge_ratio",
    "prefetch_mode",
    "num_prefetch_queue",
    "window_size",
    "rgb2bgr",
    "max_minibatch",
)
Keys = dict[str, Any]


def convert_options(path: Path) -> tuple[str, list[str]]:
    """Return the new file's text and a line for each change. `network_g` is not changed.

    Raises InputError if the file is not Restormer's, or requires an unsupported feature.
    """
    options, anchor_keys = read_document(path)
    if options.get("model_type") != "ImageCleanModel":
        raise InputError(
            f"{path}: is not one of Restormer's option files, whose model_type is ImageCleanModel"
        )
    with add_error_context(path):
        try:
            changes = list(_convert_sections(options))
        except KeyError as error:
            raise InputError(f"{error.args[0]}: missing") from None
        validate_options(options, anchor_keys)
    comments = "\n".join([f"Converted from {path.name}:", *changes]).splitlines()
    header = "".join(f"# {''.join(filter(str.isprintable, line))}\n" for line in comments)
    return header + yaml.safe_dump(options, sort_keys=False, default_flow_style=None, width=110), changes


def _convert_sections(options: Keys) -> Iterator[str]:
    yield _replace_keys(options, ["model_type"], model_type=MODEL)
    if isinstance(gpu_count := options.get("num_gpu"), int) and gpu_count > 1:
        yield (
            f"{_replace_keys(options, ['num_gpu'], num_gpu='auto')}. Batch sizes are for each of {gpu_count} "
            "GPUs: "
            f"use torchrun --nproc_per_node {gpu_count}, or on one add --force_yml "
            f"train:accumulate={gpu_count}"
        )
    datasets, train, val = (get_section(options, key, "the file") for key in ("datasets", "train", "val"))
    for key in datasets:
        dataset = get_section(datasets, key, "datasets")
        if dataset.get("type") == "Dataset_DefocusDeblur_DualPixel_16bit":
            raise InputError(f"datasets:{key}:type: this package lacks a dataset class for dual-pixel pairs")
        if dataset.get("type") in DATASETS:
            yield from prefix_errors(f"datasets:{key}", _convert_dataset(dataset))
        if "iters" in dataset:
            train["progressive"] = _convert_stages(dataset, train["total_iter"])
            old = "iters, gt_sizes, mini_batch_sizes, gt_size, batch_size_per_gpu"
            yield f"datasets:{key}:{old} -> train:progressive"
    yield from prefix_errors("train", _convert_training(train))
    yield from prefix_errors("val", _remove_unused_keys(val))
    if "use_image" in val:
        rounding = (
            "" if val["use_image"] else ". Validation now rounds to 8 bits, which moves scores a little"
        )
        yield f"val:{_replace_keys(val, ['use_image'])}{rounding}"


def _convert_dataset(dataset: Keys) -> Iterator[str]:
    if dataset["type"] == "Dataset_GaussianDenoising":
        if dataset.get("sigma_type") == "choice":
            raise InputError("sigma_type: this package lacks 'choice'; give each level an entry of a mix")
        noise = {
            "type": "gaussian",
            "sigma": dataset["sigma_range" if "sigma_type" in dataset else "sigma_test"],
        }
        yield _replace_keys(
            dataset, ["sigma_type", "sigma_range", "sigma_test", "dataroot_lq"], degradation=noise
        )
        yield _replace_keys(dataset, ["in_ch"], color="gray" if dataset["in_ch"] == 1 else "rgb")
    yield _replace_keys(dataset, ["type"], type=DATASET)
    if (flips := dataset.get("geometric_augs")) is not None:
        yield _replace_keys(dataset, ["geometric_augs"], use_hflip=flips, use_rot=flips)
    if dataset.get("filename_tmpl") == "{}":
        yield _replace_keys(dataset, ["filename_tmpl"])
    yield from _remove_unused_keys(dataset)


def _convert_stages(dataset: Keys, total: Any) -> list[Keys]:
    """Restormer cuts each stage's batch from the loader's, and stays in the last stage until the end."""
    columns = [dataset.pop(key) for key in ("iters", "gt_sizes", "mini_batch_sizes")]
    largest_size, largest_batch = dataset.pop("gt_size"), dataset.pop("batch_size_per_gpu")
    stages, remaining = [], total
    try:
        for iters, size, batch in zip(*columns, strict=True):
            if (length := min(iters, remaining)) > 0:
                sizes = {"gt_size": min(size, largest_size), "batch_size": min(batch, largest_batch)}
                stages.append({"iters": length, **sizes})
                remaining -= length
        stages[-1]["iters"] += remaining
    except (TypeError, ValueError, IndexError):
        raise InputError(
            "iters, gt_sizes and mini_batch_sizes should be equally long lists of numbers, and total_iter, "
            "gt_size and batch_size_per_gpu numbers"
        ) from None
    return stages


def _convert_training(train: Keys) -> Iterator[str]:
    if "use_grad_clip" in train:
        yield _replace_keys(
            train, ["use_grad_clip"], grad_clip=GRADIENT_NORM if train["use_grad_clip"] else 0
        )
    if "mixing_augs" in train:
        mixup = get_section(train, "mixing_augs", "train").get("mixup")
        warning = ". This package lacks mixup, so the run differs from Restormer's" if mixup else ""
        yield _replace_keys(train, ["mixing_augs"]) + warning
    if get_section(train, "scheduler", "train").get("type") == "CosineAnnealingRestartCyclicLR":
        yield _replace_keys(train, ["scheduler"], scheduler=_convert_scheduler(train))


def _convert_scheduler(train: Keys) -> Keys:
    """Restormer's first period decays from the rate to that same rate, which is a constant phase."""
    total, rate = train["total_iter"], get_section(train, "optim_g", "train")["lr"]
    match [train["scheduler"].get(key) for key in ("periods", "restart_weights", "eta_mins")]:
        case [[period], [1] | None, [floor]] if period == total:
            return {"type": "CosineAnnealingLR", "eta_min": floor}
        case [[int(held), int(rest)], [1, 1], [first, floor]] if first == rate and held + rest == total > 0:
            return {"type": "CosineAnnealingLR", "eta_min": floor, "hold": round(held / total, 9)}
    raise InputError(
        "train:scheduler: this package lacks restarts with a floor for each period. It has one cosine that "
        "ends at train:total_iter, which may follow a constant rate"
    )


def _remove_unused_keys(keys: Keys) -> Iterator[str]:
    if any(key in keys for key in UNUSED_KEYS):
        yield _replace_keys(keys, list(UNUSED_KEYS))


def _replace_keys(keys: Keys, old: list[str], **new: Any) -> str:
    """Replace the keys in `old` with those in `new`, and return a description of the change."""
    old_names = ", ".join(key for key in old if key in keys)
    is_new_value = old == list(new) and isinstance(keys[old_names], str | int)
    changed = is_new_value and f"{old_names}: {keys[old_names]} -> {new[old_names]}"
    for key in set(old) - new.keys():
        keys.pop(key, None)
    keys |= new
    new_text = yaml.safe_dump(new, sort_keys=False, default_flow_style=True, width=1000).strip()[1:-1]
    return changed or f"{old_names} -> {new_text or 'removed'}"
