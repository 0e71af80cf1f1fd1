import re

import numpy as np
import pytest
import torch
from basicsr.utils.registry import LOSS_REGISTRY
from scipy.ndimage import convolve1d
from skimage.metrics import structural_similarity

from eaformer_arch.errors import InputError
from eaformer_arch.training.model.losses import AmplitudeLoss, BurnOutLoss, EdgeLoss, FFTLoss, SSIMLoss
from tests.training.runs import RecordingNet


def compute_spectral_difference(first, second, norm="backward"):
    first, second = (np.fft.fft2(image.detach().numpy(), norm=norm) for image in (first, second))
    return np.abs(np.stack([first.real - second.real, first.imag - second.imag])).mean()


@pytest.mark.parametrize("norm", ["backward", "ortho"])
def test_the_fft_loss_matches_numpy(norm):
    restored, clean = torch.rand(2, 2, 3, 7, 10, generator=torch.Generator().manual_seed(0))
    expected = 0.1 * compute_spectral_difference(restored, clean, norm)
    assert FFTLoss(0.1, norm)(restored, clean) == pytest.approx(expected, rel=1e-5)


def test_listed_losses_are_summed_and_logged_under_their_names(workspace):
    workspace.options["datasets"]["train"]["dataroot_lq"] = "gt"
    losses = [
        {"type": "L1Loss"},
        {"type": "FFTLoss", "loss_weight": 0.1},
        {"type": "L1Loss", "loss_weight": 2},
    ]
    workspace.options["train"] |= {"pixel_opt": None, "losses": losses, "optim_g": {"type": "SGD", "lr": 0.1}}
    net = RecordingNet()
    torch.save({"params": net.state_dict()}, "start.pth")
    (batch,) = workspace.train("path:pretrain_network_g=start.pth", "train:total_iter=1")
    output = net(batch)
    l1 = (output - batch).abs().mean()
    logged = {name: float(value) for name, value in re.findall(r" (l_\w+): (\S+)", workspace.read_log())}
    expected = {
        "l_l1": l1.item(),
        "l_fft": 0.1 * compute_spectral_difference(output, batch),
        "l_l1_2": 2 * l1.item(),
    }
    assert logged == pytest.approx(expected, rel=1e-3)
    (3 * l1 + FFTLoss(0.1)(output, batch)).backward()
    torch.optim.SGD(net.parameters(), 0.1).step()
    torch.testing.assert_close(workspace.load_weights()["params"], net.state_dict())


def test_another_project_may_still_register_an_fft_loss_of_its_own(monkeypatch):
    monkeypatch.setattr(LOSS_REGISTRY, "_obj_map", dict(LOSS_REGISTRY._obj_map))
    expected = type("FFTLoss", (), {})
    LOSS_REGISTRY.register(expected)
    assert LOSS_REGISTRY.get("FFTLoss") is expected


def test_the_ssim_loss_matches_scikit_image():
    restored, clean = torch.rand(2, 2, 3, 14, 17, generator=torch.Generator().manual_seed(0))
    restored = (0.3 * restored + 0.7 * clean).requires_grad_()
    wang = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 1, "channel_axis": 0}
    pairs = zip(restored.detach().numpy(), clean.numpy(), strict=True)
    expected = 1 - np.mean([structural_similarity(*pair, **wang) for pair in pairs])
    loss = SSIMLoss(2)(restored, clean)
    assert loss.item() == pytest.approx(2 * expected, rel=1e-4)
    assert SSIMLoss(2)(restored - torch.autograd.grad(loss, restored)[0], clean) < loss
    with pytest.raises(InputError, match="at least 11"):
        SSIMLoss()(restored[..., :10], clean[..., :10])


def test_the_edge_loss_matches_a_pyramid_built_with_scipy():
    def blur_image(images):
        for axis in (2, 3):
            images = convolve1d(images, [0.05, 0.25, 0.4, 0.25, 0.05], axis, mode="nearest")
        return images

    def compute_band(images):
        return images - blur_image(4 * blur_image(images) * (np.indices(images.shape[2:]) % 2 == 0).all(0))

    restored, clean = torch.rand(2, 2, 3, 7, 10, generator=torch.Generator().manual_seed(0))
    expected = np.hypot(compute_band(restored.numpy()) - compute_band(clean.numpy()), 1e-3).mean()
    assert EdgeLoss(0.05)(restored, clean).item() == pytest.approx(0.05 * expected, rel=1e-5)


@pytest.mark.parametrize("loss_class", ["SSIMLoss", "EdgeLoss"])
def test_a_loss_trains_by_its_name(workspace, loss_class):
    words = ["train:pixel_opt=null", f"train:losses=[{{type: {loss_class}}}]", "datasets:train:gt_size=16"]
    workspace.train(*words, "datasets:val=~")
    first, *_, last = map(float, re.findall(rf"l_{loss_class[:4].lower()}: (\S+)", workspace.read_log()))
    assert last < first


def test_burn_out_counts_only_what_passes_both_the_level_and_the_clean_image():
    clean = torch.tensor([0.2, 0.2, 0.95, 0.95, 1.0])
    restored = torch.tensor([0.8, 1.0, 0.93, 1.15, 0.5])
    assert BurnOutLoss(5)(restored, clean).item() == pytest.approx(0.1 + 0.2)


def test_amplitude_forgives_a_shift_and_not_smoothing():
    clean = torch.rand(2, 3, 12, 16, generator=torch.Generator().manual_seed(0))
    assert AmplitudeLoss()(clean.roll((2, 5), (2, 3)), clean).item() == pytest.approx(0, abs=1e-6)
    smoothed = (clean + clean.roll(1, 3)) / 2
    kept = np.abs(np.cos(np.pi * np.fft.fftfreq(16)))
    expected = np.mean(np.abs(np.fft.fft2(clean.numpy(), norm="ortho")) * (1 - kept))
    assert AmplitudeLoss(2)(smoothed, clean).item() == pytest.approx(2 * expected, rel=1e-4)
