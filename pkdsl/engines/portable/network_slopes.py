"""A network's derivatives by its inputs and its weights."""

from collections.abc import Sequence

from pkdsl.engines.portable.backend import Array
from pkdsl.engines.portable.networks import Perceptron
from pkdsl.model.ir import SHARPNESS


class Differentiable(Perceptron):
    """As the model's functions call it: with an argument for each input."""

    def __call__(self, *inputs: Array) -> Array:
        output = self.slope((), *inputs)
        return output + self.bias[0] if self.form.bias else output

    def slope(self, by: tuple[int, ...], *inputs: Array) -> Array:
        """The first or second derivative by the inputs that `by` numbers."""
        return self._last_layer(self._levels(inputs), by) @ self.outer

    def by_weights(self, inputs: Array, by: int | None = None) -> Array:
        """For tasks by inputs, the derivative by each weight of the output, or of its slope."""
        levels, along = self._levels(list(inputs.T)), () if by is None else (by,)
        pull, pull_slope, by_middle = self.outer, 0.0, list[Array]()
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

    def _levels(self, inputs: Sequence[Array]) -> Array:
        levels = self.offsets
        for k, u in enumerate(inputs):
            levels = levels + self.backend.array(u)[..., None] * self.inner[k]
        return levels

    def _activation(self, z: Array, order: int) -> Array:
        """The activity, or its first or second derivative."""
        if order == 0:
            return self._activity(z)
        if self.form.activation == "relu":
            return self.backend.array(z > 0) * (order == 1)
        if self.form.activation == "tanh":
            up, down = self._expit(2 * z), self._expit(-2 * z)
            return 4 * up * down if order == 1 else 8 * up * down * (down - up)
        on = self._expit(SHARPNESS * z)
        return on if order == 1 else SHARPNESS * on * self._expit(-SHARPNESS * z)
