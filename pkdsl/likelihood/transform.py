"""The parameter transform: the unbounded coordinates in which estimates are sought.

A bounded theta is a logarithm or a logit. A block of variances is its Cholesky factor, and each
entry of that is `scale * sinh(x)`: like a logarithm far from zero, but with zero itself an ordinary
point, so that a variance can end on its bound in a few steps. Weights are taken as they are.
"""

from typing import NamedTuple

import numpy as np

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
        self._thetas = np.flatnonzero([not theta.fixed for theta in model.thetas])
        self._lower = np.array([model.thetas[k].lower for k in self._thetas])
        self._upper = np.array([model.thetas[k].upper for k in self._thetas])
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
        self.largest_steps = np.full(self.size, np.inf)
        """The longest step of each coordinate: a factor of 7 in a variance, or in a theta that
        is bounded or is itself a logarithm."""
        self.largest_steps[self.of_blocks] = 1.0
        self._lay_out_thetas()
        logarithms = exponent_terms(model) if self._is_free.any() else ()
        is_logarithm = np.array([model.thetas[k].name in logarithms for k in self._thetas], bool)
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
        entries, self._zeros = [], []
        for block, first in zip(blocks, firsts, strict=False):
            place = slice(first, first + len(block.names))
            self._factor[place, place] = cholesky(covariance_matrix(block))
            entries += [(first + i, first + j) for i, j in block.entries()]
            self._zeros += (
                [] if block.fixed else [(first + i, first + j) for i, j in sorted(block.zeros)]
            )
        self._entries = len(model.thetas) + np.arange(len(entries))
        self._all_rows, self._all_columns = np.array(entries, np.int64).reshape(-1, 2).T
        free = np.array([not self.named[k].fixed for k in self._entries], bool)
        self._free, self._free_entries = free, self._entries[free]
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
        self._slots = np.ix_(source, source)
        self._same_copy = copy[:, None] == copy

    def _lay_out_thetas(self) -> None:
        lower, upper = self._lower, self._upper
        self._is_free = ~(np.isfinite(lower) | np.isfinite(upper))
        self._is_between = np.isfinite(lower) & np.isfinite(upper)
        self._sign = np.where(np.isfinite(lower), 1.0, -1.0)
        self._origin = np.where(self._is_free, 0.0, np.where(np.isfinite(lower), lower, upper))
        self._span = np.where(self._is_between, upper - lower, 1.0)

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
        parameters, curvatures = self._values.copy(), np.zeros(self.size)
        slopes = np.zeros((len(parameters), self.size))
        count = len(self._thetas)
        growth = np.exp(np.where(self._is_free, 0.0, np.minimum(self._sign * x[:count], 700.0)))
        fraction = 1 / (1 + self._is_between * growth)
        distance = self._span * (growth * fraction)
        thetas = np.where(self._is_free, x[:count], self._origin + self._sign * distance)
        parameters[self._thetas] = np.minimum(thetas, self._upper)
        slopes[self._thetas, np.arange(count)] = distance * fraction
        curvatures[:count] = ~self._is_free * self._sign * (2 * fraction - 1)

        factor, factor_slopes = self._factors(x[self.of_blocks])
        rows, columns = self._rows, self._columns
        parameters[self._free_entries] = (factor @ factor.T)[rows, columns]
        half = factor_slopes @ factor.T
        slopes[self._free_entries, self.of_blocks] = (
            half[:, rows, columns] + half[:, columns, rows]
        ).T
        curvatures[self.pivots] = 2 / np.tanh(2 * x[self.pivots] + 1e-100)

        if len(self._weights):
            parameters[self._weights] = x[self.of_weights]
            slopes[self._weights, self.of_weights] = np.eye(len(self._weights))
        omega_slopes = (
            factor_slopes[: self._omega_entries, self._slots[0], self._slots[1]] * self._same_copy
        )
        return Position(
            x, parameters, slopes, factor[self._slots] * self._same_copy, omega_slopes, curvatures
        )

    def _factors(self, x: Floats) -> tuple[Floats, Floats]:
        factor, slopes = self._factor.copy(), np.zeros((len(x), *self._factor.shape))
        factor[self._rows, self._columns] = self._scales * np.sinh(x)
        slopes[np.arange(len(x)), self._rows, self._columns] = self._scales * np.cosh(x)
        for i, j in self._zeros:  # the entry that makes the covariance zero
            pivot = factor[j, j] or np.inf
            factor[i, j] = -(factor[i, :j] @ factor[j, :j]) / pivot
            moved = slopes[:, i, :j] @ factor[j, :j] + slopes[:, j, : j + 1] @ factor[i, : j + 1]
            slopes[:, i, j] = -moved / pivot
        return factor, slopes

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
