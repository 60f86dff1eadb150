"""Subjects' predictions between their records, for smooth profiles."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pkdsl.data.grid import refined
from pkdsl.data.outcomes import subjects_of
from pkdsl.data.strata import filled_column
from pkdsl.data.study import Study
from pkdsl.data.timeline import given_times, opens_period, periods
from pkdsl.engines.contract import Floats, Integers
from pkdsl.model.ir import Model
from pkdsl.results.diagnostics.measurements import Endpoint, Measurements, level_text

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
    occasions: Integers
    """At each time, an index into `names`."""
    names: list[str]
    """The subject's occasions, such as `OCC 2`."""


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
        _curve(
            model,
            study.select([k]),
            finer.select([k]),
            predicted[:, finer.starts[k] : finer.starts[k + 1]],
        )
        for k in range(len(subjects))
    ]


def occasions_of(model: Model, study: Study) -> Integers:
    """Each row's occasion within its subject, from 0: the model's own, or else by the resets."""
    if model.occasion_columns:
        return study.occasions[:, 0]
    opened: Integers = np.cumsum(opens_period(study))
    return opened - opened[study.starts[subjects_of(study)]]


def _occasion_names(model: Model, subject: Study) -> list[str]:
    occasions = occasions_of(model, subject)
    if not model.occasion_columns:
        return [f"Period {k + 1}" for k in range(occasions.max() + 1)]
    name = model.occasion_columns[0]
    values = filled_column(subject, name)[np.unique(occasions, return_index=True)[1]]
    return [f"{name} {level_text(value)}" for value in values]


def _curve(model: Model, original: Study, subject: Study, predicted: Floats) -> Curve:
    lines, doses, occasions = [], [], occasions_of(model, subject)
    for period in periods(subject):
        records = subject.records[period]
        line = np.vstack([records["time"], predicted[:, period], occasions[period]])
        lines += [line[:, np.isfinite(line).all(axis=0)], np.full((4, 1), np.nan)]
        times = given_times(records)
        doses += [times[(times >= records["time"][0]) & (times <= records["time"][-1])]]
    time, pred, ipred, numbers = np.hstack(lines)
    numbers = np.nan_to_num(numbers, nan=-1).astype(np.int64)
    return Curve(
        time, pred, ipred, np.concatenate(doses), numbers, _occasion_names(model, original)
    )
