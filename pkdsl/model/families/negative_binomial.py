"""Overdispersed counts, with the variance `MEAN + MEAN**2/SIZE`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sympy import Expr, S

from pkdsl.model.families.contract import Family, Floats, Rule, Scale, special
from pkdsl.model.families.poisson import draw_counts
from pkdsl.model.families.stable import is_whole, log1p, log_rising, times_log
from pkdsl.model.functions import Less, LessEqual, LogGamma


class NegativeBinomial(Family):
    name, parameters, scale = "NEGBINOMIAL", ("MEAN", "SIZE"), Scale.COUNT

    def log_density(self, y: Expr, /, *arguments: Expr) -> Expr:
        """Written so that each term tends to one of Poisson's as `size` grows."""
        mean, size = arguments
        spread = log_rising(size, y) - (size + y) * log1p(mean / size)
        return times_log(y, mean) + spread - LogGamma(y + 1)

    def support(self, y: Expr, /, *arguments: Expr) -> Rule:
        return Rule(is_whole(y), "a whole number, 0 or more")

    def requirements(self, *arguments: Expr) -> list[Rule]:
        mean, size = arguments
        return [
            Rule(LessEqual(S.Zero, mean), "MEAN cannot be negative"),
            Rule(Less(S.Zero, size), "SIZE must be above 0"),
        ]

    def prediction(self, *arguments: Expr) -> Expr:
        return arguments[0]

    def cdf(self, y: Floats, /, *arguments: Floats) -> Floats:
        mean, size = arguments
        return np.asarray(special().betaincc(y + 1, size, mean / (mean + size)))

    def sample(self, random: np.random.Generator, /, *arguments: Floats) -> NDArray[Any]:
        mean, size = arguments
        return draw_counts(random, random.gamma(size, mean / size))
