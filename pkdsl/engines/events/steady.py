"""Planning the dosing interval of a steady-state record."""

import math

from pkdsl.engines.events.doses import run_until, switch_on
from pkdsl.engines.events.plan import (
    ADD_STEADY,
    EMPTY,
    INFUSION,
    OFF,
    STEADY,
    Plan,
    Queued,
    Subject,
)
from pkdsl.engines.events.writing import (
    add_step,
    constant_register,
    record_failure,
    static_register,
    value_of,
)
from pkdsl.engines.failures import BAD_RATE, ENDLESS_INFUSION, ENDLESS_TERM

MOST_EARLIER_DOSES = 5000
"""How many doses of a steady-state series may still be entering or acting at once."""


def add_steady_state(
    plan: Plan, subject: Subject, row: int, time: int, first: int, lasting: float
) -> None:
    """Plan the interval that ends at the record, for the series queued from `first` on.

    The series starts early enough to hold every dose that acts in that interval, `lasting` being
    the longest that one acts after it is given. Like any record, the interval's end comes after a
    dose at the same time.
    """
    head, record = plan.head[0], subject.records[row]
    endless = record["interval"] == 0
    interval = 1.0 if endless else record["interval"]
    if not lasting / interval < MOST_EARLIER_DOSES:
        record_failure(plan, ENDLESS_TERM)
        return
    earlier = int(lasting / interval) + 2
    for k in range(first, head["queued"]):
        doses = plan.queue[k]
        if endless:
            _infuse_endlessly(plan, subject, doses)
        else:
            doses["next"] = -earlier
            doses["due"] -= earlier * interval

    # SS=2 must leave the doses of earlier records out of the series, and the intervals before the
    # last only fill the queue: they leave no steps.
    head["first"], head["silent"] = first, 1
    head["now"] = constant_register(plan, record["time"] - earlier * interval)
    run_until(plan, subject, constant_register(plan, record["time"] - interval), head["context"])
    head["silent"], opening = 0, head["steps"]
    add_step(plan, STEADY if record["steady"] == 1 else ADD_STEADY, 0, time)
    for k in range(first):
        if plan.queue[k]["role"] == OFF and plan.queue[k]["target"] >= 0:
            add_step(plan, EMPTY, plan.queue[k]["target"], time)
    run_until(plan, subject, time, head["context"])
    if head["status"] == 0:
        plan.steps[opening]["target"] = head["steps"] - opening - 1
    if endless:
        head["queued"] = head["first"]
    head["first"] = 0


def _infuse_endlessly(plan: Plan, subject: Subject, doses: Queued) -> None:
    """Turn queued doses into the infusion of a constant-infusion steady state. F does not apply."""
    route, record = subject.routes[doses["route"]], subject.records[doses["row"]]
    rate = constant_register(plan, record["rate"])
    if record["rate"] < 0:
        rate = static_register(plan, subject, plan.head[0]["context"], route["rate"], math.nan)
    if record["rate"] == 0:  # the steady state of the equations' own input
        pass
    elif route["term"] or route["source"] != route["target"]:
        record_failure(plan, ENDLESS_INFUSION)
    elif not 0 < value_of(plan, rate) < math.inf:
        record_failure(plan, BAD_RATE)
    doses["role"], doses["due"], doses["value"] = INFUSION, math.inf, rate
    switch_on(plan, route["target"])
