"""A network's first weights, and the shape of the prior around them.

With one input, hidden units are ramps whose knees are spread over the inputs, so the network is a
spline, and a prior on its output weights is a penalty on its bends.
"""

from dataclasses import dataclass

import numpy as np

from pkdsl.engines.contract import Floats
from pkdsl.estimation.networks.parametric_start import Form
from pkdsl.estimation.networks.roles import Role
from pkdsl.model.ir import SHARPNESS, Network, Weights

ROUNDING = 0.4
"""A knee's width, as a share of the distance to its neighbours."""

KNEE_WIDTH = 0.08
"""With several inputs, as a share of their ranges."""

KNEE_SPREAD = 0.03
"""Where a unit's slope and knee are trained, the prior lets them move by about this share."""


@dataclass(frozen=True, slots=True)
class Start:
    weights: Weights
    """The sketch, as nearly as the network can draw it: also the mean of the prior."""
    fixed: Floats
    """The part of the prior's precision that does not depend on its strength."""
    bends: Floats
    """The part that the strength multiplies."""
    rank: int
    spreads: Floats
    """At strength 1, each weight's standard deviation in that part."""


def start_of(
    network: Network,
    role: Role,
    form: Form,
    samples: Floats,
    anchor: Floats,
    values: dict[str, float],
    random: np.random.Generator,
) -> Start:
    """A network that has weights keeps its scaling and its knees."""
    ranges = trained_ranges(samples, anchor)
    scale = np.array([high - low or 1.0 for low, high in ranges])
    if network.weights:
        anchor, scale = np.array(network.weights.anchor), np.array(network.weights.scale)
    points, measure = _points(network, (samples - anchor) / scale)
    target, directions = form.curves(values, anchor + scale * points)
    if network.weights:
        inner, offsets = _units_of(network)
    elif len(anchor) == 1:
        inner, offsets = _spline_units(
            network, role, points[:, 0], target, (samples[:, 0] - anchor) / scale
        )
    else:
        inner, offsets = _random_units(network, role, points, random)
    features = _features(network, role, inner, offsets, points)
    spreads = _spreads(network, inner, features, measure)

    weighted = features * spreads * np.sqrt(measure)[:, None]
    wanted = np.column_stack([target, directions]) * np.sqrt(measure)[:, None]
    gram = weighted.T @ weighted
    fitted = np.linalg.solve(
        gram + 1e-9 * gram.trace() / len(gram) * np.eye(len(gram)) + 1e-300, weighted.T @ wanted
    )
    firmness = [
        1 / (play * values[t.name]) if play else 0.0
        for t, play in zip(form.thetas, form.plays, strict=True)
    ]
    if network.bias:
        firmness.append(0.0)
        fitted = np.column_stack([fitted, np.eye(len(gram))[-1]])
    free = np.linalg.qr(fitted[:, 1:])[0]
    held = np.array(firmness)[:, None] * np.linalg.pinv(fitted[:, 1:]) / spreads
    along = free @ free.T / np.outer(spreads, spreads)

    stored = np.sqrt(-inner) if network.negative else inner
    sizes = np.concatenate(
        [
            np.tile(np.linalg.norm(stored, axis=0), len(inner)),
            np.maximum(abs(offsets), 2 / SHARPNESS),
        ]
    )
    fixed, bends = np.zeros((2, network.size, network.size))
    count = len(sizes)
    fixed[:count, :count] = np.diag((KNEE_SPREAD * np.maximum(sizes, 1e-6)) ** -2.0)
    fixed[count:, count:], bends[count:, count:] = held.T @ held, np.diag(spreads**-2.0) - along
    first = np.concatenate([stored.ravel(), offsets, spreads * fitted[:, 0]])
    weights = Weights(
        tuple(anchor.tolist()), tuple(scale.tolist()), 1.0, ranges, tuple(first.tolist())
    )
    return Start(
        weights, fixed, bends, len(spreads) - free.shape[1], np.append(np.zeros(count), spreads)
    )


def trained_ranges(samples: Floats, anchor: Floats) -> tuple[tuple[float, float], ...]:
    low, high = np.minimum(samples.min(axis=0), anchor), np.maximum(samples.max(axis=0), anchor)
    return tuple(zip(low.tolist(), high.tolist(), strict=True))


def _points(network: Network, scaled: Floats) -> tuple[Floats, Floats]:
    """The scaled inputs at which the network is matched to the sketch, and their weights."""
    if scaled.shape[1] > 1:
        points = scaled[:: 1 + len(scaled) // 500]
        return points, np.full(len(points), 1 / len(points))
    low, high = min(scaled.min(), 0), max(scaled.max(), 0) * (1.5 if network.negative else 1)
    roots = np.linspace(-np.cbrt(-low), np.cbrt(high or float(low == 0)), 600)
    return roots[:, None] ** 3, np.gradient(roots**3)


def _spline_units(
    network: Network, role: Role, grid: Floats, target: Floats, met: Floats
) -> tuple[Floats, Floats]:
    """Knees crowd near zero amount or time, where the data are, and where the sketch bends.

    Ramps rise away from the anchor, after one unit that is straight. Those of `neg` fall to zero.
    """

    def cumulative(density: Floats) -> Floats:
        total = np.cumsum(density * np.gradient(grid))
        return total / total[-1]

    inside = grid <= met.max() if met.max() > 0 else np.ones(len(grid), bool)
    from_zero = network.negative or any(role.on_amounts)
    shares = cumulative(inside * (abs(grid) + 1e-4) ** (-0.5 if from_zero else 0.0))
    if role.source:
        bend = np.gradient(np.gradient(target, grid), grid)
        shares = 0.35 * shares + 0.65 * cumulative(abs(bend) ** 0.4)
    elif not from_zero:
        shares = 0.5 * shares + 0.5 * np.searchsorted(np.sort(met), grid) / len(met)
    count = network.hidden - (not network.negative)
    places = np.arange(count + 2) / (count + (0.02 if network.negative else 1))
    edges = np.interp(places, shares + 1e-9 * grid, grid)
    knees = edges[1:-1]
    widths = ROUNDING * np.maximum(np.diff(edges[:-1]), 1e-5)
    slopes = {"softplus": 1 / (SHARPNESS * widths), "tanh": 0.3 / widths}.get(
        network.activation, np.ones(count)
    )
    slopes = slopes * (-1 if network.negative else np.where(knees < 0, -1, 1))
    if network.negative:
        return slopes[None], -slopes * knees
    straight, offset = (0.2, 0.0) if network.activation == "tanh" else (1.0, 0.5 - grid[0])
    return np.append(straight, slopes)[None], np.append(offset, -slopes * knees)


def _random_units(
    network: Network, role: Role, points: Floats, random: np.random.Generator
) -> tuple[Floats, Floats]:
    """A straight unit for each input, then ramps in random directions through the data's points."""
    inputs = points.shape[1]
    inner = random.standard_normal((inputs, network.hidden))
    inner *= 1 / (SHARPNESS * KNEE_WIDTH) / np.linalg.norm(inner, axis=0)
    inner = -abs(inner) if network.negative else inner
    offsets = -np.einsum(
        "hi,ih->h", points[random.integers(len(points), size=network.hidden)], inner
    )
    straight = 0 if network.negative else min(inputs, network.hidden)
    is_tanh = network.activation == "tanh"
    inner[:, :straight] = np.eye(inputs, straight) * (0.2 if is_tanh else 1.0)
    offsets[:straight] = 0.0 if is_tanh else 0.5 - points.min(axis=0)[:straight]
    return inner, offsets


def _units_of(network: Network) -> tuple[Floats, Floats]:
    assert network.weights
    layers = np.reshape(network.weights.values[: network.size - network.bias], (-1, network.hidden))
    return -(layers[:-2] ** 2) if network.negative else layers[:-2], layers[-2]


def _features(
    network: Network, role: Role, inner: Floats, offsets: Floats, points: Floats
) -> Floats:
    """What each output weight adds to the anchored network, at each point."""

    def units(u: Floats) -> Floats:
        z = u @ inner + offsets
        if network.activation == "tanh":
            return np.tanh(z) + network.negative
        return (
            np.maximum(z, 0)
            if network.activation == "relu"
            else np.logaddexp(0, SHARPNESS * z) / SHARPNESS
        )

    if network.bias:
        return np.column_stack([units(points), np.ones(len(points))])
    kept = np.logical_not(role.on_amounts) & any(role.on_amounts)
    return units(points) - (0 if network.negative else units(points * kept))


def _spreads(network: Network, inner: Floats, features: Floats, measure: Floats) -> Floats:
    """Each ramp may bend the line as much as any other, or if it dies away, move as much drug."""
    if network.negative or network.activation == "tanh":
        sizes = measure @ abs(features)
    else:
        sizes = np.append(np.linalg.norm(inner, axis=0), [1.0] * network.bias)
    return 1 / np.maximum(sizes, 1e-9 * sizes.max())
