"""What `derive` and `dose` rest on: a model, its study and its estimates' uncertainty."""

import logging
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pkdsl.data import Study, write_csv
from pkdsl.data.reading.sources import cell_text
from pkdsl.data.records.dataset import STANDARD
from pkdsl.data.records.usage import usage_of
from pkdsl.engines.contract import Floats
from pkdsl.errors import ModelError, UsageError
from pkdsl.inputs import kept
from pkdsl.inputs.arguments import ModelLike, is_fit, read_fit, read_model
from pkdsl.language.questions import INTERVAL, IPRED, Questions
from pkdsl.model.functions import symbol
from pkdsl.model.ir import Model
from pkdsl.model.parameters import parameter_vector, with_parameters
from pkdsl.model.units import unit_of
from pkdsl.output.files import PathLike, new_files
from pkdsl.output.messages import show_notes
from pkdsl.results.diagnostics.censoring import with_censoring
from pkdsl.results.fit import Fit
from pkdsl.simulation.exposure.window import Tasks, Window
from pkdsl.simulation.extrapolation import range_check
from pkdsl.simulation.regimens.design import ENDPOINTS, Design, apply_settings, varied, with_columns
from pkdsl.simulation.regimens.lists import listed
from pkdsl.simulation.regimens.shorthand import Regimen, regimen_design, settings_of_dose
from pkdsl.tools.parameter_draws import NO_COVARIANCE, NoDrawsError, best_draws

log = logging.getLogger("pkdsl")

ENDS = (0.025, 0.975)
"""Of an interval."""
DOSE = "DOSE"
"""As a value of `--set`, each regimen's own amount."""
FROM_HOURS = ("", "h", "hr", "hrs", "hour", "hours")


class Basis:
    def __init__(self, given: ModelLike) -> None:
        self.folder = None if isinstance(given, Fit | Model) or not is_fit(given) else Path(given)
        # A fit folder whose data were taken out still serves as a model.
        has_data = self.folder is not None and (self.folder / "data.csv").is_file()
        self.fit = fit = given if isinstance(given, Fit) else None
        if self.folder and has_data:
            self.fit = fit = read_fit(self.folder)
        self.model = read_model(fit or given)
        self.study: Study | None = with_censoring(fit.model, fit.study) if fit else None
        """As a simulation would take it: the flags of censored rows are those of measured ones."""
        self.covariates: dict[str, Any] = {}
        self._of_parameters: dict[str, Any] = {}
        self._following: list[str] = []
        self._any_endpoint: dict[str, Any] = {}

    def ask(self, questions: Questions, regimen: Regimen, settings: Mapping[str, Any]) -> None:
        """`model` becomes the one that answers, with what `settings` say of its parameters."""
        show_notes(questions.notes)
        model = questions.asking()
        if questions.curves and model.reads_previous:
            raise UsageError("a measure needs a profile between the rows, and PREVIOUS gives none")
        read = model.reads(questions.roots())
        for name in (each.name for each in model.kept if each.symbol in read):
            raise UsageError(
                f"{name} is kept from one record to the next, so the profile depends on the rows"
                " of a design; use pkdsl simulate --summary with one"
            )
        unit = unit_of(model, "TIME")
        if unit.lower() not in FROM_HOURS and any(m.kind == "AUC24" for m in questions.measures):
            raise UsageError(
                f"AUC24 needs TIME in hours, not in {unit}; Cavg is the AUC per {unit}"
            )
        of_dose = settings_of_dose(regimen, model, settings)
        others = {name: value for name, value in settings.items() if name not in of_dose}
        following = _following_dose(model, others, regimen)
        others = {n: v for n, v in others.items() if n.upper() not in map(str.upper, following)}
        self.model, covariates = apply_settings(model, others)
        self.covariates = covariates | of_dose | dict.fromkeys(following, DOSE)
        self._following = following
        if self.study and IPRED not in read:  # the study's first endpoint will do
            unread = (n for n in ENDPOINTS if symbol(n) not in read and n in self.study.headers)
            for name in usage_of(model).by_observation & {*unread}:
                cells = pd.Series(self.study.column(name))[self.study.observed]
                self._any_endpoint[name] = cells.dropna().tolist()[:1]
        named = {name.upper() for name in covariates}
        self._of_parameters = {n: v for n, v in others.items() if n.upper() not in named}
        several = [n for n in ENDPOINTS if len(listed(covariates.get(n), f"--set {n}")) > 1]
        for name in (*varied(self.covariates), *several):
            raise UsageError(f"--set {name} takes one value here; run the command once for each")
        for name, value in covariates.items():
            self.check_covariate(name, value, "--set")

    def design(self, regimen: Regimen, covariates: Mapping[str, Any]) -> Design:
        following = [name for name in self._following if covariates[name] == DOSE]
        settings = {**self._any_endpoint, **covariates, **dict.fromkeys(following, 1)}
        design = regimen_design(regimen, self.model, settings)
        if not following:
            return design
        records, starts = design.study.records, design.study.starts
        amounts = np.maximum.reduceat(records["amount"], starts[:-1]).repeat(np.diff(starts))
        for name, amount in product(following, (amounts.min(), amounts.max())):
            self.check_covariate(name, amount, "--set")
        return with_columns(design, self.model, dict.fromkeys(following, amounts))

    def check_covariate(self, name: str, value: Any, option: str) -> None:
        """Text that is mistyped would count as the reference category."""
        column = next((column for column in self.model.columns if column.name == name), None)
        if column is None or self.study is None or name not in self.study.headers:
            return
        cells = self.study.column(name)
        if column.levels:
            known = {*column.levels, *filter(None, map(cell_text, set(cells.tolist())))}
            if cell_text(value) not in known:
                choices = ", ".join(sorted(known))
                raise UsageError(f"{option} {name}={value}: the study has only {choices}")
        elif cells.dtype != object and isinstance(value, float) and not np.isnan(cells).all():
            low, high = np.nanmin(cells), np.nanmax(cells)
            if not low <= value <= high:
                log.warning(f"{name} {value:g} lies outside the study's {low:g} to {high:g}")

    def refuse_outdated(self, changed: Collection[str], has_regimen: bool) -> None:
        """A column that was worked out from others would not follow them."""
        sources = [*changed, *(kept.OF_REGIMEN if has_regimen else ())]
        for column in kept.outdated_columns(self.model, sources):
            try:
                kept.refuse_outdated(self.model, [column] * (column.name not in changed))
            except UsageError as error:
                remedy = f"give --set {column.name}=VALUE"
                if has_regimen and column.sources == ("AMT",):
                    remedy = f"if it is the dose, give --set {column.name}={DOSE}; or else a value"
                raise UsageError(f"{str(error).splitlines()[0]}\nhelp: {remedy}") from None

    def draws(self, count: int, seed: int, *, solved: bool) -> tuple[Floats, str]:
        """Parameter vectors, of which the first is the estimates, and a line on their source."""
        own = parameter_vector(self.model)[None]
        if not count:
            return own, "There are no intervals."
        if self.fit is None:
            return own, "There are no intervals: they need a whole fit folder."
        try:
            draws = best_draws(self.fit, self.folder, count, seed, solved)
        except NoDrawsError as error:
            log.warning(str(error))
            return own, "There are no intervals: the networks' weights are too uncertain."
        if draws is None:
            log.warning(
                f"this fit has no covariance, so there are no intervals: {NO_COVARIANCE}, or"
                " run pkdsl sir or pkdsl bootstrap first"
            )
            return own, "There are no intervals: the fit has no covariance."
        vectors = draws.vectors
        if self._of_parameters:
            models = (with_parameters(self.fit.model, vector) for vector in vectors)
            changed = (apply_settings(model, self._of_parameters)[0] for model in models)
            vectors = np.array([parameter_vector(model) for model in changed])
        return np.vstack([own, vectors]), f"The 95% intervals are from {draws.source}."


def _following_dose(model: Model, settings: Mapping[str, Any], regimen: Regimen) -> list[str]:
    """The numeric covariates that were set to `DOSE`."""
    keys = {name.upper() for name, value in settings.items() if str(value).upper() == DOSE}
    names = [c.name for c in model.columns if c.name.upper() in keys - {*STANDARD} and not c.levels]
    if names and (regimen.dose is None or not model.compartments):
        raise UsageError(f"--set {names[0]}={DOSE} needs --dose, and a compartment to take it")
    return names


_MEANINGS = {
    "AUC": "AUC is over {span}",
    "AUC24": "AUC24 is per 24 hours",
    "TimeAbove": "TimeAbove is a time within {span}",
    "FractionAbove": "FractionAbove runs from 0 to 1",
}


def meanings(questions: Questions, span: str, base: str) -> list[str]:
    """A line on the measures that could be taken for others. `base` is that of IPRED, as a log."""
    kinds = dict.fromkeys(m.kind for m in questions.measures if m.kind != INTERVAL)
    parts = [_MEANINGS[kind].format(span=span) for kind in kinds if kind in _MEANINGS]
    if base and any(curve.has(IPRED) for curve in questions.curves):
        parts.append(f"IPRED is a logarithm, so the measures are of {base}**IPRED")
    return ["; ".join(parts) + "."] * bool(parts)


def extrapolates(window: Window, tasks: Tasks, is_allowed: bool, name: str) -> np.ndarray:
    """Whether each task takes a network outside its trained range, which is else an error."""
    guard = range_check(window.model, window.study, "native", is_allowed)
    if guard is None or not len(tasks.subjects):
        return np.zeros(len(tasks.subjects), bool)
    try:
        marks = guard(tasks.subjects, tasks.vectors[0], tasks.etas)
    except ModelError as error:
        raise ModelError(f"{name}: {error}") from None
    return marks[np.cumsum(np.diff(window.study.starts)[tasks.subjects]) - 1]


@contextmanager
def outputs(
    out: PathLike | None, plot: PathLike | None, force: bool, inputs: list[object]
) -> Iterator[Callable[[pd.DataFrame, Callable[[], Any]], None]]:
    """Checks both files at once, and gives what writes a table and its figure to them."""
    if plot:
        from pkdsl.drawing import style

        style.check_format(Path(plot))
    with new_files([path for path in (out, plot) if path], force=force, inputs=inputs) as drafts:

        def write(table: pd.DataFrame, figure: Callable[[], Any]) -> None:
            if out:
                write_csv(table, drafts[0])
            if plot:
                style.save(figure(), drafts[-1])

        yield write
