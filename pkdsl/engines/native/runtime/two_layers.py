"""A bare network of two hidden layers (see `ir.Weights`) with its derivatives.

Row 0 is backpropagation. Row `1 + r` is its derivative by input `r`, which gives that input's
curvatures and the derivatives of its slope by the weights.
"""

from pathlib import Path

from numba import types

from pkdsl.compiled import callback
from pkdsl.engines.native.runtime.memory.vectors import (
    LANES,
    Address,
    counting,
    get,
    load,
    put,
    spread,
    store,
    total,
    where_positive,
)
from pkdsl.engines.native.runtime.networks import activate


@callback(types.void(*[types.int64] * 7), Path(__file__).parent)
def evaluate(
    bank: Address, first: int, code: int, rows: int, length: int, passed: Address, scratch: Address
) -> None:
    """As `networks.evaluate`. After the curvatures, `passed` has room for four numbers for each
    unit, with each layer's units rounded up to whole vectors."""
    kind, has_bias = code & 3, code >> 3 & 1
    inputs, hidden, second = code >> 16 & 0xFFFF, code >> 32 & 0xFFFF, code >> 48
    inner, direction = int(get(bank + 2)) + first, int(get(bank + 3))
    offsets = inner + inputs * hidden
    middle = offsets + hidden
    second_offsets = middle + hidden * second
    outer = second_offsets + second
    value, slopes = passed + inputs, passed + inputs + 1
    lower, upper = -(-hidden // LANES) * LANES, -(-second // LANES) * LANES
    # The first layer's activities, their two derivatives, and the output's derivative by them.
    active = passed + (inputs + 1) ** 2
    rise, bend, pull = active + lower, active + 2 * lower, active + 3 * lower
    # The second layer's activities, their two derivatives, and a row's derivative by its levels.
    above = active + 4 * lower
    above_rise, above_bend, by_above = above + upper, above + 2 * upper, above + 3 * upper
    zero = spread(0.0)
    for k in range(value, active):
        put(k, 0.0)

    for h in range(0, hidden, LANES):
        z = load(offsets + h)
        for i in range(inputs):
            z = z + load(inner + i * hidden + h) * get(passed + i)
        level, slope, curvature = activate(kind, 0, z)
        store(active + h, level)
        store(rise + h, slope)
        store(bend + h, curvature)
    for m in range(0, second, LANES):
        z, used = load(second_offsets + m), float(second) - counting(m)
        for h in range(hidden):
            z = z + load(middle + h * second + m) * get(active + h)
        level, slope, curvature = activate(kind, 0, z)
        store(above + m, where_positive(used, level, zero))
        store(above_rise + m, where_positive(used, slope, zero))
        store(above_bend + m, where_positive(used, curvature, zero))
        put(value, get(value) + total(load(outer + m) * load(above + m)))
    if has_bias:
        put(value, get(value) + get(outer + second))

    for row in range(1 + inputs if rows > 1 else 1):
        gains = inner + (row - 1) * hidden
        is_wanted = direction > 0 and rows > 0
        # The derivative by a weight goes this far from the weight itself.
        shift = scratch + row * length + direction + first - inner
        # Backwards, as the last vector spills zeros over the start of the next group of weights.
        for m in range(upper - LANES, -1, -LANES):
            by_outer, by_level = load(above + m), load(outer + m) * load(above_rise + m)
            own = by_level
            if row > 0:
                moved = zero
                for h in range(hidden):
                    moved = moved + load(middle + h * second + m) * (get(rise + h) * get(gains + h))
                by_outer = load(above_rise + m) * moved
                own = load(outer + m) * load(above_bend + m) * moved
            store(by_above + m, own)
            if is_wanted:
                for h in range(hidden):
                    by_weight = own * get(active + h)
                    if row > 0:
                        by_weight = by_weight + by_level * (get(rise + h) * get(gains + h))
                    store(shift + middle + h * second + m, by_weight)
                store(shift + second_offsets + m, own)
                store(shift + outer + m, by_outer)
        for h in range(hidden):
            summed = zero
            for m in range(0, second, LANES):
                summed = summed + load(middle + h * second + m) * load(by_above + m)
            by_offset = total(summed) * get(rise + h)
            if row == 0:
                put(pull + h, total(summed))
            else:
                by_offset += get(pull + h) * get(bend + h) * get(gains + h)
            for i in range(inputs):
                k = slopes + row * inputs + i
                put(k, get(k) + by_offset * get(inner + i * hidden + h))
                if is_wanted:
                    direct = get(pull + h) * get(rise + h) if row == 1 + i else 0.0
                    put(shift + inner + i * hidden + h, by_offset * get(passed + i) + direct)
            if is_wanted:
                put(shift + offsets + h, by_offset)
        if has_bias and is_wanted and row == 0:
            put(shift + outer + second, 1.0)
