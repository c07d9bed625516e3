"""The covariance of the whitened coefficients, for each target."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from xpfit._analysis.design import Design
from xpfit._backends import Array, Backend, compiled
from xpfit._core.precision import eps
from xpfit._data.rows import Rows, Source, add

# The power of 1 - leverage by which each robust covariance divides the squared residuals.
POWERS = {"HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2}
_CELLS = 1 << 19  # of the robust matrices that are held at one time


class Classic(NamedTuple):
    """A multiple of the identity."""

    variance: Array  # (1, k)

    def spread(self, be: Backend, D: Array) -> Array:
        """The variance of each row of ``D`` times the whitened coefficients."""
        return be.squares(D.mT).mT * self.variance

    def wald(self, be: Backend, loads: Array) -> Array:
        """The statistic for all the slopes, whose whitened values ``loads`` are, being zero."""
        return be.squares(loads) / self.variance


@dataclass(frozen=True)
class Robust:
    """Σ dᵀd r² over the whitened rows d. Many targets' matrices are made a few at a time."""

    source: Source
    design: Design
    point: tuple[Array, Array]  # the coefficients and the intercept
    power: int
    scale: float

    def spread(self, be: Backend, D: Array) -> Array:
        each = (_spread(be, D, matrices) for _, matrices in self._groups())
        return be.xp.concat(list(each), axis=-1)

    def wald(self, be: Backend, loads: Array) -> Array:
        root = self.design.root
        each = (_wald(be, root, loads[:, some], matrices) for some, matrices in self._groups())
        return be.xp.concat(list(each), axis=-1)

    def _groups(self) -> Iterator[tuple[slice, Array]]:
        k = self.point[0].shape[-1]
        for start in range(0, k, self._size):
            some = slice(start, min(start + self._size, k))
            yield some, self._matrices(some.start, some.stop) if start else self._first

    @property
    def _size(self) -> int:
        return max(_CELLS // (self.design.root.shape[-1] + 1) ** 2, 1)

    @functools.cached_property
    def _first(self) -> Array:
        """As a rule, these are all."""
        return self._matrices(0, min(self._size, self.point[0].shape[-1]))

    def _matrices(self, start: int, stop: int) -> Array:
        model = (self.design, *self.point, self.power, start, stop)
        return self.source.fold(_of_block, add, *model)[0] * self.scale


def _of_block(
    block: Rows, design: Design, coef: Array, intercept: Array, power: int, start: int, stop: int
) -> tuple[Array]:
    be, xp, (X, y, ones) = block.backend, block.backend.xp, design.shifted(block)
    level = design.level(coef, intercept)[:, start:stop]
    D, r = design.whiten(be, X, ones), y[:, start:stop] - X @ coef[:, start:stop] - ones * level
    if power:
        left = 1 - be.squares(D.mT).mT
        r = r / xp.where(left > eps(be) ** 0.75, left, xp.nan) ** (power / 2)
    return (xp.stack([be.symmetric(be.panels(D * r[:, j : j + 1])) for j in range(r.shape[1])]),)


@compiled
def _spread(be: Backend, D: Array, matrices: Array) -> Array:
    return be.xp.stack([be.xp.sum((D @ one) * D, axis=-1) for one in be.xp.unstack(matrices)]).mT


@compiled
def _wald(be: Backend, root: Array, loads: Array, matrices: Array) -> Array:
    unused = be.diagonal(be.cast(be.squares(root) == 0))
    xp, slopes = be.xp, matrices[:, 1:, 1:] + unused
    whitener = be.invert_upper(be.cholesky(slopes))
    inflation = be.squares(whitener.mT) * be.diagonal_of(slopes)
    singular = xp.max(inflation, axis=-1, keepdims=True) > 1 / (64 * eps(be))
    return xp.where(singular, xp.nan, be.squares(whitener.mT @ loads.mT[..., None]))[..., 0].mT
