"""Where each subject's posterior lies: a normal approximation for each of its modes.

A subject with several modes has an integral for each. Their integrands are the joint density times
the fraction of the approximations' mixture that belongs to that mode, so they add up to the whole.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from pkdsl.engines.contract import NO_DIRECTIONS, Floats, Integers
from pkdsl.likelihood.integration.integrand import Integrand
from pkdsl.likelihood.integration.rules import (
    log_sum,
    logistic_log_density,
    logistic_points,
    squares,
)
from pkdsl.likelihood.modes.search import FAR_START, ConditionalModes

NEGLIGIBLE_MODE = 20.0
"""A mode whose joint objective is higher by this much has e^-10 of the best one's density."""

APART = 3.0
"""Standard deviations. One approximation covers modes that are closer, once its moments fit."""

FLATTEST = 0.5
"""A first approximation has at least this fraction of the prior's curvature."""

PILOT_NODES, MOST_PILOTS = 32, 6
"""For each of three proposals. A pilot that moves its approximation is repeated, doubled."""

WIDER = 3.0

SETTLED = 0.05
"""The Kullback-Leibler divergence between two approximations that ends the pilots."""


class Proposals(NamedTuple):
    """By integral, with those of a subject next to each other."""

    subjects: Integers
    centres: Floats
    roots: Floats
    """`z = centre + root @ u` for a standard normal u."""
    log_masses: Floats

    @property
    def has_ridges(self) -> bool:
        """Whether many subjects' posteriors need a chain of approximations."""
        return len(self.subjects) > 2 * len(np.unique(self.subjects))

    def part(self, chosen: Integers) -> "Proposals":
        return Proposals._make(field[chosen] for field in self)

    def joined(self, other: "Proposals") -> "Proposals":
        """Each subject's proposals from `other` come last."""
        order = np.argsort(np.append(self.subjects, other.subjects), kind="stable")
        return Proposals._make(map(np.concatenate, zip(self, other, strict=True))).part(order)

    def totals(self, log_integrals: Floats) -> Floats:
        """The log likelihoods, indexed by subject."""
        totals = np.full(self.subjects.max() + 1, -np.inf)
        np.logaddexp.at(totals, self.subjects, log_integrals)
        return totals

    def fractions(self, log_integrals: Floats) -> Floats:
        """Each integral's part of its subject's likelihood."""
        return np.nan_to_num(np.exp(log_integrals - self.totals(log_integrals)[self.subjects]))

    def place(self, chosen: Integers, points: Floats) -> tuple[Floats, Floats]:
        """The chosen integrals' nodes in z, and what that adds to their log weights."""
        z = self.centres[chosen, None] + points @ self.roots[chosen].mT
        logs = np.linalg.slogdet(self.roots[chosen])[1][:, None] + np.zeros(z.shape[:2])
        for k, own, densities, _ in self._partitions(chosen, z):
            logs[k] += densities[own] - log_sum(densities.T)
        return z, logs

    def by_neighbours(self, chosen: Integers, z: Floats, weights: Floats) -> Floats:
        """The weighted mean of the gradient of -2 log (an integral's fraction of the mixture), by
        the centre of each of its subject's proposals. That by its own centre is left to cancel."""
        most = np.bincount(self.subjects).max()
        gradients = np.zeros((len(chosen), most * (most > 1), z.shape[2]))
        for k, _, densities, slopes in self._partitions(chosen, z):
            fractions = np.exp(densities - log_sum(densities.T)) * weights[k]
            gradients[k, : len(densities)] = 2 * slopes(fractions)
        return gradients

    def _partitions(
        self, chosen: Integers, z: Floats
    ) -> Iterator[tuple[int, int, Floats, Callable[[Floats], Floats]]]:
        """For each chosen integral whose subject has several: its place in `chosen` and among the
        subject's, the log densities of those at its nodes, and the weighted sums of their gradients
        by their centres."""
        firsts = np.searchsorted(self.subjects, self.subjects[chosen])
        ends = np.searchsorted(self.subjects, self.subjects[chosen], side="right")
        for k in np.flatnonzero(ends - firsts > 1).tolist():
            own = slice(firsts[k], ends[k])
            inverses = np.asarray(np.linalg.inv(self.roots[own]), float)
            u = inverses @ z[k].T - inverses @ self.centres[own, :, None]
            heights = self.log_masses[own] + np.linalg.slogdet(inverses)[1]
            densities = heights[:, None] - np.einsum("jak,jak->jk", u, u) / 2

            def slopes(weights: Floats, u: Floats = u, inverses: Floats = inverses) -> Floats:
                return (inverses.mT @ (u @ weights[..., None]))[..., 0]

            yield k, chosen[k] - firsts[k], densities, slopes


def find_proposals(
    integrand: Integrand, subjects: Integers, modes: ConditionalModes, random: np.random.Generator
) -> Proposals:
    """From the modes of these subjects, which are in rising order."""
    proposals = _at_modes(integrand, subjects, modes)
    moving = np.arange(len(proposals.subjects))
    for pilot in range(MOST_PILOTS):
        if len(moving):
            moving = _match_moments(integrand, proposals, moving, PILOT_NODES << pilot, random)
    return proposals


def _at_modes(integrand: Integrand, subjects: Integers, known: ConditionalModes) -> Proposals:
    """Laplace's approximation at the known modes, and at others that searches from afar find."""
    objective, position, size = integrand.objective, integrand.position, known.z.shape[1]
    declared = np.array(objective.engine.job.etas.declared)
    axes = FAR_START * (np.unique(declared)[:, None] == declared)
    starts = np.concatenate([axes, -axes])
    coarse, fine = (
        objective.mode_search(engine, position, objective.subjects, order, NO_DIRECTIONS)
        for engine, order in ((objective.engine.coarse(), 1), (objective.engine, 2))
    )

    def other_modes(batch: slice) -> tuple[Integers, ConditionalModes]:
        owners = np.arange(len(subjects))[batch].repeat(len(starts))
        found = ConditionalModes.empty(len(owners), size, size)
        found.z[:] = np.tile(starts, (len(owners) // len(starts), 1))
        coarse.run(subjects[owners], found, 0.05, known.z[owners])
        kept = np.flatnonzero(found.values < known.values[owners] + NEGLIGIBLE_MODE)
        owners, found = owners[kept], found.part(kept)
        fine.run(subjects[owners], found, 1e-3)
        return owners, found

    parts = [
        (np.arange(len(subjects)), known),
        *integrand.map(other_modes, len(subjects), len(starts)),
    ]
    owners = np.concatenate([owner for owner, _ in parts])
    values, centres = (
        np.concatenate([getattr(m, name) for _, m in parts]) for name in ("values", "z")
    )
    hessians = np.concatenate([modes.mixed_hessians[:, :, :size] for _, modes in parts])
    halves = position.factor.T @ np.nan_to_num(hessians / 2, posinf=0, neginf=0) @ position.factor
    curvatures, vectors = np.linalg.eigh(np.eye(size) + halves)
    curvatures = np.maximum(curvatures, FLATTEST)
    roots = vectors / np.sqrt(curvatures)[:, None]

    order = np.lexsort((values, owners))
    is_best = np.append(True, np.diff(owners[order]) > 0)
    kept = {owner: [k] for owner, k in zip(owners[order][is_best], order[is_best], strict=True)}
    for k in order[~is_best]:
        pairs = [(j, k) for j in kept[owners[k]]] + [(k, j) for j in kept[owners[k]]]
        distances = (np.linalg.solve(roots[i], centres[j] - centres[i]) for i, j in pairs)
        if values[k] < np.inf and all(np.linalg.norm(u) > APART for u in distances):
            kept[owners[k]].append(k)
    chosen = np.concatenate(list(kept.values()))
    log_masses = -(values + np.log(curvatures).sum(axis=1)) / 2
    return Proposals(subjects[owners[chosen]], centres[chosen], roots[chosen], log_masses[chosen])


def _match_moments(
    integrand: Integrand,
    proposals: Proposals,
    chosen: Integers,
    nodes: int,
    random: np.random.Generator,
) -> Integers:
    """Move the approximations to the posterior's mean and covariance. Returns those that moved far.

    The pilot draws from the approximation, from a wider one and from the prior, since a thin and
    curved posterior has most of its mass where the mode's curvature does not lead.
    """
    size = proposals.centres.shape[1]
    shifts = random.random((len(chosen), 3, size))

    def moments(batch: slice) -> tuple[Floats, Floats, Floats]:
        own, draws = chosen[batch], logistic_points(nodes, shifts[batch])
        centres, roots = proposals.centres[own, None], proposals.roots[own]
        draws[:, 1] *= WIDER
        draws[:, 2] = (draws[:, 2] - centres) @ np.linalg.inv(roots).mT
        u = draws.reshape(len(own), -1, size)
        z, log_fractions = proposals.place(own, u)
        densities = [
            logistic_log_density(u),
            logistic_log_density(u / WIDER) - size * np.log(WIDER),
            logistic_log_density(z) + np.linalg.slogdet(roots)[1][:, None],
        ]
        proposed = log_sum(np.stack(densities, axis=-1))
        posterior = log_fractions - integrand.values(proposals.subjects[own], z) / 2
        logs = np.array([posterior, -squares(u) / 2]) - proposed
        logs -= log_sum(logs)[..., None]
        mean, covariance = _weighted_moments(u, np.exp(logs[0]))
        # The same draws' error for a standard normal is subtracted, as a control variate.
        mean_error, normal_covariance = _weighted_moments(u, np.exp(logs[1]))
        misfit = (np.exp(logs[0]) * np.nan_to_num(logs[0] - logs[1])).sum(axis=1)
        return mean - mean_error, covariance - normal_covariance + np.eye(size), misfit

    means, covariances, misfits = map(
        np.concatenate, zip(*integrand.map(moments, len(chosen), 3 * nodes), strict=True)
    )
    is_known = np.isfinite(means.sum(axis=1) + covariances.sum(axis=(1, 2)))
    means[~is_known], covariances[~is_known] = 0.0, np.eye(size)
    variances, vectors = np.linalg.eigh(covariances)
    variances = np.maximum(variances, 0.25)  # a few heavy weights must not make it collapse
    divergences = (squares(means) + (variances - 1 - np.log(variances)).sum(axis=1)) / 2
    # No move can gain more than the posterior's whole divergence from the approximation. One that
    # claims to is noise, as the many moments of many etas are after so few draws.
    moves = ~(misfits < np.minimum(divergences, SETTLED * size))
    moved = chosen[moves]
    roots, scaled = proposals.roots[moved], vectors * np.sqrt(variances)[:, None]
    proposals.centres[moved] += (roots @ means[moves, :, None])[..., 0]
    axes, lengths, _ = np.linalg.svd(roots @ scaled[moves])
    proposals.roots[moved] = axes * lengths[:, None]
    return moved[divergences[moves] > SETTLED * size]


def _weighted_moments(u: Floats, weights: Floats) -> tuple[Floats, Floats]:
    weighted = weights[..., None] * u
    mean = weighted.sum(axis=1)
    return mean, weighted.mT @ u - mean[:, :, None] * mean[:, None]
