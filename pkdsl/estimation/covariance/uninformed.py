"""The parameters of which a resampled study says nothing, such as a missing category's effect."""

import numpy as np

from pkdsl.likelihood.marginal.objective import Objective, Point

ROUNDING = 1e-10
"""Information below this is rounding error: one subject gives about 1 on the scales used here."""


def uninformed(objective: Objective, point: Point) -> list[str]:
    """Those that the data determine neither at the refit's end nor at its start.

    A parameter that has run to a bound or a plateau has no information at the end alone. Its value
    is the sample's verdict, and belongs in the interval.
    """
    if names := _undetermined(objective, point):
        start = objective.evaluate(objective.transform.start, point)
        names &= _undetermined(objective, start) if np.isfinite(start.ofv) else set()
    free = (p.name for p in objective.transform.named if not p.fixed)
    return [name for name in free if names.intersection(name.split(","))]


def _undetermined(objective: Objective, point: Point) -> set[str]:
    """The thetas in the null space of their information, and the variances that have none."""
    transform, information = objective.transform, objective.information(point)
    if not np.isfinite(information).all():
        return set()
    diagonal, thetas = information.diagonal(), slice(transform.of_blocks.start)
    scales = np.sqrt(np.where(diagonal > 0, diagonal, 1.0))[thetas]
    values, vectors = np.linalg.eigh(information[thetas, thetas] / np.outer(scales, scales))
    fractions = np.sum(vectors[:, values < ROUNDING] ** 2, axis=1)
    # A variance that starts at zero has no information by its coordinate, whatever the data.
    moving = transform.pivots[abs(point.x[transform.pivots]) > 1]
    coordinates = [*np.flatnonzero(fractions > ROUNDING**0.5), *moving[diagonal[moving] < ROUNDING]]
    return {transform.named[transform.owners[k]].name for k in coordinates}
