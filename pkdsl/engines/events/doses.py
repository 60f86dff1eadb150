"""Letting queued doses enter, ending infusions, and switching compartments on and off."""

import math

import numpy as np

from pkdsl.data.records.dosing import AS_DECLARED, MODELLED_DURATION, MODELLED_RATE
from pkdsl.engines.events.plan import (
    ADD,
    AVERAGED,
    BOLUS,
    DIVIDE,
    EMPTY,
    INFUSION,
    MULTIPLY,
    OFF,
    PACES,
    PIECES,
    SUBTRACT,
    TERM,
    DoseRoute,
    Plan,
    Queued,
    Subject,
)
from pkdsl.engines.events.segments import advance_to
from pkdsl.engines.events.writing import (
    add_step,
    amount_register,
    combined_register,
    constant_register,
    dequeue,
    enqueue,
    is_before,
    record_failure,
    scaled_register,
    static_register,
    value_of,
)
from pkdsl.engines.failures import BAD_DURATION, BAD_FRACTION, BAD_RATE


def run_until(plan: Plan, subject: Subject, until: int, arrival: int) -> None:
    """Go on to the time `until`, through the events that are due by then, ties included.

    A dose that enters at that very time does so in the context `arrival`.
    """
    head, end = plan.head[0], value_of(plan, until)
    while head["status"] == 0:
        due, index = math.inf, -1
        # An infusion that begins at `until` has let nothing in, however short it is.
        last_end = end if value_of(plan, head["now"]) == end else math.inf
        for k in range(head["first"], head["queued"]):
            entry = plan.queue[k]
            if entry["due"] < due and not (entry["role"] == INFUSION and entry["due"] > last_end):
                due, index = entry["due"], k
        if index < 0 or is_before(end, due):
            break
        if plan.queue[index]["role"] == INFUSION:
            advance_to(plan, subject, plan.queue[index]["since"])
            dequeue(plan, index)
        elif plan.queue[index]["role"] == TERM:
            piece = plan.queue[index]
            advance_to(plan, subject, piece["row"])
            piece["since"], piece["value"] = piece["next"], piece["last"]
            piece["due"], piece["node"] = math.inf, -1
        else:
            _enter(plan, subject, index, head["context"] if is_before(due, end) else arrival)
        if head["horizon"] < math.inf:
            for k in range(head["queued"] - 1, head["first"] - 1, -1):
                term = plan.queue[k]
                is_whole = term["role"] == TERM and term["node"] < 0
                if is_whole and due - value_of(plan, term["since"]) > head["horizon"]:
                    dequeue(plan, k)
    advance_to(plan, subject, until)


def _enter(plan: Plan, subject: Subject, index: int, context: int) -> None:
    """Go on to the next of the queued doses at `index`, and let it enter."""
    head, doses = plan.head[0], plan.queue[index]
    route, record = subject.routes[doses["route"]], subject.records[doses["row"]]
    given = record["time"] + doses["next"] * record["interval"]
    start = combined_register(plan, ADD, constant_register(plan, given), doses["value"])
    if subject.own_doses:
        context = subject.contexts[doses["row"], 1]
    amount, rate, length = dose_registers(plan, subject, doses, context)
    modelled = (
        -1 if subject.own_doses or _rate_code(route, record) != MODELLED_RATE else doses["route"]
    )
    advance_to(plan, subject, start)
    doses["next"] += 1
    doses["due"] = given + record["interval"] + value_of(plan, doses["value"])
    if doses["next"] > doses["last"]:
        dequeue(plan, index)

    switch_on(plan, route["target"])
    if route["source"] == route["target"]:
        head["latest"] = start
    if route["term"] == AVERAGED and rate >= 0:
        _enqueue_pieces(plan, route["target"], start, amount, rate, length)
    elif route["term"]:
        enqueue(plan, TERM, route["target"], amount, start)
    if route["bolus"] and rate < 0:
        add_step(plan, BOLUS, route["target"], amount)
    elif route["bolus"]:
        end = combined_register(plan, ADD, start, length)
        infusion = enqueue(plan, INFUSION, route["target"], rate, end)
        infusion["due"], infusion["route"] = value_of(plan, end), modelled


def _enqueue_pieces(
    plan: Plan, target: int, start: int, amount: int, rate: int, length: int
) -> None:
    """An infusion as a train of small boluses, for a per-dose term."""
    end = combined_register(plan, ADD, start, length)
    for node in range(len(PACES)):
        age = scaled_register(plan, PACES[node], length)
        since = combined_register(plan, SUBTRACT, end, age)
        size = scaled_register(plan, PIECES[node], amount)
        piece = enqueue(plan, TERM, target, rate, start)
        piece["node"], piece["due"] = node, value_of(plan, end)
        piece["row"], piece["next"], piece["last"] = end, since, size


def _rate_code(route: DoseRoute, record: np.void) -> float:
    """The RATE of a record's doses by a route. A code that the route does not model becomes 0."""
    rate, second = record["rate"], route["source"] != route["target"]
    if rate == AS_DECLARED or (second and rate == 0 and record["duration"] == 0):
        rate = MODELLED_DURATION if route["duration"] >= 0 else MODELLED_RATE
    if rate == MODELLED_RATE and route["rate"] < 0:
        return 0.0
    return 0.0 if rate == MODELLED_DURATION and route["duration"] < 0 else rate


def dose_registers(
    plan: Plan, subject: Subject, doses: Queued, context: int
) -> tuple[int, int, int]:
    """The registers of a dose's amount, its rate (-1 for a bolus) and its duration."""
    route, record = subject.routes[doses["route"]], subject.records[doses["row"]]
    fraction = static_register(plan, subject, context, route["fraction"], 1.0)
    if not 0 <= value_of(plan, fraction) < math.inf:
        record_failure(plan, BAD_FRACTION)
    amount = combined_register(
        plan, MULTIPLY, fraction, amount_register(plan, subject, doses["row"])
    )
    code = _rate_code(route, record)
    if code > 0 or code == MODELLED_RATE:
        rate = static_register(plan, subject, context, -1 if code > 0 else route["rate"], code)
        if 0 < value_of(plan, rate) < math.inf:
            return amount, rate, combined_register(plan, DIVIDE, amount, rate)
        record_failure(plan, BAD_RATE)
    modelled = route["duration"] if code == MODELLED_DURATION else -1
    length = static_register(plan, subject, context, modelled, record["duration"])
    if not 0 <= value_of(plan, length) < math.inf:
        record_failure(plan, BAD_DURATION)
    rate = combined_register(plan, DIVIDE, amount, length) if value_of(plan, length) > 0 else -1
    return amount, rate, length


def enter_context(plan: Plan, subject: Subject, context: int) -> None:
    """Take on new covariate values. An infusion at a modelled rate goes on at the new rate."""
    head = plan.head[0]
    if context == head["context"]:
        return
    head["context"] = context
    for k in range(head["queued"]):
        infusion = plan.queue[k]
        if infusion["role"] == INFUSION and infusion["route"] >= 0:
            rate = static_register(
                plan, subject, context, subject.routes[infusion["route"]]["rate"], 0.0
            )
            if not 0 < value_of(plan, rate) < math.inf:
                record_failure(plan, BAD_RATE)
                return
            time_left = combined_register(plan, SUBTRACT, infusion["since"], head["now"])
            amount_left = combined_register(plan, MULTIPLY, time_left, infusion["value"])
            end = combined_register(
                plan, ADD, head["now"], combined_register(plan, DIVIDE, amount_left, rate)
            )
            infusion["value"], infusion["since"], infusion["due"] = rate, end, value_of(plan, end)


def switch_on(plan: Plan, compartment: int) -> None:
    head = plan.head[0]
    for k in range(head["queued"]):
        if plan.queue[k]["role"] == OFF and plan.queue[k]["target"] == compartment:
            plan.queue[k]["target"] = -1


def switch_off(plan: Plan, compartment: int) -> None:
    """Empty a compartment, hold it at zero, and cancel all that was on its way to it."""
    for k in range(plan.head[0]["queued"] - 1, -1, -1):
        if plan.queue[k]["target"] == compartment or plan.queue[k]["target"] < 0:
            dequeue(plan, k)
    enqueue(plan, OFF, compartment, -1, -1)
    add_step(plan, EMPTY, compartment, -1)
