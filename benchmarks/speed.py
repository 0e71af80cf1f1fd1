"""The full-size EAFormer beside Restormer, as published and tuned. Prints Markdown tables.

It runs on the CPU. `python -m benchmarks.gpu` has the GPU's timings.

    python -m benchmarks.speed inference [--sizes 512x512 1280x720] [--contenders NAME ...] [--rounds 2]
    python -m benchmarks.speed training  [--sizes 128x128] [--batch 1]
    python -m benchmarks.speed saved     # activations kept for the backward pass

Each case has its own process, and the implementations alternate. implementations.py explains their names.
"""

import argparse
from collections.abc import Iterator, Sequence
from typing import Any

from .case import measure_case

# Ours comes first. All are float32.
# `basicsr train` runs EAFormer as "tuned".
IMPLEMENTATIONS = {
    "inference": [
        "eaformer",
        "restormer+tuned+compiled",
        "eaformer+tuned",
        "restormer+tuned",
        "restormer",
    ],
    "training": ["eaformer+tuned", "eaformer", "restormer", "restormer+tuned"],
    "saved": ["eaformer+checkpointed", "eaformer", "restormer"],
}


def compare_implementations(
    task: str,
    sizes: Sequence[str],
    implementations: Sequence[str] = (),
    *,
    batch: int = 1,
    rounds: int = 1,
) -> Iterator[str]:
    """The lines of a table, each as soon as it is known."""
    implementations = implementations or IMPLEMENTATIONS[task]
    has_floor = task == "inference"
    rate = measure_case(task="rate", device="cpu").get("multiply_adds_per_second") if has_floor else None
    ratio_of = "bytes" if task == "saved" else "seconds"
    yield f"| {task}, batch {batch} | Implementation | Seconds | Against the first | MB |"
    yield "|---|---|---|---|---|"
    for size in sizes:
        width, height = map(int, size.split("x"))
        case = {
            "task": task,
            "device": "cpu",
            "height": height,
            "width": width,
            "batch": batch,
        }
        best: dict[str, dict[str, Any]] = {}
        for rounds_left in reversed(range(rounds)):
            for name in implementations:
                results = measure_case(implementation=name, **case), best.get(name, {})
                best[name] = min(results, key=lambda result: result.get("seconds", float("inf")))
                if not rounds_left:
                    yield _format_row(size, name, best[name], best[implementations[0]], ratio_of)
        if rate:
            floor = {"seconds": batch * _count_multiply_adds(height, width) / rate}
            yield _format_row(
                size, f"floor, at {2 * rate / 1e9:.0f} GFLOP/s", floor, best[implementations[0]], ratio_of
            )


def _format_row(size: str, name: str, result: dict[str, Any], first: dict[str, Any], ratio_of: str) -> str:
    if "failed" in result:
        return f"| {size} | {name} | failed: {result['failed']} | | |"
    seconds = f"{result['seconds']:.3g}" if "seconds" in result else ""
    ratio = f"{result[ratio_of] / first[ratio_of]:.2f}×" if ratio_of in result.keys() & first else ""
    megabytes = f"{result['bytes'] / 1e6:.0f}" if "bytes" in result else ""
    return f"| {size} | {name} | {seconds} | {ratio} | {megabytes} |"


def _count_multiply_adds(height: int, width: int) -> int:
    from eaformer_arch.network import EAFormer
    from eaformer_arch.network.cost import count_multiply_adds

    return count_multiply_adds(EAFormer(), height, width).total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task", choices=["inference", "training", "saved"])
    parser.add_argument("--sizes", nargs="+", metavar="WxH")
    parser.add_argument("--contenders", nargs="+", default=(), metavar="NAME")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=1)
    arguments = parser.parse_args()
    sizes = arguments.sizes or (["512x512", "1280x720"] if arguments.task == "inference" else ["128x128"])
    for line in compare_implementations(
        arguments.task, sizes, arguments.contenders, batch=arguments.batch, rounds=arguments.rounds
    ):
        print(line, flush=True)


if __name__ == "__main__":
    main()
