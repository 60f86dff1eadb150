"""The prior on a network's weights: its start, plus independent departures from it.

Each kind of departure is a variance component, `sqrt(variance) * root @ z` with standard normal
`z`. Most are smooth random functions on some scale of the input, carried to the weights by least
squares. The data then choose among the scales through the variances (see `evidence`).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from pkdsl.engines.contract import Floats
from pkdsl.estimation.networks.basis import Basis, knee_edges
from pkdsl.estimation.networks.layers import layer_inputs, units_of
from pkdsl.estimation.networks.parametric_start import Form
from pkdsl.estimation.networks.scalings import height_and_width, scalings, standard_scores
from pkdsl.estimation.networks.units import SMALLEST, Function, is_product, knee_width
from pkdsl.likelihood.transform import trained_weights
from pkdsl.model.ir import Network

SMOOTHNESS = 2.0
"""The j-th cosine of a random function has the SD `j**-SMOOTHNESS`: 2 is a cubic spline's prior."""


@dataclass(frozen=True, eq=False)
class Component:
    root: Floats
    """By weight and standard normal variable."""
    is_estimated: bool = True
    """Whether the data set its variance, which otherwise is 1."""
    has_size: bool = False
    """If not, it is scaled until a draw changes the predictions by about their own size."""
    moves_knees: bool = False


@dataclass(frozen=True, eq=False)
class NetworkPrior:
    mean: Floats
    components: list[Component]
    scalings: Floats | None = None
    """Those that it was built around, if the network `is_product`."""


def prior_of(basis: Basis, form: Form, learned: Function | None = None) -> NetworkPrior:
    """Over all of a network's weights. The first component is a departure of about size 1."""
    network, inputs = basis.network, basis.inputs
    if is_product(network, basis.role):
        return _of_product(basis, form, learned or form)
    roots = list(_of_one_input(basis, form) if inputs.shape[1] == 1 else _of_several(basis))
    directions = basis.output_weights(form.slopes(inputs))
    if basis.role.source and inputs.shape[1] == 1:
        # Only the form's last theta, the absorbed fraction, may change the area under the curve.
        areas = np.trapezoid(basis.features, inputs[:, 0], axis=0)
        fraction = directions[:, -1:]
        kept = np.eye(len(fraction)) - fraction * areas / (areas @ fraction)
        roots, directions[:, :-1] = [kept @ root for root in roots], kept @ directions[:, :-1]

    components = [Component(basis.placed(root)) for root in roots]
    for direction, theta, sd in zip(directions.T, form.thetas, form.relative_sds, strict=True):
        root = direction[:, None] * (sd * theta.value if sd else 1.0)
        components.append(Component(basis.placed(root), is_estimated=False, has_size=bool(sd)))
    if network.bias:
        components.append(Component(np.eye(network.size)[:, -1:], is_estimated=False))
    if trained_weights(network)[0]:
        components += [
            Component(root, has_size=True, moves_knees=True) for root in _of_knees(basis)
        ]
    return NetworkPrior(basis.matching(form), components)


def _smooth(count: int, scale: Floats, at_anchor: float | None = None) -> Floats:
    """A line and so many cosines, over the range of a scale that rises with the input."""
    orders = np.arange(1, count + 1)

    def terms(values: Floats) -> Floats:
        s = (values[:, None] - scale[0]) / (scale[-1] - scale[0])
        return np.hstack([2 * s - 1, np.cos(np.pi * orders * s) / orders**SMOOTHNESS])

    return terms(scale) - (0 if at_anchor is None else terms(np.array([at_anchor])))


def _of_product(basis: Basis, form: Form, learned: Function) -> NetworkPrior:
    """One smooth curve of the amount, whose height and width the other inputs scale as they do in
    `learned`. What they do beyond that, and what their squares do, are further departures."""
    lead, inputs = basis.role.on_amounts.index(True), basis.inputs
    scores, powers = standard_scores(basis, inputs), scalings(basis, learned)
    heights, widths = np.exp(scores @ powers).T
    amounts = np.tile(basis.weights.anchor, (len(inputs), 1))
    amounts[:, lead] = inputs[:, lead] * widths
    u, least = np.maximum(basis.points[:, lead], 0) * widths, np.median(abs(basis.met[:, lead]))
    logarithm, count = np.log(u + least + SMALLEST), sum(basis.network.widths) // 3
    curves = (
        _smooth(count, logarithm, np.log(least + SMALLEST)),
        u[:, None] * _smooth(count, logarithm),
    )

    def root(values: Floats) -> Floats:
        return basis.placed(basis.output_weights(values))

    components = [
        Component(root((heights * other)[:, None] * curve))
        for other in [1.0, *scores.T, *scores.T**2]
        for curve in curves
    ]
    effects = height_and_width(basis, learned)
    free = [heights * u, *(score * effect for score in scores.T for effect in effects.T)]
    components += [Component(root(values[:, None]), is_estimated=False) for values in free]
    components += [Component(r, has_size=True, moves_knees=True) for r in _of_knees(basis)]
    return NetworkPrior(basis.matching(lambda _: heights * form(amounts)), components, powers)


def _of_one_input(basis: Basis, form: Form) -> Iterator[Floats]:
    network, u, met = basis.network, basis.points[:, 0], basis.met[:, 0]
    edges = knee_edges(network, met)

    smooth = partial(_smooth, sum(network.widths))

    def anchored(scale: Floats) -> Floats:
        at_anchor = None if network.bias else float(np.interp(0, u, scale))
        return basis.output_weights(smooth(scale, at_anchor))

    by_knees = np.interp(u, edges, np.arange(len(edges)))
    if network.negative:
        areas = np.trapezoid(abs(basis.features), u, axis=0)
        yield np.diag(1 / np.maximum(areas, 1e-9 * areas.max()))
        if basis.role.source:
            yield basis.output_weights(form(basis.inputs)[:, None] * smooth(by_knees))
        return
    yield anchored(by_knees)
    lowest, weights = basis.inputs[0, 0], basis.weights
    if basis.role.on_amounts[0] and u[0] > -SMALLEST:
        # Receptors and enzymes act on the logarithm of a concentration, and so does a clearance.
        logarithm = np.log(np.maximum(u, 0) + max(edges[1], SMALLEST))
        yield anchored(logarithm)
        yield basis.output_weights(u[:, None] * smooth(logarithm))
    elif lowest > 0:
        yield anchored(np.log(basis.inputs[:, 0] + 0.01 * abs(weights.scale[0])))


def _of_several(basis: Basis) -> Iterator[Floats]:
    """Independent output weights, in one group for each input that leads some units."""
    network, features = basis.network, basis.features
    sizes = np.sqrt(np.mean(features**2, axis=0)) if network.negative else features.std(axis=0)
    sizes = np.where(sizes > 1e-9 * sizes.max(), sizes, np.inf)
    reach = abs(units_of(network, basis.met)[0]) * basis.met.std(axis=0)[:, None]
    is_oblique = np.sort(reach, axis=0)[-2] > 0.05 * reach.max(axis=0)
    groups = np.where(is_oblique, -1, reach.argmax(axis=0))
    for group in np.unique(groups):
        members = np.flatnonzero(groups == group)
        yield np.diag(1 / sizes)[:, members] / np.sqrt(len(members))


def _of_knees(basis: Basis) -> Iterator[Floats]:
    """Each ramp may shift by about its width, and for each input tilt by as much over the points
    that lie in its knee. A second layer's many inputs share one variance."""
    first, *later = layer_inputs(basis.network, basis.points)
    yield from _of_layer(basis.network, *first, 0)
    for inputs, weights in later:
        *tilts, shifts = (
            root[:, 1:] for root in _of_layer(basis.network, inputs, weights, first[1].size)
        )
        if shifts.size:
            yield from (np.hstack(tilts) / np.sqrt(len(tilts)), shifts)


def _of_layer(network: Network, points: Floats, weights: Floats, start: int) -> Iterator[Floats]:
    """The tilts along each of its inputs, and then the shifts. `start` is its weights' place."""
    slopes, offsets, width = weights[:-1], weights[-1], knee_width(network)
    nearness = np.exp(-abs(points @ slopes + offsets) / width)
    is_bent = nearness.max(axis=0) > 1e-6
    nearness = (nearness + 1e-12) / (nearness + 1e-12).sum(axis=0)
    hidden, first_offset = len(offsets), start + slopes.size
    units = np.arange(hidden)
    for k, u in enumerate(points.T):
        centres = u @ nearness
        deviations = np.sqrt(((u[:, None] - centres) ** 2 * nearness).sum(axis=0))
        tilts = is_bent * width / (deviations + 0.1 * u.std() + SMALLEST)
        changes = tilts
        if network.negative:  # the stored weight is the square root of minus the slope
            assert network.weights
            stored = np.array(network.weights.values[k * hidden :][:hidden])
            changes = np.sqrt(stored**2 + tilts) - abs(stored)
            tilts = -2 * stored * changes
        root = np.zeros((network.size, hidden))
        root[start + k * hidden + units, units] = changes
        root[first_offset + units, units] = -centres * tilts
        yield root
    yield np.eye(network.size, hidden, -first_offset) * is_bent * width
