"""Draws the README's picture: python -m benchmarks.models.picture docs/before-after.jpg"""

import sys
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw
from skimage import data

from eaformer_arch import restore
from eaformer_arch.degradations import degrade
from eaformer_arch.files.images import from_float, to_float

from . import unseen_degradations

WIDTH, HEIGHT, GAP, COLUMNS = 240, 220, 8, 2
Degradation = Callable[[np.ndarray, np.random.Generator], np.ndarray]


def build_training_degradation(**step: object) -> Degradation:
    return lambda clean, rng: from_float(degrade(to_float(clean), [step], rng), np.uint8)


def build_unseen_degradation(degradation: Callable[..., np.ndarray], amount: float) -> Degradation:
    return lambda clean, rng: degradation(clean, amount, rng)


# The photo, the top left corner of the part that is shown, and its damage.
PANELS: dict[str, tuple[Callable[[], np.ndarray], tuple[int, int], Degradation]] = {
    "denoise": (data.astronaut, (20, 110), build_training_degradation(type="grain", strength=0.85)),
    "lowlight": (data.coffee, (40, 170), build_training_degradation(type="shadows", strength=1)),
    "derain": (data.rocket, (150, 200), build_unseen_degradation(unseen_degradations.add_rain, 0.7)),
    "desnow": (data.chelsea, (50, 120), build_unseen_degradation(unseen_degradations.add_snow, 0.8)),
    "deblur": (data.astronaut, (270, 90), build_training_degradation(type="blur", length=10)),
    "defocus": (data.coffee, (130, 220), build_unseen_degradation(unseen_degradations.add_defocus, 0.4)),
}


def main(destination: str) -> None:
    cell_width, cell_height = 2 * WIDTH + GAP, HEIGHT + GAP
    sheet = Image.new(
        "RGB", (COLUMNS * cell_width - GAP, len(PANELS) // COLUMNS * cell_height - GAP), "white"
    )
    for index, (model, (photo, (top, left), degradation)) in enumerate(PANELS.items()):
        degraded = degradation(photo(), np.random.default_rng(index))
        row, column = divmod(index, COLUMNS)
        for offset, (label, image) in enumerate({"input": degraded, model: restore(model, degraded)}.items()):
            panel = Image.fromarray(image[top : top + HEIGHT, left : left + WIDTH])
            ImageDraw.Draw(panel).text(
                (6, 4), label, "white", font_size=16, stroke_width=2, stroke_fill="black"
            )
            sheet.paste(panel, (column * cell_width + offset * WIDTH, row * cell_height))
    sheet.save(destination, quality=90, subsampling=0)


if __name__ == "__main__":
    main(sys.argv[1])
