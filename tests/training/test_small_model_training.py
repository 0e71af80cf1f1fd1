"""The parts that the bundled models' recipes add: camera noise, varied patches, Muon and the RMSE loss."""

import copy
import random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage.metrics import mean_squared_error, peak_signal_noise_ratio

from eaformer_arch.degradations.camera import add_camera_noise
from eaformer_arch.training.loading.variety import overview, recolour, soften
from eaformer_arch.training.model.losses import PatchLogMSELoss, PatchRMSELoss
from eaformer_arch.training.model.muon import Muon


@given(st.integers(1, 20), st.integers(1, 20), st.sampled_from([1, 3]), st.integers(0, 10**6))
def test_camera_noise_gives_what_an_8_bit_file_can_hold(height, width, channels, seed):
    rng = np.random.default_rng(seed)
    clean = (rng.integers(0, 256, (height, width, channels)) / 255).astype(np.float32)
    before = clean.copy()
    noisy = add_camera_noise(clean, rng)
    assert (noisy.shape, noisy.dtype) == (clean.shape, np.float32)
    np.testing.assert_allclose(noisy * 255, np.clip(np.round(noisy * 255), 0, 255), atol=1e-3)
    np.testing.assert_array_equal(clean, before)


def test_camera_noise_is_sometimes_absent_sometimes_white_and_sometimes_correlated():
    rng, clean = np.random.default_rng(0), np.full((48, 48, 3), 128 / 255, np.float32)
    noises = [add_camera_noise(clean, rng) - clean for _ in range(200)]
    neighbours = np.array(
        [np.corrcoef(n[1:].ravel(), n[:-1].ravel())[0, 1] for n in noises if n.std() > 0.01]
    )
    assert 5 < sum(not noise.any() for noise in noises) < 35
    assert (abs(neighbours) < 0.05).mean() > 0.3
    assert (neighbours > 0.3).mean() > 0.2


def test_variety_treats_both_images_of_a_pair_alike():
    random.seed(0)
    image = np.random.default_rng(0).random((50, 70, 3), np.float32)
    first, second = recolour(overview([image, image.copy()], 16, 1), 1)
    np.testing.assert_array_equal(first, second)
    assert 16 <= len(first) <= 17
    assert not np.isin(first, image).all()


def test_softening_stays_between_the_degraded_and_the_clean_image():
    random.seed(0)
    levels = np.array([soften(np.zeros(1), np.ones(1), 0.5)[0] for _ in range(400)])
    assert (levels.min(), levels.max()) == (0, 1)
    assert [(levels == 0).mean(), (levels == 1).mean()] == pytest.approx([0.5, 0.25], abs=0.07)


def test_rmse_loss_matches_scikit_image():
    restored, clean = torch.rand(2, 4, 3, 8, 8)
    expected = np.mean(
        [mean_squared_error(*pair) ** 0.5 for pair in zip(restored.numpy(), clean.numpy(), strict=True)]
    )
    assert PatchRMSELoss(2)(restored, clean).item() == pytest.approx(2 * expected, rel=1e-4)


def test_the_matched_term_sees_all_errors_but_exposure():
    clean = torch.rand(4, 3, 8, 8)
    exposures = torch.tensor([0.5, 0.8, 1.2, 2]).view(4, 1, 1, 1)

    def compute_matched_term(restored):
        return (PatchRMSELoss(matched_weight=3)(restored, clean) - PatchRMSELoss()(restored, clean)).item()

    assert compute_matched_term(clean * exposures) < 0.004
    mirrored = clean.flip(3)
    expected = 3 * PatchRMSELoss()(mirrored, clean).item()
    assert compute_matched_term(mirrored * exposures) == pytest.approx(expected, rel=1e-4)
    assert np.isfinite(compute_matched_term(torch.zeros_like(clean)))


def step(optimiser, parameters, seed):
    torch.manual_seed(seed)
    for parameter in parameters:
        parameter.grad = torch.randn(parameter.numel()).view(parameter.shape)
    optimiser.step()


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="the reference came with torch 2.9")
def test_muon_matches_torchs_muon_on_kernels_and_adamw_elsewhere():
    layer = torch.nn.Conv2d(8, 16, 3)
    start = layer.weight.detach().flatten(1).clone()
    matrix, bias = torch.nn.Parameter(start.clone()), copy.deepcopy(layer.bias)
    actual = Muon(layer.parameters(), lr=0.01, weight_decay=0.1)
    muon = torch.optim.Muon([matrix], lr=0.01, weight_decay=0.1, adjust_lr_fn="match_rms_adamw")
    adamw = torch.optim.AdamW([bias], lr=0.01, weight_decay=0.1, betas=(0.9, 0.99))
    for seed in range(3):
        step(actual, [layer.weight, layer.bias], seed)
        step(muon, [matrix, bias], seed)
        adamw.step()
    assert (layer.weight.flatten(1) - matrix).norm() < 0.05 * (matrix - start).norm()
    torch.testing.assert_close(layer.bias, bias)


def test_muon_resumes_exactly():
    layer = torch.nn.Conv2d(8, 8, 1)
    optimiser = Muon(layer.parameters())
    step(optimiser, layer.parameters(), 0)
    twin = copy.deepcopy(layer)
    resumed = Muon(twin.parameters())
    resumed.load_state_dict(copy.deepcopy(optimiser.state_dict()))
    step(optimiser, layer.parameters(), 1)
    step(resumed, twin.parameters(), 1)
    torch.testing.assert_close(twin.state_dict(), layer.state_dict(), rtol=0, atol=0)


def test_the_log_loss_follows_psnr_and_levels_off_at_its_ceiling():
    clean = torch.rand(2, 3, 16, 16, generator=torch.Generator().manual_seed(0))
    restored = clean + torch.tensor([0.1, 0.02]).view(2, 1, 1, 1)
    psnr = np.mean(
        [
            peak_signal_noise_ratio(a, b, data_range=1)
            for a, b in zip(clean.numpy(), restored.numpy(), strict=True)
        ]
    )
    assert PatchLogMSELoss(ceiling=100)(restored, clean) * 10 / np.log(10) == pytest.approx(
        100 - psnr, abs=1e-3
    )
    assert PatchLogMSELoss(ceiling=40)(clean + 1e-3, clean) == pytest.approx(0.01, rel=0.02)
