"""What the shared code asks of an array library and its solver."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

Array = Any
"""An array of the backend's kind, in double precision."""

STIFF = -1
"""A failure, beside those of `CAUSES`: the backend's solver would need too many steps."""


class SolverError(Exception):
    """At least one task of a segment cannot be integrated."""

    def __init__(self, status: int) -> None:
        self.status = status


class Backend(ABC):
    xp: Any
    """The library, for the functions that NumPy and torch spell alike."""
    batched: bool
    """Whether the solver takes many tasks at once."""

    def __init__(self, tolerance: float) -> None:
        self.tolerance = tolerance

    @abstractmethod
    def array(self, values: Any) -> Array:
        """Numbers or arrays of any kind, as this backend's."""

    @abstractmethod
    def numpy(self, values: Array) -> np.ndarray:
        """The values, for reading only."""

    @abstractmethod
    def zeros(self, *shape: int) -> Array: ...

    @abstractmethod
    def columns(self, table: Array) -> Sequence[Array]:
        """A table's columns, as the model's functions take them."""

    @abstractmethod
    def table(self, columns: Sequence[Array | float], tasks: int) -> Array:
        """The results of one of the model's functions, as tasks by results."""

    @abstractmethod
    def replaced(self, values: Array, index: Any, new: Array | float) -> Array:
        """A copy with `copy[index] = new`."""

    @abstractmethod
    def integrate(self, segment: Any, amounts: Array, times: np.ndarray) -> Array:
        """The amounts at `times`, which rise to 1 on the segment's clock; or `SolverError`."""

    @abstractmethod
    def tracks(self, *values: Array) -> bool:
        """Whether the library is recording any of the values for its own differentiation."""

    @abstractmethod
    def untracked(self) -> AbstractContextManager: ...

    @abstractmethod
    def guarded(self, function: Callable, arguments: Sequence[Any]) -> Any:
        """Call a function whose unused results may be NaN."""

    @abstractmethod
    def network(self, network: Any, form: Any) -> Any:
        """A `Perceptron`, or a network of the user's own, as the model's functions call it."""

    @abstractmethod
    def softplus(self, z: Array, sharpness: float) -> Array: ...

    def linearised(self, function: Callable, inputs: Array) -> tuple[Array, Array]:
        """For a function of a table's columns, its results and `[task, result, input]` slopes.

        Only a backend that differentiates by itself has it.
        """
        raise NotImplementedError
