"""A network of one hidden layer or two, with its derivatives by its inputs and its weights."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pkdsl.engines.portable.backend import Array, Backend
from pkdsl.model.ir import SHARPNESS


def plain_softplus(z: np.ndarray, sharpness: float) -> np.ndarray:
    return np.logaddexp(0.0, sharpness * z) / sharpness


class Architecture(NamedTuple):
    name: str
    inputs: int
    hidden: int
    activation: str
    negative: bool
    """Whether the input weights are `-inner**2`."""
    bias: bool
    second: int = 0
    """The units of a second hidden layer."""

    @property
    def size(self) -> int:
        last = (self.hidden + 2) * self.second or self.hidden
        return (self.inputs + 1) * self.hidden + last + self.bias

    def split(self, weights: Array) -> tuple[Array, ...]:
        """The inner weights as inputs by units, the offsets, the outer weights and any bias. Then
        a second layer's weights, with its offsets as the last row."""
        start, end = (self.inputs + 1) * self.hidden, self.size - self.bias
        first = weights[:start].reshape(-1, self.hidden)
        last = weights[start:end].reshape(-1, self.second or self.hidden)
        return first[:-1], first[-1], last[-1], weights[end:], last[:-1]


class Perceptron:
    """`sum(outer * activation(inputs @ inner + offsets)) + bias`, of inputs that are scaled.

    A second layer stands between that activation and `outer`.
    """

    def __init__(self, backend: Backend, form: Architecture, weights: Sequence[Array]) -> None:
        self.backend, self.form = backend, form
        self.raw, self.offsets, self.outer, self.bias, self.middle = weights
        self.inner = -(self.raw**2) if form.negative else self.raw

    def __call__(self, *inputs: Array) -> Array:
        return self._output(self._levels(inputs))

    def at(self, points: Array) -> Array:
        """The same for an array whose last axis holds the inputs."""
        return self._output(points @ self.inner + self.offsets)

    def layers(self) -> list[tuple[Array, Array]]:
        """Each layer's matrix, as outputs by inputs, and offsets, around the plain activation."""
        is_raised = self.form.negative and self.form.activation == "tanh"
        bias = self.bias.sum() + is_raised * self.outer.sum()
        second = [(self.middle[:-1].T, self.middle[-1])] if self.form.second else []
        return [(self.inner.T, self.offsets), *second, (self.outer[None], bias[None])]

    def slope(self, by: tuple[int, ...], *inputs: Array) -> Array:
        """The first or second derivative by the inputs that `by` numbers."""
        return self._last_layer(self._levels(inputs), by) @ self.outer

    def by_weights(self, inputs: Array, by: int | None = None) -> Array:
        """For tasks by inputs, the derivative by each weight of the output, or of its slope."""
        levels, along = self._levels(list(inputs.T)), () if by is None else (by,)
        pull, pull_slope, by_middle = self.outer, 0.0, []
        if self.form.second:
            pull, pull_slope, by_middle = self._through_second_layer(levels, along)
        rise = self._activation(levels, 1)
        by_offsets = pull * rise
        if by is not None:
            by_offsets = pull_slope * rise + pull * self._activation(levels, 2) * self.inner[by]
        by_inner = [u[:, None] * by_offsets for u in inputs.T]
        if by is not None:
            by_inner[by] = by_inner[by] + pull * rise
        if self.form.negative:
            by_inner = [-2 * raw * slope for raw, slope in zip(self.raw, by_inner, strict=True)]
        by_bias = self.backend.zeros(len(inputs), int(self.form.bias)) + float(by is None)
        parts = [*by_inner, by_offsets, *by_middle, self._last_layer(levels, along), by_bias]
        return self.backend.xp.concatenate(parts, -1)

    def _through_second_layer(
        self, levels: Array, along: tuple[int, ...]
    ) -> tuple[Array, Array, list[Array]]:
        """The output's derivatives by the first layer's activities, their slopes along an input,
        and the derivatives by the second layer's weights of the output or of that slope."""
        matrix, above, first = self.middle[:-1], self._above(levels), self._activation(levels, 0)
        by_above = by_offsets = self.outer * self._activation(above, 1)
        by_matrix = first[:, :, None] * by_above[:, None]
        if along:
            moved = self._first_layer(levels, along)
            by_offsets = self.outer * self._activation(above, 2) * (moved @ matrix)
            by_matrix = moved[:, :, None] * by_above[:, None]
            by_matrix = by_matrix + first[:, :, None] * by_offsets[:, None]
        by_matrix = by_matrix.reshape(len(levels), self.form.hidden * self.form.second)
        return by_above @ matrix.T, by_offsets @ matrix.T, [by_matrix, by_offsets]

    def _first_layer(self, levels: Array, by: tuple[int, ...]) -> Array:
        """Its activities, or their derivatives by the inputs that `by` numbers."""
        activities = self._activation(levels, len(by))
        for k in by:
            activities = activities * self.inner[k]
        return activities

    def _last_layer(self, levels: Array, by: tuple[int, ...]) -> Array:
        """The same of the layer that `outer` weighs."""
        if self.form.second:
            matrix, above = self.middle[:-1], self._above(levels)
            activities = self._activation(above, len(by))
            for k in by:
                activities = activities * (self._first_layer(levels, (k,)) @ matrix)
            if len(by) == 2:
                bend = self._first_layer(levels, by) @ matrix
                activities = activities + self._activation(above, 1) * bend
            return activities
        return self._first_layer(levels, by)

    def _above(self, levels: Array) -> Array:
        """The second layer's levels, from those of the first."""
        return self._activation(levels, 0) @ self.middle[:-1] + self.middle[-1]

    def _output(self, levels: Array) -> Array:
        if self.form.second:
            levels = self._above(levels)
        output = self._activation(levels, 0) @ self.outer
        return output + self.bias[0] if self.form.bias else output

    def _levels(self, inputs: Sequence[Array]) -> Array:
        levels = self.offsets
        for k, u in enumerate(inputs):
            levels = levels + self.backend.array(u)[..., None] * self.inner[k]
        return levels

    def _activation(self, z: Array, order: int) -> Array:
        if self.form.activation == "relu":
            return z * (z > 0) if order == 0 else self.backend.array(z > 0) * (order == 1)
        if self.form.activation == "tanh":
            if order == 0:
                return 2 * self._expit(2 * z) if self.form.negative else self.backend.xp.tanh(z)
            up, down = self._expit(2 * z), self._expit(-2 * z)
            return 4 * up * down if order == 1 else 8 * up * down * (down - up)
        if order == 0:
            return self.backend.softplus(z, SHARPNESS)
        on = self._expit(SHARPNESS * z)
        return on if order == 1 else SHARPNESS * on * self._expit(-SHARPNESS * z)

    def _expit(self, z: Array) -> Array:
        return self.backend.xp.exp(-self.backend.softplus(-z, 1.0))
