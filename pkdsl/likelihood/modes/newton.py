"""One round of each subject's search for its conditional mode, compiled.

With `eta = L z`, a subject's joint objective is `h = data(eta) + z'z`, where `data` is -2 log
likelihood of its rows. Everything is written in `z`, so it stays exact when omega is singular.
The *variables* of a derivative are the etas and then the directions: the parameters that the
predictions depend on. `expected` and `observed` are Cholesky factors of half the Hessian of `h`.
"""

import math
from pathlib import Path

from pkdsl.compiled import entry_point, routine
from pkdsl.engines.contract import Floats, Integers
from pkdsl.likelihood.families import normal
from pkdsl.likelihood.families.normal import CENSORED, MEASURED, Row, Rows, row_term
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
"""A search is given up when a step would leave this fraction of its distance to a known mode."""

JUMP = 0.01
"""On a kink, as where a lag meets a sample time, the determinant has two values. The side of the
lower one is preferred by this much, so that the choice is not left to rounding."""

BEST, RADIUS, ROUNDS, DETERMINANT = range(4)
"""The columns of a search's state."""


@routine
def _weights(row: Row, variance: float, curvature: float) -> tuple[float, float]:
    """A row's information about its mean and its variance.

    The mean of a LIKELIHOOD row is its log likelihood. With a weight of 1, the information is then
    the square of the row's score, whose expectation is the Fisher information.
    """
    if row.kind == MEASURED:
        return 1 / variance, 0.5 / (variance * variance)
    return (max(curvature / 2, 0.0) if row.kind == CENSORED else 1.0), 0.0


@routine
def _add_rows(
    jets: Floats, rows: Rows, gradient: Floats, mixed: Floats, information: Floats
) -> float:
    """The data's term, with its gradient and second derivatives."""
    n, variables, total, second = len(information), len(gradient), 0.0, jets.shape[2] > 1
    for b in range(variables):
        gradient[b] = 0.0
    for a in range(n):
        for b in range(variables):
            mixed[a, b] = 0.0
        for b in range(n):
            information[a, b] = 0.0
    for j in range(len(rows)):
        f, r = jets[j, 0], jets[j, 1]
        value, by_f, by_r, ff, fr, rr = row_term(rows[j], f[0, 0], r[0, 0])
        of_f, of_r = _weights(rows[j], r[0, 0], ff)
        total += value
        for b in range(variables):
            gradient[b] += by_f * f[0, 1 + b] + by_r * r[0, 1 + b]
        for a in range(n):
            f_a, r_a = f[0, 1 + a], r[0, 1 + a]
            with_f, with_r = ff * f_a + fr * r_a, fr * f_a + rr * r_a
            own, row = (1.0, 1 + a) if second else (0.0, 0)
            for b in range(variables):
                second_order = own * (by_f * f[row, 1 + b] + by_r * r[row, 1 + b])
                mixed[a, b] += with_f * f[0, 1 + b] + with_r * r[0, 1 + b] + second_order
            for b in range(n):
                information[a, b] += of_f * f_a * f[0, 1 + b] + of_r * r_a * r[0, 1 + b]
    return total


@routine
def _finish(
    jets: Floats,
    rows: Rows,
    factor: Floats,
    expected: Floats,
    determinant_gradient: Floats,
    design: Floats,
    spare: Floats,
) -> None:
    """At the mode, fill `determinant_gradient`, that of `log det(I + L' information L)` by each
    variable, and `design`, whose sum of outer products is the information about all variables."""
    n, variables = len(factor), len(determinant_gradient)
    for b in range(variables):
        determinant_gradient[b] = 0.0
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
            solve(expected, spare)
            product(spare, factor, spare)
            square = 0.0
            for a in range(n):
                square += spare[a] * jet[0, 1 + a]
                for b in range(variables):
                    determinant_gradient[b] += 2 * weight * spare[a] * jet[1 + a, 1 + b]
            for b in range(variables if rows[j].kind == MEASURED else 0):
                determinant_gradient[b] -= (
                    (1 + part) * weight * square / variance * jets[j, 1, 0, 1 + b]
                )


@entry_point(*SOURCES)
def take_round(
    solution: tuple[Floats, Integers, Integers],
    tasks: Integers,
    search: tuple[Integers, Floats, Floats, Floats, Floats, Floats, Floats],
    modes: tuple[Floats, ...],
    rows: Rows,
    factor: Floats,
    tolerance: float,
    noise: float,
    scratch: Floats,
) -> int:
    """Use the solution at each task's `z`: finish, give up, or put the next trial in `z` and `eta`.

    A search ends when Newton's step would gain less than `tolerance`. A trial is accepted unless
    it is worse by more than `noise` a row. Moves the tasks that go on to the front, and returns
    their count.
    """
    jets, starts, status = solution
    firsts, state, best, slopes, hessians, rejected, known = search
    values, z, eta, gradients, mixed_hessians, informations, determinant_gradients, design = modes
    n, left = len(factor), 0
    expected, observed = scratch[0, :n, :n], scratch[1, :n, :n]
    step, spare = scratch[2, 0, :n], scratch[2, 1, :n]
    for k in range(len(tasks)):
        t = tasks[k]
        own_jets, first = jets[starts[k] : starts[k + 1]], firsts[t]
        own_rows, own = rows[first : first + len(own_jets)], state[t]
        value, determinant = math.nan, 0.0
        if status[k] == 0:
            value = _add_rows(own_jets, own_rows, gradients[t], mixed_hessians[t], informations[t])
            transposed_product(step, factor, gradients[t])
            if not whitened(expected, factor, informations[t], 1.0, spare):
                value = math.nan
            for a in range(n):
                value, determinant = (
                    value + z[t, a] ** 2,
                    determinant + 2 * math.log(expected[a, a]),
                )
                step[a] += 2 * z[t, a]
        own[ROUNDS] += 1
        moved, jump = distance(z[t], best[t]), determinant - own[DETERMINANT]
        exhausted = own[ROUNDS] >= MOST_ROUNDS or own[RADIUS] < 1e-8
        bias = math.copysign(JUMP, jump) if abs(jump) > JUMP + 30 * moved else 0.0

        if math.isfinite(value) and value + bias <= own[BEST] + noise * len(own_jets):
            own[BEST], own[DETERMINANT] = value, determinant
            own[RADIUS] = min(max(own[RADIUS], 2 * moved), LONGEST_STEP)
            is_convex = whitened(observed, factor, mixed_hessians[t], 0.5, spare)
            _keep(best[t], slopes[t], hessians[t], z[t], step, observed if is_convex else expected)
            decrease = _newton_step(step, slopes[t], hessians[t], observed)
            if decrease <= tolerance or exhausted:
                values[t] = value
                if decrease > 10 * tolerance:
                    _mix_across_kink(gradients[t], rejected[t], slopes[t], factor, spare)
                _finish(
                    own_jets,
                    own_rows,
                    factor,
                    expected,
                    determinant_gradients[t],
                    design[first:],
                    spare,
                )
                continue
        elif own[BEST] == math.inf:
            if own[ROUNDS] > 1 or moved == 0 or len(known) > 0:
                continue
            for a in range(n):  # a warm start that cannot be solved: start again from zero
                best[t, a] = step[a] = 0.0
        else:
            own[RADIUS] = 0.0 if exhausted else moved * (0.5 if math.isfinite(value) else 0.2)
            if math.isfinite(value):
                _add_curvature(hessians[t], z[t], best[t], step, slopes[t], spare)
                for b in range(rejected.shape[1]):
                    rejected[t, b] = gradients[t, b]
            if _newton_step(step, slopes[t], hessians[t], observed) <= tolerance:
                own[RADIUS] = 0.0

        product(spare, factor, step)
        fraction = min(1.0, own[RADIUS] / (length(step) + 1e-300), _longest_fraction(spare, eta[t]))
        for a in range(n):
            z[t, a] = best[t, a] + fraction * step[a]
        if own[ROUNDS] <= MOST_ROUNDS + 1 and not (
            len(known) and _heads_for(z[t], best[t], known[t])
        ):
            product(eta[t], factor, z[t])
            tasks[left] = t
            left += 1
    return left


@routine
def _longest_fraction(step: Floats, eta: Floats) -> float:
    """An eta may move by `LONGEST_STEP`, or double: a huge omega must not lead to wild trials."""
    return max(LONGEST_STEP, length(eta)) / (length(step) + 1e-300)


@routine
def _heads_for(trial: Floats, best: Floats, known: Floats) -> bool:
    return distance(trial, known) < max(0.1, SAME_BASIN * distance(best, known))


@routine
def _mix_across_kink(
    gradient: Floats, other: Floats, slope: Floats, factor: Floats, spare: Floats
) -> None:
    """On a kink, mix the gradients of its two sides so that the mode's vanishes. The gradient by
    the directions is then that of the minimum as it moves along the kink."""
    for a in range(len(slope)):
        spare[a] = other[a] - gradient[a]
    transposed_product(spare, factor, spare)
    fraction = 0.0
    for a in range(len(slope)):
        fraction -= slope[a] * spare[a] / length(spare) ** 2
    for b in range(len(gradient) if 0 < fraction < 1 else 0):
        gradient[b] += fraction * (other[b] - gradient[b])


@routine
def _keep(
    best: Floats, slope: Floats, hessian: Floats, z: Floats, gradient: Floats, half: Floats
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
def _newton_step(step: Floats, slope: Floats, hessian: Floats, factor: Floats) -> float:
    """Returns the predicted decrease of `h`."""
    n, decrease = len(slope), 0.0
    for i in range(n):
        step[i] = -slope[i]
        for j in range(i + 1):
            factor[i, j] = hessian[i, j]
    if cholesky(factor):
        solve(factor, step)
    for i in range(n):
        decrease -= 0.5 * slope[i] * step[i]
    return decrease


@routine
def _add_curvature(
    hessian: Floats, z: Floats, best: Floats, gradient: Floats, slope: Floats, extra: Floats
) -> None:
    """Add the curvature that a rejected trial has shown. At a kink, steps then follow along it."""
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
