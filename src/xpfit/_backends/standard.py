"""The backend for any library that follows the standard, and the base of the tuned ones."""

from xpfit._backends.algebra import Algebra
from xpfit._backends.blocks import Blocks
from xpfit._backends.control import Control
from xpfit._backends.derivatives import Derivatives


class Backend(Control, Blocks, Algebra, Derivatives):
    """A library and a device, with all that the standard lacks."""
