"""Builds expressions, and works out their constant parts in floating point.

Left to SymPy, `9**9**9` would never end and `LOG(-1)` would be complex. Here both raise
`ArithmeticError`, with a message for the user.
"""

import math
import sys
from collections.abc import Callable, Sequence

import sympy
from sympy import Expr

from pkdsl.model import functions
from pkdsl.model.functions import BUILT_IN, LARGEST_EXACT, number

IN_FLOATS: dict[str, Callable[..., float]] = {
    "EXP": math.exp,
    "LOG": math.log,
    "LOG10": math.log10,
    "SQRT": math.sqrt,
    "ABS": abs,
    "MIN": min,
    "MAX": max,
    "SIN": math.sin,
    "COS": math.cos,
    "ATAN": math.atan,
    "TANH": math.tanh,
    "PHI": lambda x: math.erfc(-x / math.sqrt(2)) / 2,
    "GAMLN": math.lgamma,
    "LOGIT": lambda p: math.log(p) - math.log1p(-p),
    "EXPIT": lambda x: math.exp(min(x, 0)) / (1 + math.exp(-abs(x))),
    "MOD": math.fmod,
    "FLOOR": math.floor,
    "INT": math.trunc,
}
_TOO_LARGE = "this gives a number that is too large"
_BY_ZERO = "this divides by zero"


def add(terms: Sequence[Expr]) -> Expr:
    constant = 0.0
    for term in terms:
        constant += float(term) if term.is_Number else 0.0
    return _checked(sympy.Add(_finite(constant), *(t for t in terms if not t.is_Number)))


def multiply(factors: Sequence[Expr], divisors: Sequence[Expr]) -> Expr:
    top = math.prod((float(f) for f in factors if f.is_Number), start=1.0)
    bottom = math.prod((float(d) for d in divisors if d.is_Number), start=1.0)
    if bottom == 0:
        raise ArithmeticError(_BY_ZERO)
    rest = [f for f in factors if not f.is_Number] + [d**-1 for d in divisors if not d.is_Number]
    if math.isinf(bottom):
        raise ArithmeticError(_TOO_LARGE)
    if rest and bottom != 1 and top.is_integer() and bottom.is_integer():
        # As a fraction, so that INT(TIME/1440) can step exactly at a whole day.
        return _checked(sympy.Mul(sympy.Rational(int(top), int(bottom)), *rest))
    return _checked(sympy.Mul(_finite(top / bottom), *rest))


def raise_to(base: Expr, exponent: Expr) -> Expr:
    if base.is_Number and exponent.is_Number:
        return _folded(math.pow, [base, exponent], "{}**{}")
    if exponent.is_Float and float(exponent).is_integer():
        raise ArithmeticError(f"a whole exponent can be at most {LARGEST_EXACT} in size")
    return _checked(functions.power(base, exponent))


def apply(name: str, arguments: Sequence[Expr]) -> Expr:
    """One of the language's functions."""
    if name == "MOD" and arguments[1] == 0:
        raise ArithmeticError(_BY_ZERO)
    if all(argument.is_Number for argument in arguments):
        return _folded(IN_FLOATS[name], arguments, f"{name}({{}})")
    return _checked(BUILT_IN[name][1](*arguments))


def pairwise(join: Callable[[Expr, Expr], Expr], parts: Sequence[Expr]) -> Expr:
    """Joins the parts as a balanced tree, which stays shallow however many they are."""
    if len(parts) == 1:
        return parts[0]
    half = (len(parts) + 1) // 2
    return join(pairwise(join, parts[:half]), pairwise(join, parts[half:]))


def _folded(function: Callable[..., float], arguments: Sequence[Expr], form: str) -> Expr:
    values = [float(argument) for argument in arguments]
    try:
        return _finite(function(*values))
    except OverflowError:
        raise ArithmeticError(_TOO_LARGE) from None
    except ValueError:
        written = (f"({v:g})" if v < 0 and len(values) > 1 else f"{v:g}" for v in values)
        raise ArithmeticError(f"{form.format(*written)} has no value") from None


def _finite(value: float) -> Expr:
    if not math.isfinite(value):
        raise ArithmeticError(_TOO_LARGE)
    return number(float(value))


def _checked(result: Expr) -> Expr:
    """SymPy gathers the numbers of a term into one, which must still fit a float."""
    for term in sympy.Add.make_args(result):
        factor = term.as_coeff_Mul()[0]
        size = max(abs(factor.p), factor.q) if factor.is_Rational else abs(float(factor))
        if size > sys.float_info.max:
            raise ArithmeticError(_TOO_LARGE)
    return number(float(result)) if result.is_Number else result
