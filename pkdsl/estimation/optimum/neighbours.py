"""What a modeller would try from an optimum, before calling it the best."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pkdsl.engines.contract import Floats
from pkdsl.estimation.contract import StopReason
from pkdsl.estimation.optimiser import bounds
from pkdsl.estimation.optimiser.local import MODE_ROUNDS
from pkdsl.estimation.optimiser.steps import signed_error_thetas
from pkdsl.estimation.optimum import saddles
from pkdsl.estimation.optimum.choice import NEGLIGIBLE, SAME_CURVE, Optimum
from pkdsl.estimation.optimum.searches import Searches
from pkdsl.estimation.optimum.starts import RIVAL
from pkdsl.estimation.optimum.twins import RateChanges
from pkdsl.estimation.optimum.typical import TypicalCurve, TypicalFit
from pkdsl.estimation.optimum.waves import Waves
from pkdsl.model.exponents import etas_of_lags

CLOSE = np.log(3)
"""Where a twin's thetas are within a factor of 3, some subjects' rates are in the other order."""

TWIN_ITERATIONS = 12
"""Of the fit that gives a twin the optimum's curve. Where a twin exists, a few are enough."""

RESTARTS = 4
"""From around an optimum that has many small minima beside it."""


def best_of_modes(searches: Searches) -> Optimum:
    """The best optimum, once no search from its subjects' other modes finds a lower one.

    Near a flip-flop, a few subjects in the wrong one of two modes widen omega, which then keeps
    them there. Their modes nearest to zero lead out of that.
    """
    best = searches.best()
    for _ in range(MODE_ROUNDS):
        nearest, best.progress.with_nearest_modes = best.progress.with_nearest_modes, None
        if nearest is None or not nearest.ofv < best.ofv - NEGLIGIBLE:
            break
        searches.restart(nearest)
        best, before = searches.best(), best
        if not best.ofv < before.ofv - NEGLIGIBLE:
            break
    return best


def try_all(searches: Searches, optimum: Optimum) -> None:
    objective, point = searches.objective, optimum.progress.point
    twins = list(_twins(searches, optimum))
    searches.descend_from(twins)
    _with_positive_errors(searches, optimum)
    for lower in saddles.lower_points(objective, point, optimum.information):
        searches.descend(lower)
    gaps = [searches.curve.scale.differences(twin, optimum.parameters).max() for twin in twins]
    if objective.etas and min(gaps, default=np.inf) < CLOSE:
        _with_wider_etas(searches, optimum)
    is_at_edge = optimum.progress.stop_reason in (StopReason.AT_JUMP, StopReason.NO_DESCENT)
    if is_at_edge or etas_of_lags(objective.engine.job.model):
        _past_jumps(searches, optimum)


def _twins(searches: Searches, optimum: Optimum) -> Iterator[Floats]:
    """Thetas with two rates swapped, at which the typical curve is much the same.

    Where no twin has just that curve, as with saturable elimination, the data decide its shape,
    and the rates at the amounts of a whole dose are swapped too.
    """
    curve, parameters = searches.curve, optimum.parameters
    if len(searches.rates.is_observed) < 2:
        return
    own, through = curve.misfit(parameters), curve.through(parameters)
    exact = np.log(SAME_CURVE**2)
    fits = [(g, through.fit(g, TWIN_ITERATIONS)) for g in optimum.rate_changes.twins()]
    if not any(fit.misfit < exact and _has_left(curve, parameters, g, fit) for g, fit in fits):
        saturated = RateChanges(searches.rates, curve.scale, parameters, share=1.0)
        if not saturated.has_rates_of(optimum.rate_changes):
            fits += [(g, through.fit(g, TWIN_ITERATIONS)) for g in saturated.twins()]
    for guess, fit in fits:
        if _has_left(curve, parameters, guess, fit):
            twin = fit if fit.misfit < exact else curve.fit(fit.parameters, TWIN_ITERATIONS)
            if curve.misfit(twin.parameters) < own + RIVAL:
                yield twin.parameters


def _has_left(curve: TypicalCurve, parameters: Floats, guess: Floats, fit: TypicalFit) -> bool:
    """Whether the fit from a guess at a twin has not just gone back to `parameters`."""
    before, after = (curve.scale.differences(v, parameters).max() for v in (guess, fit.parameters))
    return bool(after > before / 4)


def _with_positive_errors(searches: Searches, optimum: Optimum) -> None:
    """A residual SD such as `ADD + PROP*F` may pass through zero between two rows."""
    objective, parameters = searches.objective, optimum.parameters.copy()
    if (parameters[searches.curve.scale.signed] < 0).any():
        errors = objective.directions[signed_error_thetas(objective, optimum.progress.point)]
        errors = np.intersect1d(errors, searches.curve.scale.signed)
        if (parameters[errors] < 0).any():
            parameters[errors] = abs(parameters[errors])
            searches.restart(objective.evaluate(objective.transform.coordinates(parameters)))


def _with_wider_etas(searches: Searches, optimum: Optimum) -> None:
    """Near a flip-flop, the spread of the curves can be put down to absorption or to the volume,
    and each subject has a mode for both. Wide etas let them all choose again."""
    objective = searches.objective
    x = objective.transform.coordinates(searches.curve.fit(optimum.parameters).parameters)
    pivots = objective.transform.pivots
    x[pivots[pivots < objective.transform.of_omega.stop]] += np.log(2)
    searches.restart(objective.evaluate(x))


def _past_jumps(searches: Searches, optimum: Optimum) -> None:
    """Where lags or durations meet sample times, the OFV has many small minima."""
    objective, point, errors = searches.objective, optimum.progress.point, optimum.standard_errors
    errors = np.minimum(errors, objective.transform.largest_steps[: len(errors)] / 4)
    for draw in np.random.default_rng(0).standard_normal((RESTARTS // 2, len(errors))):
        for side in (1, -1):
            x = point.x.copy()
            x[: len(errors)] += side * draw * errors
            searches.restart(objective.evaluate(x, point))


def off_zero_variances(searches: Searches, optimum: Optimum, start: Floats) -> None:
    """A variance may have collapsed while the thetas were still far off, and stayed there."""
    objective, point, errors = searches.objective, optimum.progress.point, optimum.standard_errors
    if bounds.on_bounds(objective, point):
        known = np.flatnonzero(errors < objective.transform.largest_steps[: len(errors)] / 2)
        x = objective.transform.coordinates(start)
        x[known] = point.x[known]
        searches.restart(objective.evaluate(x, point))


def at_nearest_phases(searches: Searches, optimum: Optimum, waves: Waves) -> Optimum:
    """The same optimum, with each phase moved by whole periods towards its initial value."""
    objective, point = searches.objective, optimum.progress.point
    nearest = waves.nearest_copy(optimum.parameters)
    if np.array_equal(nearest, optimum.parameters):
        return optimum
    x, thetas = point.x.copy(), slice(objective.transform.of_blocks.start)
    x[thetas] = objective.transform.coordinates(nearest)[thetas]
    copy = objective.evaluate_from(x, point.modes.z)
    if not abs(copy.ofv - point.ofv) < saddles.CHANGE:
        return optimum
    optimum.progress.point, optimum.progress.trace[-1] = copy, (copy.ofv, copy.position.parameters)
    searches.optima[searches.optima.index(optimum)] = moved = replace(optimum)
    return moved
