"""IMP and QUADRATURE: a search on the exact likelihood, from an approximate fit."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pkdsl.errors import ModelError
from pkdsl.estimation.contract import Estimate, OtherOptimum, Problem, Reporter, StopReason
from pkdsl.estimation.methods.blind_spots import falls_by_a_jump, off_zero
from pkdsl.estimation.methods.maximum_likelihood import Search, find_minimum
from pkdsl.estimation.optimiser.iterations import Progress, minimise
from pkdsl.estimation.optimum.choice import DECISIVE, DECISIVE_BY_SUBJECT
from pkdsl.estimation.outcome import Stopwatch, outcome
from pkdsl.likelihood.marginal.exact import GRID_ERROR, ImportanceSampling
from pkdsl.likelihood.marginal.objective import Point
from pkdsl.likelihood.priors import Prior
from pkdsl.likelihood.problem import chosen_method, reopened, start_for
from pkdsl.model.methods import QUADRATURE

COARSE = 5.0
"""Far from the optimum, the OFV may have this many times its usual error."""

NEAR = 1.0
"""A gain of less than this moves no estimate by a standard error, and leaves the nodes fit."""

UNEXPLAINED = 0.05
"""On thinned nodes, a gain that the gradients at both ends fall short of by more than this may
come from a few heavy weights, so new nodes must confirm it."""

CONVERGED = 1e-3
"""The predicted decrease at which a search ends: a step of 0.03 standard errors."""

MOST_ROUNDS, ROUND_ITERATIONS = 30, 12

Climb = Callable[[ImportanceSampling, Progress, Prior | None, float], None]
"""Takes a search from the approximation's optimum to the exact one, within so many evaluations."""


def run(problem: Problem, report: Reporter | None) -> Estimate:
    return from_approximation(problem, report, minimise_in_rounds)


def from_approximation(problem: Problem, report: Reporter | None, climb: Climb) -> Estimate:
    """FOCEI or Laplace first finds the optima, and trains any networks."""
    clock, options = Stopwatch(), problem.options
    quick = start_for(problem.model, problem.study, options)
    found = find_minimum(replace(problem, options=quick), report, clock)
    if found.progress.stop_reason is StopReason.INTERRUPTED:
        return outcome(problem, found.objective, found.progress, found.training, clock)
    objective = reopened(found.objective, chosen_method(problem.model, options) or QUADRATURE)
    assert isinstance(objective, ImportanceSampling)
    start, others = found.progress.point, []
    if problem.maxeval == 0:
        progress = Progress(_integrable(objective.adapted(start.x, start), problem), report)
        progress.stop(StopReason.EVALUATED)
        return outcome(problem, objective, progress, found.training, clock)

    progress = Progress(_integrable(objective.adapted(start.x, start, COARSE), problem), report)
    prior = found.training.quadratic_prior() if found.training else None
    try:
        others = _judge_optima(objective, progress, found)
        maxeval = problem.maxeval or np.inf
        climb(objective, progress, prior, maxeval)
        _check_end(objective, progress, found, prior, maxeval)
    except KeyboardInterrupt:
        progress.stop(StopReason.INTERRUPTED)
    return replace(
        outcome(problem, objective, progress, found.training, clock), other_optima=others
    )


def _check_end(
    objective: ImportanceSampling,
    progress: Progress,
    found: Search,
    prior: Prior | None,
    maxeval: float,
) -> None:
    """Three ways in which the search's own verdict misleads: a variance that stays at 0 only
    because it began there, a jump in the OFV that no gradient shows, and a false jump."""
    start = found.progress.point
    if progress.converged and (raised := off_zero(found.objective, start)) is not None:
        _try_from(objective.adapted(raised, start, COARSE), objective, progress, prior, maxeval)
    has_ended = progress.converged or progress.stop_reason is StopReason.NO_DESCENT
    if has_ended and (names := falls_by_a_jump(objective, progress.point)):
        progress.stop(StopReason.CONDITION_ON_ETA, names)
    if progress.stop_reason is StopReason.AT_JUMP and not found.progress.converged:
        progress.resume()  # the jump is where an unbounded likelihood runs out of digits
        progress.stop(StopReason.NO_DESCENT)


def _try_from(
    point: Point,
    objective: ImportanceSampling,
    progress: Progress,
    prior: Prior | None,
    maxeval: float,
) -> None:
    """`progress` goes on to the minimum beside the point, if that is lower by more than noise."""
    if not np.isfinite(point.ofv + point.gradient.sum()):
        return
    rival = Progress(point)
    minimise_in_rounds(objective, rival, prior, maxeval)
    ends = progress.point, rival.point
    own, other = (end.ofv + (prior.penalty(end.x)[0] if prior else 0) for end in ends)
    noise = np.linalg.norm([objective.figures(end).get("ofv_se", 0) for end in ends])
    if rival.converged and other < own - 2 * noise - GRID_ERROR:
        progress.advance(rival.point)


def _integrable(point: Point, problem: Problem) -> Point:
    for subject in np.flatnonzero(~np.isfinite(point.contributions.ofvs + point.scores.sum(1)))[:1]:
        raise ModelError(
            f"{problem.study.place(problem.study.starts[subject])}: this subject's likelihood"
            " cannot be integrated: the model has no solution for the etas around its mode"
        )
    return point


def _judge_optima(
    objective: ImportanceSampling, progress: Progress, found: Search
) -> list[OtherOptimum]:
    """Weigh the approximation's other optima by the exact OFV, under the same rules as it did.

    `progress` goes on from the one that wins, and the others are returned.
    """
    transform, first = objective.transform, progress.point
    places = {parameter.name: k for k, parameter in enumerate(transform.named)}
    rivals = []
    for other in found.others:
        parameters = first.position.parameters.copy()
        parameters[[places[name] for name in other.thetas]] = list(other.thetas.values())
        rough = Progress(found.objective.evaluate(transform.coordinates(parameters)))
        if rough.point.ofv < np.inf:
            minimise(found.objective, rough, tolerance=0.05)
            rivals.append((other, Progress(objective.adapted(rough.point.x, rough.point, COARSE))))
    if not all(other.slower_absorption for other, _ in rivals):
        for search in (progress, *(rival for _, rival in rivals)):
            minimise(objective, search, np.inf, None, CONVERGED * COARSE**2, ROUND_ITERATIONS)

    def gain(other: OtherOptimum, rival: Progress) -> float:
        by_subject = DECISIVE_BY_SUBJECT * len(objective.subjects) * other.slower_absorption
        return progress.point.ofv - rival.point.ofv - max(DECISIVE, by_subject)

    if rivals and gain(*(winner := max(rivals, key=lambda pair: gain(*pair)))) > 0:
        progress.advance(objective.adapted(winner[1].point.x, winner[1].point, COARSE))
        if winner[0].slower_absorption:
            progress.notes.append(
                "absorption is the slower step at this optimum (a flip-flop): check that this is"
                " plausible"
            )
        return []
    kept = [replace(other, ofv=rival.point.ofv) for other, rival in rivals]
    for other in (other for other in kept if not other.slower_absorption):
        values = ", ".join(f"{name} {value:.3g}" for name, value in other.thetas.items())
        progress.notes.append(
            f"there is another optimum, near {values}, where the exact OFV differs by"
            f" {other.ofv - progress.point.ofv:+.1f}"
        )
    return kept


def minimise_in_rounds(
    objective: ImportanceSampling, progress: Progress, prior: Prior | None, maxeval: float
) -> None:
    """Each round minimises the OFV of fixed nodes. The last is at full precision, and moves so
    little that its nodes still suit the estimates."""
    coarseness = COARSE
    for _ in range(MOST_ROUNDS):
        start = progress.point
        tolerance = max(CONVERGED * coarseness**2, objective.noise(start))
        minimise(objective, progress, maxeval, prior, tolerance, ROUND_ITERATIONS)
        end = progress.point
        gain = start.ofv - end.ofv
        unexplained = gain + (start.gradient + end.gradient) @ (end.x - start.x) / 2
        if progress.stop_reason is StopReason.EVALUATION_LIMIT or not objective.etas:
            return
        if (
            gain < NEAR
            and coarseness == 1
            and (unexplained < UNEXPLAINED or not objective.is_thinned(start))
            and progress.stop_reason is not StopReason.ITERATION_LIMIT
        ):
            return
        coarseness = 1.0 if gain < NEAR * coarseness else coarseness
        progress.point = found = objective.adapted(end.x, end, coarseness)
        if objective.has_misled(end, found) and found.ofv > start.ofv:
            progress.point = objective.adapted(start.x, found, coarseness)
    progress.stop(StopReason.ITERATION_LIMIT, progress.iterations)
