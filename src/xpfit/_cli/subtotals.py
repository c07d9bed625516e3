"""Finds the rows that add up a run of others just above or below them, at any depth of nesting.

With S the running sums, row r adds up the rows from s on if S[r] - S[s] is its value. Some rows do
so by chance, so each match comes with the odds of that.
"""

from typing import NamedTuple

import numpy as np

from xpfit._backends import Native

ROUNDING = 1e-3  # by which a sum of rounded figures may be off
_POSSIBLE, _IN_A_CHAIN, _ALONE = 0.05, 2e-4, 1e-5  # odds that are too long for chance
_LARGEST = 3  # a sum that stands alone is among so many of the largest rows


class Subtotals(NamedTuple):
    """Their places in the table."""

    below: list[int]  # the rows that they add up
    above: list[int]


class _Columns(NamedTuple):
    grain: Native  # the last digit's unit
    repeats: Native  # the chance that two of a column's values are equal


class _Matches(NamedTuple):
    places: Native
    starts: Native  # of the runs that they add up
    odds: Native


def subtotals(values: Native) -> Subtotals:
    """``values`` has the target last, and zeros for gaps."""
    found, left = Subtotals([], []), np.arange(len(values))
    columns = _Columns(*np.array([(_grain(x), _repeats(x)) for x in values.T]).T)
    while len(left) > 3:  # without one level, the next is a sum of the rows beside it
        if (sums := left[_one_level(values[left], columns)]).size:
            found.below.extend(sums.tolist())
        elif (sums := left[::-1][_one_level(values[left[::-1]], columns)]).size:
            found.above.extend(sums.tolist())
        else:
            break
        left = np.setdiff1d(left, sums)
    return found


def is_convincing(adding: Native) -> Native:
    """Whether the target adds up, or half of the columns do. The others may be rates."""
    return adding[..., -1] | (adding.mean(axis=-1) >= 0.5)


def _one_level(values: Native, columns: _Columns) -> Native:
    """Sums that follow on one another through most of the table, or else any that is sure alone."""
    places, starts, odds = _matches(values, columns)
    follows, leads = np.isin(starts, [0, *places + 1]), np.isin(places + 1, [*starts, len(values)])
    linked, covered = follows | leads, np.zeros(len(values), bool)
    for i in np.lexsort([odds, ~(follows & leads)]):  # of two that overlap, the one that fits in
        run = covered[starts[i] : places[i] + 1]
        linked[i] &= not run.any()
        run |= linked[i]
    sizes = np.abs(values)
    largest = is_convincing(sizes[places] >= np.sort(sizes, axis=0)[-_LARGEST])
    # Any row of a run might have ended it, unless this one stands out by its size.
    tries = np.where(largest & (places - starts > 3), 1, places - starts)
    if covered.mean() >= 0.5 and np.minimum(odds * tries, 1)[linked].prod() < _IN_A_CHAIN:
        return _with_the_unmatched(values, places[linked], starts[linked])
    return places[largest & (odds < _ALONE) & (places - starts > 2)]


def _matches(values: Native, columns: _Columns) -> _Matches:
    """Each column in turn suggests where each row's run starts, and the best suggestion stands."""
    places, sizes = np.arange(len(values)), np.abs(values)
    running = np.cumsum(np.vstack([0 * values[0], values]), axis=0)
    filled = np.cumsum(np.vstack([0 * values[0], values != 0]), axis=0)
    at_start = running[:-1] - values
    best, best_starts = np.ones(len(values)), places
    for key in range(values.shape[1]):
        starts = _nearest(running[:, key], at_start[:, key])
        lengths = np.maximum(places - starts, 0)[:, None]
        gaps = np.abs(running[starts] - at_start)
        adding = (gaps <= columns.grain * np.sqrt(lengths + 1) + ROUNDING * sizes) & (sizes > 0)
        adding &= filled[:-1] - filled[starts] > 1  # a figure that is like the last one is no sum
        # The running sums pass by in steps of a typical row, so that is what a gap is compared to.
        chances = np.maximum(2 * gaps, columns.grain) * lengths / np.where(adding, sizes, 1)
        odds = np.where(adding, np.clip(chances, columns.repeats, 1), 1).prod(axis=1)
        better = (odds < best) & is_convincing(adding)
        best, best_starts = np.where(better, odds, best), np.where(better, starts, best_starts)
    found = (best < _POSSIBLE) & ~_in_a_progression(best)
    return _Matches(places[found], best_starts[found], best[found])


def _in_a_progression(odds: Native) -> Native:
    """Whether a neighbour matches about as well. In 1, 2, 4, 8, … each row sums up the others."""
    around = np.pad(odds, 1, constant_values=1)
    neighbours = np.minimum(around[:-2], around[2:])
    return (neighbours < _POSSIBLE) & (neighbours < 100 * odds)


def _nearest(values: Native, wanted: Native) -> Native:
    order = values.argsort(kind="stable")
    right = np.searchsorted(values[order], wanted).clip(1, len(values) - 1)
    before, after = order[right - 1], order[right]
    return np.where(wanted - values[before] < values[after] - wanted, before, after)


def _with_the_unmatched(values: Native, places: Native, starts: Native) -> Native:
    """Between two runs may lie a group of one row, or one whose sum counts withheld rows."""
    found = places.tolist()
    for first, stop in zip([0, *places + 1], [*starts, len(values)], strict=True):
        if stop - first > 1:
            last, others = values[stop - 1], values[first : stop - 1].sum(axis=0)
            is_between = stop < len(values) and stop - first > 2
            holds = np.abs(last) >= 0.98 * np.abs(others) if is_between else last == others
            found += [stop - 1] * bool(is_convincing(holds & (last != 0)))
    return np.array(found)


def _grain(column: Native) -> float:
    for digits in range(7):
        scaled = column * 10**digits
        if np.abs(scaled - scaled.round()).max() < 1e-4:
            return 10.0**-digits
    return 1e-9 * np.abs(column).max()


def _repeats(column: Native) -> float:
    _, counts = np.unique(column[column != 0], return_counts=True)
    total = int(counts.sum())
    return float(counts @ (counts - 1)) / max(total * (total - 1), 1)
