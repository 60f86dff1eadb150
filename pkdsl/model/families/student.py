"""Continuous values with heavy tails: Student's t."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sympy import Expr, S, exp, log

from pkdsl.model.families.contract import Family, Floats, Namer, Rule, Scale, special
from pkdsl.model.families.stable import log1p, log_of, log_rising
from pkdsl.model.functions import Absolute, And, Less, Select, number

TERMS = 32
"""Where the series and the fraction meet, both then have nine digits."""


class Student(Family):
    name, parameters, scale = "STUDENT", ("DF", "CENTRE", "SCALE"), Scale.CONTINUOUS
    takes_log = takes_censoring = True

    def log_density(self, y: Expr, /, *arguments: Expr) -> Expr:
        """Written so that it tends to the normal density as `df` grows."""
        df, centre, scale = arguments
        constant = log_rising(df / 2, S.Half) - math.log(2 * math.pi) / 2 - log_of(scale)
        return constant - (df + 1) / 2 * log1p(((y - centre) / scale) ** 2 / df)

    def log_tail(self, name: Namer, side: Expr, y: Expr, /, *arguments: Expr) -> Expr:
        """Near the centre from the hypergeometric series, and far out from Gauss's continued
        fraction, which for a large `df` becomes Laplace's for the normal distribution."""
        df, centre, scale = arguments
        t = name(side * (y - centre) / scale)
        is_near = name(And(Less(t**2, number(4)), Less(2 * t**2, df)))
        near = name(Select(is_near, t, S.Zero))
        far = name(Select(is_near, number(2), Absolute(t).spelled_out()))
        share, ratio = name(near**2 / (df + near**2)), name(df / far**2)
        series = fraction = S.One
        for n in range(TERMS, 0, -1):
            series = name(1 + series * share * (df + 2 * n - 1) / (2 * n + 1))
            weight = n * (df + n - 1) / (df + 2 * n - 2) / (df + 2 * n)
            fraction = name(1 + weight * ratio / fraction)
        densities = [name(self.log_density(x, df, S.Zero, S.One)) for x in (near, far)]
        middle = log(S.Half + near * exp(densities[0]) * series)
        outer = name(densities[1] + log((1 / far + far / df) / fraction))
        return Select(is_near, middle, Select(Less(t, S.Zero), outer, log(1 - exp(outer))))

    def support(self, y: Expr, /, *arguments: Expr) -> Rule:
        return Rule(S.One, "a number")

    def requirements(self, *arguments: Expr) -> list[Rule]:
        df, _, scale = arguments
        return [
            Rule(Less(S.Zero, df), "DF must be above 0"),
            Rule(Less(S.Zero, scale), "SCALE must be above 0"),
        ]

    def prediction(self, *arguments: Expr) -> Expr:
        """The centre, since there may be no mean."""
        return arguments[1]

    def cdf(self, y: Floats, /, *arguments: Floats) -> Floats:
        df, centre, scale = arguments
        return np.asarray(special().stdtr(df, (y - centre) / scale))

    def sample(self, random: np.random.Generator, /, *arguments: Floats) -> NDArray[Any]:
        df, centre, scale = arguments
        return centre + scale * random.standard_t(df)
