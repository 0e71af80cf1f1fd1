"""How each benchmark's published tables were scored."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from ..errors import InputError
from .fidelity import (
    ScoredPair,
    compute_mae,
    compute_pooled_ssim,
    compute_psnr,
    compute_uniform_ssim,
    compute_volume_ssim,
    compute_wang_ssim,
)
from .matching import align_pair, match_brightness
from .perceptual import compute_lpips, load_lpips_network

GT_MEAN_LABEL = "_gt_mean"
NIQE = "niqe"  # The protocol name in scores without clean images.


def _keep_values(pair: ScoredPair) -> ScoredPair:
    return pair


def _round_to_8_bits(pair: ScoredPair) -> ScoredPair:
    return pair.map_images(lambda image: np.rint(image * 255) / 255)


def compute_rounded_luma(image: np.ndarray) -> np.ndarray:
    """MATLAB's `rgb2ycbcr` on 8-bit data, in integers so that halves round up. Grey is only rounded."""
    levels = np.rint(image * 255).astype(np.int32)
    if image.shape[2] == 3:
        red, green, blue = np.split(levels, 3, axis=2)
        levels = 16 + (65_481 * red + 128_553 * green + 24_966 * blue + 127_500) // 255_000
    return levels.astype(np.float32) / 255


def _to_rounded_luma(pair: ScoredPair) -> ScoredPair:
    return pair.map_images(compute_rounded_luma)


@dataclass(frozen=True)
class Protocol:
    description: str
    prepare: Callable[[ScoredPair], ScoredPair]
    metrics: Mapping[str, Callable[[ScoredPair], float]]
    reads_high_byte: bool = False  # Of 16-bit files, as OpenCV's default read does.

    def score_pair(self, pair: ScoredPair, gt_mean: bool = False) -> dict[str, float]:
        """Return every metric of one pair.

        `gt_mean` adds the metrics after brightness matching, with a suffix.
        """
        preprocessed = self.prepare(pair)
        scores = {name: metric(preprocessed) for name, metric in self.metrics.items()}
        if gt_mean:
            scores |= {
                name + GT_MEAN_LABEL: value for name, value in self.score_pair(match_brightness(pair)).items()
            }
        return scores

    def drop_unavailable_metrics(self, warn: Callable[[str], object]) -> "Protocol":
        """Return this protocol, without LPIPS if that is not installed."""
        if "lpips" in self.metrics:
            try:
                load_lpips_network()
            except InputError as error:
                warn(f"LPIPS is excluded. {error}")
                return replace(self, metrics={name: f for name, f in self.metrics.items() if name != "lpips"})
        return self


PROTOCOLS = {
    "rgb": Protocol(
        "8-bit RGB or grey, Wang SSIM", _round_to_8_bits, {"psnr": compute_psnr, "ssim": compute_wang_ssim}
    ),
    "rain": Protocol(
        "8-bit rounded Y, Wang SSIM", _to_rounded_luma, {"psnr": compute_psnr, "ssim": compute_wang_ssim}
    ),
    "gopro": Protocol(
        "8-bit RGB, MATLAB's 3-D SSIM", _round_to_8_bits, {"psnr": compute_psnr, "ssim": compute_volume_ssim}
    ),
    "realblur": Protocol(
        "8-bit RGB, aligned and masked, Wang SSIM",
        lambda pair: align_pair(_round_to_8_bits(pair)),
        {
            "psnr": compute_psnr,
            "ssim": compute_wang_ssim,
            "aligned": lambda pair: float(pair.mask is not None),
        },
    ),
    "dpdd": Protocol(
        "unrounded RGB, scikit-image's 7×7 SSIM, AlexNet LPIPS",
        _keep_values,
        {"psnr": compute_psnr, "ssim": compute_uniform_ssim, "mae": compute_mae, "lpips": compute_lpips},
        reads_high_byte=True,
    ),
    "gaussian": Protocol(
        "8-bit RGB or grey, Wang SSIM", _round_to_8_bits, {"psnr": compute_psnr, "ssim": compute_wang_ssim}
    ),
    "sidd": Protocol(
        "unrounded RGB blocks, MATLAB's 3-D SSIM",
        _keep_values,
        {"psnr": compute_psnr, "ssim": compute_volume_ssim},
    ),
    "csd": Protocol(
        "unrounded RGB, pooled SSIM and Wang SSIM",
        _keep_values,
        {"psnr": compute_psnr, "ssim": compute_pooled_ssim, "ssim_wang": compute_wang_ssim},
    ),
    "lol": Protocol(
        "unrounded RGB for PSNR, 8-bit for Wang SSIM",
        _keep_values,
        {"psnr": compute_psnr, "ssim": lambda pair: compute_wang_ssim(_round_to_8_bits(pair))},
    ),
}


def find_protocol(name: str) -> Protocol:
    if name not in PROTOCOLS:
        raise InputError(f"unknown protocol {name!r}; choose from {', '.join(PROTOCOLS)}")
    return PROTOCOLS[name]


def describe_protocol(name: str) -> str:
    if name == NIQE:
        return "NIQE on 8-bit Y, without clean images; lower is better"
    return PROTOCOLS[name].description if name in PROTOCOLS else "unknown to this release"


def resolve_protocol(
    dataset_protocol: str | None, val_protocol: str | None, gt_mean: bool | None
) -> str | None:
    """The dataset's protocol overrides that of `val`. `gt_mean` alone implies `rgb`."""
    return dataset_protocol or val_protocol or ("rgb" if gt_mean else None)
