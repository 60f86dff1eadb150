"""Times to events.

After the hazard come two arguments that the user does not write: the integrals of the hazard and
of its absolute value, since the endpoint's previous row. `engines.history` supplies them.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sympy import Expr, S

from pkdsl.model.families.contract import Family, Floats, Rule, Scale
from pkdsl.model.families.stable import is_whole, log_of, log_one_less_exp
from pkdsl.model.functions import Equal, LessEqual, Select, number

NONE, EXACT, IN_INTERVAL = range(3)
"""`DV`: no event up to the row's time, one at that time, or one since the previous row."""

NOISE = 1e-6
"""The solver's error in an amount can take a hazard just below 0. Its negative part counts once it
adds up to this much."""


class Event(Family):
    name, parameters, scale = "EVENT", ("HAZARD",), Scale.EVENT
    options = ("repeated", "terminal", "entry")

    def log_density(self, y: Expr, /, *arguments: Expr) -> Expr:
        hazard, accrued, _ = arguments
        is_exact, in_interval = Equal(y, number(EXACT)), Equal(y, number(IN_INTERVAL))
        some = log_one_less_exp(Select(in_interval, accrued, S.One))
        return Select(in_interval, some, log_of(Select(is_exact, hazard, S.One)) - accrued)

    def support(self, y: Expr, /, *arguments: Expr) -> Rule:
        text = "0 (no event up to TIME), 1 (an event at TIME) or 2 (one since the previous row)"
        return Rule(is_whole(y, number(IN_INTERVAL)), text)

    def requirements(self, *arguments: Expr) -> list[Rule]:
        _, accrued, absolute = arguments
        is_positive = LessEqual(absolute - accrued, NOISE * (1 + absolute))
        return [Rule(is_positive, "the hazard cannot be negative, at this row or before it")]

    def prediction(self, *arguments: Expr) -> Expr:
        """The hazard."""
        return arguments[0]

    def cdf(self, y: Floats, /, *arguments: Floats) -> Floats:
        """That of the time to the next event, from the previous row on, at this row's time."""
        return -np.expm1(-arguments[1])

    def sample(self, random: np.random.Generator, /, *arguments: Floats) -> NDArray[Any]:
        """How much hazard accrues until the next event. `simulation.outcomes` finds the time."""
        return random.exponential(size=arguments[0].shape)
