"""`pkdsl.predict`: forecasts for patients from their own samples."""

import logging
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from pkdsl.api.simulate import check_counts
from pkdsl.data import read_study, write_csv
from pkdsl.engines.contract import Floats
from pkdsl.errors import UsageError
from pkdsl.inputs.arguments import ModelLike, input_files, read_inputs, show_notes
from pkdsl.model.parameters import parameter_vector
from pkdsl.output.files import PathLike, check_file, new_file
from pkdsl.simulation.columns import Layout
from pkdsl.simulation.extrapolation import MARK, range_check
from pkdsl.simulation.forecasts.patients import Posteriors
from pkdsl.simulation.forecasts.posterior import even_normals
from pkdsl.simulation.guards import guards
from pkdsl.simulation.simulator import Simulator, error_factor, streams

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
        posteriors = Posteriors(simulator, data, engine)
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


def _intervals(
    simulator: Simulator, posteriors: Posteriors, level: float, samples: int, seed: int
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
