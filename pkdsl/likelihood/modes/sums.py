"""Sums over a subject's rows, compiled: the data's term, and the gradient of the determinant.

The *variables* of a derivative are the etas and then the directions: the parameters that the
predictions depend on.
"""

import math

from pkdsl.compiled import routine
from pkdsl.engines.contract import Floats
from pkdsl.likelihood.families.normal import CENSORED, MEASURED, Row, Rows, row_term
from pkdsl.likelihood.modes.matrices import add_scaled, dot, fill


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
def add_rows(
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
def add_determinant(
    jets: Floats, rows: Rows, covariance: Floats, gradient: Floats, design: Floats, spare: Floats
) -> None:
    """At the mode, fill `gradient`, that of `log det(I + L' information L)` by each variable, and
    `design`, whose sum of outer products is the information about all variables. The covariance
    of the etas is the one that this determinant stands for."""
    fill(gradient, 0.0)
    for j in range(len(rows)):
        variance = jets[j, 1, 0, 0]
        weights = _weights(rows[j], variance, row_term(rows[j], jets[j, 0, 0, 0], variance)[3])
        for part in range(2):
            jet, weight = jets[j, part], weights[part]
            for b in range(design.shape[2]):
                design[j, part, b] = math.sqrt(weight) * jet[0, 1 + b]
            if jets.shape[2] == 1 or weight == 0:
                continue
            fill(spare, 0.0)
            for a in range(len(spare)):
                add_scaled(spare, weight * jet[0, 1 + a], covariance[a])
            for a in range(len(spare)):
                add_scaled(gradient, 2 * spare[a], jet[1 + a, 1:])
            if rows[j].kind == MEASURED:
                square = dot(spare, jet[0, 1:])
                add_scaled(gradient, -(1 + part) * square / variance, jets[j, 1, 0, 1:])
