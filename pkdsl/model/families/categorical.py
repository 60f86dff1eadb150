"""Categories, each with a probability of its own."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sympy import Add, Expr

from pkdsl.model.families.contract import Family, Floats, Rule, Scale
from pkdsl.model.families.stable import all_of, is_whole, log_of, pick
from pkdsl.model.functions import Absolute, Less, number

ROUNDING = 1e-6
"""How far the probabilities may miss a sum of 1, or one of them may fall below 0."""


class Categorical(Family):
    name, parameters, scale = "CATEGORICAL", ("P0", "P1"), Scale.CATEGORY
    takes_more, options = True, ("first",)

    def log_density(self, y: Expr, /, *arguments: Expr) -> Expr:
        return log_of(pick(y, arguments))

    def support(self, y: Expr, /, *arguments: Expr) -> Rule:
        return categories(y, len(arguments))

    def requirements(self, *arguments: Expr) -> list[Rule]:
        are_positive = all_of(*(Less(number(-ROUNDING), p) for p in arguments))
        excess = Absolute(Add(*arguments) - 1).spelled_out()
        return [
            Rule(are_positive, "a probability cannot be negative"),
            Rule(Less(excess, number(ROUNDING)), "the probabilities must sum to 1"),
        ]

    def prediction(self, *arguments: Expr) -> Expr:
        return Add(*(k * p for k, p in enumerate(arguments)))

    def cdf(self, y: Floats, /, *arguments: Floats) -> Floats:
        return np.sum([p * (k <= y) for k, p in enumerate(arguments)], axis=0)

    def sample(self, random: np.random.Generator, /, *arguments: Floats) -> NDArray[Any]:
        sums = np.cumsum(arguments, axis=0)
        return np.sum(sums[:-1] <= sums[-1] * random.random(sums.shape[1:]), axis=0)


def categories(y: Expr, count: int) -> Rule:
    text = f"one of {count} whole numbers, from 0 up; `first = 1` starts them at 1"
    return Rule(is_whole(y, number(count - 1)), text)
