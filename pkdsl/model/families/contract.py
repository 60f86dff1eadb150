"""What every family gives: enough to fit, simulate and check its rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from enum import Enum
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sympy import Expr

Floats = NDArray[np.float64]
Namer = Callable[[Expr], Expr]
"""Gives a value a symbol of its own, which keeps a long recursion shallow."""


class Scale(Enum):
    """What kind of value `DV` is. It decides the plots."""

    CATEGORY = "category"
    COUNT = "count"
    CONTINUOUS = "continuous"
    EVENT = "event"


class Rule(NamedTuple):
    holds: Expr
    """A condition, worth 0 or 1."""
    text: str
    """What the user is told where it does not hold."""


class Family(ABC):
    """Each method takes the arguments in the order of `parameters`.

    The symbolic ones are made of `model.functions`, so every engine can compute and differentiate
    them. The numeric ones take arrays of one shape, whose values meet the requirements.
    """

    name: str
    parameters: tuple[str, ...]
    takes_more: bool = False
    """Whether the last parameter may be followed by more of its kind."""
    options: tuple[str, ...] = ()
    scale: Scale
    takes_log: bool = False
    """Whether `LOG(Y)` may have this distribution."""
    takes_censoring: bool = False

    @abstractmethod
    def log_density(self, y: Expr, /, *arguments: Expr) -> Expr:
        """With all of its constants. It need only be right where the rules hold."""

    @abstractmethod
    def support(self, y: Expr, /, *arguments: Expr) -> Rule:
        """The values that `DV` may have."""

    @abstractmethod
    def requirements(self, *arguments: Expr) -> list[Rule]:
        """The values that the arguments may have."""

    def log_tail(self, name: Namer, side: Expr, y: Expr, /, *arguments: Expr) -> Expr:
        """If it `takes_censoring`: the log probability of a value below `y` for a `side` of 1,
        and of one above for -1."""
        raise NotImplementedError

    @abstractmethod
    def prediction(self, *arguments: Expr) -> Expr:
        """What `PRED` and `IPRED` show: the mean, unless the family says otherwise."""

    @abstractmethod
    def cdf(self, y: Floats, /, *arguments: Floats) -> Floats:
        """The probability of a value up to and including `y`, which is in the support."""

    @abstractmethod
    def sample(self, random: np.random.Generator, /, *arguments: Floats) -> NDArray[Any]:
        """One draw for each entry of the arguments."""


def special() -> Any:
    """`scipy.special`, which is imported late since reading a model has no need of it."""
    return import_module("scipy.special")
