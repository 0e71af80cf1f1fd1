"""What self-ensemble and local attention gain for each bundled model, on six images of its first test.

python -m benchmarks.models.enhancements --kodak Kodak24 --polyu CroppedImages --only denoise desnow
"""

import argparse

import numpy as np

from eaformer_arch import load, restore
from eaformer_arch.data.patches import compute_center_window

from .cases import CASES, add_source_arguments

# One and a half times the last training patch.
WINDOWS = {"denoise": 160, "lowlight": 480, "derain": 144, "desnow": 144, "deblur": 192, "defocus": 144}
IMAGE_COUNT = 6
CROP_SIZE = 320


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_source_arguments(parser)
    arguments = vars(parser.parse_args())
    print("| Model | Test | Plain | Self-ensemble | Local attention | Window |\n|---|---|---|---|---|---|")
    for name in arguments["only"]:
        case = next(case for case in CASES if case.model == name)
        if not all(paths := [arguments[source] for source in case.sources]):
            continue
        net, pairs, scores = load(name), list(case.pairs(*paths)), []
        for index in np.linspace(0, len(pairs) - 1, IMAGE_COUNT).round().astype(int):
            # `lowlight` judges the exposure from the whole scene.
            degraded, clean = (
                x if name == "lowlight" else x[compute_center_window(x, CROP_SIZE)] for x in pairs[index]
            )
            variants = (False, None), (True, None), (False, WINDOWS[name])
            results = (restore(net, degraded, 1, *variant, progress=False) for variant in variants)
            scores.append([case.metrics[0].measure(result, clean) for result in results])
        plain, *others = np.transpose(scores)
        gains = " | ".join(f"{np.mean(other - plain):+.2f} ({sum(other > plain)})" for other in others)
        print(f"| `{name}` | {case.name} | {plain.mean():.2f} | {gains} | {WINDOWS[name]} |", flush=True)


if __name__ == "__main__":
    main()
