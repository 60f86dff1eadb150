"""The slower variants of Almquist et al. (2015), with gradients by finite differences."""

from dataclasses import replace

import numpy as np

from pkdsl.engines.contract import NO_DIRECTIONS, Engine, Floats, Integers, Solution
from pkdsl.likelihood.marginal.objective import Objective, Point
from pkdsl.likelihood.modes.search import Solver

MODE_ERROR = 0.02
"""The error allowed in a mode, as a fraction of the step. Without exact derivatives the OFV is only
as good as the modes are, not their square."""


class DifferencedObjective(Objective):
    """`inner` takes the etas' gradient from sensitivities and the outer one by central differences.
    `fd-forward` and `fd-central` take both by differences."""

    order = 1

    def __init__(self, exact: Objective, variant: str, step: float | None = None) -> None:
        super().__init__(exact.engine, exact.rows, exact.method, exact.interaction, exact.threads)
        self.directions, self.variant = NO_DIRECTIONS, variant
        self.sides = (1, 0) if variant == "fd-forward" else (1, -1)
        self.step = step or (1e-5 if variant == "fd-forward" else 1e-3)
        self.tolerance = (MODE_ERROR * self.step) ** 2

    def evaluate(self, x: Floats, near: Point | None = None, tolerance: float = 0.0) -> Point:
        return self._with_gradient(super().evaluate(x, near, self.tolerance))

    def evaluate_from(self, x: Floats, z: Floats) -> Point:
        return self.evaluate(x, super().evaluate_from(x, z))

    def _with_gradient(self, point: Point) -> Point:
        x = point.x
        if point.ofv == np.inf:
            return point
        scores = np.empty_like(point.scores)
        for k, unit in enumerate(np.eye(len(x))):
            h = self.step * (1.0 if point.position.curvatures[k] else max(abs(x[k]), 0.01))
            above, below = (
                Objective.evaluate(self, x + side * h * unit, point, self.tolerance)
                if side
                else point
                for side in self.sides
            )
            scores[:, k] = (above.contributions.ofvs - below.contributions.ofvs) / (
                h * (1 - self.sides[1])
            )
        ofv, gradient = self.totals(point.position, point.contributions.ofvs, scores)
        return replace(point, ofv=ofv, scores=scores, gradient=gradient)

    def information(self, point: Point) -> Floats:
        """From the scatter of the subjects' gradients, with a ridge for when they are few."""
        deviations = point.scores - point.scores.sum(axis=0) / (len(point.scores) + 1)
        products = deviations.T @ deviations / 2
        if self.penalty:
            products += self.penalty.information(self.transform, point.position)
        return products + 0.05 * np.diag(products.diagonal())

    def solver(
        self, engine: Engine, parameters: Floats, order: int, directions: Integers
    ) -> Solver:
        if self.variant == "inner":
            return super().solver(engine, parameters, order, directions)
        size, h = self.etas, self.step / 10
        offsets = np.concatenate(
            [np.zeros((1, size)), *(s * h * np.eye(size) for s in self.sides if s)]
        )

        def solve(subjects: Integers, etas: Floats) -> Solution:
            shifted = (etas + offsets[:, None]).reshape(len(offsets) * len(etas), size)
            solution = engine.solve(np.tile(subjects, len(offsets)), parameters, shifted)
            values = solution.jets.reshape(len(offsets), -1, 2)
            below = values[1 + size :] if self.sides[1] else values[0]
            slopes = (values[1 : 1 + size] - below) / (h * (1 - self.sides[1]))
            jets = np.concatenate([values[:1], slopes]).transpose(1, 2, 0)[:, :, None].copy()
            status = solution.status.reshape(len(offsets), -1).max(axis=0)
            return Solution(jets, solution.starts[: len(subjects) + 1], status)

        return solve
