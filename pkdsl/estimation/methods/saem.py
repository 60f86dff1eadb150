"""Stochastic approximation EM, with a Newton step on the simulated gradient as its M-step.

That needs no sufficient statistics, and so no mu-referencing: a theta without an eta is estimated
like any other. The OFV and the standard errors are those of importance sampling at the end.
"""

import numpy as np

from pkdsl.engines.contract import Floats
from pkdsl.estimation.contract import Estimate, Problem, Reporter, StopReason
from pkdsl.estimation.methods.exact import COARSE, from_approximation, minimise_in_rounds
from pkdsl.estimation.optimiser.iterations import Progress, minimise
from pkdsl.likelihood.marginal.exact import ImportanceSampling
from pkdsl.likelihood.marginal.objective import Point
from pkdsl.likelihood.priors import Prior
from pkdsl.likelihood.transform import Position

SETTLED = 0.012
"""The loss of OFV that drift and simulation noise may each leave: 0.15 standard errors in all."""

TOO_EARLY = 0.1
"""If the exact gradient at the end still predicts such a decrease, importance sampling goes on."""

FEWEST_ITERATIONS, MOST_ITERATIONS = 12, 1000

CORRELATED = 2.5
"""So many successive gradients are worth one independent one, since chains reject some moves."""

STALE = 8.0
"""The proposals are adapted again once the OFV should have changed by this much."""

SUBJECTS_BY_PARAMETER = 10
"""With so many, the subjects' scores say as much of the Hessian as the linearised model does."""


def run(problem: Problem, report: Reporter | None) -> Estimate:
    return from_approximation(problem, report, _iterate)


def _iterate(
    objective: ImportanceSampling, progress: Progress, prior: Prior | None, maxeval: float
) -> None:
    """The step size falls each time that the steps turn back (Kesten, 1958). The estimates are the
    mean over the later half of the iterations (Polyak and Juditsky, 1992)."""
    random, transform = np.random.default_rng([objective.seed, 1]), objective.transform
    anchor = progress.point
    if not objective.is_integrated(anchor):  # without etas the approximation was exact
        progress.stop(StopReason.CONVERGED)
        return
    chains, x, scores = objective.chains(anchor, random), anchor.x, anchor.scores
    places, gradients, reversals, step = [], [], 0, np.zeros_like(x)
    limit = int(min(maxeval, MOST_ITERATIONS))
    progress.stop(StopReason.ITERATION_LIMIT, limit)
    for _ in range(limit):
        position = transform.at(x)
        simulated = chains.step(position)
        scores = 0.8 * scores + 0.2 * simulated
        total = objective.totals(position, np.zeros(0), simulated)[1]
        gradient = total + (prior.penalty(x)[1] if prior else 0)
        hessian = _hessian(objective, anchor, position, scores, prior)
        places.append(x)
        gradients.append(gradient)
        later = np.array(gradients[len(gradients) // 2 :])
        if len(gradients) >= FEWEST_ITERATIONS and _is_settled(later, hessian):
            progress.stop(StopReason.CONVERGED)
            break
        reversals += bool(gradient @ step > 0)
        step = -_solve(hessian, gradient) / (1.5 + reversals / 4)
        step /= max(1.0, 4 * abs(step / transform.largest_steps).max())
        x = x + step
        moved = x - anchor.x
        # The chains give no OFV, so the trace has that of the quadratic model around the anchor.
        ofv = anchor.ofv + (anchor.gradient + total) @ moved / 2
        progress.record(float(ofv), transform.at(x).parameters)
        if moved @ hessian @ moved / 2 > STALE:
            adapted = objective.adapted(x, anchor, COARSE)
            if objective.is_integrated(adapted):
                progress.point = anchor = adapted
                chains = objective.chains(anchor, random)
    x = np.mean(places[len(places) // 2 :], axis=0)
    if progress.converged:
        x -= _solve(hessian, later.mean(axis=0))
    progress.advance(objective.adapted(x, anchor))
    if progress.converged and objective.is_integrated(progress.point):
        minimise(objective, progress, maxeval, prior, TOO_EARLY, most_iterations=1)
        if not progress.converged:
            minimise_in_rounds(objective, progress, prior, maxeval)


def _hessian(
    objective: ImportanceSampling,
    anchor: Point,
    position: Position,
    scores: Floats,
    prior: Prior | None,
) -> Floats:
    """Between the linearised model's and the outer products of the scores, which need no
    linearity but many subjects. Towards a bound, the transform's own curvature is added."""
    count, size = scores.shape
    weight = count / (count + SUBJECTS_BY_PARAMETER * size)
    centred = scores - scores.mean(axis=0)
    hessian = (1 - weight) * objective.information(anchor) + weight * centred.T @ centred / 2
    if objective.penalty:  # the scores know nothing of it
        hessian += weight * objective.penalty.information(objective.transform, position)
    hessian += np.diag(abs(scores.sum(axis=0) * position.curvatures))
    return hessian + 2 * prior.precision if prior else hessian


def _solve(hessian: Floats, gradients: Floats) -> Floats:
    ridge = np.diag(1e-6 * hessian.diagonal() + 1e-100)
    return np.asarray(np.linalg.solve(hessian + ridge, gradients), float)


def _is_settled(gradients: Floats, hessian: Floats) -> bool:
    """Whether the mean gradient, and its standard error, both predict a negligible decrease."""
    mean, count = gradients.mean(axis=0), len(gradients)
    deviations = (gradients - mean).T
    noise = CORRELATED * np.sum(deviations * _solve(hessian, deviations)) / (count * (count - 1))
    return max(mean @ _solve(hessian, mean), noise) / 2 < SETTLED
