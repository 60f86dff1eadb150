"""A network of two layers that starts as one of a single layer does.

The first layer has a straight unit for each input, and some of the ramps. The second makes the
other ramps out of those straight units. Its first unit stays far from its knee, and passes on a
sum of the first layer's activities. So the output is linear in the weights into that unit and in
the other units' output weights, and training treats these as it does a single layer's. Depth
comes in where the data move the second layer's knees, which the first layer's ramps can bend.
"""

import numpy as np

from pkdsl.engines.contract import Floats, Integers
from pkdsl.engines.networks.learned import activities
from pkdsl.errors import ModelError
from pkdsl.model.ir import Network

GAIN = 300.0
"""The output weight of the unit that passes on, for outputs of about 1. It keeps that unit's
argument within a straight stretch of its activation."""


def in_two_layers(network: Network, units: Floats, met: Floats) -> Floats:
    """The hidden layers' weights. Each column of `units` has one's slopes and then its offset, and
    the straight ones come first."""
    count, total = met.shape[1], network.hidden + network.second - 1
    if network.hidden < count:
        raise ModelError(
            f"the network {network.name} has {count} inputs, and only {network.hidden} units in its"
            f" first layer\nhelp: write hidden = ({count + 4}, {network.second})"
        )
    ramps = np.linspace(count, total - 1, network.hidden - count).round().astype(int)
    own = np.append(np.arange(count), ramps)
    first, later = units[:, own], np.delete(units[:, :total], own, axis=1)
    straight = activities(network, met @ first[:-1, :count] + first[-1, :count])
    ones, second = np.ones((len(met), 1)), np.zeros((network.hidden + 1, network.second))
    levels = np.hstack([met, ones]) @ later
    second[[*range(count), -1], 1:] = np.linalg.lstsq(np.hstack([straight, ones]), levels)[0]
    second[-1, 0] = network.activation != "tanh"
    return np.append(first, second)


def linear_weights(network: Network) -> Integers:
    """The places of the weights that the output is linear in: one for each unit, and the bias."""
    last = np.arange(network.knees, network.size)
    if not network.second:
        return last
    first = (len(network.inputs) + 1) * network.hidden
    return np.append(first + network.second * np.arange(network.hidden), last[1:])


def layer_inputs(network: Network, points: Floats) -> list[tuple[Floats, Floats]]:
    """For each hidden layer, its inputs at the points, and its weights by input and unit with the
    offsets as the last row."""
    assert network.weights
    end = (len(network.inputs) + 1) * network.hidden
    first = np.reshape(network.weights.values[:end], (-1, network.hidden))
    if network.negative:
        first[:-1] = -(first[:-1] ** 2)
    if not network.second:
        return [(points, first)]
    second = np.reshape(network.weights.values[end : network.knees], (-1, network.second))
    return [(points, first), (activities(network, points @ first[:-1] + first[-1]), second)]


def units_of(network: Network, met: Floats) -> tuple[Floats, Floats]:
    """The slopes by input and unit, and the offsets, in the order of `linear_weights`. Those of a
    second layer are of the planes that come closest to its arguments."""
    (_, units), *later = layer_inputs(network, met)
    for inputs, second in later:
        levels = inputs @ second[:-1, 1:] + second[-1, 1:]
        planes = np.linalg.lstsq(np.column_stack([met, np.ones(len(met))]), levels)[0]
        units = np.hstack([units, planes])
    return units[:-1], units[-1]
