"""Adaptive steps through a run of segments, explicit or implicit as the subject needs."""

import math

from pkdsl.compiled import callback, routine
from pkdsl.engines.accuracy import SHORTEST_STEP, SMALLEST_AMOUNT
from pkdsl.engines.failures import MOST_STEPS, NOT_FINITE, SOLVED, TOO_MANY_STEPS
from pkdsl.engines.native.runtime.integration.rates import (
    is_too_long,
    lack,
    nudge_to,
    rates_anywhere,
    stage,
)
from pkdsl.engines.native.runtime.integration.steppers import (
    explicit_stiffness,
    implicit_stiffness,
    interpolate,
    take_step,
)
from pkdsl.engines.native.runtime.memory.jets import copy, set_value
from pkdsl.engines.native.runtime.memory.vectors import get, invoke, put, rough_power
from pkdsl.engines.native.runtime.memory.work import SOLVER_CALL, SOURCES, Work

STIFF_ABOVE = 1.5
"""An explicit step of more than this many fastest time constants is limited by stability."""

WORTH_SWITCHING = 25
"""An implicit step costs several explicit ones, so it pays only if this many of those remain."""

SMALLEST_FRACTION = 1e-12
"""The least floor, over the largest dose or amount: an amount that starts from 0 needs one."""

FRACTION_OF_AGE = 0.5
"""Where the rates read a dose's age, the longest step over that age: later pulses are wider."""


@routine
def note_peaks(w: Work) -> None:
    """Update each amount's peak, and its floor: the size below which its error is absolute."""
    for i in range(w.states):
        peak = max(get(w.peak + i), abs(get(w.x + i * w.size)))
        put(w.peak + i, peak)
        w.scale = max(w.scale, peak)
        least = 0.0 if peak > 0 and get(w.initial + i) >= 0 else SMALLEST_FRACTION * w.scale
        floor = get(w.floor_fraction + i) * peak + least
        if w.depth < 1 and get(w.fading + i) and get(w.x + i * w.size) != 0:
            floor = max(w.depth * floor, SMALLEST_AMOUNT)
        if get(w.regrowing + i) and get(w.x + i * w.size) != 0:
            floor = SMALLEST_AMOUNT
        put(w.floors + i, floor)


@routine
def _restart(w: Work) -> None:
    """After a jump. The first step is short where a per-dose term may be about to rise."""
    note_peaks(w)
    fastest = 0.0
    for i in range(w.states):
        fastest = max(fastest, abs(get(w.stages + i * w.size)))
    w.is_stiff, w.step = 0, w.first_step
    if w.first_step == 0:
        w.step = min(w.span, 0.1 * w.scale / fastest) if fastest > 0 else w.span
    if w.timed:
        w.step = min(w.step, 1e-3 * w.span)


@routine
def _choose_method(w: Work, h: float) -> None:
    """Change method after a few steps in a row that would have suited the other."""
    if w.is_stiff:
        suits_other = w.step * implicit_stiffness(w) < 2 * STIFF_ABOVE
    else:
        suits_other = (
            w.span - w.done > WORTH_SWITCHING * h and h * explicit_stiffness(w) > STIFF_ABOVE
        )
    w.signs = w.signs + 1 if suits_other else max(w.signs - 1, 0)
    if w.signs == 4:
        w.is_stiff, w.signs = 1 - w.is_stiff, 0


@routine
def _leaps_zero(w: Work, time: float) -> bool:
    """Whether an amount has gone negative though nothing takes from it at zero.

    A saturated elimination has the same rate on both sides of its pole, so a step across it
    shows no error.
    """
    for i in range(w.states):
        amount, floor = w.y + i * w.size, get(w.floors + i)
        reached = get(amount)
        if reached < -floor <= get(w.x + i * w.size):
            set_value(amount, 0.0)
            rates_anywhere(w, 0, time, w.y, w.probe)
            set_value(amount, reached)
            if get(w.probe + i * w.size) >= 0:
                return True
    return False


@routine
def _try_step(w: Work, limit: float, may_grow: bool) -> float:
    """Step from `x` to `y`, at most to `limit`, and choose the next step. Returns the step if it is
    good, otherwise zero, or NaN if its result is not finite."""
    time, left = w.begin + w.done, limit - w.done
    h = left if 1.05 * w.step >= left else min(w.step, 0.5 * left)
    if w.too_long or w.too_long_for_dose:
        while h > SHORTEST_STEP * w.span and is_too_long(w, time, h):
            h = w.step = h / 2
    error = take_step(w, time, h)
    exponent = -1 / 8 if w.is_stiff else -1 / 10
    factor = 0.85 * rough_power(error + 1e-20, exponent) if error < 1e12 else 0.0
    if not error <= 1:
        w.step = h * min(max(factor, 0.1), 0.9)
        return 0.0 if error < math.inf else math.nan
    is_long = w.switches > 0 and h > 1e-7 * w.span
    if _leaps_zero(w, time + h) or (is_long and invoke(w.may_hide_crossing, w, time, h) > 0):
        w.step = h / 2
        return 0.0
    proposed = h * min(factor, 6.0 if may_grow else 1.0)
    w.step = max(proposed, w.step) if h < w.step and factor > 1 else proposed
    if w.aging:
        w.step = min(w.step, max(h, FRACTION_OF_AGE * (time + h - w.youngest)))
    if w.after_jump:
        w.after_jump, w.first_step = 0, h * min(factor, 3.0)
    return h


@callback(SOLVER_CALL, *SOURCES)
def integrate(w: Work, until: float, _: float) -> float:
    """Point `reading` at the amounts at the time `until` after `begin`. Returns 0 or a failure.

    A run that starts at a moment with derivatives (a lag, a switch) goes over to the plain clock
    half way. At its start the rates may be singular, and at its end a stiff system would have no
    time left to damp the error of that.
    """
    steps, may_grow, halfway = 0, True, (w.done + until) / 2
    while w.done < until:
        if w.is_shifted and w.done >= halfway:
            nudge_to(w, w.begin + w.done, -1)
            w.is_shifted, w.next_rates = 0, -1
        if w.next_rates < 0:
            rates_anywhere(w, w.rows, w.begin + w.done, w.x, w.stages)
        elif w.next_rates > 0:
            copy(w.stages, stage(w, w.next_rates), stage(w, 1) - w.stages)
        if w.after_jump and steps == 0:
            _restart(w)
        if w.is_stiff and not w.implicit:
            return lack(w)
        # Rates that follow the clock can surge at any time, and a reading is where that matters.
        stops = w.is_stiff + w.switches + w.dated > 0
        limit = halfway if w.is_shifted else until if stops else w.span
        h, w.next_rates, steps = _try_step(w, limit, may_grow), 0, steps + 1
        may_grow, w.steps_left = h > 0, w.steps_left - 1
        if steps > MOST_STEPS or w.steps_left < 0 or w.done + w.step == w.done or w.step < 1e-100:
            return NOT_FINITE if math.isnan(h) else TOO_MANY_STEPS
        if not may_grow:
            continue

        w.taken = invoke(w.locate, w, w.begin + w.done, h) if w.switches else h
        _choose_method(w, h)
        w.x, w.y, w.next_rates = w.y, w.x, 6
        w.done = limit if w.taken == limit - w.done else w.done + w.taken
        note_peaks(w)
        if w.switches and w.crossed >= 0:
            invoke(w.pass_crossing, w, w.begin + w.done, h)
            w.is_shifted, w.next_rates, halfway = w.rows > 0, 0, (w.done + until) / 2
    if w.is_shifted and until < w.span:
        nudge_to(w, w.begin + w.done, -1)
        w.is_shifted, w.next_rates = 0, -1
    w.reading = w.x
    if w.done > until:
        interpolate(w, 1 - (w.done - until) / w.taken)
        w.reading = w.between
    return SOLVED
