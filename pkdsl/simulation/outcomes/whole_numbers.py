"""Draws from a `LIKELIHOOD` that sums to 1 over whole numbers."""

from collections.abc import Callable

import numpy as np

from pkdsl.engines.contract import Floats, Integers

ROUNDING = 1e-6
"""How far the sum may miss 1."""
LARGEST = 100_000
MOST_AT_ONCE = 1_000_000

Probabilities = Callable[[Integers, Floats], Floats]
"""From a column of entries and a matrix of values, to the probability of each."""


def quantiles(probabilities: Probabilities, lowest: Floats, levels: Floats) -> Floats:
    """For each entry, the first value from `lowest` up at which the sum reaches its level.

    It is NaN where the sum passes 1 without meeting it, or never gets there.
    """
    found, sums = np.full(len(levels), np.nan), np.zeros(len(levels))
    levels, open_entries, done = np.minimum(levels, 1 - ROUNDING), np.arange(len(levels)), 0
    while open_entries.size and done < LARGEST:
        width = max(2, min(done, MOST_AT_ONCE // len(open_entries)))
        values = lowest[open_entries, None] + done + np.arange(width)
        terms = probabilities(open_entries[:, None], values)
        running = sums[open_entries, None] + np.where(terms >= 0, terms, np.inf).cumsum(axis=1)
        each = np.arange(len(values))
        first = (running >= levels[open_entries, None]).argmax(axis=1)
        is_met = np.isnan(found[open_entries]) & (running[:, -1] >= levels[open_entries])
        found[open_entries[is_met]] = values[each, first][is_met]
        totals = running[each, (running >= 1 - ROUNDING).argmax(axis=1)]
        is_complete = running[:, -1] >= 1 - ROUNDING
        found[open_entries[is_complete & (totals > 1 + ROUNDING)]] = np.nan
        sums[open_entries], done = running[:, -1], done + width
        open_entries = open_entries[~is_complete]
    found[open_entries] = np.nan
    return found


def unused_values(seen: Floats) -> Floats:
    """The whole numbers between those `seen`. Code may give them the probability of a neighbour,
    where grades 1 and 2 are one category and the data have it as 1."""
    is_scale = seen.size and seen.max() < LARGEST
    return np.setdiff1d(np.arange(max(seen.min(), 0), seen.max()), seen) if is_scale else seen[:0]


def lowest_value(probabilities: Probabilities, count: int, seen: Floats) -> int:
    """0 or 1 if the sum from there is 1 at each of `count` entries, and otherwise -1.

    An ELSE that is meant for the highest category also catches 0. The values that were `seen` in
    the data show that: the sum is complete before one of them, which yet has a probability.
    Where they do not decide it, only a scale of two values is taken to start at 0.
    """
    if (seen != np.floor(seen)).any() or (seen < 0).any():
        return -1
    possible = {}
    for lowest in range(2 if seen.all() else 1):
        last = quantiles(probabilities, np.full(count, float(lowest)), np.ones(count))
        values = np.tile(np.unique(seen), (count, 1))
        beyond = probabilities(np.arange(count)[:, None], values)[values > last[:, None]]
        if not np.isnan(last).any() and (np.abs(beyond) <= ROUNDING).all():
            possible[lowest] = last
    if len(possible) == 2 and (possible[0] > 1).any():
        at_zero = probabilities(np.arange(count)[:, None], np.zeros((count, 1)))
        if (at_zero > 2 * ROUNDING).any():
            return -1
    return min(possible, default=-1)
