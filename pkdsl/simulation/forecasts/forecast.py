"""Every row of patients' data, with its individual prediction and intervals."""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from pkdsl.data import read_study
from pkdsl.data.outcomes import lacks_previous
from pkdsl.engines.contract import Floats
from pkdsl.model.ir import Model
from pkdsl.model.parameters import parameter_vector
from pkdsl.output.messages import show_notes, show_progress
from pkdsl.simulation.columns import Layout
from pkdsl.simulation.extrapolation import MARK, range_check
from pkdsl.simulation.forecasts.classes import ClassPosteriors
from pkdsl.simulation.forecasts.patients import Posteriors
from pkdsl.simulation.guards import guards
from pkdsl.simulation.impossible_covariates import check_covariates
from pkdsl.simulation.random_effects import correlated, error_factor, quasi_random_normals, streams
from pkdsl.simulation.simulator import Simulator

BOUNDS = ("IPRED_LOW", "IPRED_HIGH", "DV_LOW", "DV_HIGH")

BEYOND_ONE_STEP = (
    "a row whose PREVIOUS value is not known gets no prediction; pkdsl simulate draws whole chains"
)


def forecast(
    model: Model,
    data: Any,
    *,
    level: float,
    samples: int,
    seed: int,
    extrapolate: bool,
    engine: str,
) -> pd.DataFrame:
    study = read_study(data, model, design=True)
    show_notes(study.notes)
    check_covariates(model, study)
    everywhere = np.ones(len(study.records), bool)
    simulator = Simulator(model, study, everywhere, engine=engine)
    with np.errstate(all="ignore"):
        posteriors = (ClassPosteriors if model.mixture else Posteriors)(simulator, data, engine)
    etas = posteriors.etas
    classes = posteriors.columns() if isinstance(posteriors, ClassPosteriors) else {}

    names = simulator.job.etas.names
    marked = [MARK] if extrapolate and model.networks else []
    layout = Layout(model, study, ("PRED", "IPRED", *BOUNDS, *names, *classes, *marked))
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
    zeros = etas.copy()
    zeros[:, : len(names)] = 0
    individual = guarded.solve(subjects, parameters, etas)
    typical = guarded.solve(subjects, parameters, zeros)
    added: dict[str, np.ndarray] = {"PRED": typical.ipred, "IPRED": individual.ipred}
    bounds = _intervals(simulator, posteriors, level, samples, seed)
    added |= zip(BOUNDS, bounds, strict=True)
    if model.reads_previous and (unknown := lacks_previous(model, study)).any():
        added = {name: np.where(unknown, np.nan, values) for name, values in added.items()}
        place = study.place(int(unknown.argmax()))
        show_notes([f"{place}: {BEYOND_ONE_STEP}"])
    added |= zip(names, etas.repeat(np.diff(study.starts), axis=0).T[: len(names)], strict=True)
    added |= classes
    added |= dict.fromkeys(marked, (typical.marks | individual.marks).astype(int))
    return layout.frame(individual.rows, added, individual.extras)


def _intervals(
    simulator: Simulator,
    posteriors: Posteriors | ClassPosteriors,
    level: float,
    samples: int,
    seed: int,
) -> Floats:
    """`BOUNDS` by rows. All subjects get the same random numbers, so none affects another."""
    model, starts = simulator.job.model, simulator.study.starts
    parameters, factor = parameter_vector(model), error_factor(model)
    random = streams(seed).errors
    normals = quasi_random_normals(samples, random.random(len(factor)))
    errors = correlated(random.permutation(normals), factor)
    bounds = np.empty((len(BOUNDS), starts[-1]))
    for subject, (first, end) in enumerate(pairwise(starts)):
        show_progress("Patients", subject, len(starts) - 1)
        drawn, tasks = posteriors.draws(subject, samples, seed), np.full(samples, subject)
        batch = simulator.solve(tasks, parameters, drawn, errors.repeat(end - first, axis=0))
        values = np.stack([batch.ipred, batch.dv]).reshape(2, samples, -1)
        quantiles = np.quantile(values, [(1 - level) / 2, (1 + level) / 2], axis=1)
        bounds[:, first:end] = quantiles.swapaxes(0, 1).reshape(len(BOUNDS), -1)
    return bounds
