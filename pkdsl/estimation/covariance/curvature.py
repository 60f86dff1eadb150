"""Checks standard errors against the OFV one standard error away, where it should be 1 higher.

A standard error comes from derivatives at the estimates alone. It means nothing where the OFV is
far from a parabola over that distance, or where the sandwich's scores happen to vanish.
"""

from collections.abc import Iterator

import numpy as np

from pkdsl.engines.contract import Floats
from pkdsl.estimation.optimiser.iterations import Progress, minimise
from pkdsl.likelihood.marginal.objective import ROUGH, Objective, Point
from pkdsl.likelihood.priors import Prior

AGREE = 2.0
"""Where the observed and expected Hessians give small standard errors within this factor of each
other, the OFV is taken to be a parabola, and is not evaluated."""

SMALL = 0.5
"""A standard error of a logarithm, or else relative to the estimate."""

TOO_SMALL, TOO_LARGE = 3.0, 5.0
"""The factors by which a standard error may miss the one that the OFV implies. A sandwich estimate
is rightly larger than that where the data have heavy tails."""


def contradicted(
    objective: Objective, point: Point, covariance: Floats, observed: Floats, expected: Floats
) -> Iterator[tuple[int, float]]:
    """The coordinates whose standard error is wrong, each with the rise of the OFV over it.

    `observed` and `expected` are the covariances that those two Hessians give.
    """
    errors = np.sqrt([matrix.diagonal() for matrix in (covariance, observed, expected)])
    transform = objective.transform
    sizes = np.where(np.isfinite(transform.largest_steps), 1.0, abs(point.x))
    is_plain = (errors[1:].max(axis=0) < AGREE * errors[1:].min(axis=0)) & (
        errors[1] < SMALL * sizes
    )
    is_plain &= (errors[0] > errors[1] / AGREE) & (errors[0] < errors[1] * TOO_SMALL)
    for k in np.flatnonzero((errors[0] > 0) & (errors[1] > 0) & ~is_plain).tolist():
        rises = [
            _profile_rise(objective, point, observed, k, side * errors[0, k]) for side in (1, -1)
        ]
        if np.mean(rises) < TOO_SMALL**-2:
            yield k, float(np.mean(rises))
        elif min(rises) > TOO_LARGE**2:
            yield k, min(rises)


def _profile_rise(
    objective: Objective, point: Point, covariance: Floats, k: int, step: float
) -> float:
    """The rise of the OFV when coordinate `k` moves by `step` and the others follow.

    They follow the straight line of the parabola. One Newton step's predicted decrease then
    allows for a valley that bends.
    """
    along = covariance[k] / covariance[k, k]
    moved = objective.evaluate(point.x + step * along, point, ROUGH / 2)
    if moved.ofv == np.inf:
        return np.inf
    of_others = covariance - np.outer(along, covariance[k])
    rise, correction = moved.ofv - point.ofv, moved.gradient @ of_others @ moved.gradient / 4
    return rise - correction if correction < rise / 2 else _after_search(objective, point, moved, k)


def _after_search(objective: Objective, point: Point, moved: Point, k: int) -> float:
    """The rise with the other coordinates estimated anew."""
    precision = np.zeros((len(point.x),) * 2)
    precision[k, k] = 1e4 / (moved.x[k] - point.x[k]) ** 2
    progress = Progress(moved)
    minimise(
        objective, progress, prior=Prior(moved.x, precision), tolerance=0.02, most_iterations=10
    )
    return progress.point.ofv - point.ofv
