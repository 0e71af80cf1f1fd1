"""The functional checks besides the recipe."""

import os
import subprocess
import sys
from importlib.util import find_spec

from .implementations import ROOT
from .scheduler import JobContext

MAX_TEST_WORKER_COUNT = 6
MAX_PSNR_LOSS = 0.1  # dB, of half precision against float32


def run_cuda_tests(context: JobContext) -> None:
    # The other files may import optional packages.
    paths = [
        path for path in sorted((ROOT / "tests").rglob("test_*.py")) if b"mark.cuda" in path.read_bytes()
    ]
    command = [sys.executable, "-u", "-m", "pytest", "-v", "--tb=short", "--durations=10", "-m", "cuda"]
    if find_spec("xdist") and not context.is_small:
        command += ["--numprocesses", str(min(MAX_TEST_WORKER_COUNT, os.cpu_count() or 1))]
    summary = ""
    with subprocess.Popen(
        [*command, *map(str, paths)], cwd=ROOT, stdout=subprocess.PIPE, text=True
    ) as process:
        for line in process.stdout or ():
            print(line, end="")
            summary = line.strip("= \n") or summary
    if process.returncode:
        raise RuntimeError(f"pytest: {summary}")
    context.add_record("summary", text=f"pytest: {summary}")


def compare_precisions(context: JobContext) -> None:
    import numpy as np
    import torch
    from skimage import data
    from skimage.metrics import peak_signal_noise_ratio

    from eaformer_arch import load, restore

    size, net = 32 if context.is_small else 512, load("denoise")
    clean = data.astronaut()[:size, :size] / np.float32(255)
    noisy = (clean + np.random.default_rng(0).normal(0, 25 / 255, clean.shape).astype(np.float32)).clip(0, 1)
    scores = {}
    for name in ("float32", "bfloat16", "float16"):
        restored = restore(net, noisy, device=context.device, dtype=getattr(torch, name), progress=False)
        scores[name] = peak_signal_noise_ratio(clean, restored)
    listing = ", ".join(f"{name} {psnr:.3f}" for name, psnr in scores.items())
    context.add_record("summary", text=f"PSNR of the bundled denoiser at σ = 25: {listing}")
    if not all(psnr > scores["float32"] - MAX_PSNR_LOSS for psnr in scores.values()):
        raise RuntimeError(f"half precision loses more than {MAX_PSNR_LOSS} dB")
