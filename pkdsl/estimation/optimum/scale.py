"""Coordinates in which a step of 1 changes a parameter by a factor of e, whatever its units."""

from collections.abc import Sequence

import numpy as np

from pkdsl.engines.contract import Floats, Integers
from pkdsl.model.exponents import exponent_terms
from pkdsl.model.ir import Model
from pkdsl.model.parameters import parameter_vector

OFF_BOUND = 1e-12
"""The relative distance from a bound at which a value on that bound is taken to lie."""


class LogScale:
    """The logarithm or logit of some of a model's thetas and variances.

    Unlike the estimator's own transform, this takes the logarithm of a theta without bounds too,
    which then keeps the sign of its initial value. A theta that starts at 0, or is already a
    logarithm as in `EXP(THETA + ETA)`, is its own coordinate.
    """

    def __init__(self, model: Model, places: Integers | Sequence[int]) -> None:
        self.places = np.asarray(places, np.int64)
        """Positions in the parameter vector."""
        values = parameter_vector(model)[self.places]
        thetas = [model.thetas[k] if k < len(model.thetas) else None for k in self.places]
        self._lower = np.array([theta.lower if theta else 0.0 for theta in thetas])
        self._upper = np.array([theta.upper if theta else np.inf for theta in thetas])
        takes_either_sign = (self._lower < 0) & (self._upper > 0)
        logarithms = exponent_terms(model) if takes_either_sign.any() else ()
        is_logarithm = np.array([bool(t and t.name in logarithms) for t in thetas], bool)
        self.has_no_size = takes_either_sign & (values == 0) & ~is_logarithm
        """The thetas whose initial value says nothing of their units."""
        self._is_plain = self.has_no_size | (is_logarithm & takes_either_sign)
        is_positive = (values > 0) | (self._lower >= 0)
        self._sign = np.where(is_positive, 1.0, -1.0)
        self._origin = np.where(is_positive, np.maximum(self._lower, 0), np.minimum(self._upper, 0))
        self._span = abs(np.where(is_positive, self._upper, self._lower) - self._origin)
        self._least = OFF_BOUND * np.where(values == 0, 1.0, abs(values))

    def coordinates(self, parameters: Floats) -> Floats:
        values = parameters[..., self.places]
        distance = np.maximum(abs(values - self._origin), self._least)
        odds = distance / np.maximum(1 - distance / self._span, OFF_BOUND)
        return np.where(self._is_plain, values, np.log(odds))

    def values(self, coordinates: Floats) -> tuple[Floats, Floats]:
        """The parameters' values, and their derivatives by the coordinates."""
        odds = np.exp(np.minimum(coordinates, 300.0))
        left = 1 / (1 + odds / self._span)
        change = self._sign * odds * left
        values = np.where(self._is_plain, coordinates, self._origin + change)
        values = np.minimum(np.maximum(values, self._lower), self._upper)
        return values, np.where(self._is_plain, 1.0, change * left)

    def with_coordinates(self, parameters: Floats, coordinates: Floats) -> Floats:
        moved = parameters.copy()
        moved[self.places] = self.values(coordinates)[0]
        return moved

    def differences(self, one: Floats, other: Floats) -> Floats:
        """For each parameter, the logarithm of the factor between two vectors' values."""
        return abs(self.coordinates(one) - self.coordinates(other)) * ~self.has_no_size


def free_thetas(model: Model) -> list[int]:
    return [k for k, theta in enumerate(model.thetas) if not theta.fixed]
