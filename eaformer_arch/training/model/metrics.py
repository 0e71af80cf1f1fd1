"""Calls BasicSR's metrics, and adds every protocol's to them as `calculate_<protocol>_<metric>`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from basicsr import metrics
from torch import Tensor

from ...evaluation.fidelity import ScoredPair
from ...evaluation.matching import match_brightness
from ...evaluation.protocols import PROTOCOLS

NIQE_BLOCK_SIZE = 96


def compute_metric(images: dict[str, Any], options: dict[str, Any]) -> float:
    """BasicSR's `calculate_metric`. NIQE is NaN without two non-flat blocks, where upstream raises."""
    if options["type"] != "calculate_niqe":
        return metrics.calculate_metric(images, options)
    border = 2 * (options.get("crop_border") or 0)
    if math.prod(max(size - border, 0) // NIQE_BLOCK_SIZE for size in images["img"].shape[:2]) < 2:
        return math.nan
    try:
        return metrics.calculate_metric(images, options)
    except np.linalg.LinAlgError:
        return math.nan


def denormalize_image(image: Tensor, dataset_opt: dict[str, Any]) -> Tensor:
    """Undo a dataset's `mean` and `std` on a C×H×W or N×C×H×W image."""
    mean, std = dataset_opt.get("mean"), dataset_opt.get("std")
    if mean is None or std is None:
        return image
    image = image.float()
    return image * image.new_tensor(std).view(-1, 1, 1) + image.new_tensor(mean).view(-1, 1, 1)


def _create_metric(protocol_name: str, metric_name: str) -> Callable[..., float]:
    protocol = PROTOCOLS[protocol_name]

    def calculate_metric(
        img: np.ndarray, img2: np.ndarray, crop_border: int = 0, gt_mean: bool = False, **_: object
    ) -> float:
        """Score a restored image against a clean one, both H×W or H×W×C, BGR, in [0, 255]."""
        interior = slice(crop_border, -crop_border or None)
        pair = ScoredPair(img, img2).map_images(
            lambda bgr: np.atleast_3d(bgr)[interior, interior, ::-1].astype(np.float32) / 255
        )
        return protocol.metrics[metric_name](protocol.prepare(match_brightness(pair) if gt_mean else pair))

    calculate_metric.__name__ = f"calculate_{protocol_name}_{metric_name}"  # The registry's key.
    return calculate_metric


PROTOCOL_METRICS = {
    metric.__name__: metric
    for metric in (
        _create_metric(name, metric_name)
        for name, protocol in PROTOCOLS.items()
        for metric_name in protocol.metrics
    )
}
