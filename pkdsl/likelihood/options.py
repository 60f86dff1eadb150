"""The choices of an estimation, and the rules for counts, seeds and threads."""

import os
from dataclasses import dataclass
from numbers import Integral

from pkdsl.errors import UsageError
from pkdsl.model.methods import METHODS, steps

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
    chains: int | None = None
    draws: int | None = None
    """Of each chain of a sampler."""
    is_start: bool = False
    """Whether the fit only starts an exact method, for which FOCEI may take LIKELIHOOD rows."""

    def __post_init__(self) -> None:
        try:
            _ = self.method is None or steps(str(self.method))
        except KeyError:
            raise UsageError(
                f"there is no method {self.method!r}; choose from {', '.join(METHODS)}"
            ) from None
        if self.gradient not in GRADIENTS:
            raise UsageError(
                f"there is no gradient {self.gradient!r}; choose from {', '.join(GRADIENTS)}"
            )
        if self.maxeval is not None:
            checked_count("maxeval", self.maxeval, 0)
        if self.chains is not None:
            checked_count("chains", self.chains, 1, 1000)
        if self.draws is not None:
            checked_count("draws", self.draws, 10, 1_000_000)
        thread_count(self.threads)
        checked_seed(self.seed)

    @property
    def thread_count(self) -> int:
        """Only the native engine lets threads run at the same time."""
        return thread_count(self.threads) if self.engine == "native" else 1


def checked_count(name: str, value: object, least: int, most: int | None = None) -> int:
    if isinstance(value, Integral) and least <= int(value) and (most is None or int(value) <= most):
        return int(value)
    allowed = f"of at least {least}" if most is None else f"from {least} to {most:,}"
    raise UsageError(f"{name} must be a whole number {allowed}, not {value!r}")


def checked_seed(seed: object) -> int | None:
    return None if seed is None else checked_count("the seed", seed, 0)


def thread_count(threads: int | None) -> int:
    """By default, one for each core that this process may use."""
    if threads is not None:
        return checked_count("threads", threads, 1)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return cores or 1
