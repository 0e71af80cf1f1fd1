"""Times `restore()` on a CPU beside Restormer, in interleaved rounds, and prints a Markdown table.

    python -m benchmarks.restoring --sizes 568x376 --implementations auto float32 restormer+tuned+compiled

Each implementation has its own process, and they take turns. The fastest round counts.

    auto, float32    restore() at that precision, with default settings
    ...+always       with EAFORMER_PIPELINES=always, after an untimed call that compiles every kernel
    ...+never        with EAFORMER_PIPELINES=never
    restormer...     see implementations.py; a compiled one gets an untimed call first
"""

import argparse
import os
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from multiprocessing import get_context

import numpy as np
import torch

from eaformer_arch import EAFormer, load, restore


@cache
def prepare_call(model: str, name: str, size: str) -> Callable[[], object]:
    width, height = map(int, size.split("x"))
    image = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    if name.startswith("restormer"):
        from .implementations import Implementation

        peer = Implementation(name, torch.device("cpu"), training=False)
        call = peer.prepare_inference(torch.from_numpy(image).permute(2, 0, 1)[None] / 255)
    else:
        precision, _, os.environ["EAFORMER_PIPELINES"] = name.partition("+")
        net, dtype = (
            EAFormer().eval() if model == "full" else load(model),
            {"float32": torch.float32}.get(precision),
        )
        call = partial(restore, net, image, device="cpu", dtype=dtype, progress=False)
    if "compiled" in name or "always" in name:
        call()
    return call


def time_call(model: str, name: str, size: str) -> tuple[float, int]:
    """Return the seconds, and the process's peak memory in bytes."""
    call, start = prepare_call(model, name, size), time.perf_counter()
    call()
    return time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default="full", help="full, or a bundled model's name")
    parser.add_argument("--sizes", nargs="+", metavar="WxH", default=["568x376"])
    parser.add_argument(
        "--implementations", nargs="+", default=["auto", "float32", "restormer+tuned+compiled"]
    )
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    names = arguments.implementations
    print(
        "| Size | Implementation | Seconds, by round | Time over the first | Peak MB |\n|---|---|---|---|---|"
    )
    for size in arguments.sizes:
        with ExitStack() as stack:
            pools = {
                name: stack.enter_context(ProcessPoolExecutor(1, get_context("spawn"))) for name in names
            }
            results: dict[str, list[tuple[float, int]]] = {name: [] for name in names}
            for name in names * arguments.rounds:
                results[name].append(pools[name].submit(time_call, arguments.model, name, size).result())
        for name, rounds in results.items():
            times = ", ".join(f"{seconds:.3g}" for seconds, _ in rounds)
            ratio = min(rounds)[0] / min(results[names[0]])[0]
            print(f"| {size} | {name} | {times} | {ratio:.2f}× | {rounds[-1][1] / 1e6:.0f} |", flush=True)


if __name__ == "__main__":
    main()
