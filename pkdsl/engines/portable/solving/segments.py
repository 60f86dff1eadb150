"""The differential equations between two events, on a clock that runs from 0 to 1.

On that clock `d(amounts)/ds = length * DADT`, so a lag or a duration is a parameter like any other,
and the same equation in jets is the system of sensitivity equations.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pkdsl.engines.accuracy import SMALLEST_AMOUNT
from pkdsl.engines.portable.backend import Array
from pkdsl.engines.portable.system import Equations

SMALLEST_FRACTION = 1e-10
"""An amount is accurate relative to itself, down to this fraction of its compartment's peak."""
SMALLEST_SLOPE_FRACTION = 1e-4
"""The same for derivatives, which pass through zero."""
ROUNDING = 1e-20, 1e-11
"""Errors below these fractions of the largest amount are noise: in amounts and in derivatives."""
CANCELLATION = 1e-13, 1e-10
"""The same where a DADT is a small difference of large terms, as an anchored network is."""


class CrossingError(Exception):
    """A switch's flag no longer agrees with its level."""


def flag_of(test: int | np.ndarray, level: np.ndarray) -> np.ndarray:
    """The flag that a switch's level calls for, by its entry in `System.tests`."""
    return np.nan_to_num(np.choose(test, [level > 0, level >= 0, np.floor(level)]))


class Terms(NamedTuple):
    """The doses that act through per-dose terms, as tasks by doses."""

    sources: np.ndarray
    """The dosed compartment, or -1 where the task has fewer doses."""
    flags: np.ndarray
    """Each dose's own timers."""
    doses: Array
    """Its age at the start, and its amount."""
    paces: Array
    """How fast these two grow: 1 and 0, except for a piece of a running infusion."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Segment:
    equations: Equations
    clocks: Array
    """T and TAD at the start."""
    running: np.ndarray
    """For each clock, 1 or 0: TAD stands still before the first dose."""
    length: Array
    statics: Array
    flags: np.ndarray
    inflow: Array
    live: np.ndarray
    """For each compartment, 1, or 0 if it is switched off."""
    terms: Any
    """`Terms`, or None in a system without per-dose terms."""
    peaks: np.ndarray
    """The largest amount that each compartment is known to hold."""
    bands: np.ndarray
    """For each switch, how far past its threshold a level may be from rounding alone."""
    largest_dose: np.ndarray
    depths: np.ndarray
    """For each compartment, a factor on its absolute tolerance once it has left zero."""
    noisy: bool = False
    """Whether to allow for `CANCELLATION`."""
    detects_crossings: bool = True
    """Whether `slope` raises `CrossingError`."""

    def tasks(self, chosen: np.ndarray) -> "Segment":
        held = {entry.name: getattr(self, entry.name) for entry in fields(self)}
        parts = {name: value[chosen] for name, value in held.items() if hasattr(value, "shape")}
        if self.equations.system.per_dose:
            parts["terms"] = Terms(*(part[chosen] for part in self.terms))
        return replace(self, **parts)

    def along(self, directions: int) -> "Segment":
        """The segment without its derivatives, in the jets of `Equations.along`."""
        equations = self.equations.along(directions)

        def bare(jets: Array) -> Array:
            return equations.jets.constant(self.equations.jets.values(jets))

        parts = {name: bare(getattr(self, name)) for name in ("length", "statics", "inflow")}
        if equations.system.is_timed:
            parts["clocks"] = bare(self.clocks)
        if equations.system.per_dose:
            doses, paces = bare(self.terms.doses), bare(self.terms.paces)
            parts["terms"] = self.terms._replace(doses=doses, paces=paces)
        return replace(self, equations=equations, detects_crossings=False, **parts)

    def part(self, delay: Array, length: Array) -> "Segment":
        """The segment that starts so much later, and has the given length."""
        array, terms = self.equations.jets.backend.array, self.terms
        clocks = self.clocks + array(self.running[..., None]) * delay[:, None]
        if self.equations.system.per_dose:
            change = self.equations.jets.product(terms.paces, delay[:, None, None])
            terms = terms._replace(doses=terms.doses + change)
        return replace(self, clocks=clocks, length=length, terms=terms, detects_crossings=False)

    def between(self, start: float, end: float) -> "Segment":
        """The part between two points of its clock."""
        if not self.equations.system.is_timed:
            return replace(self, length=(end - start) * self.length)
        part = self.part(start * self.length, (end - start) * self.length)
        return replace(part, detects_crossings=self.detects_crossings)

    def slope(self, s: Array | float, amounts: Array) -> Array:
        """`d(amounts)/ds`."""
        if self._is_length_fixed:
            return self.length[:, None, :1] * self.rates(s, amounts)
        return self.equations.jets.product(self.length[:, None], self.rates(s, amounts))

    def rates(self, s: Array | float, amounts: Array) -> Array:
        """Each DADT, with infusions and per-dose terms."""
        equations, system = self.equations, self.equations.system
        if equations.jets.order or system.clocks:
            rates = equations.evaluate(system.rates, self._pool(s, amounts))
        else:  # only the amounts change, so the rest of the pool is taken apart just once
            pool = [*equations.jets.backend.columns(amounts[..., 0]), *self._constants]
            inputs = [pool[k] for k in system.calls[system.rates].entries]
            rates = equations.results(system.rates, inputs, len(amounts))
        if system.tests:
            rates, levels = rates[:, : amounts.shape[1]], rates[:, amounts.shape[1] :]
            if self.detects_crossings and self.crossed(levels).any():
                raise CrossingError
        rates = rates + self.inflow
        if system.per_dose:
            rates = rates + self._per_dose(s, amounts)
        if self.live.all():
            return rates
        return rates * equations.jets.backend.array(self.live[..., None])

    def _per_dose(self, s: Array | float, amounts: Array) -> Array:
        equations, backend = self.equations, self.equations.jets.backend
        pool, total = self._pool(s, amounts), 0.0
        for source, tasks, places, flags, start, drift in self._doses:
            own = backend.xp.concatenate([pool[tasks] + flags, start + s * drift], 1)
            padded = backend.zeros(*self.terms.sources.shape, *amounts.shape[1:])
            padded[tasks, places] = equations.evaluate(equations.system.per_dose[source], own)
            total = total + padded.sum(1)
        return total

    def levels(self, s: Array | float, amounts: Array) -> Array:
        results = self.equations.evaluate(self.equations.system.rates, self._pool(s, amounts))
        return results[:, amounts.shape[1] :]

    def is_too_long(self, starts: np.ndarray, widths: np.ndarray, values: np.ndarray) -> np.ndarray:
        """For each task, whether a step over this fraction of the segment may miss something that
        the clocks do to the rates. The segment must have no derivatives."""
        equations, system, jets = self.equations, self.equations.system, self.equations.jets
        joined, found = jets.backend.xp.concatenate, np.zeros(len(values), bool)
        with jets.backend.untracked(), np.errstate(all="ignore"):
            s = jets.backend.array(starts[:, None, None])
            elapsed = starts[:, None] * jets.values(self.length)[:, None]
            pool = self._pool(s, jets.constant(values + elapsed * system.paces * self.live))
            steps = jets.constant(widths[:, None] * self.running) * self.length[:, None]
            if system.too_long:
                no_dose = jets.backend.zeros(*steps.shape)
                failed = equations.evaluate(system.too_long, joined([pool, no_dose, steps], 1))
                found |= jets.values(failed)[:, 0] > 0
            if system.per_dose and system.too_long_for_dose:
                for _, tasks, _, flags, start, drift in self._doses:
                    own = joined([pool[tasks] + flags, start + s[tasks] * drift, steps[tasks]], 1)
                    failed = equations.evaluate(system.too_long_for_dose, own)
                    found[tasks[jets.values(failed)[:, 0] > 0]] = True
        return found

    def tested(self, levels: np.ndarray) -> np.ndarray:
        """The flags that the switches' levels call for."""
        return flag_of(np.array(self.equations.system.tests, np.int64), levels)

    def crossed(self, levels: Array) -> np.ndarray:
        """For each task and switch, whether the level has left the range of its flag."""
        values = self.equations.jets.values(levels)
        flags = self.flags[:, len(self.equations.system.timers) :]
        return (self.tested(values - self.bands) > flags) | (
            self.tested(values + self.bands) < flags
        )

    def settled(self, amounts: Array) -> "Segment":
        """With the switches' flags that hold at the start. A level may read earlier flags."""
        segment, first = self, len(self.equations.system.timers)
        for _ in self.equations.system.tests:
            flags = segment.tested(self.equations.jets.values(segment.levels(0.0, amounts)))
            if np.array_equal(flags, segment.flags[:, first:]):
                break
            segment = replace(segment, flags=np.hstack([self.flags[:, :first], flags]))
        return segment

    def leaps_zero(self, start: Array, end: Array) -> bool:
        """Whether an amount has gone negative though nothing takes from it at zero.

        A saturated elimination has the same rate on both sides of its pole, so a solver sees no
        error in a step across it.
        """
        values, backend = self.equations.jets.values, self.equations.jets.backend
        floor = -backend.tolerance * np.maximum(self.peaks.max(1), self.largest_dose)[:, None]
        sunk = (values(end) < floor) & (values(start) >= floor)
        if not sunk.any():
            return False
        bare = self.along(0)
        with backend.untracked():
            rates = bare.rates(1.0, bare.equations.jets.constant(np.where(sunk, 0.0, values(end))))
        return bool((sunk & (values(rates) >= 0)).any())

    def jacobian(self, s: float, amounts: np.ndarray) -> np.ndarray:
        """The derivative of each DADT by each amount, for amounts without derivatives."""
        linear = self.along(amounts.shape[1])
        jets = linear.equations.jets
        with jets.backend.untracked():
            rates = linear.rates(s, jets.seeded(amounts, np.arange(amounts.shape[1])))
        return jets.backend.numpy(rates)[..., 1:]

    def floors(self, amounts: Array) -> np.ndarray:
        """The solver's absolute tolerance for each entry of the jets, when it starts from these."""
        jets = self.equations.jets
        peaks, is_slope = self.peaks[..., None], np.arange(jets.width) > 0
        largest = peaks.max(1, keepdims=True)
        own = peaks * np.where(is_slope, SMALLEST_SLOPE_FRACTION, SMALLEST_FRACTION)
        if self.noisy:
            largest = np.maximum(largest, self.largest_dose[:, None, None])
        else:  # a compartment with a baseline may be in units of its own
            has_baseline = np.array(self.equations.system.initial)[:, None] >= 0
            largest = np.where(has_baseline & (peaks > 0), peaks, largest)
        fractions = np.take(CANCELLATION if self.noisy else ROUNDING, is_slope)
        noise = np.where(largest > 0, largest, 1.0) * fractions
        floors = np.maximum(jets.backend.tolerance * own, noise) * jets.units
        if not self.equations.system.has_traces:
            return np.maximum(floors, SMALLEST_AMOUNT)
        depths = np.where(self.equations.system.regrowing, 0.0, self.depths)[..., None]
        is_followed = (jets.values(amounts) != 0)[..., None] & ~is_slope
        return np.where(is_followed, np.maximum(depths * floors, SMALLEST_AMOUNT), floors)

    def _pool(self, s: Array | float, amounts: Array) -> Array:
        if not self.equations.system.is_timed:
            return self.equations.jets.backend.xp.concatenate([amounts, self.statics], 1)
        start, drift = self._line
        return self.equations.jets.backend.xp.concatenate([amounts, start + s * drift], 1)

    @cached_property
    def _line(self) -> tuple[Array, Array]:
        """The pool after the amounts: its value at the start, and its change over the segment."""
        jets, backend = self.equations.jets, self.equations.jets.backend
        start = backend.xp.concatenate([self.clocks, jets.constant(self.flags), self.statics], 1)
        pace = np.zeros((*start.shape[:2], 1))
        pace[:, :2, 0] = self.running
        return start, backend.array(pace) * self.length[:, None]

    @cached_property
    def _constants(self) -> list[Array]:
        rest = self._line[0] if self.equations.system.is_timed else self.statics
        return list(self.equations.jets.backend.columns(rest[..., 0]))

    @cached_property
    def _doses(self) -> list[tuple]:
        """For each dosed compartment, its doses' places in `terms` and their part of the pool."""
        jets, size, found = self.equations.jets, self.live.shape[1], []
        for source in self.equations.system.per_dose:
            tasks, places = np.nonzero(self.terms.sources == source)
            flags = np.zeros((len(tasks), size + self._line[0].shape[1]))
            flags[:, size + 2 :][:, : self.terms.flags.shape[2]] = self.terms.flags[tasks, places]
            drift = jets.product(self.terms.paces[tasks, places], self.length[tasks][:, None])
            start = self.terms.doses[tasks, places]
            if len(tasks):
                found.append((source, tasks, places, jets.constant(flags), start, drift))
        return found

    @cached_property
    def _is_length_fixed(self) -> bool:
        return not self.equations.jets.backend.numpy(self.length)[:, 1:].any()
