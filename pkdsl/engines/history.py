"""What rows need of their past, in terms that every engine knows already.

`PREVIOUS` becomes two columns. A hazard becomes the rate of a compartment, which is emptied after
each row of its endpoint, and a subject without a row at time 0 gets one.
"""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from sympy import Expr, S

from pkdsl.data.between import added_rows, without_doses
from pkdsl.data.outcomes import history, row_outcomes
from pkdsl.data.study import Study
from pkdsl.model.functions import GuardedLog, Less, Maximum, Positive, Select, number, symbol
from pkdsl.model.ir import CLOCK, HISTORY, Assignment, Column, Model, hazard_integrals
from pkdsl.model.stages.steps import replaced

ONSET = 1e-8
"""No solver can start from an infinite hazard, as a Weibull's may be at time 0. Up to this time, a
hazard is taken for a power `t**(shape - 1)`, whose mean is its value here over `shape`."""


def with_history(
    model: Model, study: Study, wanted: NDArray[np.bool_]
) -> tuple[Model, Study, NDArray[np.bool_]]:
    """A model and a study for an engine, whose wanted rows are the same as before."""
    outcomes = np.where(study.observed, row_outcomes(model, study), -1)
    if model.reads_previous:
        past = history(model, study)
        study = replace(study, values=np.column_stack([study.values, *(past[s] for s in HISTORY)]))
        model = replace(model, columns=(*model.columns, *(Column(s.name, "") for s in HISTORY)))
    if not model.events:
        return model, study, wanted
    study, is_original = _with_emptying(model, study, outcomes)
    marked = np.zeros(len(is_original), bool)
    marked[is_original] = wanted
    return _with_hazards(model), study, marked


def _with_hazards(model: Model) -> Model:
    """The model with each event's `hazard_integrals` as compartments, after its own."""
    code, names, rates = list(model.code), [], []

    def at(clock: Expr, hazard: Expr) -> Expr:
        """The hazard at this time, as code of `$DES`."""
        needed, copies = set(hazard.free_symbols), {CLOCK: clock}
        for line in reversed(model.code):
            needed |= line.value.free_symbols if line.target in needed else set()
        for line in (line for line in model.code if line.target in needed):
            copies[line.target] = symbol(f"{line.target.name}#{len(code)}")
            code.append(Assignment(copies[line.target], replaced(line.value, copies), "DES"))
        return replaced(hazard, copies)

    for k, event in model.events.items():
        written = event.arguments[0]
        hazard = at(CLOCK, written)
        if CLOCK in model.reads([written]):
            early, later = (at(number(time), written) for time in (ONSET, 2 * ONSET))
            shape = 1 + (GuardedLog(later) - GuardedLog(early)) / math.log(2)
            hazard = Select(Less(number(ONSET), CLOCK), hazard, early / shape)
        is_at_risk = Less(S.Zero if event.entry == 0 else Maximum(event.entry, S.Zero), CLOCK)
        # Unlike ABS, Positive sets the solver no switch to locate.
        absolute = abs(hazard) if hazard.is_Number else hazard + 2 * Positive(-hazard)
        names += [integral.name for integral in hazard_integrals(k)]
        rates += [Select(is_at_risk, rate, S.Zero) for rate in (hazard, absolute)]
    return replace(
        model,
        code=tuple(code),
        compartments=(*model.compartments, *names),
        initial=(*model.initial, *[S.Zero] * len(names)),
        rates=(*model.rates, *rates),
    )


def _with_emptying(
    model: Model, study: Study, outcomes: NDArray[np.int64]
) -> tuple[Study, NDArray[np.bool_]]:
    """The study with its added rows, and which rows are the original ones.

    To empty a compartment, one row switches it off and the next switches it on.
    """
    count, firsts = len(study.records), study.starts[:-1]
    late = firsts[study.records["time"][firsts] > 0]
    is_event = np.isin(outcomes, list(model.events))
    is_event[study.starts[1:] - 1] = False
    emptied = np.flatnonzero(is_event)
    places = len(model.compartments) + 2 * np.searchsorted(list(model.events), outcomes[emptied])
    switches = added_rows(study.records["time"][emptied].repeat(4), study.records.dtype)
    switches["compartment"] = (places[:, None] + [0, 0, 1, 1]).ravel()
    switches["switch"] = np.tile([-1, 1], 2 * len(emptied))

    own = study.records
    if not model.compartments:  # A dose is then only a row with an AMT, and enters nothing.
        own = without_doses(own)
    records = np.concatenate([added_rows(np.zeros(len(late)), own.dtype), own, switches])
    sources = np.concatenate([late, np.arange(count), emptied.repeat(4)])
    order = np.argsort(sources, kind="stable")
    is_original = (order >= len(late)) & (order < len(late) + count)
    expanded = study.with_rows(sources[order])
    observed = expanded.observed & is_original
    return replace(expanded, records=records[order], observed=observed), is_original
