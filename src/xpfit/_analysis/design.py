"""The whitened design, whose columns are orthonormal: a constant first, then X times R⁻¹."""

from typing import NamedTuple

from xpfit._backends import Array, Backend, compiled
from xpfit._data.rows import Rows
from xpfit._factor.centre import Centre, Shifted, about


class Design(NamedTuple):
    centre: Centre
    inverse: Array
    intercept: float  # 1 or 0

    def whiten(self, be: Backend, X: Array, ones: Array) -> Array:
        """Rows of the whitened design, from rows that have been shifted and their ones."""
        offset = self.centre.offset[..., : X.shape[-1]]
        constant = ones * (self.intercept / be.xp.sqrt(self.centre.weight))
        return be.xp.concat([constant, X @ self.inverse - ones * (offset @ self.inverse)], axis=-1)

    def shifted(self, block: Rows) -> Shifted:
        return about(block, self.centre.shift)


@compiled
def leverage(rows: Rows, design: Design) -> Array:
    return rows.map(_leverage_of_block, design)


def _leverage_of_block(block: Rows, design: Design) -> Array:
    be, (X, _, ones) = block.backend, design.shifted(block)
    return be.squares(design.whiten(be, X, ones).mT).mT
