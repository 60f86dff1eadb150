"""One step of each Runge-Kutta method, on jets.

Both go from `x`, with its rates in stage 0, to `y`, with its rates in stage 6, and return the
squared error as a multiple of what is allowed.
"""

import math

from pkdsl.compiled import callback, inlined, routine
from pkdsl.engines.native.runtime.integration.rates import JACOBIAN, rates, rates_anywhere, stage
from pkdsl.engines.native.runtime.integration.tableaus import (
    DIAGONAL,
    EXPLICIT,
    EXPLICIT_ERROR,
    EXPLICIT_TIMES,
    IMPLICIT,
    IMPLICIT_ERROR,
    IMPLICIT_TIMES,
    interpolation_weights,
)
from pkdsl.engines.native.runtime.memory.jets import add_scaled, copy, factorise, set_value, solve
from pkdsl.engines.native.runtime.memory.vectors import (
    LANES,
    Address,
    get,
    invoke,
    load,
    magnitude,
    put,
    spread,
    store,
    total,
)
from pkdsl.engines.native.runtime.memory.work import SOLVER_CALL, SOURCES, Work

NEWTON_STEPS = 8


@routine
def error_norm(w: Work, errors: Address, count: int) -> float:
    """Over the amounts and their first derivatives, each against its own size and its amount's.

    The derivatives must count, since they change even where the amounts rest at a baseline.
    """
    squares = spread(0.0)
    for i in range(w.states):
        first = i * w.size
        amount = 0.5 * (abs(get(w.x + first)) + abs(get(w.y + first))) + get(w.floors + i)
        for k in range(0, count, LANES):
            allowed = 0.5 * magnitude(load(w.y + first + k)) + amount * load(w.allowance + k)
            error = load(errors + first + k) / allowed
            squares = squares + error * error
    return total(squares) / (w.tolerance * w.tolerance)


@inlined
def _combine(w: Work, target: Address, x: Address, h: float, weights: tuple[float, ...]) -> None:
    first, distance = w.stages, stage(w, 1) - w.stages
    for k in range(0, w.states * w.size, LANES):
        vector = load(x + k)
        for j in range(len(weights)):
            vector = vector + (h * weights[j]) * load(first + j * distance + k)
        store(target + k, vector)


@callback(SOLVER_CALL, *SOURCES)
def explicit_step(w: Work, time: float, h: float) -> float:
    """Leaves the last stage but one, which is at the same time as `y`, in stage 7."""
    y, rows, before_last = w.y, w.rows, stage(w, 7)
    _combine(w, y, w.x, h, EXPLICIT[0])
    rates(w, rows, time + EXPLICIT_TIMES[0] * h, y, stage(w, 1))
    _combine(w, y, w.x, h, EXPLICIT[1])
    rates(w, rows, time + EXPLICIT_TIMES[1] * h, y, stage(w, 2))
    _combine(w, y, w.x, h, EXPLICIT[2])
    rates(w, rows, time + EXPLICIT_TIMES[2] * h, y, stage(w, 3))
    _combine(w, y, w.x, h, EXPLICIT[3])
    rates(w, rows, time + EXPLICIT_TIMES[3] * h, y, stage(w, 4))
    _combine(w, before_last, w.x, h, EXPLICIT[4])
    rates(w, rows, time + h, before_last, stage(w, 5))
    _combine(w, y, w.x, h, EXPLICIT[5])
    rates(w, rows, time + h, y, stage(w, 6))
    for i in range(w.states):
        for k in range(i * w.size, i * w.size + w.width, LANES):
            error = spread(0.0)
            for j in range(7):
                error = error + (h * EXPLICIT_ERROR[j]) * load(stage(w, j) + k)
            store(w.spare + k, error)
    return error_norm(w, w.spare, w.width)


@routine
def interpolate(w: Work, fraction: float) -> None:
    """The amounts within the last explicit step, after `x` and `y` have changed places."""
    _combine(w, w.between, w.y, w.taken, interpolation_weights(fraction))


@routine
def explicit_stiffness(w: Work) -> float:
    """The fastest rate that the last explicit step met, from its two stages at one time.

    The first derivatives count as they do in the error. They can keep a fast component at the edge
    of stability long after it has died away in the amounts.
    """
    changes, distances = spread(0.0), spread(1e-300)
    for i in range(w.states):
        first = i * w.size
        amount = abs(get(w.y + first)) + get(w.floors + i)
        for k in range(first, first + w.width, LANES):
            reached = load(w.y + k)
            allowed = 0.5 * magnitude(reached) + amount * load(w.allowance + k - first)
            change = (load(stage(w, 6) + k) - load(stage(w, 5) + k)) / allowed
            distance = (reached - load(stage(w, 7) + k)) / allowed
            changes, distances = changes + change * change, distances + distance * distance
    return math.sqrt(total(changes) / total(distances))


@routine
def implicit_stiffness(w: Work) -> float:
    """The same from the last implicit step: the trace of the Jacobian is the sum of the rates."""
    trace = 0.0
    for i in range(w.states):
        trace += abs(get(w.jacobian + i * w.jacobian_width + 1 + i))
    return trace


@routine
def _newton(w: Work, time: float, diagonal_step: float, scratch: Address) -> bool:
    """Find a stage's values, and leave the factors of `I - diagonal_step J` at them."""
    n, size, base = w.states, w.size, stage(w, 7)
    for _ in range(NEWTON_STEPS):
        rates_anywhere(w, JACOBIAN, time, w.y, w.jacobian)
        for i in range(n):
            row = w.jacobian + i * w.jacobian_width
            for j in range(n):
                put(w.factors + i * n + j, (i == j) - diagonal_step * get(row + 1 + j))
            residual = get(base + i * size) + diagonal_step * get(row) - get(w.y + i * size)
            store(scratch + i * LANES, spread(residual))
        if not factorise(w.factors, n):
            return False
        solve(w.factors, n, scratch, LANES, LANES)
        settled = True
        for i in range(n):
            change, value = get(scratch + i * LANES), get(w.y + i * size)
            set_value(w.y + i * size, value + change)
            settled &= abs(change) <= w.tolerance * (abs(value) + get(w.floors + i))
        if settled:
            return True
    return False


@callback(SOLVER_CALL, *SOURCES)
def implicit_step(w: Work, time: float, h: float) -> float:
    """Each stage solves `y = base + h DIAGONAL f(y)`.

    Newton's method finds the values. The equations of the first derivatives, and then of the
    second, are linear with the same matrix, so each takes one more substitution.
    """
    n, size, y, base, diagonal_step = w.states, w.size, w.y, stage(w, 7), h * DIAGONAL
    count = n * size
    for s in range(5):
        slope, now = stage(w, s + 1), time + IMPLICIT_TIMES[s] * h
        for k in range(0, count, LANES):
            vector = load(w.x + k)
            for j in range(s + 1):
                vector = vector + (h * IMPLICIT[s, j]) * load(stage(w, j) + k)
            store(base + k, vector)
            store(y + k, vector + diagonal_step * load(stage(w, s) + k))
        if not _newton(w, now, diagonal_step, slope):
            return math.inf
        first = 0
        while first < w.rows * w.width or (first == 0 and w.switches > 0):
            last = w.width if first == 0 else size
            rates_anywhere(w, min(w.rows, 1) if first == 0 else w.rows, now, y, slope)
            for i in range(0, count, size):
                for k in range(i + first, i + last, LANES):
                    store(slope + k, load(base + k) + diagonal_step * load(slope + k) - load(y + k))
            solve(w.factors, n, slope + first, size, last - first)
            for i in range(first, count, size):
                add_scaled(y + i, y + i, 1.0, slope + i, last - first)
            first = last
        for k in range(0, count, LANES):
            store(slope + k, (load(y + k) - load(base + k)) * (1 / diagonal_step))
    copy(stage(w, 6), stage(w, 5), stage(w, 1) - w.stages)
    for i in range(0, count, size):
        for k in range(i, i + w.width, LANES):
            error = spread(0.0)
            for j in range(6):
                error = error + (h * IMPLICIT_ERROR[j]) * load(stage(w, j) + k)
            store(base + k, error)
    solve(
        w.factors, n, base, size, w.width
    )  # errors in the fast components die away within the step
    return error_norm(w, base, w.width)


@routine
def take_step(w: Work, time: float, h: float) -> float:
    return invoke(w.implicit if w.is_stiff else w.explicit, w, time, h)
