"""Adding registers and steps to a plan, and keeping its queue."""

import math

from pkdsl.engines.accuracy import TIE
from pkdsl.engines.events.plan import (
    ADD,
    CONSTANT,
    MULTIPLY,
    STATIC,
    SUBTRACT,
    Plan,
    PlanStep,
    Queued,
    Subject,
)
from pkdsl.engines.failures import PLAN_FULL


def add_step(plan: Plan, kind: int, target: int, value: int) -> PlanStep:
    head = plan.head[0]
    step = plan.steps[claim_entry(plan, head["steps"])]
    head["steps"] += 1 - head["silent"]
    step["kind"], step["target"], step["start"], step["value"] = kind, target, head["now"], value
    step["context"], step["latest"], step["flags"] = head["context"], head["latest"], head["flags"]
    step["first"] = step["last"] = head["acting"]
    return step


def enqueue(plan: Plan, role: int, target: int, value: int, since: int) -> Queued:
    head = plan.head[0]
    position = claim_entry(plan, head["queued"])
    head["queued"] = position + 1
    entry = plan.queue[position]
    entry["role"], entry["target"], entry["value"], entry["since"] = role, target, value, since
    entry["due"], entry["flags"], entry["node"] = math.inf, 0, -1
    return entry


def dequeue(plan: Plan, index: int) -> None:
    head = plan.head[0]
    head["queued"] -= 1
    for k in range(index, head["queued"]):
        plan.queue[k] = plan.queue[k + 1]


def _register(plan: Plan, operation: int, left: int, right: int, value: float) -> int:
    head = plan.head[0]
    position = claim_entry(plan, head["registers"])
    head["registers"] = position + 1
    register = plan.registers[position]
    register["operation"], register["left"], register["right"] = operation, left, right
    register["value"] = value
    return position


def constant_register(plan: Plan, value: float) -> int:
    return _register(plan, CONSTANT, -1, -1, value)


def amount_register(plan: Plan, subject: Subject, row: int) -> int:
    return _register(plan, plan.head[0]["amounts"], row, -1, subject.records[row]["amount"])


def static_register(plan: Plan, subject: Subject, context: int, static: int, default: float) -> int:
    if static < 0:
        return constant_register(plan, default)
    return _register(plan, STATIC, context, static, subject.statics[context, static])


def combined_register(plan: Plan, operation: int, left: int, right: int) -> int:
    a, b = value_of(plan, left), value_of(plan, right)
    if operation in (ADD, SUBTRACT):
        value = a + b if operation == ADD else a - b
    else:
        value = a * b if operation == MULTIPLY else a / b
    if plan.registers[left]["operation"] == plan.registers[right]["operation"] == CONSTANT:
        return constant_register(plan, value)
    return _register(plan, operation, left, right, value)


def scaled_register(plan: Plan, factor: float, register: int) -> int:
    return combined_register(plan, MULTIPLY, constant_register(plan, factor), register)


def value_of(plan: Plan, register: int) -> float:
    return plan.registers[register]["value"]


def is_before(a: float, b: float) -> bool:
    """Whether time `a` is earlier than `b` by more than rounding. Either may be infinite."""
    return b - a > TIE * (1 + min(abs(a), abs(b)))


def claim_entry(plan: Plan, position: int) -> int:
    """The position to write at. A full table gives its last entry, and the plan is discarded."""
    room = plan.head[0]["room"]
    if position < room:
        return position
    plan.head[0]["status"] = PLAN_FULL
    return room - 1


def record_failure(plan: Plan, failure: int) -> None:
    if plan.head[0]["status"] == 0:
        plan.head[0]["status"] = failure
