"""The parameter transform: the unbounded coordinates in which estimates are sought.

A bounded theta is a logarithm or a logit. A block of variances is its Cholesky factor, and each
entry of that is `scale * sinh(x)`: like a logarithm far from zero, but with zero itself an ordinary
point, so that a variance can end on its bound in a few steps. Weights are taken as they are.
"""

import math
from typing import NamedTuple

import numpy as np

from pkdsl.compiled import entry_point, routine
from pkdsl.engines.contract import Floats, Integers
from pkdsl.engines.tables import EtaLayout
from pkdsl.model.exponents import exponent_terms
from pkdsl.model.ir import Model, Network
from pkdsl.model.parameters import cholesky, covariance_matrix, named_parameters, parameter_vector

KNEE = 0.1
"""A diagonal entry of a factor is linear in its coordinate below this fraction of its start."""

INSIDE = 1e-7
"""How far, relatively, a value that starts on its bound is moved in: there it could never leave."""


FEW_UNITS = 10


def trained_weights(network: Network) -> list[bool]:
    """Which weights are estimated. With one input and enough units, knees that are well spread draw
    any curve by the output weights alone, and moving them too only makes the search longer."""
    moves = len(network.inputs) > 1 or network.hidden < FEW_UNITS or network.second > 0
    return [moves] * network.knees + [True] * (network.size - network.knees)


Blocks = tuple[Integers, Integers, Floats, Integers, Integers, Integers]
"""The row, column and scale of each free entry of the blocks' factor, and the places of the
covariances that are held at zero. Then, for each entry of the eta vector, its row of that factor
and the copy of a block that it belongs to."""


class Position(NamedTuple):
    x: Floats
    parameters: Floats
    """As by `parameter_vector`."""
    slopes: Floats
    """Of the parameters, by parameter and coordinate."""
    factor: Floats
    """The Cholesky factor of a subject's eta vector."""
    factor_slopes: Floats
    """Of the factor, by each of `Transform.of_omega`."""
    curvatures: Floats
    """For each coordinate, its parameter's second derivative over its first. It is 0 where the two
    are the same, and otherwise what the transform adds to a Hessian for each unit of gradient."""


class Transform:
    """The coordinates are the free thetas, the free entries of the factors, and the weights."""

    def __init__(self, model: Model, etas: EtaLayout) -> None:
        self.named = named_parameters(model)
        self._values = parameter_vector(model)
        self._lay_out_thetas(model)
        self._lay_out_blocks(model, etas)
        trained = np.array([is_it for n in model.networks for is_it in trained_weights(n)], bool)
        every_weight = np.arange(len(self._values) - len(trained), len(self._values))
        self._weights, weights = every_weight[trained], int(trained.sum())
        self.owners: Integers = np.concatenate([self._thetas, self._free_entries, self._weights])
        """The parameter that each coordinate stands for."""
        self.size = len(self.owners)
        self.of_blocks = slice(len(self._thetas), self.size - weights)
        self.of_omega = slice(len(self._thetas), len(self._thetas) + self._omega_entries)
        self.of_weights = slice(self.size - weights, self.size)
        self.pivots = len(self._thetas) + np.flatnonzero(self._rows == self._columns)
        """The coordinates that are diagonal entries of a factor."""
        logarithms = exponent_terms(model) if self._is_free.any() else ()
        is_logarithm = np.array([model.thetas[k].name in logarithms for k in self._thetas], bool)
        self.largest_steps = np.full(self.size, np.inf)
        """The longest step of each coordinate: a factor of 7 in a variance, or in a theta that
        is bounded or is itself a logarithm."""
        self.largest_steps[self.of_blocks] = 1.0
        self.largest_steps[: len(self._thetas)][~self._is_free | is_logarithm] = 2.0
        self.theta_count = len(model.thetas)
        self.start = self.coordinates(self._values)

        read = model.reads([model.observation])
        read |= model.reads([*model.rates, *model.initial, *model.dose_terms])
        moved = [
            k
            for k, parameter in enumerate(self.named)
            if not parameter.fixed and (parameter.group == "sigma" or parameter.symbol in read)
        ]
        self.directions: Integers = np.concatenate([np.array(moved, np.int64), every_weight])
        """The parameters that predictions and their variances depend on."""

    def _lay_out_blocks(self, model: Model, etas: EtaLayout) -> None:
        """All omega and sigma blocks, along the diagonal of one matrix."""
        blocks = (*model.omegas, *model.sigmas)
        firsts = np.cumsum([0, *(len(block.names) for block in blocks)])
        self._factor = np.zeros((firsts[-1], firsts[-1]))
        entries, zeros = [], []
        for block, first in zip(blocks, firsts, strict=False):
            place = slice(first, first + len(block.names))
            self._factor[place, place] = cholesky(covariance_matrix(block))
            entries += [(first + i, first + j) for i, j in block.entries()]
            zeros += [] if block.fixed else [(first + i, first + j) for i, j in sorted(block.zeros)]
        self._entries = len(model.thetas) + np.arange(len(entries))
        self._all_rows, self._all_columns = np.array(entries, np.int64).reshape(-1, 2).T
        free = np.array([not self.named[k].fixed for k in self._entries], bool)
        self._free_entries = self._entries[free]
        self._rows, self._columns = self._all_rows[free], self._all_columns[free]
        self._omega_entries = int(np.sum(self._rows < len(model.etas)))

        deviations = np.linalg.norm(self._factor, axis=1)[self._rows]
        deviations[deviations == 0] = 1e-3
        is_pivot = self._rows == self._columns
        self._scales = deviations * np.where(is_pivot, KNEE, 1.0)
        self._least_entries = np.where(is_pivot, INSIDE * deviations, -np.inf)

        source, copy = np.zeros((2, etas.size), np.int64)
        for index, first in etas.copies:
            size = len(blocks[index].names)
            source[first : first + size] = firsts[index] + np.arange(size)
            copy[first : first + size] = first
        held_at_zero = np.array(zeros, np.int64).reshape(-1, 2)
        self._blocks = self._rows, self._columns, self._scales, held_at_zero, source, copy

    def _lay_out_thetas(self, model: Model) -> None:
        self._thetas = np.flatnonzero([not theta.fixed for theta in model.thetas])
        self._lower = np.array([model.thetas[k].lower for k in self._thetas], float)
        self._upper = np.array([model.thetas[k].upper for k in self._thetas], float)
        self._is_free = ~(np.isfinite(self._lower) | np.isfinite(self._upper))

    def coordinates(self, parameters: Floats) -> Floats:
        """The inverse of `at`, but a value on its bound is moved just inside."""
        values, lower, upper = parameters[self._thetas], self._lower, self._upper
        margin = INSIDE * np.minimum(np.where(values == 0, 1e-3, abs(values)), upper - lower)
        above = np.where(np.isfinite(lower), np.maximum(values - lower, margin), 1.0)
        below = np.where(np.isfinite(upper), np.maximum(upper - values, margin), 1.0)
        thetas = np.where(self._is_free, values, np.log(above) - np.log(below))
        covariance = np.zeros_like(self._factor)
        covariance[self._all_rows, self._all_columns] = parameters[self._entries]
        entries = np.maximum(cholesky(covariance)[self._rows, self._columns], self._least_entries)
        return np.concatenate(
            [thetas, np.arcsinh(entries / self._scales), parameters[self._weights]]
        )

    def at(self, x: Floats) -> Position:
        etas = len(self._blocks[-1])
        position = Position(
            x,
            self._values.copy(),
            np.zeros((len(self._values), self.size)),
            np.zeros((etas, etas)),
            np.zeros((self._omega_entries, etas, etas)),
            np.zeros(self.size),
        )
        whole = self._factor.copy()
        _fill_position(
            np.array(x, float).reshape(self.size),
            position[1:],
            self.owners,
            self._lower,
            self._upper,
            self._blocks,
            whole,
            np.empty(whole.shape),
        )
        return position

    def bound_of(self, coordinate: int, position: Position) -> float | None:
        """For a theta, the nearer of its bounds, if it has one."""
        if coordinate >= len(self._thetas) or self._is_free[coordinate]:
            return None
        value = position.parameters[self.owners[coordinate]]
        return min(self._lower[coordinate], self._upper[coordinate], key=lambda b: abs(b - value))

    def column_of(self, pivot: int) -> Integers:
        """The coordinates in the same column of a factor as a pivot, itself included."""
        first = self.of_blocks.start
        return first + np.flatnonzero(self._columns == self._columns[pivot - first])

    def row_of(self, pivot: int) -> Integers:
        first = self.of_blocks.start
        return first + np.flatnonzero(self._rows == self._rows[pivot - first])


@entry_point()
def _fill_position(
    x: Floats,
    position: tuple[Floats, ...],
    owners: Integers,
    lower: Floats,
    upper: Floats,
    blocks: Blocks,
    whole: Floats,
    moved: Floats,
) -> None:
    """`whole` is the factor of all blocks, with its fixed entries in place. `moved` is room for
    its slope by one coordinate."""
    parameters, slopes, factor, factor_slopes, curvatures = position
    rows, columns, scales, zeros, source, copy = blocks
    first = len(lower)
    for k in range(len(x)):
        value, slope = x[k], 1.0
        if k < first and (lower[k] > -math.inf or upper[k] < math.inf):
            value, slope, curvatures[k] = _bounded(x[k], lower[k], upper[k])
        parameters[owners[k]], slopes[owners[k], k] = value, slope

    for k in range(len(rows)):
        whole[rows[k], columns[k]] = scales[k] * math.sinh(x[first + k])
    for z in range(len(zeros)):  # the entry that makes the covariance zero
        i, j = zeros[z, 0], zeros[z, 1]
        whole[i, j] = 0.0
        whole[i, j] = -_product(whole, whole, i, j) / whole[j, j] if whole[j, j] else 0.0
    for a in range(len(factor)):
        for b in range(len(factor)):
            factor[a, b] = whole[source[a], source[b]] if copy[a] == copy[b] else 0.0

    for k in range(len(rows)):
        parameters[owners[first + k]] = _product(whole, whole, rows[k], columns[k])
        for i in range(len(whole)):
            for j in range(len(whole)):
                moved[i, j] = 0.0
        moved[rows[k], columns[k]] = scales[k] * math.cosh(x[first + k])
        for z in range(len(zeros)):
            i, j = zeros[z, 0], zeros[z, 1]
            slope = _product(moved, whole, i, j) + _product(whole, moved, i, j)
            moved[i, j] = -slope / whole[j, j] if whole[j, j] else 0.0
        for entry in range(len(rows)):
            i, j = rows[entry], columns[entry]
            slope = _product(moved, whole, i, j) + _product(whole, moved, i, j)
            slopes[owners[first + entry], first + k] = slope
        for a in range(len(factor) if k < len(factor_slopes) else 0):
            for b in range(len(factor)):
                factor_slopes[k, a, b] = moved[source[a], source[b]] if copy[a] == copy[b] else 0.0
        if rows[k] == columns[k]:
            curvatures[first + k] = 2 / math.tanh(2 * x[first + k] + 1e-100)


@routine
def _bounded(x: float, lower: float, upper: float) -> tuple[float, float, float]:
    """A theta with one or two bounds, its slope, and its entry of `Position.curvatures`."""
    sign, origin = (1.0, lower) if lower > -math.inf else (-1.0, upper)
    distance, fraction = math.exp(700.0 if sign * x > 700.0 else sign * x), 1.0
    if upper - lower < math.inf:
        fraction = 1 / (1 + distance)
        distance = (upper - lower) * (distance * fraction)
    value = origin + sign * distance
    return upper if value > upper else value, distance * fraction, sign * (2 * fraction - 1)


@routine
def _product(left: Floats, right: Floats, i: int, j: int) -> float:
    """An entry of `left right'`, for lower triangular matrices and `j <= i`."""
    total = 0.0
    for k in range(j + 1):
        total += left[i, k] * right[j, k]
    return total
