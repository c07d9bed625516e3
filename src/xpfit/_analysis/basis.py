"""A fit beside the decomposition of its rows, which every statistic is worked out from."""

from typing import Any, NamedTuple

from xpfit._analysis.design import Design
from xpfit._backends import Array, Backend, compiled
from xpfit._data.flaws import refuse
from xpfit._data.rows import Rows, Source, Units, add
from xpfit._factor import ladder, rank
from xpfit._factor.factor import Compressed
from xpfit._factor.system import System
from xpfit._floats.precision import ROUNDING, eps
from xpfit._model import scores
from xpfit._model.fit import Fit, matrices


class Sums(NamedTuple):
    rows: Array  # of a weight above zero
    log_weights: Array
    squares: Array  # of the fit's residuals


class Basis(NamedTuple):
    """All in ``units``."""

    source: Source
    system: System
    design: Design
    units: Units
    point: tuple[Array, Array]  # the fit's coefficients and intercept

    @property
    def rank(self) -> int:
        """With the constant, if the columns are centred."""
        return int(self.system.rank[0, 0]) + int(self.design.intercept)

    def sums(self) -> Sums:
        source, be = self.source, self.source.backend
        if not isinstance(source, Compressed):
            return Sums(*source.fold(_sums_of_block, add, self.design, *self.point))
        rows = be.full((1, 1), float(source.plain_rows or 0))
        squares = scores.squares_of_factor(be, self.system.factor, *self.point)
        return Sums(rows, rows * be.xp.log(self.units.weights), squares)

    def spans(self, X: Array, rows: int) -> Array:
        """Whether the data, of so many rows, determines the prediction at each row of ``X``."""
        return _spans(self.source.backend, self.system, X, float(rows), self.source.dtype)


def basis_of(fit: Fit, source: Source, centred: bool) -> Basis:
    be, n = source.backend, source.shape[-1]
    accuracy = max(eps(be, source.dtype) * 100, 1e-11)
    source, system, status = ladder.decompose(source, 0.0, centred, accuracy)
    if be.any(status != 0):
        refuse(source)
    ones = be.xp.ones_like(system.factor.centre.shift)
    units = source.rows.units or Units(ones[:, :n], ones[:, n:], ones[:, :1])
    coef, intercept = map(be.detach, matrices(fit, source))
    point = (coef / units.X.mT * units.y, intercept * units.y)
    return Basis(
        source, system, Design(system.factor.centre, system.root, float(centred)), units, point
    )


def _sums_of_block(block: Rows, design: Design, coef: Array, intercept: Array) -> tuple[Array, ...]:
    be, xp, (X, y, ones) = block.backend, block.backend.xp, design.shifted(block)
    rows, logs = be.full((1, 1), float(ones.shape[0])), be.full((1, 1), 0.0)
    if block.weights is not None:
        rows = xp.sum(be.cast(ones > 0), axis=0, keepdims=True)
        logs = 2 * xp.sum(xp.log(xp.where(ones > 0, ones, 1.0)), axis=0, keepdims=True)
    return rows, logs, be.squares(y - X @ coef - ones * design.level(coef, intercept))


@compiled
def _spans(be: Backend, system: System, X: Array, rows: float, stored: Any) -> Array:
    """A row must be a combination of the data's rows, but for their rounding and its own."""
    xp, (centre, R, _, _), root, n = be.xp, system.factor, system.root, X.shape[-1]
    centred = (X - centre.shift[:, :n]) - centre.offset[:, :n]
    shares = centred @ root
    # In the caller's units, the rounding of a large column would spill into a small one.
    sizes = xp.where(system.norms > 0, system.norms, 1.0)
    span = xp.linalg.qr((R / sizes).mT)[0] * be.cast(be.squares(root) > 0)
    left = centred - ((centred / sizes) @ span) @ span.mT * system.norms
    noise = rank.noise(be, centre, system.squares, stored)
    rounding = eps(be, stored) * (xp.abs(X) + xp.abs(centre.mean[:, :n]))
    # One row of the data may hold all of a column's noise, and one far outside it holds more.
    reach = xp.sqrt(rows / centre.weight + be.squares(shares.mT).mT)
    slack = rounding + ROUNDING * eps(be) * xp.abs(centred) + reach * noise
    # An error in one column reaches the others through the projection, which is bounded by norms.
    slack = slack + xp.sum(slack / sizes, axis=-1, keepdims=True) * system.norms
    return xp.all(xp.abs(left) <= 4 * slack, axis=-1, keepdims=True)
