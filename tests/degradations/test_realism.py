"""The properties of real files that the degradations reproduce."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, signal, stats
from skimage import data

from eaformer_arch.degradations import degrade
from eaformer_arch.degradations.arrays import apply_kernel
from eaformer_arch.degradations.light import decode_gamma, encode_gamma
from eaformer_arch.degradations.sampling import sample_normal

FLAT = np.full((128, 128, 3), 0.3, np.float32)
PHOTO = (data.astronaut()[:128, 160:288] / 255).astype(np.float32)


def apply_step(clean, seed, **step):
    return degrade(clean, [step], np.random.default_rng(seed))


@pytest.mark.parametrize("density", [0.1, 1])
@pytest.mark.parametrize("shape", [(40, 30, 3), (40, 30, 1), (40, 30), (5, 4, 3)])
def test_sparse_and_dense_kernels_match_scipy(density, shape):
    rng = np.random.default_rng(0)
    image, kernel = rng.random(shape, np.float32), rng.random((15, 15)) * (rng.random((15, 15)) < density)
    weights = (kernel / kernel.sum()).reshape(15, 15, *[1] * (len(shape) - 2))
    padded = np.pad(image, [(7, 7), (7, 7), (0, 0)][: len(shape)], "reflect")
    expected = signal.correlate(padded, weights, "valid")
    np.testing.assert_allclose(apply_kernel(image, kernel), expected, atol=1e-5)


def test_gamma_conversion_matches_numpy_and_clips():
    levels = np.linspace(0, 1, 256, dtype=np.float32).reshape(16, 16, 1)
    np.testing.assert_allclose(decode_gamma(levels), levels**2.2, atol=1e-6)
    np.testing.assert_allclose(
        encode_gamma(2 * levels - 0.5), (2 * levels - 0.5).clip(0, 1) ** (1 / 2.2), atol=1e-6
    )


def test_table_sampler_gives_independent_normal_values():
    values = sample_normal((100_001,), np.random.default_rng(0))
    assert stats.kstest(values, "norm").pvalue > 0.01
    assert abs(np.corrcoef(values[1:], values[:-1])[0, 1]) < 0.01


def test_frames_split_a_motion_trail_into_that_many_ghosts():
    impulse = np.zeros((61, 61, 1), np.float32)
    impulse[30, 30] = 0.9

    def count_ghosts(seed, **settings):
        trail = apply_step(impulse, seed, type="blur", length=40, tremor=0, gamma=1, **settings)[..., 0]
        return ndimage.label(trail > 1e-3, np.ones((3, 3)))[1]

    assert np.median([count_ghosts(seed) for seed in range(15)]) == 1
    assert np.median([count_ghosts(seed, frames=5) for seed in range(15)]) == 5


def test_a_moving_object_makes_the_blur_differ_between_regions():
    texture = np.random.default_rng(0).uniform(0.1, 0.9, (128, 128, 1)).astype(np.float32)

    def measure_direction_variance(seed, objects):
        blurred = apply_step(texture, seed, type="blur", length=14, tremor=0, gamma=1, objects=objects)
        dy, dx = np.gradient(blurred[..., 0])
        # The structure tensor of each 16×16 block, as one complex number of magnitude at most 1.
        blocks = ((dx + 1j * dy) ** 2).reshape(8, 16, 8, 16)[1:-1, :, 1:-1]
        return np.var(blocks.sum((1, 3)) / np.abs(blocks).sum((1, 3)))

    uniform, layered = (np.median([measure_direction_variance(s, p) for s in range(21)]) for p in (0, 1))
    assert layered > 5 * uniform


def test_layered_blur_preserves_flat_colour_and_a_static_scene():
    for seed in range(5):
        np.testing.assert_allclose(apply_step(FLAT, seed, type="blur", objects=1), FLAT, atol=1e-4)
        static = apply_step(PHOTO, seed, type="blur", length=0, gamma=1, objects=1)
        assert np.abs(static - PHOTO).mean() < 1 / 255


@given(st.integers(1, 40), st.integers(1, 40), st.sampled_from([1, 3]), st.integers(0, 999))
def test_layered_blur_accepts_any_image_size(height, width, channel_count, seed):
    clean = np.random.default_rng(seed).random((height, width, channel_count), np.float32)
    blurred = apply_step(clean, seed, type="blur", objects=1, frames=[2, 12])
    assert (blurred.shape, blurred.dtype) == (clean.shape, np.float32)
    assert 0 <= blurred.min() <= blurred.max() <= 1


def test_processing_removes_weak_noise_and_overshoots_at_edges():
    edge = FLAT.copy()
    edge[:, 64:] = 0.7
    noisy = apply_step(edge, 0, type="noise", sigma=1)
    results = [apply_step(noisy, seed, type="processing", strength=1) for seed in range(15)]
    assert np.median([result[:, :50].std() for result in results]) < 0.7 * noisy[:, :50].std()
    assert min(result.mean((0, 2)).max() for result in results) > 0.72


def test_crush_desaturates_shadows_but_not_highlights():
    scene = np.empty_like(FLAT)
    scene[:64], scene[64:] = (0.1, 0.06, 0.04), (0.9, 0.7, 0.6)
    crushed = np.mean([apply_step(scene, seed, type="crush", strength=1) for seed in range(10)], axis=0)
    assert np.ptp(crushed[20, 20]) < 0.6 * np.ptp(scene[20, 20])
    np.testing.assert_allclose(crushed[100, 20], scene[100, 20], atol=0.01)


def test_drizzle_is_dense_has_dark_rims_and_adds_less_veil_than_contrast():
    residuals = [(apply_step(FLAT, seed, type="drizzle", strength=0.5) - FLAT)[..., 1] for seed in range(40)]
    assert np.median([np.mean(np.abs(residual) > 2 / 255) for residual in residuals]) > 0.6
    assert np.median([residual.min() for residual in residuals]) < -0.02
    assert all(abs(residual.mean()) < 0.7 * residual.std() for residual in residuals)
    assert np.median([residual.std() for residual in residuals]) == pytest.approx(0.061 * 0.62, rel=0.3)


def test_drizzle_strength_spans_a_factor_of_6_in_contrast():
    faint, strong = (apply_step(FLAT, 0, type="drizzle", strength=strength).std() for strength in (0, 1))
    assert strong / faint == pytest.approx(6, rel=0.1)


@pytest.mark.parametrize("degradation_type", ["rain", "drizzle"])
def test_rain_is_mostly_steep_and_sometimes_beyond_45_degrees(degradation_type):
    def is_steep(seed):
        dy, dx = np.gradient(apply_step(FLAT, seed, type=degradation_type, strength=0.6)[..., 1])
        return dx.var() > dy.var()

    assert 0.75 < np.mean([is_steep(seed) for seed in range(150)]) < 0.98


def test_some_snow_has_large_translucent_flakes():
    def has_large_flake(seed):
        added = (apply_step(np.zeros((256, 256, 1), np.float32), seed, type="snow", strength=0.3))[..., 0]
        return cv2.erode(added, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (25, 25))).max() > 0.12

    assert 0.1 < np.mean([has_large_flake(seed) for seed in range(60)]) < 0.5


def test_backlight_gain_has_no_step_within_a_uniform_surface():
    wall = np.full((128, 128, 1), 0.8, np.float32)
    for seed in range(10):
        darkened = cv2.blur(apply_step(wall, seed, type="backlight", strength=0), (3, 3))
        assert np.ptp(darkened) > 0.1
        assert max(np.abs(gradient).max() for gradient in np.gradient(darkened)) < 0.04
