"""Checks on every simulated row, which keep a model from being used where it is wrong."""

from collections.abc import Sequence

import numpy as np
from sympy import Expr

from pkdsl.data import Study
from pkdsl.engines.contract import Floats, Integers
from pkdsl.engines.networks.negative_amounts import overshoot_factors
from pkdsl.engines.overshoot import dosed_compartments, lowest_amounts
from pkdsl.errors import ModelError
from pkdsl.model.feeding import fed_by
from pkdsl.model.functions import symbol
from pkdsl.model.ir import Model
from pkdsl.simulation.simulator import Guard


def guards(model: Model, study: Study) -> list[Guard]:
    """What `simulate` and `predict` check. Networks' inputs are for `extrapolation`."""
    found: list[Guard] = [NegativeAmounts(model, study)]
    return [guard for guard in found if guard.outputs]


class NegativeAmounts:
    """Drug is in the dosed compartments and those that they feed. Others may be negative."""

    def __init__(self, model: Model, study: Study) -> None:
        self.model, self.study = model, study
        holding = sorted(fed_by(model, dosed_compartments(study.events[0])))
        self.outputs: Sequence[Expr] = [symbol(model.compartments[k]) for k in holding]
        lowest = lowest_amounts(*study.events, bool(model.networks))
        self.floors = np.outer(lowest, overshoot_factors(model)[holding])

    def check(self, rows: Integers, values: Floats) -> None:
        if not values.min(initial=0) < self.floors.max():
            return
        subjects = np.searchsorted(self.study.starts, rows, side="right") - 1
        for k, output in np.argwhere(values < self.floors[subjects])[:1]:
            name = self.outputs[output]
            raise ModelError(
                f"{self.model.source}: the amount of drug in {name} is {values[k, output]:.4g} at"
                f" {self.study.place(rows[k])}, and cannot be negative\n"
                f"help: what DADT({name}) takes out must fall to 0 as {name} does"
            )
