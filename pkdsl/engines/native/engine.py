"""The native engine behind the contract: a kernel, the study's arrays and a workspace a thread."""

import copy
import threading
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from pkdsl.engines.contract import NO_DIRECTIONS, Engine, Floats, Integers, Job, Solution
from pkdsl.engines.events.horizon import AGES, FEW_DOSES
from pkdsl.engines.events.plan import ROUTE, TIMER, empty_plan
from pkdsl.engines.native.cache import Kernel, kernel_for
from pkdsl.engines.native.products import products_of
from pkdsl.engines.native.runtime.exponential import propagate
from pkdsl.engines.native.runtime.integration import crossings
from pkdsl.engines.native.runtime.integration.solver import integrate
from pkdsl.engines.native.runtime.integration.steppers import explicit_step, implicit_step
from pkdsl.engines.native.runtime.memory.work import Work
from pkdsl.engines.native.runtime.memory.workspace import Workspace, padded
from pkdsl.engines.native.runtime.repeats import FEWEST_PERIODS, repeat
from pkdsl.engines.native.runtime.steady import steady_state
from pkdsl.engines.native.runtime.subjects import FIRST_BUDGET, NO_BUDGET, solve_subjects
from pkdsl.engines.tables import study_contexts
from pkdsl.model.parameters import parameter_symbols

READ_FLOOR, OTHER_FLOOR = 1e-8, 1e-4
"""An amount keeps its relative accuracy down to this fraction of its peak: the first if an output
reads it, else the second. See `accuracy` for the amounts that are followed further."""

DERIVATIVE_ALLOWANCE, WEIGHT_ALLOWANCE = 5.0, 50.0
"""The error allowed in a first derivative, as a multiple of that in its amount."""

COARSE = 3e-4
"""The tolerance of `coarse`."""

FINEST_BUDGETED = 1e-9
"""No step budget is set at a finer tolerance: a first solution by `coarse` would set it too low."""

SELDOM = {"implicit": implicit_step, "propagate": propagate}
"""Callbacks that are compiled, or loaded, only when a subject turns out to need one."""

SMALL_WORKSPACE, KEPT_WORKSPACES = 100_000, 32
"""Up to so many doubles, a workspace is kept for the next engine that needs the same one, and so
many are kept. Laying them out would be a tenth of each small refit."""

_SMALL_WORKSPACES: dict[Hashable, Workspace] = {}

_NO_ERRORS = np.zeros((0, 0))


class _Setup(NamedTuple):
    """What one thread needs for one choice of derivatives."""

    workspace: Workspace
    arguments: tuple[Any, ...]
    shape: tuple[int, int, int]


class NativeEngine(Engine):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        model, (records, starts) = job.model, job.study.events
        modelled = any(r.rate is not None or r.duration is not None for r in model.routes)
        infusions = modelled or bool((records["rate"] > 0).any() or records["duration"].any())
        self._kernel: Kernel = kernel_for(model, job.outputs, job.derivatives, infusions)
        facts, firsts = self._kernel.facts, starts[:-1]
        contexts = study_contexts(model, job.study, tuple(facts["columns"]))
        largest = np.maximum.reduceat(np.maximum(records["amount"], records["rate"]), firsts)
        doses = np.add.reduceat((records["amount"] > 0) + records["addl"], firsts)
        repeats = (doses > FEW_DOSES) | np.logical_or.reduceat(records["steady"] > 0, firsts)
        study = job.study
        arrays = [study.records, job.wanted, study.values, study.starts, contexts.of_records]
        arrays += [contexts.values, contexts.starts, np.where(largest > 0, largest, 1e-6), repeats]
        self._study = tuple(np.require(array, requirements=["C", "W"]) for array in arrays)
        routes, timers = (list(map(tuple, facts[name])) for name in ("routes", "timers"))
        self._model = np.array(routes, ROUTE), np.array(timers, TIMER), job.etas.slots
        states = len(model.compartments) if facts["numbers"]["is_linear"] else 0
        matrix, has_switches = tuple(map(tuple, facts["matrix"])), (records["switch"] < 0).any()
        self._products = products_of(states, matrix, not has_switches)
        self._parameters = len(parameter_symbols(model))
        self._has_series = doses.max() > FEWEST_PERIODS
        self._contexts = int(np.diff(contexts.starts).max())
        self._counts = np.diff(job.starts)
        self._room = 64 + 4 * int(np.diff(job.study.starts).max())
        is_budgeted = job.step_budget and job.tolerance >= FINEST_BUDGETED
        self._budgets = np.full(len(firsts), FIRST_BUDGET if is_budgeted else NO_BUDGET)
        self._setups: dict[tuple[int, int, int, bytes], _Setup] = {}
        """By thread, room and derivatives. A thread that calls from outside Python, as a sampler's
        does, would lose a `threading.local` after each call."""

    def coarse(self) -> Engine:
        twin = copy.copy(self)
        twin.tolerance, twin._setups = max(self.tolerance, COARSE), {}
        return self if self._kernel.facts["numbers"]["is_linear"] else twin

    def solve(
        self,
        subjects: Integers,
        parameters: Floats,
        etas: Floats,
        order: int = 0,
        directions: Integers = NO_DIRECTIONS,
        errors: Floats | None = None,
    ) -> Solution:
        if order > 0 and not self.job.derivatives:
            raise ValueError("the job was opened without derivatives")
        starts = np.zeros(len(subjects) + 1, np.int64)
        np.add.accumulate(self._counts[subjects], out=starts[1:])
        status = np.empty(len(subjects), np.int64)
        tasks = (
            np.ascontiguousarray(subjects, np.int64),
            _plain(parameters),
            _plain(etas),
            _NO_ERRORS if errors is None else _plain(errors),
        )
        if etas.shape != (len(subjects), self.job.etas.size):
            raise ValueError("each task needs one eta vector")
        setups = self._setups
        while True:
            room = self._room
            key = threading.get_ident(), room, order, directions.tobytes()
            if key not in setups:
                setups[key] = self._setup(order, directions, room, is_shared=True)
            setup = setups[key]
            jets = np.empty((starts[-1], *setup.shape))
            arguments: tuple[Any, ...] = (*setup.arguments, *tasks, jets, starts, status)
            if solve_subjects(*arguments):
                return Solution(jets, starts, status)
            room = self._remedy(setups.pop(key), room)
            self._room = max(self._room, room)

    def bound(
        self, subjects: Integers, parameters: Floats, etas: Floats, order: int, directions: Integers
    ) -> Callable[[], Solution]:
        """With a workspace and a solution of its own, which spares a small study half its time."""
        solution = self.solve(subjects, parameters, etas, order, directions)
        room, setup = self._room, self._setup(order, directions, self._room)
        tasks: tuple[Any, ...] = (subjects, parameters, etas, _NO_ERRORS, *solution)

        def solve() -> Solution:
            nonlocal room, setup
            while not solve_subjects(*setup.arguments, *tasks):
                room = self._remedy(setup, room)
                setup = self._setup(order, directions, room)
            return solution

        return solve

    def _setup(
        self, order: int, directions: Integers, room: int, is_shared: bool = False
    ) -> _Setup:
        """If it `is_shared`, the present thread's other engines may solve in the same memory."""
        model, facts, slots = self.job.model, self._kernel.facts, self.job.etas.size
        parameters, states = self._parameters, len(model.compartments)
        directions = directions if order > 0 else NO_DIRECTIONS
        named = directions[directions < parameters]
        width = padded(1 + slots + len(directions) if order > 0 else 1)
        rows = (0, 1, 1 + slots)[order]
        w = Work()
        vars(w).update(facts["numbers"] | self._kernel.addresses | self._callbacks())
        vars(w).update(self._products.fields)
        w.states, w.switches, w.timers = states, len(facts["tests"]), len(facts["timers"])
        w.outputs, w.errors = len(self.job.outputs), len(model.errors)
        w.parameters, w.etas, w.slots = parameters, len(model.etas), slots
        w.columns, w.occasion_columns = len(model.columns), len(model.occasion_columns)
        w.directions, w.weights = len(named), len(directions) - len(named)
        w.all_weights = sum(network.size for network in model.networks)
        w.rows, w.full_width, w.full_size = rows, width, width * max(rows, 1)
        w.jacobian_width, w.tolerance = padded(1 + states), self.tolerance
        user = threading.get_ident(), self._kernel
        key = *user, self._contexts, room, named.tobytes(), tuple(vars(w).items())
        workspace = _SMALL_WORKSPACES.get(key) if is_shared else None
        if workspace is None:
            workspace = Workspace(w, self._contexts, room)
            self._fill(workspace, w, named)
            if is_shared and workspace.size < SMALL_WORKSPACE:
                if len(_SMALL_WORKSPACES) >= KEPT_WORKSPACES:
                    _SMALL_WORKSPACES.clear()
                _SMALL_WORKSPACES[key] = workspace
        scratch = (
            np.zeros((self._contexts, w.solver_statics)),
            np.zeros((w.shapes, len(AGES))),
            self._budgets,
            self.job.steps_taken,
        )
        arguments = workspace.record, tuple(empty_plan(room)), self._study, self._model, scratch
        shape = (max(rows, 1), width) if order > 0 else (1, 1)
        return _Setup(workspace, arguments, (len(self.job.outputs), *shape))

    def _callbacks(self) -> dict[str, int]:
        """Taking an address compiles the first time, so only those that may be called are taken."""
        numbers = self._kernel.facts["numbers"]
        found: dict[str, Any] = {}
        if self.job.model.compartments and not numbers["is_linear"]:
            found |= {"integrate": integrate, "explicit": explicit_step}
            if self._has_series and not numbers["dated"]:
                found["repeat"] = repeat
        if self.job.study.events[0]["steady"].any():
            found["steady_state"] = steady_state
        if self._kernel.facts["tests"]:
            names = "settle", "may_hide_crossing", "locate", "pass_crossing"
            found |= {name: getattr(crossings, name) for name in names}
        found |= {name: function for name, function in SELDOM.items() if function.is_compiled}
        return {name: function.address for name, function in found.items()}

    def _remedy(self, setup: _Setup, room: int) -> int:
        """Compile the callback that a subject lacked, or else enlarge the room that is returned."""
        if not setup.workspace.record["is_lacking"][0]:
            return 3 * room
        (propagate if self._kernel.facts["numbers"]["is_linear"] else implicit_step).compile()
        return room

    def _fill(self, workspace: Workspace, w: Work, named: Integers) -> None:
        facts, addresses, fill = self._kernel.facts, self._kernel.addresses, workspace.fill
        first_weight = 1 + w.slots + len(named)
        seeds = np.zeros(w.parameters)
        seeds[named] = np.arange(1 + w.slots, first_weight)
        allowance = np.where(
            np.arange(w.full_width) < first_weight, DERIVATIVE_ALLOWANCE, WEIGHT_ALLOWANCE
        )
        fill(w.seeds, seeds)
        fill(w.full_allowance, allowance)
        fill(w.allowance, [0.5, *allowance[1:]])
        fill(w.initial, facts["initial"])
        fill(w.passive, facts["passive"])
        fill(w.always_regrowing, facts["regrowing"])
        fill(w.regrowing_if, facts["regrowing_if"])
        fill(w.fading, facts["fading"])
        fill(w.logged, facts["logged"])
        fill(w.is_read, facts["read"])
        fill(w.unread, facts["unread"])
        fill(w.floor_fraction, [READ_FLOOR if read else OTHER_FLOOR for read in facts["read"]])
        fill(w.tests, facts["tests"])
        fill(w.term, [addresses.get(f"term{k}", 0) for k in range(w.states)])
        fill(w.term_jacobian, [addresses.get(f"term{k}_jacobian", 0) for k in range(w.states)])
        if w.network_rows:
            from pkdsl.engines.native.runtime.networks import evaluate

            deep = evaluate
            if any(network.second for network in self.job.model.networks):
                from pkdsl.engines.native.runtime.two_layers import evaluate as deep
            direction = first_weight if w.weights else 0
            head = [evaluate.address, deep.address, w.weight_values, direction]
            fill(w.networks, head)
            fill(w.full_networks, head)


def _plain(array: Floats) -> Floats:
    """As the compiled code takes it: another kind of array would have it compiled again."""
    array = np.ascontiguousarray(array, np.float64)
    return array if array.flags.writeable else array.copy()
