"""Laplace's method: the determinant has the full Hessian of the data's term by the etas.

Where a subject's mode is much flatter than the prior, that determinant goes to zero and the formula
to minus infinity, which would draw the search in. Such a subject is integrated instead. Its
contribution passes smoothly from the one value to the other, so the OFV stays continuous.
"""

from dataclasses import dataclass, replace

import numpy as np

from pkdsl.engines.contract import Floats, Integers
from pkdsl.likelihood.integration.nodes import Integrals, Nodes, integrate
from pkdsl.likelihood.marginal.exact import adapted_nodes
from pkdsl.likelihood.marginal.objective import Contributions, Objective, Point
from pkdsl.likelihood.modes.search import ConditionalModes, ModeSearch

STEP = 3e-3
"""For third derivatives by differences, in a subject's conditional standard deviations."""

TRUSTED, FLAT = 0.25, 0.125
"""Curvatures, as fractions of the prior's. Above the first a subject's contribution is Laplace's
formula, and below the second it is the integral."""

STALE = 4.0
"""Nodes are adapted again once the parameters have moved two standard errors from their origin."""


@dataclass(frozen=True, eq=False)
class PartlyIntegratedPoint(Point):
    nodes: Nodes
    plain_ofv: float
    """By Laplace's formula for every subject."""


class Laplace(Objective):
    def integrate(
        self, search: ModeSearch, subjects: Integers, modes: ConditionalModes, out: Contributions
    ) -> None:
        super().integrate(search, subjects, modes, out)
        if self.etas and (self.is_one_class or np.isfinite(modes.values).all()):
            self._use_full_hessian(search, subjects, modes, out, 0.0)

    def completed(self, point: Point, near: Point | None) -> Point:
        curvatures = point.contributions.curvatures
        flat = np.flatnonzero(curvatures.min(axis=1, initial=1) < TRUSTED)
        flat = np.intersect1d(flat, self.integrable(point)) if len(flat) else flat
        if not len(flat):
            return point
        nodes, integrals = self._integrals(point, flat, near)
        ofvs, scores = point.contributions.ofvs.copy(), point.scores.copy()
        plain = ofvs.sum() + np.log(np.clip(curvatures[flat], 1e-6, FLAT) / FLAT).sum()

        # contribution = integral + trust * (formula - integral), where trust is a product by axis.
        trusts, log_slopes = _trust(curvatures[flat])
        trust, gap = trusts.prod(axis=1), ofvs[flat] - self.constants[flat] - integrals.ofvs[flat]
        formula = Contributions(*(array[flat] for array in point.contributions))
        search = self.mode_search(self.engine, point.position, self.subjects, 2, self.directions)
        self._use_full_hessian(
            search, flat, point.modes.part(flat), formula, gap[:, None] * log_slopes
        )
        ofvs[flat] -= (1 - trust) * gap
        scores[flat] = integrals.scores[flat]
        scores[flat] += trust[:, None] * (self.scores(point.position, formula) - scores[flat])
        ofv, gradient = self.totals(point.position, ofvs, scores)
        blended = replace(
            point,
            ofv=ofv,
            scores=scores,
            gradient=gradient,
            contributions=point.contributions._replace(ofvs=ofvs),
        )
        return PartlyIntegratedPoint(**vars(blended), nodes=nodes, plain_ofv=float(plain))

    def figures(self, point: Point) -> dict[str, float]:
        return {"ofv_laplace": point.plain_ofv} if isinstance(point, PartlyIntegratedPoint) else {}

    def warnings(self, point: Point) -> list[str]:
        if not isinstance(point, PartlyIntegratedPoint):
            return []
        ids = self.ids(point.contributions.curvatures.min(axis=1) < TRUSTED)
        return [
            f"Laplace's approximation is poor for ID {ids}, whose mode is nearly flat, so the OFV"
            f" has the integral there; by Laplace's formula alone it is {point.plain_ofv:.3f}"
        ]

    def _integrals(
        self, point: Point, flat: Integers, near: Point | None
    ) -> tuple[Nodes, Integrals]:
        """On the nodes of `near` while they serve, which keeps the OFV smooth at the optimum."""
        if isinstance(near, PartlyIntegratedPoint):
            move = point.x - near.nodes.origin
            is_fresh = move @ self.information(near) @ move / 2 < STALE
            if is_fresh and np.isin(flat, near.nodes.proposals.subjects).all():
                return near.nodes, integrate(near.nodes.integrand(self, point.position), near.nodes)
        return adapted_nodes(self, point, flat, 1.0, by_grids=self.etas < 3)

    def _use_full_hessian(
        self,
        search: ModeSearch,
        subjects: Integers,
        modes: ConditionalModes,
        out: Contributions,
        added_slopes: Floats | float,
    ) -> None:
        """Rewrite the OFVs and their gradients. The determinant is the product of the curvatures,
        and each curvature's gradient counts by `1/curvature + added_slopes`.

        Those gradients need third derivatives, but only along the axes of the conditional
        covariance: two more solves for each eta.
        """
        factor, size = search.factor, self.etas
        half = 0.5 * np.nan_to_num(modes.mixed_hessians[:, :, :size], posinf=0, neginf=0)
        out.curvatures[:], axes = np.linalg.eigh(np.eye(size) + factor.T @ half @ factor)
        counted = np.maximum(out.curvatures, FLAT)
        weights = 1 + counted * added_slopes

        modes.determinant_gradients[:] = 0
        for k, step in enumerate((axes / np.sqrt(counted)[:, None, :]).transpose(2, 0, 1)):
            for length in (STEP, -STEP):
                beside = ConditionalModes.empty(len(subjects), size, modes.gradients.shape[1])
                beside.z[:] = modes.z + length * step
                search.run(subjects, beside, np.inf)
                slopes = np.einsum("ta,tab->tb", step @ factor.T, beside.mixed_hessians)
                modes.determinant_gradients[:] += weights[:, k, None] * (slopes / (4 * length))

        def along_axes(values: Floats, basis: Floats = axes) -> Floats:
            return (basis * values[:, None, :]) @ basis.mT

        raised = along_axes(counted - out.curvatures, np.linalg.pinv(factor).T @ axes)
        modes.informations[:] = half + raised
        # The expected Hessian stays that of the linearised model.
        unused = np.empty_like(half)
        own = out._replace(covariance_factors=unused, marginal_informations=unused.copy())
        super().integrate(search, subjects, modes, own)
        out.by_factor[:] += 2 * (half @ factor @ along_axes((weights - 1) / counted))


def _trust(curvatures: Floats) -> tuple[Floats, Floats]:
    """A smooth step from 0 at `FLAT` to 1 at `TRUSTED`, and the derivative of its logarithm."""
    t = np.clip((curvatures - FLAT) / (TRUSTED - FLAT), 0, 1)
    log_slopes = 6 * (1 - t) / (np.maximum(t, 1e-9) * (3 - 2 * t) * (TRUSTED - FLAT))
    return t**2 * (3 - 2 * t), np.where(t > 0, log_slopes, 0.0)
