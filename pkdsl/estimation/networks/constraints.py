"""What training holds networks to: a shape, the size of a dose, and non-negative amounts."""

from dataclasses import replace

import numpy as np

from pkdsl.engines.contract import Floats
from pkdsl.engines.networks.shapes import Shape
from pkdsl.estimation.networks.basis import Basis
from pkdsl.estimation.networks.trajectories import between_records
from pkdsl.likelihood.jobs import open_job
from pkdsl.likelihood.marginal.objective import Objective, Point
from pkdsl.likelihood.options import Options
from pkdsl.likelihood.transform import trained_weights
from pkdsl.model.functions import symbol

OVERSHOOT = 1e-4
"""Of a compartment's peak in a subject: how far below zero training lets its amount go."""


class OwnConstraints:
    """Those that a network's weights decide alone."""

    def __init__(self, basis: Basis, coordinates: slice, size: int) -> None:
        self.basis, self.coordinates, self.size = basis, coordinates, size
        self.trained = np.array(trained_weights(basis.network))
        self.weights = np.array(basis.weights.values)
        self.shape = Shape(
            basis.model,
            basis.network,
            sign=basis.role.sign,
            direction=basis.network.direction,
            dose_factor=basis.role.source if basis.role.is_limited else 0.0,
            met=basis.inputs,
        )
        self._first = self.shape.linearised(self.weights)
        self._latest: tuple[Point | None, tuple[Floats, Floats]] = None, self._first

    def _at(self, point: Point) -> tuple[Floats, Floats]:
        if self._latest[0] is not point:
            weights, (levels, rows) = self.weights.copy(), self._first
            weights[self.trained] = point.x[self.coordinates]
            found = levels + rows @ (weights - self.weights), rows
            self._latest = point, self.shape.linearised(weights) if self.trained[0] else found
        return self._latest[1]

    def values(self, point: Point) -> Floats:
        return self._at(point)[0]

    def slopes(self, point: Point) -> Floats:
        rows = self._at(point)[1]
        slopes = np.zeros((len(rows), self.size))
        slopes[:, self.coordinates] = rows[:, self.trained]
        return slopes


class NonNegativeAmounts:
    """At and between the records, for each subject's conditional estimates."""

    def __init__(
        self,
        objective: Objective,
        options: Options,
        compartments: list[int],
        point: Point,
        between: int,
    ) -> None:
        """At so many times `between` any two records."""
        self.objective, model = objective, objective.engine.job.model
        finer, wanted = between_records(model, objective.engine.job.study, between)
        outputs = [symbol(model.compartments[k]) for k in compartments]
        native = replace(options, engine="native", device=None)
        self.engine = open_job(model, finer, native, outputs, wanted, derivatives=True)
        counts = np.diff(self.engine.job.starts)
        self._latest: tuple[Point | None, Floats] = None, np.zeros(0)
        self.scales = np.ones((1, 1))
        amounts = abs(self._solved(point, 0)[:, :, 0])
        peaks = np.maximum.reduceat(amounts, self.engine.job.starts[:-1][counts > 0])
        self.scales = np.repeat(np.where(peaks > 0, peaks, np.inf), counts[counts > 0], axis=0)

    def _solved(self, point: Point, order: int) -> Floats:
        objective, parameters = self.objective, point.position.parameters
        directions = objective.directions[: None if order else 0]
        jets, starts, status = self.engine.solve(
            objective.subjects, parameters, point.modes.eta, order, directions
        )
        is_failed = np.repeat(status != 0, np.diff(starts))[:, None, None]
        return np.where(is_failed, 0.0, jets[:, :, 0]) / self.scales[:, :, None]

    def values(self, point: Point) -> Floats:
        if self._latest[0] is not point:
            self._latest = point, self._solved(point, 0)[:, :, 0].ravel() + OVERSHOOT
        return self._latest[1]

    def slopes(self, point: Point) -> Floats:
        first, directions = 1 + self.objective.etas, self.objective.directions
        jets = self._solved(point, 1)[:, :, first : first + len(directions)]
        return jets.reshape(-1, len(directions)) @ point.position.slopes[directions]
