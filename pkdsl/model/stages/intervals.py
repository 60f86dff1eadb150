"""Interval arithmetic (Moore, 1966): bounds on an expression while the clocks run through a step.

The bounds are expressions themselves, so every engine computes them as it does the rates.
"""

import math
from collections.abc import Mapping
from functools import reduce
from typing import NamedTuple

import sympy
from sympy import Add, Expr, Mul, S, Symbol

from pkdsl.model import functions as f
from pkdsl.model.stages.steps import Graph

RISING = (sympy.exp, sympy.log, sympy.atan, sympy.tanh, f.Expit, f.Phi, f.Positive)
"""The functions that never fall."""

LARGEST = 1e300


class Interval(NamedTuple):
    low: Expr
    high: Expr

    @property
    def width(self) -> Expr:
        return self.high - self.low


class Intervals:
    """One step, in which each clock goes on by its length. All else stands still."""

    def __init__(self, graph: Graph, lengths: Mapping[Symbol, Expr]) -> None:
        self.graph, self.lengths, self.clocks = graph, lengths, frozenset(lengths)
        self._ends: dict[Expr, Expr] = {c: graph.define(c + h) for c, h in lengths.items()}
        self._bounds: dict[Expr, Interval] = {
            c: Interval(end, c) if lengths[c].could_extract_minus_sign() else Interval(c, end)
            for c, end in self._ends.items()
        }

    def moves(self, value: Expr) -> bool:
        return not self.graph.roots(value).isdisjoint(self.clocks)

    def end(self, value: Expr) -> Expr:
        """The value at the end of the step."""
        if not self.moves(value):
            return value
        if value not in self._ends:
            step = self.graph.values.get(value, value)
            self._ends[value] = self.graph.define(step.func(*map(self.end, step.args)))
        return self._ends[value]

    def slope(self, value: Expr) -> Expr:
        """The derivative by the fraction of the step that has passed. It allows no network."""
        defined = [self.graph.define(value)]
        return Add(*(h * self.graph.derivative(defined, c)[0] for c, h in self.lengths.items()))

    def is_curved(self, value: Expr) -> bool:
        return self.graph.has_network([value], self.clocks) or self.moves(self.slope(value))

    def bounds(self, value: Expr) -> Interval:
        if not self.moves(value):
            return Interval(value, value)
        if value not in self._bounds:
            found = self._enclose(self.graph.values.get(value, value))
            self._bounds[value] = Interval(*map(self.graph.define, found))
        return self._bounds[value]

    def least(self, *values: Expr) -> Expr:
        return reduce(lambda a, b: self.graph.define(f.Minimum(a, b)), values)

    def greatest(self, *values: Expr) -> Expr:
        return reduce(lambda a, b: self.graph.define(f.Maximum(a, b)), values)

    def hull(self, *values: Expr) -> Interval:
        values = tuple(dict.fromkeys(map(self.graph.define, values)))
        return Interval(self.least(*values), self.greatest(*values))

    def sizes(self, interval: Interval) -> Interval:
        """The bounds of the absolute value."""
        low, high = interval
        return Interval(self.greatest(low, -high, S.Zero), self.greatest(-low, high))

    def log_size(self, value: Expr) -> Expr:
        """`log(abs(value))`, but finite at zero and at infinity."""
        size = self.greatest(self.graph.define(f.Absolute(value)), f.number(1 / LARGEST))
        return self.graph.define(sympy.log(self.least(size, f.number(LARGEST))))

    def product(self, left: Interval, right: Interval) -> Interval:
        return self.hull(*(a * b for a in left for b in right))

    def _enclose(self, value: Expr) -> Interval:
        if value.is_Add:
            lows, highs = zip(*map(self.bounds, value.args), strict=True)
            return Interval(Add(*lows), Add(*highs))
        if value.is_Mul:
            fixed = Mul(*(factor for factor in value.args if not self.moves(factor)))
            moving = [self.bounds(factor) for factor in value.args if self.moves(factor)]
            return self.product(Interval(fixed, fixed), reduce(self.product, moving))
        if value.is_Pow or isinstance(value, f.Power):
            return self._power(*map(self.bounds, value.args))
        if isinstance(value, f.Reciprocal):
            return self.bounds(1 / value.args[0])
        if isinstance(value, RISING):
            return Interval(*map(value.func, self.bounds(value.args[0])))
        if isinstance(value, f.GuardedLog):
            return Interval(*map(self.log_size, self.sizes(self.bounds(value.args[0]))))
        if isinstance(value, sympy.sin | sympy.cos):
            return self._wave(value)
        if isinstance(value, f.Select):
            condition, *branches = value.args
            chosen, otherwise = map(self.bounds, branches)
            if self.moves(condition) and not self._holds_for_instants(condition):
                return self.hull(*chosen, *otherwise)
            condition = self.end(condition)
            return Interval(*map(f.Select, (condition, condition), chosen, otherwise))
        # What is left, such as a network, is known only at the ends of the step.
        return self.hull(value, self.end(value))

    def _holds_for_instants(self, condition: Expr) -> bool:
        """Whether it changes only as `T == 0` does. No step is short enough to resolve that."""
        value = self.graph.values.get(condition, condition)
        if isinstance(value, f.And | f.Or | f.Not):
            return all(map(self._holds_for_instants, filter(self.moves, value.args)))
        return isinstance(value, f.Equal)

    def _power(self, base: Interval, exponent: Interval) -> Interval:
        """A power is monotonic on each side of zero, so its extremes are at the ends or there."""
        nearest_zero = self.greatest(base.low, self.least(base.high, S.Zero))
        return self.hull(*(f.power(x, n) for x in (*base, nearest_zero) for n in exponent))

    def _wave(self, value: Expr) -> Interval:
        """The values at the ends of the angle's interval, unless a trough or a crest is inside."""
        angles = self.bounds(value.args[0])
        ends = self.hull(*map(value.func, angles))
        crest = 0.25 if isinstance(value, sympy.sin) else 0.0

        def passes(phase: float) -> Expr:
            return f.Less(*(f.Floor(angle / math.tau - phase) for angle in angles))

        low = f.Select(passes(crest + 0.5), S.NegativeOne, ends.low)
        return Interval(low, f.Select(passes(crest), S.One, ends.high))
