"""Coordinates in which a step of 1 changes a parameter by a factor of e, whatever its units."""

from collections.abc import Sequence

import numpy as np

from pkdsl.engines.contract import Floats, Integers
from pkdsl.model.exponents import exponent_terms, powers
from pkdsl.model.ir import Model
from pkdsl.model.parameters import named_parameters

OFF_BOUND = 1e-12
"""The relative distance from a bound at which a value on that bound is taken to lie."""

STEP = 1e-3
"""For differences, relative to an amount or a theta."""

OTHER_SIGN = 2.0
"""A change of sign counts as a step of this length."""

LARGEST_POWER = 100.0
"""An exponent without a bound stays below this, unless it starts high. Beyond, a power is a switch
that shows the data nothing new, and that the solver crosses in very short steps."""


class LogScale:
    """The logarithm or logit of some of a model's thetas and variances.

    Unlike the estimator's own transform, this takes the logarithm of a theta without bounds too,
    which then keeps its sign. A theta that starts at 0, or is already a logarithm as in
    `EXP(THETA + ETA)`, is its own coordinate.
    """

    def __init__(self, model: Model, places: Integers | Sequence[int], initial: Floats) -> None:
        self.places = np.asarray(places, np.int64)
        """Positions in the parameter vector."""
        self.initial, values = initial, initial[self.places]
        thetas = [model.thetas[k] if k < len(model.thetas) else None for k in self.places]
        self.lower = np.array([theta.lower if theta else 0.0 for theta in thetas])
        self.upper = np.array([theta.upper if theta else np.inf for theta in thetas])
        exponents = powers(model)
        self.is_power = np.array([bool(t and t.name in exponents) for t in thetas], bool)
        is_capped = self.is_power & (self.upper == np.inf) & (values < LARGEST_POWER / 2)
        self.upper[is_capped] = LARGEST_POWER
        takes_either_sign = (self.lower < 0) & (self.upper > 0)
        logarithms = exponent_terms(model) if takes_either_sign.any() else ()
        is_logarithm = np.array([bool(t and t.name in logarithms) for t in thetas], bool)
        self.has_no_size = takes_either_sign & (values == 0) & ~is_logarithm
        """The thetas whose initial value says nothing of their units."""
        self.is_logarithm = is_logarithm & takes_either_sign
        self._is_plain = self.has_no_size | self.is_logarithm
        self._is_signed = takes_either_sign & ~self._is_plain
        self.signed = self.places[self._is_signed]
        """The positions of the thetas that could have another sign, which no step gives them."""
        self._origin = np.clip(0.0, self.lower, self.upper)
        self._usual_side = self._side_of(values)
        self._least = OFF_BOUND * np.where(values == 0, 1.0, abs(values))

    def _side(self, parameters: Floats) -> tuple[Floats, Floats]:
        return self._side_of(parameters[self.places]) if len(self.signed) else self._usual_side

    def _side_of(self, values: Floats) -> tuple[Floats, Floats]:
        """Each parameter's sign, and the room that its bound leaves on that side."""
        is_positive = (values > 0) | (self.lower >= 0)
        span = abs(np.where(is_positive, self.upper, self.lower) - self._origin)
        return 2.0 * is_positive - 1, span

    def coordinates(self, parameters: Floats) -> Floats:
        values = parameters[self.places]
        distance = np.maximum(abs(values - self._origin), self._least)
        odds = distance / np.maximum(1 - distance / self._side(parameters)[1], OFF_BOUND)
        return np.where(self._is_plain, values, np.log(odds))

    def values(self, coordinates: Floats, like: Floats) -> tuple[Floats, Floats]:
        """The values with the signs of the vector `like`, and their slopes by the coordinates."""
        odds, (sign, span) = np.exp(np.minimum(coordinates, 300.0)), self._side(like)
        left = 1 / (1 + odds / span)
        change = sign * odds * left
        values = np.where(self._is_plain, coordinates, self._origin + change)
        values = np.minimum(np.maximum(values, self.lower), self.upper)
        return values, np.where(self._is_plain, 1.0, change * left)

    def with_coordinates(self, parameters: Floats, coordinates: Floats) -> Floats:
        moved = parameters.copy()
        moved[self.places] = self.values(coordinates, parameters)[0]
        return moved

    def stepped(self, parameters: Floats) -> Floats:
        """The vector, and then the same after a step of `STEP` in each coordinate."""
        size = len(self.places)
        moved = self.coordinates(parameters) + STEP * np.eye(1 + size, size, -1)
        vectors = np.repeat(parameters[None], 1 + size, axis=0)
        vectors[:, self.places] = self.values(moved, parameters)[0]
        return vectors

    def differences(self, one: Floats, other: Floats) -> Floats:
        """For each parameter, the logarithm of the factor between two vectors' values."""
        signs = OTHER_SIGN * (self._is_signed & ((one * other)[self.places] < 0))
        return abs(self.coordinates(one) - self.coordinates(other)) * ~self.has_no_size + signs


def free_thetas(model: Model) -> list[int]:
    return [k for k, theta in enumerate(model.thetas) if not theta.fixed]


def with_sizes(model: Model, given: Floats, is_usable: bool) -> Floats:
    """The initial values, with a guess for each that no factor could mend.

    A theta on its bound moves inside. Where the values are not usable, because some row has no
    likelihood, a theta or a residual variance of 0 becomes 1.
    """
    values = given.copy()
    for k in free_thetas(model):
        theta = model.thetas[k]
        inwards = min((theta.upper - theta.lower) / 2, max(abs(theta.value), 1.0))
        if theta.value in (theta.lower, theta.upper):
            values[k] += inwards if theta.value == theta.lower else -inwards
        elif theta.value == 0 and not is_usable and theta.name not in exponent_terms(model):
            values[k] = min(1.0, theta.upper / 2)
    for k, parameter in enumerate(() if is_usable else named_parameters(model)):
        if parameter.name in model.errors and not parameter.fixed:
            values[k] = values[k] or 1.0
    return values
