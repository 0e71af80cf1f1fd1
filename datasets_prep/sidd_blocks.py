"""SIDD's validation blocks, which are published as two MATLAB arrays."""

from pathlib import Path

import numpy as np

from eaformer_arch.errors import InputError

from .samples import SourceSample


def read_blocks(noisy_file: Path, clean_file: Path) -> list[SourceSample]:
    noisy, clean = _read_array(noisy_file), _read_array(clean_file)
    if noisy.shape != clean.shape:
        raise InputError(f"{noisy_file} has shape {noisy.shape}, but {clean_file} has {clean.shape}")
    return [
        SourceSample(f"{image + 1:04}_{block + 1:02}", noisy[image, block], clean[image, block])
        for image, block in np.ndindex(noisy.shape[:2])
    ]


def _read_array(path: Path) -> np.ndarray:
    from scipy.io import matlab  # slow to import, and only SIDD needs it

    try:
        arrays = [value for value in matlab.loadmat(path).values() if isinstance(value, np.ndarray)]
    except Exception as error:  # SciPy raises many exception types for a corrupt file.
        raise InputError(f"{path}: not a readable MATLAB file ({error})") from error
    if len(arrays) != 1 or arrays[0].dtype != np.uint8 or arrays[0].ndim != 5 or arrays[0].shape[4] != 3:
        actual = ", ".join(f"{array.dtype} {array.shape}" for array in arrays) or "nothing"
        raise InputError(f"{path}: expected one uint8 array of images × blocks × H × W × 3, found {actual}")
    return arrays[0]
