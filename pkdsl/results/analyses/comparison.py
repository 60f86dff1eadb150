"""Fits side by side, each compared with the first if their OFVs are on one scale."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from html import escape

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from pkdsl.model.methods import METHODS
from pkdsl.model.parameters import Parameter, named_parameters
from pkdsl.output.tables import table_lines
from pkdsl.results.fit import Fit

DIFFERENCES = ("dofv", "daic", "dbic", "df", "p")
SAME_OFV = 0.01
"""A larger model may end this far above a smaller one, through the search's own tolerance."""


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    table: pd.DataFrame
    """By fit: `method, converged, subjects, observations, parameters, ofv, aic, bic`, and against
    the first `dofv, daic, dbic, df, p`, which are NaN where they would mean nothing."""
    estimates: pd.DataFrame
    """Parameters by fits."""
    rse: pd.DataFrame
    """The same for the relative standard errors, in percent."""
    notes: list[str]
    """Why a figure is left out, and how to read a test."""

    def __repr__(self) -> str:
        lines = [
            (title, *(_cell(value, form) for value in self.table[key]))
            for key, (title, form) in _FIGURES.items()
            if key in self.table and self.table[key].notna().any()
        ]
        lines.append(("",) * (1 + len(self.table)))
        for name, estimates in self.estimates.iterrows():
            pairs = zip(estimates, self.rse.loc[name], strict=True)
            cells = (_cell(value, "{:.4g}") + _cell(rse, " ({:.0f}%)") for value, rse in pairs)
            lines.append((name, *cells))
        text = table_lines([("", *self.table.index), *lines], right=range(1, 1 + len(self.table)))
        return "\n".join(["\n".join(text).rstrip(), "", *self.notes]).rstrip()

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"


_FIGURES = {
    "method": ("Method", "{}"),
    "converged": ("Converged", "{}"),
    "subjects": ("Subjects", "{}"),
    "observations": ("Observations", "{}"),
    "parameters": ("Parameters", "{:.4g}"),
    "ofv": ("OFV", "{:.3f}"),
    "ofv_with_prior": ("OFV with priors", "{:.3f}"),
    "aic": ("AIC", "{:.2f}"),
    "bic": ("BIC", "{:.2f}"),
    "dofv": ("OFV difference", "{:+.3f}"),
    "daic": ("AIC difference", "{:+.2f}"),
    "dbic": ("BIC difference", "{:+.2f}"),
    "df": ("Degrees of freedom", "{:.0f}"),
    "p": ("Likelihood-ratio p", "{:.3g}"),
}


def _cell(value: object, form: str) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if pd.isna(value) else form.format(value)


def compared(fits: Mapping[str, Fit], nested: bool) -> Comparison:
    """With `nested`, the user states that each model and the first are nested."""
    (base, first), *_ = fits.items()
    rows, notes = {}, []
    for name, fit in fits.items():
        rows[name] = {
            key: math.nan if key in DIFFERENCES else fit.result.get(key, math.nan)
            for key in _FIGURES
        }
        if name == base:
            continue
        if reason := next(disagreements(first, fit), None):
            notes.append(f"{name} is not set against {base}: {reason}.")
            continue
        rows[name] |= {f"d{k}": fit.result[k] - first.result[k] for k in ("ofv", "aic", "bic")}
        test, remarks = _test({base: first, name: fit}, nested)
        rows[name] |= test
        notes += [f"{name} against {base}: {remark}." for remark in remarks]
    parameters = [(p.group, p.name) for fit in fits.values() for p in named_parameters(fit.model)]
    groups = ["theta", "omega", "sigma"]
    order = list(dict.fromkeys(n for _, n in sorted(parameters, key=lambda p: groups.index(p[0]))))
    estimates, rse = (
        pd.DataFrame({name: fit.parameters.get(key) for name, fit in fits.items()}, index=order)
        for key in ("estimate", "rse")
    )
    table = pd.DataFrame.from_dict(rows, orient="index")
    if table["ofv_with_prior"].isna().all():
        del table["ofv_with_prior"]
    return Comparison(table, estimates, rse, notes)


def disagreements(first: Fit, second: Fit) -> Iterator[str]:
    """Why two objective functions are not on one scale."""
    one, other = _data(first), _data(second)
    for part in (part for part in one if part in other):
        if not np.array_equal(one[part], other[part]):
            yield f"the data differ in {part}"
    if _method(first) != _method(second):
        yield f"the methods differ ({_method(second)} and {_method(first)})"
    constants = (fit.aic - fit.ofv - 2 * fit.result["parameters"] for fit in (first, second))
    if first.model.settings.lntwopi != second.model.settings.lntwopi:
        yield "only one has LNTWOPI, which adds a constant"
    elif not math.isclose(*constants, abs_tol=0.5):
        yield "one has a LIKELIHOOD where the other has a Y, so their constants may differ"


def _method(fit: Fit) -> str:
    if fit.model.settings.loss:
        return f"LOSS = {fit.model.settings.loss}"
    method = METHODS[fit.method]
    if method.is_exact or (not fit.model.etas and not method.is_linearised):
        return "the exact likelihood"
    if method.has_etas and method.interaction is None and not fit.result["interaction"]:
        return f"{method.name} without interaction"
    return method.name


def _data(fit: Fit) -> dict[str, np.ndarray]:
    """What was fitted, as sorted hashes of the rows, so that their order does not matter."""
    study, records = fit.study, fit.study.records
    owners = np.repeat(study.ids, np.diff(study.starts))

    def rows(chosen: np.ndarray, *columns: np.ndarray) -> np.ndarray:
        frame = pd.DataFrame(dict(enumerate([owners, *columns])))[chosen]
        return np.sort(pd.util.hash_pandas_object(frame, index=False).to_numpy())

    values = study.dv, study.censored, study.limit
    doses = (records[field] for field in ("time", "amount", "addl", "interval", "steady"))
    parts = {"their observations": rows(study.observed, *values)}
    if "TIME" in study.headers:
        parts["their times"] = rows(study.observed, records["time"], study.dv)
    if fit.model.compartments:
        parts["their doses"] = rows(records["amount"] > 0, *doses)
    for k, column in enumerate(fit.model.columns):
        if not column.levels and column.name != "CMT":
            parts[column.name.upper()] = rows(study.observed, study.values[:, k], study.dv)
    return parts


def _test(pair: dict[str, Fit], nested: bool) -> tuple[dict[str, float], list[str]]:
    (_, small), (name, large) = sorted(pair.items(), key=lambda item: item[1].result["parameters"])
    df, gain = large.result["parameters"] - small.result["parameters"], small.ofv - large.ofv
    unfinished = [name for name, fit in pair.items() if not fit.converged]
    obstacles = {
        f"{' and '.join(unfinished)} did not converge": unfinished,
        "a network has no fixed number of parameters": small.model.networks + large.model.networks,
        "a fit with priors is not at the likelihood's maximum": any(
            "ofv_with_prior" in fit.result for fit in pair.values()
        ),
        "its theory does not hold between numbers of classes: go by the BIC or `pkdsl cv`": (
            (len(small.model.shares) or 1) != (len(large.model.shares) or 1)
        ),
        "a loss is not a likelihood": small.model.settings.loss,
        "they have equally many parameters": not df,
        "by their parameters' names neither is a special case of the other; if one is, say so"
        " with --nested": not (nested or _is_within(small, large)),
        f"{name} has more parameters and the higher OFV, so it is not at its best or does not"
        " hold the other": gain < -SAME_OFV,
    }
    for reason in (reason for reason, holds in obstacles.items() if holds):
        return {}, [f"no likelihood-ratio test, since {reason}"]
    remarks = []
    if bounded := [*_at_bound_in_smaller(small, large), *_ended_on_bound(small, large)]:
        names = " and ".join(dict.fromkeys(bounded))
        remarks.append(
            f"the test is conservative (its p is too large), since it tests {names} against a bound"
        )
    return {"df": df, "p": float(chdtrc(df, max(gain, 0)))}, remarks


def _by_key(fit: Fit) -> dict[frozenset[str], Parameter]:
    """Whatever the letter case, or the order of a covariance's two names."""
    return {frozenset(p.name.upper().split(",")): p for p in named_parameters(fit.model)}


def _is_within(small: Fit, large: Fit) -> bool:
    """Whether the larger estimates all that the smaller does, and fixes nothing differently."""
    wider = _by_key(large)
    return all(
        (not wider[key].fixed or (p.fixed and p.value == wider[key].value))
        if key in wider
        else p.fixed
        for key, p in _by_key(small).items()
    )


def _at_bound_in_smaller(small: Fit, large: Fit) -> Iterator[str]:
    """The variances that only the larger has, and the thetas that the smaller fixes at a bound."""
    narrower = _by_key(small)
    bounds = {theta.name: (theta.lower, theta.upper) for theta in large.model.thetas}
    for key, parameter in _by_key(large).items():
        held = narrower.get(key)
        if parameter.fixed or len(key) > 1 or (held and not held.fixed):
            continue
        if parameter.group != "theta" and not (held and held.value):
            yield f"the variance {parameter.name}"
        elif held and held.value in bounds.get(parameter.name, ()):
            yield parameter.name


def _ended_on_bound(*fits: Fit) -> Iterator[str]:
    """The variances that ended at zero in the larger fit only. One at zero in both is no test."""
    small, large = (
        {
            p.name
            for p in named_parameters(fit.model)
            for warning in fit.warnings
            if p.group != "theta" and f" {p.name} is on its bound" in warning
        }
        for fit in fits
    )
    return (f"the variance {name}" for name in sorted(large - small))
