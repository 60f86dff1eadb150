"""What training asks of the residuals."""

from dataclasses import replace

import numpy as np

from pkdsl.data.study import Study
from pkdsl.likelihood.marginal.objective import Objective, Point
from pkdsl.likelihood.problem import LOSS_ERROR, LOSS_FLOOR, SMALLEST_RESIDUAL
from pkdsl.model.functions import symbol
from pkdsl.model.ir import Block, Model


def lacks_fit(objective: Objective, point: Point) -> bool:
    """By a runs test of the residuals' signs, in the order of time and then of the prediction."""
    job, parameters = objective.engine.job, point.position.parameters
    means = objective.engine.solve(objective.subjects, parameters, point.modes.eta).jets[:, 0, 0, 0]
    order = np.lexsort((means, job.study.records["time"][job.wanted]))
    signs = np.sign(objective.rows["y"] - means)[order]
    return bool(signs[1:] @ signs[:-1] > 2 * np.sqrt(len(signs)))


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
