"""Solving subjects: from their records, parameters and etas to the outputs at their records."""

from dataclasses import dataclass, replace

import numpy as np

from pkdsl.engines.contexts import find_contexts
from pkdsl.engines.events.plan import Subject
from pkdsl.engines.portable.backend import Array
from pkdsl.engines.portable.solving.plans import plan_tasks, register_jets
from pkdsl.engines.portable.solving.walk import Walk
from pkdsl.engines.portable.system import Equations, System
from pkdsl.engines.spans import spans


@dataclass(eq=False)
class Cohort:
    """Subjects, of whom number i has the rows `starts[i]:starts[i + 1]`."""

    system: System
    records: np.ndarray
    starts: np.ndarray
    wanted: np.ndarray
    values: np.ndarray
    """Rows by the system's columns."""
    occasions: np.ndarray
    """Rows by kinds of occasion."""
    slots: np.ndarray
    """For each eta: its first entry in a subject's vector (-1 if it is always zero), the distance
    to its entry for the next occasion, and its kind of occasion (-1 for none)."""

    def __post_init__(self) -> None:
        columns = np.hstack([self.values[:, list(self.system.covariates)], self.occasions])
        self.contexts = find_contexts(columns, np.array(self.system.locf, bool), self.starts)
        self.doses = np.maximum.reduceat(self.records["amount"], self.starts[:-1])

    def solve(
        self,
        equations: Equations,
        subjects: np.ndarray,
        parameters: Array,
        etas: Array,
        errors: np.ndarray | None = None,
        doses: Array | None = None,
    ) -> tuple[Array, np.ndarray]:
        """`[row, output, jet]` over the wanted rows of each task in turn, and each task's status.

        Task k is subject `subjects[k]` with `etas[k]`. Parameters and etas are jets, and the
        parameters may be by task too. `doses` are each record's amount, if derivatives follow it.
        """
        jets, values = equations.jets, equations.jets.values
        with np.errstate(all="ignore"):
            statics = self._statics(equations, subjects, parameters, etas)
            equations = _with_regrowth(equations, values(statics))
            doses = None if doses is None else doses[spans(self.starts, subjects)[1]]
            plans = plan_tasks(
                equations, self._subjects(subjects, values(statics)), doses is not None
            )
            registers = register_jets(jets, plans.registers, statics, doses)
            walk = Walk.at_start(equations, plans, statics, registers, self.doses[subjects])
            walk.run_plans()
            return self._outputs(walk, subjects, errors), plans.status

    def _statics(
        self, equations: Equations, subjects: np.ndarray, parameters: Array, etas: Array
    ) -> Array:
        """For each context of each task."""
        jets, xp, count = equations.jets, equations.jets.backend.xp, len(self.system.covariates)
        tasks, contexts = spans(self.contexts.starts, subjects)
        values = self.contexts.values[contexts]
        first, distance, kind = self.slots.T
        occasions = np.pad(values[:, count:].astype(np.int64), ((0, 0), (0, 1)))[:, kind]
        entries = np.where(first < 0, -1, first + distance * occasions)
        etas = xp.concatenate([etas, jets.backend.zeros(len(etas), 1, jets.width)], 1)
        pool = [
            xp.broadcast_to(parameters, (len(subjects), *parameters.shape[-2:]))[tasks],
            etas[tasks[:, None], entries],
            jets.constant(values[:, :count]),
        ]
        statics = equations.evaluate(self.system.individual, xp.concatenate(pool, 1))
        # A static from a branch that is not taken may be NaN. Its derivatives must not spread it.
        slopes = xp.where(xp.isfinite(statics[..., :1]), statics[..., 1:], 0.0)
        return xp.concatenate([statics[..., :1], slopes], -1)

    def _subjects(self, subjects: np.ndarray, statics: np.ndarray) -> list[Subject]:
        system, found = self.system, []
        ends = np.cumsum(np.diff(self.contexts.starts)[subjects])
        for subject, own in zip(subjects, np.split(statics, ends[:-1]), strict=True):
            rows = slice(*self.starts[subject : subject + 2])
            tables = self.records[rows], self.wanted[rows], self.contexts.of_records[rows], own
            found.append(Subject(*tables, system.routes, system.timers, system.own_doses))
        return found

    def _outputs(self, walk: Walk, subjects: np.ndarray, errors: np.ndarray | None) -> Array:
        jets, backend, plans = walk.jets, walk.jets.backend, walk.plans
        tasks, rows = spans(self.starts, subjects)
        tasks, rows = tasks[self.wanted[rows]], rows[self.wanted[rows]]
        solved = np.flatnonzero(plans.status[tasks] == 0)
        if errors is None:
            errors = np.zeros((len(rows), len(self.system.errors)))

        numbers = np.concatenate([numbers for numbers, _ in walk.readings])
        order = np.argsort(numbers)
        order = order[plans.status[np.searchsorted(plans.starts, numbers[order], "right") - 1] == 0]
        steps = plans.steps[numbers[order]]
        pool = [
            backend.xp.concatenate([amounts for _, amounts in walk.readings])[order],
            walk.clocks(steps, "value"),
            walk.statics[steps["context"]],
            jets.constant(np.hstack([self.values[rows[solved]], errors[solved]])),
        ]
        outputs = walk.equations.evaluate(self.system.output, backend.xp.concatenate(pool, 1))
        unknown = backend.zeros(len(rows), *outputs.shape[1:]) + np.nan
        return backend.replaced(unknown, solved, outputs)


def _with_regrowth(equations: Equations, statics: np.ndarray) -> Equations:
    """With the amounts marked that can grow back in any of these contexts."""
    system = equations.system
    regrowing = [
        always or (static >= 0 and bool(statics[:, static].any()))
        for always, static in zip(system.regrowing, system.regrowing_if, strict=True)
    ]
    if regrowing == list(system.regrowing):
        return equations
    return replace(equations, system=replace(system, regrowing=regrowing))
