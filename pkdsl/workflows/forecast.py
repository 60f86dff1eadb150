"""`pkdsl.predict`: forecasts for patients from their own samples."""

import logging
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from pkdsl.data import Study, read_study, write_csv
from pkdsl.engines.contract import Floats
from pkdsl.errors import UsageError
from pkdsl.estimation import conditional_estimates
from pkdsl.model.ir import Model
from pkdsl.model.parameters import cholesky, parameter_vector
from pkdsl.results.draws import Simulator, error_factor, streams
from pkdsl.results.output import PathLike, check_file, new_file
from pkdsl.workflows.columns import Layout
from pkdsl.workflows.extrapolation import MARK, range_check
from pkdsl.workflows.guards import guards
from pkdsl.workflows.inputs import ModelLike, input_files, read_inputs, show_notes
from pkdsl.workflows.simulation import check_counts

log = logging.getLogger("pkdsl")

BOUNDS = ("IPRED_LOW", "IPRED_HIGH", "DV_LOW", "DV_HIGH")


def predict(
    fit: ModelLike,
    data: Any,
    *,
    out: PathLike | None = None,
    level: float = 0.9,
    samples: int = 4000,
    seed: int = 0,
    extrapolate: bool = False,
    engine: str = "native",
    force: bool = False,
) -> pd.DataFrame:
    """Forecast every row of `data` with a fit or a model, or the path of one.

    A patient's etas are their most probable values given the rows that have a DV; without such
    rows they are 0. The result, also written to `out`, has the data's columns, `PRED`, `IPRED`,
    the interval of the true value (`IPRED_LOW`, `IPRED_HIGH`) and of a new measurement (`DV_LOW`,
    `DV_HIGH`), the etas and `$TABLE`. The intervals hold the share `level` of `samples` draws from
    the normal approximation to the etas' posterior.
    """
    if not 0 < level < 1:
        raise UsageError(f"--level is a share between 0 and 1, such as 0.9, not {level:g}")
    check_counts(seed, samples=samples)
    inputs = [*input_files(fit), data]
    if out is not None:
        check_file(out, force=force, inputs=inputs)
    model, data, notes = read_inputs(fit, data)
    show_notes(notes)
    study = read_study(data, model, design=True)
    everywhere = np.ones(len(study.records), bool)
    simulator = Simulator(model, study, everywhere, engine=engine)
    etas, covariances = _posterior(simulator, data, engine)

    names = simulator.job.etas.names
    marked = [MARK] if extrapolate and model.networks else []
    layout = Layout(model, study, ("PRED", "IPRED", *BOUNDS, *names, *marked))
    guarded = Simulator(
        model,
        study,
        everywhere,
        engine=engine,
        extras=list(layout.variables.values()),
        guards=guards(model, study),
        marker=range_check(model, study, engine, extrapolate),
    )
    subjects, parameters = np.arange(len(study.ids)), parameter_vector(model)
    individual = guarded.solve(subjects, parameters, etas)
    typical = guarded.solve(subjects, parameters, np.zeros_like(etas))
    added: dict[str, np.ndarray] = {"PRED": typical.ipred, "IPRED": individual.ipred}
    bounds = _intervals(simulator, etas, covariances, level, samples, seed)
    added |= zip(BOUNDS, bounds, strict=True)
    added |= zip(names, etas.repeat(np.diff(study.starts), axis=0).T, strict=True)
    added |= dict.fromkeys(marked, (typical.marks | individual.marks).astype(int))
    forecast = layout.frame(individual.rows, added, individual.extras)
    if out is not None:
        with new_file(out, force=force, inputs=inputs) as draft:
            write_csv(forecast, draft)
    return forecast


def _posterior(simulator: Simulator, data: Any, engine: str) -> tuple[Floats, Floats]:
    """Each subject's mode and covariance. A subject without samples keeps the population's."""
    model, study = simulator.job.model, simulator.study
    factor = simulator.job.etas.factor(model)
    measured = study.observed & ~np.isnan(study.dv)
    _report(model, study, measured)
    if not measured.any() or not len(factor):
        count = len(study.ids)
        return np.zeros((count, len(factor))), np.tile(factor @ factor.T, (count, 1, 1))
    estimates = conditional_estimates(model, read_study(data, model), engine=engine)
    return estimates.etas, estimates.covariances


def _report(model: Model, study: Study, measured: np.ndarray) -> None:
    for note in study.notes:
        log.warning(note)
    unsampled = study.ids[~np.logical_or.reduceat(measured, study.starts[:-1])]
    if not model.etas:
        log.warning(f"{model.source} has no etas, so a patient's samples change nothing")
    elif len(unsampled):
        listed = ", ".join(unsampled[:5]) + ", ..." * (len(unsampled) > 5)
        log.warning(f"{study.source}: ID {listed}: no DV, so the forecast is the population's")


def _intervals(
    simulator: Simulator, etas: Floats, covariances: Floats, level: float, samples: int, seed: int
) -> Floats:
    """`BOUNDS` by rows. Each subject meets the same draws, so none depends on the others."""
    model, starts = simulator.job.model, simulator.study.starts
    parameters, factor, random = parameter_vector(model), error_factor(model), streams(seed)
    normal = _mirrored(random.etas, samples, etas.shape[1])
    errors = _mirrored(random.errors, samples, len(factor)) @ factor.T
    bounds = np.empty((len(BOUNDS), starts[-1]))
    for subject, (first, end) in enumerate(pairwise(starts)):
        log.info(f"Forecasting: {subject / len(etas):.0%}", extra={"progress": True})
        drawn = etas[subject] + normal @ cholesky(covariances[subject]).T
        tasks = np.full(len(drawn), subject)
        batch = simulator.solve(tasks, parameters, drawn, errors.repeat(end - first, axis=0))
        values = np.stack([batch.ipred, batch.dv]).reshape(2, len(drawn), -1)
        quantiles = np.quantile(values, [(1 - level) / 2, (1 + level) / 2], axis=1)
        bounds[:, first:end] = quantiles.swapaxes(0, 1).reshape(len(BOUNDS), -1)
    return bounds


def _mirrored(stream: np.random.Generator, count: int, size: int) -> Floats:
    """Standard normal rows, each with its negative, so that their mean is exactly 0."""
    half = stream.standard_normal((size, (count + 1) // 2)).T
    return np.concatenate([half, -half])
