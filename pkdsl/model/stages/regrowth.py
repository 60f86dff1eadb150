"""Which amounts can grow back from however little, and so must never lose relative accuracy.

Each DADT is multiplied out into terms, with amounts and most parameters taken as positive. A
positive term that vanishes with some amount is a *gain* from that amount. Drug that only moves
round a loop of compartments cannot multiply, since each gain is another compartment's loss. Any
other loop of gains may: a cell that divides, or a virus that infects the cells that make it.

Whether a parameter or a covariate really is positive is known only when a subject is solved. So
each loop also gets a condition: that a factor of one of its losses has the other sign.
"""

from collections.abc import Iterable, Sequence
from itertools import product
from typing import NamedTuple

import sympy
from sympy import Add, Expr, Mul, S, Symbol

from pkdsl.model.functions import Less, Not, Positive, Power, Select
from pkdsl.model.stages.steps import BareNetwork, Graph

MOST_TERMS = 200
"""An expression with more terms than this is not multiplied out."""

_EITHER_SIGN = (sympy.log, sympy.sin, sympy.cos, sympy.atan, sympy.tanh, BareNetwork)


class Term(NamedTuple):
    sign: int
    size: Expr
    sources: frozenset[int] = frozenset()
    """The compartments whose amounts it vanishes with."""
    assumed: frozenset[Expr] = frozenset()
    """The static factors that were taken to be positive, to give it this sign."""


class Gain(NamedTuple):
    source: int
    target: int
    term: Term


class Regrowth(NamedTuple):
    """For each compartment: `Program.regrowing`, `Program.regrowing_if` and `Program.fading`."""

    always: tuple[bool, ...]
    conditions: tuple[Expr, ...]
    fading: tuple[bool, ...]


def regrowth(
    graph: Graph,
    rates: Sequence[Expr],
    amounts: Sequence[Symbol],
    varying: Iterable[Symbol],
    initial: Sequence[Expr],
    signed: frozenset[Symbol],
) -> Regrowth:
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
    always = tuple(
        i in found and all(t.sources & found or t.size.has(*signed) for t in terms[i] if t.sign < 0)
        for i in everything
    )
    fading = tuple(_fades(graph, terms[i], amounts[i]) for i in everything)
    assumed = _assumed_by_loops(terms)
    for reservoir in (i for i in everything if initial[i] != 0):
        for i in fed[reservoir]:
            assumed[i] = assumed[i].union(*(assumed[j] for j in fed[i]))
    conditions = tuple(
        graph.define(Add(*(Less(x, S.Zero) for x in assumed[i])), "#negative_factors")
        if not always[i] and all(term.sources for term in terms[i] if term.sign < 0)
        else S.Zero
        for i in everything
    )
    return Regrowth(always, conditions, fading)


def _fades(graph: Graph, terms: Sequence[Term], amount: Symbol) -> bool:
    """Whether every loss vanishes with some amount. A fractional power of the compartment's own
    amount does not count: `dA/dt = -SQRT(A)` reaches zero in a finite time."""
    losses = [term for term in terms if term.sign < 0]
    steps = (graph.values.get(s) for loss in losses for s in loss.size.free_symbols)
    has_root = any(isinstance(step, Power) and amount in graph.roots(step) for step in steps)
    return not has_root and all(loss.sources for loss in losses)


def _assumed_by_loops(terms: Sequence[Sequence[Term]]) -> list[frozenset[Expr]]:
    """For each compartment, the factors that would make a loss in its loop a gain, if negative."""
    everything = range(len(terms))
    links = [Gain(j, i, term) for i in everything for term in terms[i] for j in term.sources]
    fed = [_fed_from(i, links) for i in everything]
    loops = ({j for j in fed[i] if i in fed[j]} for i in everything)
    return [
        frozenset().union(
            *(t.assumed for j in loop for t in terms[j] if t.sign < 0 and t.sources & loop)
        )
        for loop in loops
    ]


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
                assumed = frozenset().union(*(term.assumed for term in terms))
                terms = [Term(sign, value, sources, assumed) for sign in {t.sign for t in terms}]
            if terms and not in_parameter and not value.is_number and self.is_static(value):
                # Only the sign of the whole factor matters, and only if its terms agree on one.
                agree = len({term.sign for term in terms}) == 1
                assumed = frozenset([terms[0].sign * value] if agree else [])
                terms = [term._replace(assumed=assumed) for term in terms]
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
        base = self.terms(step.base) if step.is_Pow and step.exp.is_odd else []
        assumed = frozenset().union(*(term.assumed for term in base))
        return [Term(sign, value, sources, assumed) for sign in signs]


def _multiplied(factors: Sequence[Term]) -> Term:
    signs, sizes, sources, assumed = zip(*factors, strict=True)
    return Term(
        (-1) ** signs.count(-1),
        Mul(*sizes),
        frozenset().union(*sources),
        frozenset().union(*assumed),
    )
