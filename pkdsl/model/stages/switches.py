"""Conditions in `$DES` that can change between events, replaced by flags that the solver sets.

With its flags frozen the right-hand side is smooth, so a solver can stop exactly where one changes
and the sensitivities can follow the moment of the change.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

from sympy import Expr, S, Symbol

from pkdsl.errors import ModelError
from pkdsl.model.functions import Equal, Floor, Less, LessEqual, Select, symbol
from pkdsl.model.ir import CLOCK, SINCE_DOSE
from pkdsl.model.stages.steps import Graph, replaced

DOSE_CLOCK = symbol("#since_dose")
"""In a per-dose term, the time since that dose."""

CLOCKS = (CLOCK, SINCE_DOSE, DOSE_CLOCK)

MOST_TIMERS = 62
"""The timers' flags travel as the bits of one integer. Further conditions become switches."""


@dataclass(frozen=True, slots=True)
class Timer:
    """A condition that is linear in one clock: an event that can be scheduled."""

    flag: Symbol
    """1 once the clock has passed the threshold, else 0."""
    clock: int
    """An index into `CLOCKS`."""
    threshold: Expr


class Test(IntEnum):
    POSITIVE = 0
    NOT_NEGATIVE = 1
    FLOOR = 2


@dataclass(frozen=True, slots=True)
class Switch:
    """Any other condition or `FLOOR`, whose changes the solver must find: `flag = test(level)`."""

    flag: Symbol
    test: Test
    level: Expr


def freeze(
    graph: Graph, outputs: Sequence[Expr], amounts: Sequence[Symbol], source: str
) -> tuple[list[Expr], list[Timer], list[Switch]]:
    """The outputs with their changing conditions replaced by flags."""
    running = {*amounts, *CLOCKS}
    timers: list[Timer] = []
    switches: list[Switch] = []
    changed: dict[Symbol, Expr] = {}
    for target in graph.downstream(outputs, running):
        value = replaced(graph.values[target], changed)
        if isinstance(value, Less | LessEqual | Floor) and graph.roots(value) & running:
            is_floor = isinstance(value, Floor)
            level = graph.define(value.args[0] if is_floor else value.args[1] - value.args[0])
            flags = {event.flag for event in timers} | {event.flag for event in switches}
            line = None if is_floor else _line(graph, level, running | flags)
            if line and len(timers) < MOST_TIMERS:
                clock, slope, start = line
                timer = Timer(graph.fresh("#passed"), clock, graph.define(-start / slope))
                timers.append(timer)
                side = Select(timer.flag, slope, -slope)
                value = value.func(S.Zero, Select(Equal(slope, S.Zero), start, side))
            elif DOSE_CLOCK in graph.roots(level):
                raise ModelError(
                    f"{source}: a condition, MIN, MAX, ABS or FLOOR in a per-dose term is not"
                    " linear in TAD\nhelp: compare TAD itself with a parameter, as in IF (TAD < D)"
                )
            else:
                test = {Floor: Test.FLOOR, Less: Test.POSITIVE}.get(value.func, Test.NOT_NEGATIVE)
                switches.append(Switch(graph.fresh("#switch"), test, level))
                value = switches[-1].flag
        changed[target] = graph.define(value, target.name)
    return [replaced(output, changed) for output in outputs], timers, switches


def _line(graph: Graph, level: Expr, varying: set[Symbol]) -> tuple[int, Expr, Expr] | None:
    """The clock, slope and intercept of a level that is linear in one clock."""
    read = graph.roots(level) & varying
    if len(read) != 1 or not read <= set(CLOCKS) or graph.has_network([level], read):
        return None
    (clock,) = read
    if any(isinstance(graph.values[s], Select) for s in graph.downstream([level], read)):
        return None
    (slope,) = graph.derivative([level], clock)
    if slope == 0 or clock in graph.roots(slope):
        return None
    return CLOCKS.index(clock), slope, graph.substitute([level], {clock: S.Zero})[0]
