"""Who takes the regimens of `dose`: a population, or one patient given that patient's samples."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pkdsl.data import Study, read_study
from pkdsl.data.endpoints import endpoint_columns
from pkdsl.data.reading.sources import FileColumns
from pkdsl.data.records.dataset import STANDARD
from pkdsl.data.records.usage import usage_of
from pkdsl.data.shares import Shares
from pkdsl.data.study import joined
from pkdsl.data.timeline import given_times, periods
from pkdsl.engines.classes import with_classes
from pkdsl.engines.contract import Floats, Integers
from pkdsl.engines.tables import EtaLayout
from pkdsl.errors import UsageError
from pkdsl.model.ir import Model
from pkdsl.model.parameters import with_parameters
from pkdsl.output.messages import show_notes
from pkdsl.results.diagnostics.censoring import with_censoring
from pkdsl.simulation.exposure.window import Tasks
from pkdsl.simulation.random_effects import quasi_random_normals
from pkdsl.simulation.simulator import Simulator

PORTIONS = 8
"""Each draw of the estimates is tried on one of this many parts of the subjects, in turn."""


class Cohort(NamedTuple):
    """The subjects under the estimates, and then a portion of them under each draw."""

    tasks: Tasks
    """Their `subjects` are their own numbers, which a design turns into those of its study."""
    weights: Floats


def _portions(count: int, vectors: Floats) -> list[Integers]:
    """By vector. A portion keeps the antithetic pairs, and is spread over all the covariates."""
    numbers = np.arange(count)
    parts = max(1, min(PORTIONS, count // 200))
    return [numbers, *(numbers[numbers // 2 % parts == k % parts] for k in range(len(vectors) - 1))]


def _cohort(own: list[Integers], etas: list[Floats], logs: list[Floats], vectors: Floats) -> Cohort:
    draws = np.arange(len(own)).repeat([len(numbers) for numbers in own])
    with np.errstate(invalid="ignore"):
        weights = np.concatenate([np.exp(log - log.max()) for log in logs])
    return Cohort(Tasks(np.concatenate(own), np.vstack(etas), draws, vectors), weights)


def population(
    model: Model, study: Study, subjects: Integers, vectors: Floats, seed: int
) -> Cohort:
    """Subject k has the covariates of the study's `subjects[k]`."""
    from scipy.special import ndtr

    layout, portions, etas = EtaLayout(model, study), _portions(len(subjects), vectors), []
    normals = quasi_random_normals(
        len(subjects), np.random.default_rng(seed).random(layout.size + 1)
    )
    shares = Shares(model, study) if model.mixture else None
    if shares:
        shares.checked(vectors[0])
    for vector, own in zip(vectors, portions, strict=True):
        classes = None
        if shares:
            bounds = np.cumsum(shares.at(vector)[0].clip(min=0), axis=1)[subjects[own]]
            classes = np.sum(ndtr(normals[own, -1:]) * bounds[:, -1:] > bounds, axis=1)
        factor = layout.factor(with_parameters(model, vector))
        etas.append(with_classes(normals[own, :-1] @ factor.T, classes))
    return _cohort(portions, etas, [np.zeros(len(own)) for own in portions], vectors)


class Patient:
    """A new regimen has the patient's latest covariates, and is a new occasion."""

    def __init__(self, model: Model, data: Any) -> None:
        self.model, self.data = model, data
        self.study = study = read_study(data, model, design=True)
        show_notes(study.notes)
        if len(study.ids) > 1:
            raise UsageError(
                f"{study.source} has {len(study.ids)} subjects, and a PATIENT is one\n"
                f"help: for a population with their covariates, give --covariates {study.source}"
            )
        records = study.records[periods(study)[-1]]
        self.doses = study.records[study.records["amount"] > 0]
        self.last_dose = float(given_times(records).max(initial=-np.inf))
        self.last_row = float(records["time"][-1])
        is_numbered = np.isin(model.occasion_columns, [*usage_of(model).as_values])
        self.occasions = np.where(is_numbered, study.occasions[-1], study.occasions.max(axis=0) + 1)

    def covariates(self, given: dict[str, Any]) -> FileColumns:
        """One row, with the last value of each column. What is `given` will replace its value."""
        study = with_censoring(self.model, self.study)
        chosen = {*STANDARD, *given, *self.model.occasion_columns}
        for name in (name for name in endpoint_columns(self.model, study) if name not in chosen):
            raise UsageError(
                f"{study.source}: $ERROR reads {name}, which changes from one sample to another;"
                f" give --set {name}=VALUE"
            )
        of_rows = {header for name, header in study.headers.items() if name in STANDARD}
        latest = {
            header: cells[np.append(0, np.flatnonzero(~pd.isna(cells)))[-1:]]
            for header, cells in study.columns.items()
            if header not in of_rows and header != study.date_header
        }
        identity = {study.headers.get("ID", "ID"): study.ids}
        return FileColumns(identity | latest, study.source, study.lines[-1:])

    def latest_numbers(self) -> dict[str, float]:
        """Of the covariates that the model reads."""
        read = usage_of(self.model).as_values - {*STANDARD, *self.model.occasion_columns}
        latest = zip(self.model.columns, self.study.values[-1].tolist(), strict=True)
        return {c.name: v for c, v in latest if c.name in read and not c.levels and not np.isnan(v)}

    def next_dose(self, every: float, given: float | None) -> float:
        """By default, one new interval after the last dose, but not before the last row."""
        if given is None:
            return max(self.last_dose + every, self.last_row)
        if not (self.last_row <= given < np.inf and given > self.last_dose):
            latest = max(self.last_dose, self.last_row)
            raise UsageError(
                f"--start {given:g}: the patient's own rows and doses reach {latest:g}"
            )
        return given

    def anew(self, course: Study) -> Study:
        """A regimen's study, on the patient's new occasion."""
        return replace(course, occasions=course.occasions + self.occasions)

    def continued(self, course: Study, start: float) -> Study:
        """Each of a regimen's subjects, with the patient's rows and then its own from `start`."""
        whole, count = joined([self.study, self.anew(course)]), len(self.study.records)
        whole.observed[:count] = False
        whole.records["time"][count:] += start
        for k, column in enumerate(self.model.columns):
            whole.values[count:, k] += start * (column.name == "TIME")
        parts = [
            np.r_[:count, a:b] for a, b in zip(whole.starts[1:-1], whole.starts[2:], strict=True)
        ]
        starts = np.append(0, np.cumsum([len(part) for part in parts]))
        ids = self.study.ids.repeat(len(parts))
        return replace(whole.with_rows(np.concatenate(parts)), starts=starts, ids=ids)

    def cohort(self, course: Study, count: int, vectors: Floats, seed: int) -> Cohort:
        """Draws of the patient's posterior. The new occasion's etas are the population's."""
        from pkdsl.simulation.forecasts.classes import ClassPosteriors
        from pkdsl.simulation.forecasts.patients import Posteriors

        model, layout = self.model, EtaLayout(self.model, self.anew(course))
        simulator = Simulator(model, self.study, np.ones(len(self.study.records), bool))
        known = [layout.names.index(name) for name in simulator.job.etas.names]
        random = np.random.default_rng([seed, 1])
        normals = random.permutation(quasi_random_normals(count, random.random(layout.size)))
        portions, etas, logs = _portions(count, vectors), [], []
        with np.errstate(all="ignore"):
            kind = ClassPosteriors if model.mixture else Posteriors
            posteriors = kind(simulator, self.data, "native")
            drawn = posteriors.draws(0, count, seed)
            for k, (vector, own) in enumerate(zip(vectors, portions, strict=True)):
                other = with_parameters(model, vector)
                moved, log = (
                    posteriors.under(other, 0, drawn[own]) if k else (drawn, np.zeros(count))
                )
                whole = normals[own] @ layout.factor(other).T
                whole[:, known] = moved[:, : len(known)]
                etas.append(np.hstack([whole, moved[:, len(known) :]]))
                logs.append(log)
        return _cohort(portions, etas, logs, vectors)
