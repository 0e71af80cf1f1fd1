"""What scoring needs to know about the public benchmarks: their names, test sizes and shared scenes."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from .index import read_benchmark_name

# A test holds these to the catalogue in `datasets_prep`.
TEST_IMAGE_COUNTS = {
    **{"Test100": 98, "Rain100L": 100, "Rain100H": 100, "Test1200": 1200, "Test2800": 2800},
    **{"GoPro": 1111, "HIDE": 2025, "RealBlur-R": 980, "RealBlur-J": 980, "DPDD": 76},
    **{"Set12": 12, "BSD68": 68, "Urban100": 100, "CBSD68": 68, "Kodak24": 24, "McMaster": 18, "SIDD": 1280},
    **{"CSD": 2000, "LOL-v1": 15, "LOL-v2-real": 100, "LOL-v2-synthetic": 100},
}
_ALIASES = {
    **{"BSD400": "BSD400", "BSDS500": "BSD400", "BSD500": "BSD400", "Set68": "BSD68"},
    **{"Kodak": "Kodak24", "McM": "McMaster", "GOPRO_Large": "GoPro", "HIDE_dataset": "HIDE"},
    **{"LOLdataset": "LOL-v1", "our485": "LOL-v1", "eval15": "LOL-v1", "Real_captured": "LOL-v2-real"},
}
# (training set, test set): how many of the test set's scenes the training set contains.
_SHARED_SCENES = {
    **{("BSD400", test_set): "75 of the 100" for test_set in ("Rain100L", "Rain100H")},
    **{
        (name, test_set): "25 of the 100"
        for name in ("BSD68", "CBSD68")
        for test_set in ("Rain100L", "Rain100H")
    },
    ("LOL-v1", "LOL-v2-real"): "91 of the 100",
    ("LOL-v2-real", "LOL-v1"): "some of the",
}
_NOT_TEST_DIRECTORY = re.compile(r"(train|val)(ing|id|idation|_c|\d*)|our485", re.IGNORECASE)
# Enough for `GoPro/test/GOPR0384_11_00/sharp`. Directories further up say nothing about the images.
_PATH_DEPTH = 4


def _normalize_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


_BENCHMARK_BY_NAME = {
    _normalize_name(alias): name
    for alias, name in ({name: name for name in TEST_IMAGE_COUNTS} | _ALIASES).items()
}


def identify_benchmark(root: Path) -> str:
    """Return the benchmark that `root` was prepared from, or that its path names, or an empty string."""
    names = (_BENCHMARK_BY_NAME.get(_normalize_name(name), "") for name in _list_directory_names(root))
    return read_benchmark_name(root) or next(filter(None, names), "")


def identify_test_set(set_name: str, roots: list[Path]) -> str:
    """Return the benchmark whose test split a scored set is, or is named as, or an empty string."""
    names = [_BENCHMARK_BY_NAME.get(_normalize_name(set_name), "")]
    if len(roots) == 1:
        if not any(map(_NOT_TEST_DIRECTORY.fullmatch, _list_directory_names(roots[0]))):
            names.insert(0, identify_benchmark(roots[0]))
        elif read_benchmark_name(roots[0]):
            return ""
    return next((name for name in names if name in TEST_IMAGE_COUNTS), "")


def format_coverage(test_set: str, image_count: int) -> str:
    """Return `50 of 98`, for example. Empty if `image_count` is the official count, or none is known."""
    official_count = TEST_IMAGE_COUNTS.get(test_set, image_count)
    if image_count == official_count:
        return ""
    return f"{image_count:,} {'of' if image_count < official_count else 'instead of'} {official_count:,}"


def list_known_overlaps(training_sets: Iterable[str], test_set: str) -> list[str]:
    """Describe each of `training_sets` that is known to contain scenes of `test_set`."""
    names = sorted({_BENCHMARK_BY_NAME.get(_normalize_name(name), name) for name in training_sets})
    return [
        f"{name} contains {_SHARED_SCENES[name, test_set]} test scenes of {test_set}"
        for name in names
        if (name, test_set) in _SHARED_SCENES
    ]


def _list_directory_names(root: Path) -> list[str]:
    """Innermost first. Symlinks are not resolved, because the user's name for a directory identifies it."""
    return list(Path(os.path.abspath(root)).parts[: -_PATH_DEPTH - 1 : -1])  # noqa: PTH100
