"""A network's first weights, and the shape of the prior around them.

With one input, hidden units are ramps whose knees are spread over the inputs, so the network is a
spline, and a prior on its output weights is a penalty on its curvature.
"""

from dataclasses import dataclass, replace

import numpy as np

from pkdsl.engines.contract import Floats
from pkdsl.engines.learned import Learned
from pkdsl.estimation.networks.parametric_start import Form
from pkdsl.estimation.networks.roles import Role
from pkdsl.model.ir import SHARPNESS, Model, Network, Weights

ROUNDING = 0.4
"""A knee's width, as a fraction of the distance to its neighbours."""

KNEE_WIDTH = 0.08
"""With several inputs, as a fraction of their ranges."""

KNEE_SD = 0.03
"""Where a unit's slope and knee are trained, the prior lets them move by about this fraction."""


@dataclass(frozen=True, slots=True)
class Start:
    weights: Weights
    """The parametric start, as nearly as the network can draw it: also the mean of the prior."""
    fixed: Floats
    """The part of the prior's precision that does not depend on its strength."""
    roughness: Floats
    """The part that the strength multiplies."""
    rank: int
    prior_sds: Floats
    """At strength 1, each weight's standard deviation in that part."""


def start_of(
    model: Model,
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
    stored = np.sqrt(-inner) if network.negative else inner
    bare = np.concatenate([stored.ravel(), offsets, np.zeros(network.hidden + network.bias)])
    weights = Weights(
        tuple(anchor.tolist()), tuple(scale.tolist()), 1.0, ranges, tuple(bare.tolist())
    )
    features = _features(model, network, weights, anchor + scale * points)
    prior_sds = _prior_sds(network, inner, features, measure)

    weighted = features * prior_sds * np.sqrt(measure)[:, None]
    wanted = np.column_stack([target, directions]) * np.sqrt(measure)[:, None]
    gram = weighted.T @ weighted
    fitted = np.linalg.solve(
        gram + 1e-9 * gram.trace() / len(gram) * np.eye(len(gram)) + 1e-300, weighted.T @ wanted
    )
    root_precisions = [
        1 / (sd * values[t.name]) if sd else 0.0
        for t, sd in zip(form.thetas, form.relative_sds, strict=True)
    ]
    if network.bias:
        root_precisions.append(0.0)
        fitted = np.column_stack([fitted, np.eye(len(gram))[-1]])
    free = np.linalg.qr(fitted[:, 1:])[0]
    held = np.array(root_precisions)[:, None] * np.linalg.pinv(fitted[:, 1:]) / prior_sds
    along = free @ free.T / np.outer(prior_sds, prior_sds)

    sizes = np.concatenate(
        [
            np.tile(np.linalg.norm(stored, axis=0), len(inner)),
            np.maximum(abs(offsets), 2 / SHARPNESS),
        ]
    )
    fixed, roughness = np.zeros((2, network.size, network.size))
    count = len(sizes)
    fixed[:count, :count] = np.diag((KNEE_SD * np.maximum(sizes, 1e-6)) ** -2.0)
    fixed[count:, count:], roughness[count:, count:] = (
        held.T @ held,
        np.diag(prior_sds**-2.0) - along,
    )
    first = np.concatenate([stored.ravel(), offsets, prior_sds * fitted[:, 0]])
    weights = replace(weights, values=tuple(first.tolist()))
    return Start(
        weights,
        fixed,
        roughness,
        len(prior_sds) - free.shape[1],
        np.append(np.zeros(count), prior_sds),
    )


def trained_ranges(samples: Floats, anchor: Floats) -> tuple[tuple[float, float], ...]:
    low, high = np.minimum(samples.min(axis=0), anchor), np.maximum(samples.max(axis=0), anchor)
    return tuple(zip(low.tolist(), high.tolist(), strict=True))


def _points(network: Network, scaled: Floats) -> tuple[Floats, Floats]:
    """The scaled inputs at which the network is matched to its start, and their weights."""
    if scaled.shape[1] > 1:
        points = scaled[:: 1 + len(scaled) // 500]
        return points, np.full(len(points), 1 / len(points))
    low, high = min(scaled.min(), 0), max(scaled.max(), 0) * (1.5 if network.negative else 1)
    roots = np.linspace(-np.cbrt(-low), np.cbrt(high or float(low == 0)), 600)
    return roots[:, None] ** 3, np.gradient(roots**3)


def _spline_units(
    network: Network, role: Role, grid: Floats, target: Floats, met: Floats
) -> tuple[Floats, Floats]:
    """Knees crowd near zero amount or time, where the data are, and where the start is curved.

    Ramps rise away from the anchor, after one unit that is straight. Those of `neg` fall to zero.
    """

    def cumulative(density: Floats) -> Floats:
        total = np.cumsum(density * np.gradient(grid))
        return total / total[-1]

    inside = grid <= met.max() if met.max() > 0 else np.ones(len(grid), bool)
    from_zero = network.negative or any(role.on_amounts)
    fractions = cumulative(inside * (abs(grid) + 1e-4) ** (-0.5 if from_zero else 0.0))
    if role.source:
        curvature = np.gradient(np.gradient(target, grid), grid)
        fractions = 0.35 * fractions + 0.65 * cumulative(abs(curvature) ** 0.4)
    elif not from_zero:
        fractions = 0.5 * fractions + 0.5 * np.searchsorted(np.sort(met), grid) / len(met)
    count = network.hidden - (not network.negative)
    places = np.arange(count + 2) / (count + (0.02 if network.negative else 1))
    edges = np.interp(places, fractions + 1e-9 * grid, grid)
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


def _features(model: Model, network: Network, weights: Weights, inputs: Floats) -> Floats:
    """What each output weight adds to the anchored network, at each of the inputs."""
    alone = replace(model, networks=(replace(network, weights=weights),))
    by_weights = Learned(alone, network.name).by_weights(inputs)
    return by_weights[:, (len(network.inputs) + 1) * network.hidden :]


def _prior_sds(network: Network, inner: Floats, features: Floats, measure: Floats) -> Floats:
    """Equal for the change of slope at each knee; for a unit that is bounded, for its area."""
    if network.negative or network.activation == "tanh":
        sizes = measure @ abs(features)
    else:
        sizes = np.append(np.linalg.norm(inner, axis=0), [1.0] * network.bias)
    return 1 / np.maximum(sizes, 1e-9 * sizes.max())
