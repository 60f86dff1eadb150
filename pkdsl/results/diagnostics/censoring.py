"""Censored observations that a model writes as a likelihood: the M3 method by `F_FLAG`.

Such a row has the likelihood `PHI((limit - prediction) / SD)`, or one built on it, where a measured
row has `Y`. The code is probed for that form, so its names and layout do not matter.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np
from sympy import Expr

from pkdsl.data.outcomes import row_outcomes
from pkdsl.data.probe import Inputs, probe, typical_inputs
from pkdsl.data.records.usage import usage_of
from pkdsl.data.study import Study
from pkdsl.engines.contract import Floats, Integers
from pkdsl.model.functions import Phi, symbol
from pkdsl.model.ir import Kind, Model, variance_symbol

SAME_SD = 0.01
"""A row of another `DVID` or `CMT` is censored only if `PHI` has Y's SD to this relative error."""
MOST_TEMPLATES = 12
"""How many measured rows are tried as the source of the flags that select `Y`."""
_PROBABILITY = symbol("#probability")


def with_censoring(model: Model, study: Study) -> Study:
    """The study in which those rows have a `Y`, their limit in `dv` and their side in `censored`.

    Their flags are copied from a measured row, so that the code takes the branch with `Y`.
    """
    expressions = model.observation, *(assignment.value for assignment in model.code)
    terms = sorted(set().union(*(expression.atoms(Phi) for expression in expressions)), key=str)
    if model.kind.is_Number or not terms:
        return study
    observed = np.flatnonzero(study.observed)
    kinds = probe(model, [model.kind], typical_inputs(model, study, observed))[0]
    rows, measured = observed[kinds == Kind.LOGLIKELIHOOD], observed[kinds < Kind.LOGLIKELIHOOD]
    rows = rows[row_outcomes(model, study)[rows] < 0] if model.outcomes else rows
    result = replace(
        study,
        columns={header: column.copy() for header, column in study.columns.items()},
        **{name: getattr(study, name).copy() for name in ("values", "dv", "censored")},
    )
    for places, template in _templates(model, study, measured):
        if not rows.size:
            break
        names = [model.columns[k].name for k in places]
        flags = {symbol(n): study.values[template, k] for n, k in zip(names, places, strict=True)}
        inputs, is_other_endpoint = (
            typical_inputs(model, study, rows),
            bool({"DVID", "CMT"} & {*names}),
        )
        limits, sides = _limits(model, inputs, flags, terms, is_other_endpoint)
        found, rows = rows[sides != 0], rows[sides == 0]
        result.dv[found], result.censored[found] = limits[sides != 0], sides[sides != 0]
        result.values[np.ix_(found, places)] = study.values[template, places]
        for header in (study.headers[name] for name in names if name in study.headers):
            result.columns[header][found] = study.columns[header][template]
    return result


def _templates(model: Model, study: Study, measured: Integers) -> Iterator[tuple[list[int], int]]:
    """Columns that decide between `Y` and the likelihood, and a measured row to take them from.

    Single columns come first, and the endpoint's last, so that a row changes as little as it can.
    """
    usage, read = usage_of(model), model.reads([model.kind])
    solved = usage.by_equations | usage.by_doses
    names = {k: c.name for k, c in enumerate(model.columns) if symbol(c.name) in read}
    flags = [k for k, name in names.items() if name not in solved]
    plain = [k for k in flags if names[k] not in ("DVID", "CMT")]
    plain.sort(key=lambda k: names[k] != "DV")
    for places in dict.fromkeys([*((k,) for k in plain), tuple(plain), tuple(flags)]):
        if places and measured.size:
            values = np.nan_to_num(study.values[np.ix_(measured, np.array(places))])
            distinct = measured[np.unique(values, axis=0, return_index=True)[1]]
            picked = np.unique(
                np.linspace(0, len(distinct) - 1, MOST_TEMPLATES).round().astype(int)
            )
            yield from ((list(places), template) for template in distinct[picked[::-1]])


def _limits(
    model: Model, inputs: Inputs, flags: Inputs, terms: list[Expr], is_other_endpoint: bool
) -> tuple[Floats, Integers]:
    """Each row's limit on the data's scale, and its `CENS`, which is 0 if it is not censored."""
    states = [inputs | _displaced(model, inputs, step) for step in range(3)]
    means = np.array([probe(model, [model.observation], state | flags)[0] for state in states])
    kind = probe(model, [model.kind], inputs | flags)[0]
    sd = _error_sd(model, inputs | flags)
    limits, sides = np.zeros(len(kind)), np.zeros(len(kind), np.int64)
    slopes = {term: _slope(model, inputs, term) for term in terms}
    may_be_censored = (kind < Kind.LOGLIKELIHOOD) & ~_is_categorical(model, inputs, slopes)
    # Under M4 a second PHI is subtracted, and it is the added one that holds the limit.
    for sign, term in product((1, -1), terms):
        z = probe(model, term.args, inputs)[0]
        limit = _root(model, term.args[0], states, means)
        with np.errstate(all="ignore"):
            ratio = z * sd / (limit - means[0])
        agrees = np.abs(np.abs(ratio) - 1) < (SAME_SD if is_other_endpoint else np.inf)
        new = (sides == 0) & may_be_censored & (slopes[term] == sign) & agrees
        limits[new], sides[new] = limit[new], sign * np.sign(ratio[new])
    np.exp(limits, out=limits, where=kind == Kind.LOGNORMAL)
    return np.array([float(f"{limit:.8g}") for limit in limits]), sides


def _is_categorical(model: Model, inputs: Inputs, slopes: dict[Expr, Floats]) -> np.ndarray:
    """In a probit model `DV` chooses between the tails, which it does not under censoring."""
    changes = []
    for category in range(3):
        state = inputs | {symbol("DV"): float(category)}
        stays = probe(model, [model.kind], state)[0] == Kind.LOGLIKELIHOOD
        changes += [stays & (_slope(model, state, term) != slopes[term]) for term in slopes]
    for term in slopes:  # PHI((2*DV - 1)*z) is the same choice
        no, yes = (probe(model, term.args, inputs | {symbol("DV"): dv})[0] for dv in (0.0, 1.0))
        changes.append((no == -yes) & (no != 0) & (slopes[term] != 0))
    return np.logical_or.reduce(changes)


def _displaced(model: Model, inputs: Inputs, step: int) -> Inputs:
    """Other parameters and amounts, which change the prediction but not the limit."""
    changes: Inputs = {symbol(name): 0.1 * step for name in model.etas}
    changes |= {symbol(t.name): t.value * 1.01**step for t in model.thetas if not t.fixed}
    return changes | {s: np.multiply(inputs[s], 10**step) for s in map(symbol, model.compartments)}


def _error_sd(model: Model, inputs: Inputs) -> Floats:
    mean = probe(model, [model.observation], inputs)[0]
    variance = np.zeros(len(mean))
    for name in model.errors:
        step = 1e-4 * np.sqrt(inputs[variance_symbol(name, name)])
        variance += (
            probe(model, [model.observation], inputs | {symbol(name): step})[0] - mean
        ) ** 2
    return 1e4 * np.sqrt(variance)


def _slope(model: Model, inputs: Inputs, term: Expr) -> Floats:
    """Whether each row's likelihood rises (1) or falls (-1) with the term, or lacks it (0)."""
    swap = {term: _PROBABILITY}
    substituted = replace(
        model, code=tuple(replace(a, value=a.value.xreplace(swap)) for a in model.code)
    )
    low, high = (
        probe(substituted, [model.observation.xreplace(swap)], inputs | {_PROBABILITY: p})[0]
        for p in (0.8, 0.9)
    )
    return (high > low).astype(float) - (high < low)


def _root(model: Model, z: Expr, states: list[Inputs], means: Floats) -> Floats:
    """The prediction at which z is 0, from the outermost part of z that is linear in it."""
    code = {assignment.target: assignment.value for assignment in model.code}
    root, parts = np.full(means.shape[1], np.nan), [z]
    for part in parts:
        values = np.array([probe(model, [part], state)[0] for state in states])
        with np.errstate(all="ignore"):
            first, second = (values[1:] - values[0]) / (means[1:] - means[0])
            is_line = np.isclose(first, second, rtol=1e-7, atol=0) & (first != 0)
            crossing = means[0] - values[0] / second
        crossing[np.abs(crossing) < 1e-12 * np.abs(means[0])] = 0
        root = np.where(np.isnan(root) & is_line, crossing, root)
        if not np.isnan(root).any():
            break
        inner = [code[part]] if part in code else part.args
        parts += [p for p in inner if p.free_symbols and p not in parts]
    return root
