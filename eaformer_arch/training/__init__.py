"""Training and testing through BasicSR. No other package imports BasicSR.

Importing BasicSR imports `registration`, and with it most modules here. To avoid a circular import, each
subpackage imports BasicSR first.
"""

from importlib.util import find_spec

from ..errors import InputError

if not find_spec("basicsr"):
    raise InputError("BasicSR is not installed. Run `eaformer-setup` to install it.")
