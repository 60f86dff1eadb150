"""The optimum of a mixture, whose classes may start alike, end alike, or lose all their subjects.

A search cannot leave any of these: by symmetry, or because an empty class has no gradient. So the
classes are made alike again, and then pulled apart in the directions in which the subjects differ.
"""

from collections.abc import Iterator

import numpy as np

from pkdsl.engines.contract import Floats
from pkdsl.estimation.optimum.choice import NEGLIGIBLE, Optimum
from pkdsl.estimation.optimum.searches import Searches
from pkdsl.likelihood.marginal.mixture import Mixed, MixedPoint
from pkdsl.likelihood.marginal.objective import ROUGH

MOST_DIRECTIONS = 3


def with_best_classes(searches: Searches, optimum: Optimum) -> Optimum:
    """The lowest optimum. Of those that only swap the classes' names, the nearest to the initial
    values is taken, and only flip-flops are kept beside it."""
    objective = searches.objective
    assert isinstance(objective, Mixed)
    for x in _divisions(objective, _with_like_classes(searches, objective, optimum)):
        searches.restart(objective.evaluate(x, None, ROUGH))
    ends = [end for end in searches.optima if not end.is_spurious] or [optimum]
    slower = [end for end in ends if end.absorbs_slower_than(optimum)]
    rivals = [optimum, *(end for end in ends if end not in slower)]
    lowest = min(end.ofv for end in rivals)
    tied = [end for end in rivals if end.ofv < lowest + NEGLIGIBLE / 2]
    nearest = min(tied, key=lambda end: end.distance)
    is_kept = optimum in tied and optimum.is_near(nearest.progress.point.x)
    searches.optima[:] = [optimum if is_kept else nearest]
    best = searches.best()
    searches.optima += [e for e in ends if e.faster_than_absorption != best.faster_than_absorption]
    return best


def _with_like_classes(searches: Searches, objective: Mixed, optimum: Optimum) -> Floats:
    """The thetas of a pooled fit, in which each class has subjects of every kind; the initial
    shares; and etas that are no narrower than at the start."""
    transform, parameters = objective.transform, optimum.parameters
    x = transform.coordinates(searches.curve.fit(parameters).parameters)
    of_shares = np.isin(transform.owners, objective.shares.moving)
    of_shares &= ~np.isin(transform.owners, objective.directions)
    x[of_shares] = transform.start[of_shares]
    pivots = transform.pivots[transform.pivots < transform.of_omega.stop]
    x[pivots] = np.maximum(abs(x[pivots]), transform.start[pivots])
    return x


def _divisions(objective: Mixed, x: Floats) -> Iterator[Floats]:
    """Starts on both sides of `x`, along the principal axes of the differences between the classes'
    scores. A step is about as long as one subject's data would move the parameters."""
    point = objective.evaluate(x, None, ROUGH)
    assert isinstance(point, MixedPoint)
    if point.ofv == np.inf:
        return
    scores = np.array([part.scores for part in point.parts])
    scores = scores[:, np.isfinite(scores).all(axis=(0, 2))]
    by_subject = objective.information(point).diagonal() / len(objective.subjects)
    scale = np.where(by_subject > 0, by_subject, np.inf) ** -0.5
    contrasts = ((scores - scores.mean(axis=0)) * scale).reshape(-1, len(x))
    sizes, axes = np.linalg.svd(contrasts, full_matrices=False)[1:]
    yield x
    for axis in axes[sizes > 0.1 * sizes.max(initial=0)][:MOST_DIRECTIONS]:
        step = axis * scale
        step /= max(1.0, 2 * abs(step / objective.transform.largest_steps).max())
        yield from (x + step, x - step)
