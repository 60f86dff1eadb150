"""Responders: one subject, or so many out of `N`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sympy import Expr, S

from pkdsl.model.families.contract import Family, Floats, Rule, Scale, special
from pkdsl.model.families.stable import Complement, is_whole, log_of, pick, times_log
from pkdsl.model.functions import And, LessEqual, LogGamma


class Binomial(Family):
    name, parameters, scale = "BINOMIAL", ("N", "P"), Scale.COUNT

    def log_density(self, y: Expr, /, *arguments: Expr) -> Expr:
        n, p = arguments
        ways = LogGamma(n + 1) - LogGamma(y + 1) - LogGamma(n - y + 1)
        return ways + times_log(y, p) + times_log(n - y, Complement(p))

    def support(self, y: Expr, /, *arguments: Expr) -> Rule:
        return Rule(is_whole(y, arguments[0]), "a whole number from 0 to N")

    def requirements(self, *arguments: Expr) -> list[Rule]:
        n, p = arguments
        return [Rule(is_whole(n), "N must be a whole number, 0 or more"), _probability(p)]

    def prediction(self, *arguments: Expr) -> Expr:
        n, p = arguments
        return n * p

    def cdf(self, y: Floats, /, *arguments: Floats) -> Floats:
        n, p = arguments
        return np.where(y < n, special().betaincc(y + 1, n - y, p), 1.0)

    def sample(self, random: np.random.Generator, /, *arguments: Floats) -> NDArray[Any]:
        n, p = arguments
        return random.binomial(n.astype(np.int64), p)


class Bernoulli(Family):
    name, parameters, scale = "BERNOULLI", ("P",), Scale.CATEGORY

    def log_density(self, y: Expr, /, *arguments: Expr) -> Expr:
        (p,) = arguments
        return log_of(pick(y, [Complement(p), p]))

    def support(self, y: Expr, /, *arguments: Expr) -> Rule:
        return Rule(is_whole(y, S.One), "0 or 1")

    def requirements(self, *arguments: Expr) -> list[Rule]:
        return [_probability(*arguments)]

    def prediction(self, *arguments: Expr) -> Expr:
        return arguments[0]

    def cdf(self, y: Floats, /, *arguments: Floats) -> Floats:
        return np.where(y < 1, 1 - arguments[0], 1.0)

    def sample(self, random: np.random.Generator, /, *arguments: Floats) -> NDArray[Any]:
        return random.binomial(1, arguments[0])


def _probability(p: Expr) -> Rule:
    return Rule(And(LessEqual(S.Zero, p), LessEqual(p, S.One)), "P must be from 0 to 1")
