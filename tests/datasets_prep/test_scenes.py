"""Validation images share no scene with the training images."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.datasets_prep.miniatures import run_prepare, save_image, save_pair

# Each function gives the degraded and the clean path of frame n of a scene.
LAYOUTS = {
    "gopro": lambda scene, n: [
        f"train/GOPR037{scene}_11_0{n % 2}/{role}/{n}.png" for role in ("blur", "sharp")
    ],
    "gopro flat": lambda scene, n: [
        f"train/{role}/GOPR037{scene}_11_00_{n}.png" for role in ("input", "target")
    ],
    "sidd": lambda scene, n: [
        f"Data/00{n}{scene}_00{scene}_S6/00{n}{scene}_{role}_SRGB_010.PNG" for role in ("NOISY", "GT")
    ],
    "realblur-j": lambda scene, n: [f"train/{role}/scene00{scene}-{n}.png" for role in ("input", "target")],
}


def prepare_scenes(tmp_path, layout, frame_counts):
    for scene, frame_count in enumerate(frame_counts):
        for frame in range(frame_count):
            save_pair(
                *(tmp_path / "source" / path for path in LAYOUTS[layout](scene, frame)), 10 * scene + frame
            )
    output = run_prepare(layout.split()[0], tmp_path / "source", "--out", tmp_path / "out", "--val", 2)
    indexes = (next(Path(tmp_path).glob(f"out/*/{split}/index.json")) for split in ("train", "val"))
    return output, *(json.loads(path.read_text())["images"] for path in indexes)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_smallest_scene_is_held_out_whole(tmp_path, layout):
    output, training, validation = prepare_scenes(tmp_path, layout, [4, 3, 5])
    assert (len(training), len(validation)) == (9, 2) and "Held 3 of the 12" in output
    assert all(any(text in key for text in ("GOPR0371", "_001_", "scene001")) for key in validation)


def test_a_single_scene_is_not_passed_off_as_held_out(tmp_path):
    output, training, validation = prepare_scenes(tmp_path, "gopro", [5])
    assert "One scene cannot be split" in output and validation.keys() < training.keys()


@pytest.mark.parametrize(("mismatch_count", "is_reported"), [(2, False), (6, True)])
def test_a_benchmark_is_doubted_only_if_many_pairs_differ(tmp_path, mismatch_count, is_reported):
    for index in range(8):
        pixels = np.random.default_rng(index).integers(256, size=(2, 24, 24, 3), dtype=np.uint8)
        save_image(tmp_path / f"source/Test/Low/{index}.png", pixels[int(index < mismatch_count)])
        save_image(tmp_path / f"source/Test/Normal/{index}.png", pixels[0])
    output = run_prepare("lol-v2-real", tmp_path / "source", "--out", tmp_path / "out")
    assert ("do not look like the same scene" in output) == is_reported
