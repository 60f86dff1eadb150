"""The subjects' etas, and the covariates that they may depend on."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from pkdsl.data.outcomes import subjects_of
from pkdsl.data.records.dataset import STANDARD
from pkdsl.engines.contract import Floats, Integers
from pkdsl.errors import UsageError
from pkdsl.results.diagnostics.measurements import levels, measurements_of
from pkdsl.results.fit import Fit

MOST_NUMBERS = 4
MOST_TEXTS = 8
"""A covariate with at most this many values is a category. Text with more is left out."""


class Effect(NamedTuple):
    name: str
    values: Floats
    """Subjects by occasions. NaN where a subject's data do not depend on the eta."""
    variance: float
    shrinkage: float | None


class Covariate(NamedTuple):
    name: str
    values: np.ndarray
    """Each subject's first value."""
    groups: list[tuple[str, Integers]]
    """The subjects in each category. Empty for a number."""


def effects(fit: Fit) -> list[Effect]:
    """The etas that vary."""
    found = []
    for name in fit.model.etas if measurements_of(fit).has_etas else ():
        columns = [c for h, c in fit.sheets["etas"].items() if h.partition("[")[0] == name]
        values, entry = np.column_stack(columns), fit.result["omega"][name]
        values[values == 0] = np.nan
        if entry["estimate"] > 0 and np.isfinite(values).sum() > 1:
            found.append(Effect(name, values, entry["estimate"], entry["shrinkage"]))
    if not found:
        raise UsageError("this fit has no etas that vary between subjects")
    return found


def covariates(fit: Fit) -> Iterator[Covariate]:
    """The columns that the model declares, and any other that is constant within each subject."""
    study = measurements_of(fit).study
    owners = subjects_of(study)
    groupings = (*fit.model.occasion_columns, fit.model.sample_column or "")
    standard = {study.headers.get(name) for name in (*STANDARD, *groupings)}
    declared = set(study.headers.values()) - {study.headers.get(measurements_of(fit).flag or "")}
    for header, column in study.columns.items():
        if header in standard:
            continue
        by_subject = pd.Series(column).groupby(owners)
        first = by_subject.first()
        count, is_text = first.nunique(), column.dtype == object
        if count < 2 or (header not in declared and by_subject.nunique().max() > 1):
            continue
        if count <= (MOST_TEXTS if is_text else MOST_NUMBERS):
            yield Covariate(header, first.to_numpy(), list(levels(first.to_numpy())))
        elif not is_text:
            yield Covariate(header, first.to_numpy(), [])


def correlation(x: Floats, y: Floats) -> float:
    known = np.isfinite(x + y)
    if known.sum() < 3 or not np.ptp(x[known]) * np.ptp(y[known]):
        return 0.0
    return float(np.corrcoef(x[known], y[known])[0, 1])


def association(covariate: Covariate, eta: Floats) -> float:
    """The correlation with a number, or with the means of the categories."""
    if not covariate.groups:
        return correlation(covariate.values, eta)
    means = np.empty(len(eta))
    for _, members in covariate.groups:
        means[members] = pd.Series(eta[members]).mean()
    return correlation(means, eta)
