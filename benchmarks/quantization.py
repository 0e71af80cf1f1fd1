"""Measures the error of int16 quantization in a restored image, against float32. Prints a Markdown table.

    python -m benchmarks.quantization [MODEL ...]

Each bundled model restores three of scikit-image's photos, with the degradation that it was trained for.
"""

import os
import sys

import numpy as np
import torch
from skimage import data
from skimage.metrics import peak_signal_noise_ratio

from eaformer_arch import restore
from eaformer_arch.acceleration.halide.executor import MODE_VARIABLE
from eaformer_arch.degradations.chain import DEGRADATIONS
from eaformer_arch.files.images import from_float, to_float
from eaformer_arch.weights.files import list_bundled_names

DEGRADATION_TYPES = {"denoise": "noise", "derain": "rain", "desnow": "snow", "deblur": "blur"}


def main() -> None:
    os.environ[MODE_VARIABLE] = "always"
    images = [data.astronaut()[:400, :400], data.coffee()[:, :400], data.rocket()[:400, :400]]
    print("| Model | Largest difference, in 8-bit levels | In PSNR, dB |\n|---|---|---|")
    for model in sys.argv[1:] or list_bundled_names():
        levels, decibels = [], []
        for clean in map(to_float, images):
            degraded = from_float(
                DEGRADATIONS[DEGRADATION_TYPES.get(model, model)](clean, np.random.default_rng(0)), np.float32
            )
            outputs = [
                restore(model, degraded, device="cpu", dtype=dtype, progress=False)
                for dtype in (torch.float32, None)
            ]
            levels.append(255 * np.abs(outputs[0] - outputs[1]).max())
            decibels.append(np.ptp([peak_signal_noise_ratio(clean, output) for output in outputs]))
        print(f"| {model} | {max(levels):.2g} | {max(decibels):.1g} |", flush=True)


if __name__ == "__main__":
    main()
