"""Continuous values with heavy tails: Student's t."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sympy import Expr, S

from pkdsl.model.families.contract import Family, Floats, Rule, Scale, special
from pkdsl.model.families.stable import (
    log1p,
    log_of,
    log_rising,
)
from pkdsl.model.functions import (
    Less,
)


class Student(Family):
    name, parameters, scale = "STUDENT", ("DF", "CENTRE", "SCALE"), Scale.CONTINUOUS
    takes_log = True

    def log_density(self, y: Expr, /, *arguments: Expr) -> Expr:
        """Written so that it tends to the normal density as `df` grows."""
        df, centre, scale = arguments
        constant = log_rising(df / 2, S.Half) - math.log(2 * math.pi) / 2 - log_of(scale)
        return constant - (df + 1) / 2 * log1p(((y - centre) / scale) ** 2 / df)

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
