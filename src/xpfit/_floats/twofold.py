"""Arithmetic beyond the widest float, from ordinary operations that happen to be exact.

A number is a pair whose sum it is. To multiply matrices exactly, each is cut into slices of so
few bits that no product or sum of them has anything to round. The cuts use ``round``, since a
compiler may simplify ``(x + c) - c``.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from xpfit._backends import Array, Backend, Number
from xpfit._floats.precision import eps, tiny

type Pair = tuple[Array, Array]
type Operand = tuple[Array, Number]  # a pair whose second part may be plain 0


def power_of_two(be: Backend, x: Array, least: float = 0.0) -> Array:
    """The power of two at or just below ``x``, kept far enough from the limits to invert."""
    safe = tiny(be) / eps(be)
    x = be.xp.clip(x, min=max(least, safe), max=1 / safe)
    return (be.xp.nextafter(x, 2 * x) - x) * (1 / eps(be))


def slice_bits(be: Backend, terms: int) -> int:
    """The bits that two factors may have if a sum of ``terms`` products is to be exact."""
    return int(-math.log2(eps(be)) - math.ceil(math.log2(terms))) // 2


def total(first: Array, *terms: Number) -> Pair:
    """The sum, and what rounding took from it, by Knuth's two-sum."""
    high = first
    low: Any = 0.0
    for term in terms:
        previous, high = high, high + term
        part = high - previous
        low = low + ((previous - (high - part)) + (term - part))
    return high, low


def add(a: Pair, b: Pair) -> Pair:
    high, low = total(a[0], b[0])
    return high, low + (a[1] + b[1])


def cut(be: Backend, x: Array, bits: int, count: int) -> list[Array]:
    """``x`` as whole numbers, then ``count - 1`` finer slices of ``bits`` each, then the rest."""
    slices = []
    for level in range(count):
        grid = 2.0 ** (bits * level)
        slices.append(be.xp.round(x * grid) * (1 / grid) if level else be.xp.round(x))
        x = x - slices[-1]
    return [*slices, x]


def fitting(be: Backend, peak: Array, bits: int) -> Array:
    """The power of two that brings values up to ``peak`` within ``bits`` whole bits."""
    return 2.0 ** (bits - 1) / power_of_two(be, peak, tiny(be) ** 0.5)


def matmul(
    be: Backend,
    multiply: Callable[[Array, Array], Array],
    left: Sequence[Array],
    right: Operand,
    bits: int,
) -> Pair:
    """``multiply(sum(left), right)`` for slices from ``cut``, summing along ``right``'s rows."""
    count = len(left) - 1
    scale = fitting(be, be.peaks(right[0]), bits)
    *slices, tail = cut(be, right[0] * scale, bits, count)
    tail = tail + right[1] * scale
    exact = [multiply(left[i], slices[j]) for i in range(count) for j in range(count - i)]
    small = multiply(left[0], tail)
    for i in range(1, count + 1):
        tail = tail + slices[count - i]
        small = small + multiply(left[i], tail)
    high, low = total(*exact, small)
    return high / scale, low / scale


def product(be: Backend, a: Array, b: Array) -> Pair:
    """``a @ b`` to nearly twice the digits, beside the peaks of a's row and b's column."""
    bits = slice_bits(be, a.shape[-1])
    scale = fitting(be, be.peaks(a.mT).mT, bits)
    high, low = matmul(be, be.xp.matmul, cut(be, a * scale, bits, 2), (b, 0.0), bits)
    return high / scale, low / scale


def multiply(be: Backend, a: Array, b: Operand) -> Pair:
    """The elementwise product."""

    def halves(x: Array) -> Pair:
        scale = fitting(be, be.xp.abs(x), slice_bits(be, 1))
        head = be.xp.round(x * scale) / scale
        return head, x - head

    (a1, a2), (b1, b2) = halves(a), halves(b[0])
    high, low = total(a1 * b1, a1 * b2 + a2 * b1)
    return high, low + (a2 * b2 + a * b[1])


def column_sums(be: Backend, x: Operand) -> Pair:
    scale = fitting(be, be.peaks(x[0]), 2 * slice_bits(be, x[0].shape[-2]))
    whole, rest = cut(be, x[0] * scale, 0, 1)
    high, low = (be.xp.sum(part, axis=-2, keepdims=True) for part in (whole, rest + x[1] * scale))
    return high / scale, low / scale
