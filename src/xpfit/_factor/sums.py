"""What a pass adds up over each block: weighted sums of its shifted columns and their products."""

from typing import Any, NamedTuple

from xpfit._backends import Array, Backend
from xpfit._data.rows import Rows
from xpfit._factor.centre import Shift, Shifted, shifted, weighted_ones

FEW_TARGETS = 8  # so many are quicker multiplied together with other columns


class Totals(NamedTuple):
    weight: Array  # Σ w
    x: Array  # Σ w x
    y: Array  # Σ w y
    yy: Array  # Σ w y², for each target


class Squares(NamedTuple):
    totals: Totals
    xx: Array  # Σ w x², for each column


class Products(NamedTuple):
    totals: Totals
    xy: Array  # Σ w xᵀy
    xx: tuple[Array, ...]  # Σ w xᵀx, as `Algebra.panels`


class Whitening(NamedTuple):
    """A first factor's inverse and y along its columns, which leave all nearly orthogonal."""

    inverse: Array
    qy: Array


def squares(block: Rows, shift: Shift, dtype: Any) -> Squares:
    be, (X, y, ones) = block.backend, shifted(block, shift, dtype)
    side = be.xp.concat([y, ones], axis=-1)
    of_side = be.algebra.cross(ones, side)
    totals = Totals(
        weight=of_side[..., -1:],
        x=be.algebra.cross(ones, X),
        y=of_side[..., :-1],
        yy=be.squares(side)[..., :-1],
    )
    return Squares(totals, be.squares(X))


def products(block: Rows, shift: Shift, dtype: Any) -> Products:
    rows = shifted(block, shift, dtype)
    return _with_exact_weight(block, rows.ones, _products(block.backend, rows))


def whitened_products(block: Rows, shift: Shift, dtype: Any, by: Whitening) -> Products:
    """Those of W = X R⁻¹ and y - W qy."""
    X, y, ones = shifted(block, shift, dtype)
    W = X @ by.inverse
    # By the rounded columns, so that y takes no error of its own.
    return _products(block.backend, Shifted(W, y - W @ by.qy, ones))


def joint_products(block: Rows, shift: Shift, dtype: Any) -> Products:
    """The same as `products`, cut from the Gram matrix of [X y 1]."""
    be, n = block.backend, block.X.shape[-1]
    columns = [(block.X, shift.X), (block.y, shift.y)]
    ones = weighted_ones(block, dtype)
    gram = be.algebra.joint_gram(columns, ones, block.weights is not None)
    totals = Totals(
        weight=gram[..., -1:, -1:],
        x=gram[..., -1:, :n],
        y=gram[..., -1:, n:-1],
        yy=be.cast(be.diagonal_of(gram[..., n:-1, n:-1]), copy=True),
    )
    found = Products(totals, gram[..., n:-1, :n].mT, (gram[..., :n, :n],))
    return _with_exact_weight(block, ones, found)


def _with_exact_weight(block: Rows, ones: Array, found: Products) -> Products:
    """Centring spreads the error of Σw over every entry alike, so it takes a careful sum.

    A product would leave tens of eps in it if the weights are equal.
    """
    if block.weights is None:
        return found
    be, roots = block.backend, block.backend.cast(ones)
    weight = be.xp.zeros_like(found.totals.weight) + be.xp.sum(roots**2, axis=-2, keepdims=True)
    return found._replace(totals=found.totals._replace(weight=weight))


def _products(be: Backend, block: Shifted) -> Products:
    X, y, ones = block
    if y.shape[-1] > FEW_TARGETS:
        totals = Totals(
            weight=be.algebra.cross(ones, ones),
            x=be.algebra.cross(ones, X),
            y=be.algebra.cross(ones, y),
            yy=be.cast(be.squares(y)),
        )
        return Products(totals, be.algebra.cross(X, y), be.algebra.panels(X))
    side = be.xp.concat([y.mT, ones.mT], axis=-2).mT  # joining rows is the quicker copy
    of_side, side_by_x = be.algebra.cross(ones, side), be.algebra.cross(side, X)
    totals = Totals(
        weight=of_side[..., -1:],
        x=side_by_x[..., -1:, :],
        y=of_side[..., :-1],
        yy=be.cast(be.squares(side))[..., :-1],
    )
    return Products(totals, side_by_x[..., :-1, :].mT, be.algebra.panels(X))
