"""A network of one hidden layer or two."""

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
    negative: bool = False
    """Whether the input weights are `-inner**2`."""
    bias: bool = False
    second: int = 0
    """The units of a second hidden layer."""

    @property
    def size(self) -> int:
        last = (self.hidden + 2) * self.second if self.second else self.hidden
        return (self.inputs + 1) * self.hidden + last + self.bias

    def split(self, weights: Array) -> tuple[Array, ...]:
        """The inner weights as inputs by units, the offsets, the outer weights and any bias. Then
        a second layer's weights, with its offsets as the last row."""
        weights = weights.reshape(self.size)
        start, end = (self.inputs + 1) * self.hidden, self.size - self.bias
        first = weights[:start].reshape(-1, self.hidden)
        last = weights[start:end].reshape(-1, self.second if self.second else self.hidden)
        return first[:-1], first[-1], last[-1], weights[end:], last[:-1]


class Perceptron:
    """`sum(outer * activation(inputs @ inner + offsets)) + bias`, of inputs that are scaled.

    A second layer stands between that activation and `outer`.
    """

    def __init__(self, backend: Backend, form: Architecture, weights: Sequence[Array]) -> None:
        self.backend, self.form = backend, form
        self.raw, self.offsets, self.outer, self.bias, self.middle = weights
        self.inner = -(self.raw**2) if form.negative else self.raw

    def at(self, points: Array) -> Array:
        """For an array whose last axis holds the inputs."""
        levels = points @ self.inner + self.offsets
        output = self._activity(self._above(levels) if self.form.second else levels) @ self.outer
        return output + self.bias[0] if self.form.bias else output

    def layers(self) -> list[tuple[Array, Array]]:
        """Each layer's matrix, as outputs by inputs, and offsets, around the plain activation."""
        is_raised = self.form.negative and self.form.activation == "tanh"
        bias = self.bias.sum() + is_raised * self.outer.sum()
        second = [(self.middle[:-1].T, self.middle[-1])] if self.form.second else []
        return [(self.inner.T, self.offsets), *second, (self.outer[None], bias[None])]

    def _above(self, levels: Array) -> Array:
        """The second layer's levels, from those of the first."""
        return self._activity(levels) @ self.middle[:-1] + self.middle[-1]

    def _activity(self, z: Array) -> Array:
        if self.form.activation == "relu":
            return z * (z > 0)
        if self.form.activation == "tanh":
            return 2 * self._expit(2 * z) if self.form.negative else self.backend.xp.tanh(z)
        return self.backend.softplus(z, SHARPNESS)

    def _expit(self, z: Array) -> Array:
        return self.backend.xp.exp(-self.backend.softplus(-z, 1.0))
