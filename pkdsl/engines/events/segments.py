"""Planning the integration from one event to the next, in segments that end at the timers."""

import math

from pkdsl.engines.events.plan import (
    ADD,
    ADVANCE,
    CONSTANT,
    OFF,
    ON_CLOCK,
    ON_EACH_DOSE,
    PACES,
    TERM,
    WAITING,
    Plan,
    Subject,
)
from pkdsl.engines.events.writing import (
    add_step,
    claim_entry,
    combined_register,
    is_before,
    scaled_register,
    static_register,
    value_of,
)


def advance_to(plan: Plan, subject: Subject, until: int) -> None:
    """Integrate up to `until`, stopping at each timer. A timer fires after events at its time."""
    head = plan.head[0]
    if len(subject.timers) > 0 and not head["silent"]:
        head["flags"] = 0
        for k in range(head["queued"]):
            plan.queue[k]["flags"] = 0
        while _fire_timer(plan, subject, value_of(plan, head["now"]), value_of(plan, until)):
            pass
    add_segment(plan, until)


def _fire_timer(plan: Plan, subject: Subject, begin: float, end: float) -> bool:
    """Flag the timers that passed before `begin`; go on to the next before `end`, if any."""
    head = plan.head[0]
    soonest, chosen, owner, origin = math.inf, -1, -1, -1
    for index in range(len(subject.timers)):
        timer = subject.timers[index]
        threshold = subject.statics[head["context"], timer["threshold"]]
        each = timer["clock"] == ON_EACH_DOSE
        for k in range(head["first"] if each else -1, head["queued"] if each else 0):
            if each and plan.queue[k]["role"] != TERM:
                continue
            if (plan.queue[k]["flags"] if each else head["flags"]) >> index & 1:
                continue
            since = plan.queue[k]["since"] if each else head["latest"]
            pace = PACES[plan.queue[k]["node"]] if each and plan.queue[k]["node"] >= 0 else 1.0
            if timer["clock"] == ON_CLOCK:
                since, due = -1, threshold
            elif since < 0:
                due = -math.inf if threshold < 0 else math.inf
            else:
                due = value_of(plan, since) + threshold / pace
            if is_before(due, begin):
                _flag(plan, k, index)
            elif due < soonest and is_before(due, end):
                soonest, chosen, owner, origin = due, index, k, since
    if chosen < 0:
        return False
    time = static_register(plan, subject, head["context"], subject.timers[chosen]["threshold"], 0.0)
    if owner >= 0 and plan.queue[owner]["node"] >= 0:
        time = scaled_register(plan, 1 / PACES[plan.queue[owner]["node"]], time)
    add_segment(plan, time if origin < 0 else combined_register(plan, ADD, origin, time))
    _flag(plan, owner, chosen)
    return True


def _flag(plan: Plan, owner: int, timer: int) -> None:
    if owner < 0:
        plan.head[0]["flags"] |= 1 << timer
    else:
        plan.queue[owner]["flags"] |= 1 << timer


def add_segment(plan: Plan, until: int) -> None:
    head = plan.head[0]
    start, end = plan.registers[head["now"]], plan.registers[until]
    fixed = start["operation"] == CONSTANT and end["operation"] == CONSTANT
    idle = until == head["now"] or (fixed and not is_before(start["value"], end["value"]))
    if not (idle or head["silent"]):
        step = add_step(plan, ADVANCE, 0, until)
        for k in range(head["queued"]):
            entry = plan.queue[k]
            counts = entry["target"] >= 0 if entry["role"] == OFF else k >= head["first"]
            if counts and entry["role"] != WAITING:
                acting = plan.acting[claim_entry(plan, head["acting"])]
                head["acting"] += 1
                acting["role"], acting["target"] = entry["role"], entry["target"]
                acting["value"], acting["since"] = entry["value"], entry["since"]
                acting["flags"], acting["node"] = entry["flags"], entry["node"]
        step["last"] = head["acting"]
    head["now"] = until
