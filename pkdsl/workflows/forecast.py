"""`pkdsl.predict`: forecasts for patients from their own samples."""

import logging
import re
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from pkdsl.data import Study, read_study, write_csv
from pkdsl.engines.contract import Floats
from pkdsl.errors import DataError, UsageError
from pkdsl.estimation import Options, conditional_estimates
from pkdsl.estimation.density import JointDensity
from pkdsl.estimation.modes import BETTER_BY
from pkdsl.estimation.posterior import Mode, draw_posterior, even_normals, find_modes
from pkdsl.estimation.rows import MEASURED
from pkdsl.model.ir import Model
from pkdsl.model.parameters import parameter_vector
from pkdsl.results.draws import Simulator, error_factor, streams
from pkdsl.results.output import PathLike, check_file, new_file
from pkdsl.workflows.columns import Layout
from pkdsl.workflows.extrapolation import MARK, range_check
from pkdsl.workflows.guards import guards
from pkdsl.workflows.inputs import ModelLike, input_files, read_inputs, show_notes
from pkdsl.workflows.outliers import Outliers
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
    the etas' posterior. A sample that the model cannot explain is named in a warning.
    """
    if not 0 < level < 1:
        raise UsageError(f"--level is a share between 0 and 1, such as 0.9, not {level:g}")
    check_counts(seed, samples=samples)
    inputs = [*input_files(fit), data]
    if out is not None:
        check_file(out, force=force, inputs=inputs)
    model, data, notes = read_inputs(fit, data)
    study = read_study(data, model, design=True)
    show_notes(notes, study.notes)
    everywhere = np.ones(len(study.records), bool)
    simulator = Simulator(model, study, everywhere, engine=engine)
    with np.errstate(all="ignore"):
        posteriors = _Posteriors(simulator, data, engine)
    etas = posteriors.etas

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
    bounds = _intervals(simulator, posteriors, level, samples, seed)
    added |= zip(BOUNDS, bounds, strict=True)
    added |= zip(names, etas.repeat(np.diff(study.starts), axis=0).T, strict=True)
    added |= dict.fromkeys(marked, (typical.marks | individual.marks).astype(int))
    forecast = layout.frame(individual.rows, added, individual.extras)
    if out is not None:
        with new_file(out, force=force, inputs=inputs) as draft:
            write_csv(forecast, draft)
    return forecast


class _Posteriors:
    """Each patient's most probable etas, and draws. Without samples, those of the population."""

    def __init__(self, simulator: Simulator, data: Any, engine: str) -> None:
        model, study = simulator.job.model, simulator.study
        self.factor = simulator.job.etas.factor(model)
        self.etas = np.zeros((len(study.ids), len(self.factor)))
        self.modes: dict[int, list[Mode]] = {}
        measured = study.observed & ~np.isnan(study.dv)
        sampled = np.logical_or.reduceat(measured, study.starts[:-1])
        _report(model, study, sampled)
        has_errors = model.errors and not model.settings.loss
        if not sampled.any() or not (len(self.factor) or has_errors):
            return
        fitted, options = read_study(data, model), Options(engine=engine)
        show_notes(note for note in fitted.notes if _is_news(note, study))
        self.density = JointDensity(model, fitted, options)
        if len(self.factor):
            if (self.density.rows["kind"] != MEASURED).any():
                model = _by_laplace(model)
            self.etas = conditional_estimates(model, fitted, engine=engine).etas
        outliers = Outliers(self.density, options)
        for subject in np.flatnonzero(sampled).tolist():
            if warning := outliers.warning(subject, self._best_mode(subject)):
                log.warning(warning)

    def _best_mode(self, subject: int) -> Floats:
        """It replaces the etas that a fit would take, if those are at a lesser one."""
        if not len(self.factor):
            return np.zeros(0)
        start = np.linalg.lstsq(self.factor, self.etas[subject])[0]
        modes = self.modes[subject] = find_modes(self.density, subject, start)
        if not modes:
            job = self.density.engine.job
            place = job.study.place(job.study.starts[subject])
            raise DataError(f"{place}: no etas give this patient's samples a likelihood")
        best = min(modes, key=lambda mode: mode.value)
        if best.value < modes[0].value - BETTER_BY:
            self.etas[subject] = self.factor @ best.z
        return best.z

    def draws(self, subject: int, count: int, seed: int) -> Floats:
        if subject in self.modes:
            z = draw_posterior(self.density, subject, self.modes[subject], count, seed)
        else:
            z = even_normals(count, np.random.default_rng(seed).random(len(self.factor)))
        return z @ self.factor.T


def _is_news(note: str, design: Study) -> bool:
    """Of the notes that a fit would give, those on rows without a DV do not concern a forecast."""
    return note not in design.notes and not re.search("without a value|has no observation", note)


def _by_laplace(model: Model) -> Model:
    """A patient may have a censored sample although the model was fitted by FOCE."""
    interaction = model.settings.interaction and model.settings.method != "FOCE"
    return replace(
        model, settings=replace(model.settings, method="LAPLACE", interaction=interaction)
    )


def _report(model: Model, study: Study, sampled: np.ndarray) -> None:
    unsampled = study.ids[~sampled]
    if not model.etas:
        log.warning(f"{model.source} has no etas, so a patient's samples change nothing")
    elif len(unsampled):
        listed = ", ".join(unsampled[:5]) + ", ..." * (len(unsampled) > 5)
        log.warning(f"{study.source}: ID {listed}: no DV, so the forecast is the population's")


def _intervals(
    simulator: Simulator, posteriors: _Posteriors, level: float, samples: int, seed: int
) -> Floats:
    """`BOUNDS` by rows. Every subject meets the same random numbers, so none affects another."""
    model, starts = simulator.job.model, simulator.study.starts
    parameters, factor = parameter_vector(model), error_factor(model)
    random = streams(seed).errors
    errors = random.permutation(even_normals(samples, random.random(len(factor)))) @ factor.T
    bounds = np.empty((len(BOUNDS), starts[-1]))
    for subject, (first, end) in enumerate(pairwise(starts)):
        log.info(f"Forecasting: {subject / (len(starts) - 1):.0%}", extra={"progress": True})
        drawn, tasks = posteriors.draws(subject, samples, seed), np.full(samples, subject)
        batch = simulator.solve(tasks, parameters, drawn, errors.repeat(end - first, axis=0))
        values = np.stack([batch.ipred, batch.dv]).reshape(2, samples, -1)
        quantiles = np.quantile(values, [(1 - level) / 2, (1 + level) / 2], axis=1)
        bounds[:, first:end] = quantiles.swapaxes(0, 1).reshape(len(BOUNDS), -1)
    return bounds
