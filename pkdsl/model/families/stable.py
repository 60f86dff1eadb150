"""Parts of log densities, in forms that keep their digits and have finite derivatives."""

import math
from collections.abc import Mapping, Sequence
from functools import reduce

from sympy import Expr, Function, S, Symbol, exp, log, tanh

from pkdsl.model.functions import (
    And,
    Equal,
    Expit,
    Floor,
    Less,
    LessEqual,
    LogGamma,
    Phi,
    Select,
    number,
)

STIRLING_ABOVE = 100
"""From here on, three terms of Stirling's series are exact to rounding error."""


class Complement(Function):
    """`1 - p`, which the language replaces by what `complement` gives."""


def complement(p: Expr, definitions: Mapping[Symbol, Expr]) -> Expr:
    """`1 - p` without the subtraction, where the code shows how `p` was computed."""
    value = p
    while value in definitions:
        value = definitions[value]
    if isinstance(value, Expit | Phi):
        return value.func(-value.args[0])
    if isinstance(value, Select):
        return Select(value.args[0], *(complement(side, definitions) for side in value.args[1:]))
    if value.is_Add and S.One in value.args:
        return 1 - value
    for factor in value.args if value.is_Mul else (value,):
        if factor.is_Pow and factor.exp == -1:
            part, whole = value / factor, definitions.get(factor.base, factor.base)
            if whole.is_Add and part in whole.args:
                return (whole - part) * factor
    return 1 - p


def log_of(x: Expr) -> Expr:
    """A tiny `x` is scaled up first, since the second derivative `-1/x**2` would overflow."""
    if x.is_Number:
        return number(math.log(x)) if x > 0 else S.NaN
    is_tiny = Less(x, number(1e-100))
    factor = Select(is_tiny, number(1e200), S.One)
    return log(x * factor) - Select(is_tiny, number(math.log(1e200)), S.Zero)


def times_log(y: Expr, x: Expr) -> Expr:
    """`y log(x)`, which is 0 for `y = 0` even at `x = 0`."""
    return y * log_of(Select(Equal(y, S.Zero), S.One, x))


def log1p(x: Expr) -> Expr:
    """`log(1 + x)` for `x >= 0`. Near zero it is the series of `2 artanh(x / (2 + x))`."""
    z = x / (2 + x)
    series = 2 * z * (1 + z**2 / 3 + z**4 / 5 + z**6 / 7)
    return Select(Less(x, number(0.01)), series, log_of(1 + x))


def log_expit(x: Expr) -> Expr:
    is_negative = Less(x, S.Zero)
    return Select(is_negative, x, S.Zero) + log(Expit(Select(is_negative, -x, x)))


def log_one_less_exp(x: Expr) -> Expr:
    """`log(1 - exp(-x))` for `x >= 0`, since `1 - exp(-x) = tanh(x/2) (1 + exp(-x))`."""
    if x.is_Number:
        return log_of(number(-math.expm1(-abs(x))))
    return log_of(tanh(x / 2)) + log(1 + exp(-x))


def log_rising(size: Expr, y: Expr) -> Expr:
    """`log(Gamma(size + y) / (Gamma(size) size**y))`, which tends to 0 as `size` grows.

    The two log gammas would cancel to nothing there, so Stirling's series takes over.
    """

    def remainder(z: Expr) -> Expr:
        return z**-1 / 12 - z**-3 / 360 + z**-5 / 1260

    is_large = Less(number(STIRLING_ABOVE), size)
    large = Select(is_large, size, number(STIRLING_ABOVE))
    series = (large + y - S.Half) * log1p(y / large) - y + remainder(large + y) - remainder(large)
    return Select(is_large, series, LogGamma(size + y) - LogGamma(size) - y * log_of(size))


def pick(y: Expr, values: Sequence[Expr]) -> Expr:
    """`values[y]`."""
    picked = values[-1]
    for k, value in enumerate(values[:-1]):
        picked = Select(Equal(y, number(k)), value, picked)
    return picked


def all_of(*conditions: Expr) -> Expr:
    return reduce(And, conditions, S.One)


def is_whole(y: Expr, most: Expr | None = None) -> Expr:
    """Whether it is one of 0, 1, ..., `most`."""
    is_integer = number(float(y).is_integer()) if y.is_Number else Equal(y, Floor(y))
    return all_of(is_integer, LessEqual(S.Zero, y), S.One if most is None else LessEqual(y, most))
