"""Whether a step is too long for what the equations do with the clock.

A solver estimates its error from a few moments of each step, and learns nothing of a pulse or a
window between them. So each operation on a clock is examined over the whole step, by interval
arithmetic. None may hide a peak, pass through a gate, take much of a wave, or let a condition
change and change back. No test has a unit of time, and each passes once the step is short enough.
"""

import math
from collections.abc import Iterator, Mapping, Sequence

import sympy
from sympy import Add, Expr, Mul, S, Symbol

from pkdsl.model import functions as f
from pkdsl.model.ir import CLOCK, SINCE_DOSE, Network
from pkdsl.model.stages.intervals import Interval, Intervals
from pkdsl.model.stages.steps import BareNetwork, Graph
from pkdsl.model.stages.switches import DOSE_CLOCK, Switch, Test

STEP, SINCE_DOSE_STEP = f.symbol("#step"), f.symbol("#tad_step")
"""The step's length, and how far `TAD` goes in it: it stands still before the first dose."""

LEAP = 2
"""How far one step may move an angle, in radians, or the argument of a gate that is half open."""

PEAK = 1
"""How far a logarithm may rise within a step, above its values at both ends."""

NETWORK_LEAP = 0.25
"""`LEAP` for a network's scaled input, which training keeps near 1."""

WANDERING = 4
"""While a level crosses, its bounds may be this many times as far apart as its two ends."""

UNDERFLOW = math.log(5e-324)

GATES = (sympy.exp, sympy.tanh, f.Expit, f.Phi)
"""The functions that are flat far from zero, on one side at least."""


def too_long(
    graph: Graph,
    rates: Sequence[Expr],
    switches: Sequence[Switch],
    networks: Sequence[Network],
    paces: Mapping[Symbol, Expr],
) -> Expr:
    """How many of the tests a step of length `STEP` fails, for rates with frozen conditions.

    `paces` has the amounts whose DADT is a number. They are clocks too.
    """
    lengths = {CLOCK: STEP, SINCE_DOSE: SINCE_DOSE_STEP, DOSE_CLOCK: STEP}
    step = Intervals(graph, lengths | {amount: pace * STEP for amount, pace in paces.items()})
    operations = _operations(step, [*rates, *(switch.level for switch in switches)])
    failed = [test for operation in operations for test in _tests(step, operation, networks)]
    failed += [_hides_crossing(step, switch) for switch in switches if step.moves(switch.level)]
    return graph.define(Add(*failed), "#failed")


def hides_pulse(graph: Graph, shapes: Sequence[Expr], ratio: float) -> Expr:
    """Whether a per-dose term has a pulse or a gate between an age and `ratio` times that age."""
    step = Intervals(graph, {DOSE_CLOCK: (ratio - 1) * DOSE_CLOCK})
    gates = [step.bounds(o.args[0]) for o in _operations(step, shapes) if isinstance(o, GATES)]
    # Within ten leaps of zero, an exponential is still far from negligible.
    near = [step.sizes(gate).low for gate in gates]
    inside = [
        f.And(f.Less(f.number(LEAP), gate.width), f.Less(distance, f.number(10 * LEAP)))
        for gate, distance in zip(gates, near, strict=True)
    ]
    return graph.define(Add(*inside), "#pulses")


def _operations(step: Intervals, outputs: Sequence[Expr]) -> list[Expr]:
    """Each sum, product, power and function between the clocks and the outputs."""
    values = (step.graph.values[s] for s in step.graph.downstream(outputs, step.clocks))
    parts = (part for value in values for part in sympy.preorder_traversal(value))
    return list(dict.fromkeys(part for part in parts if part.args and step.moves(part)))


def _tests(step: Intervals, value: Expr, networks: Sequence[Network]) -> Iterator[Expr]:
    if isinstance(value, sympy.sin | sympy.cos):
        yield f.Less(f.number(LEAP), step.bounds(value.args[0]).width)
    if isinstance(value, GATES):
        yield _leaps(step, step.bounds(value.args[0]))
    if isinstance(value, sympy.exp):
        yield _hides_peak(step, value, step.bounds(value.args[0]).high)
    if isinstance(value, f.Power) or (value.is_Pow and value.exp != 2):
        base, exponent = map(step.bounds, value.args)
        logs = step.product(Interval(*map(step.log_size, step.sizes(base))), exponent)
        yield _hides_peak(step, value, logs.high)
        is_gate = f.Less(exponent.low, S.Zero)
        if step.is_curved(value.args[0]):  # a high power of a wave is as steep as an exponential
            is_gate = f.Or(is_gate, f.Less(f.number(LEAP), exponent.high))
        yield f.And(is_gate, _leaps(step, logs))
    if value.is_Mul and len(moving := _moving_factors(step, value)) > 1:
        # One factor may rise as another falls. A peak of a factor's own has its own test.
        highest = Add(*(step.greatest(*_end_logs(step, factor)) for factor in moving))
        yield _hides_peak(step, Mul(*moving, evaluate=False), highest)
    # The units of a `neg` network all fall with a dose's age, and the solvers follow that age.
    if isinstance(value, BareNetwork) and not networks[value.args[0]].negative:
        for argument in filter(step.moves, value.args[1:]):
            bounds = step.bounds(argument)
            yield f.Less(NETWORK_LEAP * step.greatest(S.One, step.sizes(bounds).low), bounds.width)


def _moving_factors(step: Intervals, value: Expr) -> list[Expr]:
    value = step.graph.values.get(value, value)
    if not value.is_Mul:
        return [value]
    return [x for factor in value.args if step.moves(factor) for x in _moving_factors(step, factor)]


def _end_logs(step: Intervals, value: Expr) -> tuple[Expr, Expr]:
    """The logarithm of a value's size at the step's start and end, even if the value overflows."""
    value = step.graph.values.get(value, value)
    if isinstance(value, sympy.exp):
        return value.args[0], step.end(value.args[0])
    if value.is_Mul:
        starts, ends = zip(*(_end_logs(step, factor) for factor in value.args), strict=True)
        return Add(*starts), Add(*ends)
    if value.is_Pow or isinstance(value, f.Power):
        (start, end), exponent = _end_logs(step, value.args[0]), value.args[1]
        return exponent * start, step.end(exponent) * end
    return step.log_size(value), step.log_size(step.end(value))


def _hides_peak(step: Intervals, value: Expr, highest_log: Expr) -> Expr:
    seen = step.greatest(*_end_logs(step, value), f.number(UNDERFLOW))
    may_rise = f.Less(seen + PEAK, highest_log)
    if step.graph.has_network([value], step.clocks):
        return may_rise
    # The bounds are wide where one part rises as another falls, but a peak also needs a turn.
    slopes = step.bounds(step.graph.define(_log_slope(step, value)))
    return f.And(may_rise, f.Not(f.Or(f.Less(S.Zero, slopes.low), f.Less(slopes.high, S.Zero))))


def _log_slope(step: Intervals, value: Expr) -> Expr:
    if not step.moves(value):
        return S.Zero
    operation = step.graph.values.get(value, value)
    if isinstance(operation, sympy.exp):
        return step.slope(operation.args[0])
    if operation.is_Mul:
        return Add(*(_log_slope(step, factor) for factor in operation.args))
    if (operation.is_Pow or isinstance(operation, f.Power)) and not step.moves(operation.args[1]):
        return operation.args[1] * _log_slope(step, operation.args[0])
    return step.slope(value) / value


def _leaps(step: Intervals, argument: Interval) -> Expr:
    """An argument may also go as far as it is from zero, so steps close in on a gate by halves."""
    limit = f.number(UNDERFLOW)
    bounds = Interval(*(step.least(step.greatest(end, limit), -limit) for end in argument))
    return f.Less(LEAP + step.sizes(bounds).low, bounds.width)


def _hides_crossing(step: Intervals, switch: Switch) -> Expr:
    """Whether the level may leave its flag's range, other than by plainly crossing once."""
    start, end, bounds = switch.level, step.end(switch.level), step.bounds(switch.level)

    def is_outside(level: Expr) -> Expr:
        if switch.test == Test.FLOOR:
            return f.Or(f.Less(level, switch.flag), f.Less(switch.flag + 1, level))
        return f.Less(f.Select(switch.flag, level, -level), S.Zero)

    wanders = f.Less(WANDERING * f.Absolute(end - start), bounds.width)
    may_leave = f.And(f.Or(*map(is_outside, bounds)), f.Less(*bounds))
    return f.Select(is_outside(start), S.Zero, f.Select(is_outside(end), wanders, may_leave))
