"""Laplace's method: the determinant has the full Hessian of the data's term by the etas."""

from dataclasses import replace

import numpy as np

from pkdsl.engines.contract import Floats, Integers
from pkdsl.likelihood.marginal.objective import Contributions, Objective, Point
from pkdsl.likelihood.modes.search import ConditionalModes, ModeSearch

STEP = 3e-3
"""For third derivatives by differences, in a subject's conditional standard deviations."""

SOFTEST = 0.3
"""Where a subject's mode is much flatter than the prior, the determinant goes to zero and the OFV
to minus infinity, which draws the search in. Below this, a curvature `s` counts as
`(s**2 + SOFTEST**2) / (2 SOFTEST)`."""

POOR_APPROXIMATION = 0.05
"""A softening of a subject's contribution that is worth a warning."""


class Laplace(Objective):
    def integrate(
        self, search: ModeSearch, subjects: Integers, modes: ConditionalModes, out: Contributions
    ) -> None:
        super().integrate(search, subjects, modes, out)
        if not self.etas:
            return
        out.softenings[:], by_factor = _use_full_hessian(search, subjects, modes)
        # The expected Hessian stays that of the linearised model, which the first call gave.
        unused = np.empty_like(by_factor)
        own = out._replace(covariance_factors=unused, marginal_informations=unused.copy())
        super().integrate(search, subjects, modes, own)
        out.by_factor[:] += by_factor

    def reported(self, point: Point) -> Point:
        own = point.contributions
        plain = own._replace(ofvs=own.ofvs - own.softenings)
        return replace(point, ofv=point.ofv - float(own.softenings.sum()), contributions=plain)

    def warnings(self, point: Point) -> list[str]:
        ids = self.ids(point.contributions.softenings > POOR_APPROXIMATION)
        return [f"Laplace's approximation is poor for ID {ids}, whose mode is nearly flat"] * bool(
            ids
        )


def _use_full_hessian(
    search: ModeSearch, subjects: Integers, modes: ConditionalModes
) -> tuple[Floats, Floats]:
    """Rewrite the modes' `informations` and `determinant_gradients`. Returns what `SOFTEST` adds
    to each subject's OFV, and what must be added to its gradient by L.

    The determinant's gradient needs third derivatives, but only along the axes of the conditional
    covariance: two more solves for each eta.
    """
    factor, size = search.factor, len(search.factor)
    half = 0.5 * np.nan_to_num(modes.mixed_hessians[:, :, :size], posinf=0, neginf=0)
    curvatures, axes = np.linalg.eigh(np.eye(size) + factor.T @ half @ factor)
    weights = np.minimum(curvatures / SOFTEST, 1.0)
    counted = np.where(weights < 1, (curvatures**2 + SOFTEST**2) / (2 * SOFTEST), curvatures)

    modes.determinant_gradients[:] = 0
    for k, step in enumerate((axes / np.sqrt(counted)[:, None, :]).transpose(2, 0, 1)):
        for length in (STEP, -STEP):
            beside = ConditionalModes.empty(len(subjects), size, modes.gradients.shape[1])
            beside.z[:] = modes.z + length * step
            search.run(subjects, beside, np.inf)
            slopes = np.einsum("ta,tab->tb", step @ factor.T, beside.mixed_hessians) / (4 * length)
            modes.determinant_gradients[:] += weights[:, k, None] * slopes

    def along_axes(values: Floats, basis: Floats = axes) -> Floats:
        return (basis * values[:, None, :]) @ basis.mT

    modes.informations[:] = half + along_axes(counted - curvatures, np.linalg.pinv(factor).T @ axes)
    by_factor = half @ factor @ along_axes(weights / counted)
    by_factor -= modes.informations @ factor @ along_axes(1 / counted)
    return np.log(counted / np.maximum(curvatures, 1e-6)).sum(axis=1), 2 * by_factor
