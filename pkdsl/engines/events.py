"""The order of a subject's events: every dosing rule, written once.

Lags, durations and bioavailability depend on etas, so `schedule` runs anew at each evaluation. It
turns records into a *plan*: simple steps that an engine carries out. Times and amounts in a plan
are *registers*, each a constant, a static of the model, or arithmetic on two earlier registers. An
engine repeats that arithmetic in its own kind of number, and so has every derivative.

The native engine compiles this file with numba, and exported modules include its source: it is
plain Python on NumPy arrays, and allocates nothing outside `empty_plan`.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from pkdsl.data.records.dosing import AS_DECLARED, MODELLED_DURATION, MODELLED_RATE
from pkdsl.engines.failures import (
    BAD_DURATION,
    BAD_FRACTION,
    BAD_LAG,
    BAD_RATE,
    ENDLESS_INFUSION,
    ENDLESS_TERM,
    PLAN_FULL,
)

Table = Any
"""A structured array, or one entry of it."""

CONSTANT, STATIC, ADD, SUBTRACT, MULTIPLY, DIVIDE = range(6)
REGISTER = np.dtype([("operation", "i8"), ("left", "i8"), ("right", "i8"), ("value", "f8")])
"""For STATIC, `left` is the context and `right` the static."""

RESET, ADVANCE, BOLUS, EMPTY, READ, STEADY, ADD_STEADY = range(7)
STEP = np.dtype(
    [
        (name, "i8")
        for name in (
            "kind",
            "target",
            "start",
            "value",
            "context",
            "latest",
            "flags",
            "first",
            "last",
        )
    ]
)
"""A context is one set of covariate values. `latest` is the register of the time at which the
latest dose began to enter, or -1 before the first.

RESET       Set the amounts to the initial ones of `context`.
ADVANCE     Integrate from register `start` to register `value` in `context`, with the timers'
            `flags` as bits, under `plan.acting[first:last]`. Its length may be zero (or a rounding
            error below) while its derivatives are not.
BOLUS       Add register `value` to compartment `target`.
EMPTY       Set compartment `target` to zero.
READ        Compute the outputs of the subject's record `target`, in `context`.
STEADY      The next `target` steps are one dosing interval. Find the amounts that it maps to
            themselves, starting from the initial ones of `context`, and take them. Passive
            compartments keep their amounts.
ADD_STEADY  The same, but add them to the present amounts.
"""

WAITING, INFUSION, TERM, OFF = range(4)
ACTING = np.dtype([(name, "i8") for name in ("role", "target", "value", "since", "flags")])
"""INFUSION: register `value` flows into `target`. TERM: a dose of register `value` entered `target`
at register `since`, and has its own timers' `flags`. OFF: `target` is held at zero."""

QUEUED = np.dtype(
    [*ACTING.descr, ("due", "f8"), *((name, "i8") for name in ("row", "route", "next", "last"))]
)
"""WAITING: doses `next` to `last` of record `row` have yet to enter by `route`, after the lag in
register `value`. An INFUSION ends at register `since`; it has a `route` if its rate is modelled."""

ROUTE = np.dtype(
    [
        (name, "i8")
        for name in ("source", "target", "bolus", "term", "fraction", "lag", "rate", "duration")
    ]
)
"""`term` is 1 if the target has a per-dose term. The last four are statics, or -1 if not given."""

TIMER = np.dtype([("clock", "i8"), ("threshold", "i8")])
ON_CLOCK, ON_LATEST, ON_EACH_DOSE = range(3)

HEAD = np.dtype(
    [
        *(
            (name, "i8")
            for name in ("registers", "steps", "acting", "queued", "room", "status", "row")
        ),
        *((name, "i8") for name in ("now", "latest", "context", "flags", "first", "silent")),
        ("horizon", "f8"),
    ]
)
"""Each table's entries in use, and their room; a failure and its record; the scheduler's state."""

TIE = 1e-12
"""Times that differ by less than this share are equal: `3 * 0.1` must meet a sample at 0.3."""

SHORTEST_STEP = 1e-10
"""The share of a segment below which no step is cut for the sake of a pulse or a window."""

SMALLEST_AMOUNT = 1e-290
"""An amount that can grow back keeps its relative accuracy down to here, near the end of floats."""

EXTINCT, DYING = 1e-100, 1e-3
"""In the search for a steady state, such an amount has died out below the first share of its peak.
One step of the search leaves at least the second share of it, lest it be rounded to zero."""

MOST_EARLIER_DOSES = 5000
"""How many doses of a steady-state series may still be entering or acting at once."""


class Plan(NamedTuple):
    head: Table
    registers: Table
    steps: Table
    acting: Table
    queue: Table


class Subject(NamedTuple):
    records: Table
    """Of dtype `RECORD`."""
    wanted: Table
    """For each record, whether to read it."""
    contexts: Table
    """For each record, the context of the interval that leads to it, and its own."""
    statics: Table
    """Values, by context and static."""
    routes: Table
    timers: Table
    own_doses: bool


def empty_plan(size: int) -> Plan:
    """Room for `size` entries in each table. On PLAN_FULL, schedule again in a larger one."""
    tables = (np.zeros(size, dtype) for dtype in (REGISTER, STEP, ACTING, QUEUED))
    plan = Plan(np.zeros(1, HEAD), *tables)
    plan.head["room"] = size
    return plan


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
        time = _constant(plan, record["time"])
        if row == 0 or record["evid"] >= 3:
            head["now"], head["latest"], head["queued"], head["context"] = time, -1, 0, context
            _step(plan, RESET, 0, time)
        elif head["queued"] == len(subject.timers) == 0:  # the commonest case, and the quickest
            head["context"] = subject.contexts[row, 0]
            _segment(plan, time)
        else:
            _enter_context(plan, subject, subject.contexts[row, 0])
            _run(plan, subject, time, context)
        if context != head["context"]:
            _enter_context(plan, subject, context)
        if record["evid"] == 1 or record["evid"] == 4:
            _give(plan, subject, row, time)
        if record["switch"] > 0:
            _switch_on(plan, record["compartment"])
        if record["switch"] < 0 and record["evid"] != 0:
            _switch_off(plan, record["compartment"])
        if subject.wanted[row]:
            _step(plan, READ, row, time)
        if record["switch"] < 0 and record["evid"] == 0:
            _switch_off(plan, record["compartment"])
        if head["status"] != 0:
            break
    return head["status"]


def _give(plan: Plan, subject: Subject, row: int, time: int) -> None:
    """Queue a dose record's doses by each of its routes, and let in those that are due."""
    head, record = plan.head[0], subject.records[row]
    if record["steady"] == 1:
        for k in range(head["queued"] - 1, -1, -1):
            if plan.queue[k]["role"] != OFF:
                _remove(plan, k)
    first, reach = head["queued"], 0.0
    for index in range(len(subject.routes)):
        route = subject.routes[index]
        if route["source"] == record["compartment"]:
            lag = _static(plan, subject, head["context"], route["lag"], 0.0)
            if not 0 <= _value(plan, lag) < math.inf:
                _fail(plan, BAD_LAG)
            doses = _enqueue(plan, WAITING, route["target"], lag, -1)
            doses["row"], doses["route"], doses["next"] = row, index, 0
            doses["last"], doses["due"] = record["addl"], record["time"] + _value(plan, lag)
            if record["steady"] > 0 and record["interval"] > 0:
                _, _, length = _course(plan, subject, doses, head["context"])
                lasts = max(_value(plan, length), head["horizon"] if route["term"] else 0.0)
                reach = max(reach, _value(plan, lag) + lasts)
    if record["steady"] > 0 and head["status"] == 0:
        _steady_state(plan, subject, row, time, first, reach)
    _run(plan, subject, time, head["context"])


def _steady_state(
    plan: Plan, subject: Subject, row: int, time: int, first: int, reach: float
) -> None:
    """Plan the interval that ends at the record, for the series queued from `first` on.

    The series starts early enough to hold every dose that can `reach` into that interval. Like any
    record, the interval's end comes after a dose at the same time.
    """
    head, record = plan.head[0], subject.records[row]
    endless = record["interval"] == 0
    interval = 1.0 if endless else record["interval"]
    if not reach / interval < MOST_EARLIER_DOSES:
        _fail(plan, ENDLESS_TERM)
        return
    earlier = int(reach / interval) + 2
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
    head["now"] = _constant(plan, record["time"] - earlier * interval)
    _run(plan, subject, _constant(plan, record["time"] - interval), head["context"])
    head["silent"], opening = 0, head["steps"]
    _step(plan, STEADY if record["steady"] == 1 else ADD_STEADY, 0, time)
    for k in range(first):
        if plan.queue[k]["role"] == OFF and plan.queue[k]["target"] >= 0:
            _step(plan, EMPTY, plan.queue[k]["target"], time)
    _run(plan, subject, time, head["context"])
    if head["status"] == 0:
        plan.steps[opening]["target"] = head["steps"] - opening - 1
    if endless:
        head["queued"] = head["first"]
    head["first"] = 0


def _infuse_endlessly(plan: Plan, subject: Subject, doses: Table) -> None:
    """Turn queued doses into the infusion of a constant-infusion steady state. F does not apply."""
    route, record = subject.routes[doses["route"]], subject.records[doses["row"]]
    rate = _constant(plan, record["rate"])
    if record["rate"] < 0:
        rate = _static(plan, subject, plan.head[0]["context"], route["rate"], math.nan)
    if record["rate"] == 0:  # the steady state of the equations' own input
        pass
    elif route["term"] or route["source"] != route["target"]:
        _fail(plan, ENDLESS_INFUSION)
    elif not 0 < _value(plan, rate) < math.inf:
        _fail(plan, BAD_RATE)
    doses["role"], doses["due"], doses["value"] = INFUSION, math.inf, rate
    _switch_on(plan, route["target"])


def _run(plan: Plan, subject: Subject, until: int, arrival: int) -> None:
    """Go on to the time `until`, through the events that are due by then, ties included.

    A dose that enters at that very time does so in the context `arrival`.
    """
    head, end = plan.head[0], _value(plan, until)
    while head["status"] == 0:
        due, index = math.inf, -1
        for k in range(head["first"], head["queued"]):
            if plan.queue[k]["due"] < due:
                due, index = plan.queue[k]["due"], k
        if index < 0 or _before(end, due):
            break
        if plan.queue[index]["role"] == INFUSION:
            _advance(plan, subject, plan.queue[index]["since"])
            _remove(plan, index)
        else:
            _enter(plan, subject, index, head["context"] if _before(due, end) else arrival)
        for k in range(head["queued"] - 1, head["first"] - 1, -1):
            term = plan.queue[k]
            if term["role"] == TERM and due - _value(plan, term["since"]) > head["horizon"]:
                _remove(plan, k)
    _advance(plan, subject, until)


def _enter(plan: Plan, subject: Subject, index: int, context: int) -> None:
    """Go on to the next of the queued doses at `index`, and let it enter."""
    head, doses = plan.head[0], plan.queue[index]
    route, record = subject.routes[doses["route"]], subject.records[doses["row"]]
    given = record["time"] + doses["next"] * record["interval"]
    start = _combine(plan, ADD, _constant(plan, given), doses["value"])
    if subject.own_doses:
        context = subject.contexts[doses["row"], 1]
    amount, rate, length = _course(plan, subject, doses, context)
    modelled = -1 if subject.own_doses or _mode(route, record) != MODELLED_RATE else doses["route"]
    _advance(plan, subject, start)
    doses["next"] += 1
    doses["due"] = given + record["interval"] + _value(plan, doses["value"])
    if doses["next"] > doses["last"]:
        _remove(plan, index)

    _switch_on(plan, route["target"])
    if route["source"] == route["target"]:
        head["latest"] = start
    if route["term"]:
        _enqueue(plan, TERM, route["target"], amount, start)
    if route["bolus"] and rate < 0:
        _step(plan, BOLUS, route["target"], amount)
    elif route["bolus"]:
        end = _combine(plan, ADD, start, length)
        infusion = _enqueue(plan, INFUSION, route["target"], rate, end)
        infusion["due"], infusion["route"] = _value(plan, end), modelled


def _mode(route: Table, record: Table) -> float:
    """How a record's doses take a route: its RATE, with the codes that the route cannot serve 0."""
    rate, second = record["rate"], route["source"] != route["target"]
    if rate == AS_DECLARED or (second and rate == 0 and record["duration"] == 0):
        rate = MODELLED_DURATION if route["duration"] >= 0 else MODELLED_RATE
    if rate == MODELLED_RATE and route["rate"] < 0:
        return 0.0
    return 0.0 if rate == MODELLED_DURATION and route["duration"] < 0 else rate


def _course(plan: Plan, subject: Subject, doses: Table, context: int) -> tuple[int, int, int]:
    """The registers of a dose's amount, its rate (-1 for a bolus) and its duration."""
    route, record = subject.routes[doses["route"]], subject.records[doses["row"]]
    fraction = _static(plan, subject, context, route["fraction"], 1.0)
    if not 0 <= _value(plan, fraction) < math.inf:
        _fail(plan, BAD_FRACTION)
    amount = _combine(plan, MULTIPLY, fraction, _constant(plan, record["amount"]))
    mode = _mode(route, record)
    if mode > 0 or mode == MODELLED_RATE:
        rate = _static(plan, subject, context, -1 if mode > 0 else route["rate"], mode)
        if 0 < _value(plan, rate) < math.inf:
            return amount, rate, _combine(plan, DIVIDE, amount, rate)
        _fail(plan, BAD_RATE)
    modelled = route["duration"] if mode == MODELLED_DURATION else -1
    length = _static(plan, subject, context, modelled, record["duration"])
    if not 0 <= _value(plan, length) < math.inf:
        _fail(plan, BAD_DURATION)
    rate = _combine(plan, DIVIDE, amount, length) if _value(plan, length) > 0 else -1
    return amount, rate, length


def _enter_context(plan: Plan, subject: Subject, context: int) -> None:
    """Take on new covariate values. An infusion at a modelled rate goes on at the new rate."""
    head = plan.head[0]
    if context == head["context"]:
        return
    head["context"] = context
    for k in range(head["queued"]):
        infusion = plan.queue[k]
        if infusion["role"] == INFUSION and infusion["route"] >= 0:
            rate = _static(plan, subject, context, subject.routes[infusion["route"]]["rate"], 0.0)
            if not 0 < _value(plan, rate) < math.inf:
                _fail(plan, BAD_RATE)
                return
            time_left = _combine(plan, SUBTRACT, infusion["since"], head["now"])
            amount_left = _combine(plan, MULTIPLY, time_left, infusion["value"])
            end = _combine(plan, ADD, head["now"], _combine(plan, DIVIDE, amount_left, rate))
            infusion["value"], infusion["since"], infusion["due"] = rate, end, _value(plan, end)


def _switch_on(plan: Plan, compartment: int) -> None:
    head = plan.head[0]
    for k in range(head["queued"]):
        if plan.queue[k]["role"] == OFF and plan.queue[k]["target"] == compartment:
            plan.queue[k]["target"] = -1


def _switch_off(plan: Plan, compartment: int) -> None:
    """Empty a compartment, hold it at zero, and cancel all that was on its way to it."""
    for k in range(plan.head[0]["queued"] - 1, -1, -1):
        if plan.queue[k]["target"] == compartment or plan.queue[k]["target"] < 0:
            _remove(plan, k)
    _enqueue(plan, OFF, compartment, -1, -1)
    _step(plan, EMPTY, compartment, -1)


def _advance(plan: Plan, subject: Subject, until: int) -> None:
    """Integrate up to `until`, stopping at each timer. A timer fires after events at its time."""
    head = plan.head[0]
    if len(subject.timers) > 0 and not head["silent"]:
        head["flags"] = 0
        for k in range(head["queued"]):
            plan.queue[k]["flags"] = 0
        while _fire_timer(plan, subject, _value(plan, head["now"]), _value(plan, until)):
            pass
    _segment(plan, until)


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
            if timer["clock"] == ON_CLOCK:
                since, due = -1, threshold
            elif since < 0:
                due = -math.inf if threshold < 0 else math.inf
            else:
                due = _value(plan, since) + threshold
            if _before(due, begin):
                _flag(plan, k, index)
            elif due < soonest and _before(due, end):
                soonest, chosen, owner, origin = due, index, k, since
    if chosen < 0:
        return False
    time = _static(plan, subject, head["context"], subject.timers[chosen]["threshold"], 0.0)
    _segment(plan, time if origin < 0 else _combine(plan, ADD, origin, time))
    _flag(plan, owner, chosen)
    return True


def _flag(plan: Plan, owner: int, timer: int) -> None:
    if owner < 0:
        plan.head[0]["flags"] |= 1 << timer
    else:
        plan.queue[owner]["flags"] |= 1 << timer


def _segment(plan: Plan, until: int) -> None:
    head = plan.head[0]
    start, end = plan.registers[head["now"]], plan.registers[until]
    fixed = start["operation"] == CONSTANT and end["operation"] == CONSTANT
    idle = until == head["now"] or (fixed and not _before(start["value"], end["value"]))
    if not (idle or head["silent"]):
        step = _step(plan, ADVANCE, 0, until)
        for k in range(head["queued"]):
            entry = plan.queue[k]
            counts = entry["target"] >= 0 if entry["role"] == OFF else k >= head["first"]
            if counts and entry["role"] != WAITING:
                acting = plan.acting[_claim(plan, head["acting"])]
                head["acting"] += 1
                acting["role"], acting["target"] = entry["role"], entry["target"]
                acting["value"], acting["since"] = entry["value"], entry["since"]
                acting["flags"] = entry["flags"]
        step["last"] = head["acting"]
    head["now"] = until


def _step(plan: Plan, kind: int, target: int, value: int) -> Table:
    head = plan.head[0]
    step = plan.steps[_claim(plan, head["steps"])]
    head["steps"] += 1 - head["silent"]
    step["kind"], step["target"], step["start"], step["value"] = kind, target, head["now"], value
    step["context"], step["latest"], step["flags"] = head["context"], head["latest"], head["flags"]
    step["first"] = step["last"] = head["acting"]
    return step


def _enqueue(plan: Plan, role: int, target: int, value: int, since: int) -> Table:
    head = plan.head[0]
    position = _claim(plan, head["queued"])
    head["queued"] = position + 1
    entry = plan.queue[position]
    entry["role"], entry["target"], entry["value"], entry["since"] = role, target, value, since
    entry["due"], entry["flags"] = math.inf, 0
    return entry


def _remove(plan: Plan, index: int) -> None:
    head = plan.head[0]
    head["queued"] -= 1
    for k in range(index, head["queued"]):
        plan.queue[k] = plan.queue[k + 1]


def _register(plan: Plan, operation: int, left: int, right: int, value: float) -> int:
    head = plan.head[0]
    position = _claim(plan, head["registers"])
    head["registers"] = position + 1
    register = plan.registers[position]
    register["operation"], register["left"], register["right"] = operation, left, right
    register["value"] = value
    return position


def _constant(plan: Plan, value: float) -> int:
    return _register(plan, CONSTANT, -1, -1, value)


def _static(plan: Plan, subject: Subject, context: int, static: int, default: float) -> int:
    if static < 0:
        return _constant(plan, default)
    return _register(plan, STATIC, context, static, subject.statics[context, static])


def _combine(plan: Plan, operation: int, left: int, right: int) -> int:
    a, b = _value(plan, left), _value(plan, right)
    if operation in (ADD, SUBTRACT):
        value = a + b if operation == ADD else a - b
    else:
        value = a * b if operation == MULTIPLY else a / b
    if plan.registers[left]["operation"] == plan.registers[right]["operation"] == CONSTANT:
        return _constant(plan, value)
    return _register(plan, operation, left, right, value)


def _value(plan: Plan, register: int) -> float:
    return plan.registers[register]["value"]


def _before(a: float, b: float) -> bool:
    """Whether time `a` is earlier than `b` by more than rounding. Either may be infinite."""
    return b - a > TIE * (1 + min(abs(a), abs(b)))


def _claim(plan: Plan, position: int) -> int:
    """The position, or in a full table the last one, which is then overwritten to no harm."""
    room = plan.head[0]["room"]
    if position < room:
        return position
    plan.head[0]["status"] = PLAN_FULL
    return room - 1


def _fail(plan: Plan, failure: int) -> None:
    if plan.head[0]["status"] == 0:
        plan.head[0]["status"] = failure


AGES = 1e-4 * 1.4 ** np.arange(84)
"""The ages, up to 1e8 and `AGE_RATIO` apart, at which `Program.decay` gives the horizon."""

FEW_DOSES = 3
"""Up to this many, and without a steady state, finding the horizon does not pay."""

NEGLIGIBLE = 1e-13
"""A per-dose term is dropped once it stays below this share of its peak."""


def horizon_of(sizes: Table, subject: Subject, context: int) -> float:
    """The age past which a dose no longer acts, given the size of one of its terms at `AGES`."""
    peak, horizon = 0.0, 0.0
    for k in range(len(AGES)):
        peak = max(peak, abs(sizes[k]))
    for k in range(len(AGES)):
        if not abs(sizes[k]) <= NEGLIGIBLE * peak < math.inf:
            horizon = AGES[k + 1] if k + 1 < len(AGES) else math.inf
    for index in range(len(subject.timers)):
        timer = subject.timers[index]
        threshold = subject.statics[context, timer["threshold"]]
        if timer["clock"] == ON_EACH_DOSE and horizon < threshold < math.inf:
            horizon = threshold
    return horizon
