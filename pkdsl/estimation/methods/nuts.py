"""The estimator of NUTS: draws from the posterior of the parameters and all etas.

An approximate fit under the priors says where the posterior lies and what shape it has. The
estimates are the posterior means, and the OFV and the etas are those of importance sampling there.
"""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from pkdsl.engines.contract import Floats
from pkdsl.errors import ModelError, UsageError
from pkdsl.estimation.contract import Estimate, PosteriorDraws, Problem, Reporter, StopReason
from pkdsl.estimation.methods import exact
from pkdsl.estimation.methods.maximum_likelihood import Search, find_minimum
from pkdsl.estimation.optimiser.iterations import Progress
from pkdsl.estimation.outcome import Stopwatch, outcome
from pkdsl.estimation.sampling.chains import Posterior, run_here
from pkdsl.estimation.sampling.defaults import default_priors
from pkdsl.estimation.sampling.libraries import optional
from pkdsl.estimation.sampling.schedule import Sample, draw
from pkdsl.language.edits.priors import with_priors
from pkdsl.likelihood.joint import JointDensity
from pkdsl.likelihood.marginal.exact import ImportanceSampling
from pkdsl.likelihood.marginal.objective import Point
from pkdsl.likelihood.posterior.geometry import find_geometry
from pkdsl.likelihood.problem import approximation_for, reopened
from pkdsl.model.methods import NUTS

CHAINS, DRAWS = 4, 1000


def run(problem: Problem, report: Reporter | None) -> Estimate:
    if problem.maxeval == 0:
        return exact.run(problem, report)
    clock = Stopwatch()
    optional("nutpie")
    problem, options = _with_default_priors(problem), problem.options
    rough = replace(options, method=approximation_for(problem.model, problem.study, options).name)
    found = find_minimum(replace(problem, options=rough), report, clock)
    if not found.objective.transform.size:
        raise ModelError(f"{problem.model.source}: NUTS has nothing to sample: all is fixed")
    sample = Sample(is_interrupted=True)
    if found.progress.stop_reason is not StopReason.INTERRUPTED:
        runner = problem.run_chains or partial(run_here, is_shown=report is not None)
        counts = options.chains or CHAINS, options.draws or DRAWS
        with suppress(KeyboardInterrupt):
            sample = draw(_posterior(problem, found), *counts, problem.seed or 0, runner)
    if not sample.size:
        found.progress.stop(StopReason.INTERRUPTED)
        found.progress.notes.append("there are no draws yet: the estimates are the search's")
        return outcome(problem, found.objective, found.progress, found.training, clock)
    clock.lap("sampling")
    with suppress(KeyboardInterrupt):  # so near the end, one Ctrl-C must not lose all the draws
        return _summary(problem, found, sample, clock)
    return _summary(problem, found, sample, clock)


def _with_default_priors(problem: Problem) -> Problem:
    given = with_priors(problem.given, default_priors(problem.given), "weak ones, added for NUTS")
    return replace(problem, given=given, model=replace(problem.model, priors=given.priors))


def _posterior(problem: Problem, found: Search) -> Posterior:
    """The networks' prior keeps the strength that training found for it."""
    model, study, options = found.objective.engine.job.model, problem.study, problem.options
    if found.training and found.training.is_constrained:
        raise UsageError(
            f"{model.source}: NUTS cannot keep a network monotone, nor at a limit that it rests on,"
            " such as its sign\nhelp: use the default method, or leave out increasing and"
            " decreasing and add signed"
        )
    weight_prior = found.training.quadratic_prior() if found.training else None
    engine = JointDensity(model, study, options).engine
    point = found.progress.point
    geometry = find_geometry(engine, found.objective, point, problem.model, weight_prior)
    return Posterior(model, study, options, geometry, weight_prior)


def _summary(problem: Problem, found: Search, sample: Sample, clock: Stopwatch) -> Estimate:
    vectors = np.concatenate([chain.parameters for chain in sample.chains])
    objective, mode = reopened(found.objective, NUTS), found.progress.point
    assert isinstance(objective, ImportanceSampling)
    means = objective.transform.coordinates(vectors.mean(axis=0))
    progress = Progress(objective.adapted(means, mode), notes=sample.warnings())
    if progress.point.ofv == np.inf:
        raise ModelError(
            f"{problem.model.source}: the model cannot be solved at the posterior means, though it"
            " can at every draw\nhelp: bound the thetas, or give them narrower priors"
        )
    progress.notes += _doubts(found, objective, progress.point)
    progress.stop(StopReason.SAMPLED)
    reason, detail = sample.verdict()
    draws = [chain.parameters for chain in sample.chains]
    return replace(
        outcome(problem, objective, progress, found.training, clock),
        stop_reason=reason,
        message=reason.value.format(detail),
        covariance=_covariance(vectors, len(objective.transform.named)),
        other_optima=found.others,
        draws=PosteriorDraws(draws, sample.checks, sample.divergences),
    )


def _doubts(found: Search, objective: ImportanceSampling, means: Point) -> list[str]:
    """In a normal posterior the means are the optimum, and even a single draw's OFV is only about
    1 higher for each parameter."""
    mode, doubts = found.progress.point, []
    excess = means.ofv - objective.adapted(mode.x, mode, exact.COARSE).ofv
    if excess > 2 * len(mode.x) + 5:
        doubts.append(
            f"the posterior is curved, so its means together fit poorly (by {excess:.3g} in the"
            " OFV): simulate with --uncertainty, which uses the draws"
        )
    if any(not other.slower_absorption for other in found.others):
        doubts.append(
            "the posterior has another mode, which the chains may not have visited: a prior or a"
            " bound can rule one of them out"
        )
    return doubts


def _covariance(vectors: Floats, named: int) -> Floats:
    covariance = np.atleast_2d(np.cov(vectors - vectors[0], rowvar=False))
    constant = np.flatnonzero(covariance.diagonal()[:named] == 0)
    covariance[constant, constant] = np.nan
    return covariance
