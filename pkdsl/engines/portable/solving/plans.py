"""The tasks' plans of events as one set of tables, with their times and amounts as jets."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pkdsl.engines.events.horizon import AGES, FEW_DOSES, horizon_of
from pkdsl.engines.events.plan import (
    ADD,
    AMOUNT,
    CONSTANT,
    DIVIDE,
    MULTIPLY,
    STATIC,
    SUBTRACT,
    Subject,
    empty_plan,
)
from pkdsl.engines.events.scheduler import schedule
from pkdsl.engines.failures import PLAN_FULL
from pkdsl.engines.portable.backend import Array
from pkdsl.engines.portable.jets import Jets
from pkdsl.engines.portable.system import Equations


class Plans(NamedTuple):
    """Registers, contexts and `acting` entries are numbered across all tasks."""

    steps: np.ndarray
    starts: np.ndarray
    """Task k has the steps `starts[k]:starts[k + 1]`."""
    acting: np.ndarray
    registers: np.ndarray
    status: np.ndarray


def plan_tasks(equations: Equations, subjects: Sequence[Subject], by_doses: bool) -> Plans:
    """`by_doses` keeps the doses' amounts as registers, with rows numbered across all tasks."""
    plan, status = empty_plan(256), np.zeros(len(subjects), np.int64)
    tables: list[tuple[np.ndarray, ...]] = []
    contexts = registers = acting = rows = 0
    for task, subject in enumerate(subjects):
        horizon = _horizon(equations, subject) if equations.system.decay else math.inf
        while True:
            plan.head[0]["amounts"] = AMOUNT if by_doses else CONSTANT
            if (failure := schedule(plan, subject, horizon)) != PLAN_FULL:
                break
            plan = empty_plan(4 * len(plan.steps))
        status[task] = failure
        own = {
            name: getattr(plan, name)[: 0 if failure else np.asarray(plan.head)[0][name]].copy()
            for name in ("steps", "acting", "registers")
        }
        _renumber(own["steps"], start=registers, value=registers, latest=registers)
        _renumber(own["steps"], context=contexts, first=acting, last=acting)
        _renumber(own["acting"], value=registers, since=registers)
        is_static, is_amount = (own["registers"]["operation"] == k for k in (STATIC, AMOUNT))
        left = np.select([is_static, is_amount], [contexts, rows], registers)
        _renumber(own["registers"], left=left, right=np.where(is_static, 0, registers))
        tables.append(tuple(own.values()))
        contexts, rows = contexts + len(subject.statics), rows + len(subject.records)
        registers, acting = registers + len(own["registers"]), acting + len(own["acting"])
    starts = np.cumsum([0, *(len(steps) for steps, _, _ in tables)])
    steps, all_acting, all_registers = map(np.concatenate, zip(*tables, strict=True))
    return Plans(steps, starts, all_acting, all_registers, status)


def _renumber(table: np.ndarray, **offsets: np.ndarray | int) -> None:
    for name, offset in offsets.items():
        table[name] += np.where(table[name] >= 0, offset, 0)


def _horizon(equations: Equations, subject: Subject) -> float:
    """The age past which no dose's per-dose term acts."""
    system, records = equations.system, subject.records
    doses = (records["addl"] + 1)[records["amount"] > 0].sum()
    if system.decay is None or (doses <= FEW_DOSES and not records["steady"].any()):
        return math.inf
    plain, horizon = equations.along(0), 0.0
    for context, statics in enumerate(subject.statics):
        pool = np.zeros((len(AGES), len(system.amounts) + len(system.flags) + len(statics) + 4))
        pool[:, -2 - len(statics) : -2], pool[:, -2] = statics, AGES
        sizes = plain.jets.values(plain.evaluate(system.decay, plain.jets.constant(pool)))
        horizon = max(horizon, *(horizon_of(size, subject, context) for size in sizes.T))
    return horizon


def register_jets(jets: Jets, registers: np.ndarray, statics: Array, doses: Array) -> Array:
    """Repeat the plans' arithmetic in jets: in each round, all whose operands are ready."""
    operation, left, right = registers["operation"], registers["left"], registers["right"]
    result = jets.constant(np.where(operation == CONSTANT, registers["value"], 0.0))
    if len(chosen := np.flatnonzero(operation == STATIC)):
        result = jets.backend.replaced(result, chosen, statics[left[chosen], right[chosen]])
    if len(chosen := np.flatnonzero(operation == AMOUNT)):
        result = jets.backend.replaced(result, chosen, jets.constant(doses[left[chosen]]))
    arithmetic = {
        ADD: jets.backend.xp.add,
        SUBTRACT: jets.backend.xp.subtract,
        MULTIPLY: jets.product if jets.order else jets.backend.xp.multiply,
        DIVIDE: jets.quotient if jets.order else jets.backend.xp.divide,
    }
    done = np.isin(operation, (CONSTANT, STATIC, AMOUNT))
    while len(waiting := np.flatnonzero(~done)):
        ready = waiting[done[left[waiting]] & done[right[waiting]]]
        for code in np.unique(operation[ready]):
            chosen = ready[operation[ready] == code]
            values = arithmetic[code](result[left[chosen]], result[right[chosen]])
            result = jets.backend.replaced(result, chosen, values)
        done[ready] = True
    return result
