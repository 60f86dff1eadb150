"""Each patient's etas, given the patient's own samples."""

import logging
from contextlib import suppress
from copy import copy
from typing import Any

import numpy as np

from pkdsl.data import Study, read_study
from pkdsl.data.reading.sources import FileColumns, read_table
from pkdsl.data.records.dataset import Dataset, wanted_by
from pkdsl.data.records.notes import note_unmatched_text
from pkdsl.data.records.usage import usage_of
from pkdsl.engines.contract import Floats
from pkdsl.errors import DataError
from pkdsl.likelihood.initial_values import conditional_modes
from pkdsl.likelihood.joint import JointDensity
from pkdsl.likelihood.modes.search import BETTER_BY
from pkdsl.likelihood.options import Options
from pkdsl.model.ir import Model
from pkdsl.model.parameters import parameter_vector
from pkdsl.output.messages import show_notes
from pkdsl.simulation.forecasts.outliers import Outliers
from pkdsl.simulation.forecasts.posterior import Mode, carried_over, draw_posterior, find_modes
from pkdsl.simulation.random_effects import correlated, quasi_random_normals
from pkdsl.simulation.simulator import Simulator

log = logging.getLogger("pkdsl")


class Posteriors:
    """Each patient's most probable etas, and draws. Without samples, those of the population."""

    def __init__(
        self,
        simulator: Simulator,
        data: Any,
        engine: str,
        wanted: np.ndarray | bool = True,
        judged: np.ndarray | bool = True,
        is_quiet: bool = False,
    ) -> None:
        """For one class of a mixture, only the `wanted` patients may be in it, only the `judged`
        ones can be its outliers, and another class may have said what there is to say of the data.
        """
        model, study = simulator.job.model, simulator.study
        self.layout = simulator.job.etas
        self.factor = self.layout.factor(model)
        self.etas = np.zeros((len(study.ids), len(self.factor)))
        self.modes: dict[int, list[Mode]] = {}
        measured = study.observed & ~np.isnan(study.dv)
        sampled = np.logical_or.reduceat(measured, study.starts[:-1])
        if not is_quiet:
            _report(model, study, sampled)
        has_errors = model.errors and not model.settings.loss
        if not sampled.any() or not (len(self.factor) or has_errors):
            return
        fitted, options = read_study(data, model), Options(engine=engine)
        if not is_quiet:
            _note_absent_text(model, study)
        self.density = JointDensity(model, fitted, options)
        self._has_fitted_etas = False
        if len(self.factor):
            # A fit's search gives up where the typical patient has no likelihood, as when the lag
            # passes a sample, and FOCE refuses a censored sample. `find_modes` does neither.
            with suppress(DataError):
                self.etas = conditional_modes(model, fitted, engine)
                self._has_fitted_etas = True
        outliers = Outliers(self.density, options)
        for subject in np.flatnonzero(sampled & wanted).tolist():
            mode = self._best_mode(subject)
            if (sampled & judged)[subject] and (warning := outliers.warning(subject, mode)):
                log.warning(warning)

    def _best_mode(self, subject: int) -> Floats:
        """The highest mode. It replaces the etas of a fit's search, if that found a lower one."""
        if not len(self.factor):
            return np.zeros(0)
        start = np.linalg.lstsq(self.factor, self.etas[subject])[0]
        modes = self.modes[subject] = find_modes(self.density, subject, start)
        if not modes:
            job = self.density.engine.job
            terms = self.density.by_row(np.array([subject]), start[None])[2]
            row = np.flatnonzero(job.wanted)[job.starts[subject] + np.isfinite(terms).argmin()]
            raise DataError(
                f"{job.study.place(row)}: no etas give this sample a likelihood, as when the"
                " prediction and so its residual variance are 0\n"
                "help: leave the row out (MDV = 1 or $IGNORE), or add an additive error to Y"
            )
        best = min(modes, key=lambda mode: mode.value)
        if not self._has_fitted_etas or best.value < modes[0].value - BETTER_BY:
            self.etas[subject] = self.factor @ best.z
        return best.z

    def draws(self, subject: int, count: int, seed: int) -> Floats:
        if subject in self.modes:
            z = draw_posterior(self.density, subject, self.modes[subject], count, seed)
        else:
            z = quasi_random_normals(count, np.random.default_rng(seed).random(len(self.factor)))
        return correlated(z, self.factor)

    def under(self, model: Model, subject: int, etas: Floats) -> tuple[Floats, Floats]:
        """Draws as they would be under this model's estimates, with their log weights."""
        z, factor = (
            np.linalg.lstsq(self.factor, etas.T)[0].T.astype(float),
            self.layout.factor(model),
        )
        if subject not in self.modes:
            return z @ factor.T, np.zeros(len(z))
        other = copy(self.density)
        other.parameters, other.factor = parameter_vector(model), factor
        best = min(self.modes[subject], key=lambda mode: mode.value)
        z, weights = carried_over(self.density, other, subject, best, z)
        return z @ factor.T, weights


def _note_absent_text(model: Model, study: Study) -> None:
    """Text that the model tests for and no patient has. Reading a design does not warn of it."""
    table = read_table(FileColumns(study.columns, study.source, study.lines), wanted_by(model))
    dataset = Dataset(table, model)
    note_unmatched_text(dataset, usage_of(model).by_code, design=False)
    show_notes(note for note in dataset.notes if note not in study.notes)


def _report(model: Model, study: Study, sampled: np.ndarray) -> None:
    unsampled = study.ids[~sampled]
    if not (model.etas or model.mixture):
        log.warning(f"{model.source} has no etas, so a patient's samples change nothing")
    elif len(unsampled):
        listed = ", ".join(unsampled[:5]) + ", ..." * (len(unsampled) > 5)
        log.warning(f"{study.source}: ID {listed}: no DV, so the forecast is the population's")
