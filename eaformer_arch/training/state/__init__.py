"""Checkpoints, resuming and the best weights. Only this package reads and writes a run's directory."""

import basicsr  # noqa: F401  (See the parent package.)
