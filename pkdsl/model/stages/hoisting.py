"""Rates rearranged to need fewer operations, for an engine that computes them millions of times."""

from collections.abc import Collection, Sequence

from sympy import Add, Expr, Mul, Symbol

from pkdsl.model.stages.steps import Graph, replaced


def hoisted(graph: Graph, outputs: Sequence[Expr], varying: Collection[Symbol]) -> list[Expr]:
    """The same outputs, where each product's constant factors are one static, and each flow is a
    step of its own, which the compartments at its two ends share."""

    def term(value: Expr) -> Expr:
        sign, product = value.as_coeff_Mul()
        sign, product = (sign, product) if sign == -1 else (1, value)
        factors = [graph.define(total(f)) if f.is_Add else f for f in Mul.make_args(product)]
        fixed = [factor for factor in factors if graph.roots(factor).isdisjoint(varying)]
        return sign * Mul(graph.define(Mul(*fixed)), *(f for f in factors if f not in fixed))

    def total(value: Expr) -> Expr:
        if not value.is_Add:
            return term(value)
        terms = (term(part).as_coeff_Mul() for part in value.args)
        return Add(*(size * graph.define(product) for size, product in terms))

    changed: dict[Symbol, Expr] = {}
    for target in graph.downstream(outputs, varying):
        value = replaced(graph.values[target], changed)
        changed[target] = graph.define(value if value.is_Function else total(value), target.name)
    return [replaced(output, changed) for output in outputs]
