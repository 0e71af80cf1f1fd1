"""Records what DMFEF and AFNM do to one image."""

from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..data.patches import compute_center_window
from ..errors import InputError
from ..files.images import to_gray
from ..inference.arrays import to_network_inputs
from ..network import AFNM, DMFEF, EAFormer, single_pass
from ..network.model import SIZE_MULTIPLE, combine_stencils, compute_axis_mask

MAX_IMAGE_SIZE = 512
MIN_IMAGE_SIZE = 32


@dataclass(frozen=True)
class Bands:
    """An AFNM's mask (zero frequency in the middle), and its bands along the features' principal axis."""

    cutoffs: tuple[float, float]
    mask: np.ndarray
    low: np.ndarray
    high: np.ndarray


@dataclass
class RecordedFeatures:
    """Dictionaries are keyed by level, 0 being the finest, and lack the levels without such a module."""

    degraded: np.ndarray
    restored: np.ndarray = field(init=False)
    operator_terms: np.ndarray | None = None
    """9×H×W: each operator's term in the first DMFEF, for the channel where it is strongest."""
    edge_responses: dict[int, np.ndarray] = field(default_factory=dict)
    """The sum of the operators' terms in the level's first DMFEF, as root mean square over channels."""
    operator_use: dict[int, np.ndarray] = field(default_factory=dict)
    """Each operator's mean |α| over the level's channels and blocks."""
    bands: dict[int, Bands] = field(default_factory=dict)


@torch.no_grad()
def record_features(net: EAFormer, pixels: np.ndarray) -> RecordedFeatures:
    """Run a network on the central square of an H×W×C image. Downscaling would change the degradation."""
    height, width = pixels.shape[:2]
    size = min(height, width, MAX_IMAGE_SIZE) // SIZE_MULTIPLE * SIZE_MULTIPLE
    if size < MIN_IMAGE_SIZE:
        raise InputError(
            f"the feature plot needs an image of at least {MIN_IMAGE_SIZE}×{MIN_IMAGE_SIZE} pixels, got "
            f"{width}×{height}"
        )
    square = pixels[compute_center_window(pixels, size)]
    (image,) = to_network_inputs(net, to_gray(square) if net.config["inp_channels"] == 1 else square)
    recorded = RecordedFeatures(_to_display_image(image))

    def record_edge_filter(level: int, edge_filter: DMFEF, inputs: tuple[Tensor]) -> None:
        total, strongest = torch.zeros_like(inputs[0][0]), []
        for alpha, stencil in zip(edge_filter.alpha, edge_filter.stencils, strict=True):
            kernel = combine_stencils(alpha[None], stencil[None, None])
            term = F.conv2d(inputs[0][0], kernel, padding=1, groups=len(alpha))
            total += term
            strongest.append(term[term.square().sum((1, 2)).argmax()].clone())
        recorded.edge_responses[level] = total.square().mean(0).sqrt().numpy()
        if recorded.operator_terms is None:
            recorded.operator_terms = torch.stack(strongest).numpy()

    def record_navigator(level: int, navigator: AFNM, inputs: tuple[Tensor, Tensor]) -> None:
        recorded.bands[level] = _compute_bands(navigator, *inputs)

    with ExitStack() as hooks, single_pass():
        for level, filters in enumerate(_list_filters_by_level(net)):
            if filters:
                hooks.enter_context(filters[0].register_forward_pre_hook(partial(record_edge_filter, level)))
                recorded.operator_use[level] = torch.cat([f.alpha for f in filters], 1).abs().mean(1).numpy()
        for level, navigator in enumerate(net.navigators, start=1):
            if type(navigator) is AFNM:
                hooks.enter_context(navigator.register_forward_pre_hook(partial(record_navigator, level)))
        recorded.restored = _to_display_image(net(image))
    return recorded


def _list_filters_by_level(net: EAFormer) -> list[list[DMFEF]]:
    levels: list[list[nn.Module]] = [[*pair] for pair in zip(net.encoders, net.decoders, strict=True)]
    levels[0].append(net.refinement)
    levels.append([net.bottleneck])
    return [[m for stage in stages for m in stage.modules() if type(m) is DMFEF] for stages in levels]


def _compute_bands(navigator: AFNM, features: Tensor, image: Tensor) -> Bands:
    cutoffs = navigator.compute_cutoffs(features.mean((2, 3)))
    # The mask is a function of frequency alone, so it is drawn finer than the features sample it.
    vertical, horizontal = compute_axis_mask(cutoffs[0], 255).roll(127, dims=1)
    samples = features[0].flatten(1)
    axis = torch.linalg.eigh(samples.cov()).eigenvectors[:, -1]
    brightness = image[0].mean(0).flatten()
    if axis @ samples @ (brightness - brightness.mean()) < 0:
        axis = -axis
    low, high = (torch.einsum("c,chw->hw", axis, band[0]).numpy() for band in navigator.split_bands(features))
    return Bands(tuple(cutoffs[0].tolist()), vertical.outer(horizontal).numpy(), low, high)


def _to_display_image(image: Tensor) -> np.ndarray:
    if not image.isfinite().all():
        raise InputError("the network's output is not finite")
    return image[0].expand(3, -1, -1).permute(1, 2, 0).clamp(0, 1).numpy()
