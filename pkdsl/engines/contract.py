"""What every engine does: outputs at the records, with their derivatives."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sympy import Expr

from pkdsl.data.study import Study
from pkdsl.engines.failures import CAUSES
from pkdsl.engines.history import with_history
from pkdsl.engines.installed import check_installed
from pkdsl.engines.tables import EtaLayout
from pkdsl.engines.tails import with_tails
from pkdsl.errors import ModelError, UsageError
from pkdsl.model.ir import Model

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

TOLERANCE = 1e-6
"""The solver's default relative tolerance for each step."""

NO_DIRECTIONS = np.zeros(0, np.int64)

ENGINES = {
    "native": ("pkdsl.engines.native.engine", "NativeEngine"),
    "scipy": ("pkdsl.engines.scipy.engine", "ScipyEngine"),
    "torch": ("pkdsl.engines.torch.engine", "TorchEngine"),
}


@dataclass(frozen=True, eq=False)
class Job:
    """What to compute, and where."""

    model: Model
    study: Study
    outputs: Sequence[Expr]
    """`program.MEAN`, `program.VARIANCE`, or any expressions of the model's symbols."""
    wanted: NDArray[np.bool_]
    """The study's rows at which to compute them."""
    tolerance: float = TOLERANCE
    device: str | None = None
    derivatives: bool = False
    """Whether orders above 0 will be asked for. The native engine then compiles more."""
    step_budget: bool = False
    """Whether a subject fails once it needs far more solver steps than its first solution did.
    That ends an optimiser's wild trial early, but makes a result depend on earlier calls."""
    measured: Floats | None = None
    """By wanted row, the measured value or NaN. With these, `MEAN` and `VARIANCE` are conditional
    on the earlier rows that share a row's residual errors, as `samples` says."""
    steps_taken: Integers = field(default_factory=lambda: np.zeros(1, np.int64))
    """By the native solver so far, for this job and those derived from it: a measure of work that
    is the same on every machine. Its growth is exact while only one thread solves."""

    @cached_property
    def etas(self) -> EtaLayout:
        return EtaLayout(self.model, self.study)

    @cached_property
    def starts(self) -> Integers:
        """Among the wanted rows, subject i has `starts[i]:starts[i + 1]`."""
        return np.searchsorted(np.flatnonzero(self.wanted), self.study.starts)


class Solution(NamedTuple):
    jets: Floats
    """`[row, output, a, b]`, over the wanted rows of each task in turn.

    Index 0 is no derivative, and 1, 2, ... are the etas and then the directions. So `[0, 0]` is the
    value, `[0, b]` a first derivative (from order 1), and `[a, b]` with `a, b >= 1` a second
    derivative by an eta and anything (order 2). The last axis may be padded with zeros.
    """
    starts: Integers
    """Task k has the rows `starts[k]:starts[k + 1]`."""
    status: Integers
    """For each task, 0 or a code of `failures`. A failed task's rows are undefined."""


class Engine(ABC):
    """A job, ready to be solved many times, from several threads at once."""

    def __init__(self, job: Job) -> None:
        self.job, self.tolerance = job, job.tolerance

    @abstractmethod
    def solve(
        self,
        subjects: Integers,
        parameters: Floats,
        etas: Floats,
        order: int = 0,
        directions: Integers = NO_DIRECTIONS,
        errors: Floats | None = None,
    ) -> Solution:
        """Solve tasks: subject `subjects[k]` with `etas[k]`. A subject may come several times.

        `parameters` is laid out as by `parameter_vector`, and an eta vector as by `EtaLayout`.
        `directions` are rising positions in `parameters`: any of the named parameters, then all of
        the weights or none. `errors` holds the residual errors for each row of the solution, and
        is zero by default. A task's result does not depend on the other tasks, beyond the
        tolerance. Numerical failure is a status; what an engine cannot do is a `ModelError`.
        """

    def bound(
        self, subjects: Integers, parameters: Floats, etas: Floats, order: int, directions: Integers
    ) -> Callable[[], Solution]:
        """`solve` for a caller that changes `parameters` and `etas` in place, and calls very often.

        One thread at a time may call the result, and each call may overwrite the last solution.
        """
        return partial(self.solve, subjects, parameters, etas, order, directions)

    def coarse(self) -> "Engine":
        """An engine for the same job that may be far less accurate, if that makes it faster."""
        return self

    def require(self, solution: Solution, subjects: Integers) -> Solution:
        """The solution, if every task was solved."""
        for task in np.flatnonzero(solution.status)[:1]:
            raise self.failure(subjects[task], solution.status[task])
        return solution

    def failure(self, subject: int, status: int) -> ModelError:
        study = self.job.study
        return ModelError(
            f"{self.job.model.source}: ID {study.ids[subject]}"
            f" ({study.source}:{study.lines[study.starts[subject]]}) cannot be solved:"
            f" {CAUSES[status]}"
        )


class _Extended(Engine):
    """An engine for a job with what `history` and `tails` add, which its callers never see."""

    def __init__(self, job: Job, inner: Engine) -> None:
        super().__init__(job)
        self.inner, self.tolerance = inner, inner.tolerance

    def solve(self, *arguments: Any, **options: Any) -> Solution:
        return self.inner.solve(*arguments, **options)

    def coarse(self) -> Engine:
        coarse = self.inner.coarse()
        return self if coarse is self.inner else _Extended(self.job, coarse)


def open_engine(name: str, job: Job) -> Engine:
    """For a mixture it is a `classes.ClassEngine`, which must be told each subject's class."""
    if not job.model.mixture:
        return _opened(name, job)
    return import_module("pkdsl.engines.classes").ClassEngine(_opened(name, job))


def _opened(name: str, job: Job) -> Engine:
    if name not in ENGINES:
        raise UsageError(f"there is no engine {name!r}; choose from {', '.join(ENGINES)}")
    if job.device is not None and name != "torch":
        raise UsageError("a device can be chosen only with the torch engine")
    if job.measured is not None and job.model.sample_column:
        return import_module("pkdsl.engines.samples").sample_engine(job, partial(_opened, name))
    check_installed(name)
    module, engine = ENGINES[name]
    open_job = getattr(import_module(module), engine)
    if job.model.kept:
        keeping = import_module("pkdsl.engines.kept.engine").KeptEngine
        open_job = partial(keeping, open_job=open_job)
    model, study, wanted = job.model, job.study, job.wanted
    if model.outcomes:
        model, study = with_tails(model, study, job.outputs)
    if model.events or model.reads_previous:
        model, study, wanted = with_history(model, study, wanted)
    if model is job.model:
        return open_job(job)
    return _Extended(job, open_job(replace(job, model=model, study=study, wanted=wanted)))
