"""Which thetas and etas stand on a logarithmic scale."""

from functools import lru_cache

from sympy import Add, Expr, Pow, Symbol, exp

from pkdsl.model.functions import Expit, Power, Select
from pkdsl.model.ir import Assignment, Model


def exponent_terms(model: Model) -> frozenset[str]:
    """The names that are terms of an exponent or a logit, as both are in `EXP(THETA + ETA)`.

    A term may have a factor near 1, such as a sign or `LOG(10)`.
    """
    return _exponent_terms(model.code)


@lru_cache(maxsize=16)
def _exponent_terms(code: tuple[Assignment, ...]) -> frozenset[str]:
    terms_of: dict[Symbol, set[str]] = {}

    def terms(expression: Expr) -> set[str]:
        if isinstance(expression, Select):
            return terms(expression.args[1]) | terms(expression.args[2])
        products = (term.as_coeff_Mul() for term in Add.make_args(expression))
        symbols = (s for factor, s in products if s.is_Symbol and 0.3 < abs(factor) < 3)
        return set().union(*(terms_of.get(s, {s.name}) for s in symbols))

    found: set[str] = set()
    for line in code:
        for call in line.value.atoms(exp, Expit, Power):
            if not isinstance(call, Power) or call.args[0].is_Number:
                found |= terms(call.args[-1])
        terms_of[line.target] = terms(line.value)
    return frozenset(found)


def powers(model: Model) -> frozenset[str]:
    """The names that are the exponent of a power, as a Hill coefficient is. They have no units."""
    calls = (call for line in model.code for call in line.value.atoms(Power, Pow))
    exponents = [call.args[1] for call in calls if not call.args[0].is_Number]
    return frozenset(name.name for name in model.reads(exponents))
