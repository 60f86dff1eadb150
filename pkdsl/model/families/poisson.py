"""Counts whose variance equals their mean."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sympy import Expr, S

from pkdsl.model.families.contract import Family, Floats, Rule, Scale, special
from pkdsl.model.families.stable import is_whole, times_log
from pkdsl.model.functions import LessEqual, LogGamma


class Poisson(Family):
    name, parameters, scale = "POISSON", ("MEAN",), Scale.COUNT

    def log_density(self, y: Expr, /, *arguments: Expr) -> Expr:
        (mean,) = arguments
        return times_log(y, mean) - mean - LogGamma(y + 1)

    def support(self, y: Expr, /, *arguments: Expr) -> Rule:
        return Rule(is_whole(y), "a whole number, 0 or more")

    def requirements(self, *arguments: Expr) -> list[Rule]:
        return [Rule(LessEqual(S.Zero, arguments[0]), "MEAN cannot be negative")]

    def prediction(self, *arguments: Expr) -> Expr:
        return arguments[0]

    def cdf(self, y: Floats, /, *arguments: Floats) -> Floats:
        return np.asarray(special().pdtr(y, *arguments))

    def sample(self, random: np.random.Generator, /, *arguments: Floats) -> NDArray[Any]:
        return draw_counts(random, *arguments)


def draw_counts(random: np.random.Generator, mean: Floats) -> Floats:
    """Above 1e18, which NumPy refuses, a count is its mean to nine digits."""
    return np.where(mean < 1e18, random.poisson(np.minimum(mean, 1e18)), mean)
