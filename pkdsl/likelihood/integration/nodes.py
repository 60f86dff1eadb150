"""Nodes that were adapted at one value of the parameters, and the integrals that they give nearby.

With the nodes held, the OFV is a smooth function whose exact gradient is the posterior mean of the
joint objective's. A posterior moves with the parameters, so its nodes move too, along the straight
line on which the joint objective's gradient by z stays the same. That keeps them useful over
several standard errors, and takes most of the sampling noise out of the gradient.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from pkdsl.engines.contract import Floats, Integers
from pkdsl.engines.threads import on_threads
from pkdsl.likelihood.integration.integrand import Centring, Integrand
from pkdsl.likelihood.integration.proposals import Proposals
from pkdsl.likelihood.integration.refinement import Plan, log_integrals, sampling_variances
from pkdsl.likelihood.integration.rules import log_sum, squares
from pkdsl.likelihood.marginal.objective import Objective
from pkdsl.likelihood.transform import Position


class Nodes(NamedTuple):
    """For some subjects. It holds how to make the nodes, and not the nodes themselves."""

    proposals: Proposals
    plans: list[Plan]
    origin: Floats
    """The coordinates at which the proposals were adapted."""
    centring: Centring
    velocities: Floats
    """How the proposals move, by integral, eta and coordinate."""

    def integrand(self, objective: Objective, position: Position) -> Integrand:
        return Integrand(objective, position, self.centring)

    def moved_to(self, x: Floats) -> Proposals:
        return self.proposals._replace(
            centres=self.proposals.centres + self.velocities @ (x - self.origin)
        )


class Integrals(NamedTuple):
    """By subject. One without nodes has an infinite OFV."""

    ofvs: Floats
    scores: Floats
    variances: Floats
    """Of the OFVs, from sampling."""
    grid_errors: Floats


class Sums(NamedTuple):
    """By integral. Gradients are posterior means."""

    chosen: Integers
    logs: Floats
    variances: Floats
    grid_errors: Floats
    by_z: Floats
    by_x: Floats
    by_neighbours: Floats
    """The gradient by the centre of each of the subject's proposals, through its partition."""
    velocities: Floats

    @classmethod
    def of(
        cls,
        proposals: Proposals,
        chosen: Integers,
        z: Floats,
        weights: Floats,
        by_z: Floats,
        by_x: Floats,
        logs: Floats,
    ) -> "Sums":
        """From nodes with weights that add up to 1. The errors and velocities are left at zero."""
        zeros = np.zeros(len(chosen))
        by_z, by_x = ((weights[:, None] @ gradients)[:, 0] for gradients in (by_z, by_x))
        by_neighbours = proposals.by_neighbours(chosen, z, weights)
        return cls(chosen, logs, zeros, zeros, by_z, by_x, by_neighbours, zeros)

    @classmethod
    def joined(cls, parts: list["Sums"]) -> "Sums":
        order = np.argsort(np.concatenate([part.chosen for part in parts]))
        return cls(*(np.concatenate(fields)[order] for fields in zip(*parts, strict=True)))


def adapt(integrand: Integrand, proposals: Proposals, plans: list[Plan]) -> tuple[Nodes, Integrals]:
    sums = _sum_over_nodes(integrand, proposals, plans, finds_velocities=True)
    nodes = Nodes(proposals, plans, integrand.position.x, integrand.centring, sums.velocities)
    return nodes, by_subject(integrand, nodes, sums)


def integrate(integrand: Integrand, nodes: Nodes) -> Integrals:
    moved = nodes.moved_to(integrand.position.x)
    return by_subject(integrand, nodes, _sum_over_nodes(integrand, moved, nodes.plans, False))


def values_only(integrand: Integrand, proposals: Proposals, plans: list[Plan]) -> Integrals:
    """Without scores."""
    logs, variances, grid_errors = np.zeros((3, len(proposals.subjects)))
    for plan in plans:
        found = log_integrals(integrand, proposals, plan)
        logs[plan.chosen] = log_sum(found) - np.log(found.shape[1])
        variances[plan.chosen], grid_errors[plan.chosen] = sampling_variances(found), plan.errors
    return _summed(integrand, proposals, logs, np.zeros((len(logs), 0)), variances, grid_errors)


def differences(
    first: Integrand, second: Integrand, proposals: Proposals, plans: list[Plan]
) -> Integrals:
    """Between two integrands' OFVs on the same nodes, with the variances of these differences."""
    logs, variances = np.zeros((2, len(proposals.subjects))), np.zeros(len(proposals.subjects))

    def work(plan: Plan, batch: slice) -> None:
        own = plan.chosen[batch]
        terms = np.array([plan.terms(one, proposals, batch) for one in (first, second)])
        terms = terms.reshape(2, len(own), -1)
        logs[:, own] = log_sum(terms)
        weights = np.exp(terms - logs[:, own, None])
        variances[own] = 4 * squares(weights[0] - weights[1])

    for plan in plans:
        first.map(partial(work, plan), len(plan.chosen), plan.total(proposals.centres.shape[1]))
    rest = np.zeros((len(variances), 0)), variances, np.zeros(len(variances))
    one, other = (_summed(first, proposals, own, *rest) for own in logs)
    return one._replace(ofvs=one.ofvs - other.ofvs)


def _velocities(weights: Floats, by_z: Floats, by_x: Floats) -> Floats:
    """Minus the regression of the gradient by the coordinates on that by z, over the posterior.

    For a normal posterior this is exactly the derivative of its mode.
    """
    centred = by_z - (weights[:, None] @ by_z)
    weighted = (centred * weights[..., None]).mT
    products = weighted @ centred
    ridge = 1e-3 + 1e-9 * products.trace(axis1=1, axis2=2)[:, None, None]
    return -np.linalg.solve(products + ridge * np.eye(by_z.shape[2]), weighted @ by_x)


def _sum_over_nodes(
    integrand: Integrand, proposals: Proposals, plans: list[Plan], finds_velocities: bool
) -> Sums:
    size = proposals.centres.shape[1]

    def work(task: tuple[Plan, slice]) -> Sums:
        plan, batch = task
        chosen, (points, rule_weights) = plan.chosen[batch], plan.rule(batch, size)
        z, added = proposals.place(chosen, points.reshape(len(points), -1, size))
        values, by_z, by_x = integrand.with_gradients(proposals.subjects[chosen], z)
        logs = rule_weights + (added - values / 2).reshape(len(z), *rule_weights.shape[1:])
        by_replicate = log_sum(logs)
        totals = log_sum(by_replicate)
        weights = np.exp(logs.reshape(values.shape) - np.maximum(totals, -1e300)[:, None])
        means = totals - np.log(by_replicate.shape[1])
        sums = Sums.of(proposals, chosen, z, weights, by_z, by_x, means)
        if finds_velocities:
            sums = sums._replace(velocities=_velocities(weights, by_z, by_x))
        return sums._replace(
            variances=sampling_variances(by_replicate), grid_errors=plan.errors[batch]
        )

    tasks = [(p, batch) for p in plans for batch in integrand.batches(len(p.chosen), p.total(size))]
    return Sums.joined(on_threads(work, tasks, integrand.objective.threads))


def by_subject(integrand: Integrand, nodes: Nodes, sums: Sums) -> Integrals:
    subjects = nodes.proposals.subjects
    own_scores = sums.by_x + (sums.by_z[:, None] @ nodes.velocities)[:, 0]
    firsts = np.searchsorted(subjects, subjects)
    for k in range(sums.by_neighbours.shape[1]):
        relative = nodes.velocities[np.minimum(firsts + k, len(firsts) - 1)] - nodes.velocities
        own_scores += (sums.by_neighbours[:, k, None] @ relative)[:, 0]
    errors = sums.variances, sums.grid_errors
    return _summed(integrand, nodes.proposals, sums.logs, own_scores, *errors)


def _summed(
    integrand: Integrand,
    proposals: Proposals,
    logs: Floats,
    scores: Floats,
    variances: Floats,
    grid_errors: Floats,
) -> Integrals:
    """From what each integral has, to each subject's."""
    count, subjects = len(integrand.objective.subjects), proposals.subjects
    totals, fractions = np.full(count, -np.inf), proposals.fractions(logs)
    np.logaddexp.at(totals, subjects, logs)

    def added(values: Floats) -> Floats:
        sums = np.zeros((count, *values.shape[1:]))
        np.add.at(sums, subjects, values)
        return sums

    parts = fractions[:, None] * scores, fractions**2 * variances, grid_errors
    return Integrals(-2 * totals, *map(added, parts))
