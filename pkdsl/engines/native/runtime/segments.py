"""The ADVANCE steps of a plan: exactly for a linear system, or handed to the solver in runs.

A *run* is a stretch of segments with only readings between them. The solver steps over those, and
interpolates.
"""

import math

from pkdsl.compiled import routine
from pkdsl.engines.events.plan import (
    ACTING,
    ADVANCE,
    CONSTANT,
    OFF,
    READ,
    TERM,
    Plan,
    PlanStep,
)
from pkdsl.engines.failures import SOLVED
from pkdsl.engines.native.runtime.integration.rates import acting, lack, nudge_to, run, set_timers
from pkdsl.engines.native.runtime.memory.jets import add_scaled, clear, copy
from pkdsl.engines.native.runtime.memory.vectors import get, invoke, put
from pkdsl.engines.native.runtime.memory.work import FORCED, FREE, Work

_ACTING_SIZE = ACTING.itemsize // 8


@routine
def advance(w: Work, plan: Plan, index: int, end: int) -> int:
    """Carry out step `index`, which is among those before `end`. Returns 0 or a failure."""
    step = plan.steps[index]
    moment = w.registers + step["value"] * w.size
    status, is_solved = SOLVED, False
    if index > w.last_of_run:
        _open(w, plan, step)
        w.last_of_run, w.span = index, get(moment) - w.begin
        is_solved = w.span <= 0 or w.is_linear > 0
        if not is_solved:
            _open_run(w, plan, index, end)
        elif w.span > 0:
            status = advance_linearly(w, w.span, False)
    if not is_solved:
        status = int(invoke(w.integrate, w, get(moment) - w.begin, 0.0))
    if status != SOLVED:
        return status
    if index == w.last_of_run:
        w.reading = w.x
        if w.is_shifted or plan.registers[step["value"]]["operation"] != CONSTANT:
            nudge_to(w, get(moment), moment)
    return SOLVED


@routine
def _open(w: Work, plan: Plan, step: PlanStep) -> None:
    start = w.registers + step["start"] * w.size
    w.begin, w.latest, w.flags = get(start), step["latest"], step["flags"]
    w.acting = w.all_acting + step["first"] * _ACTING_SIZE
    w.acting_count = step["last"] - step["first"]
    w.context = step["context"]
    w.statics_here = w.solver_jets + step["context"] * w.solver_statics * w.size
    w.is_shifted = w.rows > 0 and plan.registers[step["start"]]["operation"] != CONSTANT
    set_timers(w, step["flags"])
    copy(w.clocks, start, w.size)
    if w.switches > 0:
        invoke(w.settle, w, w.begin, 0.0)


@routine
def _open_run(w: Work, plan: Plan, index: int, end: int) -> None:
    """Find how far the run goes, and prepare the solver for it."""
    first = plan.steps[index]
    for k in range(index + 1, end):
        step = plan.steps[k]
        if step["kind"] == READ:
            continue
        span = plan.registers[step["value"]]["value"] - w.begin if step["kind"] == ADVANCE else 0.0
        if span <= w.span or not continues(plan, first, step):
            break
        w.last_of_run, w.span = k, span
    w.done, w.signs, w.next_rates = 0.0, 0, -1
    if w.aging:
        youngest = plan.registers[w.latest]["value"] if w.latest >= 0 else -math.inf
        for k in range(w.acting_count):
            if acting(w, k)["role"] == TERM:
                youngest = max(youngest, plan.registers[acting(w, k)["since"]]["value"])
        w.after_jump |= youngest != w.youngest
        w.youngest = youngest


@routine
def continues(plan: Plan, first: PlanStep, step: PlanStep) -> bool:
    count = step["last"] - step["first"]
    alike = (
        plan.registers[step["start"]]["operation"] == CONSTANT
        and count == first["last"] - first["first"]
    )
    alike &= step["context"] == first["context"] and step["latest"] == first["latest"]
    for k in range(count if alike else 0):
        a, b = plan.acting[first["first"] + k], plan.acting[step["first"] + k]
        alike &= a["role"] == b["role"] and a["target"] == b["target"] and a["value"] == b["value"]
        alike &= a["since"] == b["since"] and a["flags"] == b["flags"]
    return alike and step["flags"] == first["flags"]


@routine
def advance_linearly(w: Work, span: float, is_free: bool) -> int:
    """Take `x` over `span`: in closed form where that is well conditioned, otherwise by the matrix
    exponential. If `is_free`, nothing flows in, and only the values are computed."""
    has_form, is_forced = w.decomposition_size > 0, w.produces > 0
    if is_forced or w.acting_count > 0:
        clear(w.inflow, w.states * w.size)
    for k in range(w.acting_count):
        entry = acting(w, k)
        if entry["role"] == OFF:
            has_form = False
        else:
            inflow, is_forced = w.inflow + entry["target"] * w.size, True
            add_scaled(inflow, inflow, 1.0, w.registers + entry["value"] * w.size, w.size)
    if has_form and w.decomposed != w.context:
        run(w, w.decompose, w.rows, w.x, w.clocks, w.length, w.decomposition)
        w.decomposed = w.context
    if not (has_form and get(w.decomposition)):
        if not w.propagate:
            return lack(w)
        return int(invoke(w.propagate, w, span, FREE if is_free else FORCED * is_forced))
    put(w.length, span)
    run(w, w.free, 0 if is_free else w.rows, w.x, w.decomposition, w.length, w.y)
    w.x, w.y = w.y, w.x
    if is_forced and not is_free:
        run(w, w.forced, w.rows, w.inflow, w.decomposition, w.length, w.y)
        add_scaled(w.x, w.x, 1.0, w.y, w.states * w.size)
    return SOLVED
