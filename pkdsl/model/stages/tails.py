"""Differences of `PHI`, rewritten so that they keep their digits in the upper tail.

`PHI(9)` is 1 - 1e-19, which rounds to 1. So `1 - PHI(z)` is computed as `PHI(-z)`, and above zero
`PHI(b) - PHI(a)` as `PHI(-a) - PHI(-b)`.
"""

from sympy import Add, Expr, Mul, S

from pkdsl.model.functions import Less, Phi, Select
from pkdsl.model.stages.steps import Graph


def with_exact_tails(graph: Graph, value: Expr, may_branch: bool) -> Expr:
    """The same value. Only if it `may_branch` is a difference of two `PHI` rewritten."""
    if not (
        value.has(Phi) or any(isinstance(graph.values.get(s), Phi) for s in value.free_symbols)
    ):
        return value
    if value.is_Atom:
        return value
    arguments = [with_exact_tails(graph, argument, may_branch) for argument in value.args]
    if not value.is_Add:
        return value.func(*arguments)
    for term in list(arguments):
        for weight, z in _as_multiples_of_phi(graph, term):
            for other in arguments if term in arguments else ():
                if (difference := _difference(graph, other, weight, z, may_branch)) is not None:
                    arguments = [*(a for a in arguments if a not in (term, other)), difference]
                    break
    return Add(*arguments)


def _as_multiples_of_phi(graph: Graph, term: Expr) -> list[tuple[Expr, Expr]]:
    """Each way to read the term as `weight * PHI(z)`."""
    steps = ((factor, graph.values.get(factor, factor)) for factor in Mul.make_args(term))
    return [(term / factor, step.args[0]) for factor, step in steps if isinstance(step, Phi)]


def _difference(graph: Graph, other: Expr, weight: Expr, z: Expr, may_branch: bool) -> Expr | None:
    """`other + weight * PHI(z)`, if `other` is `-weight` or `-weight * PHI(b)`."""
    if other == -weight:
        return other * Phi(-z)
    for factor, b in _as_multiples_of_phi(graph, other) if may_branch else ():
        if factor == -weight:
            return factor * Select(Less(S.Zero, z + b), Phi(-z) - Phi(-b), Phi(b) - Phi(z))
    return None
