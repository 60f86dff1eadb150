"""Profiles of log data, as under `Y = LOG(F) + EPS`, turned back into concentrations."""

import logging
import math

import numpy as np

from pkdsl.data import Study
from pkdsl.data.logarithms import log_unit
from pkdsl.data.probe import probe, typical_inputs
from pkdsl.engines.contract import Floats
from pkdsl.model.functions import symbol
from pkdsl.model.ir import Kind, Model
from pkdsl.simulation.exposure.profiles import Points, Profiles

log = logging.getLogger("pkdsl")

BASES = {"e": math.e, "10": 10.0, "2": 2.0}
TRACE = 1e-30
"""An amount that is positive, and far below any that is measured."""


class Scales:
    """Arrays have an entry for each group of the profiles."""

    def __init__(self, model: Model, study: Study, profiles: Profiles) -> None:
        self.groups = profiles.groups
        self.units = np.zeros(len(profiles.labels))
        """What a factor of e adds to IPRED, or 0 where that is no logarithm."""
        self.stand_ins = np.full(len(profiles.labels), np.nan)
        """What the code gives in place of the logarithm of 0, as `IPRED = 0` before an IF does."""
        sampled, found = profiles.sampled & (profiles.numbers >= 0), set()
        for group in np.unique(self.groups[sampled]):
            rows = np.flatnonzero(sampled & (self.groups == group))
            with np.errstate(all="ignore"):
                kinds = probe(model, [model.kind], typical_inputs(model, study, rows))
                if (kinds == Kind.LOGNORMAL).any():
                    continue
                unit = log_unit(model, study, rows)
            for name, base in BASES.items():
                if math.isclose(unit * math.log(base), 1, rel_tol=1e-3):
                    self.units[group] = unit
                    self.stand_ins[group] = _stand_in(model, study, rows[:1])
                    found.add(name)
        for name in sorted(found):
            log.info(f"Where IPRED is a logarithm, the summary is of {name}**IPRED.")

    def linear(self, points: Points) -> Points:
        if not self.units.any():
            return points
        groups, values = self.groups[points.numbers], points.values.copy()
        logged = self.units[groups] > 0
        values[logged] = np.exp(values[logged] / self.units[groups[logged]])
        values[points.values == self.stand_ins[groups]] = 0.0
        return points._replace(values=values)


def _stand_in(model: Model, study: Study, row: np.ndarray) -> float:
    """Y without drug, if it lies above Y with a trace of drug; otherwise NaN."""

    def with_amounts(amount: float) -> Floats:
        amounts = dict.fromkeys(map(symbol, model.compartments), amount)
        with np.errstate(all="ignore"):
            return probe(model, [model.observation], typical_inputs(model, study, row) | amounts)

    empty = with_amounts(0.0).item()
    return empty if empty > with_amounts(TRACE).item() + 1 else math.nan
