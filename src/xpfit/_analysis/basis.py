"""A fit beside the decomposition of its rows, which every statistic is worked out from."""

from typing import Any, NamedTuple

from xpfit._analysis.design import Design
from xpfit._backends import Array, Backend, compiled
from xpfit._data.flaws import refuse
from xpfit._data.rows import Rows, Units, add
from xpfit._data.source import Data, Source
from xpfit._errors import Status
from xpfit._factor import rank
from xpfit._factor.factor import Compressed
from xpfit._factor.ladder import factorize
from xpfit._factor.system import System
from xpfit._factor.units import scaled_coef
from xpfit._floats.precision import ROUNDING, eps
from xpfit._model import scores
from xpfit._model.fit import Fit, matrices


class Sums(NamedTuple):
    rows: Array  # of a weight above zero
    log_weights: Array
    squares: Array  # of the fit's residuals


class Basis(NamedTuple):
    """All in ``units``."""

    data: Data
    system: System
    design: Design
    units: Units
    coef: Array  # the fit's
    intercept: Array

    @property
    def rank(self) -> int:
        """With the constant, if the columns are centred."""
        return int(self.system.rank[0, 0]) + int(self.design.intercept)

    @property
    def source(self) -> Source:
        """The rows, for a statistic that cannot do without them."""
        if not isinstance(self.data, Source):
            raise TypeError("leverage needs the rows in memory")
        return self.data.in_units(self.system.units)

    def sums(self) -> Sums:
        data, be = self.data, self.data.backend
        if not isinstance(data, Compressed):
            return self.source.fold(_sums_of_block, add, self.design, self.coef, self.intercept)
        rows = be.full((1, 1), float(data.plain_rows or 0))
        squares = scores.squares_of_factor(be, self.system.factor, self.coef, self.intercept)
        return Sums(rows, rows * be.xp.log(self.units.weights), squares)

    def spans(self, X: Array, rows: int) -> Array:
        """Whether the data, of so many rows, determines the prediction at each row of ``X``."""
        return _spans(self.data.backend, self.system, X, float(rows), self.data.dtype)


def basis_of(fit: Fit, data: Data, centred: bool) -> Basis:
    be = data.backend
    system = factorize(data, 0.0, centred, accuracy=max(eps(be, data.dtype) * 100, 1e-11))
    if be.any(system.status != Status.OK.value):
        refuse(data)
    units = system.explicit_units(be)
    coef, intercept = map(be.detach, matrices(fit, data))
    design = Design(system.factor.centre, system.inverse, float(centred))
    return Basis(data, system, design, units, scaled_coef(units, coef), intercept * units.y)


def _sums_of_block(block: Rows, design: Design, coef: Array, intercept: Array) -> Sums:
    be, xp, (X, y, ones) = block.backend, block.backend.xp, design.shifted(block)
    rows, logs = be.full((1, 1), float(ones.shape[0])), be.full((1, 1), 0.0)
    if block.weights is not None:
        rows = xp.sum(be.cast(ones > 0), axis=0, keepdims=True)
        logs = 2 * xp.sum(xp.log(xp.where(ones > 0, ones, 1.0)), axis=0, keepdims=True)
    return Sums(rows, logs, be.squares(y - X @ coef - ones * design.centre.level(coef, intercept)))


@compiled
def _spans(be: Backend, system: System, X: Array, rows: float, stored: Any) -> Array:
    """A row must be a combination of the data's rows, but for their rounding and its own."""
    xp, (centre, R, _, _), inverse, n = be.xp, system.factor, system.inverse, X.shape[-1]
    centred = (X - centre.shift[:, :n]) - centre.offset[:, :n]
    shares = centred @ inverse
    # In the caller's units, the rounding of a large column would spill into a small one.
    sizes = xp.where(system.norms > 0, system.norms, 1.0)
    span = xp.linalg.qr((R / sizes).mT)[0] * be.cast(be.squares(inverse) > 0)
    left = centred - ((centred / sizes) @ span) @ span.mT * system.norms
    noise = rank.noise(be, centre, system.squares, stored)
    rounding = eps(be, stored) * (xp.abs(X) + xp.abs(centre.mean[:, :n]))
    # One row of the data may hold all of a column's noise, and one far outside it holds more.
    reach = xp.sqrt(rows / centre.weight + be.squares(shares.mT).mT)
    slack = rounding + ROUNDING * eps(be) * xp.abs(centred) + reach * noise
    # An error in one column reaches the others through the projection, which is bounded by norms.
    slack = slack + xp.sum(slack / sizes, axis=-1, keepdims=True) * system.norms
    return xp.all(xp.abs(left) <= 4 * slack, axis=-1, keepdims=True)
