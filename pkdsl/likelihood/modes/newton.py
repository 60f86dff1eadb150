"""One round of each subject's search for its conditional mode, compiled.

With `eta = L z`, a subject's joint objective is `h = data(eta) + z'z`, where `data` is -2 log
likelihood of its rows. Everything is written in `z`, so it stays exact when omega is singular.
`expected` and `observed` are Cholesky factors of half the Hessian of `h`.
"""

import math
from pathlib import Path

import numpy as np

from pkdsl.compiled import entry_point, inlined, routine
from pkdsl.engines.contract import Floats, Integers
from pkdsl.engines.native.runtime.memory import vectors
from pkdsl.likelihood.families import normal
from pkdsl.likelihood.families.normal import Rows
from pkdsl.likelihood.modes import matrices, sums
from pkdsl.likelihood.modes.matrices import (
    add_scaled,
    bandwidth,
    cholesky,
    copy,
    covariance_root,
    distance,
    dot,
    fill,
    inner_products,
    length,
    product,
    solve,
    transposed_product,
    whiten,
    whitened,
)
from pkdsl.likelihood.modes.sums import add_determinant, add_rows

SOURCES = Path(__file__), *(Path(str(m.__file__)) for m in (matrices, sums, normal, vectors))

LONGEST_STEP = 3.0
"""Of the search for a mode, in standard deviations of the etas."""

MOST_ROUNDS = 120

SAME_BASIN = 0.35
"""A search is given up when a step would leave this fraction of its distance to a known mode."""

JUMP = 0.01
"""On a kink, as where a lag meets a sample time, the determinant has two values. The side of the
lower one is preferred by this much, so that the choice is not left to rounding."""

BEST, RADIUS, ROUNDS, DETERMINANT = range(4)
"""The columns of a search's state."""


GOES_ON, FOUND, GIVEN_UP = range(3)
"""How a round ends."""

Searches = tuple[Integers, Floats, Floats, Floats, Floats, Floats, Floats]
"""By task: its first row, its state, the best z with the gradient and half the Hessian there, the
data's gradient at the last rejected trial, and a known mode if others are sought."""

Scratch = tuple[Floats, Floats]


def scratch_for(etas: int) -> Scratch:
    """Four matrices and three vectors."""
    return np.empty((4, etas, etas)), np.empty((3, etas))


@entry_point(*SOURCES)
def take_round(
    solution: tuple[Floats, Integers, Integers],
    tasks: Integers,
    searches: Searches,
    modes: tuple[Floats, ...],
    rows: Rows,
    factor: Floats,
    tolerance: float,
    noise: float,
    scratch: Scratch,
) -> int:
    """Use the solution at each task's `z`: finish, give up, or put the next trial in `z` and `eta`.

    A search ends when Newton's step would gain less than `tolerance`. A trial is accepted unless
    it is worse by more than `noise` a row. Moves the tasks that go on to the front, and returns
    their count.
    """
    jets, starts, status = solution
    _, _, _, gradients, mixed_hessians, informations, determinant_gradients, design = modes
    band, left = bandwidth(factor), 0
    covariance, spare = scratch[0][3], scratch[1][1]
    for k in range(len(tasks)):
        t, own_jets, data = tasks[k], jets[starts[k] : starts[k + 1]], math.nan
        first = searches[0][t]
        own_rows = rows[first : first + len(own_jets)]
        if status[k] == 0:
            data = add_rows(own_jets, own_rows, gradients[t], mixed_hessians[t], informations[t])
        margin = noise * len(own_rows)
        end = advance(t, data, searches, modes, factor, band, tolerance, margin, scratch)
        if end == FOUND:
            gradient = determinant_gradients[t]
            add_determinant(own_jets, own_rows, covariance, gradient, design[first:], spare)
        elif end == GOES_ON:
            tasks[left] = t
            left += 1
    return left


@inlined
def advance(
    t: int,
    data: float,
    searches: Searches,
    modes: tuple[Floats, ...],
    factor: Floats,
    band: int,
    tolerance: float,
    margin: float,
    scratch: Scratch,
) -> int:
    """One task's round, given the data's term and, in `modes`, its derivatives. Once the mode is
    found, the last matrix of the scratch holds the conditional covariance of the etas."""
    _, state, bests, slopes, hessians, rejected, known = searches
    values, zs, etas, gradients, mixed_hessians, informations, _, _ = modes
    own, z, best, slope, hessian = state[t], zs[t], bests[t], slopes[t], hessians[t]
    expected, observed, step, spare = scratch[0][0], scratch[0][1], scratch[1][0], scratch[1][1]
    value, determinant = math.nan, 0.0
    if data == data and whitened(expected, factor, band, informations[t], 1.0, spare):
        value = data + dot(z, z)
        for a in range(len(z)):
            determinant += 2 * math.log(expected[a, a])
        transposed_product(step, factor, band, gradients[t])
        add_scaled(step, 2.0, z)
    own[ROUNDS] += 1
    moved, jump = distance(z, best), determinant - own[DETERMINANT]
    exhausted = own[ROUNDS] >= MOST_ROUNDS or own[RADIUS] < 1e-8
    bias = math.copysign(JUMP, jump) if abs(jump) > JUMP + 30 * moved else 0.0

    if math.isfinite(value) and value + bias <= own[BEST] + margin:
        own[BEST], own[DETERMINANT] = value, determinant
        own[RADIUS] = min(max(own[RADIUS], 2 * moved), LONGEST_STEP)
        copy(best, z)
        copy(slope, step)
        whiten(hessian, factor, band, mixed_hessians[t], 0.5, spare)
        decrease = _newton_step(step, slope, hessian, observed)
        if decrease == math.inf:
            whiten(hessian, factor, band, informations[t], 1.0, spare)
            decrease = _newton_step(step, slope, hessian, observed)
        if decrease <= tolerance or exhausted:
            values[t] = value
            if decrease > 10 * tolerance:
                _mix_across_kink(gradients[t], rejected[t], slope, factor, band, spare)
            covariance_root(observed, factor, expected)
            inner_products(scratch[0][3], observed, observed)
            return FOUND
    elif own[BEST] == math.inf:
        if own[ROUNDS] > 1 or moved == 0 or len(known) > 0:
            return GIVEN_UP
        fill(best, 0.0)  # a warm start that cannot be solved: start again from zero
        fill(step, 0.0)
    else:
        own[RADIUS] = 0.0 if exhausted else moved * (0.5 if math.isfinite(value) else 0.2)
        if math.isfinite(value):
            _add_curvature(hessian, z, best, step, slope, spare)
            copy(rejected[t], gradients[t])
        if _newton_step(step, slope, hessian, observed) <= tolerance:
            own[RADIUS] = 0.0

    product(spare, factor, band, step)
    fraction = min(1.0, own[RADIUS] / (length(step) + 1e-300), _longest_fraction(spare, etas[t]))
    copy(z, best)
    add_scaled(z, fraction, step)
    if own[ROUNDS] > MOST_ROUNDS + 1 or (len(known) and _heads_for(z, best, known[t])):
        return GIVEN_UP
    product(etas[t], factor, band, z)
    return GOES_ON


@routine
def _longest_fraction(step: Floats, eta: Floats) -> float:
    """An eta may move by `LONGEST_STEP`, or double: a huge omega must not lead to wild trials."""
    return max(LONGEST_STEP, length(eta)) / (length(step) + 1e-300)


@routine
def _heads_for(trial: Floats, best: Floats, known: Floats) -> bool:
    return distance(trial, known) < max(0.1, SAME_BASIN * distance(best, known))


@routine
def _mix_across_kink(
    gradient: Floats, other: Floats, slope: Floats, factor: Floats, band: int, spare: Floats
) -> None:
    """On a kink, mix the gradients of its two sides so that the mode's vanishes. The gradient by
    the directions is then that of the minimum as it moves along the kink."""
    for a in range(len(slope)):
        spare[a] = other[a] - gradient[a]
    transposed_product(spare, factor, band, spare)
    fraction = -dot(slope, spare) / dot(spare, spare)
    for b in range(len(gradient) if 0 < fraction < 1 else 0):
        gradient[b] += fraction * (other[b] - gradient[b])


@routine
def _newton_step(step: Floats, slope: Floats, hessian: Floats, factor: Floats) -> float:
    """From half the Hessian of `h`. Returns the predicted decrease, which has no end where that is
    not positive definite; the step is then down the slope."""
    for i in range(len(slope)):
        step[i] = -0.5 * slope[i]
        copy(factor[i], hessian[i])
    if not cholesky(factor):
        return math.inf
    solve(factor, step)
    return -0.5 * dot(slope, step)


@routine
def _add_curvature(
    hessian: Floats, z: Floats, best: Floats, gradient: Floats, slope: Floats, extra: Floats
) -> None:
    """Add the curvature that a rejected trial has shown. At a kink, steps then follow along it."""
    n, along = len(z), 0.0
    for i in range(n):
        extra[i] = gradient[i] - slope[i]
        for j in range(n):
            extra[i] -= 2 * hessian[i, j] * (z[j] - best[j])
        along += extra[i] * (z[i] - best[i])
    if along > 1e-3 * length(extra) * distance(z, best):
        for i in range(n):
            for j in range(n):
                hessian[i, j] += extra[i] * extra[j] / (2 * along)
