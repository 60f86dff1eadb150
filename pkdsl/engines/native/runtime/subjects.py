"""The native engine's entry point: the loop over subjects."""

import math
from types import FunctionType

import numpy as np
from numpy.typing import NDArray

from pkdsl.compiled import entry_point, inlined, routine
from pkdsl.engines.accuracy import next_depth
from pkdsl.engines.contract import Floats, Integers
from pkdsl.engines.events import doses, horizon, scheduler, segments, steady, writing
from pkdsl.engines.events.horizon import AGES, horizon_of
from pkdsl.engines.events.plan import (
    ADVANCE,
    READ,
    STEADY,
    ClockTimer,
    DoseRoute,
    Entries,
    Plan,
    PlanStep,
    Subject,
)
from pkdsl.engines.events.scheduler import schedule
from pkdsl.engines.failures import PLAN_FULL, SOLVED
from pkdsl.engines.native.runtime.directions import choose_directions, expand
from pkdsl.engines.native.runtime.integration.rates import run
from pkdsl.engines.native.runtime.memory.entries import first_entry
from pkdsl.engines.native.runtime.memory.jets import add_scaled, clear
from pkdsl.engines.native.runtime.memory.vectors import LANES, Address, call, get, invoke, put
from pkdsl.engines.native.runtime.memory.work import SOURCES, Work
from pkdsl.engines.native.runtime.plans import carry_out, fill_registers

NO_BUDGET, FIRST_BUDGET = 2**62, 2**61
"""A subject's allowance of solver steps (see `Job.step_budget`). `FIRST_BUDGET` marks a subject
that has not been solved yet: its first solution sets its budget."""

Records = NDArray[np.void]
Flags = NDArray[np.bool_]
StudyArrays = tuple[Records, Flags, Floats, Integers, Integers, Floats, Integers, Floats, Flags]
"""As `solve_subjects` unpacks it. numba takes a plain tuple from Python faster than a named one."""

routine(next_depth)
for _module in (writing, segments, doses, steady, scheduler, horizon):
    for _function in vars(_module).values():
        if isinstance(_function, FunctionType) and _function.__module__ == _module.__name__:
            routine(_function)


@entry_point(*SOURCES)
def solve_subjects(
    work: Entries[Work],
    plan: tuple[Records, ...],
    study: StudyArrays,
    model: tuple[Entries[DoseRoute], Entries[ClockTimer], Integers],
    scratch: tuple[Floats, Floats, Integers, Integers],
    subjects: Integers,
    parameters: Floats,
    etas: Floats,
    errors: Floats,
    jets: Floats,
    starts: Integers,
    status: Integers,
) -> bool:
    """Fill `jets` and `status`. Returns False at once if a subject needs a larger plan, or a
    callback that is lacking."""
    w, (head, registers, steps, acting, queue) = work[0], plan
    w.all_registers, w.all_steps = int(registers.ctypes.data >> 3), int(steps.ctypes.data >> 3)
    w.all_acting = int(acting.ctypes.data >> 3)
    tables = Plan(
        first_entry(head),
        first_entry(registers),
        first_entry(steps),
        first_entry(acting),
        first_entry(queue),
    )
    records, wanted, values, rows, of_records, contexts, context_starts, largest, repeats = study
    routes, timers, slots = model
    statics, sizes, budgets, steps_taken = scratch
    _take_parameters(w, parameters)
    for task in range(len(subjects)):
        i = subjects[task]
        own = contexts[context_starts[i] : context_starts[i + 1]]
        _individual(w, own, slots, etas[task], statics)
        choose_directions(w, len(own))
        a, b = rows[i], rows[i + 1]
        subject = Subject(
            records[a:b], wanted[a:b], of_records[a:b], statics, routes, timers, w.own_doses > 0
        )
        age = _horizon(w, subject, len(own), sizes) if repeats[i] and w.shapes else math.inf
        status[task] = schedule(tables, subject, age)
        if status[task] == PLAN_FULL:
            return False
        _mark_regrowing(w, len(own))
        w.depth = 1.0
        while status[task] == SOLVED:
            w.scale, w.steps_left, w.lowest = largest[i], budgets[i], 1.0
            status[task] = _walk(w, tables, values[a:b], errors, jets, starts[task])
            if w.is_lacking:
                return False
            steps_taken[0] += budgets[i] - w.steps_left
            depth = next_depth(w.depth, w.lowest)
            if depth == w.depth or w.steps_left == budgets[i]:  # a linear system has no tolerance
                break
            w.depth = depth
        if status[task] == SOLVED and budgets[i] == FIRST_BUDGET:
            used = FIRST_BUDGET - w.steps_left
            budgets[i] = 50 * used + 300 * head[0]["steps"] + 5000
    return True


@routine
def _take_parameters(w: Work, parameters: Floats) -> None:
    """Copy the parameters, and say how much error each one's derivatives may have.

    The unit of a derivative is the amount over the parameter, or over 1 for a smaller one.
    """
    for k in range(len(parameters)):
        put(w.given + k if k < w.parameters else w.weight_values + k - w.parameters, parameters[k])
        if k < w.parameters and get(w.seeds + k) > 0:
            put(
                w.full_allowance + int(get(w.seeds + k)),
                get(w.full_allowance) / max(abs(parameters[k]), 1.0),
            )


@routine
def _individual(w: Work, contexts: Floats, slots: Integers, etas: Floats, statics: Floats) -> None:
    """The statics of each context, whose last columns are the occasions."""
    columns = contexts.shape[1] - w.occasion_columns
    for context in range(len(contexts)):
        for k in range(w.etas):
            slot, column = slots[k, 0], slots[k, 2]
            if slot >= 0 and column >= 0:
                slot += slots[k, 1] * int(contexts[context, columns + column])
            put(w.given + w.parameters + k, etas[slot] if slot >= 0 else 0.0)
            put(w.seeds + w.parameters + k, 1 + slot)
        for k in range(columns):
            put(w.given + w.parameters + w.etas + k, contexts[context, k])
        out = w.full_statics + context * w.statics * w.full_size
        _run_full(w, w.individual, out, w.seeds, w.given, out)
        for k in range(w.solver_statics):
            statics[context, k] = get(out + k * w.full_size)


@inlined
def _mark_regrowing(w: Work, contexts: int) -> None:
    """An amount that can grow in any context must keep its digits in those before it too."""
    for i in range(w.states):
        grows, static = get(w.always_regrowing + i), int(get(w.regrowing_if + i))
        for context in range(contexts if static >= 0 else 0):
            grows += get(w.full_statics + (context * w.statics + static) * w.full_size)
        put(w.regrowing + i, grows)


@routine
def _run_full(
    w: Work, function: int, statics: Address, extras: Address, plain: Address, out: Address
) -> None:
    call(
        function,
        (
            w.full_size,
            w.full_width,
            w.rows,
            w.full_amounts,
            statics,
            extras,
            plain,
            out,
            w.full_networks,
        ),
    )


@routine
def _horizon(w: Work, subject: Subject, contexts: int, sizes: Floats) -> float:
    oldest = 0.0
    for context in range(contexts):
        w.statics_here = w.solver_jets + context * w.solver_statics * w.size
        for k in range(len(AGES)):
            put(w.clocks + 2 * w.size, AGES[k])
            run(w, w.decay, 0, w.x, w.clocks, w.flag_values, w.spare)
            for shape in range(w.shapes):
                sizes[shape, k] = get(w.spare + shape * w.size)
        for shape in range(w.shapes):
            oldest = max(oldest, horizon_of(sizes[shape], subject, context))
    return oldest


@routine
def _walk(w: Work, plan: Plan, values: Floats, errors: Floats, jets: Floats, row: int) -> int:
    """Carry out the plan, writing readings from `row` on. Returns 0 or a failure."""
    fill_registers(w, plan)
    clear(w.peak, w.states)
    w.last_of_run, w.decomposed, w.first_step, w.youngest = -1, -1, 0.0, -math.inf
    w.prepared, w.step_count = -1, plan.head[0]["steps"]
    k = 0
    while k < plan.head[0]["steps"]:
        step, status = plan.steps[k], SOLVED
        if step["kind"] == READ:
            for column in range(w.columns):
                put(w.record + column, values[step["target"], column])
            for error in range(w.errors):
                put(w.record + w.columns + error, errors[row, error] if len(errors) else 0.0)
            _read(
                w,
                step,
                int(jets.ctypes.data >> 3) + row * w.outputs * (w.full_size if w.rows else 1),
            )
            row += 1
        elif step["kind"] >= STEADY:
            status = int(invoke(w.steady_state, w, k, 0.0))
            k += step["target"]
        elif w.repeat and step["kind"] == ADVANCE and k > w.last_of_run:
            status = int(invoke(w.repeat, w, k, 0.0))
            k = w.last_taken
        else:
            status = carry_out(w, plan, k, plan.head[0]["steps"])
        if status != SOLVED:
            return status
        k += 1
    return SOLVED


@routine
def _read(w: Work, step: PlanStep, out: Address) -> None:
    for i in range(w.states):
        if get(w.is_read + i):
            expand(w, w.full_amounts + i * w.full_size, w.reading + i * w.size)
            amount = abs(get(w.reading + i * w.size))
            if get(w.logged + i) and 0 < amount < w.lowest * get(w.peak + i):
                w.lowest = amount / get(w.peak + i)
    if w.reads_clocks:
        time = w.registers + step["value"] * w.size
        latest = w.registers + step["latest"] * w.size if step["latest"] >= 0 else time
        put(w.full_clocks, get(time))
        add_scaled(w.shift, time, -1.0, latest, w.size)
        put(w.shift, max(get(w.shift), 0.0))
        expand(w, w.full_clocks + w.full_size, w.shift)
    statics = w.full_statics + step["context"] * w.statics * w.full_size
    _run_full(w, w.output, statics, w.full_clocks, w.record, out if w.rows else w.results)
    if w.rows == 0:
        for k in range(w.outputs):
            put(out + k, get(w.results + k * LANES))
