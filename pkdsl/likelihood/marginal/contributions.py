"""What follows from the subjects' modes, compiled: their shares of the objective, how the modes
move, and what the etas explain. The notation is that of `newton`.
"""

import math

from pkdsl.compiled import entry_point
from pkdsl.engines.events import Table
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
def take_shares(
    terms: tuple[Table, ...], shares: tuple[Table, ...], factor: Table, scratch: Table
) -> None:
    """Each subject's OFV; its gradient by the directions and by L; and the two matrices that the
    expected Hessian needs: what the etas explain, and the information that is left about them."""
    values, z, _, gradients, crosses, informations, pulls, _ = terms
    ofvs, by_directions, by_factor, spreads, remainders = shares
    n, directions = len(factor), by_directions.shape[1]
    inner, newton = scratch[0, :n, :n], scratch[1, :n, :n]
    u, lu, spare = scratch[2, 0], scratch[2, 1], scratch[2, 2]
    for t in range(len(values)):
        gradient, cross, information, pull = gradients[t], crosses[t], informations[t], pulls[t]
        if not whitened(inner, factor, information, 1.0, spare):
            ofvs[t] = math.nan
            continue
        curved = whitened(newton, factor, cross, 0.5, spare)

        # The mode is found only to a tolerance. Taking its remaining gradient along with the
        # determinant's pull corrects the gradient to first order, and the OFV to second.
        transposed_product(u, factor, pull)
        transposed_product(spare, factor, gradient)
        for a in range(n):
            lu[a] = spare[a] = spare[a] + 2 * z[t, a]
        solve(newton if curved else inner, u)
        solve(newton if curved else inner, lu)
        ofvs[t], promise, dragged = values[t], 0.0, 0.0
        for a in range(n):
            ofvs[t] += 2 * math.log(inner[a, a])
            promise, dragged = promise + lu[a] * spare[a] / 4, dragged + u[a] * spare[a] / 2
        is_near = promise + abs(dragged) < SMALL_CORRECTION
        ofvs[t] -= promise + dragged if is_near else 0.0
        for a in range(n):
            u[a] = 0.5 * (u[a] + lu[a] if is_near else u[a])
        product(lu, factor, u)
        for b in range(directions):
            total = gradient[n + b] + pull[n + b]
            for a in range(n):
                total -= lu[a] * cross[a, n + b]
            by_directions[t, b] = total

        for a in range(n):
            lead = gradient[a] + pull[a]
            for b in range(n):
                lead -= cross[a, b] * lu[b]
                spreads[t, a, b] = factor[a, b]
            forward(inner, spreads[t, a])
            transposed_product(spare, factor, information[a])
            solve(inner, spare)
            for b in range(n):
                by_factor[t, a, b] = lead * z[t, b] - gradient[a] * u[b] + 2 * spare[b]
            product(spare, factor, spare)
            for b in range(n):
                remainders[t, a, b] = information[a, b]
                for c in range(n):
                    remainders[t, a, b] -= spare[c] * information[c, b]


@entry_point(*SOURCES)
def predict_modes(
    terms: tuple[Table, ...], change: Table, factor: Table, z: Table, scratch: Table
) -> None:
    """Where the modes in `terms` move to when the directions change and L becomes `factor`.

    This minimises the old quadratic model of the data under the new omega. To first order it is
    the warm start by `d eta / d theta`, and it is exact in omega.
    """
    _, old, eta, gradients, crosses, informations, _, _ = terms
    n = len(factor)
    newton, spare = scratch[1, :n, :n], scratch[2, 0]
    for t in range(len(z)):
        curved = whitened(newton, factor, crosses[t], 0.5, spare)
        if not curved:
            whitened(newton, factor, informations[t], 1.0, spare)
        for a in range(n):
            slope = gradients[t, a]
            for b in range(n):
                slope -= (crosses[t, a, b] if curved else 2 * informations[t, a, b]) * eta[t, b]
            for b in range(len(change)):
                slope += crosses[t, a, n + b] * change[b]
            z[t, a] = -0.5 * slope
        transposed_product(z[t], factor, z[t])
        solve(newton, z[t])
        moved = distance(z[t], old[t])
        for a in range(n if not moved < 2 * LONGEST_STEP else 0):
            z[t, a] = old[t, a]


@entry_point(*SOURCES)
def explain(design: Table, starts: Table, spreads: Table, out: Table, scratch: Table) -> None:
    """The rows whose squares are the part of the directions' information that the etas absorb."""
    n, spare = spreads.shape[1], scratch[2, 0]
    for t in range(len(out)):
        for j in range(starts[t], starts[t + 1]):
            for part in range(2):
                row = design[j, part]
                for i in range(n):
                    spare[i] = 0.0
                    for a in range(n):
                        spare[i] += spreads[t, a, i] * row[a]
                    for b in range(out.shape[2]):
                        out[t, i, b] += spare[i] * row[n + b]
