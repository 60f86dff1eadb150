"""Ordered scores with proportional odds: `P(DV < k) = EXPIT(Ck - X)`."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sympy import Add, Expr, S

from pkdsl.model.families.categorical import categories
from pkdsl.model.families.contract import Family, Floats, Rule, Scale, special
from pkdsl.model.families.stable import all_of, log_expit, log_one_less_exp, pick
from pkdsl.model.functions import And, Equal, Expit, LessEqual, Not, Select, number


class Ordinal(Family):
    name, parameters, scale = "ORDINAL", ("X", "C1"), Scale.CATEGORY
    takes_more, options = True, ("first",)

    def log_density(self, y: Expr, /, *arguments: Expr) -> Expr:
        """`expit(b) - expit(a) = expit(b) expit(-a) (1 - exp(a - b))`, which has no difference."""
        x, *cuts = arguments
        is_lowest, is_highest = Equal(y, S.Zero), Equal(y, number(len(cuts)))
        lower, upper = pick(y, [cuts[0], *cuts]), pick(y, [*cuts, cuts[-1]])
        is_inner = And(Not(is_lowest), Not(is_highest))
        return (
            Select(is_highest, S.Zero, log_expit(upper - x))
            + Select(is_lowest, S.Zero, log_expit(x - lower))
            + Select(is_inner, log_one_less_exp(Select(is_inner, upper - lower, S.One)), S.Zero)
        )

    def support(self, y: Expr, /, *arguments: Expr) -> Rule:
        return categories(y, len(arguments))

    def requirements(self, *arguments: Expr) -> list[Rule]:
        rise = all_of(*(LessEqual(*pair) for pair in pairwise(arguments[1:])))
        return [Rule(rise, "the cut points must rise from C1 on")]

    def prediction(self, *arguments: Expr) -> Expr:
        x, *cuts = arguments
        return Add(*(Expit(x - cut) for cut in cuts))

    def cdf(self, y: Floats, /, *arguments: Floats) -> Floats:
        x, *cuts = arguments
        upper = np.select([y == k for k in range(len(cuts))], cuts, np.inf)
        return np.asarray(special().expit(upper - x))

    def sample(self, random: np.random.Generator, /, *arguments: Floats) -> NDArray[Any]:
        x, *cuts = arguments
        return np.sum(random.logistic(x) > np.array(cuts), axis=0)
