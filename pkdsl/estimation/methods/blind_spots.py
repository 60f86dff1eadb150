"""Where the exact likelihood can fall although its gradient is zero."""

import numpy as np

from pkdsl.engines.contract import Floats
from pkdsl.estimation.optimiser.bounds import on_bounds
from pkdsl.likelihood.marginal.objective import Objective, Point
from pkdsl.model.exponents import has_condition_on_eta

FALL = 0.25
"""Half a standard error from a smooth minimum, the OFV has risen by this much."""


def off_zero(approximation: Objective, point: Point) -> Floats | None:
    """The coordinates with each variance of zero raised, until that costs 1 in the OFV.

    Every OFV is level at a standard deviation of zero, so no search leaves it. None if no
    variance is at zero.
    """
    pivots = np.intersect1d(on_bounds(approximation, point), approximation.transform.pivots)
    x = point.x.copy()
    for pivot in pivots.astype(int):
        trial = point.x.copy()
        for trial[pivot] in np.arange(1.0, 25.0):
            if not approximation.evaluate(trial, point).ofv < point.ofv + 1:
                break
        x[pivot] = trial[pivot]
    return x if len(pivots) else None


def falls_by_a_jump(objective: Objective, point: Point) -> str:
    """The thetas and variances along which the OFV falls because a condition on an eta switches.

    The mean of the subjects' gradients leaves out that the threshold moves.
    """
    if not has_condition_on_eta(objective.engine.job.model):
        return ""
    transform, names = objective.transform, []
    information = objective.information(point).diagonal()
    thinned = objective.for_curvature(point)
    for k in range(transform.of_weights.start):
        step = np.zeros(transform.size)
        step[k] = min(np.sqrt(0.5 / max(information[k], 1e-100)), 0.25 * max(abs(point.x[k]), 1))
        above, below = (objective.evaluate(point.x + side * step, thinned).ofv for side in (1, -1))
        if abs((above - below) / 2 - thinned.gradient @ step) < FALL / 2:
            continue  # the gradient accounts for the slope
        lowest = min(objective.evaluate(point.x + side * step, point).ofv for side in (1, -1))
        if lowest < point.ofv - FALL:
            names.append(transform.named[transform.owners[k]].name)
    return ", ".join(names)
