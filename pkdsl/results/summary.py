"""A fit's parameters as a table that can be pasted into a report."""

import math
from typing import Any

from pkdsl.model.ir import Model, Theta
from pkdsl.model.methods import METHODS
from pkdsl.model.parameters import named_parameters
from pkdsl.model.units import data_units
from pkdsl.output.tables import table_lines
from pkdsl.results.result import Result

Z_95 = 1.959963984540054

WIDEST_ETA = math.log(101)
"""The variance of a log-normal eta whose CV is 1,000%. Beyond it a CV means nothing."""


def parameter_rows(model: Model, result: Result) -> list[dict[str, Any]]:
    """A row for each parameter, with NaN where a figure does not exist.

    The interval of a variance is taken on the log scale, so that it stays positive. So is that of
    a theta which would otherwise cross a bound. A sampled fit has its draws' own quantiles.
    """
    rows, thetas = [], {theta.name: theta for theta in model.thetas}
    units = [dict(model.units).get(p.name.upper(), "") for p in named_parameters(model)]
    for parameter, unit in zip(named_parameters(model), units, strict=True):
        group = result[parameter.group]
        entry = group[parameter.name]
        value, se = entry["estimate"], _or_nan(entry["se"])
        lower, upper, cv, correlation = value - Z_95 * se, value + Z_95 * se, math.nan, math.nan
        if "," in parameter.name:
            first, second = (group[name]["estimate"] for name in parameter.name.split(","))
            correlation = value / math.sqrt(first * second) if first * second > 0 else math.nan
        elif parameter.group == "theta":
            theta = thetas[parameter.name]
            if lower < theta.lower or upper > theta.upper:
                lower, upper = _interval_within(theta, value, Z_95 * se)
        elif value > 0:
            factor = math.exp(min(Z_95 * se / value, 700)) if se == se else math.nan
            lower, upper = value / factor, value * factor
            if parameter.name in result["lognormal"] and value <= WIDEST_ETA:
                cv = 100 * math.sqrt(math.expm1(value))
        checks = {"rhat": _or_nan(entry.get("rhat")), "ess": _or_nan(entry.get("ess"))}
        rows.append(
            {
                "name": parameter.name,
                "kind": parameter.group,
                "estimate": value,
                **({"unit": unit} if any(units) else {}),
                "se": se,
                "rse": 100 * se / abs(value) if value else math.nan,
                "lower": entry.get("lower", lower),
                "upper": entry.get("upper", upper),
                "cv": cv,
                "correlation": correlation,
                "shrinkage": _or_nan(entry.get("shrinkage")),
                "fixed": entry["fixed"],
                "label": parameter.label,
                **(checks if "sampling" in result else {}),
            }
        )
    return rows


def _or_nan(value: float | None) -> float:
    return math.nan if value is None else value


def _interval_within(theta: Theta, value: float, half_width: float) -> tuple[float, float]:
    """By the delta method, on the logarithm of the distance from a bound, or the logit of two."""
    above, below = value - theta.lower, theta.upper - value
    if min(above, below) <= 0:
        return max(value - half_width, theta.lower), min(value + half_width, theta.upper)
    factor = math.exp(min(half_width * (1 / above + 1 / below), 300))
    lower, upper = (
        value + (odds - 1) / (1 / above + odds / below) for odds in (1 / factor, factor)
    )
    return max(lower, theta.lower), min(upper, theta.upper)


def _used_rows(model: Model, result: Result) -> list[dict[str, Any]]:
    unused = {"omega": not METHODS[result["method"]].has_etas, "sigma": bool(model.settings.loss)}
    return [row for row in parameter_rows(model, result) if not unused.get(row["kind"])]


def parameter_sheet(model: Model, result: Result) -> dict[str, list[Any]]:
    """The columns of `parameters.csv`: the printed table, with a number in each cell."""
    rows = _used_rows(model, result)
    others = [key for key in rows[0] if key != "name"] if rows else ["kind", "estimate"]
    names = [row["name"] for row in rows]
    return {"parameter": names, **{key: [row[key] for row in rows] for key in others}}


def summary_text(model: Model, result: Result) -> str:
    figures = [f"OFV {result['ofv']:.3f}", f"AIC {result['aic']:.2f}", f"BIC {result['bic']:.2f}"]
    if "ofv_with_prior" in result:
        figures.insert(1, f"with priors {result['ofv_with_prior']:.3f}")
    if result.get("loss") is not None:
        figures.insert(0, f"{model.settings.loss} {result['loss']:.4g}")
    if result["condition_number"] is not None:
        figures.append(f"condition number {result['condition_number']:.3g}")
    iterations = f" after {result['iterations']} iteration{'s' * (result['iterations'] != 1)}"
    iterations *= result["converged"] and "sampling" not in result
    header = table_header(result)
    rows = _used_rows(model, result)
    lines = [
        *([model.title] if model.title else []),
        f"{result['method']} on {result['subjects']} subjects and {result['observations']}"
        f" observations: {result['message']}{iterations}",
        "   ".join(figures),
        *filter(None, [data_units(model)]),
        "",
        *table_lines([header, *map(cells, rows)], right=range(1, len(header) - 1), has_header=True),
    ]
    if starts := result.get("starts"):
        lines.append(
            f"{starts['count']} starts: {starts['converged']} converged, and"
            f" {starts['reached_best']} reached this optimum"
        )
    lines += class_lines(result)
    return "\n".join([*lines, *optimum_lines(result), *network_lines(result)]).rstrip()


def class_lines(result: Result) -> list[str]:
    return [
        f"class {name}: a share of {own['share']:.1%}, and the likeliest for {own['subjects']} of"
        " the subjects"
        for name, own in result.get("classes", {}).items()
    ]


def optimum_lines(result: Result) -> list[str]:
    lines = []
    for other in result.get("other_optima", ()):
        values = ", ".join(f"{name} {value:.3g}" for name, value in other["thetas"].items())
        kind = ", where absorption is the slower step" * other["slower_absorption"]
        lines.append(f"another optimum{kind}: OFV {other['ofv']:.1f} at {values}")
    return lines


def network_lines(result: Result) -> list[str]:
    lines = []
    for name, network in result["networks"].items():
        ranges = ", ".join(  # an amount may be below zero by the solver's error
            f"{0 if -1e-6 * high < low < 0 else low:.4g} to {high:.4g}"
            for low, high in network["range"]
        )
        size = network["effective_parameters"]
        lines.append(f"network {name}: {size:.1f} effective parameters, inputs from {ranges}")
        lines[-1] += "; it stayed on its start" * network.get("on_start", False)
    return lines


HEADER = (
    "Parameter",
    "Estimate",
    "Unit",
    "SE",
    "RSE",
    "95% interval",
    "Spread",
    "Shrinkage",
    "Label",
)


def table_header(result: Result) -> tuple[str, ...]:
    return (*HEADER[:-1], "R-hat", "ESS", HEADER[-1]) if "sampling" in result else HEADER


def cells(row: dict[str, Any]) -> tuple[str, ...]:
    def shown(key: str, form: str) -> str:
        return "" if math.isnan(row[key]) else form.format(row[key])

    spread = shown("cv", "CV {:.1f}%") or shown("correlation", "corr. {:.2f}")
    if not spread and row["kind"] != "theta" and row["estimate"] > 0:
        spread = f"SD {math.sqrt(row['estimate']):.3g}"
    return (
        row["name"],
        f"{row['estimate']:.4g}",
        row.get("unit", ""),
        "fixed" if row["fixed"] else shown("se", "{:.3g}"),
        shown("rse", "{:.1f}%"),
        shown("lower", "{:.4g} to ") + shown("upper", "{:.4g}"),
        spread,
        shown("shrinkage", "{:.1%}"),
        *((shown("rhat", "{:.3f}"), shown("ess", "{:.0f}")) if "ess" in row else ()),
        row["label"],
    )
