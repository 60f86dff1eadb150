"""What training asks of the residuals."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from sympy import Expr

from pkdsl.data.study import Study
from pkdsl.engines.contract import Engine, Floats
from pkdsl.likelihood.jobs import open_job
from pkdsl.likelihood.marginal.objective import Objective, Point
from pkdsl.likelihood.options import Options
from pkdsl.likelihood.problem import LOSS_ERROR, LOSS_FLOOR, SMALLEST_RESIDUAL
from pkdsl.model.functions import symbol
from pkdsl.model.ir import Block, Model


def lacks_fit(objective: Objective, point: Point) -> bool:
    """By a runs test of the residuals' signs, in the order of time and then of the prediction.

    A loss hardly heeds the rows whose residuals are small, so there a sign counts for less.
    """
    job, (means, variances) = objective.engine.job, _solved(objective.engine, point).T
    order = np.lexsort((means, job.study.records["time"][job.wanted]))
    residuals = (objective.rows["y"] - means)[order]
    if job.model.settings.loss and residuals.any():
        return _runs(np.clip(residuals / np.sqrt(variances[order]), -1, 1)) > 2
    return _runs(np.sign(residuals)) > 2


def lacks_fit_along(
    objective: Objective, point: Point, inputs: Sequence[Expr], options: Options
) -> bool:
    """The same in the order of each input, and more strictly, as there are several tests."""
    job = objective.engine.job
    signs = np.sign(objective.rows["y"] - _solved(objective.engine, point)[:, 0])
    values = _solved(open_job(job.model, job.study, options, list(inputs), job.wanted), point)
    return any(_runs(signs[np.argsort(column, kind="stable")]) > 3 for column in values.T)


def _solved(engine: Engine, point: Point) -> Floats:
    etas = point.modes.eta
    return engine.solve(np.arange(len(etas)), point.position.parameters, etas).jets[:, :, 0, 0]


def _runs(signs: Floats) -> float:
    """How much more often than by chance neighbours agree, in SDs."""
    agreements = signs[1:] * signs[:-1]
    return float(agreements.sum() / (np.linalg.norm(agreements) or 1.0))


def with_combined_error(model: Model, study: Study) -> Model:
    """A model that is fitted by a loss, with an additive and a proportional error in its place."""
    mean = model.observation.xreplace({symbol(LOSS_ERROR): 0, symbol(LOSS_FLOOR): 0})
    size, relative = float(np.mean(study.dv[study.observed] ** 2)) or 1.0, "loss#3"
    sigmas = (
        *model.sigmas[:-2],
        Block((LOSS_ERROR,), ((1e-4 * size,),)),
        Block((LOSS_FLOOR,), (((SMALLEST_RESIDUAL / 10) ** 2 * size,),), fixed=True),
        Block((relative,), ((0.01,),)),
    )
    observation = mean * (1 + symbol(relative)) + symbol(LOSS_ERROR) + symbol(LOSS_FLOOR)
    return replace(model, sigmas=sigmas, observation=observation)
