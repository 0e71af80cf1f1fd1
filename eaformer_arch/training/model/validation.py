"""Validation and testing: restore a dataset on all ranks, score it, and record the results."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed as dist
from basicsr.utils import get_root_logger
from basicsr.utils.dist_util import get_dist_info
from torch import Tensor
from torch.utils.data import DataLoader
from tqdm import tqdm

from ...errors import InputError
from ...evaluation.fidelity import ScoredPair
from ...evaluation.panels import concatenate_panels
from ...evaluation.protocols import find_protocol, resolve_protocol
from ...evaluation.report import ImageScore, Provenance, SetScores, compute_clean_digest
from ...evaluation.summaries import add_to_summary
from ...files.images import Image, from_float, write_image
from ...files.threads import map_in_threads
from ...inference.options import Augmentations, InferenceOptions
from ...network.backends.workload import expect_calls
from ..workarounds.upstream_data import read_sample_dtype
from .metrics import PROTOCOL_METRICS, compute_metric, denormalize_image

LOGGED_IMAGE_COUNT = 3


class Restoration(NamedTuple):
    """One item of a dataset after the network: float32 H×W×C images, the restored one clipped to [0, 1]."""

    sample_index: int
    name: str
    group: str
    degraded: np.ndarray
    restored: np.ndarray
    clean: np.ndarray | None
    lq_path: str
    bit_depth: int | None  # Of the stored input, if the dataset reports it.


def run_validation(
    restore_batch: Callable[[Tensor], Tensor],
    dataloader: DataLoader,
    opt: dict[str, Any],
    current_iter: int | str,
    tb_logger: Any,
    save_img: bool,
    provenance: Provenance | None = None,
    augmentations: Augmentations = None,
) -> dict[str, float]:
    """Return the mean of every metric. All ranks call this, and all get the same means.

    `restore_batch` is given one image as a 1×C×H×W tensor on the CPU.
    """
    dataset: Any = dataloader.dataset
    set_name, val = dataset.opt["name"], opt.get("val") or {}
    protocol_name = resolve_protocol(dataset.opt.get("protocol"), val.get("protocol"), val.get("gt_mean"))
    protocol = (
        find_protocol(protocol_name).drop_unavailable_metrics(get_root_logger().warning)
        if protocol_name
        else None
    )
    is_main, is_test = get_dist_info()[0] == 0, not opt["is_train"]
    inference_options = InferenceOptions(bool(val.get("ensemble")), val.get("local_window"))
    provenance = provenance or Provenance()
    # Set in the caller's object, so that the log line of the best weights has them too.
    provenance.labels = inference_options.labels
    restore_batch = partial(inference_options.run_network, restore_batch, augmentations=augmentations)

    def score_and_save(item: Restoration) -> tuple[int, ImageScore]:
        if save_img:
            path = _get_image_path(opt, set_name, item.name, current_iter)
            dtype = (
                f"uint{item.bit_depth}" if item.bit_depth else read_sample_dtype(dataset.opt, item.lq_path)
            )
            write_image(path, Image(from_float(item.restored, np.dtype(dtype))))
        if tb_logger and item.sample_index < LOGGED_IMAGE_COUNT * get_dist_info()[1]:
            panels = concatenate_panels(item.degraded, item.restored, item.clean)
            tb_logger.add_image(f"images/{set_name}/{item.name}", panels, current_iter, dataformats="HWC")
        metric_values = _compute_basicsr_scores(item, val.get("metrics") or {})
        if protocol and item.clean is not None:
            scores = protocol.score_pair(ScoredPair(item.restored, item.clean), bool(val.get("gt_mean")))
            metric_values |= {
                f"{protocol_name}_{metric_name}": value for metric_name, value in scores.items()
            }
        digest = compute_clean_digest(item.clean) if is_test and item.clean is not None else ""
        return item.sample_index, ImageScore(item.name, item.group, metric_values, digest)

    # Threads score and save while the network works on the next image.
    restorations = _restore_shard(restore_batch, dataset, is_test, is_main and val.get("pbar", is_test))
    images = _gather_scores(list(map_in_threads(score_and_save, restorations)))
    report = SetScores(protocol_name, images, provenance)
    means = report.compute_means()
    if is_main and means:
        paper = _get_paper_metrics(opt, set_name, protocol_name)
        get_root_logger().info(f"Validation {set_name}\n{report.format_table(set_name, paper)}\n")
        if is_test:
            add_to_summary(Path(opt["path"]["results_root"]), set_name, report, paper)
        if tb_logger:
            for metric_name, mean in means.items():
                tb_logger.add_scalar(f"metrics/{set_name}/{metric_name}", mean, current_iter)
    return means


def _restore_shard(
    restore_batch: Callable[[Tensor], Tensor], dataset: Any, is_test: bool, show_progress: bool
) -> Iterator[Restoration]:
    """This rank's images. The loader is bypassed because iterating it draws from torch's generator."""
    rank, world_size = get_dist_info()
    sample_indices = range(rank, len(dataset), world_size)
    bar = tqdm(sample_indices, unit="image", leave=False, disable=None if show_progress else True)
    for done_count, sample_index in enumerate(bar):
        item = dataset[sample_index]
        name = item.get("name") or _get_name_from_path(
            PurePath(item["lq_path"]), dataset.opt.get("dataroot_lq") or ""
        )
        error_context = f"{dataset.opt['name']}, image {name}"
        with torch.no_grad(), expect_calls(len(sample_indices) - done_count):
            restored = _convert_to_array(restore_batch(item["lq"][None])[0], dataset.opt)
        clean = _convert_to_array(item["gt"], dataset.opt) if "gt" in item else None
        if clean is not None and clean.shape != restored.shape:
            raise InputError(
                f"{error_context}: the network gives H×W×C {restored.shape}, but gt is {clean.shape}"
            )
        if not np.isfinite(restored).all():
            if is_test:
                raise InputError(f"{error_context}: the network's output is not finite")
            get_root_logger().warning(
                f"{error_context}: the network's output is not finite, and is scored as black"
            )
            restored = np.zeros_like(restored)
        yield Restoration(
            sample_index,
            name,
            item.get("group", ""),
            _convert_to_array(item["lq"], dataset.opt),
            restored.clip(0, 1),
            clean,
            str(item.get("lq_path", "")),
            item.get("bit_depth"),
        )


def _get_name_from_path(path: PurePath, root: str) -> str:
    """With its subdirectory, or `a/1.png` and `b/1.png` would be saved over each other."""
    return (
        (path.relative_to(root).with_name(path.stem).as_posix())
        if root and path.is_relative_to(root)
        else path.stem
    )


def _convert_to_array(image: Tensor, dataset_opt: dict[str, Any]) -> np.ndarray:
    return (
        denormalize_image(image, dataset_opt).to("cpu", torch.float32).permute(1, 2, 0).contiguous().numpy()
    )


def _compute_basicsr_scores(item: Restoration, metrics: dict[str, dict[str, Any]]) -> dict[str, float]:
    """The metrics under `val.metrics`. They get BasicSR's 8-bit BGR; protocol metrics get it unrounded."""
    images = {"img": item.restored} if item.clean is None else {"img": item.restored, "img2": item.clean}
    scores = {}
    for name, options in metrics.items():
        is_protocol_metric = options["type"] in PROTOCOL_METRICS
        if item.clean is None and (
            is_protocol_metric or options["type"] in ("calculate_psnr", "calculate_ssim")
        ):
            continue
        data = {
            key: _convert_to_basicsr_image(image, rounded=not is_protocol_metric)
            for key, image in images.items()
        }
        scores[name] = float(compute_metric(data, options))
    return scores


def _convert_to_basicsr_image(image: np.ndarray, rounded: bool) -> np.ndarray:
    bgr = image[..., 0] if image.shape[2] == 1 else image[..., ::-1]
    return np.ascontiguousarray(from_float(bgr, np.uint8) if rounded else bgr * 255)


def _get_image_path(opt: dict[str, Any], set_name: str, name: str, current_iter: int | str) -> Path:
    """BasicSR's file names, in a directory for each dataset. A name never escapes that directory."""
    stem = PurePath(
        *(segment for segment in PurePath(name).parts if segment not in ("..", PurePath(name).anchor))
    )
    directory = Path(opt["path"]["visualization"], set_name)
    if opt["is_train"]:
        return directory / stem / f"{stem.name}_{current_iter}.png"
    return directory / f"{stem}_{opt['val'].get('suffix') or opt['name']}.png"


def _gather_scores(shard: list[tuple[int, ImageScore]]) -> list[ImageScore]:
    shards = [shard] * get_dist_info()[1]
    if len(shards) > 1:
        dist.all_gather_object(shards, shard)
    scores_by_index = dict(entry for shard in shards for entry in shard)
    return [scores_by_index[sample_index] for sample_index in sorted(scores_by_index)]


def _get_paper_metrics(
    opt: dict[str, Any], set_name: str, protocol: str | None
) -> dict[str, dict[str, float]]:
    """The option file's published metrics for a set and its groups, named as the protocol's are."""
    prefix = f"{protocol}_" if protocol else ""
    return {
        name: {prefix + metric_name: value for metric_name, value in metric_values.items()}
        for name, metric_values in (opt.get("paper") or {}).items()
        if name == set_name or name.startswith(f"{set_name}/")
    }
