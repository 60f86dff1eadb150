"""Predictions and residuals at the estimates, as NONMEM defines them."""

from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from sympy import Expr, S

from pkdsl.data.outcomes import row_outcomes
from pkdsl.data.samples import first_sharers
from pkdsl.engines.classes import in_classes
from pkdsl.engines.contract import Engine, Floats, Integers
from pkdsl.engines.samples import covariance_outputs
from pkdsl.engines.threads import on_threads
from pkdsl.estimation import Estimate
from pkdsl.likelihood.families.normal import MEASURED, observation_rows
from pkdsl.likelihood.jobs import open_job, row_kinds
from pkdsl.model.functions import symbol
from pkdsl.model.ir import Kind, Model
from pkdsl.model.outcomes import probability_range, with_predictions
from pkdsl.model.parameters import with_parameters
from pkdsl.model.stages.program import MEAN, VARIANCE

MOST_DENSE = 100
"""Up to this many observations, a subject's covariance matrix is decomposed as a whole."""

SUBJECTS_AT_ONCE = 256

RESIDUAL_SEED = 1996
"""Quantile residuals are randomised, and the same fit must give the same table."""
RANK_LIMIT = 1e-15
"""A rank nearer to 1 than this is rounding error, so no quantile residual is beyond 7.9."""


class Diagnostics(NamedTuple):
    columns: dict[str, Floats]
    """PRED, IPRED, IWRES and CWRES, by the study's rows. Rows of a `Y ~` have RQR instead."""
    variables: dict[str, Floats]
    """Those of `$TABLE`."""
    normal_rows: int
    """The observations that have a normal density, and so a term in log 2 pi."""


@np.errstate(all="ignore")
def diagnose(estimate: Estimate) -> Diagnostics:
    model, study, options = estimate.problem.model, estimate.problem.study, estimate.problem.options
    if model.networks:
        model = replace(model, networks=estimate.model.networks)
    parameters, etas = estimate.parameters, estimate.etas
    everywhere = np.ones(len(study.records), bool)
    outputs = [MEAN, VARIANCE, *covariance_outputs(model)]
    engine = _engine(estimate, model, outputs, everywhere, derivatives=True)
    both = np.zeros_like(etas), etas
    typical, own = on_threads(partial(_values, engine, parameters), both, _threads(estimate))

    kinds = row_kinds(model, study, options, everywhere)
    rows, y = (
        observation_rows(model, study, kinds[study.observed]),
        np.full(len(everywhere), np.nan),
    )
    y[study.observed] = np.where(rows["kind"] == MEASURED, rows["y"], np.nan)
    iwres = (y - own[:, 0]) / np.sqrt(own[:, 1])
    cwres = _conditional_residuals(estimate, engine, y)

    is_logged = (kinds == Kind.LOGNORMAL) | (kinds == Kind.LOGLIKELIHOOD)
    columns = {
        name: _where_known(estimate, model.observation, np.where(is_logged, np.exp(mean), mean))
        for name, mean in (("PRED", typical[:, 0]), ("IPRED", own[:, 0]))
    }
    residuals = {"IWRES": iwres, "CWRES": cwres}
    if model.outcomes:
        columns = _with_expected_values(estimate, model, columns)
        residuals = residuals if np.isfinite(y).any() else {}
        residuals["RQR"] = _quantile_residuals(estimate, model)
    variables = {}
    if model.table:
        engine = _engine(estimate, model, [value for _, value in model.table], everywhere)
        values = _values(engine, parameters, etas).T
        variables = {
            name: _where_known(estimate, value, column)
            for (name, value), column in zip(model.table, values, strict=True)
        }
    return Diagnostics(columns | residuals, variables, int(np.isfinite(y).sum()))


def _with_expected_values(
    estimate: Estimate, model: Model, columns: dict[str, Floats]
) -> dict[str, Floats]:
    """On the rows of a `Y ~`, PRED and IPRED are the family's prediction, and no likelihood."""
    study = estimate.problem.study
    wanted = row_outcomes(model, study) >= 0
    engine = _engine(estimate, model, [with_predictions(model, S.NaN)], wanted)
    changed = {name: column.copy() for name, column in columns.items()}
    for name, etas in (("PRED", np.zeros_like(estimate.etas)), ("IPRED", estimate.etas)):
        values = _values(engine, estimate.parameters, etas)[:, 0]
        changed[name][wanted] = np.where(np.isfinite(values), values, np.nan)
    return changed


def _quantile_residuals(estimate: Estimate, model: Model) -> Floats:
    """Dunn and Smyth (1996), given each subject's etas. Under the model they are standard normal.

    An event time is ranked by the hazard that accrued before it. A row without an event ranks
    above that, and one with an event since the previous row below. A censored value ranks beyond
    its limit, and has no rank if there is a `LIMIT` too.
    """
    from scipy.special import ndtri

    study = estimate.problem.study
    outcomes = np.where(study.observed, row_outcomes(model, study), -1)
    ranks = np.full(len(outcomes), np.nan)
    uniform = np.random.default_rng(RESIDUAL_SEED).random(len(outcomes))
    for k, outcome in enumerate(model.outcomes):
        own = outcomes == k
        engine = _engine(estimate, model, list(outcome.arguments), own)
        arguments = list(_values(engine, estimate.parameters, estimate.etas).T)
        below, up_to = probability_range(outcome, study.dv[own], arguments)
        sides = study.censored[own]
        below, up_to = np.where(sides > 0, 0.0, below), np.where(sides < 0, 1.0, up_to)
        ranks[own] = below + uniform[own] * (up_to - below)
    ranks[np.isfinite(study.limit)] = np.nan
    return ndtri(np.clip(ranks, RANK_LIMIT, 1 - RANK_LIMIT))


def _engine(
    estimate: Estimate,
    model: Model,
    outputs: list[Expr],
    wanted: np.ndarray,
    derivatives: bool = False,
) -> Engine:
    """For a mixture, with each subject in its likeliest class."""
    problem = estimate.problem
    engine = open_job(model, problem.study, problem.options, outputs, wanted, derivatives)
    return in_classes(engine, estimate.classes)


def _values(engine: Engine, parameters: Floats, etas: Floats) -> Floats:
    """By row and output. NaN for a subject that cannot be solved, as a typical one may not be."""
    jets, starts, status = engine.solve(np.arange(len(etas)), parameters, etas)
    if status.any():
        jets[np.repeat(status != 0, np.diff(starts))] = np.nan
    return jets[:, :, 0, 0]


def _where_known(estimate: Estimate, expression: Expr, values: Floats) -> Floats:
    """Blank on an unobserved row that lacks a column which the value may depend on."""
    problem = estimate.problem
    missing = np.isnan(problem.study.values)
    if not missing.any():
        return values
    read = estimate.model.reads([expression])
    columns = [k for k, column in enumerate(problem.model.columns) if symbol(column.name) in read]
    return np.where(missing[:, columns].any(axis=1) & ~problem.study.observed, np.nan, values)


def _conditional_residuals(estimate: Estimate, engine: Engine, y: Floats) -> Floats:
    """`C^(-1/2) (y - f + G eta)`, where `C = G Omega G' + R` is at eta = 0 without interaction."""
    size, parameters = engine.job.etas.size, estimate.parameters
    factor = engine.job.etas.factor(with_parameters(engine.job.model, parameters))
    modes = estimate.etas * (not estimate.method.is_linearised)
    residuals = np.full(len(y), np.nan)
    job = engine.job
    samples = first_sharers(job.model, job.study, job.wanted) if job.model.sample_column else None

    def fill(first: int) -> None:
        subjects = np.arange(first, min(first + SUBJECTS_AT_ONCE, len(modes)))
        etas, offset = modes[subjects], engine.job.starts[first]
        jets, starts, _ = engine.solve(subjects, parameters, etas, 1)
        at_rows = np.repeat(etas, np.diff(starts), axis=0)
        errors = y[offset : offset + len(jets)] - jets[:, 0, 0, 0]
        errors += np.einsum("ja,ja->j", jets[:, 0, 0, 1 : 1 + size], at_rows)
        if size and not estimate.interaction:
            jets = engine.solve(subjects, parameters, np.zeros_like(etas), 1).jets
        used = np.flatnonzero(np.isfinite(errors) & np.isfinite(jets).all(axis=(1, 2, 3)))
        loadings = jets[used, 0, 0, 1 : 1 + size] @ factor
        bounds = np.searchsorted(used, starts)
        rows, values = offset + used, jets[used, :, 0, 0]
        if samples is None:
            residuals[rows] = decorrelated(errors[used], loadings, values[:, 1], bounds)
        else:
            residuals[rows] = _with_samples(errors[used], loadings, values, samples[rows], bounds)

    on_threads(fill, range(0, len(modes), SUBJECTS_AT_ONCE), _threads(estimate))
    return residuals


def _threads(estimate: Estimate) -> int:
    return estimate.problem.options.thread_count if len(estimate.etas) > SUBJECTS_AT_ONCE else 1


def _with_samples(
    errors: Floats, loadings: Floats, outputs: Floats, samples: Integers, starts: Integers
) -> Floats:
    """As `decorrelated`, where `R` also has the covariances of the rows of a sample."""
    result = np.empty_like(errors)
    for own in (slice(first, end) for first, end in pairwise(starts)):
        slopes, products = np.hsplit(outputs[own, 2:], 2)
        covariance = slopes @ products.T * (samples[own, None] == samples[own])
        np.fill_diagonal(covariance, outputs[own, 1])
        values, vectors = np.linalg.eigh(covariance + loadings[own] @ loadings[own].T)
        result[own] = vectors @ (errors[own] @ vectors / np.sqrt(values))
    return result


def decorrelated(errors: Floats, loadings: Floats, variances: Floats, starts: Integers) -> Floats:
    """For each subject's rows, `(diag(variances) + loadings loadings')^(-1/2) errors`."""
    if not loadings.shape[1]:
        return errors / np.sqrt(variances)
    result, sizes = np.empty_like(errors), np.diff(starts)
    for size in set(sizes.tolist()) - {0}:
        rows = starts[:-1][sizes == size, None] + np.arange(size)
        solve = _by_eigenvalues if size <= MOST_DENSE else _by_quadrature
        result[rows] = solve(errors[rows, None], loadings[rows], variances[rows, None])[..., 0]
    return result


def _by_eigenvalues(errors: Floats, loadings: Floats, variances: Floats) -> Floats:
    values, vectors = np.linalg.eigh(loadings @ loadings.mT + variances * np.eye(errors.shape[1]))
    values = np.maximum(values[..., None], variances.min(axis=1, keepdims=True))
    return vectors @ (vectors.mT @ errors / np.sqrt(values))


def _by_quadrature(errors: Floats, loadings: Floats, variances: Floats) -> Floats:
    """In time linear in the rows: `C^(-1/2)` is `2/pi` times the integral of `(C + t^2)^-1` over t,
    which the trapezoid rule in `log t` gives to 1e-7, with each inverse by Woodbury's identity."""
    from pkdsl.engines.blas import one_blas_thread

    largest = variances.max() + (loadings**2).sum(axis=(1, 2)).max()
    result, step = np.zeros_like(errors), 0.5
    logs = np.arange(np.log(variances.min()) / 2 - 18, np.log(largest) / 2 + 18, step)
    with one_blas_thread():
        for t in np.exp(logs):
            weighted, plain = loadings / (variances + t * t), errors / (variances + t * t)
            core = np.eye(loadings.shape[2]) + loadings.mT @ weighted
            result += t * (plain - weighted @ np.linalg.solve(core, loadings.mT @ plain))
    return result * (2 * step / np.pi)
