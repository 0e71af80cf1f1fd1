from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage import data
from skimage.metrics import peak_signal_noise_ratio

from eaformer_arch.degradations import DEGRADATIONS
from tests.datasets_prep.miniatures import make_image, read_lmdb_images, run_prepare, save_image

WITH_STRENGTH = ["rain", "snow", "blur", "defocus", "lowlight", "shadows", "backlight"]


def apply_degradation(task, clean, seed=0, **settings):
    return DEGRADATIONS[task](clean, np.random.default_rng(seed), **settings)


@pytest.mark.parametrize("task", sorted(DEGRADATIONS.keys() - {"gaussian"}))
@given(st.integers(1, 50), st.integers(1, 50), st.sampled_from([1, 3]), st.integers(0, 999))
def test_any_image_keeps_its_shape_dtype_and_range_and_a_seed_fixes_the_result(
    task, height, width, channel_count, seed
):
    clean = np.random.default_rng(seed).random((height, width, channel_count), np.float32)
    clean.flags.writeable = False
    degraded = apply_degradation(task, clean, seed)
    assert (degraded.shape, degraded.dtype) == (clean.shape, np.float32)
    assert 0 <= degraded.min() <= degraded.max() <= 1
    np.testing.assert_array_equal(degraded, apply_degradation(task, clean, seed))


@pytest.mark.parametrize("task", WITH_STRENGTH)
def test_strength_runs_from_visible_to_severe(task):
    clean = (data.astronaut()[:256, 128:384] / 255).astype(np.float32)
    scores = [peak_signal_noise_ratio(clean, apply_degradation(task, clean, strength=s)) for s in (0, 0.5, 1)]
    assert 35 > scores[0] > scores[1] > scores[2] > 4


@pytest.mark.parametrize("task", ["blur", "defocus"])
@given(st.integers(0, 999))
def test_blur_spreads_a_point_without_moving_it(task, seed):
    point = np.zeros((61, 61, 1), np.float32)
    point[30, 30] = 0.9  # Brighter would count as clipped, and give more light.
    light = (apply_degradation(task, point, seed)[..., 0] / 0.9) ** 2.2
    assert light.max() < 0.5
    assert light.sum() == pytest.approx(1, abs=0.05)
    assert [np.average(axis, weights=light) for axis in np.indices(light.shape)] == pytest.approx(
        [30, 30], abs=0.3
    )


@pytest.mark.parametrize("task", ["rain", "snow"])
def test_weather_only_adds_light_and_reaches_the_edges(task):
    clean = np.full((64, 64, 3), 0.3, np.float32)
    added = np.mean([apply_degradation(task, clean, seed) - clean for seed in range(200)], axis=0)
    assert added.min() > 0
    assert added[[0, -1]].mean() == pytest.approx(added.mean(), rel=0.1)


def prepare_synthetic(*options, out="datasets", split="test"):
    run_prepare("synthetic", "photos", "--name", "Made", "--out", out, "--split", split, *options)
    return [read_lmdb_images(Path(out, "Made", split), side) for side in ("lq", "gt")]


@pytest.mark.parametrize(("options", "sigma"), [((), 25), (("--sigma", 10), 10)])
def test_grey_gaussian_pairs(options, sigma):
    save_image(Path("photos/a.png"), np.full((200, 200, 3), (100, 120, 160), np.uint8))
    noisy, clean = (side["a"] for side in prepare_synthetic("--task", "noise", "--gray", *options))
    assert noisy.shape == (200, 200)
    assert (clean == round(0.114 * 100 + 0.587 * 120 + 0.299 * 160)).all()
    noise = noisy.astype(float) - clean
    assert (noise.mean(), noise.std()) == pytest.approx((0, sigma), abs=0.4)


def test_a_result_depends_on_the_seed_and_name_alone():
    save_image(Path("photos/b.png"), make_image(0, True, dtype=np.uint16))
    first = prepare_synthetic("--task", "rain", out="1")[0]["b"]
    assert first.dtype == np.uint16
    save_image(Path("photos/a.png"), make_image(0, True, dtype=np.uint16))
    again = prepare_synthetic("--task", "rain", "--workers", 1, out="2")[0]
    np.testing.assert_array_equal(again["b"], first)
    assert (again["a"] != first).any()
    assert (prepare_synthetic("--task", "rain", "--seed", 1, out="3")[0]["b"] != first).any()


def test_no_copy_of_a_held_out_photo_is_trained_on():
    for n in range(3):
        save_image(Path(f"photos/{n}.png"), make_image(n, True))
    snowy, _ = prepare_synthetic("--task", "snow", "--copies", 2, "--val", 1, split="train")
    assert sorted(snowy) == ["0_1", "0_2", "2_1", "2_2"]
    assert (snowy["0_1"] != snowy["0_2"]).any()
    assert list(read_lmdb_images(Path("datasets/Made/val"), "lq")) == ["1_2"]
