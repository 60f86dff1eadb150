"""The steady state of a dosing interval, with its derivatives."""

import math

from pkdsl.compiled import callback, routine
from pkdsl.engines.accuracy import DYING, EXTINCT
from pkdsl.engines.events.plan import (
    ADD_STEADY,
    Plan,
)
from pkdsl.engines.failures import NO_STEADY_STATE, SOLVED
from pkdsl.engines.native.runtime.integration.solver import note_peaks
from pkdsl.engines.native.runtime.memory.jets import (
    add_scaled,
    clear,
    copy,
    factorise,
    set_constant,
    set_value,
    solve,
)
from pkdsl.engines.native.runtime.memory.vectors import LANES, get, put
from pkdsl.engines.native.runtime.memory.work import SOLVER_CALL, SOURCES, Work
from pkdsl.engines.native.runtime.plans import (
    carry_out,
    present_plan,
    relative_correction,
    set_initial,
)
from pkdsl.engines.native.runtime.segments import advance_linearly

MOST_CYCLES, MOST_NEWTON_STEPS = 5000, 200
"""Dosing intervals in the search for a steady state."""

SMALLEST_PIVOT = 1e-9
"""Below this, `I - M` is singular: some total is conserved, and only plain intervals keep it."""

RUNAWAY = 1e3
"""Where the doses outpace a saturable elimination, Newton's method multiplies the amounts by more
than this, until `I - M` is singular. One more dose then changes them too little to be noticed."""

ROUNDING = 1e-13

STALLED = 20
"""Where the solver's choice of steps flips beside the fixed point, Newton's method hops to and fro
by the solver's error. After so many steps, a hop within the tolerance's square root will do."""


@routine
def _search(w: Work, plan: Plan, opening: int) -> int:
    """Find the fixed point of the interval that follows step `opening`.

    A few intervals are simply repeated. Newton's method follows, with the Jacobian M of the
    interval's map taken by finite differences. Run on whole jets, the same iteration converges to
    the fixed point's derivatives.

    A linear system has its exact M from the start, so each step gives one more order exactly. If
    it starts from amounts other than zero, one further step removes their rounding error.
    """
    size, count, step = w.size, w.states * w.size, plan.steps[opening]
    copy(w.saved, w.x, count)
    set_initial(w, step["context"])
    copy(w.fixed, w.x, count)
    has_matrix, next_try, newton_steps, previous = False, 0 if w.is_linear else 2, 0, 0.0
    scale_before_newton, exact_after = w.scale, 1 + min(w.rows, 2)
    for i in range(w.states):
        if get(w.initial + i) >= 0:
            exact_after = 2 + min(w.rows, 2)
    for cycle in range(MOST_CYCLES):
        status = _cycle(w, plan, opening, -1, 0.0)
        if status != SOLVED:
            return status
        add_scaled(w.correction, w.x, -1.0, w.fixed, count)
        is_still = relative_correction(w, EXTINCT) < ROUNDING
        if cycle >= next_try:
            has_matrix = _find_matrix(w, plan, opening)
            next_try, previous = MOST_CYCLES if has_matrix else 1 + cycle * 3 // 2, 0.0
        if newton_steps == 0:
            scale_before_newton = w.scale
        elif not has_matrix and w.scale > RUNAWAY * scale_before_newton:
            break
        if has_matrix:
            solve(w.cycle_factors, w.states, w.correction, size, size)
            newton_steps += 1
        _move(w, has_matrix)
        moved = relative_correction(w, EXTINCT)
        shrinks = moved / previous if previous > 0 else 0.0 if has_matrix else 1.0
        left = moved if has_matrix else 100 * moved / max(1 - shrinks, 0.0)
        is_found = left <= w.tolerance * (1e-3 if w.is_linear else 1.0)
        is_found |= has_matrix and newton_steps > STALLED and moved**2 <= w.tolerance
        if w.is_linear and has_matrix:
            is_found = newton_steps >= exact_after and moved < math.inf
        if is_still or is_found:
            _take(w, step["kind"] == ADD_STEADY)
            return SOLVED
        if newton_steps > MOST_NEWTON_STEPS:
            break
        if has_matrix and not w.is_linear and shrinks > 0.3:
            next_try = cycle + 1
        previous = moved
    return NO_STEADY_STATE


@routine
def _cycle(w: Work, plan: Plan, opening: int, disturbed: int, by: float) -> int:
    """One interval from `fixed`, with one amount changed if `disturbed` is a compartment."""
    copy(w.x, w.fixed, w.states * w.size)
    if disturbed >= 0:
        set_value(w.x + disturbed * w.size, get(w.x + disturbed * w.size) + by)
    w.last_of_run, w.after_jump, w.first_step = -1, 1, 0.0
    end = opening + 1 + plan.steps[opening]["target"]
    for k in range(opening + 1, end):
        status = carry_out(w, plan, k, end)
        if status != SOLVED:
            return status
    note_peaks(w)
    for i in range(w.states):
        if get(w.passive + i):
            copy(w.x + i * w.size, w.fixed + i * w.size, w.size)
    return SOLVED


@routine
def _find_matrix(w: Work, plan: Plan, opening: int) -> bool:
    """Factorise `I - M`. False if it is singular, the fixed point repels or an interval fails."""
    n, size = w.states, w.size
    for j in range(n):
        if not get(w.passive + j) and _column(w, plan, opening, j) != SOLVED:
            return False
        for i in range(n):
            slope = 0.0 if get(w.passive + i) or get(w.passive + j) else get(w.x + i * size)
            put(w.cycle_factors + i * n + j, (i == j) - slope)
    is_regular = factorise(w.cycle_factors, n)
    for i in range(n):
        is_regular &= get(w.cycle_factors + i * n + i) < 1 / SMALLEST_PIVOT
    return is_regular


@routine
def _column(w: Work, plan: Plan, opening: int, j: int) -> int:
    """Leave column `j` of M in the values of `x`. Returns 0 or a failure."""
    size, step = w.size, plan.steps[opening]
    if w.is_linear:
        for i in range(w.states):
            set_constant(w.x + i * size, 1.0 * (i == j), LANES)
        interval = plan.registers[step["value"]]["value"] - plan.registers[step["start"]]["value"]
        return advance_linearly(w, interval, True)
    by = 1e-4 * (get(w.peak + j) if get(w.peak + j) > 0 else 1e-6 * w.scale)
    if get(w.regrowing + j) and get(w.fixed + j * size) != 0:
        by = 1e-4 * get(w.fixed + j * size)
    status = _cycle(w, plan, opening, j, by)
    for k in range(0, w.states * size, size):
        put(w.x + k, (get(w.x + k) - (get(w.fixed + k) + get(w.correction + k))) / by)
    return status


@routine
def _move(w: Work, by_newton: bool) -> None:
    """Add `correction` to `fixed`, but let Newton's method send no amount below zero."""
    size, fraction = w.size, 1.0
    for i in range(0 if w.is_linear else w.states):
        amount, change = get(w.fixed + i * size), get(w.correction + i * size)
        if get(w.regrowing + i) and abs(amount + change) < DYING * amount:
            correction = w.correction + i * size
            clear(correction, size)
            add_scaled(correction, correction, DYING - 1, w.fixed + i * size, size)
        elif by_newton and amount > 1e-3 * get(w.peak + i) and change < -0.9 * amount:
            fraction = min(fraction, -0.9 * amount / change)
    add_scaled(w.fixed, w.fixed, fraction, w.correction, w.states * size)


@routine
def _take(w: Work, adds: bool) -> None:
    for i in range(w.states):
        k = i * w.size
        if get(w.passive + i):
            copy(w.x + k, w.saved + k, w.size)
        else:
            add_scaled(w.x + k, w.fixed + k, 1.0 if adds else 0.0, w.saved + k, w.size)
    w.reading, w.after_jump = w.x, 1


@callback(SOLVER_CALL, *SOURCES)
def steady_state(w: Work, opening: float, _: float) -> float:
    """Carry out the STEADY or ADD_STEADY step at this position. Returns 0 or a failure."""
    return _search(w, present_plan(w), int(opening))
