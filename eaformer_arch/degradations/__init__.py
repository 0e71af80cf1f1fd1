"""Synthetic degradations, fast enough to apply in a data loader. Needs no torch.

Each is a function of a float32 H×W×C image in [0, 1] and a generator. It does not modify the image, and
returns the same shape and dtype. Sizes are in pixels, so patches and full images are degraded alike.
`strength` runs from 0 (mild) to 1 (severe), and is sampled uniformly when not given.
"""

from .chain import DEGRADATIONS, Step, degrade, get_margin, settings_of

__all__ = ["DEGRADATIONS", "Step", "degrade", "get_margin", "settings_of"]
