"""The joint objective `h(z)` at one value of the parameters, on many nodes at once."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from pkdsl.engines.contract import NO_DIRECTIONS, Floats, Integers
from pkdsl.engines.threads import on_threads
from pkdsl.likelihood.integration.rules import squares
from pkdsl.likelihood.joint import terms_of
from pkdsl.likelihood.marginal.objective import Objective, Point
from pkdsl.likelihood.transform import Position

BATCH_ROWS = 30_000
"""About how many observations are solved in one call, which bounds the memory."""

IMPOSSIBLE = 1e30
"""A node with such a value has no weight, and its gradient must not overflow in the sums."""

INFORMED = 2.0
"""An eta is centred if most subjects' data say this many times more of it than the prior does."""

Result = TypeVar("Result")


class Centring(NamedTuple):
    """Etas that stay where they are when omega changes, while the others keep their z.

    A node then keeps its place on a posterior that the data have made narrow, as in the centred
    form of a hierarchical model.
    """

    is_centred: NDArray[np.bool_]
    factor: Floats
    """Of omega, where the nodes were placed."""

    @classmethod
    def at(cls, point: Point) -> "Centring":
        factor = point.position.factor
        variances = squares(factor)
        informations = np.median(point.modes.informations.diagonal(axis1=1, axis2=2), axis=0)
        is_regular = (factor.diagonal() ** 2 >= 0.01 * variances).all()
        return cls((variances * informations > INFORMED) & is_regular, factor)


class Integrand:
    """`z` is by integral, node and eta, and `subjects` has the subject of each integral."""

    def __init__(
        self, objective: Objective, position: Position, centring: Centring, is_rough: bool = False
    ) -> None:
        """A rough one has a coarse solver."""
        self.engine = objective.engine.coarse() if is_rough else objective.engine
        self.objective, self.position, self.centring = objective, position, centring
        is_centred, factor = centring.is_centred[:, None], position.factor
        self._to_etas = np.where(is_centred, centring.factor, factor)
        self._eta_slopes = np.where(is_centred, 0.0, position.factor_slopes)
        # The prior is standard normal in `self._to_prior @ z`.
        filled = np.diag(factor.diagonal() == 0)
        self._to_prior = np.linalg.solve(factor + filled, self._to_etas + filled)
        self._prior_slopes = np.linalg.solve(
            factor + filled, self._eta_slopes - position.factor_slopes @ self._to_prior
        )
        self.row_counts = np.diff(objective.engine.job.starts)
        self._solvers = [
            objective.mode_search(self.engine, position, objective.subjects, *wanted).solver
            for wanted in ((0, NO_DIRECTIONS), (1, objective.directions))
        ]

    def values(self, subjects: Integers, z: Floats) -> Floats:
        """Infinite where the model cannot be solved."""
        data = self._terms(0, subjects.repeat(z.shape[1]), z.reshape(-1, z.shape[2]))[0]
        return data.reshape(z.shape[:2]) + self._prior_terms(self.standardised(z))

    def standardised(self, z: Floats) -> Floats:
        """The same etas, as z of this position's own factor of omega."""
        return z @ self._to_prior.T

    def _prior_terms(self, standard: Floats) -> Floats:
        return squares(standard) - 2 * np.log(abs(self._to_prior.diagonal())).sum()

    def with_gradients(self, subjects: Integers, z: Floats) -> tuple[Floats, Floats, Floats]:
        """The values, and their gradients by z and by the coordinates."""
        position, size = self.position, z.shape[2]
        data, gradients = self._terms(1, subjects.repeat(z.shape[1]), z.reshape(-1, size))
        data, gradients = data.reshape(z.shape[:2]), gradients.reshape(*z.shape[:2], -1)
        gradients[~(data < IMPOSSIBLE)] = 0
        by_etas = gradients[..., :size]
        by_coordinates = gradients[..., size:] @ position.slopes[self.objective.directions]
        standard = self.standardised(z)
        by_omega = by_coordinates[..., self.objective.transform.of_omega]
        for by, slopes in ((by_etas, self._eta_slopes), (standard, 2 * self._prior_slopes)):
            if slopes.any():
                products = (by[..., None] * z[..., None, :]).reshape(*z.shape[:2], -1)
                by_omega += products @ slopes.reshape(len(slopes), -1).T
        by_omega -= self._prior_slopes.diagonal(axis1=1, axis2=2) @ (2 / self._to_prior.diagonal())
        by_z = by_etas @ self._to_etas + standard @ (2 * self._to_prior)
        return data + self._prior_terms(standard), by_z, by_coordinates

    def _terms(self, order: int, subjects: Integers, z: Floats) -> tuple[Floats, Floats]:
        objective = self.objective
        variables = order * (z.shape[1] + len(objective.directions))
        parts = [(np.zeros(0), np.zeros((0, variables)))]
        for part in _slices(len(z), BATCH_ROWS // self.row_counts[subjects].max(initial=1)):
            solution = self._solvers[order](subjects[part], z[part] @ self._to_etas.T)
            first_rows = objective.engine.job.starts[subjects[part]]
            parts.append(terms_of(solution, first_rows, objective.rows, variables))
        return np.concatenate([v for v, _ in parts]), np.concatenate([g for _, g in parts])

    def batches(self, count: int, nodes: int) -> list[slice]:
        """Of `count` integrals with so many nodes each. They do not depend on the threads."""
        return list(_slices(count, BATCH_ROWS // (nodes * max(self.row_counts.mean(), 4))))

    def map(self, work: Callable[[slice], Result], count: int, nodes: int) -> list[Result]:
        return on_threads(work, self.batches(count, nodes), self.objective.threads)


def _slices(count: int, size: float) -> Iterator[slice]:
    step = max(1, int(size))
    return (slice(first, first + step) for first in range(0, count, step))
