"""What a reader of a fit should know first, in plain words."""

from collections.abc import Iterator
from typing import Any

from pkdsl.results.diagnostics.trends import Trend
from pkdsl.results.fit import Fit
from pkdsl.results.summary import parameter_rows

HIGH_SHRINKAGE = 0.3
HIGH_RSE = 50.0
HIGH_CONDITION = 1000.0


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
    if imprecise := [r for r in rows if r["rse"] > HIGH_RSE and r["kind"] == "theta"]:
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
