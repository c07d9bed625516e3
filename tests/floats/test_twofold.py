"""Each operation against rational arithmetic."""

from fractions import Fraction

import numpy as np
import pytest
from libraries import host

from xpfit._backends import backend_of
from xpfit._floats import twofold

EPS = 2.0**-52
rational = np.vectorize(Fraction, otypes=[object])


def drawn(shape, seed, decades=8):
    rng = np.random.default_rng(seed)
    return rng.standard_normal(shape) * 10 ** rng.uniform(-decades, decades, shape)


def error_of(pair, exact, size):
    """The largest, in units of ``size``."""
    high, low = (rational(host(part)) for part in pair)
    return float(np.max(abs(high + low - exact) / rational(size)))


def test_the_total_of_two_is_exact(lib):
    a, b = drawn((50, 2), 0), drawn((50, 2), 1)
    assert error_of(twofold.total(lib(a), lib(b)), rational(a) + rational(b), abs(a)) == 0


def test_an_elementwise_product_has_twice_the_digits(lib):
    a, b = drawn((50, 2), 0), drawn((50, 2), 1)
    found = twofold.multiply(backend_of(lib(a)), lib(a), (lib(b), 0.0))
    assert error_of(found, rational(a) * rational(b), abs(a * b)) < 8 * EPS**2


def test_column_sums_survive_cancellation(lib):
    x = drawn((500, 2), 0)
    x = np.concatenate([x, -x[::-1], [[1.0, 2.0]]])
    found = twofold.column_sums(backend_of(lib(x)), (lib(x), 0.0))
    assert error_of(found, rational(x).sum(axis=0), abs(x).max(axis=0)) < EPS**1.5


def test_a_matrix_product_survives_cancellation(lib):
    a = drawn((6, 40), 0, decades=1)
    b = np.linalg.svd(a)[2][-3:].T  # so that a @ b is all rounding error
    found = twofold.product(backend_of(lib(a)), lib(a), lib(b))
    assert error_of(found, rational(a) @ rational(b), abs(a) @ abs(b)) < EPS**1.75


@pytest.mark.parametrize("count", [1, 2, 3])
def test_slices_add_up_and_lie_on_their_grids(lib, count):
    x = 1000 * drawn((30, 2), 0, decades=1)
    slices = [*map(host, twofold.cut(backend_of(lib(x)), lib(x), 12, count))]
    assert (sum(map(rational, slices)) == rational(x)).all()
    for level, part in enumerate(slices[:-1]):
        assert not (part * 2.0 ** (12 * level) % 1).any()


def test_the_power_of_two_below(lib):
    x = lib([1.0, 1.5, 2 - 2 * EPS, 0.3, 1e200])
    assert host(twofold.power_of_two(backend_of(x), x)).tolist() == [1, 1, 1, 0.25, 2.0**664]
