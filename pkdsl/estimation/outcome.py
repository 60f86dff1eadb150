"""From the end of a search to an `Estimate`: bounds, warnings and the covariance step."""

from dataclasses import replace
from time import perf_counter
from typing import TYPE_CHECKING

import numpy as np

from pkdsl.engines.contract import Floats
from pkdsl.estimation.contract import Estimate, Problem, StopReason
from pkdsl.estimation.covariance.matrix import covariance_step
from pkdsl.estimation.covariance.uninformed import uninformed
from pkdsl.estimation.optimiser import bounds
from pkdsl.estimation.optimiser.iterations import Progress
from pkdsl.likelihood.initial_values import units_warning
from pkdsl.likelihood.marginal.objective import Objective, Point
from pkdsl.likelihood.problem import users_model
from pkdsl.model.ir import Model
from pkdsl.model.parameters import with_parameters

if TYPE_CHECKING:
    from pkdsl.estimation.networks.training import Training

_WITHOUT_SEARCH = (
    StopReason.EVALUATED,
    StopReason.INTERRUPTED,
    StopReason.ALL_ITERATIONS,
    StopReason.RECIPE_ENDED,
    StopReason.SAMPLED,
)
"""After these the gradient need not be small, so bounds and standard errors cannot be judged."""


class Stopwatch:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self._last = perf_counter()

    def lap(self, stage: str) -> None:
        began, self._last = self._last, perf_counter()
        self.seconds[stage] = self._last - began


def outcome(
    problem: Problem,
    objective: Objective,
    progress: Progress,
    training: "Training | None",
    clock: Stopwatch,
) -> Estimate:
    point, is_searched = progress.point, progress.stop_reason not in _WITHOUT_SEARCH
    is_estimated = progress.stop_reason is not StopReason.EVALUATED
    on_bounds = bounds.on_bounds(objective, point) if is_searched else []
    if point.is_rough:
        point = objective.evaluate(point.x, point)
    point = bounds.with_zero_variances(objective, point, on_bounds)
    if is_estimated and (names := bounds.runaway_variances(objective, point)):
        progress.stop(StopReason.RUNAWAY_VARIANCE, names)
    warnings = list(dict.fromkeys(progress.notes))
    if is_estimated and not progress.converged:
        warnings += units_warning(objective)
    warnings += [*objective.warnings(point), *bounds.descriptions(objective, point, on_bounds)]
    model = _users_model(problem, objective, point, training, is_estimated)
    effective = training.assessment.effective_parameters() if training else {}
    clock.lap("estimate")

    covariance = None
    try:
        if progress.converged and is_searched:
            covariance = _covariance(problem, objective, point, on_bounds, training, warnings)
    except KeyboardInterrupt:
        warnings.append("no standard errors: the covariance step was interrupted")
    clock.lap("covariance")

    is_refit = problem.options.local and progress.converged
    return Estimate(
        problem,
        objective.method,
        objective.interaction,
        progress.stop_reason,
        progress.message,
        model,
        point.position.parameters,
        float(point.contributions.ofvs.sum()),
        point.contributions.ofvs,
        *objective.conditional_estimates(point),
        progress.trace,
        clock.seconds,
        warnings,
        covariance,
        effective,
        ofv_with_prior=point.ofv + model.settings.prior_constant if objective.penalty else None,
        class_probabilities=objective.class_probabilities(point),
        figures=objective.figures(point),
        on_start=training.assessment.on_start() if training and is_searched else [],
        too_narrow=bool(training and is_searched and training.needs_units(problem.on_trial)),
        uninformed=uninformed(objective, point) if is_refit else [],
    )


def _users_model(
    problem: Problem,
    objective: Objective,
    point: Point,
    training: "Training | None",
    is_estimated: bool,
) -> Model:
    """With the estimates, and with the settings that give their OFV again."""
    model, options = objective.engine.job.model, problem.options
    if is_estimated:
        model = with_parameters(model, point.position.parameters)
    if training:
        model = training.finished(model, point)
    settings = replace(
        problem.given.settings,
        modes="BEST" if objective.seeks_best else "NEAREST",
        method=options.method.upper() if options.method else problem.given.settings.method,
    )
    return replace(users_model(problem.given, model, options), settings=settings)


def _covariance(
    problem: Problem,
    objective: Objective,
    point: Point,
    on_bounds: list[int],
    training: "Training | None",
    warnings: list[str],
) -> Floats | None:
    """Carried from the coordinates to the parameters by the delta method."""
    kind = problem.model.settings.covariance if problem.options.cov else "NONE"
    if objective.penalty and kind != "NONE":  # a prior is no subject, and has no score
        kind = "R"
    held = bounds.held_by(objective, on_bounds)
    if training:
        found = training.assessment.covariance(objective, point, kind, held)
    else:
        found = covariance_step(objective, point, kind, held)
    warnings += found.warnings
    if found.matrix is None:
        return None
    slopes, transform = point.position.slopes, objective.transform
    covariance = slopes @ found.matrix @ slopes.T
    unknown = transform.owners[sorted(found.unknown.difference(held))].tolist()
    unknown += [k for k in range(len(transform.named)) if covariance[k, k] <= 1e-300]
    covariance[unknown, unknown] = np.nan
    return covariance
