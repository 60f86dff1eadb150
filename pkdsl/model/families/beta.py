"""Fractions, with the variance `MEAN (1 - MEAN) / (1 + PRECISION)`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sympy import Expr, S

from pkdsl.model.families.contract import Family, Floats, Rule, Scale, special
from pkdsl.model.families.stable import Complement, log_of
from pkdsl.model.functions import And, Less, LessEqual, LogGamma


class Beta(Family):
    name, parameters, scale = "BETA", ("MEAN", "PRECISION"), Scale.CONTINUOUS

    def log_density(self, y: Expr, /, *arguments: Expr) -> Expr:
        mean, precision = arguments
        a, b = mean * precision, Complement(mean) * precision
        constant = LogGamma(precision) - LogGamma(a) - LogGamma(b)
        return constant + (a - 1) * log_of(y) + (b - 1) * log_of(1 - y)

    def support(self, y: Expr, /, *arguments: Expr) -> Rule:
        return Rule(And(Less(S.Zero, y), Less(y, S.One)), "above 0 and below 1")

    def requirements(self, *arguments: Expr) -> list[Rule]:
        mean, precision = arguments
        return [
            Rule(And(Less(S.Zero, mean), LessEqual(mean, S.One)), "MEAN must be between 0 and 1"),
            Rule(Less(S.Zero, precision), "PRECISION must be above 0"),
        ]

    def prediction(self, *arguments: Expr) -> Expr:
        return arguments[0]

    def cdf(self, y: Floats, /, *arguments: Floats) -> Floats:
        return np.asarray(special().betainc(*_shapes(*arguments), y))

    def sample(self, random: np.random.Generator, /, *arguments: Floats) -> NDArray[Any]:
        """A draw that rounds to 0 or 1 takes the nearest number that can be fitted."""
        return np.clip(random.beta(*_shapes(*arguments)), _TINY, np.nextafter(1.0, 0.0))


_TINY = np.finfo(float).tiny


def _shapes(mean: Floats, precision: Floats) -> tuple[Floats, Floats]:
    return mean * precision, np.maximum((1 - mean) * precision, _TINY)
