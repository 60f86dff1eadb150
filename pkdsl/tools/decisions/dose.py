"""`pkdsl dose`: each regimen's chance of meeting a target, in the same simulated subjects."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count, product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sympy import Expr

from pkdsl.data import Study
from pkdsl.data.reading.sources import FileColumns
from pkdsl.engines.contract import Floats, Integers
from pkdsl.engines.failures import CAUSES, NO_STEADY_STATE
from pkdsl.engines.threads import on_threads
from pkdsl.errors import ModelError, UsageError
from pkdsl.inputs.arguments import ModelLike, input_files, read_inputs
from pkdsl.language.questions import Questions
from pkdsl.likelihood.options import checked_count, checked_seed, thread_count
from pkdsl.output.files import PathLike
from pkdsl.output.messages import each_message_once, show_progress
from pkdsl.simulation.exposure.window import Window
from pkdsl.simulation.impossible_covariates import check_covariates
from pkdsl.simulation.regimens.amounts import Amount, read_amounts
from pkdsl.simulation.regimens.lists import listed_arms
from pkdsl.simulation.regimens.shorthand import Regimen, sample_times
from pkdsl.tools.decisions.basis import Basis, extrapolates, meanings, outputs
from pkdsl.tools.decisions.chances import Outcome, Trials
from pkdsl.tools.decisions.choice import NEARLY, advice, best_regimen, dose_table
from pkdsl.tools.decisions.regimens import in_units, measured_stretch, route_text, with_usual_route
from pkdsl.tools.decisions.subjects import Cohort, Patient, population
from pkdsl.tools.decisions.units import with_measure_units

log = logging.getLogger("pkdsl")

MOST_REGIMENS, MOST_SUBJECTS, MOST_DRAWS = 1000, 200_000, 10_000
NEXT_TROUGH = {"next_trough": 0.5, "next_trough_lower": 0.05, "next_trough_upper": 0.95}


class _Course(NamedTuple):
    """All the doses at one interval."""

    study: Study
    subjects: Integers
    """By dose, each simulated subject's place in the study."""
    start: float
    """Of the stretch that is measured."""
    amounts: Floats
    """Each dose's mean amount."""


def run_dose(
    fit: ModelLike,
    patient: Any,
    target: str,
    regimen: Regimen,
    every: Any,
    settings: Mapping[str, Any],
    *,
    start: float | None,
    samples: int,
    seed: int,
    extrapolate: bool,
    out: PathLike | None,
    plot: PathLike | None,
    threads: int | None,
    force: bool,
) -> pd.DataFrame:
    checked_seed(seed)
    checked_count("--subjects", regimen.subjects, 1, MOST_SUBJECTS)
    checked_count("--samples", samples, 0, MOST_DRAWS)
    if patient is not None and regimen.covariates is not None:
        raise UsageError("--covariates describes a population, but there is a PATIENT too")
    if patient is None and start is not None:
        raise UsageError("--start is the time of a patient's next dose: give a PATIENT")
    amounts, intervals = _grid(regimen.dose, every)
    inputs = [*input_files(fit), patient, regimen.covariates]
    with outputs(out, plot, force, inputs) as write, each_message_once():
        basis = Basis(fit)
        questions = Questions(basis.model)
        condition = questions.condition(str(target), "--target")
        if not questions.measures and not questions.constants:
            raise UsageError(f'--target "{target}" reads nothing; write it like "Trough > 10"')
        regimen = replace(regimen, dose=amounts)
        basis.ask(questions, regimen, settings)
        basis.refuse_outdated(basis.covariates, has_regimen=True)
        person = None if patient is None else Patient(basis.model, _table(fit, basis, patient))
        regimen, who = _with_subjects(regimen, basis, person, fit)
        if regimen.duration and regimen.duration > min(intervals) > 0:
            log.warning(
                f"an infusion lasts {in_units(regimen.duration, basis.model, 'TIME')}, so those"
                f" every {in_units(min(intervals), basis.model, 'TIME')} overlap"
            )
        search = _Search(basis, questions, condition, regimen, person, start)
        vectors, source = basis.draws(samples, seed, solved=True)
        table, base = search.run(intervals, vectors, seed, extrapolate, thread_count(threads))

        model = with_measure_units(basis.model, questions, basis.covariates, bool(base))
        best = best_regimen(table)
        when = (
            "at steady state" if regimen.ss or not regimen.doses else f"after dose {regimen.doses}"
        )
        heading = f"The chance of {' '.join(target.split())} {when}"
        notes = [f"For {who}, with doses {route_text(regimen, model)}.", source]
        notes += meanings(questions, "one dosing interval", base)
        lines = [heading, *notes, "", *dose_table(table, model), "", *advice(table, best, model)]
        table = table.drop(columns="amount")
        table.attrs = {"best": best, "text": "\n".join(lines)}

        def figure() -> Any:
            from pkdsl.plots.decisions import chances_figure

            return chances_figure(table, best, heading, model)

        write(table, figure)
    return table


def _grid(dose: Any, every: Any) -> tuple[list[Amount], list[float]]:
    """The distinct doses and intervals."""
    doses = list[Any]()
    for part in listed_arms(dose, "--dose"):
        is_range = isinstance(part, str) and ":" in part
        doses += sample_times([part], "--dose").tolist() if is_range else [part]
    intervals = sample_times(every, "--every").tolist()
    if not 0 < len(doses) * len(intervals) <= MOST_REGIMENS:
        raise UsageError(
            f"--dose and --every give {len(doses) * len(intervals):,} regimens, and there must be"
            f" from 1 to {MOST_REGIMENS:,}"
        )
    return list({amount.name: amount for amount in read_amounts(doses)}.values()), intervals


def _table(fit: ModelLike, basis: Basis, data: Any) -> Any:
    """A control stream has its own way of reading a table."""
    return data if basis.fit else read_inputs(fit, data).data


def _with_subjects(
    regimen: Regimen, basis: Basis, patient: Patient | None, fit: ModelLike
) -> tuple[Regimen, str]:
    """The regimen with its subjects' covariates and usual route, and who they are in words."""
    study, covariates = basis.study, regimen.covariates
    doses, whose = (
        study.records[study.records["amount"] > 0] if study else np.zeros(0),
        "the study's",
    )
    who = f"{regimen.subjects:,} simulated subjects"
    if patient:
        covariates, who = patient.covariates(basis.covariates), f"patient {patient.study.ids[0]}"
        for name, value in patient.latest_numbers().items():
            if name not in basis.covariates:
                basis.check_covariate(name, value, "the patient's")
        if len(patient.doses):
            doses, whose = patient.doses[-1:], "the patient's"
    elif covariates is not None:
        name = "the table" if isinstance(covariates, pd.DataFrame | Mapping) else covariates
        covariates, who = _table(fit, basis, covariates), f"{who} like those of {name}"
    elif study:
        columns = {h: cells for h, cells in study.columns.items() if h != study.date_header}
        covariates, who = FileColumns(columns, study.source, study.lines), f"{who} like the study's"
    if regimen.covariates is None:  # these rows have passed $IGNORE already
        basis.model = replace(basis.model, ignore=())
    given = (
        f"{n} {v:g}" if isinstance(v, float) else f"{n} {v}" for n, v in basis.covariates.items()
    )
    who += f" at {', '.join(given)}" * bool(basis.covariates)
    regimen = replace(regimen, covariates=covariates)
    return with_usual_route(regimen, basis.model, doses, whose), who


class _Search(NamedTuple):
    basis: Basis
    questions: Questions
    target: Expr
    regimen: Regimen
    patient: Patient | None
    start: float | None
    """Of the patient's new regimen."""

    def run(
        self, intervals: list[float], vectors: Floats, seed: int, extrapolate: bool, threads: int
    ) -> tuple[pd.DataFrame, str]:
        """A row for each regimen, and the base of IPRED if that is a logarithm."""
        model, doses = self.basis.model, range(len(self.regimen.dose))
        courses = [self._course(replace(self.regimen, every=every)) for every in intervals]
        study, subjects = courses[0].study, courses[0].subjects[0]
        if self.patient:
            cohort = self.patient.cohort(study, len(subjects), vectors, seed)
        else:
            cohort = population(model, study, subjects, vectors, seed)
        trials = [
            Trials(self._window(course, every), course.subjects, cohort, self.target)
            for course, every in zip(courses, intervals, strict=True)
        ]
        grid = list(product(range(len(intervals)), doses))
        flat = _each("Regimens", lambda k, dose: trials[k].at_estimates(dose), grid, threads)
        rows = [
            self._row(trials[k], dose, outcome, extrapolate) | {"amount": courses[k].amounts[dose]}
            for (k, dose), outcome in zip(grid, flat, strict=True)
        ]
        self._report_unknown(flat, rows, max(trial.window.failure for trial in trials))
        outcomes = [flat[k : k + len(doses)] for k in range(0, len(flat), len(doses))]
        drawn = range(len(trials) * (len(vectors) > 1))
        jobs = [(k, g) for k in drawn for g in trials[k].groups(outcomes[k], courses[k].amounts)]
        found = _each("Intervals", lambda k, g: trials[k].intervals(g, outcomes[k]), jobs, threads)
        for (k, _), by_dose in zip(jobs, found, strict=True):
            for dose, (lower, upper) in by_dose.items():
                rows[k * len(doses) + dose] |= {"lower": lower, "upper": upper}
        for k, every in enumerate(intervals if self.patient else ()):
            for dose, cells in enumerate(self._next_troughs(every, cohort)):
                rows[k * len(doses) + dose] |= cells
        table = pd.DataFrame(rows)
        if (unsolved := table.pop("unsolved")).any():
            table["unsolved"] = unsolved
        return table, trials[0].window.scale.base

    def _course(self, regimen: Regimen) -> _Course:
        regimen, start = measured_stretch(regimen)
        if not self.basis.model.compartments:
            raise UsageError(f"{self.basis.model.source} has no compartment to dose")
        design = self.basis.design(regimen, self.basis.covariates)
        study, subjects = design.study, design.subjects.reshape(len(regimen.dose), -1)
        check_covariates(self.basis.model, study)
        return _Course(
            study, subjects, start, study.records["amount"][study.starts[subjects]].mean(1)
        )

    def _window(self, course: _Course, every: float, continues: bool = False) -> Window:
        study, start = course.study, course.start
        if self.patient and (continues or not study.records["steady"].any()):
            first = self.patient.next_dose(every, self.start)
            study, start = self.patient.continued(study, first), start + first
        elif self.patient:
            study = self.patient.anew(study)
        return Window(self.questions, self.basis.model, study, start, every)

    def _row(
        self, trials: Trials, dose: int, outcome: Outcome, extrapolate: bool
    ) -> dict[str, Any]:
        amount, window = self.regimen.dose[dose], trials.window
        are_numbers = all(each.number is not None for each in self.regimen.dose)
        row = {"dose": amount.number if are_numbers else amount.name, "every": window.every}
        row |= {"probability": outcome.meets.mean(), "lower": np.nan, "upper": np.nan}
        for value, label in self.questions.labels.items():
            row[f"median {label}"] = _percentile(outcome.values[value], 0.5)
        if self.basis.model.networks:
            tasks = trials.cohort.tasks.some(np.flatnonzero(~outcome.is_unknown))
            tasks = tasks._replace(subjects=trials.subjects[dose, tasks.subjects])
            name = f"{amount.name} every {in_units(row['every'], self.basis.model, 'TIME')}"
            marks = extrapolates(window, tasks, extrapolate, name)
            row |= {"extrapolated": marks.sum() / trials.count} if extrapolate else {}
        return row | {"unsolved": outcome.is_unknown.mean()}

    def _report_unknown(self, outcomes: list[Outcome], rows: list[dict], failure: int) -> None:
        cause = CAUSES.get(failure, "the target is not a number for them")
        if all(outcome.is_unknown.all() for outcome in outcomes):
            remedy = "\nhelp: try lower doses, or --doses N" * (failure == NO_STEADY_STATE)
            raise ModelError(
                f"{self.basis.model.source}: no subject can be solved: {cause}{remedy}"
            )
        if (worst := max(rows, key=lambda row: row["unsolved"]))["unsolved"]:
            log.warning(
                f"up to {100 * worst['unsolved']:.3g}% of the subjects cannot be solved, and count"
                f" as missing the target: {cause}"
                + f". Where over {NEARLY:.0%} are, the medians are left out"
                * bool(worst["unsolved"] > NEARLY)
            )

    def _next_troughs(self, every: float, cohort: Cohort) -> Iterator[dict[str, float]]:
        """For each dose, IPRED just before the second dose of the new regimen."""
        course = self._course(replace(self.regimen, every=every, doses=1, ss=None, times=None))
        window = self._window(course, every, continues=True)
        tasks = cohort.tasks.some(slice(course.subjects.shape[1]))
        for subjects in course.subjects:
            troughs = window.at_end(tasks._replace(subjects=subjects))
            spread = {name: _percentile(troughs, share) for name, share in NEXT_TROUGH.items()}
            yield {"next_dose_time": window.start, **spread}


def _each(label: str, work: Callable[..., Any], jobs: Sequence[tuple], threads: int) -> list[Any]:
    done = count(1)

    def with_progress(job: tuple) -> Any:
        with np.errstate(all="ignore"):
            result = work(*job)
        show_progress(label, next(done), len(jobs))
        return result

    return on_threads(with_progress, jobs, threads)


def _percentile(values: Floats, share: float) -> float:
    """Subjects that cannot be solved are the extreme ones, so without many it would be biased."""
    return float(np.nanquantile(values, share)) if np.isnan(values).mean() <= NEARLY else np.nan
