"""Carrying out the plans: the tasks move together, each through its own steps."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from pkdsl.engines.accuracy import next_depth
from pkdsl.engines.events.plan import (
    ADD_STEADY,
    ADVANCE,
    BOLUS,
    EMPTY,
    INFUSION,
    OFF,
    PACES,
    PIECES,
    READ,
    RESET,
    STEADY,
    TERM,
)
from pkdsl.engines.failures import NO_STEADY_STATE, NOT_FINITE
from pkdsl.engines.portable.backend import Array
from pkdsl.engines.portable.jets import Jets
from pkdsl.engines.portable.solving.crossings import advance
from pkdsl.engines.portable.solving.plans import Plans
from pkdsl.engines.portable.solving.segments import Segment, Terms
from pkdsl.engines.portable.solving.steady import steady_amounts
from pkdsl.engines.portable.system import Equations

LEVEL_ROUNDING = 1e-13
"""A switch's level is taken to be this accurate, as a fraction of the largest that it has been."""


@dataclass(eq=False, kw_only=True)
class Walk:
    equations: Equations
    plans: Plans
    statics: Array
    """By context."""
    registers: Array
    peaks: np.ndarray
    """For each task, the largest amounts so far."""
    largest_levels: np.ndarray
    """For each task, the largest level of each switch so far."""
    largest_doses: np.ndarray
    depths: np.ndarray
    """For each task, a factor on the absolute tolerances of its fading amounts."""
    readings: list[tuple[np.ndarray, Array]] = field(default_factory=list)
    """The numbers of the READ steps, and the amounts at them."""

    @property
    def jets(self) -> Jets:
        return self.equations.jets

    def run_plans(self) -> None:
        """Fill `readings`. A task whose logged amounts are too small to trust is run again."""
        tasks, starts = np.arange(len(self.peaks)), self.plans.starts
        empty = self.jets.backend.zeros(*self.peaks.shape, self.jets.width)
        self.readings.append((tasks[:0], empty[:0]))
        self.run(tasks, starts[:-1], starts[1:], empty)
        if any(self.equations.system.logged):
            while len(tasks := self._deepened()):
                self.run(tasks, starts[tasks], starts[tasks + 1], empty[tasks])

    def _deepened(self) -> np.ndarray:
        """The tasks that need lower absolute tolerances. They get them, and lose their readings."""
        numbers = np.concatenate([numbers for numbers, _ in self.readings])
        amounts = self.jets.backend.xp.concatenate([amounts for _, amounts in self.readings])
        owners = np.searchsorted(self.plans.starts, numbers, "right") - 1
        lowest = self._lowest(owners, self.jets.values(amounts))
        depths = np.array(list(map(next_depth, self.depths, lowest)))
        tasks = np.flatnonzero((depths != self.depths) & (self.plans.status == 0))
        kept = np.flatnonzero(~np.isin(owners, tasks))
        self.depths, self.readings = depths, [(numbers[kept], amounts[kept])]
        return tasks

    def _lowest(self, owners: np.ndarray, amounts: np.ndarray) -> np.ndarray:
        """For each task, the least reading of a logged amount, over its peak.

        A peak between two events goes unseen, so without a baseline the task's largest stands in.
        """
        system, lowest = self.equations.system, np.ones(len(self.peaks))
        largest = np.maximum(self.peaks.max(1), self.largest_doses)[:, None]
        peaks = np.where(np.array(system.initial) >= 0, self.peaks, largest)[owners]
        counts = (amounts != 0) & np.array(system.logged)
        np.fmin.at(lowest, owners, np.where(counts, abs(amounts) / peaks, 1.0).min(1))
        return lowest

    def run(self, tasks: np.ndarray, first: np.ndarray, last: np.ndarray, amounts: Array) -> Array:
        """Each task's amounts after its steps `first:last`. A failure goes to `plans.status`."""
        actions = {
            RESET: self._reset,
            BOLUS: self._bolus,
            EMPTY: self._empty,
            READ: self._read,
            STEADY: self._steady,
            ADD_STEADY: self._steady,
            ADVANCE: self._advance,
        }
        position, table = first.copy(), self.plans.steps
        while len(busy := np.flatnonzero((position < last) & (self.plans.status[tasks] == 0))):
            # Integrating comes last, so that as many tasks as possible do it together.
            kinds = table["kind"][position[busy]]
            kind = next(kind for kind in actions if kind in kinds)
            chosen = busy[kinds == kind]
            moved, numbers = tasks[chosen], position[chosen]
            result = actions[kind](moved, numbers, amounts[chosen])
            amounts = self.jets.backend.replaced(amounts, chosen, result)
            sizes = np.nan_to_num(abs(self.jets.values(result)), posinf=0)
            self.peaks[moved] = np.maximum(self.peaks[moved], sizes)
            position[chosen] += 1 + table["target"][numbers] * (kind in (STEADY, ADD_STEADY))
        return amounts

    def clocks_at(self, steps: np.ndarray, time: str) -> Array:
        """T and TAD at the steps' register `time`."""
        now, dosed = self.registers[steps[time]], self.jets.backend.array(steps["latest"] >= 0)
        since = self._between(steps["latest"], steps[time]) * dosed[:, None]
        return self.jets.backend.xp.stack([now, since], 1)

    def _between(self, start: np.ndarray, end: np.ndarray) -> Array:
        """The time from one register to another, which rounding must not make negative."""
        length = self.registers[end] - self.registers[start]
        return length - self.jets.constant(np.minimum(self.jets.values(length), 0))

    def _reset(self, tasks: np.ndarray, numbers: np.ndarray, amounts: Array) -> Array:
        if not self.equations.system.has_baselines:
            return self.jets.backend.zeros(*amounts.shape)
        statics, backend = self.statics[self.plans.steps["context"][numbers]], self.jets.backend
        padded = backend.xp.concatenate([statics, backend.zeros(len(tasks), 1, self.jets.width)], 1)
        return padded[:, np.array(self.equations.system.initial, np.int64)]

    def _bolus(self, tasks: np.ndarray, numbers: np.ndarray, amounts: Array) -> Array:
        steps = self.plans.steps[numbers]
        place = np.arange(len(tasks)), steps["target"]
        doses = self.registers[steps["value"]]
        return self.jets.backend.replaced(amounts, place, amounts[place] + doses)

    def _empty(self, tasks: np.ndarray, numbers: np.ndarray, amounts: Array) -> Array:
        place = np.arange(len(tasks)), self.plans.steps["target"][numbers]
        return self.jets.backend.replaced(amounts, place, 0.0)

    def _read(self, tasks: np.ndarray, numbers: np.ndarray, amounts: Array) -> Array:
        self.readings.append((numbers, amounts))
        return amounts

    def _steady(self, tasks: np.ndarray, numbers: np.ndarray, amounts: Array) -> Array:
        steps, backend = self.plans.steps[numbers], self.jets.backend
        system, initial = self.equations.system, self._reset(tasks, numbers, amounts)
        interval = _Interval(self, tasks, numbers + 1, numbers + 1 + steps["target"], self.jets)
        kept = (steps["kind"] == ADD_STEADY)[:, None]
        if any(system.passive):
            initial, kept = interval.active(initial), kept | system.passive
        learned = (network(*[0.0] * network.form.inputs) for network in self.equations.networks)
        tracked = backend.tracks(self.statics, self.registers, *learned)
        steady, found = steady_amounts(interval, initial, tracked)
        self._fail(tasks, np.where(found, 0, NO_STEADY_STATE))
        return steady + amounts * backend.array(kept[..., None])

    def _advance(self, tasks: np.ndarray, numbers: np.ndarray, amounts: Array) -> Array:
        if not self.equations.system.amounts:
            return amounts
        segment = self._segment(tasks, self.plans.steps[numbers], amounts)
        if self.equations.system.tests:
            segment = segment.settled(amounts)
            for s in 0.0, 1.0:
                levels = np.nan_to_num(abs(self.jets.values(segment.levels(s, amounts))), posinf=0)
                self.largest_levels[tasks] = np.maximum(self.largest_levels[tasks], levels)
            segment = replace(segment, bands=LEVEL_ROUNDING * self.largest_levels[tasks])
        amounts, status = advance(segment, amounts)
        self._fail(tasks, status)
        self._fail(tasks, NOT_FINITE * ~np.isfinite(self.jets.values(amounts)).all(1))
        return amounts

    def _fail(self, tasks: np.ndarray, status: np.ndarray) -> None:
        self.plans.status[tasks] += status * (self.plans.status[tasks] == 0)

    def _segment(self, tasks: np.ndarray, steps: np.ndarray, amounts: Array) -> Segment:
        jets, system, array = self.jets, self.equations.system, self.jets.backend.array
        places = steps["first"][:, None] + np.arange((steps["last"] - steps["first"]).max())
        used = places < steps["last"][:, None]
        acting = self.plans.acting[np.where(used, places, 0)]
        roles = np.where(used, acting["role"], -1)
        targets = acting["target"][:, None] == np.arange(len(system.amounts))[:, None]
        infused, off = (targets & (roles == role)[:, None] for role in (INFUSION, OFF))
        start = np.broadcast_to(steps["start"][:, None], roles.shape)
        values = self.registers[np.where(used & (roles != OFF), acting["value"], start)]
        length, inflow = self._between(steps["start"], steps["value"]), array(infused) @ values
        given, terms = jets.values(inflow) * jets.values(length)[:, None], None
        bits = np.arange(len(system.timers))
        if system.per_dose:
            is_term = roles == TERM
            given += ((targets & is_term[:, None]) * jets.values(values)[:, None]).max(2, initial=0)
            ages = self._between(np.where(is_term, acting["since"], start), start.copy())
            is_piece = is_term & (acting["node"] >= 0)
            aging = np.where(is_piece, PACES[acting["node"]], 1.0)
            filling = array(is_piece * PIECES[acting["node"]])[..., None] * values
            sizes = array(~is_piece)[..., None] * values + jets.product(filling, ages)
            terms = Terms(
                np.where(is_term, acting["target"], -1),
                acting["flags"][..., None] >> bits & 1,
                jets.backend.xp.stack([array(aging)[..., None] * ages, sizes], 2),
                jets.backend.xp.stack([jets.constant(aging), filling], 2),
            )
        return Segment(
            equations=self.equations,
            clocks=self.clocks_at(steps, "start"),
            running=np.stack([np.ones(len(steps)), steps["latest"] >= 0], 1),
            length=length,
            statics=self.statics[steps["context"]],
            flags=np.pad(steps["flags"][:, None] >> bits & 1, ((0, 0), (0, len(system.tests)))),
            inflow=inflow,
            live=1.0 - off.any(2),
            terms=terms,
            peaks=np.maximum.reduce([self.peaks[tasks], abs(jets.values(amounts)), given]),
            bands=np.zeros((len(steps), len(system.tests))),
            largest_dose=self.largest_doses[tasks],
            depths=np.where(system.fading, self.depths[tasks, None], 1.0),
            noisy=bool(system.networks),
        )


class _Interval(NamedTuple):
    """The steps of a steady state's interval, as a map of the compartments that take part."""

    walk: Walk
    tasks: np.ndarray
    begin: np.ndarray
    end: np.ndarray
    jets: Jets

    @property
    def regrowing(self) -> np.ndarray:
        return np.array(self.walk.equations.system.regrowing)

    def __call__(self, tasks: np.ndarray, amounts: Array) -> Array:
        bounds = self.tasks[tasks], self.begin[tasks], self.end[tasks]
        if any(self.walk.equations.system.passive):
            return self.active(self.walk.run(*bounds, amounts))
        return self.walk.run(*bounds, amounts)

    def active(self, amounts: Array) -> Array:
        """With zero for the compartments that take no part."""
        takes_part = np.logical_not(self.walk.equations.system.passive)
        return amounts * self.jets.backend.array(takes_part[:, None])

    def along(self, directions: int) -> "_Interval":
        equations = self.walk.equations.along(directions)
        statics = equations.jets.constant(self.jets.values(self.walk.statics))
        registers = equations.jets.constant(self.jets.values(self.walk.registers))
        walk = replace(self.walk, equations=equations, statics=statics, registers=registers)
        return self._replace(walk=walk, jets=equations.jets)

    def alive(self, tasks: np.ndarray) -> np.ndarray:
        return self.walk.plans.status[self.tasks[tasks]] == 0

    def scales(self, tasks: np.ndarray) -> np.ndarray:
        peaks = self.walk.peaks[self.tasks[tasks]]
        largest = peaks.max(1, keepdims=True)
        return np.maximum(peaks, np.where(largest > 0, 1e-9 * largest, 1.0))
