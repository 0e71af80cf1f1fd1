"""The second pass on a reduced copy of a large photo."""

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from skimage.metrics import peak_signal_noise_ratio as psnr

from eaformer_arch import EAFormer, load, restore
from eaformer_arch.errors import InputError
from eaformer_arch.inference import coarse
from eaformer_arch.inference.model_chain import ModelChain
from tests.helpers import TINY, randomise
from tests.weights.test_bundled import CLEAN, DEGRADED


@pytest.fixture
def small_copy(monkeypatch):
    monkeypatch.setattr(coarse, "COARSE_PIXEL_COUNT", 16 * 24)


@pytest.mark.parametrize("channels", [1, 3])
@torch.no_grad()
def test_the_reduced_results_correction_is_enlarged_and_added(small_copy, channels):
    net = randomise(EAFormer(**TINY | {"inp_channels": channels, "out_channels": channels}))
    net.coarse_pass = "on"
    image = torch.rand(1, channels, 48, 72)
    fine = net(image)
    reduced = F.avg_pool2d(fine, 3).clamp(0, 1)
    expected = fine + F.interpolate(net(reduced) - reduced, scale_factor=3, mode="bicubic")
    torch.testing.assert_close(restore(net, image), expected.clamp(0, 1), atol=1e-4, rtol=0)


@pytest.mark.parametrize(("setting", "height"), [("off", 48), ("on", 10)])
@torch.no_grad()
def test_other_weights_and_small_images_get_one_pass(net, small_copy, setting, height):
    net.coarse_pass = setting
    image = torch.rand(1, 3, height, 72)
    torch.testing.assert_close(restore(net, image), net(image).clamp(0, 1))


@given(st.integers(100, 20_000), st.integers(100, 12_000))
def test_the_copy_is_half_a_megapixel_of_the_same_shape(height, width):
    size = coarse.compute_coarse_size(height, width)
    assert size[0] * size[1] == pytest.approx(500_000, rel=0.02)
    assert size[0] / size[1] == pytest.approx(height / width, rel=0.02)


@pytest.mark.parametrize("setting", ["on", "tone"])
def test_the_pass_fades_in_with_the_pixel_count(net, small_copy, setting):
    net.coarse_pass = setting
    images = [torch.full((3, 32, width), 0.3) for width in range(22, 52, 2)]
    effects = [(restore(net, x) - restore(net, x, coarse_pass="off")).abs().mean() for x in images]
    assert effects[0] < 0.2 * effects[-1]
    assert np.abs(np.diff(effects)).max() < 0.3 * max(effects)


def test_soft_is_continuous_in_the_amount_of_detail():
    checkerboard = (-1.0) ** (torch.arange(64)[:, None] + torch.arange(64))
    effects = []
    for amplitude in np.linspace(0.03, 0.07, 41):
        image = (0.5 + amplitude * checkerboard)[None, None]
        result = coarse.add_coarse_correction(
            image, (16, 16), lambda x: x + 0.05 * checkerboard[:16, :16], True
        )
        effects.append((result - image).std())
    assert effects[-1] == 0 < effects[0]
    assert np.abs(np.diff(effects)).max() < 0.2 * effects[0]


def test_the_command_disables_the_pass(eaformer, net, weights, small_copy):
    eaformer("convert", weights, "-o", "on.pth", "--coarse-pass", "on")
    image = np.random.default_rng(0).integers(256, size=(48, 72), dtype=np.uint8)
    cv2.imwrite("a.png", image)
    eaformer("restore", "a.png", "-m", "on.pth", "-o", "auto.png")
    eaformer("restore", "a.png", "-m", "on.pth", "-o", "off.png", "--coarse-pass", "off")
    np.testing.assert_array_equal(cv2.imread("off.png", 0), restore(net, image))
    assert (cv2.imread("auto.png", 0) != restore(net, image)).any()


def test_progress_covers_both_passes(net, small_copy):
    net.coarse_pass, steps = "on", []
    ModelChain(net)(np.zeros((48, 72, 3), np.uint8), steps.append)
    assert len(steps) == 2 * 8 and 0.85 < sum(steps) < 1


@pytest.mark.parametrize("name", ["a.safetensors", "a.pth"])
def test_the_file_decides_and_a_resumed_job_detects_the_setting(eaformer, weights, name):
    eaformer("convert", weights, "-o", name, "--coarse-pass", "on")
    eaformer("convert", name, "-o", "kept.pth")
    eaformer("convert", name, "-o", "off.pth", "--coarse-pass", "off")
    assert [load(file).coarse_pass for file in (weights, name, "kept.pth", "off.pth")] == [
        "off",
        "on",
        "on",
        "off",
    ]
    assert (
        ModelChain(name).fingerprint != ModelChain(weights).fingerprint == ModelChain("off.pth").fingerprint
    )


def test_an_unknown_setting_is_rejected(net):
    net.coarse_pass = False
    with pytest.raises(InputError, match="coarse_pass must be 'off', 'on', 'soft' or 'tone', not False"):
        restore(net, torch.rand(3, 8, 8))


def test_a_network_of_two_views_is_rejected(eaformer):
    net = EAFormer(**TINY | {"inp_channels": 6, "dual_pixel_task": True})
    torch.save({"params": net.state_dict()}, "views.pth")
    with pytest.raises(InputError, match=r"views\.pth: --coarse-pass needs"):
        eaformer("convert", "views.pth", "-o", "a.pth", "--coarse-pass", "on")


@pytest.mark.parametrize("name", ["derain", "desnow", "deblur", "defocus"])
def test_a_bundled_model_removes_a_degradation_enlarged_as_in_12_megapixels(monkeypatch, name):
    monkeypatch.setattr(coarse, "COARSE_PIXEL_COUNT", 128 * 128)
    clean, degraded = (
        cv2.resize(image, None, fx=5, fy=5, interpolation=cv2.INTER_CUBIC).clip(0, 1)
        for image in (CLEAN, DEGRADED[name][0])
    )
    single_pass_net = load(name)
    single_pass_net.coarse_pass = "off"
    assert psnr(clean, restore(name, degraded)) > psnr(clean, restore(single_pass_net, degraded)) + 1


@pytest.mark.parametrize(("fine_detail", "is_corrected"), [(0.0, True), (0.1, False)])
def test_soft_skips_an_image_with_high_frequency_texture(fine_detail, is_corrected):
    torch.manual_seed(0)
    grain = F.interpolate(0.05 * torch.randn(1, 3, 16, 16), scale_factor=4, mode="bicubic")
    image = 0.5 + grain + fine_detail * torch.randn(1, 3, 64, 64)
    result = coarse.add_coarse_correction(image, (16, 16), lambda x: torch.full_like(x, 0.5), True)
    assert result.std() < 0.3 * image.std() if is_corrected else torch.equal(result, image)


def test_denoise_uses_the_soft_setting():
    assert load("denoise").coarse_pass == "soft"


@pytest.mark.parametrize("channels", [1, 3])
def test_tone_takes_the_light_from_the_copy_and_keeps_the_fine_detail(channels):
    checkerboard = 0.05 * (-1) ** (torch.arange(64)[:, None] + torch.arange(64))
    original = torch.full((1, channels, 64, 64), 0.1)
    uneven = original + torch.linspace(0.3, 0.5, 64) + checkerboard
    result = coarse.take_coarse_tone(uneven, original, (16, 16), lambda x: 5 * x)
    torch.testing.assert_close(
        F.avg_pool2d(result, 4), torch.full((1, channels, 16, 16), 0.5), atol=2e-3, rtol=0
    )
    assert ((result - 0.5) / checkerboard).min() > 0.7


def test_lowlight_lights_a_large_photo_as_it_lights_a_small_copy(monkeypatch):
    monkeypatch.setattr(coarse, "COARSE_PIXEL_COUNT", 128 * 128)
    large = cv2.resize(DEGRADED["lowlight"][0], (640, 640), interpolation=cv2.INTER_CUBIC).clip(0, 1)

    def downsample(image):
        return cv2.resize(image, (128, 128), interpolation=cv2.INTER_AREA)

    single_pass_net = load("lowlight")
    single_pass_net.coarse_pass = "off"
    small = restore("lowlight", downsample(large))
    assert (
        psnr(small, downsample(restore("lowlight", large)))
        > 40
        > psnr(small, downsample(restore(single_pass_net, large)))
    )


def test_smoothing_removes_a_blotch_and_keeps_each_surfaces_gain():
    original = torch.full((1, 3, 96, 128), 0.8)
    original[..., :64] = 0.1
    expected = torch.where(original < 0.5, 0.3, 0.8)
    blotched = expected.clone()
    blotched[..., 40:52, 20:32] = 0.5
    error = (coarse.smooth_tone_gain(blotched, original) - expected).abs()
    assert error[..., 44:48, 24:28].max() < 0.03
    assert error.mean() < 0.01


def test_smoothing_skips_an_image_that_is_dark_throughout():
    original, restored = torch.full((1, 3, 32, 32), 0.05), torch.rand(1, 3, 32, 32)
    assert torch.equal(coarse.smooth_tone_gain(restored, original), restored)


@given(st.integers(1, 40), st.integers(1, 40), st.sampled_from([1, 3]))
def test_smoothing_preserves_an_unchanged_image_of_any_size(height, width, channel_count):
    image = 0.4 + 0.6 * torch.rand(1, channel_count, height, width)
    torch.testing.assert_close(coarse.smooth_tone_gain(image, image), image)


def test_smoothing_clips_no_highlight():
    original = torch.full((1, 3, 64, 64), 0.4)
    original[:, 0] = 0.6
    restored = 2 * original
    restored[..., 24:40, 24:40] = 1.5 * original[..., 24:40, 24:40]
    restored[:, 1:, :, :] *= 1.2
    smoothed = coarse.smooth_tone_gain(restored, original)
    assert 0.9 < smoothed[0, 0, 32, 32] < 0.98
