"""LPIPS, from the optional `lpips` package. Scoring never downloads its backbone: `eaformer-setup` does."""

import functools
import importlib.util
import math
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import InputError
from .fidelity import ScoredPair

if TYPE_CHECKING:
    from torch import nn

BACKBONE_FILE = "alexnet-owt-7be5be79.pth"
MIN_IMAGE_SIZE = 31  # AlexNet's pooling leaves nothing of a smaller image.


def load_lpips_network() -> "nn.Module":
    """The AlexNet LPIPS network; InputError if the package or the backbone's weights are missing."""
    if importlib.util.find_spec("lpips") is None:
        raise InputError("LPIPS needs the lpips package: run `eaformer-setup lpips`")
    import torch

    backbone = Path(torch.hub.get_dir(), "checkpoints", BACKBONE_FILE)
    if not backbone.is_file():
        raise InputError(f"LPIPS needs AlexNet's weights at {backbone}: run `eaformer-setup lpips`")
    return _build_network(backbone)


@functools.cache
def _build_network(_backbone: Path) -> "nn.Module":
    import lpips
    import torch

    # Building it draws initial weights, which must not move a training run's random state.
    with torch.random.fork_rng(devices=[]), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # lpips passes torchvision a deprecated argument.
        return lpips.LPIPS(net="alex", verbose=False).to("cuda" if torch.cuda.is_available() else "cpu")


def compute_lpips(pair: ScoredPair) -> float:
    network = load_lpips_network()
    if min(pair.clean.shape[:2]) < MIN_IMAGE_SIZE:
        return math.nan
    import torch

    device = next(network.parameters()).device
    images = (torch.tensor(image, device=device).permute(2, 0, 1).expand(1, 3, -1, -1) for image in pair[:2])
    with torch.no_grad():
        return float(network(*images, normalize=True))
