"""Draws from a subject's posterior of the etas, whatever its shape.

Its modes are sought from all over the prior. A mixture of normal distributions around them
proposes the draws, and importance weights correct it. Where those weights are too uneven, the draws
are led from the mixture to the posterior in stages, with Markov moves in between (Del Moral, Doucet
and Jasra, "Sequential Monte Carlo samplers", 2006).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pkdsl.engines.contract import Floats, Integers, Solution
from pkdsl.likelihood.joint import JointDensity
from pkdsl.likelihood.marginal.objective import TIGHT
from pkdsl.likelihood.modes.search import ConditionalModes, ModeSearch
from pkdsl.simulation.random_effects import quasi_random_normals

LogDensity = Callable[[Floats], Floats]

STARTS = 32
"""How many starts the search for modes has. They are spread twice as widely as the prior."""
NEGLIGIBLE = 1e-5
"""A mode with less than this fraction of the largest one's mass gets no draws of its own."""
COMPONENTS = ((0.85, 0.62), (0.12, 0.2), (0.0, 0.12))
"""Around a mode: for each normal distribution, the fraction of the data's information in its
precision, and its mixture weight. The wider ones cover skewed tails. The prior has the rest."""
LEAST_EFFECTIVE = 0.4
"""The effective sample size that each stage keeps, as a fraction of the draws."""
MOST_STAGES, MOST_MOVES = 30, 40
MIXED_CORRELATION = 0.2
"""The correlation with their earlier values below which draws have been moved enough."""
TARGET_ACCEPTANCE = 0.3
"""The Crank-Nicolson steps adapt their length towards this rate."""
FEWEST_DRAWS = 500
"""Fewer than this could not show the posterior's shape, however few the caller wants."""


class Mode(NamedTuple):
    z: Floats
    value: float
    """-2 log of the joint density."""
    information: Floats
    """The data's Fisher information about `z`. With the identity added, it is the precision."""


def find_modes(
    density: JointDensity, subject: int, start: Floats, more: int = STARTS
) -> list[Mode]:
    """The distinct modes. The first is the one that a search from `start` reaches."""
    size, engine, factor = len(start), density.engine, density.factor
    terms = ConditionalModes.empty(1 + more, size, size)
    terms.z[:] = np.vstack([start, 2 * quasi_random_normals(more, np.full(size, 0.5))])

    def solver(subjects: Integers, etas: Floats) -> Solution:
        return engine.solve(subjects, density.parameters, etas, 1)

    subjects = np.full(len(terms.z), subject)
    ModeSearch(engine, density.rows, solver, factor).run(subjects, terms, TIGHT)
    values, modes = density(subjects, terms.z), list[Mode]()
    for k in [0, *1 + np.argsort(values[1:])]:
        if np.isfinite(values[k]) and not any(_within(mode, terms.z[k]) for mode in modes):
            information = np.nan_to_num(factor.T @ terms.informations[k] @ factor, posinf=0.0)
            eigenvalues, axes = np.linalg.eigh(information)
            modes.append(Mode(terms.z[k], values[k], axes * eigenvalues.clip(0, 1e14) @ axes.T))
    return modes


def _within(mode: Mode, z: Floats) -> bool:
    """Whether `z` is less than a standard deviation from the mode."""
    step = z - mode.z
    return bool(step @ step + step @ mode.information @ step < 1)


class _Normal(NamedTuple):
    centre: Floats
    root: Floats
    """Symmetric. Its square is the covariance."""
    inverse: Floats
    log_determinant: float
    """Of `root`."""

    @classmethod
    def of(cls, centre: Floats, variances: Floats, axes: Floats) -> "_Normal":
        sd = np.sqrt(variances)
        return cls(centre, axes * sd @ axes.T, axes / sd @ axes.T, np.log(sd).sum())

    def log_density(self, z: Floats) -> Floats:
        standard = (z - self.centre) @ self.inverse
        return -np.einsum("ka,ka->k", standard, standard) / 2 - self.log_determinant


def _around(mode: Mode, kept: float) -> _Normal:
    eigenvalues, axes = np.linalg.eigh(mode.information)
    return _Normal.of(mode.z, 1 / (1 + kept * eigenvalues.clip(min=0)), axes)


def _propose(modes: list[Mode], normals: Floats) -> tuple[Floats, LogDensity]:
    """Draws of the mixture, and its log density."""
    count, size = normals.shape
    masses = np.array([_around(mode, 1).log_determinant - mode.value / 2 for mode in modes])
    # The square root evens out the weights: Laplace's approximation is poor for a skewed mode.
    roots = np.exp((masses - masses.max()) / 2)
    roots[roots**2 < NEGLIGIBLE] = 0
    parts = [
        (_around(mode, kept), own)
        for mode, root in zip(modes, roots / roots.sum(), strict=True)
        for kept, weight in COMPONENTS
        if (own := int(count * root * weight))
    ]
    prior = _Normal.of(np.zeros(size), np.ones(size), np.eye(size))
    parts.append((prior, count - sum(own for _, own in parts)))
    pieces = np.split(normals, np.cumsum([own for _, own in parts[:-1]]))
    z = [part.centre + piece @ part.root for (part, _), piece in zip(parts, pieces, strict=True)]

    def log_density(z: Floats) -> Floats:
        logs = np.array([np.log(own) + part.log_density(z) for part, own in parts])
        highest = logs.max(axis=0)
        return highest + np.log(np.exp(logs - highest).sum(axis=0))

    return np.vstack(z), log_density


def draw_posterior(
    density: JointDensity, subject: int, modes: list[Mode], count: int, seed: int
) -> Floats:
    """`count` draws of `z`, of equal weight. The same seed gives the same draws."""
    random = np.random.default_rng(seed)
    normals = quasi_random_normals(max(count, FEWEST_DRAWS), random.random(len(modes[0].z)))
    z, proposal = _propose(modes, normals)
    subjects = np.full(len(z), subject)

    def logs_at(z: Floats) -> Floats:
        """The proposal's log density, and the log of the posterior's ratio to it."""
        proposed = proposal(z)
        return np.column_stack([proposed, -density(subjects, z) / 2 - proposed])

    logs, remaining = logs_at(z), 1.0
    if _longest_step(logs[:, 1], remaining) == remaining:
        return z[_resample(logs[:, 1], count)]
    for stages_left in reversed(range(MOST_STAGES)):
        step = _longest_step(logs[:, 1], remaining) if stages_left else remaining
        chosen, remaining = _resample(step * logs[:, 1], len(z)), remaining - step
        z, logs = z[chosen], logs[chosen]
        _move(z, logs, logs_at, 1 - remaining, random)
        if not remaining:
            break
    return z[_resample(np.zeros(len(z)), count)]


def carried_over(
    density: JointDensity, other: JointDensity, subject: int, mode: Mode, z: Floats
) -> tuple[Floats, Floats]:
    """Draws of one posterior as draws of another, with the logarithms of their weights.

    They are moved and stretched as the mode is, and the weights put right what that leaves.
    """
    subjects = np.full(len(z), subject)
    old = _around(mode, 1)
    new = _around(next(iter(find_modes(other, subject, mode.z, 0)), mode), 1)
    moved = new.centre + (z - old.centre) @ old.inverse @ new.root
    ratios = (density(subjects, z) - other(subjects, moved)) / 2
    return moved, ratios + new.log_determinant - old.log_determinant


def _has_enough_effective_draws(log_weights: Floats) -> bool:
    weights = np.exp(log_weights - log_weights.max())
    effective = weights.sum() ** 2 / (weights**2).sum()
    return bool(effective >= LEAST_EFFECTIVE * len(weights))


def _longest_step(log_ratios: Floats, remaining: float) -> float:
    """The largest power of the ratios, to within a fifth, that leaves the weights even enough."""
    possible = log_ratios[np.isfinite(log_ratios)]
    steps = remaining * 0.8 ** np.arange(100)
    return float(
        next((step for step in steps if _has_enough_effective_draws(step * possible)), steps[-1])
    )


def _resample(log_weights: Floats, count: int) -> Integers:
    """Systematically: each index comes as often as its weight says, to within one."""
    cumulative = np.cumsum(np.exp(log_weights - log_weights.max()))
    return np.searchsorted(cumulative, (np.arange(count) + 0.5) / count * cumulative[-1])


def _move(
    z: Floats, logs: Floats, logs_at: LogDensity, power: float, random: np.random.Generator
) -> None:
    """Move `z` and its `logs` in place, until the draws hardly correlate with their old values.

    Two kinds of Metropolis step take turns. Crank-Nicolson steps keep the draws' normal
    approximation invariant, so they do not shrink as the etas grow in number. Steps of one or two
    etas reach far into the tails where those are nearly independent, as occasions are; so there
    are at least two turns for each eta.
    """
    (count, size), before, step = z.shape, z - z.mean(axis=0), 1.0

    def accept(new: Floats, correction: Floats | float) -> float:
        new_logs = logs_at(new)
        accepted = np.log(random.random(count)) < (new_logs - logs) @ [1, power] + correction
        z[accepted], logs[accepted] = new[accepted], new_logs[accepted]
        return float(accepted.mean())

    for move in range(max(MOST_MOVES, 2 * size) if power == 1 else MOST_MOVES // 8):
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(z.T)))
        normal = _Normal.of(z.mean(axis=0), variances.clip(min=1e-14), axes)
        noise = random.standard_normal(z.shape) @ normal.root
        new = normal.centre + np.sqrt(1 - step**2) * (z - normal.centre) + step * noise
        acceptance = accept(new, normal.log_density(z) - normal.log_density(new))
        step = min(1.0, step * np.exp(2 * (acceptance - TARGET_ACCEPTANCE)))

        moved = random.random(z.shape) < 2 / size
        lengths = 2 * random.random((count, 1))
        accept(z + moved * lengths * (random.standard_normal(z.shape) @ normal.root), 0.0)
        correlations = (before * z).mean(axis=0) / (before.std(axis=0) * z.std(axis=0) + 1e-300)
        if correlations.max() < MIXED_CORRELATION and move + 1 >= 2 * size:
            break
