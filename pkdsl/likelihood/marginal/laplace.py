"""Laplace's method: the full Hessian of the data's term in the determinant."""

import numpy as np

from pkdsl.engines.contract import Floats, Integers
from pkdsl.likelihood.modes.search import ConditionalModes, ModeSearch

STEP = 3e-3
"""For third derivatives by differences, in a subject's conditional standard deviations."""

SOFTEST = 0.3
"""Where a subject's mode is much flatter than the prior, the determinant goes to zero and the OFV
to minus infinity, which draws the search in. Below this, a curvature `s` counts as
`(s**2 + SOFTEST**2) / (2 SOFTEST)`."""


def use_full_hessian(
    search: ModeSearch, subjects: Integers, terms: ConditionalModes
) -> tuple[Floats, Floats]:
    """Rewrite `informations` and `pulls`. Returns what `SOFTEST` adds to each subject's OFV, and
    what must be added to its gradient by L.

    The determinant's slope needs third derivatives, but only along the axes of the conditional
    covariance: two more solves for each eta.
    """
    factor, size = search.factor, len(search.factor)
    half = 0.5 * np.nan_to_num(terms.crosses[:, :, :size], posinf=0, neginf=0)
    curvatures, axes = np.linalg.eigh(np.eye(size) + factor.T @ half @ factor)
    shares = np.minimum(curvatures / SOFTEST, 1.0)
    counted = np.where(shares < 1, (curvatures**2 + SOFTEST**2) / (2 * SOFTEST), curvatures)

    terms.pulls[:] = 0
    for k, step in enumerate((axes / np.sqrt(counted)[:, None, :]).transpose(2, 0, 1)):
        for reach in (STEP, -STEP):
            beside = ConditionalModes.empty(len(subjects), size, terms.pulls.shape[1])
            beside.z[:] = terms.z + reach * step
            search.run(subjects, beside, np.inf)
            slopes = np.einsum("ta,tab->tb", step @ factor.T, beside.crosses) / (4 * reach)
            terms.pulls[:] += shares[:, k, None] * slopes

    def along_axes(weights: Floats, basis: Floats = axes) -> Floats:
        return (basis * weights[:, None, :]) @ basis.mT

    terms.informations[:] = half + along_axes(counted - curvatures, np.linalg.pinv(factor).T @ axes)
    by_factor = half @ factor @ along_axes(shares / counted)
    by_factor -= terms.informations @ factor @ along_axes(1 / counted)
    return np.log(counted / np.maximum(curvatures, 1e-6)).sum(axis=1), 2 * by_factor
