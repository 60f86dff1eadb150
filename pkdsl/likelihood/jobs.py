"""Engines for a model and its study, opened as the options of an estimation ask."""

import numpy as np
from sympy import Expr

from pkdsl.data.study import Study
from pkdsl.engines.classes import in_classes
from pkdsl.engines.contract import TOLERANCE, Engine, Floats, Job, open_engine
from pkdsl.likelihood.options import Options
from pkdsl.model.ir import Model
from pkdsl.model.parameters import parameter_vector

TOLERANCE_FOR_DIFFERENCES = 1e-9
"""Finite differences divide the solver's error by their step, so they need it smaller."""


def open_job(
    model: Model,
    study: Study,
    options: Options,
    outputs: list[Expr],
    wanted: np.ndarray,
    derivatives: bool = False,
    step_budget: bool = False,
    measured: Floats | None = None,
) -> Engine:
    tolerance = model.settings.tol or (
        TOLERANCE if options.gradient == "exact" else TOLERANCE_FOR_DIFFERENCES
    )
    settings = tolerance, options.device, derivatives, step_budget, measured
    return open_engine(options.engine, Job(model, study, outputs, wanted, *settings))


def typical_values(engine: Engine, parameters: Floats) -> Floats:
    """The outputs at eta = 0, by wanted row and output."""
    subjects = np.arange(len(engine.job.study.ids))
    solution = engine.solve(subjects, parameters, np.zeros((len(subjects), engine.job.etas.size)))
    return engine.require(solution, subjects).jets[:, :, 0, 0]


def row_kinds(model: Model, study: Study, options: Options, wanted: np.ndarray) -> Floats:
    if model.kind.is_Number:
        return np.full(np.count_nonzero(wanted), float(model.kind))
    engine = in_classes(open_job(model, study, options, [model.kind], wanted), 0)  # any will do
    return typical_values(engine, parameter_vector(model))[:, 0]
