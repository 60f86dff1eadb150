"""The linear algebra of one quasi-Newton step, compiled: a small fit takes dozens of them."""

import math

from pkdsl.compiled import entry_point, routine
from pkdsl.engines.contract import Floats

RIDGE = 1e-9
"""Added to a Hessian with a unit diagonal, so that a flat direction has a finite step."""


@entry_point()
def update_by_bfgs(hessian: Floats, pairs: Floats, expected: Floats) -> None:
    """In place, for each of `pairs`: a step, and the gradient's change over it. The changes are
    overwritten, and so is `expected`."""
    size = len(hessian)
    for k in range(len(pairs)):
        curvature, observed = 0.0, 0.0
        for i in range(size):
            total = 0.0
            for j in range(size):
                total += hessian[i, j] * pairs[k, 0, j]
            expected[i] = total
            curvature += pairs[k, 0, i] * total
            observed += pairs[k, 0, i] * pairs[k, 1, i]
        if not curvature > 0:
            continue
        if observed < 0.2 * curvature:  # Powell's damping keeps the matrix positive definite
            share, observed = 0.8 * curvature / (curvature - observed), 0.2 * curvature
            for i in range(size):
                pairs[k, 1, i] = expected[i] + share * (pairs[k, 1, i] - expected[i])
        for i in range(size):
            gained, lost = pairs[k, 1, i] / observed, expected[i] / curvature
            for j in range(size):
                hessian[i, j] += gained * pairs[k, 1, j] - lost * expected[j]


@entry_point()
def newton_step(
    hessian: Floats, gradient: Floats, damping: Floats, step: Floats, room: Floats
) -> float:
    """Fill the step that has `damping` on the Hessian's diagonal, and return the decrease that the
    undamped one predicts. `room` has a row and a column more than the Hessian."""
    _solve(hessian, gradient, damping, 0.0, step, room)
    slope = 0.0
    for i in range(len(step)):
        slope += gradient[i] * step[i]
    _solve(hessian, gradient, damping, 1.0, step, room)
    return abs(slope) / 2


@routine
def _solve(
    hessian: Floats, gradient: Floats, damping: Floats, share: float, step: Floats, room: Floats
) -> None:
    """By Gauss's elimination in the upper triangle of the matrix scaled to a unit diagonal. Unlike
    Cholesky's, it goes on where rounding has left a pivot below zero."""
    size = len(step)
    for i in range(size):
        room[size, i] = 1 / math.sqrt(1e-200 if hessian[i, i] < 1e-200 else hessian[i, i])
    for i in range(size):
        for j in range(i, size):
            room[i, j] = hessian[i, j] * room[size, i] * room[size, j]
        room[i, i] += RIDGE + share * damping[i] * room[size, i] * room[size, i]
        room[i, size] = -gradient[i] * room[size, i]
    for k in range(size):
        for i in range(k + 1, size):
            multiple = room[k, i] / room[k, k]
            for j in range(i, size + 1):
                room[i, j] -= multiple * room[k, j]
    for i in range(size - 1, -1, -1):
        for j in range(i + 1, size):
            room[i, size] -= room[i, j] * room[j, size]
        room[i, size] /= room[i, i]
        step[i] = room[i, size] * room[size, i]
