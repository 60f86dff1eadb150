"""From an estimate to a fit: its figures and its tables."""

import math
from collections.abc import Iterable
from time import perf_counter
from typing import cast

import numpy as np
import sympy

from pkdsl.data.study import Columns, Study
from pkdsl.engines.contract import Floats
from pkdsl.engines.tables import EtaLayout
from pkdsl.estimation import Estimate, Options
from pkdsl.language import rewrite
from pkdsl.likelihood.problem import LOSS_ERROR
from pkdsl.model.ir import Kind, Model
from pkdsl.model.parameters import named_parameters
from pkdsl.results.classes import class_sizes, with_class_columns
from pkdsl.results.fit import Fit
from pkdsl.results.posterior import add_posterior, draws_sheet
from pkdsl.results.residuals import Diagnostics, diagnose
from pkdsl.results.result import ParameterResult, Result
from pkdsl.results.storage.folder import FORMAT
from pkdsl.results.summary import WIDEST_ETA
from pkdsl.version import VERSION

HIGH_CORRELATION = 0.95


def assemble(estimate: Estimate, study: Study, options: Options, notes: Iterable[str] = ()) -> Fit:
    began = perf_counter()
    model, found = rewrite(estimate.model), diagnose(estimate)
    sheets = {
        "table": _table(study, found),
        "etas": _etas(estimate),
        "trace": _trace(estimate),
    }
    sheets |= with_class_columns(sheets, estimate)
    names, covariance = _covariance(estimate)
    errors = np.sqrt(covariance.diagonal())
    correlation = covariance / np.outer(errors, errors)
    if names:
        sheets["covariance"] = _square(names, covariance)
    sheets |= _weights_covariance(estimate, names)

    size: float = sum(not p.fixed for p in named_parameters(estimate.problem.model))
    size += sum(estimate.effective_parameters.values())
    deviance = estimate.ofv + math.log(2 * math.pi) * found.normal_rows * (
        not model.settings.lntwopi
    )
    observations = int(study.observed.sum())
    groups = _parameters(estimate, dict(zip(names, errors.tolist(), strict=True)), sheets["etas"])
    result: Result = {
        "format": FORMAT,
        "pkdsl": VERSION,
        "method": estimate.method.name,
        "interaction": estimate.interaction,
        "engine": options.engine,
        "converged": estimate.converged,
        "estimated": estimate.estimated,
        "message": estimate.message,
        "stop_reason": estimate.stop_reason.name.lower(),
        "ofv": estimate.ofv,
        "aic": deviance + 2 * size,
        "bic": deviance + size * math.log(observations),
        "parameters": size,
        "subjects": len(study.ids),
        "observations": observations,
        "iterations": len(estimate.trace) - 1,
        "theta": groups["theta"],
        "omega": groups["omega"],
        "sigma": groups["sigma"],
        "residual_shrinkage": _shrinkage(
            found.columns.get("IWRES", np.zeros(0)), 1.0, skip_zero=False
        ),
        "lognormal": _lognormal_etas(model),
        "networks": {
            network.name: {
                "effective_parameters": estimate.effective_parameters[network.name],
                "on_start": network.name in estimate.on_start,
                "range": [list(pair) for pair in network.weights.ranges],
            }
            for network in model.networks
            if network.weights
        },
        "other_optima": [
            {"ofv": o.ofv, "thetas": o.thetas, "slower_absorption": o.slower_absorption}
            for o in estimate.other_optima
        ],
        "condition_number": _finite(np.linalg.cond(correlation, 2)) if names else None,
        "seed": estimate.problem.seed,
        "seconds": estimate.seconds | {"tables": perf_counter() - began},
        "warnings": [*notes, *estimate.warnings, *_correlated(model, names, correlation)],
    }
    if estimate.ofv_with_prior is not None:
        result["ofv_with_prior"] = estimate.ofv_with_prior
    cast(dict[str, float], result).update(estimate.figures)
    if model.mixture:
        result["classes"] = class_sizes(estimate)
    if model.settings.loss:
        result["loss"] = _loss(model, study, found)
    if estimate.draws:
        sheets["draws"] = draws_sheet(model, estimate.draws)
        add_posterior(result, model, estimate.draws)
    result["warnings"] += _wide_etas(result)
    return Fit(model, study, result, sheets)


def _apart(columns: Columns, *reserved: str) -> Columns:
    return {f"{name}_MODEL" if name in reserved else name: c for name, c in columns.items()}


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def _table(study: Study, found: Diagnostics) -> Columns:
    """The computed columns keep their names. Another of the same name gets a suffix."""
    computed = {name.upper() for name in found.columns}
    variables = {
        f"{name}_TABLE" if name.upper() in computed else name: values
        for name, values in found.variables.items()
        if name not in study.headers or name not in study.columns
    }
    computed |= {name.upper() for name in variables}
    given = {f"{h}_DATA" if h.upper() in computed else h: c for h, c in study.columns.items()}
    return given | found.columns | variables


def _etas(estimate: Estimate) -> Columns:
    """An eta that is switched off is zero, and one for an occasion that never came is empty."""
    model, study, etas = estimate.problem.model, estimate.problem.study, estimate.etas
    layout = EtaLayout(model, study)
    columns: Columns = {"ID": study.ids}
    for name, (first, stride, column) in zip(model.etas, layout.slots.tolist(), strict=True):
        if first < 0 or column < 0:
            columns[name] = etas[:, first] if first >= 0 else np.zeros(len(etas))
            continue
        last = np.maximum.reduceat(study.occasions[:, column], study.starts[:-1])
        for occasion in range(last.max() + 1):
            slot = first + stride * occasion
            columns[layout.names[slot]] = np.where(occasion <= last, etas[:, slot], np.nan)
    return _apart(columns, "OBJ") | {"OBJ": estimate.individual_ofvs}


def _estimated(estimate: Estimate) -> dict[str, int]:
    """The user's free parameters, with their places in the parameter vector."""
    named = enumerate(named_parameters(estimate.problem.model))
    return {p.name: k for k, p in named if not p.fixed and p.name != LOSS_ERROR}


def _trace(estimate: Estimate) -> Columns:
    ofvs, vectors = map(np.array, zip(*estimate.trace, strict=True))
    columns = {name: vectors[:, k] for name, k in _estimated(estimate).items()}
    return {"iteration": np.arange(float(len(ofvs))), "ofv": ofvs} | _apart(
        columns, "iteration", "ofv"
    )


def _covariance(estimate: Estimate) -> tuple[list[str], Floats]:
    if estimate.covariance is None:
        return [], np.zeros((0, 0))
    known = {n: k for n, k in _estimated(estimate).items() if estimate.covariance[k, k] > 0}
    places = np.array(list(known.values()), np.int64)
    matrix = estimate.covariance[np.ix_(places, places)]
    return list(known), (matrix + matrix.T) / 2


def _weights_covariance(estimate: Estimate, names: list[str]) -> dict[str, Columns]:
    """Of the weights together with the named estimates, with which they trade off."""
    if estimate.covariance is None or not estimate.model.networks:
        return {}
    from pkdsl.results.networks import weight_names

    weights = [name for network in estimate.model.networks for name in weight_names(network)]
    size, estimated = len(estimate.covariance), _estimated(estimate)
    places = [*(estimated[name] for name in names), *range(size - len(weights), size)]
    matrix = estimate.covariance[np.ix_(places, places)]
    if not np.isfinite(matrix).all():
        return {}
    return {"weights_covariance": _square([*names, *weights], (matrix + matrix.T) / 2)}


def _square(names: list[str], matrix: Floats) -> Columns:
    return {"": np.array(names, object), **dict(zip(names, matrix, strict=True))}


def _parameters(
    estimate: Estimate, errors: dict[str, float], etas: Columns
) -> dict[str, dict[str, ParameterResult]]:
    groups: dict[str, dict[str, ParameterResult]] = {"theta": {}, "omega": {}, "sigma": {}}
    free = _estimated(estimate)
    model, layout = estimate.model, EtaLayout(estimate.problem.model, estimate.problem.study)
    entries = {
        name: [n for n, eta in zip(layout.names, layout.declared, strict=True) if eta == k]
        or [name]
        for k, name in enumerate(model.etas)
    }
    informed_only = estimate.model.settings.shrinkage == "INFORMED"
    for p in named_parameters(estimate.model):
        entry: ParameterResult = {
            "estimate": p.value,
            "se": errors.get(p.name),
            "fixed": p.name not in free,
        }
        if p.group == "omega" and "," not in p.name:
            columns = [etas[name] for name in entries[p.name] if name in etas]
            entry["shrinkage"] = _shrinkage(
                np.concatenate([np.zeros(0), *columns]), p.value, informed_only
            )
        groups[p.group][p.name] = entry
    return groups


def _shrinkage(values: Floats, variance: float, skip_zero: bool) -> float | None:
    """`1 - SD / sqrt(variance)`. An eta that no observation touches is exactly zero."""
    values = values[np.isfinite(values) & ((values != 0) | (not skip_zero))]
    if len(values) < 2 or variance <= 0:
        return None
    return 1 - float(np.std(values, ddof=1)) / math.sqrt(variance)


def _lognormal_etas(model: Model) -> list[str]:
    """The etas that stand as plain terms in an exponent, and so have a coefficient of variation."""
    terms: set[str] = set()
    for term in (term for line in model.code for term in sympy.Add.make_args(line.value)):
        factors = sympy.Mul.make_args(term)
        others = sympy.Tuple(*(factor for factor in factors if factor.func is not sympy.exp))
        for exponent in (factor.args[0] for factor in factors if factor.func is sympy.exp):
            terms |= {
                t.name for t in sympy.Add.make_args(exponent) if t.is_Symbol and not others.has(t)
            }
    return [name for name in model.etas if name in terms]


def _loss(model: Model, study: Study, found: Diagnostics) -> float | None:
    dv, predicted = study.dv[study.observed], found.columns["IPRED"][study.observed]
    squares = (np.log(predicted / dv) if model.kind == Kind.LOGNORMAL else predicted - dv) ** 2
    return _finite(float(np.mean(squares / dv if model.settings.loss == "WMSE" else squares)))


def _correlated(model: Model, names: list[str], correlation: Floats) -> list[str]:
    """Among the thetas: entries of one omega block are often correlated, and to no harm."""
    thetas = {theta.name for theta in model.thetas}
    return [
        f"the estimates of {names[j]} and {names[i]} are correlated at {correlation[i, j]:.3f}:"
        " the data can hardly tell them apart"
        for i, j in np.argwhere(np.tril(abs(correlation), -1) > HIGH_CORRELATION)
        if {names[i], names[j]} <= thetas
    ]


def _wide_etas(result: Result) -> list[str]:
    omegas = {name: result["omega"][name] for name in result["lognormal"]}
    return [
        f"the variance of {name} is {omega['estimate']:.3g}, too large for a CV: subjects would"
        " differ by a factor of thousands, so this eta is making up for something else"
        for name, omega in omegas.items()
        if omega["estimate"] > WIDEST_ETA and not omega["fixed"] and result["estimated"]
    ]
