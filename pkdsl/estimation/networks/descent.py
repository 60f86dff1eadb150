"""Steps that lower the OFV plus the prior's penalty, and keep to the constraints.

Each step solves a quadratic programme: the expected Hessian's model of the penalised OFV, under
the linearised constraints. The weights are whitened by the prior, whose covariance is nearly
singular. A step is judged by an exact penalty function (Nocedal and Wright 2006, chapter 18).
"""

from collections import deque
from typing import Protocol

import numpy as np
from scipy.linalg import block_diag, solve_triangular

from pkdsl.engines.contract import Floats
from pkdsl.engines.networks.shapes import shortest_step
from pkdsl.estimation.optimiser.newton import update_by_bfgs
from pkdsl.estimation.optimiser.steps import MOST_SHRINKING, Stepper
from pkdsl.likelihood.marginal.objective import Objective, Point

FEASIBLE = 1e-7
"""A violation of the constraints above this is corrected, though the OFV gains nothing by it."""

REACH = 2.0
"""How many times as far as its tangent a step may move the predictions."""


class Constraint(Protocol):
    """Values that must not be negative, scaled so that 1 is a gross violation."""

    def values(self, point: Point) -> Floats: ...

    def slopes(self, point: Point) -> Floats:
        """By value and coordinate."""


class PenalisedStepper(Stepper):
    def __init__(self, objective: Objective, mean: Floats, factor: Floats) -> None:
        """`factor` is the lower Cholesky factor of the weights' prior covariance."""
        super().__init__(objective, None)
        self.mean, self.factor = mean, factor
        self.constraints: list[Constraint] = []
        self._coarse = objective.engine.coarse()
        self.binding = np.zeros((0, len(mean))), np.zeros(0)
        """The constraints that the latest step met, as `rows @ (weights - mean) = values`."""
        self.price = 0.0
        """Of a unit of violation, in the OFV. It exceeds the sum of the Lagrange multipliers."""
        self._restoring = np.zeros(objective.transform.size)
        """Stands for the violation's gradient along the latest step, which removes it."""

    def penalty(self, point: Point) -> tuple[float, Floats]:
        """With its gradient."""
        place, gradient = self.objective.transform.of_weights, np.zeros(len(point.x))
        z = solve_triangular(self.factor, point.x[place] - self.mean, lower=True)
        gradient[place] = 2 * solve_triangular(self.factor, z, lower=True, trans="T")
        return float(z @ z), gradient

    def violation(self, point: Point) -> float:
        return -min((c.values(point).min(initial=0) for c in self.constraints), default=0.0)

    def _linearised(self, point: Point) -> tuple[Floats, Floats]:
        rows = np.vstack([c.slopes(point) for c in self.constraints])
        return rows, np.concatenate([c.values(point) for c in self.constraints])

    def _bind(self, point: Point, rows: Floats, levels: Floats) -> None:
        place = self.objective.transform.of_weights
        self.binding = rows[:, place], rows[:, place] @ (point.x[place] - self.mean) - levels

    def find_binding(self, point: Point) -> None:
        """Before any step, the constraints that bind are those on which the point rests."""
        if self.constraints:
            rows, levels = self._linearised(point)
            rests = np.flatnonzero((abs(levels) < FEASIBLE) & rows.any(axis=1))
            rests = rests[:: 1 + len(rests) // len(self.mean)]  # more than the weights add nothing
            self._bind(point, rows[rests], levels[rests])

    def penalised(self, point: Point) -> tuple[float, Floats]:
        penalty, slope = self.penalty(point)
        value = point.ofv + penalty + self.price * self.violation(point)
        return value, point.gradient + slope + self._restoring

    def propose(self, point: Point, pairs: deque[tuple[Floats, Floats]]) -> tuple[Floats, float]:
        """The step, and the decrease that it predicts. `pairs` are earlier steps, each with the
        change of the OFV's gradient over it."""
        transform, information = self.objective.transform, self.objective.information(point)
        place, largest = transform.of_weights, transform.largest_steps
        gradient = point.gradient + self.penalty(point)[1]
        # As in `Stepper.direction`, a bounded parameter's transformation adds a curvature.
        of_transform = gradient * point.position.curvatures
        damping = self.damping * information.diagonal()
        damping += np.minimum(np.maximum(-of_transform, 0), abs(gradient)) / largest
        information += np.diag(np.maximum(of_transform, 0))

        # A parameter that the data do not yet see, as the eta of a network that is 0, stays put.
        sizes = np.sqrt(np.maximum(information.diagonal(), (1e-4 / largest) ** 2))[: place.start]
        whitening = block_diag(np.diag(1 / np.where(sizes > 0, sizes, np.inf)), self.factor)
        of_prior = np.where(np.arange(len(gradient)) < place.start, 0.0, 2.0)
        hessian = whitening.T @ information @ whitening + np.diag(of_prior)
        for moved, change in pairs:
            z = np.append(
                sizes * moved[: place.start],
                solve_triangular(self.factor, moved[place], lower=True),
            )
            pair = z, whitening.T @ change + of_prior * z
            update_by_bfgs(hessian, np.array([pair]), np.empty(len(z)))
        hessian += (whitening.T * damping) @ whitening

        values, vectors = np.linalg.eigh(hessian)
        root = whitening @ vectors / np.sqrt(np.maximum(values, 1e-9 + 1e-15 * values[-1]))
        slope = root.T @ gradient
        step, violation = -slope, self.violation(point)
        if self.constraints:
            rows, levels = self._linearised(point)
            correction, multipliers = shortest_step(rows @ root, levels + rows @ (root @ step))
            step += correction
            self.price = max(2 * float(multipliers.sum()), self.price / 4)
            self._bind(point, rows[multipliers > 0], levels[multipliers > 0])
        decrease = float(self.price * violation - slope @ step - step @ step / 2)
        step = root @ step
        self._restoring = -self.price * violation * step / (step @ step + 1e-300)
        step /= max(1.0, abs(step / largest).max(), self._shrinking(point, step) / MOST_SHRINKING)
        return step, decrease

    def within_reach(self, point: Point, step: Floats) -> Floats:
        """The step, shortened until the predictions at the present etas can be solved and move at
        most `REACH` times as far as their tangents do. Without derivatives that costs little, while
        a wild trial of the whole objective may cost as much as a hundred tame ones."""
        objective, design = self.objective, point.modes.design[:, 0, self.objective.etas :]
        tangent = np.linalg.norm(design @ (point.position.slopes[objective.directions] @ step))
        if tangent < REACH:
            return step

        def predictions(x: Floats) -> tuple[Floats, Floats]:
            parameters = objective.transform.at(x).parameters
            jets, _, status = self._coarse.solve(objective.subjects, parameters, point.modes.eta)
            return np.where(status.any(), np.nan, jets[:, 0, 0, 0]), jets[:, 1, 0, 0]

        means, variances = predictions(point.x)
        is_used = np.isfinite(means) & (variances > 0)
        for fraction in 0.3 ** np.arange(6):
            moved = (predictions(point.x + fraction * step)[0] - means)[is_used]
            if np.linalg.norm(moved / np.sqrt(variances[is_used])) <= REACH * (
                1 + fraction * tangent
            ):
                break
        return fraction * step
