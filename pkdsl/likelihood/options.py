"""The choices of an estimation, from the caller and from `$ESTIMATION`."""

import os
from dataclasses import dataclass
from numbers import Integral

from pkdsl.errors import UsageError
from pkdsl.language.lowering.declarations.settings import METHODS

GRADIENTS = ("exact", "inner", "fd-forward", "fd-central")


@dataclass(frozen=True, slots=True)
class Options:
    """None leaves a choice to the model's `$ESTIMATION`, and then to the default."""

    method: str | None = None
    maxeval: int | None = None
    engine: str = "native"
    device: str | None = None
    gradient: str = "exact"
    warm_start: bool = True
    cov: bool = True
    threads: int | None = None
    seed: int | None = None
    local: bool = False
    """Whether to take the nearest optimum and seek no other, as a refit from estimates does."""

    def __post_init__(self) -> None:
        if self.method is not None and str(self.method).upper() not in METHODS:
            raise UsageError(
                f"there is no method {self.method!r}; choose from {', '.join(METHODS)}"
            )
        if self.gradient not in GRADIENTS:
            raise UsageError(
                f"there is no gradient {self.gradient!r}; choose from {', '.join(GRADIENTS)}"
            )
        for name, least in (("maxeval", 0), ("threads", 1), ("seed", 0)):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Integral) and int(value) >= least):
                raise UsageError(
                    f"{name} must be a whole number of at least {least}, not {value!r}"
                )

    @property
    def thread_count(self) -> int:
        """Only the native engine lets threads run at the same time."""
        if self.engine != "native":
            return 1
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return self.threads or cores or 1
