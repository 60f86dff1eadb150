"""What the shared code asks of an array library and its solver."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np

Array = Any
"""An array of the backend's kind, in double precision."""

STIFF = -1
"""A failure, beside those of `CAUSES`: the backend's solver would need too many steps."""


class SolverError(Exception):
    """At least one task of a segment cannot be integrated."""

    def __init__(self, status: int) -> None:
        self.status = status


class Backend(Protocol):
    xp: Any
    """The library, for the functions that NumPy and torch spell alike."""
    batched: bool
    """Whether the solver takes many tasks at once."""
    tolerance: float

    def array(self, values: Any) -> Array:
        """Numbers or arrays of any kind, as this backend's."""

    def numpy(self, values: Array) -> np.ndarray:
        """The values, for reading only."""

    def zeros(self, *shape: int) -> Array: ...

    def columns(self, table: Array) -> Sequence[Array]:
        """A table's columns, as the model's functions take them."""

    def table(self, columns: Sequence[Array | float], tasks: int) -> Array:
        """The results of one of the model's functions, as tasks by results."""

    def replaced(self, values: Array, index: Any, new: Array | float) -> Array:
        """A copy with `copy[index] = new`."""

    def integrate(self, segment: Any, amounts: Array, times: np.ndarray) -> Array:
        """The amounts at `times`, which rise to 1 on the segment's clock; or `SolverError`."""

    def tracks(self, *values: Array) -> bool:
        """Whether the library is recording any of the values for its own differentiation."""

    def untracked(self) -> AbstractContextManager: ...

    def guarded(self, function: Callable, arguments: Sequence[Any]) -> Any:
        """Call a function whose unused results may be NaN."""

    def network(self, network: Any, form: Any) -> Any:
        """What the model's functions call, from a network's weights or from the user's own."""

    def softplus(self, z: Array, sharpness: float) -> Array: ...

    def linearised(self, function: Callable, inputs: Array) -> tuple[Array, Array]:
        """For a function of a table's columns, its results and `[task, result, input]` slopes."""
