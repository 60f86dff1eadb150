"""The solution of any linear system `dx/dt = K x + u` on jets, to rounding error.

A short time is covered by the series of `exp((K + q) t) x`, where `q` is the fastest loss (Jensen's
uniformisation). For a long one, the exponential over a base step is squared again and again, and
the amounts are multiplied by those *powers* that the binary digits of the time call for. The powers
serve every segment until the covariates change.

Neither needs an eigenvalue. Where drug only flows, both add positive numbers, so the least amount
has as many correct digits as the largest.
"""

import math

from pkdsl.compiled import callback, inlined, routine
from pkdsl.engines.events.plan import ADVANCE, OFF, PlanStep
from pkdsl.engines.failures import NOT_FINITE, SOLVED
from pkdsl.engines.native.runtime.integration.rates import acting, run
from pkdsl.engines.native.runtime.memory.entries import entries_at
from pkdsl.engines.native.runtime.memory.jets import add_scaled, clear, copy, set_value
from pkdsl.engines.native.runtime.memory.vectors import (
    LANES,
    Address,
    Vector,
    counting,
    get,
    get_integer,
    load,
    magnitude,
    put,
    spread,
    store,
    total,
    where_positive,
)
from pkdsl.engines.native.runtime.memory.work import FORCED, FREE, SOLVER_CALL, SOURCES, Work
from pkdsl.engines.native.runtime.memory.workspace import MOST_LEVELS

NEGLIGIBLE = 1e-15
"""A series ends at a term that is this small a part of its sum, in each amount and derivative."""

BASE_STEP = 0.5
"""The longest base step, in fastest time constants. It changes only the speed."""

LONGEST_SERIES, LONGEST_SIGNED_SERIES = 64.0, 2.0
"""In the same unit. The first keeps the terms far from overflow. The second is for a negative
feedback, whose terms cancel."""

SHORT_SERIES = 12
"""About how many terms a series has over less than a base step."""

_steps_at = entries_at(PlanStep)


@inlined
def _second_order(x: Address, y: Address, a: int, b: int, k: int) -> Vector:
    """Of a product, by eta `a` and the directions from `b`, which is at `k` in a jet."""
    by_both = get(x) * load(y + k) + get(y) * load(x + k)
    return by_both + get(x + a) * load(y + b) + get(y + a) * load(x + b)


@routine
def _multiply(
    w: Work, rows: int, table: Address, left: Address, right: Address, out: Address
) -> None:
    """The sums of products that a table lists (see `products`), to the order that `rows` gives."""
    size, width, last = w.size, w.width, table + 2
    for target in range(out, out + get_integer(table) * size, size):
        first = last + 1
        last = first + 2 * get_integer(last)
        if rows == 0:
            result = spread(0.0)
            for pair in range(first, last, 2):
                x, y = left + get_integer(pair) * size, right + get_integer(pair + 1) * size
                result = result + get(x) * load(y)
            store(target, result)
            continue
        for b in range(0, width, LANES):
            one = other = spread(0.0)
            for pair in range(first, last, 2):
                x, y = left + get_integer(pair) * size, right + get_integer(pair + 1) * size
                one, other = one + get(x) * load(y + b), other + get(y) * load(x + b)
            store(target + b, where_positive(counting(b), one + other, one))
            for a in range(1, rows, 2):  # two rows at a time, which share half of their loads
                c = min(a + 1, rows - 1)
                k, m = a * width + b, c * width + b
                one = other = spread(0.0)
                for pair in range(first, last, 2):
                    x, y = left + get_integer(pair) * size, right + get_integer(pair + 1) * size
                    one = one + _second_order(x, y, a, b, k)
                    other = other + _second_order(x, y, c, b, m)
                store(target + k, where_positive(counting(b), one, spread(0.0)))
                store(target + m, where_positive(counting(b), other, spread(0.0)))


@inlined
def _cost(table: Address) -> int:
    return get_integer(table) + get_integer(table + 1)


@routine
def _add_series(
    w: Work, rows: int, table: Address, sums: Address, time: float, shift: float, inflow: Address
) -> None:
    """Add to `sums` all but the first term of `exp((K + shift) time)` times `terms`.

    An `inflow` other than 0 is one more column of K, for a state that stays at 1.
    """
    size, count = w.size, get_integer(table) * w.size
    used, term, following = size if rows > 0 else LANES, w.terms, w.terms + count
    order, constant, unsettled = 0, 1.0, 1.0
    while unsettled > 0:
        _multiply(w, rows, table, w.matrix, term, following)
        order += 1
        factor, large = time / order, spread(0.0)
        for i in range(0, count, size):
            value = abs(get(sums + i))
            for k in range(i, i + used, LANES):
                vector = load(following + k) + shift * load(term + k)
                if inflow:
                    vector = vector + constant * load(inflow + k)
                vector = factor * vector
                reached = load(sums + k) + vector
                store(following + k, vector)
                store(sums + k, reached)
                excess = magnitude(vector) - NEGLIGIBLE * (magnitude(reached) + value)
                large = where_positive(excess, spread(1.0), large)
        term, following, constant = following, term, constant * shift * factor
        unsettled = total(large) + (inflow != 0 and constant > NEGLIGIBLE)


@routine
def _by_series(w: Work, rows: int, amounts: Address, time: float, inflow: Address) -> None:
    count, pieces = w.states * w.size, 1 + int(time / w.longest_piece)
    decay = math.exp(-w.fastest_loss * time / pieces)
    for _ in range(pieces):
        copy(w.terms, amounts, count)
        _add_series(w, rows, w.rates_by_amounts, amounts, time / pieces, w.fastest_loss, inflow)
        for k in range(amounts, amounts + count, LANES):
            store(k, decay * load(k))


@routine
def _add_power(w: Work) -> None:
    """The first power by its series, and each later one as the square of the last.

    Over a step that suits the fastest rate, a slow one leaves the diagonal so near 1 that its
    digits would be lost. They are kept in `departures`.
    """
    size, count = w.size, w.entries * w.size
    power = w.powers + w.levels * count
    if w.levels == 0:
        clear(power, count)
        clear(w.terms, count)
        for i in range(w.diagonal_entries):
            set_value(w.terms + i * size, 1.0)
        _add_series(w, w.rows, w.rates_by_entries, power, w.base_step, 0.0, 0)
    else:
        _multiply(w, w.rows, w.entries_by_entries, power - count, power - count, power)
    before, last = power - count, w.entries_by_entries + 2
    for i in range(w.diagonal_entries):
        first, departure = last + 1, get(power + i * size)
        last = first + 2 * get_integer(last)
        if w.levels > 0:
            departure = get(w.departures + i) * (1 + get(before + i * size))
            for pair in range(first, last, 2):
                there, back = get_integer(pair), get_integer(pair + 1)
                if there != i:
                    departure += get(before + there * size) * get(before + back * size)
        if w.levels == 0 or abs(departure) < 0.5:
            set_value(power + i * size, 1 + departure)
        else:
            departure = get(power + i * size) - 1
        put(w.departures + i, departure)
    w.levels += 1


@routine
def _by_powers(w: Work, rows: int, steps: int, inflow: Address) -> None:
    """Take `x` over so many base steps. The last power is repeated, if that beats squaring it."""
    count, table, power = w.states * w.size, w.entries_by_amounts, w.powers
    few = max(1, 2 * _cost(w.entries_by_entries) // (_cost(table) * w.uses_ahead))
    while w.levels == 0 or steps >> (w.levels - 1) > few:
        _add_power(w)
    if inflow:
        clear(w.gained, count)
        _by_series(w, rows, w.gained, w.base_step, inflow)
    for level in range(w.levels):
        is_last = level == w.levels - 1 or steps == 1
        for _ in range(steps if is_last else steps & 1):
            _multiply(w, rows, table, power, w.x, w.y)
            w.x, w.y = w.y, w.x
            if inflow:
                add_scaled(w.x, w.x, 1.0, w.gained, count)
        if is_last:
            break
        if inflow:
            _multiply(w, rows, table, power, w.gained, w.y)
            add_scaled(w.gained, w.gained, 1.0, w.y, count)
        steps, power = steps >> 1, power + w.entries * w.size


@routine
def _largest_sum(w: Work, table: Address) -> float:
    """Of the sizes of the coefficients in a row or column of a block: a bound on its eigenvalues.
    Notes the fastest loss, and any negative feedback."""
    largest, last = 0.0, table + 2
    for _ in range(w.states):
        first, found = last + 1, 0.0
        last = first + 2 * get_integer(last)
        for pair in range(first, last, 2):
            rate = get(w.matrix + get_integer(pair) * w.size)
            found += abs(rate)
            if not get_integer(pair + 1):
                w.fastest_loss = max(w.fastest_loss, -rate)
            elif rate < 0:
                w.longest_piece = LONGEST_SIGNED_SERIES
        largest = max(largest, found)
    return largest


@routine
def _prepare(w: Work) -> bool:
    """Compute K for the present context. Returns whether it is finite."""
    run(w, w.coefficients, w.rows, w.x, w.clocks, w.length, w.matrix)
    last = w.rates_by_amounts + 2
    for i in range(w.states):
        first = last + 1
        last = first + 2 * get_integer(last)
        for pair in range(first, last, 2):
            coefficient = w.matrix + get_integer(pair) * w.size
            if get(w.held + i):
                clear(coefficient, w.size)
            if not abs(get(coefficient)) < math.inf:
                return False
    w.fastest_loss, w.longest_piece = 0.0, LONGEST_SERIES
    w.fastest_rate = min(_largest_sum(w, w.block_rows), _largest_sum(w, w.block_columns)) + 1e-100
    w.longest_piece /= w.fastest_rate
    # A power of two, of which the usual sampling times are whole multiples.
    w.base_step = 2.0 ** float(math.floor(math.log(BASE_STEP / w.fastest_rate) / math.log(2)))
    w.prepared, w.levels = w.context, 0
    _choose_method(w)
    return True


@routine
def _choose_method(w: Work) -> None:
    """Count the products that each method would take, for as long as the context lasts."""
    steps, terms, longest, w.uses_ahead = _steps_at(w.all_steps), 0.0, 0.0, 0
    for k in range(w.last_of_run, w.step_count):
        step = steps[k]
        if step["kind"] == ADVANCE:
            if step["context"] != w.context:
                break
            span = get(w.registers + step["value"] * w.size)
            span = max(span - get(w.registers + step["start"] * w.size), 0.0)
            mean = w.fastest_rate * span
            terms += mean + 8 * math.sqrt(mean * (1 + span / w.longest_piece))
            longest, w.uses_ahead = max(longest, span), w.uses_ahead + 1
    levels = math.log(1 + longest / w.base_step) / math.log(2)
    by_powers = 2 * SHORT_SERIES * _cost(w.rates_by_entries) + levels * (
        _cost(w.entries_by_entries) + w.uses_ahead * _cost(w.entries_by_amounts) / 3
    )
    w.uses_powers = by_powers < terms * _cost(w.rates_by_amounts)


@callback(SOLVER_CALL, *SOURCES)
def propagate(w: Work, span: float, kind: float) -> float:
    """Take `x` over `span`, with `inflow` if `kind` is `FORCED`. Returns 0 or a failure."""
    size, rows = w.size, 0 if kind == FREE else w.rows
    inflow = w.inflow if kind == FORCED else 0
    for i in range(w.states):
        is_off = 0.0
        for k in range(w.acting_count):
            if acting(w, k)["role"] == OFF and acting(w, k)["target"] == i:
                is_off = 1.0
        if is_off != get(w.held + i):
            w.prepared = -1
            put(w.held + i, is_off)
    if w.prepared != w.context and not _prepare(w):
        return NOT_FINITE
    if not span / w.base_step < 2.0**MOST_LEVELS:
        return NOT_FINITE
    if w.produces and inflow:
        add_scaled(inflow, inflow, 1.0, w.matrix + w.coefficient_count * size, w.states * size)
    for i in range(w.states):
        if get(w.held + i):
            clear(w.x + i * size, size)
            clear(w.inflow + i * size, size)
    # A steady state takes one free solution for each compartment, and then several intervals.
    w.uses_powers |= kind == FREE
    steps = int(span / w.base_step) if w.uses_powers else 0
    if steps > 0:
        _by_powers(w, rows, steps, inflow)
    if span > steps * w.base_step:
        _by_series(w, rows, w.x, span - steps * w.base_step, inflow)
    for i in range(w.states):
        if not abs(get(w.x + i * size)) < math.inf:
            return NOT_FINITE
    return SOLVED
