"""Posteriors that are thin, curved ridges, as sparse data with large variances give.

No one normal density follows such a ridge, so it is covered by a chain of them, fitted to weighted
draws by the EM algorithm (population Monte Carlo: Cappé and others, 2008).
"""

import numpy as np

from pkdsl.engines.contract import Floats, Integers
from pkdsl.likelihood.integration.integrand import Integrand
from pkdsl.likelihood.integration.proposals import Proposals
from pkdsl.likelihood.integration.rules import log_sum, shifted_lattice, squares

EFFICIENT = 0.5
"""A normal approximation will do if its weighted draws are worth this fraction of the ideal."""

MOST_ETAS = 6
"""With more, so few draws cannot fit a chain."""

LINKS = 6
DRAWS = 512
"""Resampled for each subject, to fit its chain to."""

EM_ITERATIONS = 12

FALLBACK = 0.003
"""The weight of the prior, and of the first approximations, beside a chain: they cover whatever it
misses. A subject needs a chain if the prior finds twice as much that its approximations miss."""

INFLATION = 1.5
"""Of a link's variances. One that is too wide costs little, and one that is too narrow much."""


def along_ridges(
    integrand: Integrand, proposals: Proposals, random: np.random.Generator
) -> Proposals:
    """With a chain added for each subject whose approximations are inefficient."""
    if not 1 < proposals.centres.shape[1] <= MOST_ETAS:
        return proposals
    z, logs = _pilot(integrand, proposals, np.arange(len(proposals.subjects)), 64, random)
    proposals = proposals._replace(log_masses=np.maximum(log_sum(logs), -1e300))
    # The draws' effective number, over what it would be for a normal posterior.
    points, log_weights = shifted_lattice(64, np.full(z.shape[2], 1 / np.pi))
    efficiencies = _effective_number(logs) / _effective_number(log_weights - squares(points) / 2)
    is_poor = (efficiencies < EFFICIENT) & (proposals.fractions(proposals.log_masses) > 0.1)
    # With fewer observations than etas, the data leave a whole surface of etas open.
    is_sparse = integrand.row_counts[proposals.subjects] < proposals.centres.shape[1]
    guarded = np.unique(proposals.subjects[is_poor | is_sparse])
    if not len(guarded):
        return proposals
    chained = proposals.joined(_priors(proposals, guarded))
    priors = np.searchsorted(chained.subjects, guarded, side="right") - 1
    missed = (
        log_sum(_pilot(integrand, chained, priors, 1024, random)[1]) - chained.log_masses[priors]
    )
    subjects = np.union1d(proposals.subjects[is_poor], guarded[missed > np.log(2)])
    is_chained = np.isin(proposals.subjects, subjects)
    fallbacks = proposals._replace(log_masses=proposals.log_masses + np.log(FALLBACK) * is_chained)
    fallbacks = fallbacks.joined(_priors(proposals, guarded))
    for nodes in (2048, 256) if len(subjects) else ():
        chosen = np.flatnonzero(np.isin(chained.subjects, subjects))
        z, logs = _pilot(integrand, chained, chosen, nodes, random)
        own = [chained.subjects[chosen] == subject for subject in subjects]
        weights, centres, roots = _fit_chains(np.array([_resampled(z[k], logs[k]) for k in own]))
        links = Proposals(
            subjects.repeat(LINKS),
            centres.reshape(-1, centres.shape[2]),
            roots.reshape(-1, *roots.shape[2:]),
            (proposals.totals(proposals.log_masses)[subjects, None] + np.log(weights)).ravel(),
        )
        chained = fallbacks.joined(links)
    return chained


def _effective_number(log_weights: Floats) -> Floats:
    return np.exp(2 * log_sum(log_weights) - log_sum(2 * log_weights))


def _priors(proposals: Proposals, subjects: Integers) -> Proposals:
    size, masses = proposals.centres.shape[1], proposals.totals(proposals.log_masses)[subjects]
    roots = np.tile(np.eye(size), (len(subjects), 1, 1))
    return Proposals(subjects, np.zeros((len(subjects), size)), roots, masses + np.log(FALLBACK))


def _pilot(
    integrand: Integrand,
    proposals: Proposals,
    chosen: Integers,
    nodes: int,
    random: np.random.Generator,
) -> tuple[Floats, Floats]:
    """By integral, draws of z, and the logarithm of what each adds to the integral."""
    shifts = random.random((len(chosen), proposals.centres.shape[1]))

    def work(batch: slice) -> tuple[Floats, Floats]:
        points, log_weights = shifted_lattice(nodes, shifts[batch])
        z, added = proposals.place(chosen[batch], points)
        return z, log_weights + added - integrand.values(proposals.subjects[chosen[batch]], z) / 2

    parts = integrand.map(work, len(chosen), nodes)
    return np.concatenate([z for z, _ in parts]), np.concatenate([logs for _, logs in parts])


def _resampled(z: Floats, logs: Floats) -> Floats:
    """Systematically: each draw comes as often as its weight says, to within one."""
    cumulative = np.cumsum(np.exp(logs - logs.max()))
    places = np.searchsorted(cumulative, (np.arange(DRAWS) + 0.5) / DRAWS * cumulative[-1])
    return z.reshape(-1, z.shape[2])[places.clip(max=len(cumulative) - 1)]


def _fit_chains(draws: Floats) -> tuple[Floats, Floats, Floats]:
    """By subject and link: the weights, centres and roots. The links start side by side along the
    draws' longest axis, and each is pulled a little towards the covariance of all the draws."""
    mean, size = draws.mean(axis=1, keepdims=True), draws.shape[2]
    centred = draws - mean
    whole = centred.mT @ centred / DRAWS + 1e-8 * np.eye(size)
    along = (centred @ np.linalg.eigh(whole)[1][:, :, -1:])[..., 0]
    ranks = along.argsort(axis=1).argsort(axis=1) * LINKS // DRAWS
    memberships = (ranks[:, None] == np.arange(LINKS)[:, None]).astype(float)
    products = (centred[..., None] * centred[:, :, None]).reshape(len(draws), DRAWS, -1)
    for _ in range(EM_ITERATIONS):
        counts = memberships.sum(axis=2, keepdims=True) + 1e-6
        centres = memberships @ centred / counts
        sums = (memberships @ products).reshape(*centres.shape, size)
        sums -= counts[..., None] * centres[..., None] * centres[:, :, None]
        variances, axes = np.linalg.eigh(
            (sums + 0.25 * whole[:, None]) / (counts[..., None] + 0.25)
        )
        u = (centred[:, None] - centres[:, :, None]) @ (axes / np.sqrt(variances)[:, :, None])
        logs = np.log(counts) - (np.log(variances).sum(axis=2, keepdims=True) + squares(u)) / 2
        memberships = np.exp(logs - logs.max(axis=1, keepdims=True))
        memberships /= memberships.sum(axis=1, keepdims=True)
    roots = axes * np.sqrt(INFLATION * variances)[:, :, None]
    return counts[..., 0] / DRAWS, centres + mean, roots
