"""Profiles of log data, as under `Y = LOG(F) + EPS`, turned back into concentrations."""

import logging
import math
from typing import NamedTuple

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


class Scale(NamedTuple):
    unit: float = 0.0
    """What a factor of e adds to IPRED, or 0 where that is no logarithm."""
    stand_in: float = math.nan
    """What the code gives in place of the logarithm of 0, as `IPRED = 0` before an IF does."""
    base: str = ""

    def linear(self, values: Floats) -> Floats:
        return np.where(values == self.stand_in, 0.0, np.exp(values / self.unit))


def log_scale(model: Model, study: Study, rows: np.ndarray) -> Scale:
    """That of IPRED on these rows, which are of one endpoint."""
    with np.errstate(all="ignore"):
        kinds = probe(model, [model.kind], typical_inputs(model, study, rows))
        unit = 0.0 if (kinds == Kind.LOGNORMAL).any() else log_unit(model, study, rows)
    for name, base in BASES.items():
        if math.isclose(unit * math.log(base), 1, rel_tol=1e-3):
            return Scale(1 / math.log(base), _stand_in(model, study, rows[:1]), name)
    return Scale()


class Scales:
    """The scale of each group of the profiles."""

    def __init__(self, model: Model, study: Study, profiles: Profiles) -> None:
        self.groups, sampled = profiles.groups, profiles.sampled & (profiles.numbers >= 0)
        self._scales = [Scale()] * len(profiles.labels)
        for group in np.unique(self.groups[sampled]):
            rows = np.flatnonzero(sampled & (self.groups == group))
            self._scales[group] = log_scale(model, study, rows)
        self.units = np.array([scale.unit for scale in self._scales])
        for name in sorted({scale.base for scale in self._scales} - {""}):
            log.info(f"Where IPRED is a logarithm, the summary is of {name}**IPRED.")

    def linear(self, points: Points) -> Points:
        if not self.units.any():
            return points
        groups, values = self.groups[points.numbers], points.values.copy()
        for group in np.flatnonzero(self.units):
            values[groups == group] = self._scales[group].linear(values[groups == group])
        return points._replace(values=values)


def _stand_in(model: Model, study: Study, row: np.ndarray) -> float:
    """Y without drug, if it lies above Y with a trace of drug; otherwise NaN."""

    def with_amounts(amount: float) -> Floats:
        amounts = dict.fromkeys(map(symbol, model.compartments), amount)
        with np.errstate(all="ignore"):
            return probe(model, [model.observation], typical_inputs(model, study, row) | amounts)

    empty = with_amounts(0.0).item()
    return empty if empty > with_amounts(TRACE).item() + 1 else math.nan
