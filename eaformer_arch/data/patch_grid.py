"""The parameters of patch extraction. Separate from patches.py, so that `--help` does not import OpenCV."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PatchGrid:
    """Square windows from the top left corner, the last of each row and column flush with the far edge."""

    size: int
    stride: int
    min_image_size: int = 0  # An image is split only if its height and width both exceed this.
    drop_fraction: float = 0  # The fraction of each image's patches to drop, starting with the least sharp.
