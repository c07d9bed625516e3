"""The backend for any library that follows the standard, and the base of the tuned ones."""

from functools import cached_property

from xpfit._backends.algebra import Algebra
from xpfit._backends.blocks import Blocks
from xpfit._backends.control import Control
from xpfit._backends.derivatives import Derivatives


class Backend(Control):
    """A library's arrays and control flow on one device, and three parts for all else."""

    @cached_property
    def algebra(self) -> Algebra:
        return Algebra(self)

    @cached_property
    def blocks(self) -> Blocks:
        return Blocks(self)

    @cached_property
    def derivatives(self) -> Derivatives:
        return Derivatives(self)
