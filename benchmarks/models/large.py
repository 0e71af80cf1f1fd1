"""What the coarse pass gains and costs on large photos, made from six Kodak photos set side by side.

python -m benchmarks.models.large Kodak24
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from eaformer_arch import load, restore

from . import unseen_degradations
from .cases import build_psnr_metric, read_identity_pairs

DEGRADATIONS = {
    "denoise": lambda clean, rng: unseen_degradations.add_noise(clean, 12, rng),
    "derain": lambda clean, rng: unseen_degradations.add_rain(clean, 0.6, rng),
    "desnow": lambda clean, rng: unseen_degradations.add_snow(clean, 0.6, rng),
    "deblur": lambda clean, rng: unseen_degradations.add_shake(clean, np.eye(7), rng),
    "defocus": lambda clean, rng: unseen_degradations.add_defocus(clean, 0.25, rng),
}
SMALL_SIZE, LARGE_SIZE = 640, 2560


def build_mosaic(kodak: Path) -> np.ndarray:
    photos = [photo for photo, _ in read_identity_pairs(kodak) if photo.shape[:2] == (512, 768)]
    return np.vstack([np.hstack(photos[at : at + 2]) for at in (0, 2, 4)])


def generate_cases(name: str, clean: np.ndarray) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    def enlarge_image(image: np.ndarray) -> np.ndarray:
        return cv2.resize(image, (LARGE_SIZE, LARGE_SIZE), interpolation=cv2.INTER_CUBIC)

    rng = np.random.default_rng(0)
    small = cv2.resize(clean, (SMALL_SIZE, SMALL_SIZE), interpolation=cv2.INTER_AREA)
    yield "Large damage, 6.6 MP", enlarge_image(DEGRADATIONS[name](small, rng)), enlarge_image(small)
    yield "Small damage, 2.4 MP", DEGRADATIONS[name](clean, rng), clean
    yield "No damage, 2.4 MP", clean, clean


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kodak", type=Path)
    parser.add_argument("--only", nargs="+", choices=DEGRADATIONS, default=list(DEGRADATIONS))
    arguments = parser.parse_args()
    print("| Model | Photo | Input | One pass | Both passes |\n|---|---|---|---|---|")
    for name in arguments.only:
        plain, bundled = load(name), load(name)
        plain.coarse_pass = "off"
        for case, degraded, clean in generate_cases(name, build_mosaic(arguments.kodak)):
            results = [degraded, *(restore(net, degraded, progress=False) for net in (plain, bundled))]
            cells = " | ".join(f"{build_psnr_metric('rgb')(result, clean):.2f}" for result in results)
            print(f"| `{name}` | {case} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
