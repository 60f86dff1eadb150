"""Observations and subjects that a fit's model would hardly produce, in a study of this size."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from pkdsl.data.outcomes import row_outcomes
from pkdsl.engines.contract import Floats, Integers
from pkdsl.likelihood.joint import JointDensity
from pkdsl.likelihood.options import Options
from pkdsl.likelihood.problem import as_estimated
from pkdsl.results.classes import likeliest_classes
from pkdsl.results.fit import Fit
from pkdsl.simulation.forecasts.outliers import Outliers

LEVEL = 0.01
"""For each of the three tests, the chance that it flags anything in a study that follows the
model. Bonferroni's correction shares it among the rows, the subjects or the etas."""
GROSS = 5.0
"""Real errors have heavier tails than normal ones, so only a row that is this many standard
deviations off is likely to be a mistake."""


class OutlyingSubject(NamedTuple):
    subject: int
    eta: str
    """The eta that stands out, or nothing where the observations do so together."""
    distance: float
    """That eta in standard deviations."""


class Outlying(NamedTuple):
    rows: Integers
    """The study's rows, the worst first."""
    distances: Floats
    """For each, in standard deviations."""
    subjects: list[OutlyingSubject]
    """Those without such a row, the worst first."""


@np.errstate(all="ignore")
def outlying(fit: Fit) -> Outlying:
    """A row is judged given the subject's other rows, and so is not hidden by the etas that it
    pulls along. Only a subject's worst row is named, since it makes its neighbours look wrong."""
    study, count = fit.study, int(fit.study.observed.sum())
    if fit.model.settings.loss:
        return Outlying(np.zeros(0, np.int64), np.zeros(0), [])
    rows, subjects = [], []
    quantile = _quantile_residuals(fit) ** 2
    for subject, tests, etas in _subjects(fit):
        own = slice(*study.starts[subject : subject + 2])
        observed = own.start + np.flatnonzero(study.observed[own])
        distances = _distances(tests, etas)
        mode = np.linalg.lstsq(tests.density.factor, etas)[0].astype(float)
        squares, total = tests.squares(subject, mode)
        squares = np.maximum(np.minimum(squares, total), quantile[observed])
        by_row = chdtrc(1, squares.max()) * count
        by_eta = chdtrc(1, (distances**2).max(initial=0)) * len(study.ids) * max(len(etas), 1)
        together = chdtrc(len(observed), total) * len(study.ids)
        # With one row, or a few that agree, the etas explain the misfit as well as a wrong row.
        if by_eta < min(LEVEL, by_row):
            k = abs(distances).argmax()
            subjects.append(
                (by_eta, OutlyingSubject(subject, tests.job.etas.names[k], distances[k]))
            )
        elif by_row < LEVEL:
            rows.append((-np.sqrt(squares.max()), observed[squares.argmax()]))
        elif together < LEVEL and len(observed) >= len(etas) * bool(fit.model.outcomes):
            subjects.append((together, OutlyingSubject(subject, "", 0.0)))
    negated, found = np.reshape(sorted(rows), (-1, 2)).T
    return Outlying(found.astype(np.int64), -negated, [one for _, one in sorted(subjects)])


def _quantile_residuals(fit: Fit) -> Floats:
    """Of the rows of a `Y ~`, and else 0. Events are left out: rounded times make them extreme."""
    model = fit.model
    judged = [k for k in range(len(model.outcomes)) if k not in model.events]
    if not judged:
        return np.zeros(len(fit.study.records))
    is_judged = np.isin(row_outcomes(model, fit.study), judged)
    return np.nan_to_num(fit.sheets["table"].get("RQR", 0.0) * is_judged)


def _subjects(fit: Fit) -> Iterator[tuple[int, Outliers, Floats]]:
    """Each subject with observations, the tests of its likeliest class, and its etas."""
    options, sheet = Options(fit.method), fit.sheets["etas"]
    model, study = as_estimated(fit.model, fit.study, options)
    everyone = np.flatnonzero(np.logical_or.reduceat(study.observed, study.starts[:-1]))
    classes = likeliest_classes(model, sheet, everyone)
    for k in [0] if classes is None else np.unique(classes).tolist():
        own = replace(model, mixture=model.mixture.only(k)) if model.mixture else model
        tests = Outliers(JointDensity(own, study, options), options)
        columns = [sheet.get(name, np.zeros(len(study.ids))) for name in tests.job.etas.names]
        etas = np.nan_to_num(np.reshape(columns, (-1, len(study.ids))).T)
        for subject in (everyone if classes is None else everyone[classes == k]).tolist():
            yield subject, tests, etas[subject]


def _distances(tests: Outliers, etas: Floats) -> Floats:
    deviations = np.linalg.norm(tests.density.factor, axis=1)
    return np.where(deviations > 0, etas / deviations, 0.0)
