"""Workarounds for bugs in BasicSR, each with its reason. BasicSR's files and training loop are unchanged."""

import basicsr  # noqa: F401  (See the parent package.)
