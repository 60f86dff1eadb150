"""`pkdsl derive`: quantities of the typical subject, and how each covariate changes them."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pkdsl.data.shares import commonest_classes
from pkdsl.data.study import joined
from pkdsl.engines.classes import with_classes
from pkdsl.engines.contract import Floats
from pkdsl.engines.failures import CAUSES
from pkdsl.engines.tables import EtaLayout
from pkdsl.errors import ModelError, UsageError
from pkdsl.inputs.arguments import ModelLike, input_files
from pkdsl.language.questions import Questions
from pkdsl.likelihood.options import checked_count, checked_seed
from pkdsl.model.evaluate import evaluate
from pkdsl.model.ir import Model
from pkdsl.model.units import labelled
from pkdsl.output.files import PathLike
from pkdsl.output.messages import each_message_once, only_messages
from pkdsl.output.numbers import plain
from pkdsl.output.tables import table_lines
from pkdsl.results.fit import Fit
from pkdsl.simulation.exposure.window import Tasks, Window
from pkdsl.simulation.impossible_covariates import check_covariates
from pkdsl.simulation.regimens.amounts import read_amounts
from pkdsl.simulation.regimens.shorthand import Regimen
from pkdsl.tools.decisions.basis import ENDS, Basis, extrapolates, meanings, outputs
from pkdsl.tools.decisions.reference import Case, Reference, parameters_with_covariates, shown
from pkdsl.tools.decisions.regimens import in_units, measured_stretch, route_text, with_usual_route
from pkdsl.tools.decisions.units import with_measure_units

log = logging.getLogger("pkdsl")

MOST_DRAWS, REPORT_DRAWS = 100_000, 1000
REGIMEN_OPTIONS = ("dose", "every", "doses", "ss", "cmt", "duration", "times")


class Request(NamedTuple):
    """What to derive, and for whom."""

    quantities: Sequence[str]
    """Without any, the parameters that have covariates."""
    at: Mapping[str, Any] | None
    """The covariates to vary. None takes each over the study's range."""
    regimen: Regimen
    settings: Mapping[str, Any]
    samples: int
    seed: int
    extrapolate: bool


def run_derive(
    fit: ModelLike, request: Request, *, out: PathLike | None, plot: PathLike | None, force: bool
) -> pd.DataFrame:
    checked_seed(request.seed)
    checked_count("--samples", request.samples, 0, MOST_DRAWS)
    with outputs(out, plot, force, input_files(fit)) as write:
        basis = Basis(fit)
        if not request.at:
            request = request._replace(at=None if plot or not request.quantities else {})
        table = derived(basis, request)

        def figure() -> Any:
            from pkdsl.plots.decisions import forest_figure

            return forest_figure(table, basis.model)

        write(table, figure)
    return table


def forest_of(fit: Fit, folder: Path | None) -> Callable[[], Any] | None:
    """What draws the report's forest plot, if the model has covariates."""

    @only_messages(lambda _: False)  # the report says for itself what is wrong with a fit
    def figure() -> Any:
        from pkdsl.plots.decisions import forest_figure

        basis = Basis(fit)
        basis.folder = folder
        table = derived(basis, Request((), None, Regimen(), {}, REPORT_DRAWS, 0, extrapolate=True))
        return forest_figure(table, basis.model)

    return figure if parameters_with_covariates(fit.model) else None


@each_message_once()
@np.errstate(all="ignore")
def derived(basis: Basis, request: Request) -> pd.DataFrame:
    questions = Questions(basis.model)
    for text in request.quantities or parameters_with_covariates(basis.model):
        questions.add_quantity(str(text))
    if not questions.named:
        raise UsageError('say what to derive, as in "THALF = LOG(2)*V/CL"')
    for name in (s.name for s in questions.constants if s.name in basis.model.etas):
        raise UsageError(f"{name} is 0 in the typical subject; its variance is VARIANCE({name})")
    regimen, start = _checked_regimen(request.regimen, questions, basis)
    basis.ask(questions, regimen, request.settings)
    reference = Reference(basis, questions, regimen)
    cases = reference.cases(request.at)
    solved = bool(questions.measures or regimen.every)
    vectors, source = basis.draws(request.samples, request.seed, solved=solved)
    values, base = _values(basis, questions, cases, regimen, start, vectors, request.extrapolate)

    rows = []
    for name, by_draw in values.items():
        ratios = np.where(by_draw[:, :1] * by_draw[0, 0] > 0, by_draw / by_draw[:, :1], np.nan)
        for k, case in enumerate(cases):
            row = {"quantity": name, "covariate": case.covariate, "value": case.value}
            row |= zip(("estimate", "lower", "upper"), _summary(by_draw[:, k], name), strict=True)
            row |= zip(("ratio", "ratio_lower", "ratio_upper"), _summary(ratios[:, k]), strict=True)
            rows.append(row)
    model = basis.model = with_measure_units(basis.model, questions, basis.covariates, bool(base))
    table = pd.DataFrame(rows)
    heading = "The typical subject" + f" with {reference.text}" * bool(reference.text)
    if regimen.dose:
        heading += f", {_regimen_text(regimen, start, model)}"
    span = "one dosing interval" if regimen.every else "that time"
    notes = [heading, source, *meanings(questions, span, base)]
    table.attrs = {"reference": reference.text, "source": source}
    table.attrs["text"] = "\n".join([*notes, "", *_lines(table, model)])
    return table


def _checked_regimen(regimen: Regimen, questions: Questions, basis: Basis) -> tuple[Regimen, float]:
    given = [name for name in REGIMEN_OPTIONS if getattr(regimen, name) is not None]
    if regimen.dose is None:
        if given:
            raise UsageError(f"--{given[0]} needs --dose")
        for measure in questions.measures:
            raise UsageError(f"{measure.kind} needs a regimen, such as --dose 100 --every 12")
        return Regimen(times=[0.0]), 0.0
    if len(amounts := read_amounts(regimen.dose)) != 1:
        raise UsageError("--dose takes one amount here; pkdsl dose compares several")
    regimen = replace(regimen, dose=amounts)
    if not questions.measures and regimen.every is None:  # the model may read DOSE
        return replace(regimen, times=[0.0]), 0.0
    doses = basis.study.records[basis.study.records["amount"] > 0] if basis.study else np.zeros(0)
    regimen = with_usual_route(regimen, basis.model, doses, "the study's")
    if (regimen.every, regimen.times, regimen.ss, regimen.doses or 1) != (None, None, None, 1):
        return measured_stretch(regimen)
    for kind in {m.kind for m in questions.measures} - {"AUC", "Cmax", "Tmax", "TimeAbove"}:
        raise UsageError(f"{kind} needs an end: --every 12 for steady state, or --times 0,24")
    return regimen, 0.0


def _values(
    basis: Basis,
    questions: Questions,
    cases: list[Case],
    regimen: Regimen,
    start: float,
    vectors: Floats,
    extrapolate: bool,
) -> tuple[dict[str, Floats], str]:
    """Each quantity by draw and case, and the base of IPRED if that is a logarithm."""
    model, sampled = basis.model, replace(regimen, times=regimen.times or [1.0])
    studies = [basis.design(sampled, case.covariates).study for case in cases]
    for study in studies if questions.measures else ():
        check_covariates(model, study)
    study = joined(studies)
    subjects = np.arange(len(cases))
    classes = commonest_classes(model, study)
    if classes is not None:  # another covariate's value must not change the class as well
        classes = np.array([classes[0] if case.group is None else case.group for case in cases])
    etas = with_classes(np.zeros((len(cases), EtaLayout(model, study).size)), classes)
    draws = np.arange(len(vectors)).repeat(len(cases))
    tasks = Tasks(np.tile(subjects, len(vectors)), np.tile(etas, (len(vectors), 1)), draws, vectors)
    window = Window(questions, model, study, start, regimen.every)
    if regimen.times is None:
        window = window.until_gone(tasks.some(subjects))
    (answers,) = window.answers(tasks)
    values = {
        name: np.broadcast_to(evaluate(value, answers), len(draws)).reshape(len(vectors), -1)
        for name, value in questions.named.items()
    }
    for name, by_draw in values.items():
        for case in (cases[k] for k in np.flatnonzero(~np.isfinite(by_draw[0]))):
            where = f" at {case.covariate} {shown(case.value)}" * bool(case.covariate)
            cause = CAUSES.get(window.failure, "it is infinite or not a number")
            raise ModelError(f"{name} has no value for the typical subject{where}: {cause}")
    if model.networks:
        extrapolates(window, tasks.some(subjects), extrapolate, "the typical subject")
    return values, window.scale.base


def _summary(by_draw: Floats, name: str = "") -> tuple[float, ...]:
    """The value at the estimates, and the interval of the draws."""
    known = by_draw[1:][~np.isnan(by_draw[1:])]
    if name and (lost := len(by_draw) - 1 - len(known)):
        log.warning(
            f"{name} has no value in {lost:,} of {len(by_draw) - 1:,} draws, which are left out:"
            " its interval is too narrow"
        )
    return by_draw[0], *(np.quantile(known, ENDS) if len(known) else [np.nan] * 2)


def _regimen_text(regimen: Regimen, start: float, model: Model) -> str:
    (amount,) = regimen.dose
    text = (
        f"given {amount.name if amount.number is None else in_units(amount.number, model, 'AMT')}"
    )
    text += f" {route_text(regimen, model)}" if model.compartments else ""
    if regimen.every is None:
        if regimen.times is None:
            return f"{text} once, until the drug is gone"
        return text + f" once, from time {start:g} to {regimen.times[0]:g}" * bool(regimen.times[0])
    when = "at steady state" if regimen.ss else f"after dose {regimen.doses}"
    return f"{text} every {in_units(regimen.every, model, 'TIME')}, {when}"


def _lines(table: pd.DataFrame, model: Model) -> list[str]:
    def interval(lower: float, upper: float, digits: int) -> str:
        return f"{plain(lower, digits)} to {plain(upper, digits)}" * pd.notna(lower)

    rows = [("Quantity", "At", "Estimate", "95% interval", "Ratio", "95% interval")]
    for name, covariate, value, estimate, lower, upper, ratio, *ends in table.to_numpy():
        cells = [labelled(model, name), "", plain(estimate, 4), interval(lower, upper, 4), "", ""]
        if pd.notna(covariate):
            cells[:2] = "", f"{covariate} {shown(value)}"
            cells[4:] = f"{ratio:.3g}" * pd.notna(ratio), interval(ends[0], ends[1], 3)
        rows.append(tuple(cells))  # type: ignore[arg-type]
    return table_lines(rows, right=range(2, 6), has_header=True)
