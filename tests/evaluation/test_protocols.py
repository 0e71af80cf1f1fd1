"""Every protocol against scikit-image, SciPy, torch or its definition written out in float64."""

import math
from fractions import Fraction

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from eaformer_arch.evaluation import fidelity
from eaformer_arch.evaluation.fidelity import ScoredPair
from eaformer_arch.evaluation.protocols import PROTOCOLS
from tests.evaluation.pairs import make_noisy_pair, round_to_8_bits

WANG = {"gaussian_weights": True, "use_sample_covariance": False}


def compute_skimage_ssim(a, b, peak=1, **settings):
    return structural_similarity(np.float64(a), np.float64(b), data_range=peak, channel_axis=2, **settings)


def compute_skimage_psnr(a, b, peak=1):
    return peak_signal_noise_ratio(np.float64(a), np.float64(b), data_range=peak)


def compute_reference_volume_ssim(a, b, peak=1):
    def blur_volume(volume):
        return ndimage.gaussian_filter(volume, 1.5, mode="nearest", radius=5)

    x, y = np.float64(a) / peak, np.float64(b) / peak
    mx, my = blur_volume(x), blur_volume(y)
    vx, vy, covariance = blur_volume(x * x) - mx**2, blur_volume(y * y) - my**2, blur_volume(x * y) - mx * my
    return (
        (2 * mx * my + 1e-4) * (2 * covariance + 9e-4) / ((mx**2 + my**2 + 1e-4) * (vx + vy + 9e-4))
    ).mean()


def close(expected):
    return pytest.approx(expected, abs=3e-6)


pairs = st.builds(
    make_noisy_pair,
    st.integers(11, 3 * fidelity.CHUNK_ROW_COUNT),
    st.integers(11, 40),
    st.sampled_from([1, 3]),
    st.sampled_from([0.002, 0.05, 0.5]),
    st.integers(0, 99),
)


@given(pairs)
def test_each_ssim_matches_its_reference_at_any_size(pair):
    assert fidelity.compute_wang_ssim(pair) == close(compute_skimage_ssim(*pair[:2], **WANG))
    assert fidelity.compute_uniform_ssim(pair) == close(compute_skimage_ssim(*pair[:2]))
    assert fidelity.compute_volume_ssim(pair) == close(compute_reference_volume_ssim(*pair[:2]))


@pytest.mark.parametrize("level", [0.0, 0.01, 0.5, 0.98])
def test_float32_is_enough_for_flat_images(level):
    clean = np.full((30, 30, 3), level, np.float32)
    restored = clean + np.random.default_rng(0).uniform(0, 0.02, clean.shape).astype(np.float32)
    assert fidelity.compute_wang_ssim(ScoredPair(restored, clean)) == pytest.approx(
        compute_skimage_ssim(restored, clean, **WANG), abs=1e-5
    )


def test_protocols_round_where_their_benchmarks_do():
    pair = make_noisy_pair(sigma=0.004)
    exact, rounded = pair[:2], [round_to_8_bits(image) for image in pair[:2]]
    rgb = {"psnr": compute_skimage_psnr(*rounded, 255), "ssim": compute_skimage_ssim(*rounded, 255, **WANG)}
    expected = {
        "rgb": rgb,
        "gaussian": rgb,
        "gopro": {"psnr": rgb["psnr"], "ssim": compute_reference_volume_ssim(*rounded, 255)},
        "sidd": {"psnr": compute_skimage_psnr(*exact), "ssim": compute_reference_volume_ssim(*exact)},
        "lol": {"psnr": compute_skimage_psnr(*exact), "ssim": rgb["ssim"]},
    }
    assert abs(compute_skimage_psnr(*exact) - rgb["psnr"]) > 0.1
    for name, metrics in expected.items():
        assert PROTOCOLS[name].score_pair(pair) == pytest.approx(metrics, rel=1e-6), name


@given(st.tuples(*[st.integers(0, 255)] * 3))
def test_rain_luma_is_rounded_half_up(colour):
    weights = [Fraction(weight) for weight in ("65.481", "128.553", "24.966")]
    luma = 16 + sum(weight * level / 255 for weight, level in zip(weights, colour, strict=True))
    image = np.float32([[colour]]) / 255
    assert round_to_8_bits(PROTOCOLS["rain"].prepare(ScoredPair(image, image)).clean).item() == math.floor(
        luma + Fraction(1, 2)
    )


def test_rain_on_flat_images_is_neither_rgb_nor_unrounded_luma():
    pair = ScoredPair(*(np.full((16, 16, 3), level / 255, np.float32) for level in (100, 110)))
    assert PROTOCOLS["rain"].score_pair(pair)["psnr"] == pytest.approx(20 * math.log10(255 / (110 - 102)))


@pytest.mark.parametrize(("size", "pooled"), [((480, 640), (256, 336)), ((40, 70), (64, 96))])
def test_csd_pools_as_torch_does(size, pooled):
    pair = make_noisy_pair(*size)
    small = [
        torch.nn.functional.adaptive_avg_pool2d(torch.tensor(image).permute(2, 0, 1), pooled)
        .permute(1, 2, 0)
        .numpy()
        for image in pair[:2]
    ]
    scores = PROTOCOLS["csd"].score_pair(pair)
    assert scores["ssim"] == close(compute_skimage_ssim(*small, **WANG))
    assert scores["ssim_wang"] == close(compute_skimage_ssim(*pair[:2], **WANG))


def test_realblur_undoes_gain_and_shift_and_scores_the_overlap():
    noisy, clean, _ = make_noisy_pair(120, 130, sigma=0.01).map_images(
        lambda image: cv2.GaussianBlur(image, (0, 0), 1)
    )
    pair = ScoredPair(0.7 * noisy[2:, 3:], clean[:-2, :-3])
    aligned = PROTOCOLS["realblur"].prepare(pair)
    assert not aligned.mask[:2].any() and not aligned.mask[:, :3].any() and aligned.mask[2:, 3:].all()

    weights = np.repeat(aligned.mask[..., None], 3, axis=2)
    error = np.sum((np.float64(aligned.restored) - aligned.clean) ** 2) / weights.sum()
    similarity = compute_skimage_ssim(*aligned[:2], full=True, **WANG)[1]
    ssim = np.average(similarity[5:-5, 5:-5], weights=weights[5:-5, 5:-5])
    scores = PROTOCOLS["realblur"].score_pair(pair)
    assert scores == pytest.approx({"psnr": -10 * np.log10(error), "ssim": ssim, "aligned": 1}, rel=3e-6)
    assert scores["psnr"] > PROTOCOLS["rgb"].score_pair(pair)["psnr"] + 15


def test_realblur_scores_a_black_output_and_says_it_is_not_aligned():
    clean = make_noisy_pair().clean
    scores = PROTOCOLS["realblur"].score_pair(ScoredPair(np.zeros_like(clean), clean))
    assert scores["aligned"] == 0
    assert scores["psnr"] == pytest.approx(compute_skimage_psnr(0 * clean, clean))


def test_brightness_matching_is_off_unless_asked_for_and_then_labelled():
    noisy, clean, _ = make_noisy_pair()
    dark = noisy * np.float32([0.2, 0.3, 0.4])
    unmatched, both = (
        PROTOCOLS["lol"].score_pair(ScoredPair(dark, clean), gt_mean) for gt_mean in (False, True)
    )
    matched = np.clip(
        dark * (clean @ [0.114, 0.587, 0.299]).mean() / (dark @ [0.114, 0.587, 0.299]).mean(), 0, 1
    )
    assert list(unmatched) == ["psnr", "ssim"] and unmatched.items() < both.items()
    assert both["psnr_gt_mean"] == pytest.approx(compute_skimage_psnr(matched, clean), abs=1e-4)


@pytest.mark.parametrize("name", sorted(set(PROTOCOLS) - {"dpdd"}))
@pytest.mark.parametrize("shape", [(1, 1, 3), (3, 5, 1), (12, 11, 1)])
def test_tiny_and_grey_images_can_be_scored(name, shape):
    assert PROTOCOLS[name].score_pair(make_noisy_pair(*shape), gt_mean=True)["psnr"] > 10
