"""A network of one hidden layer, with its derivatives by its inputs and its weights."""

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

    @property
    def size(self) -> int:
        return (self.inputs + 2) * self.hidden + self.bias

    def split(self, weights: Array) -> tuple[Array, Array, Array, Array]:
        """The inner weights as inputs by units, the offsets, the outer weights and any bias."""
        rows = weights[: self.size - self.bias].reshape(self.inputs + 2, self.hidden)
        return rows[:-2], rows[-2], rows[-1], weights[self.size - self.bias :]


class Perceptron:
    """`sum(outer * activation(inputs @ inner + offsets)) + bias`, of inputs that are scaled."""

    def __init__(self, backend: Backend, form: Architecture, weights: Sequence[Array]) -> None:
        self.backend, self.form = backend, form
        self.raw, self.offsets, self.outer, self.bias = weights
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
        return [(self.inner.T, self.offsets), (self.outer[None], bias[None])]

    def slope(self, by: tuple[int, ...], *inputs: Array) -> Array:
        """The first or second derivative by the inputs that `by` numbers."""
        weights = self.outer
        for k in by:
            weights = weights * self.inner[k]
        return self._activation(self._levels(inputs), len(by)) @ weights

    def by_weights(self, inputs: Array, by: int | None = None) -> Array:
        """For tasks by inputs, the derivative by each weight of the output, or of its slope."""
        levels = self._levels(list(inputs.T))
        activity = self._activation(levels, 0 if by is None else 1)
        change = self.outer * self._activation(levels, 1 if by is None else 2)
        gain = 1.0 if by is None else self.inner[by]
        by_inner = [u[:, None] * change * gain for u in inputs.T]
        if by is not None:
            by_inner[by] = by_inner[by] + self.outer * activity
        if self.form.negative:
            by_inner = [-2 * raw * slope for raw, slope in zip(self.raw, by_inner, strict=True)]
        by_bias = self.backend.zeros(len(inputs), int(self.form.bias)) + float(by is None)
        parts = [*by_inner, change * gain, activity * gain, by_bias]
        return self.backend.xp.concatenate(parts, -1)

    def _output(self, levels: Array) -> Array:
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
