"""From a subject's records to its plan."""

import math

from pkdsl.engines.events.doses import (
    dose_registers,
    enter_context,
    run_until,
    switch_off,
    switch_on,
)
from pkdsl.engines.events.plan import AVERAGED, OFF, READ, RESET, WAITING, Plan, Subject
from pkdsl.engines.events.segments import add_segment
from pkdsl.engines.events.steady import add_steady_state
from pkdsl.engines.events.writing import (
    add_step,
    constant_register,
    dequeue,
    enqueue,
    record_failure,
    static_register,
    value_of,
)
from pkdsl.engines.failures import BAD_LAG


def schedule(plan: Plan, subject: Subject, horizon: float) -> int:
    """Fill the plan; return 0 or a failure. A per-dose term is dropped at the age `horizon`."""
    head = plan.head[0]
    head["registers"] = head["steps"] = head["acting"] = head["status"] = 0
    head["first"] = head["silent"] = 0
    head["horizon"] = horizon
    rows = len(subject.records)
    while rows > 0 and not subject.wanted[rows - 1]:
        rows -= 1
    for row in range(rows):
        record, context = subject.records[row], subject.contexts[row, 1]
        head["row"] = row
        time = constant_register(plan, record["time"])
        if row == 0 or record["evid"] >= 3:
            head["now"], head["latest"], head["queued"], head["context"] = time, -1, 0, context
            add_step(plan, RESET, 0, time)
        elif head["queued"] == len(subject.timers) == 0:  # the commonest case, and the quickest
            head["context"] = subject.contexts[row, 0]
            add_segment(plan, time)
        else:
            enter_context(plan, subject, subject.contexts[row, 0])
            run_until(plan, subject, time, context)
        if context != head["context"]:
            enter_context(plan, subject, context)
        if record["evid"] == 1 or record["evid"] == 4:
            _give(plan, subject, row, time)
        if record["switch"] > 0:
            switch_on(plan, record["compartment"])
        if record["switch"] < 0 and record["evid"] != 0:
            switch_off(plan, record["compartment"])
        if subject.wanted[row]:
            add_step(plan, READ, row, time)
        if record["switch"] < 0 and record["evid"] == 0:
            switch_off(plan, record["compartment"])
        if head["status"] != 0:
            break
    return head["status"]


def _give(plan: Plan, subject: Subject, row: int, time: int) -> None:
    """Queue a dose record's doses by each of its routes, and let in those that are due."""
    head, record = plan.head[0], subject.records[row]
    if record["steady"] == 1:
        for k in range(head["queued"] - 1, -1, -1):
            if plan.queue[k]["role"] != OFF:
                dequeue(plan, k)
    first, lasting = head["queued"], 0.0
    for index in range(len(subject.routes)):
        route = subject.routes[index]
        if route["source"] == record["compartment"]:
            lag = static_register(plan, subject, head["context"], route["lag"], 0.0)
            if not 0 <= value_of(plan, lag) < math.inf:
                record_failure(plan, BAD_LAG)
            doses = enqueue(plan, WAITING, route["target"], lag, -1)
            doses["row"], doses["route"], doses["next"] = row, index, 0
            doses["last"], doses["due"] = record["addl"], record["time"] + value_of(plan, lag)
            if record["steady"] > 0 and record["interval"] > 0:
                _, _, length = dose_registers(plan, subject, doses, head["context"])
                lasts = max(value_of(plan, length), head["horizon"] if route["term"] else 0.0)
                lasts += value_of(plan, length) if route["term"] == AVERAGED else 0.0
                lasting = max(lasting, value_of(plan, lag) + lasts)
    if record["steady"] > 0 and head["status"] == 0:
        add_steady_state(plan, subject, row, time, first, lasting)
    run_until(plan, subject, time, head["context"])
