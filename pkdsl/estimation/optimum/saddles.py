"""Points where the OFV has no slope, but falls a little further on.

A search stops at one if its start is symmetric: a theta that scales an eta starts at 0, or two
compartments start alike. The expected Hessian is singular there, which shows where to look.
"""

from collections.abc import Iterator

import numpy as np

from pkdsl.engines.contract import Floats
from pkdsl.likelihood.marginal.objective import Objective, Point

FLAT = 1e-6
"""An eigenvalue of the expected Hessian, scaled to a unit diagonal, that counts as zero."""

CHANGE = 0.01
"""A change of the OFV that is more than the solver's error."""


def lower_points(objective: Objective, point: Point, information: Floats) -> Iterator[Point]:
    """For each flat direction, a lower point along it, if there is one before a higher one."""
    for steps in _flat_steps(objective, point, information):
        for side in (1, -1):
            trials = (objective.evaluate(point.x + side * step, point) for step in steps)
            changed = next((t for t in trials if not abs(t.ofv - point.ofv) < CHANGE), point)
            if changed.ofv < point.ofv:
                yield changed
                break


def _flat_steps(objective: Objective, point: Point, information: Floats) -> Iterator[Floats]:
    """For each flat direction, ever longer steps."""
    transform, diagonal = objective.transform, information.diagonal()
    is_read = np.isin(transform.owners, objective.directions)
    silent = np.flatnonzero((diagonal == 0) & is_read & (transform.owners < transform.theta_count))
    axes = list(np.eye(transform.size)[silent])
    if len(axes) > 1:  # a product of two thetas that are both 0 needs both to move
        axes += [sum(axes), sum(axes) - 2 * axes[0]]
    for axis in axes:
        lengths = np.where(
            np.isfinite(transform.largest_steps),
            np.arange(1, 14)[:, None],
            np.logspace(-6, 6, 13)[:, None],
        )
        yield axis * lengths

    informed = np.flatnonzero(diagonal > 0)
    errors = 1 / np.sqrt(diagonal[informed])
    values, vectors = np.linalg.eigh(
        information[np.ix_(informed, informed)] * np.outer(errors, errors)
    )
    for vector in vectors.T[values < FLAT]:
        direction = np.zeros(transform.size)
        direction[informed] = vector * errors
        yield np.outer(
            [1, 3, 10], direction / max(1.0, 10 * abs(direction / transform.largest_steps).max())
        )
