"""A search on few nodes that ends where one on all of them would.

The error of a rule changes slowly with the parameters. So all nodes are solved once, where they
were adapted, and their difference from a thin rule is added to it as a constant and a slope. The
thin rule then supplies only the curvature. A coarse solver's error is removed in the same way.
"""

from typing import NamedTuple

import numpy as np

from pkdsl.engines.contract import Floats
from pkdsl.likelihood.integration.integrand import Integrand
from pkdsl.likelihood.integration.nodes import (
    Integrals,
    Nodes,
    adapt,
    differences,
    integrate,
    values_only,
)
from pkdsl.likelihood.integration.proposals import Proposals
from pkdsl.likelihood.integration.refinement import GAUSS_HERMITE_NODES, LATTICE_NODES, Plan
from pkdsl.likelihood.transform import Position, Transform

THIN_NODES = 1600
"""In all subjects' thin lattices together: enough for their noise to average out of a Hessian."""

THINNING = 32
"""A lattice that needed many nodes keeps one in so many."""

MANY_SUBJECTS = 50
"""With fewer, grids are not thinned."""

GRADIENT_NODES = 256
"""For each replicate. Moving with the posterior, they give the estimates to a few hundredths of a
standard error. Only the OFV needs more, and those are solved without derivatives."""


class Correction(NamedTuple):
    """What a thin rule lacks."""

    origin: Position
    added: Integrals
    """To the OFVs and the scores there. Its errors are those of the full rule."""
    ofvs: Floats
    """There."""
    kept: float
    """The fraction of the gradient's random nodes that the thin rule has, or 0 with grids."""

    def noise(self, information: Floats) -> float:
        """The decrease of the OFV that the thin rule's own gradient would predict by chance."""
        ridge = np.diag(1e-6 * information.diagonal() + 1e-100)
        errors = np.nan_to_num(self.added.scores).T
        return float(np.sum(errors * np.linalg.solve(information + ridge, errors))) / 2

    def has_misled(self, promised: Integrals, found: Integrals) -> bool:
        """Whether new nodes show that most of a search's gain was the thin rule's own error."""
        counts = np.isfinite(self.ofvs + promised.ofvs + found.ofvs)
        error = np.sqrt((promised.variances + found.variances)[counts].sum())
        false = (found.ofvs - promised.ofvs)[counts].sum()
        return bool(false > 3 * error + abs((self.ofvs - promised.ofvs)[counts].sum()) / 2)

    def applied(self, transform: Transform, position: Position, thin: Integrals) -> Integrals:
        """The slope is by each theta itself, so that it fades where a theta nears its bound."""
        steps, rates = position.x - self.origin.x, np.ones(transform.size)
        thetas = np.arange(transform.of_blocks.start)
        thetas = thetas[self.origin.slopes[transform.owners[thetas], thetas] > 0]
        owners = transform.owners[thetas]
        units = self.origin.slopes[owners, thetas]
        steps[thetas] = (position.parameters - self.origin.parameters)[owners] / units
        rates[thetas] = position.slopes[owners, thetas] / units
        return self.added._replace(
            ofvs=thin.ofvs + self.added.ofvs + self.added.scores @ steps,
            scores=thin.scores + self.added.scores * rates,
        )


def adapt_and_thin(
    fine: Integrand,
    rough: Integrand,
    proposals: Proposals,
    plans: list[Plan],
    error: float,
    caution: int,
) -> tuple[Nodes, Integrals, Correction] | None:
    """The integrals are those of all the `plans`, and the OFV may have this standard `error`.
    `caution` multiplies the thin lattices' nodes. None if thinning would save little, or lose a
    posterior."""
    count, size = len(np.unique(proposals.subjects)), proposals.centres.shape[1]
    thin_plans = [_thinned(plan, count, caution) for plan in plans]
    if not proposals.has_ridges and 2 * _total(thin_plans, size) <= _total(plans, size):
        nodes, whole, thin = _whole_and_thin(fine, rough, proposals, plans, thin_plans, error)
        has_nodes = np.isin(fine.objective.subjects, proposals.subjects)
        ofvs = np.where(has_nodes, whole.ofvs - thin.ofvs, 0)
        if np.isfinite(ofvs).all():
            added = whole._replace(ofvs=ofvs, scores=whole.scores - thin.scores)
            kept = _total(thin_plans, size) / _total(_for_gradient(plans), size)
            kept *= all(plan.shifts is not None for plan in plans)
            return nodes, whole, Correction(fine.position, added, whole.ofvs, kept)
    return None


def _whole_and_thin(
    fine: Integrand,
    rough: Integrand,
    proposals: Proposals,
    plans: list[Plan],
    thin_plans: list[Plan],
    error: float,
) -> tuple[Nodes, Integrals, Integrals]:
    """The thin nodes, and the integrals of both rules. The coarse solver serves the full rule if
    the thin one can measure its error well enough. Its small jumps would spoil a search."""
    integrand = fine
    if rough.engine.tolerance > fine.engine.tolerance:
        solver_errors = differences(fine, rough, proposals, thin_plans)
        integrand = rough if solver_errors.variances.sum() < (error / 2) ** 2 else fine
    nodes, whole = adapt(integrand, proposals, _for_gradient(plans))
    nodes = nodes._replace(plans=thin_plans)
    thin = integrate(fine, nodes)
    is_valued_apart = any(plan.nodes > GRADIENT_NODES for plan in plans)
    if is_valued_apart:
        whole = values_only(integrand, proposals, plans)._replace(scores=whole.scores)
    if integrand is rough:
        coarse = integrate(rough, nodes)
        # Without derivatives a solver takes other steps, and so has another error.
        lacking = solver_errors.ofvs if is_valued_apart else thin.ofvs - coarse.ofvs
        whole = whole._replace(
            ofvs=whole.ofvs + np.where(np.isnan(lacking), 0, lacking),
            scores=whole.scores + thin.scores - coarse.scores,
            variances=whole.variances + solver_errors.variances,
        )
    return nodes, whole, thin


def _for_gradient(plans: list[Plan]) -> list[Plan]:
    return [plan._replace(nodes=min(plan.nodes, GRADIENT_NODES)) for plan in plans]


def _thinned(plan: Plan, subjects: int, caution: int) -> Plan:
    """One smaller replicate of a lattice, or a grid one refinement back."""
    if plan.shifts is None:
        coarser = GAUSS_HERMITE_NODES[GAUSS_HERMITE_NODES.index(plan.nodes) - 1]
        return plan._replace(nodes=coarser) if subjects >= MANY_SUBJECTS else plan
    least = caution * max(THIN_NODES / subjects, 2 * plan.nodes / THINNING)
    nodes = next((n for n in LATTICE_NODES if least <= n <= plan.nodes), None)
    return plan._replace(nodes=nodes, shifts=plan.shifts[:, :1]) if nodes else plan


def _total(plans: list[Plan], size: int) -> int:
    return sum(len(plan.chosen) * plan.total(size) for plan in plans)
