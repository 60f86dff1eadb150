"""Nodes and weights for integrands that are close to a standard normal density.

A rule gives `sum(exp(log_weights) * f(points))` for the integral of f divided by `(2 pi)^(d/2)`.
Both kinds are exact for `f(u) = exp(-u'u/2)`.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from pkdsl.engines.contract import Floats, Integers

LOGISTIC_SCALE = 0.6
"""Of the logistic distribution that is nearest the standard normal. Its tails are exponential."""

MANY_ETAS = 6
"""With so many, a lattice does little better than random draws."""

MIRRORED_NODES = 128
"""From this size on, it then gains more from its own mirror image, which cancels a posterior's
skew, than from further points."""


class Rule(NamedTuple):
    points: Floats
    """By integral, replicate, node and eta. The first axis may have length 1, for all integrals."""
    log_weights: Floats
    """Of each replicate as a whole rule."""


@cache
def gauss_hermite(nodes: int, size: int) -> Rule:
    """The product rule with so many nodes for each of `size` etas."""
    points, weights = np.polynomial.hermite_e.hermegauss(nodes)
    grid = np.indices((nodes,) * size).reshape(size, -1).T
    logs = np.log(weights / weights.sum()) + points**2 / 2
    return Rule(points[grid][None, None], logs[grid].sum(axis=1)[None, None])


def shifted_lattice(nodes: int, shifts: Floats) -> Rule:
    """Randomised quasi-Monte Carlo: a lattice in the unit cube, shifted modulo 1, and carried to
    logistic draws. `shifts` are uniform, by integral, replicate and eta.

    Replicates are independent, so their scatter measures the error (Cranley and Patterson, 1976).
    """
    is_mirrored = shifts.shape[-1] >= MANY_ETAS and nodes >= MIRRORED_NODES
    nodes //= 1 + is_mirrored
    # Wider draws make the integrand smoother in the cube, which pays once the nodes can resolve it.
    width = np.clip(5 / 6 + 0.4 * np.log2(nodes) / shifts.shape[-1], 1.0, 1.8)
    points = logistic_points(nodes, shifts)
    points = np.concatenate([points, -points], axis=-2) if is_mirrored else points
    log_weights, points = -logistic_log_density(points), width * points
    return Rule(points, log_weights - log_sum(log_weights - squares(points) / 2)[..., None])


def logistic_points(nodes: int, shifts: Floats) -> Floats:
    lattice = np.arange(nodes)[:, None] * _generator(nodes, shifts.shape[-1]) % nodes / nodes
    uniform = lattice + shifts[..., None, :]
    uniform = np.clip(uniform - (uniform >= 1), 1e-12, 1 - 1e-12)
    return LOGISTIC_SCALE * np.log(uniform / (1 - uniform))


def logistic_log_density(points: Floats) -> Floats:
    """Over the last axis, times `(2 pi)^(d/2)`."""
    constant = points.shape[-1] * np.log(np.sqrt(2 * np.pi) / (4 * LOGISTIC_SCALE))
    halves = np.minimum(abs(points) / (2 * LOGISTIC_SCALE), 300.0)
    return constant - 2 * np.log(np.cosh(halves)) @ np.ones(points.shape[-1])


@cache
def _generator(nodes: int, size: int) -> Integers:
    """Korobov's (1, a, a^2, ...), with the `a` whose lattice has the least worst-case error for
    smooth periodic integrands. Heavy tails make ours periodic: they vanish on the cube's faces."""
    odd = np.arange(1, nodes // 2 + 1, 2)
    candidates = np.random.default_rng(0).permutation(odd)[:48].tolist()
    vectors = np.array([[pow(a, k, nodes) for k in range(size)] for a in candidates])
    fractions = np.arange(nodes) / nodes
    kernel = 1 + 6 * (fractions**2 - fractions + 1 / 6)
    errors = [kernel[np.arange(nodes)[:, None] * v % nodes].prod(axis=1).sum() for v in vectors]
    return vectors[np.argmin(errors)]


def squares(points: Floats) -> Floats:
    return np.einsum("...a,...a->...", points, points)


def log_sum(logs: Floats) -> Floats:
    """`log(sum(exp(logs)))` over the last axis."""
    largest = np.maximum(logs.max(axis=-1), -1e300)
    return largest + np.log(np.exp(logs - largest[..., None]).sum(axis=-1))
