"""An engine that runs a generated module's equations through the exports' runtime."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import lru_cache
from threading import Lock

import numpy as np
from sympy import Expr

from pkdsl.engines.contract import NO_DIRECTIONS, Engine, Floats, Integers, Job, Solution
from pkdsl.engines.export.source import equations_source
from pkdsl.engines.failures import TOO_MANY_STEPS
from pkdsl.engines.networks.learned import architecture
from pkdsl.engines.portable.backend import STIFF, Backend
from pkdsl.engines.portable.jets import Jets
from pkdsl.engines.portable.network_slopes import Differentiable
from pkdsl.engines.portable.solving.cohort import Cohort
from pkdsl.engines.portable.system import Equations, System
from pkdsl.errors import ModelError
from pkdsl.model.ir import Model

BATCH = 256
"""How many tasks are solved together."""

_SOLVING = Lock()
"""The solvers run in Python, so threads would only get in each other's way."""


@lru_cache(maxsize=16)
def _system(model: Model, outputs: Sequence[Expr], target: str, order: int) -> System:
    namespace: dict[str, System] = {}
    exec(compile(equations_source(model, outputs, target, order), f"<{target}>", "exec"), namespace)
    return namespace["SYSTEM"]


class GeneratedEngine(Engine):
    target: str

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.backend = self.open_backend()
        self._cohorts: dict[int, Cohort] = {}
        self._ever_solved = np.zeros(len(job.study.ids), bool)
        self._cohort(1)

    @abstractmethod
    def open_backend(self) -> Backend: ...

    def solve(
        self,
        subjects: Integers,
        parameters: Floats,
        etas: Floats,
        order: int = 0,
        directions: Integers = NO_DIRECTIONS,
        errors: Floats | None = None,
    ) -> Solution:
        subjects, backend = np.asarray(subjects, np.int64), self.backend
        starts = np.cumsum([0, *np.diff(self.job.starts)[subjects]])
        with _SOLVING, backend.untracked():
            backend.tolerance = self.tolerance
            cohort = self._cohort(max(order, 1))
            equations = self._equations(cohort.system, parameters, order, directions)
            jets, named = equations.jets, len(cohort.system.parameters)
            seeded = jets.seeded(parameters[:named], directions[directions < named], jets.etas)
            flat = np.zeros((starts[-1], len(self.job.outputs), jets.width))
            status = np.zeros(len(subjects), np.int64)
            for first in range(0, len(subjects), BATCH):
                tasks = slice(first, min(first + BATCH, len(subjects)))
                rows = slice(starts[tasks.start], starts[tasks.stop])
                own_etas = jets.seeded(etas[tasks], np.arange(jets.etas))
                own_errors = None if errors is None else errors[rows]
                outputs, status[tasks] = cohort.solve(
                    equations, subjects[tasks], seeded, own_etas, own_errors
                )
                flat[rows] = backend.numpy(outputs)
            return Solution(_as_matrices(flat, jets), starts, self._unless_stiff(subjects, status))

    def _cohort(self, order: int) -> Cohort:
        if order not in self._cohorts:
            job, study = self.job, self.job.study
            system = _system(job.model, tuple(job.outputs), self.target, order)
            self._cohorts[order] = Cohort(
                system=system,
                records=study.records,
                starts=study.starts,
                wanted=job.wanted,
                column_values=study.values,
                occasion_numbers=study.occasions,
                slots=job.etas.slots,
            )
        return self._cohorts[order]

    def _equations(
        self, system: System, parameters: Floats, order: int, directions: Integers
    ) -> Equations:
        backend, first, networks = self.backend, len(system.parameters), []
        for form in map(architecture, self.job.model.networks):
            weights = backend.array(parameters[first : first + form.size])
            networks.append(Differentiable(backend, form, form.split(weights)))
            first += form.size
        etas, named = self.job.etas.size, directions < len(system.parameters)
        sizes = np.concatenate([np.ones(etas), np.where(named, abs(parameters[directions]), 1.0)])
        first_weight = None if named.all() else etas + int(named.sum())
        jets = Jets(backend, order, np.where(sizes > 0, sizes, 1.0), etas, first_weight)
        return Equations(system, jets if order else Jets(backend, etas=etas), networks)

    def _unless_stiff(self, subjects: Integers, status: Integers) -> Integers:
        """A subject that is stiff only at a wild trial step has failed like any other."""
        self._ever_solved[subjects[status == 0]] = True
        for subject in subjects[(status == STIFF) & ~self._ever_solved[subjects]][:1]:
            raise ModelError(
                f"{self.job.model.source}: the model is stiff for ID {self.job.study.ids[subject]},"
                f" and the {self.target} engine has no solver for stiff equations"
                "\nhelp: use --engine native or --engine scipy"
            )
        return np.where(status == STIFF, TOO_MANY_STEPS, status)


def _as_matrices(flat: Floats, jets: Jets) -> Floats:
    """Flat jets in the layout of `Solution.jets`."""
    etas, size = jets.etas if jets.order == 2 else 0, len(jets.sizes)
    result = np.zeros((*flat.shape[:2], 1 + etas, 1 + size))
    result[:, :, 0] = flat[..., : 1 + size]
    result[:, :, 1:, 1:] = flat[..., jets.second].reshape(*flat.shape[:2], etas, size)
    return result
