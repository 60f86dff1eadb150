"""The functions that expressions are made of, each with its derivative.

Beside these, an expression holds only symbols, numbers, sums, products, integer powers and SymPy's
`exp`, `log`, `sin`, `cos`, `atan` and `tanh`. A condition is an expression worth 0 or 1. SymPy's
`Piecewise`, `Max` and `Abs` are avoided: they are slow to build and differentiate to Dirac deltas.
"""

import math
from collections.abc import Callable
from functools import cache

import sympy
from sympy import Expr, Function, S

LARGEST_EXACT = 1000
"""Whole numbers up to this size stay integers, so that `x**2` and `1*x` keep their plain forms."""


@cache
def symbol(name: str) -> sympy.Symbol:
    """The one way to make a symbol: mixed assumptions would make distinct symbols of one name."""
    return sympy.Symbol(name, real=True)


def number(value: float) -> Expr:
    if abs(value) <= LARGEST_EXACT and value == int(value):
        return sympy.Integer(int(value))
    return sympy.Float(value)


class Flat(Function):
    """A function whose slope is zero, at its steps too."""

    def _eval_derivative(self, variable: Expr) -> Expr:
        return S.Zero


class Comparison(Flat):
    holds: Callable[[float, float], bool]

    @classmethod
    def eval(cls, left: Expr, right: Expr) -> Expr | None:
        if left.is_Number and right.is_Number:
            return sympy.Integer(cls.holds(float(left), float(right)))
        return None


class Less(Comparison):
    holds = staticmethod(float.__lt__)


class LessEqual(Comparison):
    holds = staticmethod(float.__le__)


class Equal(Comparison):
    holds = staticmethod(float.__eq__)


class Not(Flat):
    @classmethod
    def eval(cls, condition: Expr) -> Expr | None:
        return 1 - condition if condition.is_Number else None


class And(Flat):
    @classmethod
    def eval(cls, left: Expr, right: Expr) -> Expr | None:
        return left * right if left.is_Number or right.is_Number else None


class Or(Flat):
    @classmethod
    def eval(cls, left: Expr, right: Expr) -> Expr | None:
        return left + right - left * right if left.is_Number or right.is_Number else None


class Floor(Flat):
    """The largest whole number not above the argument."""


class Select(Function):
    """`Select(condition, a, b)` is `a` where the condition holds; a NaN in `b` then stays there."""

    @classmethod
    def eval(cls, condition: Expr, chosen: Expr, otherwise: Expr) -> Expr | None:
        if condition.is_Number:
            return chosen if condition else otherwise
        return chosen if chosen == otherwise else None

    def _eval_derivative(self, variable: Expr) -> Expr:
        condition, chosen, otherwise = self.args
        return Select(condition, chosen.diff(variable), otherwise.diff(variable))


class Sugar(Function):
    """A function that is shown as the user wrote it, and computed from simpler ones."""

    def spelled_out(self) -> Expr:
        raise NotImplementedError

    def _eval_derivative(self, variable: Expr) -> Expr:
        return self.spelled_out().diff(variable)


class Minimum(Sugar):
    def spelled_out(self) -> Expr:
        left, right = self.args
        return Select(Less(right, left), right, left)


class Maximum(Sugar):
    def spelled_out(self) -> Expr:
        left, right = self.args
        return Select(Less(left, right), right, left)


class Absolute(Sugar):
    def spelled_out(self) -> Expr:
        (x,) = self.args
        return Select(Less(x, S.Zero), -x, x)


class Truncate(Sugar):
    def spelled_out(self) -> Expr:
        (x,) = self.args
        return Select(Less(x, S.Zero), -Floor(-x), Floor(x))


class Remainder(Sugar):
    """Fortran's MOD, as in NONMEM: the result has the sign of the dividend."""

    def spelled_out(self) -> Expr:
        dividend, divisor = self.args
        return dividend - divisor * Truncate(dividend / divisor).spelled_out()


class Power(Function):
    """`x**n` for an `n` that is not an integer constant. Its derivatives are 0 at `x = 0`."""

    def fdiff(self, argindex: int = 1) -> Expr:
        base, exponent = self.args
        return self * (exponent * Reciprocal(base) if argindex == 1 else GuardedLog(base))


TINY = 1e-100
"""Below this, `Reciprocal` and `GuardedLog` are 0. Its inverse square is still a finite number."""


class Reciprocal(Function):
    """`1/x`, and 0 where `|x| < TINY`."""

    def fdiff(self, argindex: int = 1) -> Expr:
        return -(self**2)


class GuardedLog(Function):
    """`log(x)`, and 0 where `|x| < TINY`."""

    def fdiff(self, argindex: int = 1) -> Expr:
        return Reciprocal(self.args[0])


class Positive(Function):
    """`max(x, 0)` of what is negative only by a small error, so that no solver need find the kink:
    the base of a power, or the output of a network that was trained to be positive."""

    def fdiff(self, argindex: int = 1) -> Expr:
        return Less(S.Zero, self.args[0])


class Phi(Function):
    """The standard normal distribution function."""

    def fdiff(self, argindex: int = 1) -> Expr:
        return sympy.exp(-(self.args[0] ** 2) / 2) / math.sqrt(2 * math.pi)


class Expit(Function):
    """`1 / (1 + exp(-x))`."""

    def fdiff(self, argindex: int = 1) -> Expr:
        return self * Expit(-self.args[0])


class LogGamma(Function):
    def fdiff(self, argindex: int = 1) -> Expr:
        return Polygamma(S.Zero, self.args[0])


class Polygamma(Function):
    """`Polygamma(k, x)`: derivative `k + 1` of the log of the gamma function."""

    def fdiff(self, argindex: int = 2) -> Expr:
        order, x = self.args
        return Polygamma(order + 1, x)


class NetworkCall(Function):
    """`NetworkCall(k, inputs...)`: network `k` of the model, anchored and in the data's units."""


def power(base: Expr, exponent: Expr) -> Expr:
    return base**exponent if exponent.is_Integer else Power(base, exponent)


BUILT_IN: dict[str, tuple[int, Callable[..., Expr]]] = {
    "EXP": (1, sympy.exp),
    "LOG": (1, sympy.log),
    "LOG10": (1, lambda x: sympy.log(x) / math.log(10)),
    "SQRT": (1, lambda x: Power(x, S.Half)),
    "ABS": (1, Absolute),
    "MIN": (2, Minimum),
    "MAX": (2, Maximum),
    "SIN": (1, sympy.sin),
    "COS": (1, sympy.cos),
    "ATAN": (1, sympy.atan),
    "TANH": (1, sympy.tanh),
    "PHI": (1, Phi),
    "GAMLN": (1, LogGamma),
    "LOGIT": (1, lambda p: sympy.log(p / (1 - p))),
    "EXPIT": (1, Expit),
    "MOD": (2, Remainder),
    "FLOOR": (1, Floor),
    "INT": (1, Truncate),
}
"""The language's functions: how many arguments each takes, and how to build it."""
