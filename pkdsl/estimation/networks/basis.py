"""A network's units, and the weights with which they match a given function."""

from dataclasses import dataclass, replace

import numpy as np

from pkdsl.engines.contract import Floats
from pkdsl.engines.networks.learned import Learned
from pkdsl.estimation.networks.layers import GAIN, linear_weights, units_of
from pkdsl.estimation.networks.roles import Role
from pkdsl.estimation.networks.units import Function, extent, hidden_weights, is_product
from pkdsl.model.ir import Model, Network, Weights

MOST_POINTS = 400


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
    """By point, what each of the `linear_weights` adds to the output."""

    @property
    def weights(self) -> Weights:
        assert self.network.weights
        return self.network.weights

    @property
    def inputs(self) -> Floats:
        """The points in the data's units."""
        return self.weights.anchor + self.weights.scale * self.points

    def placed(self, changes: Floats) -> Floats:
        """Columns over the `linear_weights`, as columns over all weights."""
        whole = np.zeros((self.network.size, changes.shape[1]))
        whole[linear_weights(self.network)] = changes
        return whole

    def output_weights(self, values: Floats) -> Floats:
        """By least squares, for each column of values at the points."""
        features, ridge = self.features, 1e-10 if self.points.shape[1] == 1 else 1e-8
        if is_product(self.network, self.role):  # relative errors count, as in a clearance
            rows = np.linalg.norm(features, axis=1, keepdims=True) + 1e-300
            features, values = features / rows, values / rows
        sizes = np.linalg.norm(features, axis=0)
        sizes = np.maximum(sizes, 1e-9 * sizes.max(initial=0) + 1e-300)
        unit = features / sizes
        return (
            np.linalg.solve(unit.T @ unit + ridge * np.eye(len(sizes)), unit.T @ values)
            / (sizes[:, None])
        )

    def matching(self, function: Function) -> Floats:
        """All the weights, with the output weights that come closest to the function."""
        values, linear = np.array(self.weights.values), linear_weights(self.network)
        values[linear] = 0.0
        if self.network.second and self.network.bias:  # it cancels the unit that passes on
            values[-1] = -Learned.of(self.model, self.network, values)(self.inputs[:1])[0]
            values[-1] /= self.weights.output_scale
        values[linear] += self.output_weights(function(self.inputs)[:, None])[:, 0]
        return values


def new_basis(
    model: Model,
    network: Network,
    role: Role,
    samples: Floats,
    anchor: Floats,
    function: Function,
    output_scale: float,
    random: np.random.Generator,
) -> Basis:
    """Units for the inputs in `samples`. The knees crowd where `function` is curved."""
    ranges = trained_ranges(samples, anchor)
    scale = np.array([high - low or 1.0 for low, high in ranges])
    met = (samples - anchor) / scale
    values = np.zeros(network.size)
    values[: network.knees] = hidden_weights(
        network, role, met, lambda u: function(anchor + scale * u), random
    )
    if network.second:
        values[network.knees] = GAIN * max(1.0, abs(function(samples)).max() / output_scale)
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
    elif is_product(network, role):
        # Simulation meets amounts with other etas than the fitted subjects did.
        random, lead = np.random.default_rng(0), role.on_amounts.index(True)
        points = np.column_stack([random.choice(u, MOST_POINTS) for u in met.T])
        points[:, lead] = np.quantile(met[:, lead], np.linspace(0, 1, MOST_POINTS))
    else:
        points = np.unique(met, axis=0)
        points = points[np.random.default_rng(0).permutation(len(points))[:MOST_POINTS]]
    by_weights = Learned.of(model, network).by_weights(anchor + scale * points)
    features = by_weights[:, linear_weights(network)]
    return Basis(model, network, role, met, points, features)


def trained_ranges(samples: Floats, anchor: Floats) -> tuple[tuple[float, float], ...]:
    low, high = np.minimum(samples.min(axis=0), anchor), np.maximum(samples.max(axis=0), anchor)
    return tuple(zip(low.tolist(), high.tolist(), strict=True))


def knee_edges(network: Network, met: Floats) -> Floats:
    """For one input: the two ends of its scaled range, and the knees between them."""
    (slopes,), offsets = units_of(network, met[:, None])
    low, high = extent(network, met)
    knees = -offsets[slopes != 0] / slopes[slopes != 0]
    return np.unique(np.clip([low, *knees, high], low, high))
