"""A network's sign and monotony, as inequalities on its weights."""

from dataclasses import replace

import numpy as np

from pkdsl.engines.contract import Floats
from pkdsl.engines.networks.learned import Learned
from pkdsl.model.ir import Model, Network

BEYOND = 0.25
"""The fraction of the trained range past its ends over which a shape is held too."""

MARGIN = 1e-5
"""Of the scale of an inequality. It keeps the shape between the points at which it is held."""

MOST_ROUNDS = 30


class Shape:
    """The inequalities are held at many points, and are linear in the output weights."""

    def __init__(
        self,
        model: Model,
        network: Network,
        *,
        sign: int = 0,
        direction: int = 0,
        dose_factor: float = 0.0,
        met: Floats | None = None,
    ) -> None:
        """The output has the `sign`, and its slope by the first input has that of `direction`. Its
        integral times `dose_factor` stays between 0 and 1. `met` are inputs that matter most."""
        self.model, self.network = model, network
        self.sign, self.direction, self.dose_factor = sign, direction, dose_factor
        is_held = sign or direction or dose_factor
        self.points = self.covering(met, BEYOND) if is_held else np.zeros((0, 0))
        self._sizes: Floats | None = None

    def covering(self, met: Floats | None, beyond: float) -> Floats:
        """Points all over the trained ranges, and a fraction of them past their ends."""
        network, weights = self.network, self.network.weights
        assert weights
        low, high = np.array(weights.ranges).T
        margin = beyond * (high - low)
        low, high = np.where(low == 0, 0.0, low - margin), high + margin
        if len(low) > 1:
            count = 2000 if self.direction else 300
            fractions = np.random.default_rng(0).uniform(-0.1, 1.1, (count, len(low))).clip(0, 1)
            return np.vstack([low + (high - low) * fractions, *([] if met is None else [met])])
        slopes, offsets = np.reshape(weights.values[: 2 * network.hidden], (2, -1))
        slopes = -(slopes**2) if network.negative else slopes
        knees = weights.anchor[0] - weights.scale[0] * offsets[slopes != 0] / slopes[slopes != 0]
        high = high + 8 * margin * bool(network.negative or self.direction)
        edges = np.unique(np.clip([*low, *knees, weights.ranges[0][1], *high], low, high))
        between = np.linspace(0, len(edges) - 1, len(edges) * (100 if self.direction else 15))
        return np.interp(between, np.arange(len(edges)), edges)[:, None]

    def linearised(self, values: Floats) -> tuple[Floats, Floats]:
        """For these weights: the values that must not be negative, and their derivatives."""
        if not len(self.points):
            return np.zeros(0), np.zeros((0, len(values)))
        network, learned = self.network, Learned.of(self.model, self.network, values)
        rows, knees = learned.by_weights(self.points), network.knees
        parts = [np.zeros((0, len(values)))]
        if self.sign:
            parts.append(self.sign * rows)
        if self.direction:
            nudge = 1e-6 * learned.weights.scale[0] * np.eye(len(network.inputs))[0]
            parts.append(self.direction * (learned.by_weights(self.points + nudge) - rows))
        shape = np.vstack(parts)
        if self._sizes is None:
            sizes = np.linalg.norm(shape[:, knees:], axis=1)
            self._sizes = np.where(sizes > 1e-9 * sizes.max(initial=0), sizes, np.inf)
        shape /= self._sizes[:, None]
        margins = MARGIN * np.isfinite(self._sizes) * abs(values[knees:]).mean()
        levels = shape[:, knees:] @ values[knees:] - margins
        if self.dose_factor and len(network.inputs) == 1:
            slices = np.diff(self.points, axis=0) * (rows[1:] + rows[:-1]) / 2
            areas = self.dose_factor * np.cumsum(slices, axis=0)
            # A negative amount would be eliminated too, and so make drug beyond the limit.
            areas = np.vstack([self.dose_factor * self.points[1] * rows[0], areas])
            entered = areas[:, knees:] @ values[knees:]
            levels = np.concatenate([levels, 1 - entered, entered])
            shape = np.vstack([shape, -areas, areas])
        return levels, shape


def mended_draw(model: Model, network: Network, drawn: Network) -> Network:
    """For weights drawn around those of a fit's `network`, the nearest that mean what they should.

    Their covariance is that of the network linearised in its weights, so the output weights make
    up for what moved knees do beyond that. A monotone network then gets its shape back.
    """
    assert network.weights and drawn.weights
    fitted, values = np.array(network.weights.values), np.array(drawn.weights.values)
    knees = network.knees
    if not network.direction and (fitted == values)[:knees].all():
        return drawn
    shape = Shape(model, network, direction=network.direction)
    points, at_fit = shape.covering(None, 0.0), Learned.of(model, network)
    wanted = at_fit(points) + at_fit.by_weights(points) @ (values - fitted)
    features = Learned.of(model, network, values).by_weights(points)[:, knees:]
    sizes = np.linalg.norm(features, axis=0) + 1e-100
    gram = (features / sizes).T @ (features / sizes) + 1e-9 * np.eye(len(sizes))
    root = np.linalg.inv(np.linalg.cholesky(gram)).T / sizes[:, None]
    values[knees:] += root @ (features @ root).T @ (wanted - features @ values[knees:])
    levels, rows = shape.linearised(values)
    values[knees:] += root @ shortest_step(rows[:, knees:] @ root, levels)[0]
    return replace(drawn, weights=replace(drawn.weights, values=tuple(values.tolist())))


def shortest_step(rows: Floats, levels: Floats) -> tuple[Floats, Floats]:
    """The shortest `step` with `levels + rows @ step >= 0`, and the Lagrange multipliers.

    This is least distance programming (Lawson and Hanson 1974, chapter 23), on a growing set of
    the inequalities that are violated most.
    """
    step, multipliers = np.zeros(rows.shape[1]), np.zeros(len(rows))
    sizes = np.linalg.norm(rows, axis=1)
    sizes = np.where(sizes > 0, sizes, np.inf)
    rows, levels, chosen = rows / sizes[:, None], levels / sizes, np.zeros(0, int)
    length = -levels.min(initial=0)
    for _ in range(MOST_ROUNDS if length > 0 else 0):
        slack = levels + rows @ step
        violated = np.flatnonzero(slack < -1e-9 * length)
        if not len(violated):
            break
        from scipy.optimize import nnls

        violated = violated[np.argsort(slack[violated])]
        chosen = np.union1d(chosen, violated[:: 1 + len(violated) // len(step)])
        matrix = np.vstack([rows[chosen].T, -levels[chosen] / length])
        found, residual = nnls(matrix, np.eye(len(matrix))[-1], maxiter=100 * len(chosen))
        if residual < 1e-7:  # the inequalities contradict each other
            break
        found *= length / residual**2
        step, multipliers[:] = found @ rows[chosen], 0.0
        multipliers[chosen] = found / sizes[chosen]
        chosen = chosen[found > 0]
    return step, multipliers
