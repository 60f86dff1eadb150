"""Which amounts can grow back from however little, and so must never lose relative accuracy.

Each DADT is multiplied out into terms, with amounts and most parameters taken as positive. A
positive term that vanishes with some amount is a *gain* from that amount. Drug that only moves
round a loop of compartments cannot multiply, since each gain is another compartment's loss. Any
other loop of gains may: a cell that divides, or a virus that infects the cells that make it.
"""

from collections.abc import Iterable, Sequence
from itertools import product
from typing import NamedTuple

import sympy
from sympy import Expr, Mul, S, Symbol

from pkdsl.model.functions import Not, Positive, Power, Select
from pkdsl.model.stages.steps import BareNetwork, Graph

MOST_TERMS = 200
"""An expression with more terms than this is not multiplied out."""

_EITHER_SIGN = (sympy.log, sympy.sin, sympy.cos, sympy.tanh, BareNetwork)


class Term(NamedTuple):
    sign: int
    size: Expr
    sources: frozenset[int] = frozenset()
    """The compartments whose amounts it vanishes with."""


class Gain(NamedTuple):
    source: int
    target: int
    term: Term


def regrowing(
    graph: Graph,
    rates: Sequence[Expr],
    amounts: Sequence[Symbol],
    varying: Iterable[Symbol],
    initial: Sequence[Expr],
    signed: frozenset[Symbol],
) -> tuple[bool, ...]:
    """For each compartment, whether it is in a loop that can multiply, or a reservoir for one.

    The `signed` symbols may be negative.
    """
    expansion = _Expansion(graph, amounts, frozenset(varying), signed)
    terms = [expansion.terms(rate) for rate in rates]
    everything = range(len(amounts))
    gains = [Gain(j, i, t) for i in everything for t in terms[i] if t.sign > 0 for j in t.sources]
    fed = [_fed_from(i, gains) for i in everything]
    found: set[int] = set()
    for loop in {frozenset(j for j in fed[i] if i in fed[j]) for i in everything}:
        inside = [gain for gain in gains if {gain.source, gain.target} <= loop]
        if not _only_moves(inside, terms, expansion):
            found |= loop
    for reservoir in (i for i in everything if initial[i] != 0):
        found |= {i for i in fed[reservoir] if fed[i] & found}
    # A loss that does not vanish with these amounts takes one through zero, or cancels against a
    # gain and leaves rounding error. Either way, a tiny amount has no digits to keep.
    return tuple(
        i in found and all(t.sources & found or t.size.has(*signed) for t in terms[i] if t.sign < 0)
        for i in everything
    )


def _fed_from(start: int, gains: Sequence[Gain]) -> set[int]:
    reached = {start}
    while new := {gain.target for gain in gains if gain.source in reached} - reached:
        reached |= new
    return reached


def _only_moves(gains: list[Gain], terms: list[list[Term]], expansion: "_Expansion") -> bool:
    """Whether the compartments have units in which each gain equals a loss of its source."""
    units: dict[int, Expr] = {gain.source: S.One for gain in gains[:1]}
    binds = any(len(gain.term.sources) > 1 for gain in gains)
    waiting, spent = list(gains), set()
    while waiting:
        source, target, term = gain = next(g for g in waiting if g.source in units)
        waiting.remove(gain)
        ratios = {
            term.size / loss.size: loss
            for loss in terms[source]
            if loss.sign < 0 and expansion.is_static(term.size / loss.size)
            # One loss can make two gains only where a complex parts into what it was bound from.
            if binds or (source, loss) not in spent
        }
        if source == target or not ratios:
            return False
        simplest = min(ratios, key=lambda ratio: (len(ratio.free_symbols), ratio != 1))
        ratio = units.setdefault(target, units[source] * simplest) / units[source]
        if ratio not in ratios:
            return False
        spent.add((source, ratios[ratio]))
    return True


class _Expansion:
    def __init__(
        self,
        graph: Graph,
        amounts: Sequence[Symbol],
        varying: frozenset[Symbol],
        signed: frozenset[Symbol],
    ) -> None:
        self.graph, self.amounts, self.varying, self.signed = graph, amounts, varying, signed
        self._known: dict[tuple[Expr, bool], list[Term]] = {}

    def is_static(self, value: Expr) -> bool:
        return self.graph.roots(value).isdisjoint(self.varying)

    def terms(self, value: Expr, in_parameter: bool = False) -> list[Term]:
        """A sum inside a parameter's product, such as a covariate's effect, counts as positive."""
        if (value, in_parameter) not in self._known:
            terms = self._expand(value, in_parameter)
            if len(terms) > MOST_TERMS:
                sources = frozenset.intersection(*(term.sources for term in terms))
                terms = [Term(sign, value, sources) for sign in {term.sign for term in terms}]
            self._known[value, in_parameter] = terms
        return self._known[value, in_parameter]

    def _expand(self, value: Expr, in_parameter: bool) -> list[Term]:
        step = self.graph.values.get(value, value)
        if value in self.amounts:
            return [Term(1, value, frozenset([self.amounts.index(value)]))]
        if step.is_Number:
            return [Term(-1 if step.is_negative else 1, abs(step))] if step != 0 else []
        if step.is_Mul:
            in_parameter |= self.is_static(step)
            factors = (self.terms(factor, in_parameter) for factor in step.args)
            return [_multiplied(choice) for choice in product(*factors)]
        if step.is_Add and not in_parameter:
            return [term for part in step.args for term in self.terms(part)]
        if isinstance(step, Select) and not in_parameter:
            condition, chosen, otherwise = step.args
            return [
                term._replace(size=term.size * self.graph.define(holds))
                for holds, branch in ((condition, chosen), (Not(condition), otherwise))
                for term in self.terms(branch)
            ]
        if step.is_Pow and len(inner := self.terms(step.base, True)) == 1 and self.is_static(step):
            return [Term(1, inner[0].size ** step.exp)]
        sources: frozenset[int] = frozenset()
        is_power = (step.is_Pow or isinstance(step, Power)) and not step.args[1].is_negative
        if is_power or isinstance(step, Positive | sympy.tanh):
            parts = [term.sources for term in self.terms(step.args[0])]
            sources = sources.union(*parts) if all(parts) else sources
        swings = isinstance(step, _EITHER_SIGN) and not self.is_static(step)
        signs = (1, -1) if swings or value in self.signed else (1,)
        return [Term(sign, value, sources) for sign in signs]


def _multiplied(factors: Sequence[Term]) -> Term:
    signs, sizes, sources = zip(*factors, strict=True)
    return Term((-1) ** signs.count(-1), Mul(*sizes), frozenset().union(*sources))
