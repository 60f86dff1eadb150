"""What moves between a model's compartments, as far as the terms of its equations show it.

A term that one `DADT` loses and another gains is a transfer, even if one side has more constant
factors, such as a fraction or a volume. This reads the equations' form, and serves only to draw.
"""

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from sympy import Expr, Mul

from pkdsl.model import symbols
from pkdsl.model.functions import NetworkCall, Select, symbol
from pkdsl.model.ir import CLOCK, SINCE_DOSE, Model, dose_symbol

MOST_TERMS = 32
"""A product that would expand into more terms than this is left whole."""
DEEPEST = 8
"""How many variables deep a term is followed."""


class Flow(NamedTuple):
    source: int | None
    target: int | None
    """Both are indices of compartments, or None for outside the model."""
    rate: Expr | None
    """None if the source only acts on the target, and gives it nothing."""
    networks: tuple[str, ...] = ()


class _Term(NamedTuple):
    compartment: int
    is_loss: bool
    constant: frozenset[Expr]
    moving: frozenset[Expr]

    @property
    def value(self) -> Expr:
        return Mul(*self.constant, *self.moving)


def flows(model: Model) -> list[Flow]:
    reader = _Reader(model)
    terms = [
        term
        for compartment, rate in enumerate(model.rates)
        for term in reader.terms(compartment, rate)
    ]
    found, matched = [], set()
    for loss, gain in product(terms, terms):
        if _is_transfer(loss, gain) and reader.drains(loss):
            found.append(
                Flow(loss.compartment, gain.compartment, gain.value, reader.networks(gain.value))
            )
            matched |= {gain} | ({loss} if loss.constant >= gain.constant else set())
    for term in (term for term in terms if term not in matched):
        networks = reader.networks(term.value)
        if not term.is_loss:
            found.append(Flow(None, term.compartment, term.value, networks))
        elif reader.drains(term) or networks:
            found.append(Flow(term.compartment, None, term.value, networks))
        found += [
            Flow(k, term.compartment, None) for k in reader.sources(term) if k != term.compartment
        ]
    joined = {(flow.source, flow.target) for flow in found if flow.rate is not None}
    return [f for f in dict.fromkeys(found) if f.rate is not None or f[:2] not in joined]


def _is_transfer(loss: _Term, gain: _Term) -> bool:
    is_opposite = loss.is_loss and not gain.is_loss and loss.compartment != gain.compartment
    is_alike = loss.constant <= gain.constant or gain.constant <= loss.constant
    return is_opposite and is_alike and loss.moving == gain.moving


class _Reader:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.values = {assignment.target: assignment.value for assignment in model.code}
        self.amounts = [symbol(name) for name in model.compartments]
        self.varying = {*self.amounts, *map(dose_symbol, model.compartments), CLOCK, SINCE_DOSE}
        self.etas = set(map(symbol, model.etas))
        named = (a.value for a in model.code if not symbols.is_rate(a.target))
        self.quantities = set(filter(self._moves, set().union(*(v.free_symbols for v in named))))
        """Time-varying variables that others read, such as a concentration. They are not flows."""
        self.calls: dict[Expr, frozenset[str]] = {}
        """For each variable, the networks that it changes with over time."""
        for target, value in self.values.items():
            names = {model.networks[int(call.args[0])].name for call in value.atoms(NetworkCall)}
            self.calls[target] = frozenset((*names, *self.networks(value)) * self._moves(target))

    def _moves(self, expression: Expr) -> bool:
        return not self.varying.isdisjoint(self.model.reads([expression]))

    def networks(self, expression: Expr) -> tuple[str, ...]:
        return tuple(sorted({n for s in expression.free_symbols for n in self.calls.get(s, ())}))

    def sources(self, term: _Term) -> list[int]:
        read = self.model.reads(term.moving)
        return [k for k, amount in enumerate(self.amounts) if amount in read]

    def drains(self, term: _Term) -> bool:
        return term.compartment in self.sources(term)

    def terms(self, compartment: int, rate: Expr) -> Iterator[_Term]:
        for term in self._expanded(rate, DEEPEST):
            coefficient, rest = term.as_coeff_Mul()
            factors = {*Mul.make_args(rest), abs(coefficient)} - {1}
            moving = frozenset(filter(self._moves, factors))
            if coefficient != 0:
                yield _Term(compartment, bool(coefficient < 0), frozenset(factors - moving), moving)

    def _expanded(self, node: Expr, depth: int) -> list[Expr]:
        """The summands. A variable keeps its name unless it stands for several flows."""
        if node.is_Mul:
            factors = [self._expanded(factor, depth) for factor in node.args]
            is_small = math.prod(map(len, factors)) <= MOST_TERMS
            return [Mul(*chosen) for chosen in product(*factors)] if is_small else [node]
        if node.is_Add and (self._moves(node) or self._is_total(node)):
            return [term for part in node.args for term in self._expanded(part, depth)]
        value = self.values.get(node)
        if value is None or not depth or isinstance(value, NetworkCall) or node in self.quantities:
            return [node]
        is_unnamed = symbols.is_unnamed(node.name)
        branches = value.args[1:] if is_unnamed and isinstance(value, Select) else [value]
        terms = list(dict.fromkeys(t for b in branches for t in self._expanded(b, depth - 1)))
        return terms if (is_unnamed or len(terms) > 1) and len(terms) <= MOST_TERMS else [node]

    def _is_total(self, node: Expr) -> bool:
        """Whether a constant sum adds up rates, as `K10 + K12` does and `1 - FM` does not."""
        signs = {bool(term.as_coeff_Mul()[0] < 0) for term in node.args}
        is_plain = not any(term.is_Number for term in node.args)
        return len(signs) == 1 and is_plain and node.free_symbols.isdisjoint(self.etas)
