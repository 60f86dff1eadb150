"""Profiles as piecewise polynomials, whose areas, peaks and crossings depend on no grid.

A panel's polynomial goes through its values at the Chebyshev points. Where the profile is smooth,
its error falls geometrically, and the last coefficients show how large it is (Trefethen,
"Approximation theory and approximation practice", 2013).
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev, polynomial
from numpy.typing import NDArray

from pkdsl.engines.contract import Floats, Integers

DEGREE = 8
NODES = chebyshev.chebpts2(DEGREE + 1)
"""From -1 to 1, in each panel."""

TOLERANCE = 1e-4
"""Of the last two coefficients, against a panel's values. The measures' error is far smaller."""
FLOOR = 1e-3
"""A panel's values count as no smaller than this fraction of the profile's largest."""
MOST_NEWTON_STEPS, LAST_NEWTON_STEP = 12, 1e-3
"""A step this short leaves an error of about its square."""

_POWERS = np.arange(DEGREE + 1)
_TO_POWERS = np.linalg.inv(polynomial.polyvander(NODES, DEGREE)).T
_TO_TAIL = np.linalg.inv(chebyshev.chebvander(NODES, DEGREE)).T[:, -2:]
_TO_SLOPES = _TO_POWERS[:, 1:] * _POWERS[1:] @ polynomial.polyvander(NODES, DEGREE - 1).T
_WEIGHTS = _TO_POWERS @ ((_POWERS % 2 == 0) / (_POWERS + 1))
"""Clenshaw and Curtis's, for a panel's mean."""


class _Turns(NamedTuple):
    """The peaks and valleys between nodes."""

    panels: Integers
    gaps: Integers
    """The node before each."""
    x: Floats
    values: Floats


class Curves:
    """`values` are by profile, panel and node, and `edges` are each profile's panels' times."""

    def __init__(self, edges: Floats, values: Floats, tolerance: float = TOLERANCE) -> None:
        self.tolerance = tolerance
        self.edges, self.widths, self.last = edges, np.diff(edges), values[:, -1, -1]
        self._values = values.reshape(-1, DEGREE + 1)

    @cached_property
    def unresolved(self) -> NDArray[np.bool_]:
        """By profile and panel, whether the polynomial is too far from the profile."""
        lowest, highest = self._at_nodes
        sizes = np.maximum(highest, -lowest).reshape(self.widths.shape)
        tails = np.abs(self._values @ _TO_TAIL) @ np.ones(2)
        allowed = self.tolerance * np.maximum(sizes, FLOOR * sizes.max(axis=1, keepdims=True))
        return tails.reshape(sizes.shape) > allowed

    @cached_property
    def area(self) -> Floats:
        return ((self._values @ _WEIGHTS).reshape(self.widths.shape) * self.widths).sum(axis=1)

    @cached_property
    def highest(self) -> Floats:
        return self._extremes[1].max(axis=1)

    def lowest(self, since: float = -np.inf) -> Floats:
        """From the edge at this time on."""
        return np.where(self.edges[:, :-1] >= since, self._extremes[0], np.inf).min(axis=1)

    @cached_property
    def time_of_highest(self) -> Floats:
        count, size = self.widths.shape
        own = self._extremes[1].argmax(axis=1)
        x = NODES[self._values.argmax(axis=1)]
        turns = self._turns
        is_peak = turns.values == self._extremes[1].ravel()[turns.panels]
        x[turns.panels[is_peak]] = turns.x[is_peak]
        place = np.arange(count), own
        times = self.edges[place] + self.widths[place] * (x.reshape(count, size)[place] + 1) / 2
        return np.where(np.isnan(self.highest), np.nan, times)

    def time_above(self, levels: Floats) -> Floats:
        """Each profile has its own level."""
        lowest, highest = self._extremes
        shares = (lowest > levels[:, None]).astype(float)
        crossed = np.flatnonzero((lowest <= levels[:, None]) & (highest > levels[:, None]))
        values = self._values[crossed] - levels[crossed // shares.shape[1], None]
        x, powers = np.tile(NODES, (len(crossed), 1)), values @ _TO_POWERS
        # A turn stands in for the node nearer to it, so that the curve is monotone between points.
        turns, rows = self._turns, np.full(len(self._values), -1)
        rows[crossed] = np.arange(len(crossed))
        own = rows[turns.panels] >= 0
        panels, gaps, places = turns.panels[own], turns.gaps[own], turns.x[own]
        is_later = (NODES[gaps + 1] - places < places - NODES[gaps]) | (gaps == 0)
        nodes = np.minimum(gaps + is_later, DEGREE - 1)
        x[rows[panels], nodes] = places
        values[rows[panels], nodes] = turns.values[own] - levels[panels // shares.shape[1]]

        is_above = values > 0
        row, gap = np.nonzero(is_above[:, 1:] != is_above[:, :-1])
        ends = (row[:, None], gap[:, None] + np.arange(2))
        roots = _roots(powers[row], x[ends], values[ends])
        falls = np.bincount(row, np.where(is_above[row, gap], roots, -roots), len(crossed))
        shares.flat[crossed] = (falls + is_above[:, 0] + is_above[:, -1]) / 2
        return np.where(np.isnan(self.highest + levels), np.nan, (shares * self.widths).sum(axis=1))

    @cached_property
    def _at_nodes(self) -> tuple[Floats, Floats]:
        by_node = np.ascontiguousarray(self._values.T)
        return by_node.min(axis=0), by_node.max(axis=0)

    @cached_property
    def _turns(self) -> _Turns:
        """A panel that is not resolved holds a jump or a kink, where its polynomial overshoots."""
        slopes = self._values @ _TO_SLOPES
        rises = slopes > 0
        panels, gaps = np.nonzero(rises[:, 1:] != rises[:, :-1])
        is_smooth = ~self.unresolved.ravel()[panels]
        panels, gaps = panels[is_smooth], gaps[is_smooth]
        powers, ends = self._values[panels] @ _TO_POWERS, gaps[:, None] + np.arange(2)
        x = _roots(powers[:, 1:] * _POWERS[1:], NODES[ends], slopes[panels[:, None], ends])
        return _Turns(panels, gaps, x, _horner(powers.T, x)[0])

    @cached_property
    def _extremes(self) -> tuple[Floats, Floats]:
        """The lowest and the highest value, by profile and panel."""
        lowest, highest = (array.copy() for array in self._at_nodes)
        np.minimum.at(lowest, self._turns.panels, self._turns.values)
        np.maximum.at(highest, self._turns.panels, self._turns.values)
        return lowest.reshape(self.widths.shape), highest.reshape(self.widths.shape)


def _horner(powers: Floats, x: Floats) -> tuple[Floats, Floats]:
    """Each column's polynomial at its own `x`, and its slope."""
    value, slope = powers[-1].copy(), np.zeros(len(x))
    for power in powers[-2::-1]:
        slope *= x
        slope += value
        value *= x
        value += power
    return value, slope


def _roots(powers: Floats, ends: Floats, values: Floats) -> Floats:
    """Each polynomial's root between two `ends`, by Newton's method from the secant's."""
    (low, high), (first, second) = ends.T, values.T
    roots = low + (high - low) * first / (first - second)
    powers, left, x = np.ascontiguousarray(powers.T), np.arange(len(roots)), roots.copy()
    for _ in range(MOST_NEWTON_STEPS):
        value, slope = _horner(powers, x)
        stepped = x - value / np.where(slope == 0, np.inf, slope)
        roots[left] = stepped = stepped.clip(low, high)
        if not (moves := np.flatnonzero(abs(stepped - x) > LAST_NEWTON_STEP)).size:
            break
        left, x, low, high = (array[moves] for array in (left, stepped, low, high))
        powers = powers[:, moves]
    return roots
