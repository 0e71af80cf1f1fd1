"""Synthetic pairs of blurred and sharp frames, laid out as GoPro's are."""

import os
from pathlib import Path

import cv2
import numpy as np
from skimage import data

ROLES = ("input", "target")


def make_frames(source: Path, pairs: int, size: tuple[int, int] = (1280, 720), split: str = "train") -> None:
    """Real photos, tiled to the size rather than enlarged, so that they compress as photos do."""
    images = [data.astronaut(), data.coffee(), data.chelsea(), data.rocket()]
    if split != "train":
        images = [image[::-1] for image in images]  # A test set must not repeat training images.
    for role in ROLES:
        (source / split / role).mkdir(parents=True)
        for n in range(pairs):
            path = source / split / role / f"{n}.png"
            if n >= len(images):
                os.link(path.with_stem(str(n % len(images))), path)
                continue
            sharp = np.tile(images[n], (3, 3, 1))[: size[1], : size[0], ::-1]
            cv2.imwrite(str(path), cv2.blur(sharp, (9, 3)) if role == "input" else sharp)
