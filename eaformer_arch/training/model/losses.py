"""Losses beside BasicSR's own. Each takes the restored and the clean batch."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...errors import InputError

_PATCH_DIMS = (1, 2, 3)
_MIN_BRIGHTNESS = 0.05
_SSIM_WINDOW_SIZE = 11


class PatchRMSELoss(nn.Module):
    """The mean over patches of each one's root mean squared error.

    It has the optimum that PSNR rewards, yet, unlike MSE, keeps a gradient on lightly degraded patches.
    `matched_weight` adds the error that remains once a patch is scaled to the clean one's brightness. In
    low light the exposure is partly a guess, whose error would otherwise drown that of colour and detail.
    """

    def __init__(self, loss_weight: float = 1.0, matched_weight: float = 0.0) -> None:
        super().__init__()
        self.loss_weight = loss_weight
        self.matched_weight = matched_weight

    def forward(self, restored: Tensor, clean: Tensor) -> Tensor:
        loss = _compute_patch_rmse(restored, clean)
        if self.matched_weight:
            matched = restored * (_compute_brightness(clean) / _compute_brightness(restored))
            loss = loss + self.matched_weight * _compute_patch_rmse(matched, clean)
        return self.loss_weight * loss


class PatchLogMSELoss(nn.Module):
    """The mean over patches of the logarithm of each one's mean squared error, which is minus its PSNR.

    A decibel counts the same at every level of degradation. Errors well below that of a patch at `ceiling`
    decibels stop counting, or clean patches would dominate.
    """

    def __init__(self, loss_weight: float = 1.0, ceiling: float = 45.0) -> None:
        super().__init__()
        self.loss_weight = loss_weight
        self.floor = 10 ** (-ceiling / 10)

    def forward(self, restored: Tensor, clean: Tensor) -> Tensor:
        return self.loss_weight * ((restored - clean).square().mean(_PATCH_DIMS) / self.floor).log1p().mean()


class BurnOutLoss(nn.Module):
    """How far the result rises above both `level` and the clean image, on average.

    A highlight that is too bright is clipped and loses its detail, which one that is too dark does not.
    """

    def __init__(self, loss_weight: float = 1.0, level: float = 0.9) -> None:
        super().__init__()
        self.loss_weight = loss_weight
        self.level = level

    def forward(self, restored: Tensor, clean: Tensor) -> Tensor:
        return self.loss_weight * (restored - clean.clamp_min(self.level)).relu().mean()


class FFTLoss(nn.Module):
    """The mean absolute difference between two images' spectra, over real and imaginary parts (MIMO-UNet).

    With `norm="backward"`, the field's usual scale, it grows with the patch's size. With "ortho" it does not.
    """

    def __init__(self, loss_weight: float = 1.0, norm: str = "backward") -> None:
        super().__init__()
        if norm not in ("backward", "ortho", "forward"):
            raise ValueError(f"norm should be backward, ortho or forward, not {norm!r}")
        self.loss_weight = loss_weight
        self.norm = norm

    def forward(self, restored: Tensor, clean: Tensor) -> Tensor:
        spectrum = torch.fft.fft2(restored - clean, norm=self.norm)
        return self.loss_weight * torch.view_as_real(spectrum).abs().mean()


class AmplitudeLoss(nn.Module):
    """The mean absolute difference between two images' amplitude spectra.

    Where a network cannot tell exactly where a detail lies, other losses reward smoothing it away. This one
    asks for as much detail as the clean image has, wherever it is put.
    """

    def __init__(self, loss_weight: float = 1.0) -> None:
        super().__init__()
        self.loss_weight = loss_weight

    def forward(self, restored: Tensor, clean: Tensor) -> Tensor:
        actual, expected = (torch.fft.fft2(images, norm="ortho").abs() for images in (restored, clean))
        return self.loss_weight * (actual - expected).abs().mean()


class SSIMLoss(nn.Module):
    """One minus SSIM, with Wang's 11×11 Gaussian window on each channel.

    BasicSR's function for that metric uploads its window in every call, which a CUDA graph cannot capture.
    """

    window: Tensor

    def __init__(self, loss_weight: float = 1.0) -> None:
        super().__init__()
        self.loss_weight = loss_weight
        taps = torch.signal.windows.gaussian(_SSIM_WINDOW_SIZE, std=1.5, dtype=torch.float64)
        self.register_buffer("window", (taps[:, None] * taps / taps.sum() ** 2).float(), persistent=False)

    def forward(self, restored: Tensor, clean: Tensor) -> Tensor:
        if min(clean.shape[2:]) < _SSIM_WINDOW_SIZE:
            raise InputError(f"SSIMLoss needs a gt_size of at least {_SSIM_WINDOW_SIZE}")
        moments = torch.cat([restored, clean, restored.square() + clean.square(), restored * clean], 1)
        window = self.window.to(moments.dtype).expand(moments.shape[1], 1, -1, -1)
        mean_x, mean_y, mean_squares, mean_xy = functional.conv2d(moments, window, groups=len(window)).chunk(
            4, 1
        )
        product, squares = mean_x * mean_y, mean_x.square() + mean_y.square()
        luminance = (2 * product + 0.01**2) / (squares + 0.01**2)
        structure = (2 * (mean_xy - product) + 0.03**2) / (mean_squares - squares + 0.03**2)
        return self.loss_weight * (1 - (luminance * structure).mean())


class EdgeLoss(nn.Module):
    """The Charbonnier distance between the finest bands of two images' Laplacian pyramids (MPRNet)."""

    kernel: Tensor

    def __init__(self, loss_weight: float = 1.0) -> None:
        super().__init__()
        self.loss_weight = loss_weight
        taps = torch.tensor([0.05, 0.25, 0.4, 0.25, 0.05])  # Burt and Adelson's.
        self.register_buffer("kernel", taps[:, None] * taps, persistent=False)

    def forward(self, restored: Tensor, clean: Tensor) -> Tensor:
        error = restored - clean  # The filter is linear, so one pass serves both images.
        halved = torch.zeros_like(error)
        halved[..., ::2, ::2] = 4 * self._apply_blur(error)[..., ::2, ::2]
        return self.loss_weight * ((error - self._apply_blur(halved)).square() + 1e-6).sqrt().mean()

    def _apply_blur(self, images: Tensor) -> Tensor:
        channels, padded = images.shape[1], functional.pad(images, (2, 2, 2, 2), "replicate")
        return functional.conv2d(padded, self.kernel.expand(channels, 1, 5, 5), groups=channels)


def _compute_patch_rmse(restored: Tensor, clean: Tensor) -> Tensor:
    # The floor, a quarter of an 8-bit level, keeps the gradient finite on a perfect patch.
    return ((restored - clean).square().mean(_PATCH_DIMS) + 1e-6).sqrt().mean()


def _compute_brightness(patches: Tensor) -> Tensor:
    return patches.mean(_PATCH_DIMS, keepdim=True).clamp_min(_MIN_BRIGHTNESS)
