"""When a study's doses are given, and how long ago that was."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from pkdsl.data.records.dosing import AS_DECLARED
from pkdsl.data.study import Study
from pkdsl.model.functions import symbol
from pkdsl.model.ir import Model, Route

ROUNDING = 1e-9
"""The relative rounding error that is allowed in a sum of dosing intervals."""


def opens_period(study: Study) -> NDArray[np.bool_]:
    """Each subject's first row, and the resets."""
    opens = study.records["evid"] >= 3
    opens[study.starts[:-1]] = True
    return opens


def periods(study: Study) -> list[slice]:
    """The rows from each subject's start, or a reset, to the next."""
    opens = opens_period(study)
    return [slice(*bounds) for bounds in pairwise([*np.flatnonzero(opens), len(opens)])]


def dose_times(records: NDArray[np.void]) -> NDArray[np.float64]:
    """In one period. With the additional doses, and the one before a dose at steady state."""
    steady = records[(records["amount"] > 0) & (records["steady"] > 0)]
    return np.union1d(given_times(records), steady["time"] - steady["interval"])


def given_times(records: NDArray[np.void]) -> NDArray[np.float64]:
    """In one period, the times of the doses that the records give, additional ones included."""
    rows = np.flatnonzero(records["amount"] > 0)
    return np.union1d(records["time"][rows], _additional_times(records, rows))


def _additional_times(records: NDArray[np.void], rows: NDArray[np.int64]) -> NDArray[np.float64]:
    """In one period, the additional doses of `rows`. A later dose with SS=1 ends a series."""
    series, stops = [np.zeros(0)], np.flatnonzero(records["steady"] == 1)
    for row in rows[records["addl"][rows] > 0]:
        dose = records[row]
        times = dose["time"] + dose["interval"] * np.arange(1, dose["addl"] + 1)
        series.append(times[times < records["time"][stops[stops > row]].min(initial=np.inf)])
    return np.unique(np.concatenate(series))


def time_after_dose(model: Model, study: Study) -> NDArray[np.float64]:
    """Each row's time since the latest dose was given, whatever its lag. A placebo counts.

    A sample at the very time of an additional dose is the trough of the dose before, unless the
    prediction has already jumped. Before a first dose at steady state, the series counts; before
    any other first dose the time is negative. Without doses it is the row's time.
    """
    is_bolus = observed_boluses(model, study.records)
    return np.concatenate([_after_dose(study.records[p], is_bolus[p]) for p in periods(study)])


def _after_dose(records: NDArray[np.void], is_bolus: NDArray[np.bool_]) -> NDArray[np.float64]:
    times, dosed = records["time"], np.isin(records["evid"], (1, 4))
    if not dosed.any():
        return times
    tolerance = ROUNDING * np.abs(times).max()
    latest = np.maximum.accumulate(np.where(dosed, times, -np.inf))
    for chosen, offset in (dosed & is_bolus, tolerance), (dosed & ~is_bolus, -tolerance):
        due = np.append(-np.inf, _additional_times(records, np.flatnonzero(chosen)))
        latest = np.maximum(latest, due[np.searchsorted(due, times + offset) - 1])
    first = records[dosed.argmax()]
    ahead = first["time"] - times
    if first["steady"] and first["interval"]:
        ahead -= first["interval"] * np.maximum(1, np.ceil(ahead / first["interval"]))
    return np.where(np.isfinite(latest), times - latest, -ahead)


def observed_boluses(model: Model, records: NDArray[np.void]) -> NDArray[np.bool_]:
    """The doses at which the prediction jumps: boluses without a lag, into what Y reads."""
    observed = model.reads([model.observation])
    own = {route.target for route in model.routes if route.source == route.target}
    plain = [Route(k, k) for k in range(len(model.compartments)) if k not in own]
    is_bolus = np.zeros(len(records), bool)
    for route in *model.routes, *plain:
        if route.bolus and route.lag == 0 and symbol(model.compartments[route.target]) in observed:
            is_infused = route.rate is not None or route.duration is not None
            bolus = (records["rate"] == 0) | ((records["rate"] == AS_DECLARED) & (not is_infused))
            is_bolus |= bolus & (records["compartment"] == route.source)
    return is_bolus & (records["duration"] == 0) & (records["amount"] > 0)
