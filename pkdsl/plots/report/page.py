"""The report as one HTML page. The template escapes everything that it is given."""

import base64
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2

from pkdsl.model.priors import prior_lines
from pkdsl.model.units import data_units
from pkdsl.plots.report.equations import equations
from pkdsl.plots.report.gallery import Section
from pkdsl.results.analyses.cross_validation import summary_rows, title
from pkdsl.results.fit import Fit
from pkdsl.results.summary import (
    cells,
    class_lines,
    network_lines,
    optimum_lines,
    parameter_rows,
    table_header,
)

SIGNATURE = '<meta name="generator" content="pkdsl">'

Intervals = Mapping[str, Mapping[str, tuple[float, float]]]
"""By their column's heading, and then by parameter."""

_GROUPS = {
    "theta": "Fixed effects",
    "omega": "Random effects (variances and covariances)",
    "sigma": "Residual errors (variances and covariances)",
}


def html_template(file: Path) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(file.parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return environment.get_template(file.name)


def page(
    fit: Fit,
    attention: list[str],
    gallery: dict[str, Section],
    intervals: Intervals,
    provenance: Mapping[str, str],
    held_out: Mapping[str, Any] | None,
    exact_ofv: str | None,
) -> str:
    text = fit.model.text
    start, end = fit.model.layout.weights or (0, 0)
    return html_template(Path(__file__).with_name("report.html.j2")).render(
        signature=SIGNATURE,
        title=fit.model.title or "A fit by pkdsl",
        headline=_headline(fit, exact_ofv),
        attention=attention,
        equations=equations(fit.model),
        priors="\n".join(prior_lines(fit.model.priors)),
        gallery=gallery,
        has_networks=bool(fit.model.networks),
        held_out=held_out and {"title": title(held_out), "rows": summary_rows(held_out)},
        provenance=provenance,
        text=text[:start] + text[end:],
        weights=text[start:end],
        **_parameters(fit, intervals),
    )


def _headline(fit: Fit, exact_ofv: str | None) -> dict[str, str]:
    result = fit.result
    outcome = (
        "converged" if fit.converged else "not converged" if result["estimated"] else "evaluated"
    )
    figures = {
        "Method": f"{fit.method}, {outcome}",
        "Subjects": f"{result['subjects']:,}",
        "Observations": f"{result['observations']:,}",
    }
    if censored := int((fit.study.censored[fit.study.observed] != 0).sum()):
        figures["Censored"] = f"{censored:,}"
    if fit.model.settings.loss and result["loss"] is not None:
        figures[fit.model.settings.loss] = f"{result['loss']:.4g}"
    figures["OFV"] = f"{fit.ofv:.3f}"
    if exact_ofv:
        figures["Exact OFV"] = exact_ofv
    figures |= {"AIC": f"{fit.aic:.2f}", "BIC": f"{fit.bic:.2f}"}
    if "ofv_with_prior" in result:
        figures["OFV with priors"] = f"{fit.ofv_with_prior:.3f}"
    if result["condition_number"] is not None:
        figures["Condition number"] = f"{result['condition_number']:.3g}"
    return figures


def _parameters(fit: Fit, intervals: Intervals) -> dict[str, Any]:
    """The table's cells by group, the columns that hold something, and its footnotes."""
    groups: dict[str, list[dict[str, str]]] = {}
    header = table_header(fit.result)
    for row in parameter_rows(fit.model, fit.result):
        shown = dict(zip(header, cells(row), strict=True))
        for heading, bounds in intervals.items():
            pair = bounds.get(row["name"])
            shown[heading] = "{:.4g} to {:.4g}".format(*pair) if pair and not row["fixed"] else ""
        groups.setdefault(_GROUPS[row["kind"]], []).append(shown)
    place = header.index("Spread")
    order = ["Label", *header[1:place], *intervals, *header[place:-1]]
    columns = [c for c in order if any(row[c] for rows in groups.values() for row in rows)]
    footnotes = [
        line[0].upper() + line[1:] + "."
        for line in (
            *class_lines(fit.result),
            *optimum_lines(fit.result),
            *network_lines(fit.result),
        )
    ]
    footnotes += [f"The data have {units}." for units in [data_units(fit.model)] if units]
    if sampling := fit.result.get("sampling"):
        footnotes.append(
            "The estimate is the posterior mean, the SE its SD, and the interval holds the central"
            f" 95% of the draws. {sampling['divergences']} draws diverged."
        )
    elif "RSE" in columns:
        footnotes.append(
            "The 95% interval comes from the standard error, on the log scale for a variance."
            + " CV is that of a log-normal parameter, √(exp(variance) − 1)."
            * bool(fit.result["lognormal"])
        )
    elif groups:
        footnotes.append("This fit has no standard errors.")
    return {"groups": groups, "columns": columns, "footnotes": footnotes}
