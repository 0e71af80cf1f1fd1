"""The `eaformer prepare` commands as functions. Each returns the lines to print."""

import zlib
from pathlib import Path

import numpy as np

from eaformer_arch.data.diagnostics import Diagnostics
from eaformer_arch.data.image_sets import ImageSet, pair_sets
from eaformer_arch.data.lmdb_cache import is_lmdb
from eaformer_arch.data.pairing import list_named_images
from eaformer_arch.data.patch_grid import PatchGrid
from eaformer_arch.degradations import DEGRADATIONS, settings_of
from eaformer_arch.errors import InputError
from eaformer_arch.files.images import from_float, to_float

from .builder import PrepareOptions, build_dataset
from .catalogue import DATASETS, DEFAULT_PATCH_GRID
from .discovery import find_splits
from .records import Preprocessing
from .samples import SourceSample


def prepare_benchmark(name: str, source: Path, options: PrepareOptions) -> list[str]:
    dataset, diagnostics = DATASETS[name], Diagnostics()
    splits = find_splits(dataset, source, options.split, diagnostics)
    preprocessing = Preprocessing(gray=dataset.gray, gray_copy=dataset.gray_copy, patches=dataset.patches)
    return build_dataset(dataset.name, splits, preprocessing, options, diagnostics, dataset)


def prepare_pairs(
    lq: Path, gt: Path, name: str, options: PrepareOptions, patches: PatchGrid | None = DEFAULT_PATCH_GRID
) -> list[str]:
    if lq.resolve() == gt.resolve():
        raise InputError(
            f"--lq and --gt are both {lq}; put the degraded and the clean images in two directories"
        )
    for directory in (lq, gt):
        if not directory.is_dir() or is_lmdb(directory):
            raise InputError(f"{directory} is not a directory of images")
    pairing = pair_sets(ImageSet(lq, exclude=gt), ImageSet(gt, exclude=lq))
    samples = [SourceSample(*pair) for pair in pairing.pairs]
    return build_dataset(
        name, {options.split or "train": samples}, Preprocessing(patches=patches), options, pairing
    )


def prepare_clean(
    source: Path,
    name: str,
    options: PrepareOptions,
    patches: PatchGrid | None = DEFAULT_PATCH_GRID,
    gray: bool = False,
) -> list[str]:
    diagnostics = Diagnostics()
    samples = [
        SourceSample(stem, None, path)
        for path, stem in list_named_images(source, diagnostics.messages).items()
    ]
    preprocessing = Preprocessing(gray=gray, patches=patches)
    return build_dataset(name, {options.split or "train": samples}, preprocessing, options, diagnostics)


def prepare_synthetic(
    source: Path,
    name: str,
    task: str,
    options: PrepareOptions,
    patches: PatchGrid | None = DEFAULT_PATCH_GRID,
    gray: bool = False,
    seed: int = 0,
    copies: int = 1,
    sigma: float | None = None,
    strength: float | None = None,
) -> list[str]:
    """Degrade each clean image `copies` times. The result depends only on `seed` and the image's name."""
    if task not in DEGRADATIONS:
        raise InputError(f"--task {task!r} is not one of {', '.join(DEGRADATIONS)}")
    if sigma is not None and "sigma" not in settings_of(task):
        raise InputError(f"--sigma applies to --task noise, not {task}")
    if strength is not None and "strength" not in settings_of(task):
        raise InputError(f"--strength does not apply to --task {task}")
    parameters = {
        key: value for key, value in {"sigma": sigma, "strength": strength}.items() if value is not None
    }

    def degrade_image(clean: np.ndarray, image_name: str) -> np.ndarray:
        rng = np.random.default_rng([seed, zlib.crc32(ascii(image_name).encode())])
        return from_float(DEGRADATIONS[task](to_float(clean), rng, **parameters), clean.dtype)

    diagnostics = Diagnostics()
    samples = [
        SourceSample(f"{stem}_{copy + 1}" if copies > 1 else stem, None, path)
        for path, stem in list_named_images(source, diagnostics.messages).items()
        for copy in range(copies)
    ]
    preprocessing = Preprocessing(gray=gray, degrade=degrade_image, patches=patches)
    return build_dataset(name, {options.split or "train": samples}, preprocessing, options, diagnostics)
