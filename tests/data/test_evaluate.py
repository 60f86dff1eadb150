"""Expressions over arrays."""

import math

import numpy as np
import pytest
from numpy import nan
from numpy.testing import assert_allclose, assert_array_equal

from pkdsl.model import functions as f
from pkdsl.model.evaluate import evaluate

X, Y = f.symbol("x"), f.symbol("y")
PLAIN = {
    "EXP": math.exp,
    "LOG": math.log,
    "LOG10": math.log10,
    "SQRT": math.sqrt,
    "ABS": abs,
    "MIN": min,
    "MAX": max,
    "SIN": math.sin,
    "COS": math.cos,
    "TANH": math.tanh,
    "ATAN": math.atan,
    "PHI": lambda x: math.erfc(-x / math.sqrt(2)) / 2,
    "GAMLN": math.lgamma,
    "LOGIT": lambda p: math.log(p / (1 - p)),
    "EXPIT": lambda x: 1 / (1 + math.exp(-x)),
    "MOD": math.fmod,
    "FLOOR": math.floor,
    "INT": math.trunc,
}


@pytest.mark.parametrize("name", f.BUILT_IN)
def test_functions_and_their_slopes(name):
    count, build = f.BUILT_IN[name]
    x = 0.3 if name in ("LOG", "LOG10", "SQRT", "LOGIT", "GAMLN") else -2.3
    expression, values = build(*(X, Y)[:count]), {X: x, Y: 0.7}
    below, at, above = (PLAIN[name](*(x + step, 0.7)[:count]) for step in (-1e-6, 0, 1e-6))
    assert_allclose(evaluate(expression, values), at, rtol=1e-13)
    assert_allclose(evaluate(expression.diff(X), values), (above - below) / 2e-6, rtol=1e-7)


def test_a_power_has_finite_slopes_at_zero():
    power = f.Power(X, Y)
    assert [evaluate(e, {X: 0, Y: 0.3}) for e in (power, power.diff(X), power.diff(Y))] == [0] * 3


def test_what_is_not_known_decides_nothing():
    values = {X: np.array([nan, nan, nan]), Y: np.array([-1, 1, nan])}
    left, right = f.Less(X, 0), f.Less(Y, 0)
    assert_array_equal(evaluate(f.Not(left), values), [nan, nan, nan])
    assert_array_equal(evaluate(f.And(left, right), values), [nan, 0, nan])
    assert_array_equal(evaluate(f.Or(left, right), values), [1, nan, nan])
    assert_array_equal(evaluate(f.Select(right, X, 2), values), [nan, 2, nan])
