"""Times one block in PyTorch tiles and as Halide kernels, and gives compilation's break-even point.

    python -m benchmarks.halide_blocks [--blocks 24x1@368 384x8@64+bdca] [--rounds 3]

A block is WIDTHxHEADS@SIZE. Times are CPU time over all threads, and the fastest round counts.
"""

import argparse
import os
import re
import time

import torch

from eaformer_arch.acceleration.halide.executor import MODE_VARIABLE, HalideExecutor
from eaformer_arch.network.backends.buffers import keep_temporaries_in_heap
from eaformer_arch.network.backends.executor import TileExecutor
from eaformer_arch.network.backends.settings import override_settings
from eaformer_arch.network.model import BDCA, DMFEF, Block, ChannelAttention
from tests.network.backends.helpers import run_module

BLOCKS = ["24x1@400", "48x1@280", "96x1@180", "192x4@120", "384x8@96+bdca"]
# The executor, and whether it may quantize to int16.
VARIANTS = (TileExecutor, False), (HalideExecutor, False), (HalideExecutor, True)


def measure_block(name: str, round_count: int) -> str:
    width, heads, size = map(int, re.findall(r"\d+", name))
    attention = (BDCA if name.endswith("bdca") else ChannelAttention)(width, heads, False)
    block = Block(width, DMFEF(width), attention, 2.66, bias=False, norm_bias=True)
    x = torch.randn(1, size, size, width).permute(0, 3, 1, 2)

    def time_variant(executor_class: type[TileExecutor], allow_int16: bool) -> float:
        features, start = x.clone(), time.process_time()
        with override_settings(allow_int16=allow_int16):
            run_module(block, features, executor_class=executor_class, in_place=True)
        return time.process_time() - start

    first, *later = ([time_variant(*variant) for variant in VARIANTS] for _ in range(1 + round_count))
    tiled, fused, quantized = map(min, zip(*later, strict=True))
    compilation = first[1] - fused
    break_even = f"{compilation / (tiled - fused) * x.numel() / 1e6:.0f}" if fused < tiled else "never"
    speedups = f"{tiled / fused:.2f}× | {tiled / quantized:.2f}×"
    return f"| {name} | {tiled:.3f} | {speedups} | {compilation:.1f} | {break_even} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--blocks", nargs="+", default=BLOCKS)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    os.environ[MODE_VARIABLE] = "always"
    keep_temporaries_in_heap()
    print("| Block | Tiles, s | Halide | Halide, int16 | Compilation, s | Break-even, M elements |")
    print("|---|---|---|---|---|---|")
    for name in arguments.blocks:
        print(measure_block(name, arguments.rounds), flush=True)


if __name__ == "__main__":
    main()
