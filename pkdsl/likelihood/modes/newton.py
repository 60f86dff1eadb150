"""One round of each subject's search for its mode, compiled.

With `eta = L z`, a subject's joint objective is `h = data(eta) + z'z`. Everything is written in
`z`, so it stays exact when omega is singular. Lanes are as in an engine's jets, less the value's:
the etas, then the directions. See the manual's page on methods for the formulas.
"""

import math
from pathlib import Path

from pkdsl.compiled import entry_point, routine
from pkdsl.engines.events import Table
from pkdsl.likelihood.families import normal
from pkdsl.likelihood.families.normal import CENSORED, MEASURED, row_term
from pkdsl.likelihood.modes import matrices
from pkdsl.likelihood.modes.matrices import (
    cholesky,
    distance,
    length,
    product,
    solve,
    transposed_product,
    whitened,
)

SOURCES = Path(__file__), Path(matrices.__file__), Path(normal.__file__)

LONGEST_STEP = 3.0
"""Of the search for a mode, in standard deviations of the etas."""

MOST_ROUNDS = 120

SAME_BASIN = 0.35
"""A search is given up when a step would leave this share of its distance to a known mode."""

JUMP = 0.01
"""On a kink, as where a lag meets a sample, the determinant has two values. The side of the lower
one is preferred by this much, so that the choice is not left to rounding."""

BEST, RADIUS, ROUNDS, DETERMINANT = range(4)
"""The columns of a search's state."""


@routine
def _weights(row: Table, variance: float, bend: float) -> tuple[float, float]:
    """A row's information about its mean and its variance. A likelihood's score stands in."""
    if row.kind == MEASURED:
        return 1 / variance, 0.5 / (variance * variance)
    return (max(bend / 2, 0.0) if row.kind == CENSORED else 1.0), 0.0


@routine
def _add_rows(jets: Table, rows: Table, gradient: Table, cross: Table, information: Table) -> float:
    """The data's term, with its gradient and second derivatives."""
    n, lanes, total, second = len(information), len(gradient), 0.0, jets.shape[2] > 1
    for b in range(lanes):
        gradient[b] = 0.0
    for a in range(n):
        for b in range(lanes):
            cross[a, b] = 0.0
        for b in range(n):
            information[a, b] = 0.0
    for j in range(len(rows)):
        f, r = jets[j, 0], jets[j, 1]
        value, by_f, by_r, ff, fr, rr = row_term(rows[j], f[0, 0], r[0, 0])
        of_f, of_r = _weights(rows[j], r[0, 0], ff)
        total += value
        for b in range(lanes):
            gradient[b] += by_f * f[0, 1 + b] + by_r * r[0, 1 + b]
        for a in range(n):
            f_a, r_a = f[0, 1 + a], r[0, 1 + a]
            with_f, with_r = ff * f_a + fr * r_a, fr * f_a + rr * r_a
            own, row = (1.0, 1 + a) if second else (0.0, 0)
            for b in range(lanes):
                bent = own * (by_f * f[row, 1 + b] + by_r * r[row, 1 + b])
                cross[a, b] += with_f * f[0, 1 + b] + with_r * r[0, 1 + b] + bent
            for b in range(n):
                information[a, b] += of_f * f_a * f[0, 1 + b] + of_r * r_a * r[0, 1 + b]
    return total


@routine
def _finish(
    jets: Table, rows: Table, factor: Table, inner: Table, pull: Table, design: Table, spare: Table
) -> None:
    """`pull`: the slope of `log det(I + L' information L)` along each lane, where `inner` is that
    matrix's factor. `design`: the rows whose squares are the information about all lanes."""
    n, lanes = len(factor), len(pull)
    for b in range(lanes):
        pull[b] = 0.0
    for j in range(len(rows)):
        variance = jets[j, 1, 0, 0]
        weights = _weights(rows[j], variance, row_term(rows[j], jets[j, 0, 0, 0], variance)[3])
        for part in range(2):
            jet, weight = jets[j, part], weights[part]
            for b in range(design.shape[2]):
                design[j, part, b] = math.sqrt(weight) * jet[0, 1 + b]
            if jets.shape[2] == 1 or weight == 0:
                continue
            for a in range(n):
                spare[a] = jet[0, 1 + a]
            transposed_product(spare, factor, spare)
            solve(inner, spare)
            product(spare, factor, spare)
            square = 0.0
            for a in range(n):
                square += spare[a] * jet[0, 1 + a]
                for b in range(lanes):
                    pull[b] += 2 * weight * spare[a] * jet[1 + a, 1 + b]
            for b in range(lanes if rows[j].kind == MEASURED else 0):
                pull[b] -= (1 + part) * weight * square / variance * jets[j, 1, 0, 1 + b]


@entry_point(*SOURCES)
def take_round(
    solution: tuple[Table, ...],
    tasks: Table,
    search: tuple[Table, ...],
    terms: tuple[Table, ...],
    rows: Table,
    factor: Table,
    tolerance: float,
    noise: float,
    scratch: Table,
) -> int:
    """Use the solution at each task's `z`: finish, give up, or put the next trial in `z` and `eta`.

    A search ends when Newton's step promises less than `tolerance`. A trial is better unless it is
    worse by more than `noise` a row. Moves the tasks that go on to the front; returns their count.
    """
    jets, starts, status = solution
    firsts, state, best, slopes, hessians, rejected, known = search
    values, z, eta, gradients, crosses, informations, pulls, design = terms
    n, left = len(factor), 0
    inner, newton = scratch[0, :n, :n], scratch[1, :n, :n]
    step, spare = scratch[2, 0, :n], scratch[2, 1, :n]
    for k in range(len(tasks)):
        t = tasks[k]
        mine, first = jets[starts[k] : starts[k + 1]], firsts[t]
        observed, own = rows[first : first + len(mine)], state[t]
        value, determinant = math.nan, 0.0
        if status[k] == 0:
            value = _add_rows(mine, observed, gradients[t], crosses[t], informations[t])
            transposed_product(step, factor, gradients[t])
            if not whitened(inner, factor, informations[t], 1.0, spare):
                value = math.nan
            for a in range(n):
                value, determinant = value + z[t, a] ** 2, determinant + 2 * math.log(inner[a, a])
                step[a] += 2 * z[t, a]
        own[ROUNDS] += 1
        moved, jump = distance(z[t], best[t]), determinant - own[DETERMINANT]
        exhausted = own[ROUNDS] >= MOST_ROUNDS or own[RADIUS] < 1e-8
        handicap = math.copysign(JUMP, jump) if abs(jump) > JUMP + 30 * moved else 0.0

        if math.isfinite(value) and value + handicap <= own[BEST] + noise * len(mine):
            own[BEST], own[DETERMINANT] = value, determinant
            own[RADIUS] = min(max(own[RADIUS], 2 * moved), LONGEST_STEP)
            curved = whitened(newton, factor, crosses[t], 0.5, spare)
            _keep(best[t], slopes[t], hessians[t], z[t], step, newton if curved else inner)
            promise = _newton_step(step, slopes[t], hessians[t], newton)
            if promise <= tolerance or exhausted:
                values[t] = value
                if promise > 10 * tolerance:
                    _balance(gradients[t], rejected[t], slopes[t], factor, spare)
                _finish(mine, observed, factor, inner, pulls[t], design[first:], spare)
                continue
        elif own[BEST] == math.inf:
            if own[ROUNDS] > 1 or moved == 0 or len(known) > 0:
                continue
            for a in range(n):  # a warm start that cannot be solved: start again from zero
                best[t, a] = step[a] = 0.0
        else:
            own[RADIUS] = 0.0 if exhausted else moved * (0.5 if math.isfinite(value) else 0.2)
            if math.isfinite(value):
                _stiffen(hessians[t], z[t], best[t], step, slopes[t], spare)
                for b in range(rejected.shape[1]):
                    rejected[t, b] = gradients[t, b]
            if _newton_step(step, slopes[t], hessians[t], newton) <= tolerance:
                own[RADIUS] = 0.0

        product(spare, factor, step)
        share = min(1.0, own[RADIUS] / (length(step) + 1e-300), _share_in_reach(spare, eta[t]))
        for a in range(n):
            z[t, a] = best[t, a] + share * step[a]
        if own[ROUNDS] <= MOST_ROUNDS + 1 and not (len(known) and _nears(z[t], best[t], known[t])):
            product(eta[t], factor, z[t])
            tasks[left] = t
            left += 1
    return left


@routine
def _share_in_reach(step: Table, eta: Table) -> float:
    """An eta may move by `LONGEST_STEP`, or double: a huge omega must not lead to wild trials."""
    return max(LONGEST_STEP, length(eta)) / (length(step) + 1e-300)


@routine
def _nears(trial: Table, best: Table, known: Table) -> bool:
    return distance(trial, known) < max(0.1, SAME_BASIN * distance(best, known))


@routine
def _balance(gradient: Table, other: Table, slope: Table, factor: Table, spare: Table) -> None:
    """On a kink, mix the gradients of its two sides so that the mode's vanishes. The others are
    then the slopes of the minimum along the ridge."""
    for a in range(len(slope)):
        spare[a] = other[a] - gradient[a]
    transposed_product(spare, factor, spare)
    share = 0.0
    for a in range(len(slope)):
        share -= slope[a] * spare[a] / length(spare) ** 2
    for b in range(len(gradient) if 0 < share < 1 else 0):
        gradient[b] += share * (other[b] - gradient[b])


@routine
def _keep(
    best: Table, slope: Table, hessian: Table, z: Table, gradient: Table, half: Table
) -> None:
    """Make this the best point. `half` is the factor of half its Hessian."""
    for i in range(len(best)):
        best[i], slope[i] = z[i], gradient[i]
        for j in range(i + 1):
            total = 0.0
            for k in range(j + 1):
                total += half[i, k] * half[j, k]
            hessian[i, j] = hessian[j, i] = 2 * total


@routine
def _newton_step(step: Table, slope: Table, hessian: Table, factor: Table) -> float:
    """Returns the decrease that the step promises."""
    n, promise = len(slope), 0.0
    for i in range(n):
        step[i] = -slope[i]
        for j in range(i + 1):
            factor[i, j] = hessian[i, j]
    if cholesky(factor):
        solve(factor, step)
    for i in range(n):
        promise -= 0.5 * slope[i] * step[i]
    return promise


@routine
def _stiffen(
    hessian: Table, z: Table, best: Table, gradient: Table, slope: Table, extra: Table
) -> None:
    """Add the curvature that a rejected trial has shown. At a kink, steps then follow the ridge."""
    n, along = len(z), 0.0
    for i in range(n):
        extra[i] = gradient[i] - slope[i]
        for j in range(n):
            extra[i] -= hessian[i, j] * (z[j] - best[j])
        along += extra[i] * (z[i] - best[i])
    if along > 1e-3 * length(extra) * distance(z, best):
        for i in range(n):
            for j in range(n):
                hessian[i, j] += extra[i] * extra[j] / along
