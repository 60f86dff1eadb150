"""A whole local search: the iterations, and the check that each subject is in the right mode."""

from collections.abc import Callable
from functools import partial

import numpy as np

from pkdsl.estimation.contract import StopReason
from pkdsl.estimation.optimiser.iterations import Futility, Progress, minimise
from pkdsl.likelihood.initial_values import with_best_variance
from pkdsl.likelihood.marginal.differences import DifferencedObjective
from pkdsl.likelihood.marginal.objective import Objective, Point
from pkdsl.likelihood.modes.search import BETTER_BY
from pkdsl.likelihood.options import Options
from pkdsl.model.exponents import etas_of_lags

MODE_ROUNDS = 6
"""How often the search goes on because some subject turned out to be in another mode."""

WORTH_A_ROUND = 0.05
"""The decrease of the OFV for which other modes are followed further."""

FAR_BETTER = 5.0
"""A mode that was followed and is better by this much is kept, even if no fixed start finds it."""

SAME_MODE = 0.1
"""In standard deviations of the etas."""

MANY_SUBJECTS, SUSPECTS = 2000, 0.03
"""Among so many subjects, even a rare second mode is likely to occur. This fraction of them, at
each extreme of curvature, is tried for one before the search ends."""

BY_DIFFERENCES = 1e-4
"""The predicted decrease at which a search has converged, where the gradient is not exact."""


def evaluate_only(objective: Objective, progress: Progress) -> None:
    point = objective.with_chosen_modes(progress.point)
    if objective.engine.job.model.settings.loss:
        point = with_best_variance(objective, point)
    progress.point, progress.trace = point, [(point.ofv, point.position.parameters)]
    progress.stop(StopReason.EVALUATED)


def search(
    objective: Objective,
    progress: Progress,
    options: Options,
    maxeval: float,
    descend: Callable[[], None] | None,
    is_futile: Futility | None = None,
) -> None:
    """Warm starts follow one mode of each subject. The result must not depend on that history, so
    the modes are sought afresh at the end, and the search goes on if they differ.

    `descend` improves `progress` in place of the usual iterations.
    """
    ends: list[tuple[Point, list[str]]] = []
    for _ in range(MODE_ROUNDS):
        if descend:
            descend()
        else:
            _descend(objective, progress, options.gradient, maxeval, is_futile)
        if progress.stop_reason is StopReason.GIVEN_UP:
            return
        followed = progress.point
        fresh, remarks = _afresh(objective, followed, progress)
        if fresh is followed:
            progress.remark(*remarks)
            return
        progress.advance(fresh)
        is_circling = any(end.ofv < fresh.ofv + WORTH_A_ROUND for end, _ in ends)
        ends.append((fresh, remarks))
        if is_circling:
            progress.point, remarks = min(ends, key=lambda end: end[0].ofv)
            progress.remark(
                *remarks,
                f"the etas of ID {objective.ids(_differing(followed, fresh))} have two modes"
                " near the estimates, where the OFV jumps",
            )
            return
    progress.stop(StopReason.CHANGING_MODES)


def _descend(
    objective: Objective,
    progress: Progress,
    gradient: str,
    maxeval: float,
    is_futile: Futility | None,
) -> None:
    if gradient == "exact":
        revise = partial(_with_suspects_tried, objective) if _looks_ahead(objective) else None
        minimise(objective, progress, maxeval, is_futile=is_futile, revise=revise)
        return
    differenced = DifferencedObjective(objective, gradient)
    progress.point = differenced.evaluate_from(progress.point.x, progress.point.modes.z)
    try:
        minimise(differenced, progress, maxeval, tolerance=BY_DIFFERENCES)
    finally:
        progress.point = objective.evaluate_from(progress.point.x, progress.point.modes.z)


def _looks_ahead(objective: Objective) -> bool:
    has_one_mode_each = not (objective.method.is_exact or objective.engine.job.model.mixture)
    is_large = objective.etas > 0 and len(objective.subjects) >= MANY_SUBJECTS
    return is_large and objective.seeks_best and has_one_mode_each


def _with_suspects_tried(objective: Objective, point: Point) -> Point:
    """With the best modes of the subjects that are likeliest to have a second one.

    Their curvature is far from the expected one: a second mode nearby flattens the first, and a
    wrong mode leaves large residuals. This only spares a second check of everyone.
    """
    modes, factors = point.modes, point.contributions.covariance_factors
    excess = modes.mixed_hessians[:, :, : objective.etas] / 2 - modes.informations
    relative = np.linalg.eigvalsh(np.nan_to_num(factors.mT @ excess @ factors, posinf=0, neginf=0))
    count = int(SUSPECTS * len(relative))
    flattest, steepest = (np.argsort(key)[:count] for key in (relative[:, 0], -relative[:, -1]))
    revised = objective.with_best_modes_of(point, np.union1d(flattest, steepest))
    return revised if revised.ofv < np.inf else point


def _afresh(objective: Objective, followed: Point, progress: Progress) -> tuple[Point, list[str]]:
    """The point as an evaluation at its estimates finds it, or `followed` if that is the same;
    and what must be said of its modes."""
    remarks: list[str] = []
    if not objective.etas:
        return followed, remarks
    nearest = _from_zero(objective, followed, progress)
    fresh = objective.with_chosen_modes(nearest)
    progress.with_nearest_modes = nearest if nearest.ofv < fresh.ofv - WORTH_A_ROUND else None
    if not objective.seeks_best:
        fresh, remarks = _reconsidered(objective, fresh, progress)
    missed = fresh.modes.values > followed.modes.values + FAR_BETTER
    if objective.seeks_best and missed.any():
        remarks.append(
            f"the etas of ID {objective.ids(missed)} are in a far better mode than a fresh"
            " search finds, so an evaluation of the saved model gives a higher OFV"
        )
        fresh = objective.evaluate_from(
            fresh.x, np.where(missed[:, None], followed.modes.z, fresh.modes.z)
        )
    differs = fresh.ofv < np.inf and _differing(followed, fresh).any()
    return fresh if differs else followed, remarks


def _from_zero(objective: Objective, followed: Point, progress: Progress) -> Point:
    """With each mode sought from zero. Where the OFV is smooth, a rough search shows whether that
    leads to the modes that were followed."""
    is_smooth = progress.stop_reason is StopReason.CONVERGED and not followed.is_rough
    if is_smooth and not etas_of_lags(objective.engine.job.model):
        rough = objective.evaluate(followed.x, None, SAME_MODE**2 / 10)
        if rough.ofv < np.inf:
            is_same = abs(rough.modes.z - followed.modes.z).max(axis=1, keepdims=True) < SAME_MODE
            if is_same.all():
                return followed
            starts = np.where(is_same, followed.modes.z, rough.modes.z)
            return objective.evaluate_from(followed.x, starts)
    return objective.evaluate(followed.x)


def _reconsidered(
    objective: Objective, nearest: Point, progress: Progress
) -> tuple[Point, list[str]]:
    """Under `MODES = NEAREST`, go over to the best modes if they give a lower OFV."""
    best = objective.with_best_modes(nearest)
    if best is nearest or not _differing(nearest, best).any():
        return nearest, []
    ids, change = objective.ids(_differing(nearest, best)), best.ofv - nearest.ofv
    finding = (
        f"the etas of ID {ids} have a better mode than the one nearest to zero, which changes the"
        f" OFV by {change:+.2f}"
    )
    objective.seeks_best = change < -WORTH_A_ROUND
    if not objective.seeks_best:
        return nearest, [f"{finding}; MODES = BEST uses it"]
    progress.notes[:] = [f"{finding}; the fit went on with MODES = BEST"]
    return best, []


def _differing(one: Point, other: Point) -> np.ndarray:
    return abs(one.contributions.ofvs - other.contributions.ofvs) > 10 * BETTER_BY
