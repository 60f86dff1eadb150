"""Where a network's hidden units lie, and the output weights that match a given function.

A unit is a ramp with a rounded knee. With one input the knees are spread over the values that the
input takes, so the network is a spline. With several, each input gets such ramps of its own, and
the other units are oblique, for the interactions.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from pkdsl.engines.contract import Floats
from pkdsl.engines.networks.learned import Learned
from pkdsl.estimation.networks.roles import Role
from pkdsl.model.ir import SHARPNESS, Model, Network, Weights

ROUNDING = 0.4
"""A knee's width, as a fraction of the distance to its neighbours."""

SMALLEST = 1e-4
"""The fraction of an input's range below which no knee is placed."""

MOST_ON_AXIS = 4
"""With several inputs, the ramps that each gets for itself."""

MOST_POINTS = 400

Function = Callable[[Floats], Floats]
"""From points by inputs, in the data's units, to a value at each point."""


@dataclass(frozen=True, eq=False)
class Basis:
    """A network's units, with the points at which functions are compared."""

    model: Model
    network: Network
    role: Role
    met: Floats
    """The scaled inputs along the subjects' trajectories."""
    points: Floats
    """Scaled inputs."""
    features: Floats
    """By point, what each output weight adds to the output."""

    @property
    def weights(self) -> Weights:
        assert self.network.weights
        return self.network.weights

    @property
    def inputs(self) -> Floats:
        """The points in the data's units."""
        return self.weights.anchor + self.weights.scale * self.points

    @property
    def knee_count(self) -> int:
        """The weights that come before the output weights."""
        return self.network.size - self.features.shape[1]

    def output_weights(self, values: Floats) -> Floats:
        """By least squares, for each column of values at the points."""
        sizes = np.linalg.norm(self.features, axis=0)
        sizes = np.maximum(sizes, 1e-9 * sizes.max(initial=0) + 1e-300)
        unit = self.features / sizes
        ridge = 1e-10 if self.points.shape[1] == 1 else 1e-8
        return (
            np.linalg.solve(unit.T @ unit + ridge * np.eye(len(sizes)), unit.T @ values)
            / (sizes[:, None])
        )

    def matching(self, function: Function) -> Floats:
        """All the weights, with the output weights that come closest to the function."""
        outer = self.output_weights(function(self.inputs)[:, None])[:, 0]
        return np.append(self.weights.values[: self.knee_count], outer)


def new_basis(
    model: Model,
    network: Network,
    role: Role,
    samples: Floats,
    anchor: Floats,
    function: Function | None,
    output_scale: float,
    random: np.random.Generator,
) -> Basis:
    """Units for the inputs in `samples`. The knees crowd where `function` is curved."""
    ranges = trained_ranges(samples, anchor)
    scale = np.array([high - low or 1.0 for low, high in ranges])
    met = (samples - anchor) / scale
    if len(anchor) == 1:
        scaled = function and (lambda u: function(anchor + scale * u))
        slopes, offsets = _spline(network, role, met[:, 0], scaled)
    else:
        slopes, offsets = _ridges(network, role, met, random)
    inner = np.sqrt(-slopes) if network.negative else slopes
    values = np.concatenate([inner.ravel(), offsets, np.zeros(network.hidden + network.bias)])
    weights = Weights(
        tuple(anchor.tolist()), tuple(scale.tolist()), output_scale, ranges, tuple(values.tolist())
    )
    is_averaged = role.per_dose and not network.whole_infusions
    weights = replace(weights, sign=int(network.positive), averages_infusions=is_averaged)
    return basis_of(model, replace(network, weights=weights), role, samples)


def basis_of(model: Model, network: Network, role: Role, samples: Floats) -> Basis:
    """The units that a network has."""
    assert network.weights
    anchor, scale = np.array(network.weights.anchor), np.array(network.weights.scale)
    met = (samples - anchor) / scale
    if met.shape[1] == 1:
        edges = knee_edges(network, met[:, 0])
        between = np.linspace(0, len(edges) - 1, MOST_POINTS)
        points = np.interp(between, np.arange(len(edges)), edges)[:, None]
    else:
        points = np.unique(met, axis=0)
        points = points[np.random.default_rng(0).permutation(len(points))[:MOST_POINTS]]
    by_weights = Learned.of(model, network).by_weights(anchor + scale * points)
    features = by_weights[:, (len(network.inputs) + 1) * network.hidden :]
    return Basis(model, network, role, met, points, features)


def trained_ranges(samples: Floats, anchor: Floats) -> tuple[tuple[float, float], ...]:
    low, high = np.minimum(samples.min(axis=0), anchor), np.maximum(samples.max(axis=0), anchor)
    return tuple(zip(low.tolist(), high.tolist(), strict=True))


def units_of(network: Network) -> tuple[Floats, Floats]:
    """The units' slopes by input and unit, and their offsets."""
    assert network.weights
    layers = np.reshape(network.weights.values[: network.size - network.bias], (-1, network.hidden))
    return -(layers[:-2] ** 2) if network.negative else layers[:-2], layers[-2]


def knee_width(network: Network) -> float:
    """The change of a unit's argument over which its knee is rounded."""
    return 0.3 if network.activation == "tanh" else 1 / SHARPNESS


def knee_edges(network: Network, met: Floats) -> Floats:
    """For one input: the two ends of its scaled range, and the knees between them."""
    (slopes,), offsets = units_of(network)
    low, high = _extent(network, met)
    knees = -offsets[slopes != 0] / slopes[slopes != 0]
    return np.unique(np.clip([low, *knees, high], low, high))


def _extent(network: Network, met: Floats) -> tuple[float, float]:
    """A `neg` network dies away past the data."""
    low, high = min(met.min(), 0.0), max(met.max(), 0.0) * (1.5 if network.negative else 1.0)
    return low, high if high > low else 1.0


def _spline(
    network: Network, role: Role, met: Floats, function: Function | None
) -> tuple[Floats, Floats]:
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
    low, high = _extent(network, met)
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


def _ridges(
    network: Network, role: Role, met: Floats, random: np.random.Generator
) -> tuple[Floats, Floats]:
    """Straight units, ramps along each input, and oblique ramps.

    The network is zero wherever its amounts are, and a `neg` one dies away with its first input,
    so there the other inputs act only through oblique ramps.
    """
    count, width = met.shape[1], knee_width(network)
    leading = np.flatnonzero(role.on_amounts) if any(role.on_amounts) else np.arange(count)
    leading = leading[:1] if network.negative else leading
    curved = [k for k in leading if len(np.unique(met[:, k])) > 2]
    units: list[tuple[Floats, float]] = []
    for k in [] if network.negative else leading:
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
    for k in np.unique(mains):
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
