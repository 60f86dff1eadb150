"""The sampler's coordinates for the population parameters: one to one, and with a Jacobian.

A bounded theta is a logarithm or a logit. Row i of a block's Cholesky factor is its SD times the
direction of `(sinh x_i1, ..., sinh x_i,i-1, 1)`, and the SD is `exp x_ii`. Weights are themselves.
The optimiser's transform would not do, since there `x` and `-x` give the same variance.
"""

import math
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pkdsl.compiled import entry_point, routine
from pkdsl.engines.contract import Floats, Integers
from pkdsl.likelihood.transform import Transform
from pkdsl.model.ir import Model
from pkdsl.model.parameters import cholesky, covariance_matrix, with_parameters

INSIDE = 1e-3
"""A start on a bound is moved in by this fraction of its size, or of its SD in the model."""

ZERO = -1
"""In place of a coordinate, for a covariance that is fixed at zero."""


class Coordinates(NamedTuple):
    """In the order of the optimiser's: the free thetas, the blocks' free entries, the weights."""

    scalars: NDArray[np.int64]
    """For each theta and weight, its coordinate and its position among the parameters."""
    bounds: Floats
    entries: NDArray[np.int64]
    """For each entry of a free block, by rows: its coordinate or `ZERO`, its position among the
    parameters, its row and column in `factor`, and the first column of its block."""
    factor: Floats
    """Of all omega and sigma blocks along one diagonal. `set_parameters` fills the free ones."""


def lay_out(model: Model, transform: Transform) -> Coordinates:
    coordinate = {int(owner): k for k, owner in enumerate(transform.owners)}
    scalars = [
        (k, p) for p, k in coordinate.items() if not len(model.thetas) <= p < len(transform.named)
    ]
    bounds = [
        (model.thetas[p].lower, model.thetas[p].upper)
        if p < len(model.thetas)
        else (-np.inf, np.inf)
        for _, p in scalars
    ]
    size = len(model.etas) + len(model.errors)
    factor, entries, first, place = np.zeros((size, size)), [], 0, len(model.thetas)
    for block in (*model.omegas, *model.sigmas):
        own = slice(first, first + len(block.names))
        factor[own, own] = cholesky(covariance_matrix(block))
        for i, j in block.entries():
            if not block.fixed:
                entries.append((coordinate.get(place, ZERO), place, first + i, first + j, first))
            place += 1
        first = own.stop
    return Coordinates(
        np.array(scalars, np.int64).reshape(-1, 2),
        np.array(bounds, float).reshape(-1, 2),
        np.array(entries, np.int64).reshape(-1, 5),
        factor,
    )


def coordinates_of(layout: Coordinates, model: Model, parameters: Floats) -> Floats:
    """The inverse of `set_parameters`, but a value on its bound is moved inside. The model's own
    values say how far."""
    x = np.zeros(len(layout.scalars) + np.count_nonzero(layout.entries[:, 0] != ZERO))
    for (k, place), (lower, upper) in zip(layout.scalars, layout.bounds, strict=True):
        x[k] = value = parameters[place]
        if np.isfinite([lower, upper]).any():
            margin = INSIDE * min(abs(value) or abs(model.thetas[place].value) or 1, upper - lower)
            distances = np.maximum([value - lower, upper - value], margin)
            x[k] = np.log(np.where(np.isfinite(distances), distances, 1.0)) @ [1, -1]
    at = with_parameters(replace(model, networks=()), parameters)
    covariance, first = np.zeros_like(layout.factor), 0
    for block, initial in zip(
        (*at.omegas, *at.sigmas), (*model.omegas, *model.sigmas), strict=True
    ):
        own, matrix = slice(first, first + len(block.names)), covariance_matrix(block)
        sizes = np.maximum(matrix.diagonal(), INSIDE * covariance_matrix(initial).diagonal())
        covariance[own, own] = matrix + np.diag(INSIDE * np.where(sizes > 0, sizes, INSIDE))
        first = own.stop
    factor = cholesky(covariance)
    for k, _, i, j, _ in layout.entries[layout.entries[:, 0] != ZERO]:
        x[k] = np.log(covariance[i, i]) / 2 if i == j else np.arcsinh(factor[i, j] / factor[i, i])
    return x


def parameters_at(layout: Coordinates, parameters: Floats, x: Floats) -> Floats:
    """A copy of the vector, with its free entries at these coordinates."""
    parameters = parameters.copy()
    _set_parameters(tuple(layout), x, parameters)
    return parameters


@entry_point(Path(__file__))
def _set_parameters(layout: tuple[np.ndarray, ...], x: Floats, parameters: Floats) -> None:
    set_parameters(layout, x, parameters)


@routine
def set_parameters(layout: tuple[np.ndarray, ...], x: Floats, parameters: Floats) -> float:
    """Fill the free parameters and the factor. Returns -2 log Jacobian, less a constant."""
    scalars, bounds, entries, factor = layout
    log_jacobian = 0.0
    for n in range(len(scalars)):
        value, slope, _ = bounded(x[scalars[n, 0]], bounds[n, 0], bounds[n, 1])
        parameters[scalars[n, 1]] = value
        log_jacobian += math.log(slope)
    for n in range(len(entries)):
        k, i, j, first = entries[n, 0], entries[n, 2], entries[n, 3], entries[n, 4]
        if k == ZERO:
            factor[i, j] = -_inner(factor, i, j, first, j) / factor[j, j]
        elif i > j:
            factor[i, j] = math.sinh(x[k])
            log_jacobian += math.log(math.cosh(x[k]) * factor[j, j])
        else:
            factor[i, i] = 1.0
            pivot = math.exp(x[k]) / math.sqrt(_inner(factor, i, i, first, i + 1))
            for column in range(first, i + 1):
                factor[i, column] *= pivot
            log_jacobian += (1 + _free_in_row(entries, n)) * math.log(pivot)
    for n in range(len(entries)):
        k, i, j, first = entries[n, 0], entries[n, 2], entries[n, 3], entries[n, 4]
        parameters[entries[n, 1]] = 0.0 if k == ZERO else _inner(factor, i, j, first, j + 1)
    return -2 * log_jacobian


@routine
def pull_back(
    layout: tuple[np.ndarray, ...],
    x: Floats,
    by_parameters: Floats,
    by_factor: Floats,
    by_x: Floats,
) -> None:
    """Add to `by_x` a gradient by the parameters and the factor, and that of -2 log Jacobian.

    It retraces `set_parameters` backwards, and uses up `by_factor`.
    """
    scalars, bounds, entries, factor = layout
    for n in range(len(scalars)):
        _, slope, curvature = bounded(x[scalars[n, 0]], bounds[n, 0], bounds[n, 1])
        by_x[scalars[n, 0]] += by_parameters[scalars[n, 1]] * slope - 2 * curvature
    for n in range(len(entries)):
        i, j = entries[n, 2], entries[n, 3]
        for column in range(entries[n, 4], j + 1 if entries[n, 0] != ZERO else 0):
            by_factor[i, column] += by_parameters[entries[n, 1]] * factor[j, column]
            by_factor[j, column] += by_parameters[entries[n, 1]] * factor[i, column]
    for n in range(len(entries) - 1, -1, -1):
        k, i, j, first = entries[n, 0], entries[n, 2], entries[n, 3], entries[n, 4]
        pivot = factor[i, i]
        if i == j:  # from here on, row i of `by_factor` is by the row before it was scaled
            by_log_pivot = -2.0 * (1 + _free_in_row(entries, n))
            for column in range(first, i + 1):
                by_log_pivot += by_factor[i, column] * factor[i, column]
            by_x[k] += by_log_pivot
            variance = _inner(factor, i, i, first, i + 1)
            for column in range(first, i):
                by_factor[i, column] -= by_log_pivot * factor[i, column] / variance
                by_factor[i, column] *= pivot
        elif k == ZERO:
            ratio = by_factor[i, j] / factor[j, j]
            for column in range(first, j + 1):
                by_factor[j, column] -= ratio * factor[i, column] / pivot
                by_factor[i, column] -= ratio * factor[j, column]
        else:
            by_x[k] += by_factor[i, j] * math.cosh(x[k]) - 2 * math.tanh(x[k])
            by_factor[j, j] -= 2 / factor[j, j]


@routine
def bounded(x: float, lower: float, upper: float) -> tuple[float, float, float]:
    """The value, its slope, and the slope of the slope's logarithm."""
    if lower == -math.inf:
        return (x, 1.0, 0.0) if upper == math.inf else (upper - math.exp(-x), math.exp(-x), -1.0)
    if upper == math.inf:
        return lower + math.exp(x), math.exp(x), 1.0
    below, above = 1 / (1 + math.exp(-x)), 1 / (1 + math.exp(x))
    value = lower + (upper - lower) * below if x < 0 else upper - (upper - lower) * above
    return value, (upper - lower) * below * above, above - below


@routine
def _inner(factor: Floats, i: int, j: int, first: int, stop: int) -> float:
    total = 0.0
    for column in range(first, stop):
        total += factor[i, column] * factor[j, column]
    return total


@routine
def _free_in_row(entries: Integers, diagonal: int) -> int:
    count = 0
    for n in range(diagonal - entries[diagonal, 2] + entries[diagonal, 4], diagonal + 1):
        count += entries[n, 0] != ZERO
    return count
