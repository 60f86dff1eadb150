"""Between the full layout of jets and the solver's (see `Work`).

Directions are compared by their numbers, subject by subject, so this finds every theta that acts
through an eta's parameter, covariate effects included, whatever form the model gives it.
"""

import math

from pkdsl.compiled import routine
from pkdsl.engines.native.runtime.memory.jets import clear
from pkdsl.engines.native.runtime.memory.vectors import LANES, Address, get, put
from pkdsl.engines.native.runtime.memory.work import Work
from pkdsl.engines.native.runtime.memory.workspace import NETWORK_HEAD

ROUNDING = 1e-13


@routine
def choose_directions(w: Work, contexts: int) -> None:
    """Set the solver's layout, and copy its statics into it. Etas and weights always stay."""
    kept = 1
    count = 1 + w.slots + w.directions + w.weights if w.rows > 0 else 1
    for direction in range(1, count):
        source, factor = 0, 1.0
        if w.slots < direction <= w.slots + w.directions and w.full_width > LANES:
            for source in range(kept - 1, -1, -1):  # noqa: B007
                factor = _ratio(w, contexts, direction, int(get(w.kept_direction + source)))
                if factor == factor:
                    break
        if source == 0 and factor != 0:
            source, factor = kept, 1.0
            put(w.kept_direction + kept, direction)
            put(w.allowance + kept, get(w.full_allowance + direction))
            kept += 1
        put(w.source_direction + direction, source)
        put(w.direction_factor + direction, factor)
    w.width = (kept + LANES - 1) // LANES * LANES
    w.size = w.width * max(w.rows, 1)
    if w.network_rows > 0:
        put(w.networks + NETWORK_HEAD - 1, kept - w.weights if w.weights > 0 else 0)
        clear(w.networks + LANES, w.network_rows * (w.width + LANES))
    for context in range(contexts):
        for k in range(w.solver_statics):
            full = w.full_statics + (context * w.statics + k) * w.full_size
            jet = w.solver_jets + (context * w.solver_statics + k) * w.size
            clear(jet, w.size)
            for a in range(max(w.rows, 1)):
                for b in range(kept):
                    put(
                        jet + a * w.width + b,
                        get(full + a * w.full_width + int(get(w.kept_direction + b))),
                    )


@routine
def _ratio(w: Work, contexts: int, direction: int, other: int) -> float:
    """The constant that `direction` is times `other` in all the solver's statics, or else NaN.

    Index 0, which is the value's, stands for a direction that moves nothing.
    """
    ratio = 0.0
    is_known = other == 0
    for context in range(contexts):
        first = w.full_statics + context * w.statics * w.full_size
        for row in range(first, first + w.solver_statics * w.full_size, w.full_width):
            x, y = get(row + direction), get(row + other)
            if y != 0 and not is_known:
                ratio, is_known = x / y, True
            if not abs(x - ratio * y) <= ROUNDING * abs(x):
                return math.nan
    return ratio


@routine
def expand(w: Work, full: Address, jet: Address) -> None:
    count = 1 + w.slots + w.directions + w.weights
    rows, width, full_width, factors, sources = (
        w.rows,
        w.width,
        w.full_width,
        w.direction_factor,
        w.source_direction,
    )
    put(full, get(jet))
    if rows > 0:
        for b in range(1, count):
            factor, source = get(factors + b), jet + int(get(sources + b))
            for a in range(rows):
                put(full + a * full_width + b, factor * get(source + a * width))
