"""Finds the rows that add up a run of others just above or below them, at any depth of nesting.

With S the running sums, row r adds up the rows from s on if S[r] - S[s] is its value. Some rows do
so by chance, so each match comes with the odds of that.
"""

from collections.abc import Iterator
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
    alone: list[int]  # those below that are the only one at their level, as a grand total is


class _Columns(NamedTuple):
    grain: Native  # the last digit's unit
    repeats: Native  # the chance that two of a column's values are equal
    freedom: Native  # the typical part of a value that is no multiple of the columns before


class _Matches(NamedTuple):
    places: Native
    starts: Native  # of the runs that they add up
    odds: Native


def subtotals(values: Native) -> Subtotals:
    """``values`` has the target last, and zeros for gaps."""
    found, left = Subtotals([], [], []), np.arange(len(values))
    grain, repeats = (np.array([*map(of, values.T)]) for of in (_grain, _repeats))
    columns = _Columns(grain, repeats, _freedom(values))
    while len(left) > 3:  # without one level, the next is a sum of the rows beside it
        if (sums := left[_one_level(values[left], columns)]).size:
            found.below.extend(sums.tolist())
            found.alone.extend(sums.tolist() if len(sums) == 1 else [])
        elif (sums := left[::-1][_one_level(values[left[::-1]], columns)]).size:
            found.above.extend(sums.tolist())
        else:
            break
        left = np.setdiff1d(left, sums)
    if 2 < len(left) < len(values):  # beside subtotals, a grand total takes no more proof
        last, others = values[left[-1]], values[left[:-1]].sum(axis=0)
        if is_convincing(np.isclose(last, others, rtol=ROUNDING, atol=0) & (last != 0)):
            found.below.append(int(left[-1]))
            found.alone.append(int(left[-1]))
    return found


def is_convincing(adding: Native) -> Native:
    """Whether the target adds up, or half of the columns do. The others may be rates."""
    return adding[..., -1] | (adding.mean(axis=-1) >= 0.5)


def _one_level(values: Native, columns: _Columns) -> Native:
    """Sums that follow on one another through most of the table, or else any that is sure alone."""
    places, starts, odds = matches = _with_single_rows(values, _matches(values, columns))
    linked, sizes, lengths = _in_a_chain(matches, len(values)), np.abs(values), places - starts
    largest = is_convincing(sizes[places] >= np.sort(sizes, axis=0)[-_LARGEST])
    # Any row of a run might have ended it, unless this one stands out by its size.
    tries = np.where(largest & (lengths > 3), 1, lengths)
    shares = (lengths + 1)[linked] / len(values)
    covers = shares.sum() >= 0.5 and shares[lengths[linked] > 1].sum() >= 0.25
    if covers and np.minimum(odds * tries, 1)[linked].prod() < _IN_A_CHAIN:
        found = [*places[linked], *_between(values, places[linked], starts[linked])]
    else:
        found = [*places[largest & (odds < _ALONE) & (lengths > 2)]]
    return np.array(_with_withheld_rows(values, found), int)


def _in_a_chain(matches: _Matches, count: int) -> Native:
    """Whether each touches another or an end. Of two that overlap, the one that fits in stays."""
    places, starts, odds = matches
    follows, leads = np.isin(starts, [0, *places + 1]), np.isin(places + 1, [*starts, count])
    linked, covered = follows | leads, np.zeros(count, bool)
    for i in np.lexsort([odds, ~(follows & leads)]):
        run = covered[starts[i] : places[i] + 1]
        linked[i] &= not run.any()
        run |= linked[i]
    return linked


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
        root = np.sqrt(lengths + 1)
        adding = (gaps <= columns.grain * root + ROUNDING * sizes) & (sizes > 0)
        adding &= filled[:-1] - filled[starts] > 1  # a figure that is like the last one is no sum
        # The running sums pass by in steps of a typical row. But where a column is nearly a
        # multiple of others, it adds up whenever they do.
        reach = np.minimum(sizes / np.maximum(lengths, 1), 2.5 * columns.freedom * root)
        chances = np.maximum(2 * gaps, columns.grain) / np.where(adding, reach, 1)
        odds = np.where(adding, np.clip(chances, columns.repeats, 1), 1).prod(axis=1)
        better = odds < best
        best, best_starts = np.where(better, odds, best), np.where(better, starts, best_starts)
    found = (best < _POSSIBLE) & ~_in_a_progression(best)
    return _Matches(places[found], best_starts[found], best[found])


def _with_single_rows(values: Native, matches: _Matches) -> _Matches:
    """The sum of a group of one row repeats that row. It may link others, but proves nothing."""
    again = np.flatnonzero(np.all(values[1:] == values[:-1], axis=1) & values[1:].any(axis=1)) + 1
    singles = _Matches(again, again - 1, np.ones(len(again)))
    both = np.concatenate([matches, singles], axis=1)
    places, starts, odds = both[:, both[0].argsort()]
    return _Matches(places.astype(int), starts.astype(int), odds)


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


def _between(values: Native, places: Native, starts: Native) -> Iterator[int]:
    """Between two runs may lie a group whose sum counts rows that the table lacks."""
    for first, stop in zip([0, *places + 1], starts, strict=False):
        if stop - first > 2:
            last, others = values[stop - 1], values[first : stop - 1].sum(axis=0)
            if is_convincing((np.abs(last) >= 0.98 * np.abs(others)) & (last != 0)):
                yield stop - 1


def _with_withheld_rows(values: Native, found: list[int]) -> list[int]:
    """Where rows have no figures, a sum may exceed the others by what those could have held."""
    withheld = ~values.any(axis=1)
    if not withheld.any():
        return found
    known, start = {*found}, 0
    jumps = np.flatnonzero(np.all(values[1:] > 1.5 * values[:-1], axis=1)) + 1
    sums, blanks = np.cumsum(values, axis=0) - values, np.cumsum(withheld) - withheld
    for place in sorted({*jumps, *found}):
        count = blanks[place] - blanks[start]
        excess = values[place] - (sums[place] - sums[start])
        if count and place - start - count > 2 and np.all(excess >= 0):
            peaks = values[start:place].max(axis=0)
            if np.all((excess <= 3 * count * peaks) & (values[place] > 1.5 * peaks)):
                known.add(place)
        start = min(place + 1, len(values) - 1) if place in known else start
    return [*known]


def _freedom(values: Native) -> Native:
    R = np.linalg.qr(np.pad(values, ((0, values.shape[1]), (0, 0))), mode="r")
    return np.abs(R.diagonal()) / np.sqrt(len(values)) + np.finfo(float).tiny ** 0.5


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
