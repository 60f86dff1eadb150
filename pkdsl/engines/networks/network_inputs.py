"""The networks' inputs as outputs of a model, and the limits that `ranges` holds them to."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sympy import Expr, S, Symbol

from pkdsl.data.grid import covariates_between
from pkdsl.data.study import Study
from pkdsl.engines.networks.learned import Learned, follows_amounts, network_uses
from pkdsl.engines.ranges import Limit, Probes
from pkdsl.model.functions import And, LessEqual, Select, symbol
from pkdsl.model.ir import CLOCK, SINCE_DOSE, Column, Model
from pkdsl.model.stages.steps import replaced

MARGIN = 0.25
"""How far an input may go past its trained range, as a fraction of that range."""
SPENT = 0.02
"""A `neg` network may be used past its trained range until the area under it there is this fraction
of the area within the range (or of the output scale times the range, if that is more). In a
per-dose term that is about 2% of the dose."""


class NetworkInputs(NamedTuple):
    model: Model
    """With more code, and after its own columns one for each column of `Probes.ages`."""
    outputs: list[Expr]
    """For each limit the input's value, or NaN where the network is not in use."""
    limits: list[Limit]
    inputs: Sequence[tuple[int, int]] = ()
    """For each limit, the numbers of its network and of that one's input."""


def network_inputs(model: Model, *, as_observed: bool = False) -> NetworkInputs:
    """For a model whose networks are trained.

    An eta's distribution is part of what was fitted, and its draws have no bound. So an input that
    depends on no compartment is judged with the etas at 0. In a per-dose term the oldest dose is
    followed, since the others can only repeat its ages. `as_observed` keeps the etas and follows
    the latest dose, to show where the data lie.
    """
    ages = [Column(f"#age_{name}#1", "") for name in model.compartments]
    code = _Variants(replace(model, columns=(*model.columns, *ages)))
    lasting = network_uses(model, [*model.rates, *model.initial, *model.dose_terms])
    shown = network_uses(model, [model.observation, *(value for _, value in model.table)])
    guards = {assignment.target: assignment.guard for assignment in model.code}
    no_etas = dict.fromkeys(map(symbol, model.etas), S.Zero)

    found: dict[tuple[Expr, Limit], tuple[int, int]] = {}
    for use in sorted(lasting | shown, key=str):
        network, term = model.networks[use[0]], use[1]
        learned, guard = Learned(model, network.name), guards.get(network.output, S.One)
        clocks = (SINCE_DOSE, CLOCK) if network.negative else (SINCE_DOSE,)
        for k, on_amounts in enumerate(follows_amounts(model, network)):
            value, text = network.inputs[k], network.input_texts[k]
            value = value if on_amounts or as_observed else code.variant(value, no_etas)
            if value.is_Number:
                continue
            is_aging = term is not None and not model.reads([value]).isdisjoint(clocks)
            text += " (the time since a dose)" * (is_aging and value in clocks)
            trained, allowed = learned.weights.ranges[k], _allowed(learned, k)
            limit = Limit(network.name, text, trained, allowed, use in lasting)
            if term is None:
                found[Select(guard, value, S.NaN), limit] = use[0], k
                continue
            if not learned.weights.averages_infusions:
                dosed = sorted({term, *(r.source for r in model.routes if r.target == term)})
                limit = limit._replace(dosed=tuple(dosed), durations=learned.weights.durations)
            for oldest in _oldest_ages(model, term, ages):
                age = SINCE_DOSE if as_observed else oldest
                taken = code.variant(guard, {SINCE_DOSE: age}) if is_aging else guard
                aged = code.variant(value, dict.fromkeys(clocks, age))
                is_acting = And(LessEqual(S.Zero, oldest), taken)
                found[Select(is_acting, aged, S.NaN), limit] = use[0], k
    outputs, limits = [output for output, _ in found], [limit for _, limit in found]
    return NetworkInputs(code.model, outputs, limits, list(found.values()))


def _oldest_ages(model: Model, target: int, ages: Sequence[Column]) -> Iterator[Expr]:
    """By each route into a compartment, the time since its oldest dose began to enter."""
    lags = {target: S.Zero} | {r.source: r.lag for r in model.routes if r.target == target}
    return (symbol(ages[source].name) - lag for source, lag in lags.items())


class _Variants:
    """A model that gains copies of its own lines, in which some symbols have other values."""

    def __init__(self, model: Model) -> None:
        self.model = model

    def variant(self, expression: Expr, values: dict[Symbol, Expr]) -> Expr:
        needed = set(expression.free_symbols)
        for line in reversed(self.model.code):
            needed |= line.value.free_symbols if line.target in needed else set()
        code, changed = list(self.model.code), dict(values)
        for line in self.model.code:
            if line.target in needed and not line.value.free_symbols.isdisjoint(changed):
                copy, value = symbol(f"#variant#{len(code)}"), replaced(line.value, changed)
                changed[line.target] = value if value.is_Number else copy
                code.append(replace(line, target=copy, value=value, block="ERROR"))
        self.model = replace(self.model, code=tuple(code))
        return replaced(expression, changed)


def _allowed(learned: Learned, which: int) -> tuple[float, float]:
    low, high = learned.weights.ranges[which]
    margin = MARGIN * (high - low) + 1e-9 * max(abs(low), abs(high))
    spent = _spent_until(learned, which) if learned.network.negative and high > low else high
    return low - margin, max(high + margin, spent)


def _spent_until(learned: Learned, which: int) -> float:
    """How far up one input a `neg` network counts as having died away, whatever the others are."""
    ranges = learned.weights.ranges
    low, high = ranges[which]
    within, past = np.linspace(0, 1, 101), np.geomspace(1, 1e4, 1000)

    def sizes(fractions: np.ndarray) -> np.ndarray:
        points = np.array(ranges).T.repeat(len(fractions), axis=0)
        points[:, which] = np.tile(low + (high - low) * fractions, 2)
        return abs(learned(points)).reshape(2, -1).max(axis=0)

    most_area = SPENT * max(sizes(within).mean(), abs(learned.weights.output_scale))
    area = np.cumsum(sizes(past)[:-1] * np.diff(past))
    return (
        float(low + (high - low) * past[np.argmax(area > most_area)])
        if area[-1] > most_area
        else np.inf
    )


def at_probes(model: Model, study: Study, probes: Probes) -> Study:
    """The study at its probes, with the columns of `NetworkInputs.model`."""
    values, occasions = covariates_between(model, study, probes.earlier, probes.rows)
    by_row = ("lines", "dv", "observed", "censored", "limit")
    return replace(
        study,
        starts=probes.starts,
        records=probes.records,
        values=np.hstack([values, probes.ages]),
        occasions=occasions,
        columns={},
        **{name: getattr(study, name)[probes.rows] for name in by_row},
    )
