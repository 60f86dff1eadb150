"""`pkdsl sir`: sampling importance resampling, which needs no refit.

Parameter vectors are drawn from a proposal, weighed by their likelihood over their density under
it, and resampled by those weights. The proposal starts from the curvature of the OFV, and moves to
the weighted draws after each round. A draw's density is that of all the rounds' proposals together,
so that no round is wasted.

Where `$PRIOR` gives none, the prior is flat in the estimator's coordinates: in the logarithm of a
positive theta or variance.
"""

import math
from dataclasses import dataclass

import numpy as np

from pkdsl.engines.contract import Floats, Integers
from pkdsl.errors import UsageError
from pkdsl.estimation.covariance.matrix import covariance_step
from pkdsl.estimation.optimiser import bounds
from pkdsl.likelihood.initial_values import first_point
from pkdsl.likelihood.marginal.objective import Objective, Point
from pkdsl.likelihood.options import checked_count
from pkdsl.likelihood.problem import as_estimated, open_objective
from pkdsl.model.parameters import cholesky
from pkdsl.results.analyses.intervals import intervals_checksum
from pkdsl.results.analyses.samples import FILES, Samples, interval_sheet, sample_sheet
from pkdsl.results.fit import Fit
from pkdsl.tools.resampling.run import SamplingRun
from pkdsl.tools.runner import FitInputs, Journal, Runner
from pkdsl.tools.sampling import MOST_SAMPLES, write_samples

ROUNDS = 4
DRAWS_PER_SAMPLE = 4

BATCH = 50
"""Draws in a task. Each task first finds the conditional modes at the estimates."""

DEGREES_OF_FREEDOM = 8
"""The proposal's. Its tails must be heavier than the likelihood's."""

MODE_TOLERANCE = 1e-5
"""For each subject. It moves a weight by far less than the draws' own noise."""

ENOUGH_DRAWS = 200
"""Effective draws. With fewer, a handful of them decide each end of an interval."""


@dataclass(frozen=True, eq=False)
class _Proposal:
    """A multivariate t distribution, in units of the estimates' own covariance."""

    mean: Floats
    factor: Floats

    def draw(self, stream: np.random.Generator, count: int) -> Floats:
        """Not SciPy's `rvs`: a resumed run must repeat these draws, whatever SciPy's version."""
        normal = stream.standard_normal((count, len(self.mean)))
        widths = np.sqrt(DEGREES_OF_FREEDOM / stream.chisquare(DEGREES_OF_FREEDOM, (count, 1)))
        return self.mean + (normal * widths) @ self.factor.T

    def log_density(self, draws: Floats) -> Floats:
        from scipy.stats import multivariate_t

        return multivariate_t(self.mean, self.factor @ self.factor.T, DEGREES_OF_FREEDOM).logpdf(
            draws
        )

    def moved_to(self, draws: Floats, weights: Floats) -> "_Proposal":
        """Towards the weighted mean and covariance: further, the more effective draws there are."""
        effective = _effective_size(weights)
        weight = effective / (effective + 5 * len(self.mean))
        mean = weights @ draws
        covariance = (weights * (draws - mean).T) @ (draws - mean)
        blend = weight * covariance + (1 - weight) * self.factor @ self.factor.T
        return _Proposal(weight * mean + (1 - weight) * self.mean, cholesky(blend))


def run_sir(run: SamplingRun, runner: Runner, draws: int | None) -> Samples:
    fit, samples, warnings, inputs = run.fit, run.samples, run.warnings, run.inputs
    draws = max(DRAWS_PER_SAMPLE * samples, 1000) if draws is None else draws
    draws = checked_count("draws", draws, 100, DRAWS_PER_SAMPLE * MOST_SAMPLES)
    _check_likelihood(fit)
    objective, point = _at_estimates(inputs)
    axes, unknown = _axes(objective, point, warnings)
    with runner:
        journal = run.journal(FILES, draws=draws)
        seed = journal.settings["seed"]
        stream = np.random.default_rng(seed)
        xs, ofvs, weights = _weigh(runner, journal, inputs, objective, axes, stream)

    rows = {
        number: {
            "converged": True,
            "ofv": ofvs[k] - objective.penalty.at(objective.transform.at(xs[k]))[0],
            "values": objective.transform.at(xs[k]).parameters,
        }
        for number, k in enumerate(_resample(weights, samples, stream), 1)
    }
    sheet, effective = sample_sheet(fit, rows), _effective_size(weights)
    result = {
        "command": "sir",
        "samples": samples,
        "draws": draws,
        "failed": int(np.isnan(ofvs).sum()),
        "effective_draws": effective,
        "seed": seed,
        "warnings": [*warnings, *_warnings(ofvs, effective, point.ofv)],
    }
    title = f"SIR: {samples} samples from {draws} draws, worth {effective:.0f} (seed {seed})"
    sheets = {"samples": sheet, "intervals": interval_sheet(fit, sheet, unknown)}
    result["checksum"] = intervals_checksum(fit, sheets["intervals"])
    with journal.outcome() as draft:
        return write_samples(fit, Samples(result, sheets, title), draft, FILES)


def _check_likelihood(fit: Fit) -> None:
    if fit.model.networks:
        raise UsageError(
            f"{fit.model.source}: SIR cannot cover a network's many weights, and intervals that"
            " held them still would be too narrow; use pkdsl bootstrap"
        )
    if fit.model.settings.loss:
        raise UsageError(
            f"{fit.model.source}: SIR weighs draws by their likelihood, and a fit by LOSS has none;"
            " give Y a residual error, or use pkdsl bootstrap"
        )


@np.errstate(all="ignore")
def _at_estimates(inputs: FitInputs) -> tuple[Objective, Point]:
    pair = as_estimated(inputs.model, inputs.study, inputs.options)
    objective = open_objective(*pair, inputs.options)
    return objective, objective.with_best_modes(first_point(objective))


@np.errstate(all="ignore")
def _axes(objective: Objective, point: Point, warnings: list[str]) -> tuple[Floats, list[str]]:
    """The axes to draw along, each a standard error long; and the parameters that have none."""
    on_bounds = bounds.on_bounds(objective, point)
    found = covariance_step(objective, point, "R", bounds.held_by(objective, on_bounds))
    warnings += [*bounds.descriptions(objective, point, on_bounds), *found.warnings]
    if found.matrix is None or not found.matrix.any():
        causes = "; ".join(warnings) or "nothing was estimated"
        raise UsageError(f"SIR has no parameter to draw ({causes}); use pkdsl bootstrap")
    transform = objective.transform
    unknown = [transform.named[transform.owners[k]].name for k in sorted(found.unknown)]
    warnings += [f"there is no interval for {', '.join(unknown)}"] * bool(unknown)
    errors = np.sqrt(found.matrix.diagonal())
    scales = np.where(errors > 0, errors, 1.0)
    values, vectors = np.linalg.eigh(found.matrix / np.outer(scales, scales))
    kept = values > 1e-10
    return errors[:, None] * vectors[:, kept] * np.sqrt(values[kept]), unknown


@np.errstate(all="ignore")
def _weigh(
    runner: Runner,
    journal: Journal,
    inputs: FitInputs,
    objective: Objective,
    axes: Floats,
    stream: np.random.Generator,
) -> tuple[Floats, Floats, Floats]:
    """The coordinates, the OFV and the weight of every draw.

    A draw with a negative standard deviation has no weight: it repeats one with a positive one.
    """
    transform, penalty = objective.transform, objective.penalty
    size, total = axes.shape[1], journal.settings["draws"]
    proposal, mixture = _Proposal(np.zeros(size), np.eye(size)), []
    draws, ofvs = np.zeros((0, size)), np.zeros(0)
    for number in range(1, ROUNDS + 1):
        new = proposal.draw(stream, total * number // ROUNDS - len(draws))
        draws = np.concatenate([draws, new])
        xs = transform.start + draws @ axes.T
        tasks = {str(k): xs[k : k + BATCH] for k in range(len(ofvs), len(xs), BATCH)}
        found = runner.map(_evaluate, inputs, tasks, journal, f"Round {number} of {ROUNDS}")
        ofvs = np.concatenate([ofvs, *(np.array(batch, float) for batch in found)])
        mixture.append(proposal)
        density = np.logaddexp.reduce([part.log_density(draws) for part in mixture])
        if penalty:
            density -= [penalty.log_jacobian(transform, transform.at(x)) for x in xs]
        is_invalid = np.isnan(ofvs) | (xs[:, transform.pivots] < 0).any(axis=1)
        weights = _normalised(np.where(is_invalid, -np.inf, -ofvs / 2 - density))
        proposal = proposal.moved_to(draws, weights)
    return xs, ofvs, weights


@np.errstate(all="ignore")
def _evaluate(inputs: FitInputs, xs: Floats) -> list[float | None]:
    objective, near = _at_estimates(inputs)
    ofvs = (objective.evaluate(x, near, MODE_TOLERANCE).ofv for x in xs)
    return [ofv if math.isfinite(ofv) else None for ofv in ofvs]


def _normalised(logs: Floats) -> Floats:
    if logs.max() == -np.inf:
        raise UsageError("the model cannot be solved at any of SIR's draws; use pkdsl bootstrap")
    weights = np.exp(logs - logs.max())
    return weights / weights.sum()


def _effective_size(weights: Floats) -> float:
    """How many independent draws the weighted ones are worth."""
    return float(1 / (weights @ weights))


def _resample(weights: Floats, count: int, stream: np.random.Generator) -> Integers:
    """Systematic resampling: each draw comes as often as its weight says, to within one."""
    edges = np.cumsum(weights)
    marks = (stream.random() + np.arange(count)) / count * edges[-1]
    return stream.permutation(np.searchsorted(edges, marks))


def _warnings(ofvs: Floats, effective: float, best: float) -> list[str]:
    warnings = []
    if failed := int(np.isnan(ofvs).sum()):
        warnings.append(f"{failed} of {len(ofvs)} draws have no OFV, and were given no weight")
    if effective < ENOUGH_DRAWS:
        warnings.append(
            f"the draws are worth only {effective:.0f} independent ones, so the intervals are"
            " rough: raise --draws, or use pkdsl bootstrap"
        )
    if (gain := best - np.nanmin(ofvs)) > 0.1:
        warnings.append(f"a draw's OFV is {gain:.2f} below the fit's: fit again with --starts")
    return warnings
