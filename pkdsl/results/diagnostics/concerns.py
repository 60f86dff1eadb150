"""What a reader of a fit should know first, in plain words."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from pkdsl.engines.classes import with_classes
from pkdsl.errors import PkdslError
from pkdsl.model.parameters import parameter_vector
from pkdsl.results.classes import likeliest_classes
from pkdsl.results.diagnostics.outliers import GROSS, outlying
from pkdsl.results.diagnostics.trends import Trend
from pkdsl.results.fit import Fit
from pkdsl.results.summary import parameter_rows
from pkdsl.simulation.simulator import Simulator

HIGH_SHRINKAGE = 0.3
HIGH_RSE = 50.0
HIGH_CONDITION = 1000.0
MOST_NAMED = 8
"""Of the outliers of one kind."""


def concerns(fit: Fit) -> Iterator[str]:
    """Those that need no simulation, with the most serious first."""
    result, rows = fit.result, parameter_rows(fit.model, fit.result)
    if not result["estimated"]:
        yield "Nothing was estimated: the model was only evaluated at its initial values."
    elif not fit.converged:
        reason = fit.message.removeprefix("not converged: ")
        yield f"The estimation did not converge: {reason}. Do not rely on the estimates."
    yield from (f"{warning[:1].upper()}{warning[1:].rstrip('.')}." for warning in _warnings(fit))
    if (result["condition_number"] or 0) > HIGH_CONDITION:
        yield (
            f"The condition number is {result['condition_number']:,.0f}: some parameters can hardly"
            " be told apart, so the model may have more of them than the data support."
        )
    imprecise = [row for row in rows if row["rse"] > HIGH_RSE and row["kind"] == "theta"]
    if imprecise := [row for row in imprecise if not _is_effect_near_zero(fit, row["name"])]:
        yield f"The data say little about {_listed(imprecise, 'RSE {rse:.0f}%')}."
    if shrunk := [row for row in rows if row["shrinkage"] > HIGH_SHRINKAGE]:
        yield (
            f"Shrinkage is high for {_listed(shrunk, '{shrinkage:.0%}')}. The subjects' own data"
            " say little here, so plots of these etas can hide a relation or invent one."
        )
    if (result["residual_shrinkage"] or 0) > HIGH_SHRINKAGE and result["omega"]:
        yield (
            f"The residuals' shrinkage is {result['residual_shrinkage']:.0%}: IPRED follows the"
            " observations closely whether or not the model is right, so judge it by the NPDE and"
            " the predictive check."
        )


@np.errstate(all="ignore")
def _is_effect_near_zero(fit: Fit, name: str) -> bool:
    """Whether the theta may have either sign, and the predictions would be much the same at 0.

    Its RSE then shows only that it is small. A volume without bounds fails the second test.
    """
    model, study = fit.model, fit.study
    (theta,) = (theta for theta in model.thetas if theta.name == name)
    if not theta.lower < 0 < theta.upper:
        return False
    without = replace(
        model, thetas=tuple(replace(t, value=0.0) if t is theta else t for t in model.thetas)
    )
    subjects = np.arange(len(study.ids))
    try:
        simulator = Simulator(model, study, study.observed)
        etas = np.zeros((len(subjects), simulator.job.etas.size))
        etas = with_classes(etas, likeliest_classes(model, fit.sheets["etas"], subjects))
        own, other = (
            simulator.solve(subjects, parameter_vector(m), etas).ipred for m in (model, without)
        )
    except PkdslError:
        return False
    known = np.isfinite(own)  # a LIKELIHOOD has no prediction
    return bool(100 * abs(other - own)[known].sum() <= HIGH_RSE * abs(own)[known].sum())


def outlier_texts(fit: Fit) -> tuple[list[str], list[str]]:
    """What needs attention, and remarks on what is milder."""
    try:
        rows, distances, subjects = outlying(fit)
    except PkdslError as error:
        return [], [f"Outliers could not be sought: {str(error).splitlines()[0]}."]
    study, predicted, attention, remarks = fit.study, fit.sheets["table"]["IPRED"], [], []
    named = [
        f"ID {study.ids[study.subject_of(row)]} at time {study.records['time'][row]:g}"
        f" (DV {study.dv[row]:.4g}, IPRED {predicted[row]:.4g})"
        for row in rows
    ]
    if count := int((distances > GROSS).sum()):
        attention.append(
            f"Outlying observations: {_some(named[:count])}. Check their values, times and doses."
            " If they are right, the errors need another form, or heavier tails."
        )
    if named[count:]:
        remarks.append(
            f"Mild outliers, within {GROSS:g} standard deviations but beyond what chance explains:"
            f" {_some(named[count:])}."
        )
    if subjects:
        named = [
            f"ID {study.ids[subject]} "
            + (f"({eta} is {distance:+.1f} SD)" if eta else "(a poor fit throughout)")
            for subject, eta, distance in subjects
        ]
        attention.append(
            f"Outlying subjects: {_some(named)}. Check their doses, units and covariates."
        )
    return attention, remarks


def _some(named: list[str]) -> str:
    others = len(named) - MOST_NAMED
    return ", ".join(named[:MOST_NAMED]) + f" and {others:,} more" * (others > 0)


def trend_text(trend: Trend, residual: str) -> str:
    of = f" of {trend.endpoint}" if trend.endpoint else ""
    span = dict.fromkeys(f"{value:.4g}" for value in (trend.start, trend.end))
    return (
        f"The residuals{of} show a trend: the model predicts too"
        f" {'little' if trend.mean > 0 else 'much'} where {trend.axis} is {' to '.join(span)}"
        f" (mean {residual} {trend.mean:+.2f})."
    )


def _warnings(fit: Fit) -> Iterator[str]:
    """Each can start a sentence: one that opens with a name must not get a capital letter."""
    for warning in fit.warnings:
        yield warning if warning.startswith(("the ", "no ")) else f"note that {warning}"


def _listed(rows: list[dict[str, Any]], figure: str) -> str:
    return ", ".join(f"{row['name']} ({figure.format(**row)})" for row in rows)
