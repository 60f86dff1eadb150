"""What stands inside a model's exponentials, powers, waves, lags and conditions."""

from functools import lru_cache

from sympy import Add, Expr, Pow, Symbol, exp

from pkdsl.model.functions import Expit, Power, Select, symbol
from pkdsl.model.ir import CLOCK, SINCE_DOSE, Assignment, Model

CLOCKS = (CLOCK, SINCE_DOSE, symbol("TIME"))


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
    return frozenset(name.name for name in model.reads(_exponents(model.code)))


@lru_cache(maxsize=16)
def _exponents(code: tuple[Assignment, ...]) -> tuple[Expr, ...]:
    calls = (call for line in code for call in line.value.atoms(Power, Pow))
    return tuple(call.args[1] for call in calls if not call.args[0].is_Number)


def etas_of_lags(model: Model) -> list[int]:
    """Among `Model.etas`, those that move a dose's lag."""
    read = model.reads(route.lag for route in model.routes)
    return [k for k, name in enumerate(model.etas) if symbol(name) in read]


def has_condition_on_eta(model: Model) -> bool:
    """In the user's code. A family's density has conditions too, but does not jump at them."""
    densities = {outcome.density for outcome in model.outcomes}
    written = tuple(line.value for line in model.code if line.target not in densities)
    conditions = _arguments(written, (Select,))
    return not model.reads(conditions).isdisjoint(map(symbol, model.etas))


def arguments_in_time(model: Model, *functions: type) -> list[Expr]:
    """The arguments of these functions that change with time."""
    values = (*(line.value for line in model.code), *model.rates, model.observation)
    arguments = _arguments(values, functions)
    return [argument for argument in arguments if not model.reads([argument]).isdisjoint(CLOCKS)]


@lru_cache(maxsize=16)
def _arguments(values: tuple[Expr, ...], functions: tuple[type, ...]) -> tuple[Expr, ...]:
    calls = (call for value in values for call in sorted(value.atoms(*functions), key=str))
    return tuple(dict.fromkeys(call.args[0] for call in calls))
