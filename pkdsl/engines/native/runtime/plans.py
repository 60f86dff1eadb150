"""Carry out a subject's plan (see `events`) on jets."""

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
    Plan,
)
from pkdsl.engines.failures import SOLVED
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
