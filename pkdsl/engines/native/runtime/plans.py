"""Carry out a subject's plan (see `events`) on jets."""

import math

from pkdsl.compiled import routine
from pkdsl.engines.events.plan import (
    ADD,
    ADVANCE,
    BOLUS,
    CONSTANT,
    DIVIDE,
    EMPTY,
    STATIC,
    SUBTRACT,
    Acting,
    Plan,
    PlanStep,
    Register,
)
from pkdsl.engines.failures import SOLVED
from pkdsl.engines.native.runtime.memory.entries import entries_at
from pkdsl.engines.native.runtime.memory.jets import (
    add_scaled,
    clear,
    copy,
    invert,
    multiply,
    set_constant,
)
from pkdsl.engines.native.runtime.memory.vectors import get, put
from pkdsl.engines.native.runtime.memory.work import Work
from pkdsl.engines.native.runtime.segments import advance

_registers_at, _steps_at, _acting_at = (
    entries_at(Register),
    entries_at(PlanStep),
    entries_at(Acting),
)


@routine
def present_plan(w: Work) -> Plan:
    """For a callback. Carrying out a plan reads neither its head nor its queue."""
    registers, steps = _registers_at(w.all_registers), _steps_at(w.all_steps)
    return Plan(None, registers, steps, _acting_at(w.all_acting), None)  # type: ignore[arg-type]


@routine
def fill_registers(w: Work, plan: Plan) -> None:
    size = w.size
    for k in range(plan.head[0]["registers"]):
        register, jet = plan.registers[k], w.registers + k * size
        left, right = w.registers + register["left"] * size, w.registers + register["right"] * size
        if register["operation"] == CONSTANT:
            set_constant(jet, register["value"], size)
        elif register["operation"] == STATIC:
            copy(
                jet,
                w.solver_jets + (register["left"] * w.solver_statics + register["right"]) * size,
                size,
            )
        elif register["operation"] <= SUBTRACT:
            add_scaled(jet, left, 1.0 if register["operation"] == ADD else -1.0, right, size)
        else:
            clear(jet, size)
            if register["operation"] == DIVIDE:
                invert(w, jet, right)
                right = jet
            multiply(w, jet, left, right)
            put(jet, register["value"])


@routine
def carry_out(w: Work, plan: Plan, index: int, end: int) -> int:
    """A step before `end` that is no reading or steady state. Returns 0 or a failure."""
    step = plan.steps[index]
    if step["kind"] == ADVANCE:
        return advance(w, plan, index, end) if w.states else SOLVED
    size, amount = w.size, w.x + step["target"] * w.size
    if step["kind"] == BOLUS:
        add_scaled(amount, amount, 1.0, w.registers + step["value"] * size, size)
    elif step["kind"] == EMPTY:
        clear(amount, size)
    else:
        set_initial(w, step["context"])
    w.reading, w.after_jump = w.x, 1
    return SOLVED


@routine
def set_initial(w: Work, context: int) -> None:
    for i in range(w.states):
        static = int(get(w.initial + i))
        if static < 0:
            clear(w.x + i * w.size, w.size)
        else:
            copy(
                w.x + i * w.size,
                w.solver_jets + (context * w.solver_statics + static) * w.size,
                w.size,
            )


@routine
def relative_correction(w: Work, extinct: float) -> float:
    """The largest of `correction` over `fixed`, among the amounts and their derivatives. One that
    may be dying out is not followed below the fraction `extinct` of its peak."""
    largest = 0.0
    for i in range(w.states):
        amount = abs(get(w.fixed + i * w.size)) + get(w.floors + i)
        if get(w.regrowing + i) and get(w.correction + i * w.size) * get(w.fixed + i * w.size) <= 0:
            amount += extinct * get(w.peak + i)
        for row in range(i * w.size, (i + 1) * w.size, w.width):
            for b in range(w.width):
                scale = abs(get(w.fixed + row + b)) + amount * get(w.allowance + b)
                relative = abs(get(w.correction + row + b)) / scale
                largest = max(largest, relative if relative < math.inf else math.inf)
    return largest
