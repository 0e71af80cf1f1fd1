"""The model class, its base, losses, optimisers and validation."""

import basicsr  # noqa: F401  (See the parent package.)
