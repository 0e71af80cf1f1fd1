"""Each row of the cards: which images, and how a result is measured. Images are 8-bit RGB, as in files."""

from argparse import ArgumentParser
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.io import loadmat

from eaformer_arch.data.patches import compute_center_window
from eaformer_arch.evaluation.fidelity import ScoredPair, compute_psnr
from eaformer_arch.evaluation.protocols import PROTOCOLS
from eaformer_arch.files.images import from_float, list_images, read_image, to_float, to_rgb

from . import unseen_degradations

Pairs = Iterator[tuple[np.ndarray, np.ndarray]]
SOURCES = {
    "kodak": "Kodak24 at full size.",
    "polyu": "PolyU's CroppedImages: *_real.JPG and *_mean.JPG.",
    "cbsd68": "CBSD68.",
    "sidd": "A directory with one block of SIDD as noisy.mat and gt.mat.",
    "lol": "LOL-v1's eval15, with low/ and high/.",
    "dicm": "DICM.",
    "rain100l": "Rain100L: norain-*.png and rainy/rain-*.png.",
    "levin": "Levin09.mat, with eight kernels. Reading it needs h5py.",
    "gopro": "GoPro's test pairs, or a subset, in input/ and target/.",
    "hide": "HIDE's test pairs, or a subset, in input/ and target/.",
}
SLICE_STRIDE, SLICE_CROP_SIZE = 4, 384


def build_psnr_metric(protocol: str) -> Callable[[np.ndarray, np.ndarray], float]:
    return lambda result, clean: compute_psnr(
        PROTOCOLS[protocol].prepare(ScoredPair(to_float(result), to_float(clean)))
    )


class Metric(NamedTuple):
    name: str = "PSNR"
    measure: Callable[[np.ndarray, np.ndarray], float] = build_psnr_metric("rgb")
    summarise: Callable[[np.ndarray], float] = np.mean
    is_gain: bool = False  # Subtract each input's score before summarising.


class Case(NamedTuple):
    model: str
    name: str
    sources: tuple[str, ...]
    pairs: Callable[..., Pairs]
    metrics: tuple[Metric, ...] = (Metric(),)


def read_rgb(path: Path) -> np.ndarray:
    return to_rgb(read_image(path).pixels)


def read_pairs(pattern: str, degraded: str, clean: str, directory: Path) -> Pairs:
    for path in sorted(directory.glob(pattern)):
        yield (
            read_rgb(path),
            read_rgb(directory / path.relative_to(directory).as_posix().replace(degraded, clean)),
        )


def read_slice(directory: Path) -> Pairs:
    """The centre crop of every fourth pair, in name order."""
    for path in sorted(directory.glob("input/*.png"))[::SLICE_STRIDE]:
        degraded, clean = read_rgb(path), read_rgb(directory / "target" / path.name)
        window = compute_center_window(clean, SLICE_CROP_SIZE)
        yield degraded[window], clean[window]


def read_identity_pairs(directory: Path) -> Pairs:
    return ((image, image) for image in map(read_rgb, list_images(directory)))


def generate_noisy_pairs(directory: Path) -> Pairs:
    for clean, _ in read_identity_pairs(directory):
        noise = np.random.RandomState(0).normal(0, 25 / 255, clean.shape)
        yield from_float(to_float(clean) + noise, np.uint8), clean


def read_sidd_block(directory: Path) -> Pairs:
    noisy, clean = (
        next(array for key, array in loadmat(directory / name).items() if not key.startswith("__"))
        for name in ("noisy.mat", "gt.mat")
    )
    yield noisy, clean


def generate_degraded_pairs(degradation: Callable[..., np.ndarray], directory: Path) -> Pairs:
    for index, (clean, _) in enumerate(read_identity_pairs(directory)):
        yield degradation(clean, index % 6 / 5, np.random.default_rng(index)), clean


def generate_shaken_pairs(directory: Path, levin: Path) -> Pairs:
    import h5py  # MATLAB's newer files are HDF5, and hold each array transposed.

    with h5py.File(levin) as file:
        kernels = [file[reference][:].T for reference in file["kernels"][:].ravel()]
    for index, (clean, _) in enumerate(read_identity_pairs(directory)):
        yield (
            unseen_degradations.add_shake(clean, kernels[index % len(kernels)], np.random.default_rng(index)),
            clean,
        )


def measure_new_clipping(result: np.ndarray, original: np.ndarray) -> float:
    """The percentage of pixels whose largest channel was under 240 and is now 254 or more."""
    return 100 * float(np.mean((original.max(2) < 240) & (result.max(2) >= 254)))


def measure_darkest_quarter(result: np.ndarray, original: np.ndarray) -> float:
    levels = original.mean(2)
    return float(result[levels <= np.quantile(levels, 0.25)].mean())


def build_identity_case(model: str) -> Case:
    metrics = Metric("median PSNR", summarise=np.median), Metric("worst PSNR", summarise=np.min)
    return Case(model, "Kodak, undamaged", ("kodak",), read_identity_pairs, metrics)


PSNR_AND_WORST_GAIN = Metric(), Metric("worst PSNR gain", summarise=np.min, is_gain=True)
EXPOSURE = (
    Metric("% newly burnt out", measure_new_clipping),
    Metric("worst % newly burnt out", measure_new_clipping, np.max),
    Metric("level of the darkest quarter", measure_darkest_quarter),
)
CASES = [
    Case("denoise", "PolyU", ("polyu",), partial(read_pairs, "*_real.JPG", "_real", "_mean")),
    Case("denoise", "CBSD68, σ = 25, clipped", ("cbsd68",), generate_noisy_pairs),
    Case("denoise", "A SIDD block", ("sidd",), read_sidd_block),
    build_identity_case("denoise"),
    Case("lowlight", "LOL-v1", ("lol",), partial(read_pairs, "low/*.png", "low/", "high/")),
    Case("lowlight", "DICM", ("dicm",), read_identity_pairs, EXPOSURE),
    build_identity_case("lowlight"),
    Case(
        "derain",
        "Rain100L",
        ("rain100l",),
        partial(read_pairs, "rainy/*.png", "rainy/", "no"),
        (Metric("PSNR of luma", build_psnr_metric("rain")),),
    ),
    Case(
        "derain",
        "Kodak, unseen rain",
        ("kodak",),
        partial(generate_degraded_pairs, unseen_degradations.add_rain),
    ),
    build_identity_case("derain"),
    Case(
        "desnow",
        "Kodak, unseen snow",
        ("kodak",),
        partial(generate_degraded_pairs, unseen_degradations.add_snow),
    ),
    build_identity_case("desnow"),
    Case("deblur", "Kodak, Levin's kernels", ("kodak", "levin"), generate_shaken_pairs),
    Case("deblur", "GoPro slice", ("gopro",), read_slice, PSNR_AND_WORST_GAIN),
    Case("deblur", "HIDE slice", ("hide",), read_slice, PSNR_AND_WORST_GAIN),
    build_identity_case("deblur"),
    Case(
        "defocus",
        "Kodak, unseen apertures",
        ("kodak",),
        partial(generate_degraded_pairs, unseen_degradations.add_defocus),
    ),
    build_identity_case("defocus"),
]


def add_source_arguments(parser: ArgumentParser) -> None:
    for source, description in SOURCES.items():
        parser.add_argument(f"--{source}", type=Path, help=description)
    models = list(dict.fromkeys(case.model for case in CASES))
    parser.add_argument("--only", nargs="+", choices=models, default=models, help="Models to score.")
