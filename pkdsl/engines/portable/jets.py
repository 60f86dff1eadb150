"""Numbers that carry their derivatives."""

from typing import NamedTuple

import numpy as np

from pkdsl.engines.portable.backend import Array, Backend


class Jets(NamedTuple):
    """The arithmetic of arrays whose last axis holds a value and then its derivatives.

    The first derivatives are by each *direction*. At order 2 they are followed by the second
    derivatives by each of the leading `etas` directions and any direction. Sums, and products with
    plain numbers, need no help.
    """

    backend: Backend
    order: int = 0
    sizes: np.ndarray = np.zeros(0)
    """For each direction, the size of a natural change along it."""
    etas: int = 0
    first_weight: int | None = None
    """The direction at which the networks' weights begin, if they are directions."""

    @property
    def units(self) -> np.ndarray:
        """Each entry's natural size, where the value's is 1."""
        if self.order == 2:
            return 1 / np.hstack([1.0, self.sizes, *np.outer(self.sizes[: self.etas], self.sizes)])
        return 1 / np.append(1.0, self.sizes)

    @property
    def width(self) -> int:
        return 1 + (1 + self.etas) * len(self.sizes) if self.order == 2 else 1 + len(self.sizes)

    @property
    def first(self) -> slice:
        return slice(1, 1 + len(self.sizes))

    @property
    def second(self) -> slice:
        return slice(self.first.stop, None)

    @property
    def by_etas(self) -> slice:
        return slice(1, 1 + self.etas)

    def constant(self, values: Array) -> Array:
        values = self.backend.array(values)[..., None]
        rest = self.backend.zeros(*values.shape[:-1], self.width - 1)
        return self.backend.xp.concatenate([values, rest], -1)

    def seeded(self, values: Array, entries: np.ndarray, first: int = 0) -> Array:
        """Jets of vectors whose `entries` are themselves the directions from `first` on."""
        seeds = np.zeros((values.shape[-1], self.width))
        if self.order:
            seeds[entries, 1 + first + np.arange(len(entries))] = 1
        return self.constant(values) + self.backend.array(seeds)

    def values(self, jets: Array) -> np.ndarray:
        return self.backend.numpy(jets)[..., 0]

    def moved(self, jets: Array, values: np.ndarray) -> Array:
        """The same derivatives at other values."""
        return jets - self.constant(self.values(jets)) + self.constant(values)

    def product(self, a: Array, b: Array) -> Array:
        if not self.order:
            return a * b
        result = a[..., :1] * b
        result[..., 1:] += b[..., :1] * a[..., 1:]
        if self.order == 2:
            result[..., self.second] += self._outer(a, b) + self._outer(b, a)
        return result

    def quotient(self, a: Array, b: Array) -> Array:
        """Newton's method on `q * b = a` gains one order of derivatives at each step."""
        result = a / b[..., :1]
        for _ in range(self.order):
            result = result + (a - self.product(result, b)) / b[..., :1]
        return result

    def chain(self, values: Array, slopes: Array, curvatures: Array | None, inputs: Array) -> Array:
        """The jets of a function, from its `[task, output, input, input]` partial derivatives."""
        parts = [values[..., None], slopes @ inputs[..., 1:]]
        if self.order == 2 and curvatures is not None:
            inputs, result = inputs[:, None], self.backend.xp.concatenate(parts, -1)
            second = inputs[..., self.by_etas].mT @ curvatures @ inputs[..., self.first]
            result[..., self.second] += _flat(second)
            return result
        return self.backend.xp.concatenate(parts, -1)

    def _outer(self, a: Array, b: Array) -> Array:
        return _flat(a[..., self.by_etas, None] * b[..., None, self.first])


def _flat(matrices: Array) -> Array:
    *others, rows, columns = matrices.shape
    return matrices.reshape(*others, rows * columns)
