"""Made-up subjects for an exported module to check itself on. No patient's data go into it."""

import logging
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from sympy import Expr

from pkdsl.data import read_study
from pkdsl.engines.contract import Job, open_engine
from pkdsl.engines.installed import why_unusable
from pkdsl.errors import DataError, ModelError
from pkdsl.model.ir import Model
from pkdsl.model.parameters import parameter_vector

TOLERANCE = 1e-10
TRIAL_TOLERANCE = 1e-5
"""For finding out whether the target's solver can take the subjects at all."""
TIMES = (0.37, 1.9, 7.3, 13.1, 23.0)
"""Odd ones, so that no sample falls on a lag or on the end of an infusion."""
INTERVAL = 12.0

SCALES = ((100.0, 1.0), (1.0, 1.0), (1.0, 0.01), (1.0, 1e-4))
COVARIATES = (1.0, 70.0, 10.0, 0.25, 1000.0)
"""A model states neither its units nor its usual covariates. These doses and units of time, and
these values of every covariate, are tried in turn until the model can be solved."""

_UNTRIED = (
    "without torch and torchdiffeq here, the module's equations were tried with SciPy's solver,"
    " which cannot tell if they are too stiff for torch; run the file where it is to be used, and"
    " it checks itself"
)


class SelfCheck(NamedTuple):
    records: dict[str, list[Any]]
    etas: dict[str, float]
    predictions: list[float]


def self_check(model: Model, prediction: Expr, target: str) -> SelfCheck:
    """Without torch the subjects are tried with SciPy, which runs the same equations and dosing."""
    engine = "scipy" if why_unusable(target) else target
    model, parameters, problems = replace(model, ignore=()), parameter_vector(model), []
    etas = {
        name: round(0.3 * (-1) ** k * block.rows[k][k] ** 0.5, 4)
        for block in model.omegas
        for k, name in enumerate(block.names)
    }
    for (dose, unit), covariate in product(SCALES, COVARIATES if model.columns else [0.0]):
        records = _records(model, dose, unit, covariate)
        try:
            study = read_study(records, model, design=True)
            job = Job(model, study, [prediction], np.ones(len(study.records), bool), TOLERANCE)
            predictions = _predictions(job, parameters, etas, "native")
            _predictions(replace(job, tolerance=TRIAL_TOLERANCE), parameters, etas, engine)
        except (DataError, ModelError) as error:
            problems.append(str(error))
        else:
            if engine != target:
                logging.getLogger("pkdsl").warning(_UNTRIED)
            return SelfCheck(records, etas, predictions.tolist())
    raise ModelError(
        f"{model.source}: the model cannot be solved for any of the made-up subjects on which the"
        f" module is to check itself. For the first:\n{problems[0]}"
    )


def _predictions(
    job: Job, parameters: np.ndarray, etas: dict[str, float], engine: str
) -> np.ndarray:
    solver, subjects = open_engine(engine, job), np.arange(len(job.study.ids))
    table = np.tile([etas[name.partition("[")[0]] for name in job.etas.names], (len(subjects), 1))
    solution = solver.require(solver.solve(subjects, parameters, table), subjects)
    predictions = solution.jets[:, 0, 0, 0]
    if not np.isfinite(predictions).any():
        raise ModelError("no prediction is a number")
    return predictions


def _records(model: Model, dose: float, unit: float, covariate: float) -> dict[str, list[Any]]:
    """Two subjects, each dosed twice by every route. The second's covariates are one higher."""
    rates = {}
    for route in model.routes:
        if route.source == route.target or route.source not in rates:
            modelled = route.source == route.target and (route.duration, route.rate) != (None, None)
            rates[route.source] = (-1 if route.duration is None else -2) * modelled
    if model.compartments and not rates:
        rates[0] = 0
    rows: list[dict[str, Any]] = []
    for subject in 0, 1:
        own = {
            column.name: column.levels[-subject] if column.levels else covariate + subject
            for column in model.columns
        }
        own |= {"ID": subject + 1, "MDV": 1, "AMT": 0, "RATE": 0, "DUR": 0, "ADDL": 0, "II": 0}
        own |= {"SS": 0, "CENS": 0}
        for compartment, rate in rates.items():
            given = {"AMT": dose, "RATE": rate, "ADDL": 1, "II": INTERVAL * unit}
            rows.append(own | given | {"TIME": 0, "EVID": 1, "CMT": compartment + 1})
        rows += [
            own | {"TIME": round(time * unit, 8), "EVID": 0, "CMT": 1 + k % 3}
            for k, time in enumerate(TIMES)
        ]
    headers = {column.name: column.header for column in model.columns}
    names = ["ID", "TIME", "EVID", "MDV", *["CMT", "AMT", "RATE", "ADDL", "II"] * bool(rates)]
    return {headers.get(n, n): [row[n] for row in rows] for n in dict.fromkeys([*names, *headers])}
