"""The marginal likelihood itself, by importance sampling or adaptive Gauss-Hermite quadrature."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from pkdsl.engines.contract import Floats, Integers
from pkdsl.likelihood.integration.chains import Chains
from pkdsl.likelihood.integration.expansions import Expanded, Expansions
from pkdsl.likelihood.integration.integrand import Centring, Integrand
from pkdsl.likelihood.integration.nodes import Integrals, Nodes, adapt, integrate
from pkdsl.likelihood.integration.proposals import Proposals, find_proposals
from pkdsl.likelihood.integration.refinement import Plan, plan_grids, plan_lattices
from pkdsl.likelihood.integration.ridges import along_ridges
from pkdsl.likelihood.integration.thinning import Correction, adapt_and_thin
from pkdsl.likelihood.marginal.objective import TIGHT, Objective, Point
from pkdsl.likelihood.transform import Position

GRID_ERROR = 0.03
"""The most that the last refinement of all grids may move the OFV. Their error is far smaller."""

SAMPLING_ERROR = 0.03
"""Times the fourth root of the subjects, the OFV's standard error: 0.1 for 100 subjects. A large
study's OFV differences are larger too, and each subject then needs only a few more nodes."""

ERROR_BESIDE_GRIDS = 0.01
"""The same for the subjects that QUADRATURE leaves to sampling: it is chosen for precision."""

ON_RIDGES = 0.3
"""The fraction of the OFV's usual error at which the Hessian is taken where posteriors are ridges.
Most of the information is then missing, so that a few heavy weights can spoil the rest."""

UNSETTLED = 0.1
"""A subject whose own contribution is less certain than this is named."""

CAUTION = 4
"""A thin rule gets so many times the nodes if it is noisy or has misled a search, and always for a
linear model, whose nodes cost little."""

NOISY = 0.5
"""A thin rule whose gradient errs by so much in the OFV has false valleys beside the optimum."""

UNCHANGED = 2.0
"""A subject whose contribution has changed by less than this has gained no mode that matters."""


@dataclass(frozen=True, eq=False)
class IntegratedPoint(Point):
    nodes: Nodes
    integrals: Integrals
    correction: Correction | None
    """Where the nodes have been thinned."""
    is_searched: bool
    """Whether all subjects' other modes were sought when the nodes were adapted."""
    caution: int
    """How many times the usual number of nodes a thin rule gets from here on."""
    expansions: Expansions | None = None


class Simulated(Protocol):
    def step(self, position: Position) -> Floats:
        """A new random estimate of each subject's score."""


def adapted_nodes(
    objective: Objective, point: Point, subjects: Integers, coarseness: float, by_grids: bool
) -> tuple[Nodes, Integrals]:
    """For these subjects, at a point that has their modes. The error of their OFV may be
    `coarseness` times the usual."""
    fine, _, proposals, plans = _planned(objective, point, subjects, coarseness, by_grids)
    return adapt(fine, proposals, plans)


def _planned(
    objective: Objective,
    point: Point,
    subjects: Integers,
    coarseness: float,
    by_grids: bool,
    known: Proposals | None = None,
) -> tuple[Integrand, Integrand, Proposals, list[Plan]]:
    """With a fine and a rough integrand. Proposals are sought where none is `known`."""
    centring, random = Centring.at(point), np.random.default_rng(objective.seed)
    integrand, rough = (Integrand(objective, point.position, centring, r) for r in (False, True))
    proposals, new = known, np.setdiff1d(subjects, known.subjects) if known else subjects
    if len(new):
        proposals = find_proposals(rough, new, point.modes.part(new), random)
        proposals = known.joined(proposals) if known else proposals
    assert proposals
    proposals = along_ridges(rough, proposals, random)
    plans: list[Plan] = []
    sampled = np.arange(len(proposals.subjects))
    if by_grids:
        tolerance = coarseness * max(GRID_ERROR / len(subjects), 1e-4)
        plans, sampled = plan_grids(integrand, proposals, tolerance)
    if count := len(np.unique(proposals.subjects[sampled])):
        error = (ERROR_BESIDE_GRIDS if by_grids else SAMPLING_ERROR) * count**0.25
        plans += plan_lattices(rough, proposals, sampled, coarseness * error, random)
    return integrand, rough, proposals, plans


class ImportanceSampling(Objective):
    """An evaluation near a known point keeps that point's nodes and its expected Hessian."""

    by_grids = False

    def evaluate(self, x: Floats, near: Point | None = None, tolerance: float = TIGHT) -> Point:
        if not isinstance(near, IntegratedPoint):
            return self._adapted(x, near, 1.0, thins=False)
        position = self.transform.at(x)
        if near.expansions and near.expansions.reach(position, self.directions):
            integrals = integrate(Expanded(self, position, near.nodes, near.expansions), near.nodes)
        else:
            integrals = integrate(near.nodes.integrand(self, position), near.nodes)
        if near.correction:
            integrals = near.correction.applied(self.transform, position, integrals)
        self.evaluations += 1
        return self._with(replace(near, position=position), integrals)

    def adapted(self, x: Floats, near: Point | None = None, coarseness: float = 1.0) -> Point:
        """With nodes that are adapted here, for an error that is `coarseness` times the usual.
        They are thinned, for a search that adapts them again once it has moved."""
        return self._adapted(x, near, coarseness, thins=True)

    def _adapted(self, x: Floats, near: Point | None, coarseness: float, thins: bool) -> Point:
        point = super().evaluate(x, near, 1e-6)
        if point.ofv == np.inf:
            point = super().with_best_modes(point)
        if not self.etas or not len(subjects := self.integrable(point)):
            return point
        earlier = near if isinstance(near, IntegratedPoint) else None
        known = self._still_fitting(earlier, point.position, subjects)
        planned = _planned(self, point, subjects, coarseness, self.by_grids, known)
        fine, _, proposals, plans = planned
        error = GRID_ERROR if self.by_grids else SAMPLING_ERROR * len(subjects) ** 0.25
        caution = earlier.caution if earlier else 1 if self._coarse is not self.engine else CAUTION
        thinned = adapt_and_thin(*planned, coarseness * error, caution) if thins else None
        if thinned and caution == 1 and thinned[2].noise(self.information(point)) > NOISY:
            caution = CAUTION
            thinned = adapt_and_thin(*planned, coarseness * error, caution)
        nodes, integrals, correction = thinned or (*adapt(fine, proposals, plans), None)
        if earlier and earlier.correction and (x == earlier.x).all():
            caution *= CAUTION if earlier.correction.has_misled(earlier.integrals, integrals) else 1
        own = (point.position, point.ofv, point.scores, point.gradient, point.modes)
        adapted = IntegratedPoint(
            *own, point.contributions, False, nodes, integrals, correction, known is None, caution
        )
        return self._with(adapted, integrals)

    def _still_fitting(
        self, near: IntegratedPoint | None, position: Position, subjects: Integers
    ) -> Proposals | None:
        """The proposals of subjects that had one mode, and whose OFV has changed too little since
        then for another to matter."""
        if not (near and near.is_searched):
            return None
        if not (position.factor.diagonal() * near.nodes.centring.factor.diagonal() > 0).all():
            return None
        proposals, step = near.nodes.moved_to(position.x), position.x - near.nodes.origin
        sizes = abs(near.scores @ step) + step @ self.information(near) @ step / len(subjects)
        is_close = np.isin(self.subjects, subjects) & (sizes < UNCHANGED)
        is_close &= np.bincount(proposals.subjects, minlength=len(is_close)) == 1
        kept = proposals.part(np.flatnonzero(is_close[proposals.subjects]))
        standardised = near.nodes.integrand(self, position).standardised
        roots = standardised(kept.roots.mT).mT
        return (
            kept._replace(centres=standardised(kept.centres), roots=roots) if len(roots) else None
        )

    def with_best_modes(self, point: Point) -> Point:
        """The integral has taken in every mode."""
        return point

    def for_curvature(self, point: Point) -> Point:
        """Second derivatives cost about as much as a solution for each eta, so expansions pay
        where omega has more entries than that."""
        if not isinstance(point, IntegratedPoint):
            return point
        if point.nodes.proposals.has_ridges:
            return self._adapted(point.x, point, ON_RIDGES, thins=False)
        if not point.correction or len(point.position.factor_slopes) <= self.etas + 1:
            return point
        expansions = Expansions(point.position, self.information(point), {})
        integrate(Expanded(self, point.position, point.nodes, expansions), point.nodes)
        return replace(point, expansions=expansions)

    def is_thinned(self, point: Point) -> bool:
        return isinstance(point, IntegratedPoint) and point.correction is not None

    def has_misled(self, end: Point, adapted: Point) -> bool:
        """Whether the nodes adapted at a search's end belie the thin rule that led there."""
        if isinstance(end, IntegratedPoint) and isinstance(adapted, IntegratedPoint):
            return adapted.caution > end.caution
        return False

    def noise(self, point: Point) -> float:
        """A predicted decrease that a thin rule should not pursue: that of the full gradient's own
        error."""
        if isinstance(point, IntegratedPoint) and point.correction:
            return point.correction.kept * point.correction.noise(self.information(point))
        return 0.0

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

    def _with(self, point: IntegratedPoint, integrals: Integrals) -> Point:
        ofvs = integrals.ofvs + self.constants
        ofv, gradient = self.totals(point.position, ofvs, integrals.scores)
        return replace(
            point,
            ofv=ofv,
            scores=integrals.scores,
            gradient=gradient,
            contributions=point.contributions._replace(ofvs=ofvs),
            integrals=integrals,
        )


class Quadrature(ImportanceSampling):
    """A subject that no grid settles, as one with many etas, is left to importance sampling."""

    by_grids = True
