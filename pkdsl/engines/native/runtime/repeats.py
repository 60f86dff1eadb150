"""A long series of equal doses, which is solved only until each interval repeats the last."""

import math

from pkdsl.compiled import callback, routine
from pkdsl.engines.accuracy import TIE
from pkdsl.engines.events.plan import ADVANCE, BOLUS, TERM, Plan, PlanStep
from pkdsl.engines.failures import SOLVED
from pkdsl.engines.native.runtime.memory.jets import add_scaled, clear, copy
from pkdsl.engines.native.runtime.memory.vectors import LANES, get, load, magnitude, spread, total
from pkdsl.engines.native.runtime.memory.work import SOLVER_CALL, SOURCES, Work
from pkdsl.engines.native.runtime.plans import carry_out, present_plan, relative_correction
from pkdsl.engines.native.runtime.segments import continues

LONGEST_PERIOD = 64
"""In steps of the plan: enough for a week of different doses."""

FEWEST_PERIODS = 4
"""Two intervals are solved before any is left out."""


@routine
def _is_shifted(w: Work, early: int, late: int, by: float) -> bool:
    """Whether register `late` is `early` plus a number, so that their derivatives are the same."""
    first, second = w.registers + early * w.size, w.registers + late * w.size
    if not abs(get(second) - get(first) - by) <= TIE * max(abs(get(first)), abs(get(second))):
        return False
    differences = spread(0.0)
    for k in range(LANES, w.size, LANES):
        differences = differences + magnitude(load(second + k) - load(first + k))
    found = total(differences)
    for k in range(1, LANES):
        found += abs(get(second + k) - get(first + k))
    return found == 0


@routine
def _repeats(w: Work, plan: Plan, a: PlanStep, b: PlanStep, interval: float) -> bool:
    """Whether step `b` does what `a` did, `interval` later."""
    if a["kind"] != b["kind"] or a["target"] != b["target"]:
        return False
    if a["kind"] != ADVANCE:
        return a["kind"] == BOLUS and _is_shifted(w, a["value"], b["value"], 0.0)
    count = a["last"] - a["first"]
    if a["context"] != b["context"] or a["flags"] != b["flags"] or count != b["last"] - b["first"]:
        return False
    alike = _is_shifted(w, a["start"], b["start"], interval)
    alike &= _is_shifted(w, a["value"], b["value"], interval)
    if w.aging and max(a["latest"], b["latest"]) >= 0:
        alike &= min(a["latest"], b["latest"]) >= 0
        alike = alike and _is_shifted(w, a["latest"], b["latest"], interval)
    for k in range(count):
        x, y = plan.acting[a["first"] + k], plan.acting[b["first"] + k]
        alike &= x["role"] == y["role"] and x["target"] == y["target"]
        alike &= x["flags"] == y["flags"] and x["node"] == y["node"]
        alike = alike and (x["value"] < 0 or _is_shifted(w, x["value"], y["value"], 0.0))
        alike = alike and (x["role"] != TERM or _is_shifted(w, x["since"], y["since"], interval))
    return alike


@routine
def _count_periods(w: Work, plan: Plan, first: int, period: int) -> int:
    """How many times in a row the `period` steps from `first` are taken."""
    start, again = plan.steps[first]["start"], plan.steps[first + period]["start"]
    interval, k = plan.registers[again]["value"] - plan.registers[start]["value"], first + period
    while k < w.step_count:
        count, offset = (k - first) // period, (k - first) % period
        if not _repeats(w, plan, plan.steps[first + offset], plan.steps[k], count * interval):
            break
        k += 1
    return (k - first) // period


@routine
def _take_periods(w: Work, plan: Plan, first: int, period: int, periods: int) -> int:
    """Leave out the rest, once the change over one is no longer growing and would stay within the
    tolerance even if all the rest had it too. Amounts that no DADT reads go on gaining as much."""
    size, count, previous = w.size, w.states * w.size, -1.0
    for done in range(periods):
        copy(w.fixed, w.x, count)
        start = first + done * period
        for k in range(start, start + period):
            status = carry_out(w, plan, k, start + period)
            if status != SOLVED:
                return status
        add_scaled(w.saved, w.x, -1.0, w.fixed, count)
        copy(w.correction, w.saved, count)
        for i in range(w.states):
            if get(w.unread + i):
                clear(w.correction + i * size, size)
        change, left = relative_correction(w, 0.0), periods - done - 1
        if change <= previous and change * left <= w.tolerance:
            for i in range(w.states):
                if get(w.unread + i):
                    add_scaled(w.x + i * size, w.x + i * size, 1.0 * left, w.saved + i * size, size)
            break
        previous = change if change < math.inf else -1.0
    w.reading = w.x
    return SOLVED


@callback(SOLVER_CALL, *SOURCES)
def repeat(w: Work, index: float, _: float) -> float:
    """Carry out the ADVANCE step at this position, which opens a run, and with it the steps that
    repeat from there, if any do. Sets `last_taken`. Returns 0 or a failure."""
    plan, first = present_plan(w), int(index)
    for period in range(1, min(LONGEST_PERIOD, (w.step_count - first) // FEWEST_PERIODS) + 1):
        last, following = plan.steps[first + period - 1], plan.steps[first + period]
        if last["kind"] != ADVANCE and last["kind"] != BOLUS:
            break
        # An interval ends at an event, and not just at a record that the solver would step over.
        if following["kind"] != ADVANCE or (
            last["kind"] == ADVANCE and continues(plan, last, following)
        ):
            continue
        periods = _count_periods(w, plan, first, period)
        if periods >= FEWEST_PERIODS:
            w.last_taken = first + period * periods - 1
            return _take_periods(w, plan, first, period, periods)
    w.last_taken = first
    return carry_out(w, plan, first, w.step_count)
