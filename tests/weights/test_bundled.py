"""The bundled models do their jobs, and their output stays as it was when they were trained."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage
from skimage import data, draw, morphology
from skimage.metrics import peak_signal_noise_ratio as psnr

from eaformer_arch import load, restore
from eaformer_arch.files.option_files import read_yaml
from eaformer_arch.network.cost import count_multiply_adds
from eaformer_arch.training.model.provenance import describe_training
from eaformer_arch.weights.files import BUNDLED_DIRECTORY, list_bundled_names, read_weights
from eaformer_arch.weights.metadata import get_augmentations, get_list

CLEAN = data.astronaut()[60:188, 160:288] / np.float32(255)
NOISE = np.random.RandomState(0).standard_normal(CLEAN.shape).astype(np.float32)
POSITIONS = np.random.RandomState(0).randint(0, 108, (60, 2))
DIAGONAL = [0, 42, 84, 127]
PINNED = json.loads(Path(__file__).with_name("bundled_outputs.json").read_text())


def apply_overlay(shapes, opacity):
    mask = np.zeros(CLEAN.shape[:2], np.float32)
    for shape in shapes:
        mask[shape] = opacity
    return CLEAN + ndimage.gaussian_filter(mask, 0.6)[..., None] * (1 - CLEAN)


def blur_image(kernel):
    return ndimage.convolve(CLEAN, kernel[..., None] / kernel.sum())


# The degradation, and the decibels that the model must win back.
DEGRADED = {
    "denoise": (np.clip(CLEAN + 0.1 * NOISE, 0, 1), 8),
    "lowlight": (np.clip(0.15 * CLEAN**1.5 + 0.004 * NOISE, 0, 1), 8),
    "derain": (apply_overlay((draw.line(y, x, y + 20, x + 4) for y, x in POSITIONS), 0.8), 6),
    "desnow": (apply_overlay((draw.disk(position + 10, 2) for position in POSITIONS), 0.9), 6),
    "deblur": (blur_image(np.eye(7)), 1.5),
    "defocus": (blur_image(morphology.disk(3)), 2),
}
MIN_CLEAN_IMAGE_PSNR = {
    "denoise": 40,
    "lowlight": 30,
    "derain": 38,
    "desnow": 35,
    "deblur": 35,
    "defocus": 33,
}
each_model = pytest.mark.parametrize("name", list_bundled_names())


def test_the_models_are_there_and_small():
    assert list_bundled_names() == sorted(DEGRADED)
    sizes = [file.stat().st_size for file in BUNDLED_DIRECTORY.iterdir()]
    assert max(sizes) <= 5_000_000 and sum(sizes) <= 24_000_000


@each_model
def test_a_model_is_cheap_and_says_what_it_is_for_and_on_what_license(name):
    assert count_multiply_adds(load(name), 512, 512).total <= 250_000 * 512**2
    metadata = read_weights(name).metadata
    assert metadata["task"] and metadata["terms"]
    assert metadata["origin"].startswith(f"the bundled {name} model")


@each_model
def test_a_model_records_the_augmentations_of_its_recipe_and_its_training_sets(name):
    recipes = Path(__file__).parents[2].glob("options/train/Bundled_*.yml")
    recipe = read_yaml(next(path for path in recipes if path.stem.lower() == f"bundled_{name}"))
    expected = describe_training(recipe["datasets"]["train"] | {"dataroot_gt": None, "mix": None})
    assert load(name).augmentations == get_augmentations(expected)
    training_sets = get_list(read_weights(name).metadata, "training_sets")
    assert training_sets and ("BSD400" in training_sets) == (name in ("denoise", "lowlight"))


@each_model
def test_output_is_pinned_and_better_than_the_input(name):
    degraded, gain = DEGRADED[name]
    restored = restore(name, degraded, device="cpu")
    np.testing.assert_allclose(restored[DIAGONAL, DIAGONAL], PINNED[name], rtol=0, atol=2e-4)
    assert psnr(CLEAN, restored) > psnr(CLEAN, degraded) + gain


@each_model
def test_a_good_image_is_left_alone(name):
    assert psnr(CLEAN, restore(name, CLEAN)) > MIN_CLEAN_IMAGE_PSNR[name]
