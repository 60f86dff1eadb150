"""Functions of the clock, rearranged so that no part overflows while the whole is a fair number.

`(KTR*TAD)**N * EXP(-KTR*TAD)` is infinity times zero long after a dose, and so are the derivatives
of `1/(1 + EXP(x))` at a large `x` and of `EXP(N*LOG(TAD))` at zero.
"""

from collections.abc import Iterator, Sequence
from functools import reduce

import sympy
from sympy import Add, Expr, Mul, S, Symbol

from pkdsl.model.functions import TINY, Less, Maximum, Power, Select, number
from pkdsl.model.stages.steps import Graph, replaced
from pkdsl.model.stages.switches import CLOCKS

HIGH_POWER = 10
"""A whole power below this is left as a product: its base would have to pass 1e30 to overflow."""

PLUNGE = -1e30
"""Below this, an exponential outweighs every power: `exp(-1/t)/t` is 0 at 0, not 0/0."""

Factor = tuple[Expr, Expr]
"""A base and its exponent. The base of an exponential is `E`."""


def without_overflow(graph: Graph, outputs: Sequence[Expr]) -> list[Expr]:
    """The same outputs, with each product of powers and exponentials as one exponential."""

    def rearranged(value: Expr) -> Expr:
        if value.is_Atom or not _moves(graph, value):
            return value
        if value.is_Mul or value.is_Pow or isinstance(value, sympy.exp):
            whole = _as_one_exponential(graph, value)
            if whole is not None:
                return whole
        return value.func(*map(rearranged, value.args))

    changed: dict[Symbol, Expr] = {}
    for target in graph.downstream(outputs, CLOCKS):
        # A rearranged product is read through, so its factors are taken as they were written.
        value = replaced(rearranged(graph.values[target]), changed)
        changed[target] = graph.define(value, target.name)
    return [replaced(output, changed) for output in outputs]


def _moves(graph: Graph, value: Expr) -> bool:
    return not graph.roots(value).isdisjoint(CLOCKS)


def _factors(graph: Graph, value: Expr, exponent: Expr = S.One) -> Iterator[Factor]:
    """A product's factors with their whole exponents, through the steps that are products too."""
    step = graph.values.get(value, value)
    if step.is_Mul:
        for factor in step.args:
            yield from _factors(graph, factor, exponent)
    elif step.is_Pow and step.exp.is_Integer:
        yield from _factors(graph, step.base, exponent * step.exp)
    else:
        yield value, exponent


def _as_one_exponential(graph: Graph, value: Expr) -> Expr | None:
    """The product with all its powers and exponentials in one, if several follow a clock."""
    plain, powers, factors = [], [], list(_factors(graph, value))
    is_gate = any(n < 0 and _growths(graph, base) for base, n in factors)
    for base, exponent in factors:
        step = graph.values.get(base, base)
        if isinstance(step, sympy.exp):
            powers += _exponential(graph, step.args[0], exponent)
        elif isinstance(step, Power):
            powers.append((step.args[0], exponent * step.args[1]))
        elif is_gate and (terms := _growths(graph, base)):
            # As in a log-sum-exp, the largest exponential of the sum is taken out of it.
            largest = reduce(lambda a, b: graph.define(Maximum(a, b)), (u for _, u in terms))
            scaled = (size * sympy.exp(graph.define(u - largest)) for size, u in terms)
            plain.append(graph.define(Add(*scaled)) ** exponent)
            powers.append((S.Exp1, exponent * largest))
        elif abs(exponent) >= HIGH_POWER and not base.is_Number:
            powers.append((base, exponent))
        else:
            plain.append(base**exponent)
    moving = [base for base, n in powers if _moves(graph, base) or _moves(graph, n)]
    argument = Add(*(n for base, n in powers if base == S.Exp1))
    plunges = _may_plunge(graph, argument)
    has_log = isinstance(value, sympy.exp) and any(base != S.Exp1 for base in moving)
    if not (len(moving) > 1 or has_log or is_gate or plunges):
        return None
    logs = []
    for base, exponent in powers:
        if base == S.Exp1:
            logs.append(exponent)
            continue
        # A base that is not positive has no logarithm, and stays a power.
        is_positive = Less(number(TINY), base)
        logs.append(exponent * sympy.log(graph.define(Select(is_positive, base, S.One))))
        plain.append(Power(Select(is_positive, S.One, base), exponent))
    fixed = graph.define(Add(*(term for term in logs if not _moves(graph, term))))
    total = graph.define(Add(fixed, *(term for term in logs if _moves(graph, term))))
    whole = Mul(*plain, sympy.exp(total))
    return Select(Less(argument, number(PLUNGE)), S.Zero, whole) if plunges else whole


def _growths(graph: Graph, value: Expr) -> list[tuple[Expr, Expr]]:
    """A sum with exponentials of a clock, as the `size` and `u` of each `size * exp(u)`."""
    step = graph.values.get(value, value)
    terms = [_growth(graph, term) for term in step.args] if step.is_Add else []
    return terms if any(u != 0 for _, u in terms) else []


def _growth(graph: Graph, term: Expr) -> tuple[Expr, Expr]:
    size, u = S.One, S.Zero
    for base, exponent in _factors(graph, term):
        step = graph.values.get(base, base)
        if isinstance(step, sympy.exp) and _moves(graph, base):
            u += exponent * step.args[0]
        else:
            size *= base**exponent
    return size, graph.define(u)


def _may_plunge(graph: Graph, argument: Expr) -> bool:
    """Whether a part that follows a clock can become infinite."""
    steps = (graph.values[s] for s in graph.downstream([graph.define(argument)], CLOCKS))
    parts = (p for step in steps for p in sympy.preorder_traversal(step) if _moves(graph, p))
    return any(
        isinstance(part, sympy.exp | sympy.log | Power)
        or (part.is_Pow and not 0 < part.exp < HIGH_POWER)
        for part in parts
    )


def _exponential(graph: Graph, argument: Expr, coefficient: Expr) -> list[Factor]:
    """`exp(coefficient * argument)` as factors: each `n * log(x)` of a clock in it is `x**n`."""
    step, found = graph.values.get(argument, argument), []
    moving = [part for part in step.args if _moves(graph, part)]
    if moving and isinstance(step, sympy.log):
        return [(step.args[0], coefficient)]
    if moving and step.is_Add:
        found = [factor for term in step.args for factor in _exponential(graph, term, coefficient)]
    elif len(moving) == 1 and step.is_Mul:
        found = _exponential(graph, moving[0], coefficient * step / moving[0])
    return found if any(base != S.Exp1 for base, _ in found) else [(S.Exp1, coefficient * argument)]
