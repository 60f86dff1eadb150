"""Where a network's hidden units lie.

A unit is a ramp with a rounded knee. With one input the knees are spread over the values that the
input takes, so the network is a spline. With several, each input gets such ramps of its own, and
the other units are oblique, for the interactions.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pkdsl.engines.contract import Floats
from pkdsl.estimation.networks.layers import in_two_layers
from pkdsl.estimation.networks.roles import Role
from pkdsl.model.ir import SHARPNESS, Network

ROUNDING = 0.4
"""A knee's width, as a fraction of the distance to its neighbours."""

SMALLEST = 1e-4
"""The fraction of an input's range below which no knee is placed."""

MOST_ON_AXIS = 4
"""With several inputs, the ramps that each gets for itself."""

TILT = 0.3
"""How much the units' growth with another input differs, for each of that input's SDs."""

IN_TAIL = 2.0
"""Widths of a knee, from which on a unit is nearly an exponential."""

Function = Callable[[Floats], Floats]
"""From points by inputs, in the data's units, to a value at each point."""


def hidden_weights(
    network: Network, role: Role, met: Floats, function: Function, random: np.random.Generator
) -> Floats:
    """Those of the hidden layers, for a function of the scaled inputs."""
    count, straights = met.shape[1], _straight_inputs(network, role)
    lacking = [k for k in range(count) if network.second and k not in straights]
    hidden = max(network.hidden + max(network.second - 1, 0) - len(lacking), 1)
    flat = replace(network, hidden=hidden, second=0)
    if count == 1:
        slopes, offsets = _spline(flat, role, met[:, 0], function)
    elif is_product(network, role):
        slopes, offsets = _products(flat, role, met, function)
    else:
        slopes, offsets = _ridges(flat, role, met, random)
    if not network.second:
        return np.append(np.sqrt(-slopes) if network.negative else slopes, offsets)
    for k in lacking:
        slope, offset = _straight(network, met[:, k])
        slopes, offsets = (
            np.column_stack([slope * np.eye(count)[k], slopes]),
            np.append(offset, offsets),
        )
    return in_two_layers(network, np.vstack([slopes, offsets]), met)


def _straight_inputs(network: Network, role: Role) -> list[int]:
    """Those that get a straight unit. The network is zero wherever its amounts are, so there the
    other inputs need none."""
    if network.negative or is_product(network, role):
        return []
    return [
        k for k, is_amount in enumerate(role.on_amounts) if is_amount or not any(role.on_amounts)
    ]


def knee_width(network: Network) -> float:
    """The change of a unit's argument over which its knee is rounded."""
    return 0.3 if network.activation == "tanh" else 1 / SHARPNESS


def extent(network: Network, met: Floats) -> tuple[float, float]:
    """A `neg` network dies away past the data."""
    low, high = min(met.min(), 0.0), max(met.max(), 0.0) * (1.5 if network.negative else 1.0)
    return low, high if high > low else 1.0


def _spline(network: Network, role: Role, met: Floats, function: Function) -> tuple[Floats, Floats]:
    """Ramps that fall to zero at their knees, after one straight unit unless the network is `neg`.

    A ramp that faces this way leaves the large inputs alone, so the weights stay well conditioned
    when the knees span orders of magnitude.
    """
    count = network.hidden - (not network.negative)
    knees, widths = _knees(network, any(role.on_amounts), met, count, function)
    slopes = -knee_width(network) / widths
    if network.negative:
        return slopes[None], -slopes * knees
    slope, offset = _straight(network, met)
    return np.append(slope, slopes)[None], np.append(offset, -slopes * knees)


def _straight(network: Network, met: Floats) -> tuple[float, float]:
    """The slope and offset of a unit whose knee is far from the inputs."""
    return (0.2, 0.0) if network.activation == "tanh" else (1.0, 0.5 - min(met.min(), 0.0))


def _knees(
    network: Network, is_amount: bool, met: Floats, count: int, function: Function | None = None
) -> tuple[Floats, Floats]:
    """With their widths. Their density is the mean of three: that of the values met; one that is
    even, or for an amount or an age even in its square root; and that of the function's curvature
    to the power 2/5, which is best for a linear spline (de Boor 1973)."""
    low, high = extent(network, met)
    grid = np.linspace(np.cbrt(low), np.cbrt(high), 800) ** 3
    from_zero = network.negative or is_amount

    def cumulative(density: Floats) -> Floats:
        total = np.cumsum(density * np.gradient(grid))
        return (total - total[0]) / (total[-1] - total[0])

    inside = (grid <= met.max()) | (met.max() <= 0)
    # The data cannot resolve ages far below the first sample's.
    is_resolved = grid >= (met[met > 0].min(initial=high / 2) if network.negative else -np.inf)
    parts = [
        cumulative(
            1.0 * inside * is_resolved * (abs(grid) + SMALLEST) ** (-0.5 if from_zero else 0.0)
        )
    ]
    values = np.unique(met[abs(met) > SMALLEST] if from_zero else met)
    if len(values) > 2:
        ends = np.unique([low, *values])
        parts.append(np.interp(grid, ends, np.linspace(0, 1, len(ends))))
    if function:
        curvature = abs(np.gradient(np.gradient(function(grid[:, None]), grid), grid))
        size = np.ptp(function(grid[:, None]))
        if curvature @ np.gradient(grid) > 0.1 * size > 0:
            parts += [cumulative(np.where(is_resolved, curvature**0.4, 0.0))] * 2
    fractions = np.arange(count + 1) / (count + (0.02 if network.negative else 1))
    edges = np.interp(fractions, np.mean(parts, axis=0) + 1e-9 * grid, grid)
    gaps = np.maximum(np.diff(edges), SMALLEST / 10)
    return edges[1:], ROUNDING * np.minimum(gaps, np.append(gaps[1:], np.inf) * 2)


def is_product(network: Network, role: Role) -> bool:
    """Whether it is a curve of one amount that differs by subject, with units that can say so."""
    is_smooth = network.activation != "relu" and not (network.negative or network.bias)
    is_wide = sum(network.widths) >= 6 * len(role.inputs)
    return sum(role.on_amounts) == 1 and any(role.spreads) and is_smooth and is_wide


def _products(
    network: Network, role: Role, met: Floats, function: Function
) -> tuple[Floats, Floats]:
    """Units in their exponential tail, where each is `exp(tilts @ others) * (1 - exp(-u / length))`
    of the amount `u`, once anchored. A ramp could only shift its knee with an eta, and would bend
    the etas' distribution around each subject."""
    lead, count = role.on_amounts.index(True), met.shape[1]
    others, deviations = np.arange(count) != lead, met.std(axis=0) + SMALLEST
    typical = np.where(others, np.median(met, axis=0), met[:, lead].mean())
    steps = np.diag(deviations)[others]
    above, below = (abs(function(typical + side * steps / 10)) + 1e-300 for side in (1, -1))
    centre = np.zeros(count)
    centre[others] = np.clip(5 * np.log(above / below), -1, 1) / deviations[others]
    aside = TILT * np.diag(1 / deviations)[others]
    tilts = centre + np.vstack([np.zeros(count), aside, *([-aside] if count == 2 else [])])
    slopes = []
    for k, tilt in enumerate(tilts):
        own = len(range(k, network.hidden, len(tilts)))
        knees = _knees(network, True, met[:, lead], own)[0]
        shortest = max(abs(knees).min(), SMALLEST)
        rates = np.append(np.geomspace(1 / shortest, 1, own - 1), 0.1)
        slopes += [tilt - rate * ~others for rate in rates]
    width = knee_width(network)
    inner = np.array(slopes).T
    return width * inner, -width * ((met @ inner).max(axis=0) + IN_TAIL)


def _ridges(
    network: Network, role: Role, met: Floats, random: np.random.Generator
) -> tuple[Floats, Floats]:
    """Straight units, ramps along each input, and oblique ramps.

    The network is zero wherever its amounts are, and a `neg` one dies away with its first input,
    so there the other inputs act only through oblique ramps.
    """
    count, width = met.shape[1], knee_width(network)
    leading = [k for k in range(count) if role.on_amounts[k] or not any(role.on_amounts)]
    leading = leading[:1] if network.negative else leading
    curved = [k for k in leading if len(np.unique(met[:, k])) > 2]
    units: list[tuple[Floats, float]] = []
    for k in _straight_inputs(network, role):
        slope, offset = _straight(network, met[:, k])
        units.append((slope * np.eye(count)[k], offset))

    spare = network.hidden - len(units)
    each = min(max(spare // count, 1), MOST_ON_AXIS * (2 if len(leading) == 1 else 1))
    for k in [] if network.negative else curved:
        knees, widths = _knees(network, role.on_amounts[k], met[:, k], each)
        for knee, own in zip(knees, widths, strict=True):
            units.append((-width / own * np.eye(count)[k], width * knee / own))

    mains = np.resize(curved or leading, max(network.hidden - len(units), 0))
    centres, deviations = np.median(met, axis=0), met.std(axis=0) + SMALLEST
    for k in np.unique(mains).tolist():
        knees, widths = _knees(network, role.on_amounts[k], met[:, k], int(np.sum(mains == k)))
        for turn, (knee, own) in enumerate(zip(knees, widths, strict=True)):
            tilts = random.standard_normal(count) * (np.arange(count) != k)
            tilts *= (-1) ** turn * np.sign(tilts.sum()) / np.linalg.norm(tilts) / deviations
            tilts = -0.1 * abs(tilts) if network.negative else tilts
            own *= 1 if network.negative else 2
            slopes = width * (tilts - np.eye(count)[k] / own)
            units.append((slopes, width * (knee / own - tilts @ centres)))
    inner, offsets = zip(*units[: network.hidden], strict=True)
    return np.array(inner).T, np.array(offsets)
