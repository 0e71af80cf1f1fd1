from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from datasets_prep.catalogue import DATASETS
from eaformer_arch.data.patch_grid import PatchGrid
from eaformer_arch.data.patches import compute_patch_windows
from tests.datasets_prep.miniatures import assert_holds, run_prepare, save_pair


def list_corners(image, patches):
    return [(rows.start, columns.start) for rows, columns in compute_patch_windows(image, patches)]


@given(st.integers(1, 90), st.integers(41, 90), st.integers(8, 40), st.integers(4, 40))
def test_patches_cover_the_image_once_each_at_full_size(height, width, size, stride):
    covered = np.zeros((height, width, 1))
    patches = PatchGrid(size, min(stride, size))
    for window in compute_patch_windows(covered, patches):
        assert covered[window].shape[:2] == (min(size, height), size)
        covered[window] = 1
    assert covered.all()
    assert len(set(list_corners(covered, patches))) == len(list_corners(covered, patches))


@pytest.mark.parametrize(
    ("name", "shape", "rows", "columns"),
    [
        ("div2k", (801, 1400), [0, 289], [0, 416, 832, 888]),
        ("div2k", (800, 2000), [], []),
        ("sidd", (1280, 900), [0, 384, 768], [0, 384, 388]),
    ],
)
def test_published_grids(name, shape, rows, columns):
    assert list_corners(np.zeros((*shape, 1)), DATASETS[name].patches) == [
        (r, c) for r in rows for c in columns
    ]


def test_gopro_frame_gives_eight_patches_and_a_centre_crop():
    pair = save_pair(Path("train/input/a.png"), Path("train/target/a.png"), 1, size=(720, 1280))
    run_prepare("gopro", ".")
    grid = [(top, left) for top in (0, 208) for left in (0, 256, 512, 768)]
    patches = {
        f"a-{n}": [image[y : y + 512, x : x + 512] for image in pair] for n, (y, x) in enumerate(grid, 1)
    }
    assert_holds(Path("datasets/GoPro/train"), patches)
    assert_holds(Path("datasets/GoPro/val"), {"a": [image[232:488, 512:768] for image in pair]})


def test_dpdd_validation_is_cropped_even_when_prepared_alone():
    pair = save_pair(Path("val_c/source/A2.png"), Path("val_c/target/A1.png"), 1, size=(260, 300))
    run_prepare("dpdd", ".")
    assert_holds(Path("datasets/DPDD/val"), {"A2": [image[2:258, 22:278] for image in pair]})


def test_low_light_is_validated_on_whole_scenes():
    pair = save_pair(Path("our485/low/1.png"), Path("our485/high/1.png"), 1, size=(260, 300))
    run_prepare("lol-v1", ".")
    assert_holds(Path("datasets/LOL-v1/val"), {"1": pair})


def test_dpdd_keeps_the_twenty_sharpest_of_28_patches():
    rng = np.random.default_rng(0)
    contrast = cv2.resize(rng.random((4, 6)), (1680, 1120))
    image = (rng.random((1120, 1680)) * contrast * 65535).astype(np.uint16)
    grid = [(y, x) for y in (0, 204, 408, 608) for x in (0, 204, 408, 612, 816, 1020, 1168)]
    fitness = np.ones(28)
    for size in (3, 7, 11, 15):
        patches = (image[y : y + 512, x : x + 512] for y, x in grid)
        gradients = ([cv2.Sobel(p, cv2.CV_64F, *d, ksize=size) for d in ((1, 0), (0, 1))] for p in patches)
        sums = np.array([np.sqrt(dx**2 + dy**2).sum() for dx, dy in gradients])
        fitness *= (sums - sums.min()) / (sums.max() - sums.min())
    expected = [corner for corner, score in zip(grid, fitness, strict=True) if score >= sorted(fitness)[8]]
    assert len(expected) == 20
    assert list_corners(image[..., None], DATASETS["dpdd"].patches) == expected
    assert list_corners(np.zeros_like(image)[..., None], DATASETS["dpdd"].patches) == grid[8:]
