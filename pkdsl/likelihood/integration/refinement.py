"""How many nodes each subject's integral needs. Errors are those of its contribution to the OFV."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from pkdsl.engines.contract import Floats, Integers
from pkdsl.likelihood.integration.integrand import Integrand
from pkdsl.likelihood.integration.proposals import Proposals
from pkdsl.likelihood.integration.rules import (
    MANY_ETAS,
    Rule,
    gauss_hermite,
    log_sum,
    shifted_lattice,
)

GAUSS_HERMITE_NODES = (3, 5, 7, 10, 14, 20, 28, 40, 56, 80)
"""For each eta, in turn."""

MOST_GRID_NODES = 4096
"""Importance sampling does better than a larger grid."""

REPLICATES = 2
"""One large lattice is far better than several small ones, and two can measure their error."""

LATTICE_NODES = tuple(1 << k for k in range(5, 13))
"""For each replicate, in turn."""

AHEAD = 3
"""With many etas, so many doublings of a lattice are not tried, since their gain can be foreseen.
Not so for a subject with several proposals, whose rare heavy weights a small lattice misses."""


class Plan(NamedTuple):
    """Integrals that take the same kind and size of rule."""

    chosen: Integers
    nodes: int
    """For each eta of a grid, or for each replicate of a lattice."""
    shifts: Floats | None
    """None for a grid."""
    errors: Floats
    """For a grid, how far the last refinement moved each contribution to the OFV."""

    def rule(self, batch: slice, size: int) -> Rule:
        if self.shifts is None:
            return gauss_hermite(self.nodes, size)
        return shifted_lattice(self.nodes, self.shifts[batch])

    def total(self, size: int) -> int:
        return self.nodes**size if self.shifts is None else self.nodes * self.shifts.shape[1]

    def terms(self, integrand: Integrand, proposals: Proposals, batch: slice) -> Floats:
        """By integral, replicate and node, the logarithm of what each adds to its integral."""
        z, log_weights = self.place(proposals, batch)
        values = integrand.values(proposals.subjects[self.chosen[batch]], z)
        return log_weights - values.reshape(log_weights.shape) / 2

    def place(self, proposals: Proposals, batch: slice) -> tuple[Floats, Floats]:
        """The nodes in z by integral, and their log weights by integral and replicate."""
        size = proposals.centres.shape[1]
        points, log_weights = self.rule(batch, size)
        z, added = proposals.place(self.chosen[batch], points.reshape(len(points), -1, size))
        return z, log_weights + added.reshape(len(z), *log_weights.shape[1:])


def plan_grids(
    integrand: Integrand, proposals: Proposals, tolerance: float
) -> tuple[list[Plan], Integers]:
    """Gauss-Hermite grids for the integrals that settle on one, and the integrals that do not."""
    size, plans = proposals.centres.shape[1], []
    chosen, sizes = (
        np.arange(len(proposals.subjects)),
        [n for n in GAUSS_HERMITE_NODES if n**size <= MOST_GRID_NODES],
    )
    logs, changes = proposals.log_masses.copy(), np.zeros(len(chosen))
    for nodes in sizes if len(sizes) > 1 else ():
        before, earlier_changes = logs[chosen], changes[chosen]
        logs[chosen] = log_integrals(integrand, proposals, Plan(chosen, nodes, None, changes))[:, 0]
        changes[chosen] = 2 * abs(logs[chosen] - before) * proposals.fractions(logs)[chosen]
        # Two grids may agree by chance, but hardly after a large change.
        is_settled = (
            (changes[chosen] < tolerance) & (earlier_changes < 30 * tolerance) & (nodes > sizes[0])
        )
        plans.append(Plan(chosen[is_settled], nodes, None, changes[chosen[is_settled]]))
        chosen = chosen[~is_settled]
        if not len(chosen):
            break
    return [plan for plan in plans if len(plan.chosen)], chosen


def plan_lattices(
    integrand: Integrand,
    proposals: Proposals,
    chosen: Integers,
    target: float,
    random: np.random.Generator,
) -> Iterator[Plan]:
    """Lattices whose errors add up to the standard deviation `target`, with the fewest nodes.

    The plans get fresh shifts, so the error that they measure is not biased by this choice.
    """
    size, count = proposals.centres.shape[1], len(chosen)
    masses = proposals.log_masses.copy()
    levels, variances, growing = np.zeros(count, int), np.zeros(count), np.arange(count)

    ahead = AHEAD * (np.bincount(proposals.subjects)[proposals.subjects[chosen]] == 1)

    def plan(level: int, among: Integers) -> Plan:
        own = chosen[among[levels[among] == level]]
        shifts = random.random((len(own), REPLICATES, size))
        return Plan(own, LATTICE_NODES[level], shifts, np.zeros(len(own)))

    while len(growing):
        for level in np.unique(levels[growing]):
            own = growing[levels[growing] == level]
            logs = log_integrals(integrand, proposals, plan(level, growing))
            found = log_sum(logs) - np.log(REPLICATES)
            masses[chosen[own]] = np.maximum(masses[chosen[own]], found)
            fractions = proposals.fractions(masses)[chosen]
            # Two replicates may agree by chance. Twice the nodes seldom gain more than this, and
            # an integral is seldom much easier than the others.
            measured = sampling_variances(logs)
            measured = np.maximum(measured, np.median(measured)) * fractions[own] ** 2
            variances[own] = np.maximum(measured, variances[own] / 8)
        if size < MANY_ETAS:
            growing = _worth_doubling(levels, variances, target, within=8)
        else:
            foreseen = _foreseen(levels, variances, target)
            growing = np.flatnonzero(foreseen > levels + ahead)
            levels[:] = levels if len(growing) else foreseen
        levels[growing] += 1
    return map(partial(plan, among=np.arange(count)), np.unique(levels))


def _worth_doubling(levels: Integers, variances: Floats, target: float, within: float) -> Integers:
    """Those that gain the most for their nodes, `within` a factor. None once the target is met."""
    gains = np.where(levels + 1 < len(LATTICE_NODES), variances / 2.0**levels, 0.0)
    left = max(target**2 - variances[gains == 0].sum(), target**2 / 4)
    return np.flatnonzero((gains > gains.max() / within) & (variances[gains > 0].sum() > left))


def _foreseen(levels: Integers, variances: Floats, target: float) -> Integers:
    """The levels that meet the target if a doubling halves the variance, as for random draws."""
    levels, variances = levels.copy(), variances.copy()
    while len(growing := _worth_doubling(levels, variances, target, within=1.5)):
        levels[growing] += 1
        variances[growing] /= 2
    return levels


def sampling_variances(log_integrals: Floats) -> Floats:
    """Of -2 log of the replicates' mean, by integral."""
    count = log_integrals.shape[1]
    ratios = count * np.exp(log_integrals - log_sum(log_integrals)[:, None])
    return np.nan_to_num(4 * ((ratios - 1) ** 2).sum(axis=1) / (count * max(count - 1, 1)))


def log_integrals(integrand: Integrand, proposals: Proposals, plan: Plan) -> Floats:
    """By integral and replicate."""

    def work(batch: slice) -> Floats:
        return log_sum(plan.terms(integrand, proposals, batch))

    nodes = plan.total(proposals.centres.shape[1])
    return np.concatenate(integrand.map(work, len(plan.chosen), nodes))
