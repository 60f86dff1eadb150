"""What follows from the conditional modes, compiled: each subject's contribution to the OFV, and
how its mode moves with the parameters. The notation is that of `modes.newton`.
"""

import math

from pkdsl.compiled import entry_point
from pkdsl.engines.contract import Floats, Integers
from pkdsl.likelihood.modes.matrices import (
    add_scaled,
    bandwidth,
    copy,
    covariance_root,
    distance,
    dot,
    fill,
    inner_products,
    product,
    solve,
    substitute,
    transposed_product,
    whitened,
)
from pkdsl.likelihood.modes.newton import LONGEST_STEP, SOURCES, Scratch

SMALL_CORRECTION = 0.1
"""Of a subject's OFV. A larger one means that the search ended on a kink, and is not made."""


@entry_point(*SOURCES)
def fill_contributions(
    modes: tuple[Floats, ...], contributions: tuple[Floats, ...], factor: Floats, scratch: Scratch
) -> None:
    """Fill the fields of `objective.Contributions`, for `OFV = h + log det(I + L' information L)`.

    The mode moves by `-H^-1 d2h/dz dtheta`, where H is the Hessian of `h`. That changes the
    determinant but not `h`, so the gradient needs only `u`: H^-1 times the determinant's
    gradient by z.
    """
    values, z, _, gradients, mixed_hessians, informations, determinant_gradients, _ = modes
    ofvs, by_directions, by_factor, covariance_factors, marginal_informations = contributions
    n, band = len(factor), bandwidth(factor)
    expected, observed, root, absorbed = scratch[0][0], scratch[0][1], scratch[0][2], scratch[0][3]
    u, lu, spare = scratch[1][0], scratch[1][1], scratch[1][2]
    for t in range(len(values)):
        gradient, mixed, information, determinant_gradient = (
            gradients[t],
            mixed_hessians[t],
            informations[t],
            determinant_gradients[t],
        )
        if not whitened(expected, factor, band, information, 1.0, spare):
            ofvs[t] = math.nan
            continue
        is_convex = whitened(observed, factor, band, mixed, 0.5, spare)

        # The mode is found only to a tolerance. Adding its remaining gradient to the
        # determinant's corrects the gradient to first order, and the OFV to second.
        transposed_product(u, factor, band, determinant_gradient)
        transposed_product(spare, factor, band, gradient)
        add_scaled(spare, 2.0, z[t])
        copy(lu, spare)
        solve(observed if is_convex else expected, u)
        solve(observed if is_convex else expected, lu)
        ofvs[t], decrease, shift = values[t], dot(lu, spare) / 4, dot(u, spare) / 2
        for a in range(n):
            ofvs[t] += 2 * math.log(expected[a, a])
        is_near = decrease + abs(shift) < SMALL_CORRECTION
        ofvs[t] -= decrease + shift if is_near else 0.0
        for a in range(n):
            u[a] = 0.5 * (u[a] + lu[a] if is_near else u[a])
        product(lu, factor, band, u)
        copy(by_directions[t], gradient[n:])
        add_scaled(by_directions[t], 1.0, determinant_gradient[n:])
        for a in range(n):
            add_scaled(by_directions[t], -lu[a], mixed[a, n:])

        covariance_root(root, factor, expected)
        for a in range(n):
            for i in range(n):
                covariance_factors[t, a, i] = root[i, a]
        inner_products(absorbed, covariance_factors[t], information)
        inner_products(marginal_informations[t], absorbed, absorbed)
        substitute(expected, absorbed, True)
        for a in range(n):
            lead = gradient[a] + determinant_gradient[a] - dot(lu, mixed[a])
            for b in range(n):
                by_factor[t, a, b] = lead * z[t, b] - gradient[a] * u[b] + 2 * absorbed[b, a]
                marginal_informations[t, a, b] = information[a, b] - marginal_informations[t, a, b]


@entry_point(*SOURCES)
def predict_modes(
    modes: tuple[Floats, ...], change: Floats, factor: Floats, z: Floats, scratch: Scratch
) -> None:
    """Where the modes in `modes` move to when the directions change and L becomes `factor`.

    This minimises the old quadratic model of the data under the new omega. To first order it is
    the warm start by `d eta / d theta`, and it is exact in omega.
    """
    _, old, eta, gradients, mixed_hessians, informations, _, _ = modes
    n, band = len(factor), bandwidth(factor)
    observed, spare = scratch[0][0], scratch[1][0]
    for t in range(len(z)):
        is_convex = whitened(observed, factor, band, mixed_hessians[t], 0.5, spare)
        if not is_convex:
            whitened(observed, factor, band, informations[t], 1.0, spare)
        for a in range(n):
            slope = gradients[t, a]
            for b in range(n):
                slope -= (
                    mixed_hessians[t, a, b] if is_convex else 2 * informations[t, a, b]
                ) * eta[t, b]
            for b in range(len(change)):
                slope += mixed_hessians[t, a, n + b] * change[b]
            z[t, a] = -0.5 * slope
        transposed_product(z[t], factor, band, z[t])
        solve(observed, z[t])
        moved = distance(z[t], old[t])
        for a in range(n if not moved < 2 * LONGEST_STEP else 0):
            z[t, a] = old[t, a]


@entry_point(*SOURCES)
def absorbed_by_etas(
    design: Floats, starts: Integers, covariance_factors: Floats, out: Floats, crossed: Floats
) -> None:
    """By subject, a matrix whose square is the information about the directions that is lost
    because the etas are unknown: a change of a theta can be offset by one of the etas."""
    n = len(crossed)
    for t in range(len(out)):
        for a in range(n):
            fill(crossed[a], 0.0)
            for j in range(starts[t], starts[t + 1]):
                for part in range(2):
                    add_scaled(crossed[a], design[j, part, a], design[j, part, n:])
        inner_products(out[t], covariance_factors[t], crossed)
