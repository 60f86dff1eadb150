"""The estimator of IMP and QUADRATURE: a search on the exact likelihood, from an approximate fit."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pkdsl.estimation.contract import Estimate, Problem, Reporter, StopReason
from pkdsl.estimation.methods.maximum_likelihood import find_minimum
from pkdsl.estimation.optimiser.iterations import Progress, minimise
from pkdsl.estimation.outcome import Stopwatch, outcome
from pkdsl.likelihood.initial_values import first_point
from pkdsl.likelihood.marginal.exact import ImportanceSampling
from pkdsl.likelihood.priors import Prior
from pkdsl.likelihood.problem import approximation_for, chosen_method, reopened
from pkdsl.model.methods import QUADRATURE

COARSE = 5.0
"""Far from the optimum, the OFV may have this many times its usual error."""

NEAR = 1.0
"""A gain of less than this moves no estimate by a standard error, and leaves the nodes fit."""

CONVERGED = 1e-3
"""The predicted decrease at which a search ends: a step of 0.03 standard errors."""

MOST_ROUNDS, ROUND_ITERATIONS = 30, 12

Climb = Callable[[ImportanceSampling, Progress, Prior | None, float], None]
"""Takes a search from the approximation's optimum to the exact one, within so many evaluations."""


def run(problem: Problem, report: Reporter | None) -> Estimate:
    return from_approximation(problem, report, _minimise_in_rounds)


def from_approximation(problem: Problem, report: Reporter | None, climb: Climb) -> Estimate:
    """FOCEI or Laplace first finds the optimum's neighbourhood, and trains any networks."""
    clock, options = Stopwatch(), problem.options
    method = chosen_method(problem.model, options) or QUADRATURE
    rough = replace(options, method=approximation_for(problem.model, problem.study, options).name)
    found = find_minimum(replace(problem, options=rough), report, clock)
    objective, progress = reopened(found.objective, method), found.progress
    assert isinstance(objective, ImportanceSampling)
    prior = found.training.prior.current() if found.training else None
    if progress.stop_reason is StopReason.INTERRUPTED:
        return outcome(problem, found.objective, progress, found.training, clock)
    if (
        not progress.converged
        and problem.maxeval != 0
        and found.objective.evaluations < (problem.maxeval or np.inf)
    ):
        # The approximation may have failed where the exact likelihood does not.
        progress.point = min(
            progress.point,
            first_point(found.objective),
            key=lambda p: objective.adapted(p.x, p, COARSE).ofv,
        )
    exact = Progress(
        objective.adapted(
            progress.point.x, progress.point, 1.0 if problem.maxeval == 0 else COARSE
        ),
        report,
    )
    try:
        if problem.maxeval == 0:
            exact.stop(StopReason.EVALUATED)
        else:
            climb(objective, exact, prior, problem.maxeval or np.inf)
    except KeyboardInterrupt:
        exact.stop(StopReason.INTERRUPTED)
    return outcome(problem, objective, exact, found.training, clock)


def _minimise_in_rounds(
    objective: ImportanceSampling, progress: Progress, prior: Prior | None, maxeval: float
) -> None:
    """Each round minimises the OFV of fixed nodes. The last is at full precision, and moves so
    little that its nodes still suit the estimates."""
    coarseness = COARSE
    for _ in range(MOST_ROUNDS):
        before, tolerance = progress.point.ofv, CONVERGED * coarseness**2
        minimise(objective, progress, maxeval, prior, tolerance, ROUND_ITERATIONS)
        gain = before - progress.point.ofv
        if progress.stop_reason is StopReason.EVALUATION_LIMIT or not objective.etas:
            return
        if (
            gain < NEAR
            and coarseness == 1
            and progress.stop_reason is not StopReason.ITERATION_LIMIT
        ):
            return
        coarseness = 1.0 if gain < NEAR * coarseness else coarseness
        progress.point = objective.adapted(progress.point.x, progress.point, coarseness)
    progress.stop(StopReason.ITERATION_LIMIT, progress.iterations)
