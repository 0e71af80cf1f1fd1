"""Scores each bundled model beside a classical baseline, on whichever test sets are given.

python -m benchmarks.models --kodak Kodak24 --polyu CroppedImages --only denoise
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch

from eaformer_arch import load, restore

from .baselines import BASELINES
from .cases import CASES, Case, add_source_arguments


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_source_arguments(parser)
    parser.add_argument("--weights", help="Score this file in place of the one model that --only names.")
    arguments = vars(parser.parse_args())
    if arguments["weights"] and len(arguments["only"]) > 1:
        parser.error("--weights needs --only and one model")

    print("| Model | Test | Metric | Input | Baseline | Model |\n|---|---|---|---|---|---|")
    for case in CASES:
        paths = [arguments[source] for source in case.sources]
        if case.model in arguments["only"] and all(paths):
            model = partial(restore, load(arguments["weights"] or case.model), dtype=torch.float32)
            print_rows(case, paths, [np.asarray, BASELINES[case.model], model])


def print_rows(case: Case, paths: list[Path], methods: list[Callable[[np.ndarray], np.ndarray]]) -> None:
    scores = []  # by image, metric and method
    for degraded, clean in case.pairs(*paths):
        results = [method(degraded) for method in methods]
        scores.append([[metric.measure(result, clean) for result in results] for metric in case.metrics])
    if not scores:
        raise SystemExit(f"found no images for {case.name} in {paths[0]}")
    for metric, by_method in zip(case.metrics, np.transpose(scores, (1, 2, 0)), strict=True):
        columns = by_method - by_method[0] if metric.is_gain else by_method
        cells = " | ".join(f"{metric.summarise(column):.2f}" for column in columns)
        print(f"| `{case.model}` | {case.name} ({len(scores)}) | {metric.name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
