"""A bare network (see `ir.Weights`) with its derivatives, 8 hidden units at a time."""

import math
from pathlib import Path

from numba import types

from pkdsl.compiled import callback, inlined
from pkdsl.engines.native.runtime.memory.vectors import (
    LANES,
    Address,
    Vector,
    counting,
    get,
    load,
    low_bits_as_exponent,
    magnitude,
    put,
    spread,
    store,
    total,
    where_positive,
)
from pkdsl.engines.native.runtime.memory.workspace import ACTIVATIONS
from pkdsl.model.ir import SHARPNESS

SOFTPLUS, RELU = ACTIVATIONS.index("softplus"), ACTIVATIONS.index("relu")

_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(12, -1, -1))
_ATANH_SERIES = tuple(2 / (2 * k + 1) for k in range(14, -1, -1))
_ROUNDER = 1.5 * 2**52 + 1023
"""Adding this rounds to a whole number, and leaves it in the low bits with an exponent's bias."""


@inlined
def _polynomial(x: Vector, coefficients: tuple[float, ...]) -> Vector:
    value = spread(coefficients[0])
    for k in range(1, len(coefficients)):
        value = value * x + coefficients[k]
    return value


@inlined
def _decayed(x: Vector) -> Vector:
    """`exp(-x)` for `x >= 0`, and zero from 200 on, so that no product is a slow subnormal."""
    rounded = _ROUNDER - x * (1 / math.log(2))
    rest = (_ROUNDER - rounded) * math.log(2) - x
    value = _polynomial(rest, _EXP_SERIES) * low_bits_as_exponent(rounded)
    return where_positive(x - 200.0, spread(0.0), value)


@inlined
def activate(kind: int, negative: int, z: Vector) -> tuple[Vector, Vector, Vector]:
    """The activation with its first and second derivative."""
    zero, one = spread(0.0), spread(1.0)
    ramp = where_positive(0.0 - z, zero, z)
    if kind == RELU:
        return ramp, where_positive(z, one, zero), zero
    e = _decayed((SHARPNESS if kind == SOFTPLUS else 2.0) * magnitude(z))
    r = 1.0 / (1.0 + e)
    logistic, logistic_slope = where_positive(z, r, e * r), e * r * r
    if kind == SOFTPLUS:
        q = e / (2.0 + e)
        return (
            ramp + q * _polynomial(q * q, _ATANH_SERIES) * (1 / SHARPNESS),
            logistic,
            SHARPNESS * logistic_slope,
        )
    tanh = 2.0 * logistic - 1.0
    return 2.0 * logistic if negative else tanh, 4.0 * logistic_slope, -8.0 * tanh * logistic_slope


@inlined
def _effective(weights: Address, negative: int) -> Vector:
    return 0.0 - load(weights) * load(weights) if negative else load(weights)


@callback(types.void(*[types.int64] * 7), Path(__file__).parent)
def evaluate(
    bank: Address, first: int, code: int, rows: int, length: int, passed: Address, scratch: Address
) -> None:
    """The network of `workspace.network_code` whose weights start at number `first`.

    `passed` holds its inputs, and after them gets its value, slopes and curvatures. Where weights
    are directions, row 0 of `scratch` gets the value's derivatives by them, and from second order
    row `1 + i` gets those of slope i. Rows are `length` apart.
    """
    kind, negative, has_bias = code & 3, code >> 2 & 1, code >> 3 & 1
    inputs, hidden = code >> 16 & 0xFFFF, code >> 32
    inner, direction = int(get(bank + 2)) + first, int(get(bank + 3))
    offsets, outer = inner + inputs * hidden, inner + (inputs + 1) * hidden
    value, slopes, curvatures = passed + inputs, passed + inputs + 1, passed + 2 * inputs + 1
    for k in range(value, curvatures + inputs * inputs):
        put(k, 0.0)
    scratch += direction + first
    # Backwards, because the last vector spills zeros over the start of the next group of weights.
    for h in range((hidden - 1) // LANES * LANES, -1, -LANES):
        used = float(hidden) - counting(h)
        z = load(offsets + h)
        for i in range(inputs):
            z = z + _effective(inner + i * hidden + h, negative) * get(passed + i)
        active, slope, curvature = activate(kind, negative, z)
        weight = where_positive(used, load(outer + h), spread(0.0))
        put(value, get(value) + total(weight * active))
        for i in range(inputs):
            by_input = _effective(inner + i * hidden + h, negative)
            put(slopes + i, get(slopes + i) + total(weight * slope * by_input))
            for j in range(inputs if rows > 1 else 0):
                k, by_other = (
                    curvatures + i * inputs + j,
                    _effective(inner + j * hidden + h, negative),
                )
                put(k, get(k) + total(weight * curvature * by_input * by_other))
        if direction == 0:
            continue
        for row in range(1 + inputs if rows > 1 else rows):
            out = scratch + row * length + h
            level, rise = active, slope
            if row > 0:
                by_input = _effective(inner + (row - 1) * hidden + h, negative)
                level, rise = slope * by_input, curvature * by_input
            for i in range(inputs):
                by_weight = weight * (
                    rise * get(passed + i) + (1.0 if row == 1 + i else 0.0) * slope
                )
                if negative:
                    by_weight = -2.0 * load(inner + i * hidden + h) * by_weight
                store(out + i * hidden, by_weight)
            store(out + inputs * hidden, weight * rise)
            store(out + (inputs + 1) * hidden, where_positive(used, level, spread(0.0)))
    if has_bias:
        put(value, get(value) + get(outer + hidden))
        if direction > 0 and rows > 0:
            put(scratch + (inputs + 2) * hidden, 1.0)
