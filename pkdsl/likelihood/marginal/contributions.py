"""What follows from the conditional modes, compiled: each subject's contribution to the OFV, and
how its mode moves with the parameters. The notation is that of `modes.newton`.
"""

import math

from pkdsl.compiled import entry_point
from pkdsl.engines.contract import Floats, Integers
from pkdsl.likelihood.modes.matrices import (
    distance,
    forward,
    product,
    solve,
    transposed_product,
    whitened,
)
from pkdsl.likelihood.modes.newton import LONGEST_STEP, SOURCES

SMALL_CORRECTION = 0.1
"""Of a subject's OFV. A larger one means that the search ended on a kink, and is not made."""


@entry_point(*SOURCES)
def fill_contributions(
    modes: tuple[Floats, ...], contributions: tuple[Floats, ...], factor: Floats, scratch: Floats
) -> None:
    """Fill the fields of `objective.Contributions`, for `OFV = h + log det(I + L' information L)`.

    The mode moves by `-H^-1 d2h/dz dtheta`, where H is the Hessian of `h`. That changes the
    determinant but not `h`, so the gradient needs only `u`: H^-1 times the determinant's
    gradient by z.
    """
    values, z, _, gradients, mixed_hessians, informations, determinant_gradients, _ = modes
    ofvs, by_directions, by_factor, covariance_factors, marginal_informations = contributions
    n, directions = len(factor), by_directions.shape[1]
    expected, observed = scratch[0, :n, :n], scratch[1, :n, :n]
    u, lu, spare = scratch[2, 0], scratch[2, 1], scratch[2, 2]
    for t in range(len(values)):
        gradient, mixed, information, determinant_gradient = (
            gradients[t],
            mixed_hessians[t],
            informations[t],
            determinant_gradients[t],
        )
        if not whitened(expected, factor, information, 1.0, spare):
            ofvs[t] = math.nan
            continue
        is_convex = whitened(observed, factor, mixed, 0.5, spare)

        # The mode is found only to a tolerance. Adding its remaining gradient to the
        # determinant's corrects the gradient to first order, and the OFV to second.
        transposed_product(u, factor, determinant_gradient)
        transposed_product(spare, factor, gradient)
        for a in range(n):
            lu[a] = spare[a] = spare[a] + 2 * z[t, a]
        solve(observed if is_convex else expected, u)
        solve(observed if is_convex else expected, lu)
        ofvs[t], decrease, shift = values[t], 0.0, 0.0
        for a in range(n):
            ofvs[t] += 2 * math.log(expected[a, a])
            decrease, shift = decrease + lu[a] * spare[a] / 4, shift + u[a] * spare[a] / 2
        is_near = decrease + abs(shift) < SMALL_CORRECTION
        ofvs[t] -= decrease + shift if is_near else 0.0
        for a in range(n):
            u[a] = 0.5 * (u[a] + lu[a] if is_near else u[a])
        product(lu, factor, u)
        for b in range(directions):
            total = gradient[n + b] + determinant_gradient[n + b]
            for a in range(n):
                total -= lu[a] * mixed[a, n + b]
            by_directions[t, b] = total

        for a in range(n):
            lead = gradient[a] + determinant_gradient[a]
            for b in range(n):
                lead -= mixed[a, b] * lu[b]
                covariance_factors[t, a, b] = factor[a, b]
            forward(expected, covariance_factors[t, a])
            transposed_product(spare, factor, information[a])
            solve(expected, spare)
            for b in range(n):
                by_factor[t, a, b] = lead * z[t, b] - gradient[a] * u[b] + 2 * spare[b]
            product(spare, factor, spare)
            for b in range(n):
                marginal_informations[t, a, b] = information[a, b]
                for c in range(n):
                    marginal_informations[t, a, b] -= spare[c] * information[c, b]


@entry_point(*SOURCES)
def predict_modes(
    modes: tuple[Floats, ...], change: Floats, factor: Floats, z: Floats, scratch: Floats
) -> None:
    """Where the modes in `modes` move to when the directions change and L becomes `factor`.

    This minimises the old quadratic model of the data under the new omega. To first order it is
    the warm start by `d eta / d theta`, and it is exact in omega.
    """
    _, old, eta, gradients, mixed_hessians, informations, _, _ = modes
    n = len(factor)
    observed, spare = scratch[1, :n, :n], scratch[2, 0]
    for t in range(len(z)):
        is_convex = whitened(observed, factor, mixed_hessians[t], 0.5, spare)
        if not is_convex:
            whitened(observed, factor, informations[t], 1.0, spare)
        for a in range(n):
            slope = gradients[t, a]
            for b in range(n):
                slope -= (
                    mixed_hessians[t, a, b] if is_convex else 2 * informations[t, a, b]
                ) * eta[t, b]
            for b in range(len(change)):
                slope += mixed_hessians[t, a, n + b] * change[b]
            z[t, a] = -0.5 * slope
        transposed_product(z[t], factor, z[t])
        solve(observed, z[t])
        moved = distance(z[t], old[t])
        for a in range(n if not moved < 2 * LONGEST_STEP else 0):
            z[t, a] = old[t, a]


@entry_point(*SOURCES)
def absorbed_by_etas(
    design: Floats, starts: Integers, covariance_factors: Floats, out: Floats, scratch: Floats
) -> None:
    """By subject, a matrix whose square is the information about the directions that is lost
    because the etas are unknown: a change of a theta can be offset by one of the etas."""
    n, spare = covariance_factors.shape[1], scratch[2, 0]
    for t in range(len(out)):
        for j in range(starts[t], starts[t + 1]):
            for part in range(2):
                row = design[j, part]
                for i in range(n):
                    spare[i] = 0.0
                    for a in range(n):
                        spare[i] += covariance_factors[t, a, i] * row[a]
                    for b in range(out.shape[2]):
                        out[t, i, b] += spare[i] * row[n + b]
