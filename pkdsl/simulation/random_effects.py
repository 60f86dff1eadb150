"""Draws of etas and residual errors: standard normal rows, and then their covariance."""

from typing import NamedTuple

import numpy as np
from sympy import prime

from pkdsl.engines.contract import Floats, Integers
from pkdsl.model.ir import Model
from pkdsl.model.parameters import cholesky, covariance_matrix


class Streams(NamedTuple):
    """Independent generators, so that more draws of one kind do not change those of another."""

    parameters: np.random.Generator
    etas: np.random.Generator
    errors: np.random.Generator
    outcomes: np.random.Generator
    classes: np.random.Generator


def streams(seed: int | None) -> Streams:
    return Streams(*np.random.default_rng(seed).spawn(len(Streams._fields)))


def error_factor(model: Model) -> Floats:
    """The lower Cholesky factor of the residual errors' covariance."""
    factor, first = np.zeros((len(model.errors),) * 2), 0
    for block in model.sigmas:
        place = slice(first, first + len(block.names))
        factor[place, place] = cholesky(covariance_matrix(block))
        first = place.stop
    return factor


def correlated(normals: Floats, factor: Floats) -> Floats:
    """`normals @ factor.T`, for the lower Cholesky factor of a covariance.

    It is summed term by term, because the last bit of a matrix product depends on the number of
    rows, and a draw must not depend on the size of its batch.
    """
    draws = np.empty(normals.shape)
    for i, row in enumerate(factor):  # by columns, since NumPy is slow along short rows
        np.multiply(normals[:, i], row[i], out=draws[:, i])
        for j in np.flatnonzero(row[:i]):
            draws[:, i] += row[j] * normals[:, j]
    return draws


def draw_normal(stream: np.random.Generator, count: int, factor: Floats) -> Floats:
    """`count` independent rows with the covariance `factor @ factor.T`."""
    return correlated(stream.standard_normal((count, len(factor))), factor)


def draw_classes(stream: np.random.Generator | None, shares: Floats) -> Integers:
    """A class for each row of shares. Without a stream, the one with the largest."""
    if stream is None:
        return shares.argmax(axis=1)
    bounds = np.cumsum(shares, axis=1)
    return np.sum(stream.random((len(shares), 1)) * bounds[:, -1:] >= bounds, axis=1)


def quasi_random_normals(count: int, shifts: Floats) -> Floats:
    """Standard normal rows that fill space more evenly than random ones: Richtmyer's sequence.

    It has a column for each of `shifts`, which lie between 0 and 1. Rows come in antithetic pairs.
    """
    from scipy.special import ndtri

    steps = np.sqrt([float(prime(axis + 1)) for axis in range(len(shifts))])
    half = ndtri(((np.arange(1, count // 2 + 2)[:, None] * steps + shifts) % 1).clip(min=1e-12))
    return np.stack([half, -half], axis=1).reshape(2 * len(half), len(shifts))[:count]
