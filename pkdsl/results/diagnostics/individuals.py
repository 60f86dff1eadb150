"""Subjects' predictions between their records, for smooth profiles."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pkdsl.data.grid import refined
from pkdsl.data.study import Study
from pkdsl.data.timeline import given_times, periods
from pkdsl.engines.contract import Floats, Integers
from pkdsl.results.diagnostics.measurements import Endpoint, Measurements

POINTS = 600
"""About how many points a curve has."""
BETWEEN = (8, 60)
"""The fewest and the most points between two records or doses."""


class Curve(NamedTuple):
    """NaN separates the periods between resets."""

    time: Floats
    pred: Floats
    ipred: Floats
    doses: Floats


def curves(samples: Measurements, endpoint: Endpoint, subjects: Integers) -> list[Curve]:
    model = samples.fit.model
    study = samples.study.select(subjects)
    knots = (len(study.records) + study.records["addl"].sum()) / len(subjects)
    finer, _ = refined(model, study, int(np.clip(POINTS / knots, *BETWEEN)))
    wanted = np.isin(finer.records["evid"], (0, 2))
    values, example = finer.values.copy(), samples.rows[endpoint.members[0]]
    for k, column in enumerate(model.columns):
        if column.name == samples.flag:
            values[wanted, k] = samples.study.values[example, k]
    finer = replace(finer, values=values, observed=np.zeros(len(wanted), bool))

    predicted = np.full((2, len(wanted)), np.nan)
    predicted[:, wanted] = samples.predictions(finer, wanted, subjects)
    return [
        _curve(finer.select([k]), predicted[:, finer.starts[k] : finer.starts[k + 1]])
        for k in range(len(subjects))
    ]


def _curve(subject: Study, predicted: Floats) -> Curve:
    lines, doses = [], []
    for period in periods(subject):
        records = subject.records[period]
        line = np.vstack([records["time"], predicted[:, period]])
        lines += [line[:, np.isfinite(line).all(axis=0)], np.full((3, 1), np.nan)]
        times = given_times(records)
        doses += [times[(times >= records["time"][0]) & (times <= records["time"][-1])]]
    time, pred, ipred = np.hstack(lines)
    return Curve(time, pred, ipred, np.concatenate(doses))
