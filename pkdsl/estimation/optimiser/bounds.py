"""Estimates that have ended on a bound."""

import numpy as np

from pkdsl.likelihood.marginal.objective import Objective, Point
from pkdsl.likelihood.problem import LOSS_ERROR
from pkdsl.model.parameters import parameter_vector

NO_DISTANCE = 2e-3
"""An estimate is on its bound if the expected Hessian by its logarithm is below this: reaching
the bound would then change the OFV by less than 0.001."""

NEAR = 0.1
"""It must also be at most this fraction of its first distance from the bound, since the OFV is
just as flat for a theta that grows without limit."""

RUNAWAY = 7.0
"""The growth of an SD's logarithm beyond which a variance may be running away."""

UNCHANGED = 1e-5
"""Setting a variance to exactly zero may raise the OFV by this much."""


def on_bounds(objective: Objective, point: Point) -> list[int]:
    """The coordinates whose bound is within a few hundredths of a standard error."""
    transform, position = objective.transform, point.position
    information = objective.information(point).diagonal()
    first, found = parameter_vector(objective.engine.job.model), []
    for k in np.flatnonzero((position.curvatures != 0) & (information < NO_DISTANCE)).tolist():
        bound = transform.bound_of(k, position)
        if bound is None:
            has_shrunk = abs(point.x[k]) < abs(transform.start[k]) or abs(point.x[k]) < 1e-3
            found += [k] * bool(has_shrunk and (information[k] > 0 or point.x[k] == 0))
        else:
            distance = position.parameters[transform.owners[k]] - bound
            is_near = abs(distance) <= NEAR * max(abs(first[transform.owners[k]] - bound), NEAR)
            found += [k] * bool(is_near and distance * point.gradient[k] > 0)
    return found


def runaway_variances(objective: Objective, point: Point) -> str:
    """The names of the omegas whose etas have become so large that the fit means nothing."""
    transform = objective.transform
    logged = [k for k in transform.pivots if k < transform.of_omega.stop]
    grown = [k for k in logged if abs(point.x[k]) > abs(transform.start[k]) + RUNAWAY]
    if not grown:
        return ""
    information = objective.information(point).diagonal()
    return ", ".join(
        transform.named[transform.owners[k]].name for k in grown if information[k] < 0.1
    )


def with_zero_variances(objective: Objective, point: Point, coordinates: list[int]) -> Point:
    """The point with the variances among `coordinates` at exactly zero, if that is as good."""
    pivots = np.intersect1d(coordinates, objective.transform.pivots).astype(int)
    if not len(pivots):
        return point
    x = point.x.copy()
    x[pivots] = 0
    exact = objective.evaluate(x, point)
    return exact if exact.ofv <= point.ofv + UNCHANGED else point


def held_by(objective: Objective, coordinates: list[int]) -> list[int]:
    """The coordinates to hold still: below a factor's zero pivot, entries only repeat others."""
    transform = objective.transform
    return sorted(
        {
            int(j)
            for k in coordinates
            for j in (transform.column_of(k) if k in transform.pivots else [k])
        }
    )


def descriptions(objective: Objective, point: Point, coordinates: list[int]) -> list[str]:
    """A loss of zero is a perfect fit, and no variance of the user's."""
    transform = objective.transform
    shown = (k for k in coordinates if transform.named[transform.owners[k]].name != LOSS_ERROR)
    return [_describe(objective, point, k) for k in shown]


def _describe(objective: Objective, point: Point, coordinate: int) -> str:
    transform, position = objective.transform, point.position
    owner = transform.owners[coordinate]
    parameter, value = transform.named[owner], position.parameters[owner]
    bound = transform.bound_of(coordinate, position)
    if bound is not None:
        return f"{parameter.name} is on its bound of {bound:g}"
    others = np.setdiff1d(transform.row_of(coordinate), [coordinate])
    if abs(point.x[others]).max(initial=0) > max(1e-3, abs(point.x[coordinate])):
        return (
            f"the {parameter.group} block of {parameter.name} is on its bound: {parameter.name} is"
            " perfectly correlated with those before it"
        )
    return (
        f"the {parameter.group} {parameter.name} is on its bound of 0 (its variance is {value:.2g})"
    )
