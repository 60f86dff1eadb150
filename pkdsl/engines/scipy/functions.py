"""The functions that the model's equations call. A condition is worth 0 or 1."""

from typing import Any

import numpy as np
from scipy import special

Number = Any
"""A float, or an array of them."""

NEAR_ZERO = 1e-100

exp, log, sin, cos, tanh, floor = np.exp, np.log, np.sin, np.cos, np.tanh, np.floor
atan = np.arctan
power = np.float_power
phi = special.ndtr
expit = special.expit
log_gamma = special.gammaln
polygamma = special.polygamma


def where(condition: Number, chosen: Number, otherwise: Number) -> Number:
    return np.where(condition, np.float64(chosen), otherwise)[()]


def holds(condition: Number) -> Number:
    return np.float64(1) * condition


def positive(x: Number) -> Number:
    return np.maximum(x, 0.0)


def reciprocal(x: Number) -> Number:
    """`1 / x`, but 0 at zero, where it only ever multiplies a power of `x`."""
    return where(abs(x) < NEAR_ZERO, 0.0, np.divide(1.0, x))


def guarded_log(x: Number) -> Number:
    """`log(x)`, but 0 at zero, where it only ever multiplies a power of `x`."""
    return where(abs(x) < NEAR_ZERO, 0.0, np.log(x))
