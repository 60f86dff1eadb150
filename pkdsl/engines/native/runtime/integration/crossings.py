"""Switches in `$DES` that the solver must find: conditions on amounts, and `FLOOR`."""

import math

from pkdsl.compiled import callback, routine
from pkdsl.engines.native.runtime.integration.rates import nudge, rates_anywhere, stage
from pkdsl.engines.native.runtime.integration.steppers import take_step
from pkdsl.engines.native.runtime.integration.tableaus import EXPLICIT_TIMES, IMPLICIT_TIMES
from pkdsl.engines.native.runtime.memory.jets import add_scaled, clear, set_value
from pkdsl.engines.native.runtime.memory.vectors import Address, get, put
from pkdsl.engines.native.runtime.memory.work import SOLVER_CALL, SOURCES, Work
from pkdsl.model.stages.switches import Test

POSITIVE, FLOOR = int(Test.POSITIVE), int(Test.FLOOR)

EXPLICIT_INSIDE, IMPLICIT_INSIDE = EXPLICIT_TIMES[:3], tuple(IMPLICIT_TIMES[:3].tolist())

RESOLVED = 0.01
"""How far a level may be from a parabola over one step, as a fraction of its size."""

GRAZING = 1e-3
"""A level that crosses at less than this fraction of its mean slope over the step was carried
across by the solver's error alone. The time of such a crossing is given no derivatives."""


@routine
def _level(w: Work, rates: Address, switch: int) -> Address:
    return rates + (w.states + switch) * w.size


@routine
def _excess(w: Work, level: float, switch: int) -> float:
    """How far a level is past the range of its flag. Above zero, it has crossed."""
    flag = get(w.flag_values + w.timers + switch)
    if get(w.tests + switch) == FLOOR:
        return max(flag - level, level - flag - 1)
    return -level if flag else level


@routine
def _at_stage(w: Work, index: int, switch: int) -> float:
    return get(_level(w, stage(w, index), switch))


@routine
def _settle(w: Work, time: float) -> None:
    """Set every flag from its level, which may read the flags before it. Fills stage 0."""
    for _ in range(w.switches + 1):
        rates_anywhere(w, w.rows, time, w.x, w.stages)
        changed = False
        for switch in range(w.switches):
            level, test = get(_level(w, w.stages, switch)), get(w.tests + switch)
            flag = 1.0 * (level > 0 if test == POSITIVE else level >= 0)
            if test == FLOOR:
                flag = level // 1 if math.isfinite(level) else 0.0
            changed |= flag != get(w.flag_values + w.timers + switch)
            put(w.flag_values + w.timers + switch, flag)
        if not changed:
            return


@callback(SOLVER_CALL, *SOURCES)
def settle(w: Work, time: float, _: float) -> float:
    _settle(w, time)
    return 0.0


@callback(SOLVER_CALL, *SOURCES)
def may_hide_crossing(w: Work, _: float, __: float) -> float:
    """Whether a level may have crossed within the last step and come back by its end.

    A level that follows the clock can do anything while the amounts do little, so it must also be
    close to the parabola through three of its stages.
    """
    c1, c2, c3 = IMPLICIT_INSIDE if w.is_stiff else EXPLICIT_INSIDE
    for switch in range(w.switches):
        start, end = _at_stage(w, 0, switch), _at_stage(w, 6, switch)
        curvature = ((_at_stage(w, 2, switch) - start) / c2 - (end - start)) / (c2 - 1)
        slope = end - start - curvature
        for index, c in ((1, c1), (3, c3)):
            level = _at_stage(w, index, switch)
            size = abs(start) + abs(level) + abs(end)
            if w.timed and abs(start + c * (slope + c * curvature) - level) > RESOLVED * size:
                return 1.0
        turn = -slope / (2 * curvature)
        stays = _excess(w, start, switch) < 0 and _excess(w, end, switch) <= 0
        if stays and 0 < turn < 1 and _excess(w, start + turn * slope / 2, switch) > 0:
            return 1.0
    return 0.0


@callback(SOLVER_CALL, *SOURCES)
def locate(w: Work, time: float, h: float) -> float:
    """After a step of `h`, step again to just past its first crossing, by the Illinois method.

    Returns that step. `crossed` is the switch or -1, and `rise` its level's change over all of `h`.
    """
    crossed, long, rise = -1, h, 0.0
    for switch in range(w.switches):
        below = _excess(w, _at_stage(w, 0, switch), switch)
        above = _excess(w, _at_stage(w, 6, switch), switch)
        if not above > 0:
            continue
        crossed, rise, short, side = switch, (above - below) * h / long, 0.0, 0
        for _ in range(200):
            if long - short <= 1e-12 * (h + 1e-3 * abs(time)):
                break
            fraction = below / (below - above) if below <= 0 else 0.5
            trial = short + min(max(fraction, 1e-4), 1 - 1e-4) * (long - short)
            take_step(w, time, trial)
            found = _excess(w, _at_stage(w, 6, switch), switch)
            if found > 0:
                long, above, below, side = trial, found, below / 2 if side > 0 else below, 1
            else:
                short, below, above, side = trial, found, above / 2 if side < 0 else above, -1
        take_step(w, time, long)
    w.crossed, w.rise = crossed, rise
    return long


@routine
def _follow(w: Work, time: float, switch: int, h: float, rise: float) -> None:
    """Give the amounts and the clock the derivatives of the moment at which a level has crossed.

    That is the moment at which the level's own derivatives vanish. Each Newton step towards it gets
    one more order right. Over the step `h`, the level changed by `rise`.
    """
    size, delta, probe = w.size, 1e-5 * h, stage(w, 3)
    rates_anywhere(w, w.rows, time, w.x, w.stages)
    slope = 0.0
    for side in (-1.0, 1.0):
        add_scaled(w.y, w.x, side * delta, w.stages, w.states * size)
        rates_anywhere(w, 0, time + side * delta, w.y, probe)
        slope += side * get(_level(w, probe, switch)) / (2 * delta)
    if abs(slope) * h > GRAZING * rise:
        for _ in range(3):
            rates_anywhere(w, w.rows, time, w.x, probe)
            clear(w.shift, size)
            add_scaled(w.shift, w.shift, -1 / slope, _level(w, probe, switch), size)
            set_value(w.shift, 0.0)
            nudge(w, time)


@callback(SOLVER_CALL, *SOURCES)
def pass_crossing(w: Work, time: float, h: float) -> float:
    """Take the flags over the crossing that `locate` has found."""
    if w.rows > 0:
        _follow(w, time, w.crossed, h, w.rise)
    _settle(w, time)
    return 0.0
