"""Refuses covariates that leave an individual parameter without a value, or reverse a flow.

A negative variable may be meant, as an effect is. So one is at fault only if drug would flow the
wrong way with it, and the right way with its absolute value. This looks at the typical subject.
"""

from collections.abc import Iterator

import numpy as np
from sympy import Mul, S, Symbol

from pkdsl.data import Study
from pkdsl.data.probe import Inputs, typical_inputs
from pkdsl.data.records.dataset import STANDARD
from pkdsl.engines.overshoot import dosed_compartments
from pkdsl.errors import ModelError
from pkdsl.model.evaluate import Floats, evaluate, evaluate_code
from pkdsl.model.feeding import fed_by
from pkdsl.model.functions import NetworkCall, symbol
from pkdsl.model.ir import CLOCK, SINCE_DOSE, Model
from pkdsl.model.symbols import variable_name
from pkdsl.simulation.regimens.shorthand import SOURCE

TRACE = 1e-6
"""Of the largest dose: the amount whose flows are looked at."""
ROUNDING = 1e-6
"""Of a compartment's largest flow. One that is smaller has no direction."""


def check_covariates(model: Model, study: Study) -> None:
    read = model.reads([*model.rates, model.observation])
    covariates = {
        symbol(column.name): k
        for k, column in enumerate(model.columns)
        if symbol(column.name) in read and column.name not in STANDARD
    }
    if not covariates or not model.compartments:
        return
    rows = _lasting_rows(study, list(covariates.values()))
    equations = _Equations(model, study, rows)
    for parameter in equations.parameters:
        own = [c for c in covariates if c in model.reads([parameter])]
        values = equations.values(parameter)
        is_known = ~np.isnan(study.values[rows[:, None], [covariates[c] for c in own]]).any(axis=1)
        if not own or np.all((values > 0) & (values < np.inf) | ~is_known):
            continue
        for is_wrong, consequence in equations.faults(parameter):
            for k in np.flatnonzero(is_wrong & is_known)[:1]:
                name = variable_name(parameter) or "a term of the equations"
                value = "not a number" if np.isnan(values[k]) else f"{values[k]:.4g}"
                cells = (_cell(model, study, rows[k], covariates[c]) for c in own if c != parameter)
                at = ", ".join(filter(None, cells))
                whose = f" ({study.place(rows[k])})" * (len(rows) > 1 and study.source != SOURCE)
                raise ModelError(
                    f"{model.source}: {name} is {value}{f' at {at}' * bool(at)}{whose},"
                    f" {consequence}\nhelp: check the covariates' values and their units"
                )


def _lasting_rows(study: Study, columns: list[int]) -> np.ndarray:
    """Rows whose covariates hold for some time by either rule of carrying, without repeats."""
    lasts = np.diff(study.records["time"]) > 0
    lasts[study.starts[1:-1] - 1] = False
    for k in columns:
        lasts &= ~(np.abs(np.diff(study.values[:, k])) > 0)
    rows = np.flatnonzero(lasts)
    is_new = np.arange(len(rows)) == 0
    for k in columns:
        is_new[1:] |= np.diff(study.values[rows, k]) != 0
    return rows[is_new]


def _cell(model: Model, study: Study, row: int, k: int) -> str:
    column, value = model.columns[k], study.values[row, k]
    if not column.levels:
        return f"{column.name} {value:g}"
    return f"{column.name} {column.levels[int(value)]}" if value >= 0 else ""


class _Equations:
    """The code at some rows, parted into the parameters and what moves with time or the amounts."""

    def __init__(self, model: Model, study: Study, rows: np.ndarray) -> None:
        self.model, self.study, self.count = model, study, len(rows)
        self.amounts = [symbol(name) for name in model.compartments]
        inputs = typical_inputs(model, study, rows) | {SINCE_DOSE: 1.0}
        constant = inputs.keys() - {*self.amounts, CLOCK, SINCE_DOSE}
        self.moving = []
        for line in model.code:
            if line.value.free_symbols <= constant and not line.value.has(NetworkCall):
                constant.add(line.target)
            else:
                self.moving.append(line)
        used = [*(line.value for line in self.moving), *model.rates, model.observation]
        self.parameters = sorted(constant & set().union(*(e.free_symbols for e in used)), key=str)
        self.known = evaluate_code(model.code, [*self.parameters, *model.initial], inputs)

    def values(self, parameter: Symbol) -> Floats:
        return np.broadcast_to(evaluate(parameter, self.known), self.count)

    def faults(self, parameter: Symbol) -> Iterator[tuple[np.ndarray | np.bool, str]]:
        """By row, where the parameter is the cause of each kind of fault."""
        records, values = self.study.events[0], self.values(parameter)
        holding = sorted(fed_by(self.model, dosed_compartments(records)))
        if not holding:
            return
        # Each is judged with the others mended, since one covariate often spoils several.
        usable = {p: np.nan_to_num(self.values(p), nan=1, posinf=1) for p in self.parameters}
        mended = np.where(usable[parameter] == 0, 1.0, np.abs(usable[parameter]))
        actual, sound = (self._flows(holding, usable | {parameter: v}) for v in (values, mended))
        yield (np.isnan(actual) & ~np.isnan(sound)).any(axis=(0, 1)), "so a DADT has no value"
        if self._is_volume(parameter, holding):
            yield values < 0, "so a concentration would be negative"
        is_reversed = ((actual < 0) & (sound > 0)).any(axis=(0, 1))
        yield is_reversed & (values < 0), "so drug would flow backwards"
        if records["steady"].any():
            is_closed = (actual[:, -1] == 0).all(axis=0) & (sound[:, -1] > 0).any(axis=0)
            yield is_closed, "so no drug is eliminated, and there is no steady state"

    def _is_volume(self, parameter: Symbol, holding: list[int]) -> bool:
        used = [*(line.value for line in self.moving if line.guard == S.One), *self.model.rates]
        products = (set(product.args) for value in used for product in value.atoms(Mul))
        drug = {self.amounts[k] for k in holding}
        return any(1 / parameter in factors and drug & factors for factors in products)

    @np.errstate(all="ignore")
    def _flows(self, holding: list[int], parameters: Inputs) -> Floats:
        """The direction, 1, 0 or -1, in which a trace of drug moves from the initial state.

        It is by source, target and row. The last target is elimination.
        """
        initial = [evaluate(amount, self.known) for amount in self.model.initial]
        start = {**self.known, **parameters, **dict(zip(self.amounts, initial, strict=True))}
        rates = [self.model.rates[k] for k in holding]

        def rates_with(changed: Inputs) -> Floats:
            known = evaluate_code(self.moving, rates, start | changed)
            return np.array([np.broadcast_to(evaluate(rate, known), self.count) for rate in rates])

        trace = TRACE * (self.study.events[0]["amount"].max() or 1.0)
        changes = np.array([rates_with({self.amounts[k]: initial[k] + trace}) for k in holding])
        changes -= rates_with({})
        flows = np.concatenate([changes, -changes.sum(axis=1, keepdims=True)], axis=1)
        flows[np.abs(flows) < ROUNDING * np.abs(changes).max(axis=1, keepdims=True)] = 0
        flows[np.diag_indices(len(holding))] *= 0  # no flow leads from a compartment to itself
        return np.where(np.isfinite(flows), np.sign(flows), np.nan)
