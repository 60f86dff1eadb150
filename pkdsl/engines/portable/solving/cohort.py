"""Solving subjects: from their records, parameters and etas to the outputs at their records."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pkdsl.engines.contexts import Contexts, find_contexts
from pkdsl.engines.events.plan import Subject
from pkdsl.engines.portable.backend import Array
from pkdsl.engines.portable.jets import Jets
from pkdsl.engines.portable.solving.plans import plan_tasks, register_jets
from pkdsl.engines.portable.solving.walk import Walk
from pkdsl.engines.portable.system import Equations, System
from pkdsl.engines.spans import spans


@dataclass(eq=False, kw_only=True)
class Cohort:
    """Subjects, of whom number i has the rows `starts[i]:starts[i + 1]`."""

    system: System
    records: np.ndarray
    starts: np.ndarray
    wanted: np.ndarray
    column_values: np.ndarray
    """Rows by the system's columns."""
    occasion_numbers: np.ndarray
    """Rows by kinds of occasion."""
    slots: np.ndarray
    """For each eta: its first entry in a subject's vector (-1 if it is always zero), the distance
    to its entry for the next occasion, and its kind of occasion (-1 for none)."""

    @cached_property
    def is_uniform(self) -> bool:
        """Whether each subject has one context, and its eta vector is the system's etas."""
        return not self.system.locf and np.array_equal(self.slots[:, 0], range(len(self.slots)))

    @cached_property
    def _contexts(self) -> Contexts:
        covariates = self.column_values[:, list(self.system.covariate_columns)]
        columns = np.hstack([covariates, self.occasion_numbers])
        return find_contexts(columns, np.array(self.system.locf, bool), self.starts)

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
        jets = equations.jets
        with np.errstate(all="ignore"):
            statics = self._statics(equations, subjects, parameters, etas)
            if self.system.may_regrow:
                equations = _with_regrowth(equations, jets.values(statics))
            doses = None if doses is None else doses[spans(self.starts, subjects)[1]]
            planned = self._subjects(subjects, jets.values(statics))
            plans = plan_tasks(equations, planned, doses is not None)
            registers = register_jets(jets, plans.registers, statics, doses)
            largest = np.maximum.reduceat(self.records["amount"], self.starts[:-1])
            walk = Walk(
                equations=equations,
                plans=plans,
                statics=statics,
                registers=registers,
                peaks=np.zeros((len(subjects), len(self.system.amounts))),
                largest_levels=np.zeros((len(subjects), len(self.system.tests))),
                largest_doses=largest[subjects],
                depths=np.ones(len(subjects)),
            )
            walk.run_plans()
            return self._outputs(walk, subjects, errors), plans.status

    def _statics(
        self, equations: Equations, subjects: np.ndarray, parameters: Array, etas: Array
    ) -> Array:
        """For each context of each task."""
        xp = equations.jets.backend.xp
        pool = [xp.broadcast_to(parameters, (len(subjects), *parameters.shape[-2:])), etas]
        if not self.is_uniform:
            pool = self._by_context(equations.jets, subjects, *pool)
        if not equations.jets.order:
            return equations.evaluate(self.system.individual, xp.concatenate(pool, 1))
        statics = equations.evaluate(self.system.individual, xp.concatenate(pool, 1))
        # A static from a branch that is not taken may be NaN. Its derivatives must not spread it.
        slopes = xp.where(xp.isfinite(statics[..., :1]), statics[..., 1:], 0.0)
        return xp.concatenate([statics[..., :1], slopes], -1)

    def _by_context(
        self, jets: Jets, subjects: np.ndarray, parameters: Array, etas: Array
    ) -> list[Array]:
        """The parameters, etas and covariates in each context of each task."""
        count, xp = len(self.system.covariate_columns), jets.backend.xp
        tasks, contexts = spans(self._contexts.starts, subjects)
        values = self._contexts.values[contexts]
        first, distance, kind = self.slots.T
        occasions = np.pad(values[:, count:].astype(np.int64), ((0, 0), (0, 1)))[:, kind]
        entries = np.where(first < 0, -1, first + distance * occasions)
        etas = xp.concatenate([etas, jets.backend.zeros(len(etas), 1, jets.width)], 1)
        return [parameters[tasks], etas[tasks[:, None], entries], jets.constant(values[:, :count])]

    def _subjects(self, subjects: np.ndarray, statics: np.ndarray) -> list[Subject]:
        system, found = self.system, []
        by_task, contexts = list(statics[:, None]), np.zeros((len(self.records), 2), np.int64)
        if not self.is_uniform:
            ends = np.cumsum(np.diff(self._contexts.starts)[subjects])
            by_task, contexts = np.split(statics, ends[:-1]), self._contexts.of_records
        for subject, own in zip(subjects, by_task, strict=True):
            rows = slice(*self.starts[subject : subject + 2])
            tables = self.records[rows], self.wanted[rows], contexts[rows], own
            found.append(Subject(*tables, system.routes, system.timers, system.own_doses))
        return found

    def _outputs(self, walk: Walk, subjects: np.ndarray, errors: np.ndarray | None) -> Array:
        jets, backend, plans = walk.jets, walk.jets.backend, walk.plans
        tasks, rows = spans(self.starts, subjects)
        tasks, rows = tasks[self.wanted[rows]], rows[self.wanted[rows]]
        solved = np.flatnonzero(plans.status[tasks] == 0)

        numbers = np.concatenate([numbers for numbers, _ in walk.readings])
        order = np.argsort(numbers)
        order = order[plans.status[np.searchsorted(plans.starts, numbers[order], "right") - 1] == 0]
        steps = plans.steps[numbers[order]]
        amounts = backend.xp.concatenate([amounts for _, amounts in walk.readings])
        pool = [amounts[order], walk.statics[steps["context"]]]
        if self.system.reads_records:
            errors = np.zeros((len(rows), len(self.system.errors))) if errors is None else errors
            given = np.hstack([self.column_values[rows[solved]], errors[solved]])
            pool += [walk.clocks_at(steps, "value"), jets.constant(given)]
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
    return equations._replace(system=replace(system, regrowing=regrowing))
