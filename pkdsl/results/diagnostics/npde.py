"""Normalised prediction distribution errors (Brendel and others, 2006).

A subject's observations and their replicates are decorrelated alike, and the NPDE is the normal
score of the observation's rank among its replicates. The observation is one of the sample whose
covariance is taken: under the model it is then exchangeable with them, and its rank is uniform.
"""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from scipy.special import ndtri

from pkdsl.engines.contract import Floats, Integers
from pkdsl.results.diagnostics.measurements import Measurements, measurements_of
from pkdsl.results.diagnostics.replicates import chosen_seed, replicated
from pkdsl.results.fit import Fit

REPLICATES_PER_ROW = 5
"""Rows are decorrelated together only as far as there are this many replicates for each."""
VALUES_AT_ONCE = 500_000
RIDGE = 1e-10
"""Added to the correlations' diagonal, so that rows which repeat each other can be decomposed."""


@lru_cache(maxsize=1)
def sample_npde(fit: Fit, replicates: int | None, seed: int | None) -> Floats:
    """One for each sample. A censored value is replaced by a draw from beyond its limit."""
    samples, simulated = measurements_of(fit), replicated(fit, replicates, seed)
    random = np.random.default_rng(chosen_seed(fit, seed))
    limits = {side: _limits(samples, side) for side in (1, -1) if (samples.censored == side).any()}
    result = np.empty(len(samples.rows))
    for rows in _runs(samples.subjects, len(simulated)):
        flat = rows.ravel()
        values = np.column_stack([samples.dv[flat], simulated[:, flat].T])
        for side, limit in limits.items():
            _impute(values, side, limit[flat], samples.censored[flat] == side, random)
        logged = samples.logged[flat]
        values[logged] = np.log(np.maximum(values[logged], np.finfo(float).tiny))
        result[rows] = _normal_scores(_decorrelated(values.reshape(*rows.shape, -1)))
    return result


def _runs(subjects: Integers, replicates: int) -> Iterator[Integers]:
    """Batches of equally long runs, each of one subject's consecutive samples."""
    within = np.arange(len(subjects)) - np.searchsorted(subjects, subjects)
    starts = np.flatnonzero(within % (replicates // REPLICATES_PER_ROW) == 0)
    sizes = np.diff(starts, append=len(subjects))
    for size in np.unique(sizes):
        rows = starts[sizes == size, None] + np.arange(size)
        batches = min(len(rows), 1 + rows.size * replicates // VALUES_AT_ONCE)
        yield from np.array_split(rows, batches)


def _limits(samples: Measurements, side: int) -> Floats:
    """For each sample, the nearest of its endpoint's limits that its value is not beyond."""
    limits = np.empty(len(samples.rows))
    for _, members in samples.endpoints:
        values = side * samples.dv[members]
        known = np.unique([-np.inf, *values[samples.censored[members] == side]])
        limits[members] = side * known[np.searchsorted(known, values, side="right") - 1]
    return limits


def _impute(
    values: Floats, side: int, limits: Floats, censored: np.ndarray, random: np.random.Generator
) -> None:
    """Shuffle each row's values beyond its limit, the observed one too (Nguyen and others, 2012).

    Each is then a draw from the model's distribution beyond the limit, and says no more than that.
    """
    beyond = side * values < side * limits[:, None]
    beyond[:, 0] = censored
    for k in np.flatnonzero(beyond[:, 1:].any(axis=1)):
        row, hidden = values[k], beyond[k]
        row[hidden] = random.choice(row[1:][hidden[1:]], hidden.sum())


def _decorrelated(values: Floats) -> Floats:
    """By the Cholesky factor of each run's correlations. The axes are run, row and replicate."""
    centred = values - values.mean(axis=2, keepdims=True)
    lengths = np.linalg.norm(centred, axis=2, keepdims=True)
    unit = centred / np.where(lengths > 0, lengths, 1)
    factors = np.linalg.cholesky(unit @ unit.mT + RIDGE * np.eye(values.shape[1]))
    return np.linalg.inv(factors) @ unit


def _normal_scores(values: Floats) -> Floats:
    """The normal score of the first value along the last axis. Ties get their middle rank."""
    first = values[..., :1]
    ranks = ((values < first).sum(axis=-1) + (values <= first).sum(axis=-1)) / 2
    return ndtri(ranks / values.shape[-1])
