"""The marginal likelihood itself, by importance sampling or adaptive Gauss-Hermite quadrature."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from pkdsl.engines.contract import Floats, Integers
from pkdsl.likelihood.integration.chains import Chains
from pkdsl.likelihood.integration.integrand import Centring, Integrand
from pkdsl.likelihood.integration.nodes import Integrals, Nodes, adapt, integrate
from pkdsl.likelihood.integration.proposals import find_proposals
from pkdsl.likelihood.integration.refinement import Plan, plan_grids, plan_lattices
from pkdsl.likelihood.integration.ridges import along_ridges
from pkdsl.likelihood.marginal.objective import TIGHT, Objective, Point
from pkdsl.likelihood.transform import Position

GRID_ERROR = 0.03
"""The most that the last refinement of all grids may move the OFV. Their error is far smaller."""

SAMPLING_ERROR = 0.03
"""Times the fourth root of the subjects, the OFV's standard error: 0.1 for 100 subjects. A large
study's OFV differences are larger too, and each subject then needs only a few more nodes."""

ERROR_BESIDE_GRIDS = 0.01
"""The same for the subjects that QUADRATURE leaves to sampling: it is chosen for precision."""

MANY_SUBJECTS = 50
"""Enough for the noise of a thinned rule to average out of a Hessian."""

UNSETTLED = 0.1
"""A subject whose own contribution is less certain than this is named."""


@dataclass(frozen=True, eq=False)
class IntegratedPoint(Point):
    nodes: Nodes
    integrals: Integrals


class Simulated(Protocol):
    def step(self, position: Position) -> Floats:
        """A new random estimate of each subject's score."""


def adapted_nodes(
    objective: Objective, point: Point, subjects: Integers, coarseness: float, by_grids: bool
) -> tuple[Nodes, Integrals]:
    """For these subjects, at a point that has their modes. The error of their OFV may be
    `coarseness` times the usual."""
    centring, random = Centring.at(point), np.random.default_rng(objective.seed)
    integrand, rough = (Integrand(objective, point.position, centring, r) for r in (False, True))
    proposals = find_proposals(rough, subjects, point.modes.part(subjects), random)
    proposals = along_ridges(rough, proposals, random)
    plans: list[Plan] = []
    sampled = np.arange(len(proposals.subjects))
    if by_grids:
        tolerance = coarseness * max(GRID_ERROR / len(subjects), 1e-4)
        plans, sampled = plan_grids(integrand, proposals, tolerance)
    if count := len(np.unique(proposals.subjects[sampled])):
        error = (ERROR_BESIDE_GRIDS if by_grids else SAMPLING_ERROR) * count**0.25
        plans += plan_lattices(rough, proposals, sampled, coarseness * error, random)
    return adapt(integrand, proposals, plans)


class ImportanceSampling(Objective):
    """An evaluation near a known point keeps that point's nodes and its expected Hessian."""

    by_grids = False

    def evaluate(self, x: Floats, near: Point | None = None, tolerance: float = TIGHT) -> Point:
        if not isinstance(near, IntegratedPoint):
            return self.adapted(x, near)
        position = self.transform.at(x)
        integrals = integrate(near.nodes.integrand(self, position), near.nodes)
        self.evaluations += 1
        return self._integrated(replace(near, position=position), near.nodes, integrals)

    def adapted(self, x: Floats, near: Point | None = None, coarseness: float = 1.0) -> Point:
        """With nodes that are adapted here, for an error that is `coarseness` times the usual."""
        point = super().evaluate(x, near, 1e-6)
        if point.ofv == np.inf:
            point = super().with_best_modes(point)
        if not self.etas or not len(subjects := self.integrable(point)):
            return point
        adapted = adapted_nodes(self, point, subjects, coarseness, self.by_grids)
        return self._integrated(point, *adapted)

    def with_best_modes(self, point: Point) -> Point:
        """The integral has taken in every mode."""
        return point

    def for_curvature(self, point: Point) -> Point:
        """A Hessian needs far fewer nodes than the OFV does, unless the posteriors are ridges."""
        if not isinstance(point, IntegratedPoint) or len(self.subjects) < MANY_SUBJECTS:
            return point
        if len(point.nodes.proposals.subjects) > 2 * len(self.subjects):
            return point
        return self.evaluate(point.x, replace(point, nodes=point.nodes.thinned()))

    def is_integrated(self, point: Point) -> bool:
        """Not without etas, nor where a subject has no likelihood."""
        return isinstance(point, IntegratedPoint)

    def chains(self, point: Point, random: np.random.Generator) -> Simulated:
        assert isinstance(point, IntegratedPoint)
        return Chains(self, point.nodes, random)

    def errors(self, point: Point) -> tuple[Floats, Floats]:
        """Of each subject's contribution: the standard error of sampling, and that of a grid."""
        assert isinstance(point, IntegratedPoint)
        return np.sqrt(point.integrals.variances), point.integrals.grid_errors

    def figures(self, point: Point) -> dict[str, float]:
        if not self.is_integrated(point):
            return {}
        return {"ofv_se": float(np.linalg.norm(self.errors(point)[0]))}

    def warnings(self, point: Point) -> list[str]:
        if not self.is_integrated(point):
            return []
        errors = np.add(*self.errors(point))
        ids = self.ids(errors > UNSETTLED)
        warning = f"the integral for ID {ids} did not settle: its error is up to {errors.max():.2g}"
        return [warning] if ids else []

    def conditional_estimates(self, point: Point) -> tuple[Floats, Floats]:
        return super().conditional_estimates(
            super().with_best_modes(super().evaluate(point.x, point))
        )

    def _integrated(self, point: Point, nodes: Nodes, integrals: Integrals) -> Point:
        ofvs = integrals.ofvs + self.constants
        ofv, gradient = self.totals(point.position, ofvs, integrals.scores)
        contributions = point.contributions._replace(ofvs=ofvs)
        return IntegratedPoint(
            point.position,
            ofv,
            integrals.scores,
            gradient,
            point.modes,
            contributions,
            False,
            nodes,
            integrals,
        )


class Quadrature(ImportanceSampling):
    """A subject that no grid settles, as one with many etas, is left to importance sampling."""

    by_grids = True
