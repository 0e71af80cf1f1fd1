"""Dataset classes, the order of samples, and the loader."""

import basicsr  # noqa: F401  (See the parent package.)
