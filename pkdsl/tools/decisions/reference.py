"""The reference subject of `derive`, and the cases that differ from it in one covariate."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pkdsl.data.records.dataset import STANDARD
from pkdsl.data.records.usage import usage_of
from pkdsl.errors import UsageError
from pkdsl.language.diagnostics import suggestion
from pkdsl.language.questions import Questions, changes_with_time
from pkdsl.model.functions import Equal, NetworkCall, symbol
from pkdsl.model.ir import Model
from pkdsl.model.symbols import variable_name
from pkdsl.simulation.regimens.design import Values, covariate_value
from pkdsl.simulation.regimens.lists import listed
from pkdsl.simulation.regimens.shorthand import Regimen
from pkdsl.tools.decisions.basis import Basis

PERCENTILES = (5, 95)
"""Of a continuous covariate, for a forest plot that was given no values."""
MOST_CODES = 10
"""A number that the code compares with `==` and that has more values, as a weight with -99 for a
missing one, is no category."""


class Case(NamedTuple):
    covariates: dict[str, Any]
    covariate: str | None = None
    value: Any = None
    group: int | None = None
    """The class of a mixture, if that is what differs."""


def shown(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


class Reference:
    """It has the median of each covariate among the study's subjects, or the commonest category."""

    def __init__(self, basis: Basis, questions: Questions, regimen: Regimen) -> None:
        self.basis, model, self.is_dosed = basis, basis.model, regimen.dose is not None
        self.of_dose = {c.name: c for amount in regimen.dose or () for c in amount.reads}
        needed = usage_of(model).as_values - {*STANDARD}
        names = [column.name for column in model.columns if column.name in needed]
        names = [name for name in names if not (self.is_dosed and name.upper() == "DOSE")]
        names += [name for name in self.of_dose if name.upper() not in map(str.upper, names)]
        self.by_subject = {name: self._first_values(name) for name in names} if basis.study else {}
        self.values = {name: self._typical(name) for name in self.by_subject}
        read = model.reads(questions.roots())
        self.matter = [n for n in names if symbol(n) in read or n in self.of_dose]
        self.values |= basis.covariates
        basis.refuse_outdated(basis.covariates, has_regimen=bool(questions.measures))
        said = [name for name in self.values if name in (*self.matter, *basis.covariates)]
        parts = [f"{name} {shown(self.values[name])}" for name in said]
        if (mixture := model.mixture) and mixture.symbol in read:
            known = "its commonest" if mixture.known is None else mixture.classes[mixture.known]
            parts.append(f"{mixture.name} {known}")
        self.text = ", ".join(parts)

    def cases(self, at: Mapping[str, Any] | None) -> list[Case]:
        """The reference first. Without `at`, each covariate over the study's range."""
        cases, model = [Case(self.values)], self.basis.model
        known = {name.upper(): name for name in (*self.of_dose, *(c.name for c in model.columns))}
        known |= {source.upper(): source for column in model.columns for source in column.sources}
        known = {key: name for key, name in known.items() if key not in STANDARD}
        if mixture := model.mixture:
            known[mixture.name.upper()] = mixture.name
        for typed, given in (dict(self._ranges()) if at is None else at).items():
            if (name := known.get(typed.upper())) is None:
                hint = suggestion(typed, known.values()) if known else "it reads none"
                raise UsageError(f"--at {typed}: the model has no such covariate\nhelp: {hint}")
            if mixture and name == mixture.name:
                cases += self._classes(listed(given, f"--at {name}"))
                continue
            if self.is_dosed and name.upper() == "DOSE":
                raise UsageError(f"--at {name}: the regimen gives the dose; pkdsl dose varies it")
            self.basis.refuse_outdated([name], has_regimen=False)
            is_text = name in self.of_dose and bool(self.of_dose[name].levels)
            values = covariate_value(model, name, given, may_be_text=is_text, option="--at")
            for value in values if isinstance(values, Values) else [values]:
                self.basis.check_covariate(name, value, "--at")
                cases.append(Case(self.values | {name: value}, name, value))
        return cases

    def _classes(self, values: list[Any]) -> Iterator[Case]:
        mixture = self.basis.model.mixture
        assert mixture
        keys = [name.upper() for name in mixture.classes]
        for value in values:
            if str(value).upper() not in keys:
                classes = ", ".join(mixture.classes)
                raise UsageError(f"--at {mixture.name} needs one of {classes}, not {value!r}")
            yield Case(self.values, mixture.name, value, keys.index(str(value).upper()))

    def _ranges(self) -> Iterator[tuple[str, list[Any]]]:
        model = self.basis.model
        read = {*STANDARD, *map(str.upper, self.matter)}
        derived = [c for c in model.columns if c.name in self.matter]
        # A column cannot change without one that it was worked out from, nor the other way round.
        linked = {n.upper() for c in derived for n in c.sources}
        linked |= {c.name.upper() for c in derived if read & {*map(str.upper, c.sources)}}
        for name in self.matter:
            if name not in self.by_subject or name.upper() in linked:
                continue
            cells = self.by_subject[name]
            if self._is_categorical(name):
                values = sorted(self._cells(name).dropna().unique().tolist())
            else:
                values = [_rounded(value, cells) for value in np.percentile(cells, PERCENTILES)]
            if others := [v for v in dict.fromkeys(values) if v != self.values[name]]:
                yield name, others

    def _cells(self, name: str) -> pd.Series:
        assert self.basis.study
        return pd.Series(self.basis.study.column(name))

    def _first_values(self, name: str) -> pd.Series:
        study = self.basis.study
        assert study
        cells = self._cells(name)
        subjects = np.arange(len(study.ids)).repeat(np.diff(study.starts))
        return cells.groupby(subjects).first().dropna()

    def _is_categorical(self, name: str) -> bool:
        cells, model = self._cells(name), self.basis.model
        tests = (test for line in model.code for test in line.value.atoms(Equal))
        is_compared = any(symbol(name) in test.args for test in tests)
        is_text = not pd.api.types.is_numeric_dtype(cells)
        return is_text or cells.nunique() <= 2 or (is_compared and cells.nunique() <= MOST_CODES)

    def _typical(self, name: str) -> Any:
        cells = self.by_subject[name]
        if cells.empty:
            raise UsageError(f"the study has no value of {name}; give --set {name}=VALUE")
        return cells.mode().tolist()[0] if self._is_categorical(name) else float(cells.median())


def _rounded(value: float, cells: pd.Series) -> float:
    """To three digits, within the range of `cells`."""
    return float(np.clip(float(f"{value:.3g}"), cells.min(), cells.max()))


def parameters_with_covariates(model: Model) -> list[str]:
    """The individual parameters that depend on a covariate: `CL`, but not the `TVCL` behind it."""
    covariates = {symbol(c.name) for c in model.columns if c.name not in STANDARD}
    estimated = {symbol(name) for name in (*model.etas, *(theta.name for theta in model.thetas))}
    latest = {variable_name(line.target): line for line in model.code if variable_name(line.target)}
    inputs: dict[str, set[str]] = {}
    is_estimated = set[str]()
    for line in model.code:
        name = variable_name(line.target) or line.target.name
        read = {variable_name(s) or s.name for s in line.value.free_symbols}
        inputs.setdefault(name, set()).update(read, *(inputs.get(each, ()) for each in read))
        unnamed_parts = (read & is_estimated) - latest.keys()
        if unnamed_parts or line.value.free_symbols & estimated or line.value.has(NetworkCall):
            is_estimated.add(name)
    found = [
        name
        for name, line in latest.items()
        if name in is_estimated
        and (line.block, line.guard) == ("PK", 1)
        and model.reads([line.target]) & covariates
        and not changes_with_time(model, line.target)
    ]
    etas = {name: {*model.etas} & inputs[name] for name in found}
    return [
        name
        for name in found
        if etas[name] or not any(name in inputs[other] for other in found if other != name)
    ]
