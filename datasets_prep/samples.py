"""One source image or pair, before it is read."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass(frozen=True, eq=False)
class SourceSample:
    name: str
    lq: Path | np.ndarray | None
    gt: Path | np.ndarray
    group: str = ""
    clean_half: int | None = None  # For a side-by-side file: 0 is the left half, 1 the right.

    def __str__(self) -> str:
        files = dict.fromkeys(str(source) for source in (self.lq, self.gt) if isinstance(source, Path))
        return " and ".join(files) or self.name
