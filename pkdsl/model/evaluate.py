"""The value of an expression over NumPy arrays.

NaN means "not known". A comparison with it is NaN rather than false, and `AND`, `OR` and `Select`
give a number only where the unknown part cannot change the result.
"""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from importlib import import_module
from typing import Any

import numpy as np
import sympy
from numpy.typing import ArrayLike, NDArray
from sympy import Expr, Symbol

from pkdsl.model import functions as f
from pkdsl.model.ir import Assignment

Floats = NDArray[np.float64]


def evaluate(expression: Expr, values: Mapping[Symbol, ArrayLike]) -> Floats:
    """`values` has every symbol of the expression. The result has their broadcast shape.

    A network's output is not known here, and so is NaN.
    """
    with np.errstate(all="ignore"):
        return np.asarray(_walk(expression, values), dtype=np.float64)


def evaluate_code(
    code: Sequence[Assignment], wanted: Iterable[Expr], values: Mapping[Symbol, ArrayLike]
) -> dict[Symbol, ArrayLike]:
    """`values`, with every variable that `wanted` needs. A symbol without a value is NaN."""
    needed = set().union(*(expression.free_symbols for expression in wanted))
    for assignment in reversed(code):
        if assignment.target in needed:
            needed |= assignment.value.free_symbols
    known: dict[Symbol, ArrayLike] = {**dict.fromkeys(needed, np.nan), **values}
    for assignment in code:
        if assignment.target in needed:
            known[assignment.target] = evaluate(assignment.value, known)
    return known


def _walk(node: Expr, values: Mapping[Symbol, ArrayLike]) -> Any:
    if node.is_Symbol:
        return np.asarray(values[node], dtype=np.float64)
    if not node.args:
        return np.float64(node if node.is_extended_real else np.nan)
    return _OPERATIONS[node.func](*(_walk(argument, values) for argument in node.args))


def _comparison(holds: Callable[[Floats, Floats], Any]) -> Callable[[Floats, Floats], Floats]:
    return lambda x, y: np.where(np.isnan(x) | np.isnan(y), np.nan, holds(x, y))


def _select(condition: Floats, chosen: Floats, otherwise: Floats) -> Floats:
    undecided = np.isnan(condition) & (chosen != otherwise)
    return np.where(undecided, np.nan, np.where(condition != 0, chosen, otherwise))


def _special(name: str) -> Callable[..., Floats]:
    return lambda *arguments: getattr(import_module("scipy.special"), name)(*arguments)


_OPERATIONS: dict[type, Callable[..., Any]] = {
    sympy.Add: lambda *terms: reduce(operator.add, terms),
    sympy.Mul: lambda *factors: reduce(operator.mul, factors),
    sympy.Pow: np.power,
    sympy.exp: np.exp,
    sympy.log: np.log,
    sympy.sin: np.sin,
    sympy.cos: np.cos,
    sympy.atan: np.arctan,
    sympy.tanh: np.tanh,
    f.Less: _comparison(operator.lt),
    f.LessEqual: _comparison(operator.le),
    f.Equal: _comparison(operator.eq),
    f.Not: lambda x: 1 - x,
    f.And: lambda x, y: np.where((x == 0) | (y == 0), 0.0, x * y),
    f.Or: lambda x, y: np.where((x == 1) | (y == 1), 1.0, x + y),
    f.Floor: np.floor,
    f.Select: _select,
    f.Minimum: np.minimum,
    f.Maximum: np.maximum,
    f.Absolute: np.abs,
    f.Truncate: np.trunc,
    f.Remainder: lambda x, y: x - y * np.trunc(x / y),
    f.Power: np.power,
    f.Reciprocal: lambda x: np.where(np.abs(x) < f.TINY, 0.0, 1 / x),
    f.GuardedLog: lambda x: np.where(np.abs(x) < f.TINY, 0.0, np.log(x)),
    f.Positive: lambda x: np.maximum(x, 0.0),
    f.Phi: _special("ndtr"),
    f.Expit: _special("expit"),
    f.LogGamma: _special("gammaln"),
    f.Polygamma: _special("polygamma"),
    f.NetworkCall: lambda *_: np.float64(np.nan),
}
