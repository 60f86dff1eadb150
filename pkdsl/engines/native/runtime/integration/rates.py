"""The right-hand side of a segment: the model's rates, and what the plan says is acting."""

from pkdsl.compiled import inlined, routine
from pkdsl.engines.events.plan import INFUSION, OFF, PACES, PIECES, TERM, Acting
from pkdsl.engines.failures import NOT_FINITE
from pkdsl.engines.native.runtime.memory.entries import entries_at
from pkdsl.engines.native.runtime.memory.jets import (
    add_scaled,
    clear,
    copy,
    has_derivatives,
    multiply,
    set_value,
)
from pkdsl.engines.native.runtime.memory.vectors import Address, call, get, put
from pkdsl.engines.native.runtime.memory.work import Work

JACOBIAN = -1
"""In place of `rows`: values with their derivatives by the amounts, `jacobian_width` apart."""

_acting_at = entries_at(Acting)


@inlined
def acting(w: Work, index: int) -> Acting:
    return _acting_at(w.acting)[index]


@inlined
def lack(w: Work) -> int:
    """Fail for want of a callback that is compiled only when a subject turns out to need it."""
    w.is_lacking = 1
    return NOT_FINITE


@inlined
def run(
    w: Work,
    function: int,
    rows: int,
    amounts: Address,
    extras: Address,
    plain: Address,
    out: Address,
) -> None:
    """Call a stage of the solver."""
    width = w.jacobian_width if rows == JACOBIAN else w.width
    call(function, (w.size, width, rows, amounts, w.statics_here, extras, plain, out, w.networks))


@inlined
def rates(w: Work, rows: int, time: float, x: Address, out: Address) -> None:
    """Each DADT, then each switch's level. The derivatives of the time are those in `clocks`."""
    if w.timed:
        _set_clocks(w, time)
    run(w, w.rates_jacobian if rows == JACOBIAN else w.rates, rows, x, w.clocks, w.flag_values, out)
    if w.acting_count > 0:
        _add_acting(w, rows, x, out)


@inlined
def _set_age(w: Work, age: Address, since: int) -> None:
    """A dose that ties with a record may be a rounding error later, but its age is not negative."""
    add_scaled(age, w.clocks, -1.0, w.registers + since * w.size, w.size)
    set_value(age, max(get(age), 0.0))


@routine
def _set_clocks(w: Work, time: float) -> None:
    set_value(w.clocks, time)
    if w.latest >= 0:
        _set_age(w, w.clocks + w.size, w.latest)
    else:
        clear(w.clocks + w.size, w.size)


@inlined
def set_timers(w: Work, flags: int) -> None:
    for k in range(w.timers):
        put(w.flag_values + k, flags >> k & 1)


@inlined
def _set_dose(w: Work, entry: Acting) -> None:
    """The age, amount and timers that a per-dose term reads."""
    _set_age(w, w.clocks + 2 * w.size, entry["since"])
    copy(w.clocks + 3 * w.size, w.registers + entry["value"] * w.size, w.size)
    set_timers(w, w.flags | entry["flags"])
    if entry["node"] >= 0:
        _take_piece(w, w.clocks + 2 * w.size, w.clocks + 3 * w.size, entry["node"])


@routine
def _take_piece(w: Work, age: Address, amount: Address, node: int) -> None:
    """From the time since an infusion began and its rate, to a piece's age and amount."""
    multiply(w, amount, amount, age)
    add_scaled(amount, amount, PIECES[node] - 1, amount, w.size)
    add_scaled(age, age, PACES[node] - 1, age, w.size)


@routine
def is_too_long(w: Work, time: float, h: float) -> bool:
    """Whether a step of `h` from `x` may miss something that the clocks do to the rates."""
    _set_clocks(w, time)
    put(w.clocks + 4 * w.size, h)
    put(w.clocks + 5 * w.size, h if w.latest >= 0 else 0.0)
    if w.too_long:
        run(w, w.too_long, 0, w.x, w.clocks, w.flag_values, w.spare)
        if get(w.spare) > 0:
            return True
    for k in range(w.acting_count if w.too_long_for_dose else 0):
        if acting(w, k)["role"] == TERM:
            _set_dose(w, acting(w, k))
            run(w, w.too_long_for_dose, 0, w.x, w.clocks, w.flag_values, w.spare)
            if get(w.spare) > 0:
                return True
    return False


@routine
def _add_acting(w: Work, rows: int, x: Address, out: Address) -> None:
    size = w.size
    stride = w.jacobian_width if rows == JACOBIAN else size
    for k in range(w.acting_count):
        entry = acting(w, k)
        target, value = out + entry["target"] * stride, w.registers + entry["value"] * size
        if entry["role"] == INFUSION and rows == JACOBIAN:
            set_value(target, get(target) + get(value))
        elif entry["role"] == INFUSION:
            add_scaled(target, target, 1.0, value, size)
        elif entry["role"] == TERM:
            _set_dose(w, entry)
            function = get((w.term_jacobian if rows == JACOBIAN else w.term) + entry["target"])
            run(w, int(function), rows, x, w.clocks, w.flag_values, w.spare)
            add_scaled(out, out, 1.0, w.spare, w.states * stride)
    for k in range(w.acting_count):
        if acting(w, k)["role"] == OFF:
            clear(out + acting(w, k)["target"] * stride, stride)


@routine
def rates_anywhere(w: Work, rows: int, time: float, x: Address, out: Address) -> None:
    """`rates`, not inlined."""
    rates(w, rows, time, x, out)


@inlined
def stage(w: Work, index: int) -> Address:
    """One of eight places for what `rates` gives."""
    return w.stages + index * (w.states + w.switches) * w.size


@routine
def nudge(w: Work, time: float) -> None:
    """Integrate over `shift`, a time whose value is zero but whose derivatives are not.

    This is how a lag, a duration or the moment of a switch reaches the sensitivities. The cube of
    such a time vanishes in a jet, so one step of Heun's method is exact.
    """
    size, before, after = w.size, stage(w, 1), stage(w, 2)
    rates_anywhere(w, w.rows, time, w.x, before)
    for i in range(w.states):
        multiply(w, before + i * size, before + i * size, w.shift)
    add_scaled(w.y, w.x, 1.0, before, w.states * size)
    add_scaled(w.clocks, w.clocks, 1.0, w.shift, size)
    rates_anywhere(w, w.rows, time, w.y, after)
    for i in range(w.states):
        multiply(w, after + i * size, after + i * size, w.shift)
    add_scaled(w.x, w.y, -0.5, before, w.states * size)
    add_scaled(w.x, w.x, 0.5, after, w.states * size)


@routine
def nudge_to(w: Work, time: float, moment: Address) -> None:
    """Give the clock the derivatives of a register, or with -1 none."""
    clear(w.shift, w.size)
    if moment >= 0:
        copy(w.shift, moment, w.size)
    add_scaled(w.shift, w.shift, -1.0, w.clocks, w.size)
    if w.rows > 0 and has_derivatives(w.shift, w.size):
        set_value(w.shift, 0.0)
        nudge(w, time)
