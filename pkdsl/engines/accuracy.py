"""The limits of accuracy that the native and the portable runtime both keep to."""

TIE = 1e-12
"""Times that differ by less than this fraction are equal: `3 * 0.1` must meet a sample at 0.3."""

SHORTEST_STEP = 1e-10
"""No step is cut below this fraction of its segment for the sake of a pulse or a window."""

SMALLEST_AMOUNT = 1e-290
"""An amount that can grow back keeps its relative accuracy down to here, near the end of floats."""

EXTINCT = 1e-100
"""In the search for a steady state, such an amount has died out below this fraction of its peak."""

DYING = 1e-3
"""One step of that search leaves at least this fraction of it, so that it is not rounded to 0."""

TRUSTED = 1e-6
"""Down to this fraction of its peak, the usual absolute tolerances suit an amount's logarithm."""

DEEPEST = 1e-280
"""The least factor on those tolerances."""


def next_depth(depth: float, lowest: float) -> float:
    """The factor on the absolute tolerances to solve a subject again with, or `depth` if none.

    With the factor `depth`, an amount under a logarithm was read at `lowest` times its peak. If
    that is too low to trust, the new factor puts it a thousand times above the limit. The reading
    may be mere noise, with the truth far below, so the factor is at least squared.
    """
    if not lowest < TRUSTED * depth:
        return depth
    return max(min(1e-3 * lowest / TRUSTED, depth * depth), DEEPEST)
