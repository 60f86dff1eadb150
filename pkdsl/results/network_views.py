"""A network as it is drawn: along each input, and over both if it has two."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from pkdsl.data.study import Columns
from pkdsl.engines.contract import Floats
from pkdsl.model.functions import symbol
from pkdsl.model.ir import CLOCK, SINCE_DOSE, Model, Network

CURVE_POINTS, SURFACE_POINTS = 201, 61
WIDEST_CODES = 9
"""A covariate is categorical if its values are whole numbers, no further apart than this."""


class Slice(NamedTuple):
    curve: Columns
    """As in `Fit.curves`. For a categorical input, it has a row for each category."""
    is_categorical: bool
    held: str
    """Where the other inputs are."""


class Surface(NamedTuple):
    inputs: Sequence[str]
    grids: Sequence[Floats]
    outputs: Floats
    """By the second input and then the first."""
    observed: Floats
    """The two inputs, by observation."""


class View(NamedTuple):
    slices: list[Slice]
    surface: Surface | None


def view_of(
    model: Model, network: Network, met: Sequence[Floats], evaluate: Callable[[Floats], Columns]
) -> View:
    """`met` are each input's values at the observations.

    Of two inputs of which one is categorical, the other has a slice for each category.
    """
    assert network.weights
    names, ranges = network.input_texts, network.weights.ranges
    moving = {CLOCK, SINCE_DOSE, *map(symbol, ("TIME", *model.compartments))}
    codes = [
        _categories(values) if moving.isdisjoint(model.reads([value])) else values[:0]
        for value, values in zip(network.inputs, met, strict=True)
    ]
    pairs = zip(met, network.weights.anchor, strict=True)
    typical = np.array([np.quantile(v, 0.5, method="lower") if len(v) else a for v, a in pairs])
    is_paired = len(met) == 2 and len(met[0]) == len(met[1])

    def along(k: int, at: Floats, seen: Floats) -> Slice:
        grid = codes[k] if len(codes[k]) else np.linspace(*ranges[k], CURVE_POINTS)
        inputs = np.tile(at, (len(grid), 1))
        inputs[:, k] = grid
        nearest = np.searchsorted((grid[1:] + grid[:-1]) / 2, seen)
        curve = {"input": np.full(len(grid), names[k], object), "value": grid, **evaluate(inputs)}
        curve["observations"] = np.bincount(nearest, minlength=len(grid))
        held = f"at {names[1 - k]} = {at[1 - k]:.3g}" if len(met) == 2 else ""
        return Slice(curve, bool(len(codes[k])), "others at medians" if len(met) > 2 else held)

    slices = []
    for k, seen in enumerate(met):
        if is_paired and len(codes[1 - k]) and not len(codes[k]):
            slices += [along(k, np.full(2, c), seen[met[1 - k] == c]) for c in codes[1 - k]]
        else:
            slices.append(along(k, typical, seen))
    if not is_paired or any(map(len, codes)) or any(low == high for low, high in ranges):
        return View(slices, None)
    grids = [np.linspace(low, high, SURFACE_POINTS) for low, high in ranges]
    outputs = evaluate(np.stack(np.meshgrid(*grids), -1).reshape(-1, 2))["output"]
    return View(slices, Surface(names, grids, outputs.reshape(SURFACE_POINTS, -1), np.array(met)))


def _categories(values: Floats) -> Floats:
    """Empty unless the input is categorical."""
    distinct = np.unique(values)
    is_coded = len(distinct) and (distinct % 1 == 0).all() and np.ptp(distinct) <= WIDEST_CODES
    return distinct if is_coded else distinct[:0]
