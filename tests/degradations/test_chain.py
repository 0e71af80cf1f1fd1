import io

import numpy as np
import PIL.Image
import pytest
from skimage import data
from skimage.metrics import peak_signal_noise_ratio

from eaformer_arch.degradations import degrade

FLAT = np.full((96, 96, 3), 0.5, np.float32)
PHOTO = (data.astronaut()[:256, 128:384] / 255).astype(np.float32)


def apply_steps(clean, *steps, seed=0):
    return degrade(clean, steps, np.random.default_rng(seed))


def test_steps_apply_in_the_order_given():
    noise, blur = {"type": "noise", "sigma": 10}, {"type": "defocus", "radius": 4}
    assert apply_steps(FLAT, blur, noise).std() * 255 == pytest.approx(10, rel=0.03)
    assert apply_steps(FLAT, noise, blur).std() * 255 < 4


def test_a_step_after_unclipped_noise_gets_levels_that_exist():
    assert np.isfinite(apply_steps(FLAT * 0, {"type": "gaussian", "sigma": 50}, {"type": "blur"})).all()


def test_chance_is_the_fraction_of_images_that_get_a_step():
    changed = [
        apply_steps(FLAT[:4], {"type": "noise", "chance": 0.3}, seed=seed).std() > 0 for seed in range(400)
    ]
    assert np.mean(changed) == pytest.approx(0.3, abs=0.06)


@pytest.mark.parametrize("degradation_type", ["blur", "defocus"])
def test_partly_is_the_fraction_of_images_in_which_a_part_stays_sharp(degradation_type):
    scene = np.random.default_rng(0).random((48, 48, 3), np.float32)
    results = [
        apply_steps(scene, {"type": degradation_type, "partly": 0.4}, seed=seed) for seed in range(150)
    ]
    sharp = np.array([np.mean(np.abs(result - scene).max(2) < 1e-6) for result in results])
    assert np.mean(sharp > 0.01) == pytest.approx(0.4, abs=0.1)
    assert sharp.max() < 0.75


def test_a_range_is_resampled_for_each_image():
    sigmas = [
        apply_steps(FLAT, {"type": "noise", "sigma": [5, 15]}, seed=seed).std() * 255 for seed in range(40)
    ]
    assert 4.8 < min(sigmas) < 6.5 and 13.5 < max(sigmas) < 15.3


@pytest.mark.parametrize("quality", [30, 90])
def test_jpeg_loses_about_as_much_as_measure_pillow_psnr(quality):
    def measure_pillow_psnr(subsampling):
        file = io.BytesIO()
        PIL.Image.fromarray(data.astronaut()[:256, 128:384]).save(
            file, "jpeg", quality=quality, subsampling=subsampling
        )
        return peak_signal_noise_ratio(PHOTO, np.float32(PIL.Image.open(file)) / 255)

    for seed in range(4):
        actual = peak_signal_noise_ratio(
            PHOTO, apply_steps(PHOTO, {"type": "jpeg", "quality": quality}, seed=seed)
        )
        assert measure_pillow_psnr("4:2:0") - 0.5 < actual < measure_pillow_psnr("4:4:4") + 0.5


@pytest.mark.parametrize(("strength", "levels"), [(0, 1.5), (1, 20)])
def test_grain_on_a_grey_photo_is_grey_and_as_strong_as_stated(strength, levels):
    grains = [
        apply_steps(FLAT, {"type": "grain", "strength": strength}, seed=seed) - FLAT for seed in range(15)
    ]
    assert np.median([np.ptp(grain, axis=2).max() for grain in grains]) == 0
    assert np.median([grain.std() for grain in grains]) * 255 == pytest.approx(levels, rel=0.2)


@pytest.mark.parametrize(
    ("step", "radius"), [({"type": "blur", "length": 8}, 6), ({"type": "defocus", "radius": 3}, 6)]
)
def test_a_blur_is_no_larger_than_its_setting(step, radius):
    point = np.zeros((41, 41, 1), np.float32)
    point[20, 20] = 0.9
    for seed in range(20):
        lit = np.argwhere(apply_steps(point, step | {"gamma": 1}, seed=seed)[..., 0] > 2e-3) - 20
        assert 1 <= np.abs(lit).max() <= radius


def test_tremor_curves_a_straight_trajectory():
    point = np.zeros((61, 61, 1), np.float32)
    point[30, 30] = 1

    def measure_deviations(tremor, seed):
        kernel = apply_steps(point, {"type": "blur", "length": 30, "tremor": tremor, "gamma": 1}, seed=seed)
        coordinates = np.indices((61, 61)).reshape(2, -1)
        return np.linalg.eigvalsh(np.cov(coordinates, aweights=kernel.ravel().clip(0), bias=True)) ** 0.5

    (thin, long), (thick, short) = (
        np.median([measure_deviations(t, s) for s in range(15)], axis=0) for t in (0, 5)
    )
    assert thin < 0.8 and long == pytest.approx(30 / 12**0.5, rel=0.1)  # An even line.
    assert thick > 1.2 and short < 0.75 * long


def test_a_white_speck_in_the_shadows_stays_white():
    scene = FLAT * 0.6
    scene[40, 40] = 1
    assert min(apply_steps(scene, {"type": "shadows"}, seed=seed)[40, 40].min() for seed in range(10)) > 0.97


def test_shadows_deepen_while_the_sky_stays():
    scene = FLAT.copy()
    scene[:30] = 0.97
    dark = np.median([apply_steps(scene, {"type": "shadows"}, seed=seed) for seed in range(21)], axis=0)
    assert dark[:20].mean() > 0.8 and dark[50:].mean() < 0.3


def test_backlight_darkens_a_subject_and_preserves_the_background():
    scene = np.full_like(FLAT, 0.9)
    scene[25:, 25:70] = 0.5
    dark = np.median(
        [apply_steps(scene, {"type": "backlight", "strength": 0.5}, seed=s) for s in range(41)], axis=0
    )
    four_stops_down = 0.5 * 2 ** (-4 / 2.2)
    assert dark[50:90, 35:60].mean() == pytest.approx(four_stops_down, abs=0.03)
    assert dark[:15].mean() == pytest.approx(0.9, abs=0.01)


def test_backlight_ends_at_outlines():
    scene = np.full_like(FLAT, 0.9)
    scene[:, 30:66] = 0.5
    gains = [
        apply_steps(scene, {"type": "backlight"}, seed=s)[65:75].mean((0, 2)) / scene[0, :, 0]
        for s in range(41)
    ]
    steps = np.abs(np.diff(gains)).mean(0)
    at_outlines = np.r_[28:31, 64:67]
    assert steps[at_outlines].mean() > 3 * np.delete(steps, at_outlines).mean()
