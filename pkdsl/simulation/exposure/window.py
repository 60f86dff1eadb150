"""The answers to `Questions` for simulated subjects, over one stretch of time.

Each subject's stretch is cut where its own doses enter and its infusions end. The pieces are then
halved until polynomials follow the solver's values.
"""

import logging
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sympy import Expr, Symbol

from pkdsl.data import Study
from pkdsl.data.between import blank_records
from pkdsl.data.study import row_positions
from pkdsl.engines.contract import Floats, Integers
from pkdsl.errors import ModelError
from pkdsl.language.questions import INTERVAL, IPRED, OF_LEVEL, Measure, Questions
from pkdsl.model.evaluate import evaluate
from pkdsl.model.ir import Model
from pkdsl.simulation.exposure.between import JUST_BEFORE, ROWS_AT_ONCE, dose_offsets, is_timed
from pkdsl.simulation.exposure.curves import NODES, TOLERANCE, Curves
from pkdsl.simulation.exposure.scales import log_scale
from pkdsl.simulation.guards import guards
from pkdsl.simulation.simulator import Simulator

log = logging.getLogger("pkdsl")

TRIAL_TASKS = 32
"""The panels that suit most of these are what every task starts with."""
MOST_HALVINGS, MOST_PANELS = 16, 256
"""Only a jump or a kink that the model's own conditions make takes this many."""
GONE = 1e-5
"""What is left of a curve's area, as a fraction, once the drug counts as gone."""
NOTICEABLE = 0.01
"""A relative difference between two measures that is worth a warning."""
STILL_RISING = (
    "the level rises late in the interval, so Trough, the lowest value in its second half, is not"
    " the value just before the next dose: that is Ctau"
)

_SOLVED = Symbol("#solved")
"""Among solved values: 0, or NaN for a subject that could not be solved."""

Values = dict[Symbol, Floats]


class Tasks(NamedTuple):
    """Simulated subjects, in the order of their `draws`."""

    subjects: Integers
    etas: Floats
    draws: Integers
    """Each one's row of `vectors`."""
    vectors: Floats
    """Of parameters."""

    def some(self, which: np.ndarray | slice) -> "Tasks":
        return Tasks(self.subjects[which], self.etas[which], self.draws[which], self.vectors)


class Window:
    """Each subject of `study` ends with a sample, and its other rows come by the time `start`.

    The window lasts until that sample. With `every` it is a dosing interval, and otherwise it
    follows a single dose.
    """

    def __init__(
        self, questions: Questions, model: Model, study: Study, start: float, every: float | None
    ) -> None:
        self.questions, self.model, self.start, self.every = questions, model, start, every
        self.study = replace(study, columns={}, headers={})
        self.samples = study.starts[1:] - 1
        self.end = float(study.records["time"][self.samples[0]])
        self.margin = JUST_BEFORE * abs(self.end)
        self.read = sorted({s for c in questions.curves for s in c.free_symbols} - {IPRED}, key=str)
        self.scale = log_scale(model, study, self.samples)
        self.tolerance = TOLERANCE
        self._panels: Floats | None = None
        self.failure = 0
        """The code of the latest subject that could not be solved."""

    def answers(self, tasks: Tasks, factors: Sequence[float] = (1.0,)) -> list[Values]:
        """The constants and the measures, with NaN for a subject that cannot be solved.

        They are given once for each of `factors`, by which every curve is multiplied.
        """
        measures, count = self.questions.measures, len(tasks.subjects)
        values = self._undosed(tasks, self.samples, self.questions.constants)
        constants = dict(zip(self.questions.constants, values.T, strict=True))
        found = np.full((len(factors), len(measures), count), np.nan)
        levels = [np.broadcast_to(evaluate(m.level, constants), count) for m in measures]
        for own, curves in self._curves(tasks) if measures else ():
            for k, measure in enumerate(measures):
                found[:, k, own] = self._measured(measure, curves, levels[k][own], factors)
        return [constants | dict(zip(measures.values(), each, strict=True)) for each in found]

    def suited_to(self, tasks: Tasks, tolerance: float = TOLERANCE) -> "Window":
        """A copy that starts all tasks on the panels which suit these, with no further trial."""
        twin = copy(self)
        twin.tolerance = tolerance
        if self.questions.measures:
            twin._panels = twin._usual_panels(tasks, self._cuts(tasks))
        return twin

    def at_end(self, tasks: Tasks) -> Floats:
        """Each task's IPRED at the window's end."""
        times = np.full((len(self.samples), 1), self.end)
        return self._solved(tasks, np.arange(len(times)), times)[IPRED][:, 0]

    def until_gone(self, tasks: Tasks) -> "Window":
        """A window after a single dose, so long that nothing is left of these tasks' curves."""

        def ending(end: float) -> Window:
            records = self.study.records.copy()
            records["time"][self.samples] = end
            study = replace(self.study, records=records)
            return Window(self.questions, self.model, study, self.start, None)

        for end in 4.0 ** np.arange(15):
            found = [curve for _, own in ending(end)._curves(tasks) for curve in own.values()]
            if all(np.all(abs(curve.last) * end < GONE * curve.area) for curve in found):
                return ending(4 * end)  # for draws under which the drug stays longer
        raise ModelError(
            f"{self.model.source}: the profile after a single dose does not return to 0\n"
            "help: give --times 0,24 for a stretch of it, or --every 12 for steady state"
        )

    def _measured(
        self, measure: Measure, curves: dict[Expr, Curves], levels: Floats, factors: Sequence[float]
    ) -> Floats:
        length, kind = self.end - self.start, measure.kind
        if kind == INTERVAL:
            return np.array(length)
        curve = curves[measure.curve]
        if kind in OF_LEVEL:
            times = np.array([curve.time_above(levels / factor) for factor in factors])
            times = (times / length).round(12)  # the panels' widths must add up to all of it
            return times * length if kind == "TimeAbove" else times
        match kind:
            case "Tmax":
                return curve.time_of_highest - (self.start if self.every else 0.0)
            case "Cmax":
                value = curve.highest
            case "Cmin":
                value = curve.lowest()
            case "Trough" if self.every:
                value = curve.lowest(self.start + length / 2)
                if np.mean(curve.last - value > NOTICEABLE * abs(curve.last)) > 0.5:
                    log.warning(STILL_RISING)
            case "Trough" | "Ctau":
                value = curve.last
            case _:
                value = curve.area * {"AUC": 1, "AUC24": 24 / length, "Cavg": 1 / length}[kind]
        return np.outer(factors, value)

    def _curves(self, tasks: Tasks) -> Iterator[tuple[Integers, dict[Expr, Curves]]]:
        """Some tasks at a time. A task may come again, with finer panels."""
        cuts, panels = self._cuts(tasks), self._panels
        if panels is None or panels[-1] != cuts.shape[1] - 1:
            panels = self._usual_panels(tasks, cuts)
        pending = [(np.arange(len(cuts)), panels)]
        while pending:
            own, panels = pending.pop()
            size = max(1, ROWS_AT_ONCE // (len(panels) * len(NODES)))
            if len(own) > size:
                pending += [(own[k : k + size], panels) for k in range(0, len(own), size)]
                continue
            yield own, (curves := self._on_panels(tasks.some(own), cuts[own], panels))
            if (coarse := self._coarse(curves, len(own), panels)).any():
                pending.append((own[coarse.any(axis=1)], _halved(panels, coarse.sum(axis=0) > 0)))

    def _usual_panels(self, tasks: Tasks, cuts: Floats) -> Floats:
        trial = np.unique(np.linspace(0, len(cuts) - 1, TRIAL_TASKS).astype(int))
        tasks, cuts = tasks.some(trial), cuts[trial]
        panels = np.arange(cuts.shape[1], dtype=float)
        while True:
            coarse = self._coarse(self._on_panels(tasks, cuts, panels), len(cuts), panels)
            if not (split := coarse.mean(axis=0) > 0.1).any():
                return panels
            panels = _halved(panels, split)

    def _coarse(self, curves: dict[Expr, Curves], count: int, panels: Floats) -> np.ndarray:
        """By task and panel, whether to halve it."""
        coarse = np.zeros((count, len(panels) - 1), bool)
        for curve in curves.values():
            coarse |= curve.unresolved & (curve.widths > 100 * self.margin)
        return coarse & (np.diff(panels) > 0.5**MOST_HALVINGS) & (len(panels) < MOST_PANELS)

    def _cuts(self, tasks: Tasks) -> Floats:
        """By task, the times between which its profile is smooth, from the start to the end."""
        count, length = len(tasks.subjects), self.end - self.start
        cuts = [np.full(count, self.start + length * share) for share in (0, 0.5, 1)]
        if is_timed(self.model, self.study.records):
            doses = self.study.records[self.samples - 1]
            terms = [term for term in dict.fromkeys(self.model.dose_terms) if not term.is_Number]
            values = dict(zip(terms, self._undosed(tasks, self.samples - 1, terms).T, strict=True))
            dose = doses[doses["amount"].argmax()]
            for offset in dose_offsets(self.model, dose, doses["amount"][tasks.subjects], values):
                if self.every:  # earlier doses enter and end at the same point of the interval
                    offset = self.start + offset % self.every
                offset = np.nan_to_num(offset, nan=self.start).clip(self.start, self.end)
                cuts += [offset] * (not any(np.array_equal(offset, cut) for cut in cuts))
        return np.sort(np.column_stack(cuts), axis=1)

    def _on_panels(self, tasks: Tasks, cuts: Floats, panels: Floats) -> dict[Expr, Curves]:
        """`panels` has their edges, counted in cuts: 1.5 lies midway between the next two."""
        whole = np.minimum(panels.astype(int), cuts.shape[1] - 2)
        edges = cuts[:, whole] + np.diff(cuts)[:, whole] * (panels - whole)
        # Tasks with the same times share their rows.
        keys = tasks.subjects if (cuts == cuts[0]).all() else np.arange(len(cuts))
        _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
        widths = np.diff(edges[firsts])[..., None]
        inset = np.minimum(self.margin, widths / 100)
        offsets = np.clip(widths * (NODES + 1) / 2, inset, widths - inset)
        times = (edges[firsts, :-1, None] + offsets).reshape(len(firsts), -1)
        times = np.maximum.accumulate(times.clip(self.start + self.margin, self.end), axis=1)
        values = self._solved(tasks._replace(subjects=places), tasks.subjects[firsts], times)
        shape = (len(cuts), len(panels) - 1, len(NODES))
        by_curve = {c: evaluate(c, values) + values[_SOLVED] for c in self.questions.curves}
        return {c: Curves(edges, own.reshape(shape), self.tolerance) for c, own in by_curve.items()}

    def _solved(self, tasks: Tasks, subjects: Integers, times: Floats) -> Values:
        """By task and time. Task subject k is the study's `subjects[k]`, sampled at `times[k]`."""
        study, size = self.study.select(subjects), times.shape[1]
        copies = np.ones(len(study.records), int)
        copies[study.starts[1:] - 1] = size
        wanted = np.isin(np.arange(len(copies)), study.starts[1:] - 1).repeat(copies)
        study = study.with_rows(np.arange(len(copies)).repeat(copies))
        study.records["time"][wanted] = times.ravel()
        for k, column in enumerate(self.model.columns):
            if column.name == "TIME":
                study.values[wanted, k] = times.ravel()
        # The logarithm of no drug is no fault, and nor is a prediction that nobody asked for.
        study.observed[:] &= not self.scale.unit and self._reads_ipred
        checks = guards(self.model, study)
        simulator = Simulator(self.model, study, wanted, extras=self.read, guards=checks)
        ipred, extras, status = _by_draw(simulator, tasks, size)
        self.failure = int(status.max()) or self.failure
        if self.scale.unit:
            ipred[status == 0] = np.nan_to_num(self.scale.linear(ipred[status == 0]))
        if self._reads_ipred and np.isnan(ipred[status == 0]).any():
            raise ModelError(
                f"{self.model.source}: these rows have a likelihood, and no IPRED to measure\n"
                "help: name a variable, as in Trough(C), or choose an endpoint with --set DVID=2"
            )
        solved = np.where(status == 0, 0.0, np.nan)[:, None]
        values = dict(zip(self.read, np.moveaxis(extras, 2, 0), strict=True))
        return values | {IPRED: ipred, _SOLVED: np.broadcast_to(solved, ipred.shape)}

    @property
    def _reads_ipred(self) -> bool:
        return any(curve.has(IPRED) for curve in self.questions.curves)

    def _undosed(self, tasks: Tasks, rows: Integers, outputs: Sequence[Expr]) -> Floats:
        """By task, outputs that need no solution, at one of `rows` for each subject."""
        if not outputs:
            return np.zeros((len(tasks.subjects), 0))
        study = self.study.with_rows(rows)
        records = blank_records(study.records["time"], study.records.dtype)
        study = replace(study, records=records, observed=np.zeros(len(rows), bool))
        simulator = Simulator(self.model, study, ~study.observed, extras=outputs)
        return _by_draw(simulator, tasks, 1)[1][:, 0]


def _halved(panels: Floats, split: np.ndarray) -> Floats:
    return np.union1d(panels, ((panels[1:] + panels[:-1]) / 2)[split])


def _by_draw(simulator: Simulator, tasks: Tasks, size: int) -> tuple[Floats, Floats, Integers]:
    """IPRED and the extras, by task and by its `size` rows, and each task's status."""
    firsts = np.flatnonzero(np.diff(tasks.draws, prepend=-1))
    parts = map(slice, firsts, [*firsts[1:], None])
    solutions = [
        simulator.engine.solve(tasks.subjects[part], tasks.vectors[draw], tasks.etas[part])
        for draw, part in zip(tasks.draws[firsts], parts, strict=True)
    ]
    status = np.concatenate([solution.status for solution in solutions])
    values = np.concatenate([solution.jets[:, :, 0, 0] for solution in solutions])
    is_solved = status == 0
    if not is_solved.all():
        values = values[is_solved.repeat(size)]
    rows = np.flatnonzero(simulator.job.wanted)
    rows = rows[row_positions(simulator.job.starts, tasks.subjects[is_solved])]
    ipred = np.full((len(status), size), np.nan)
    extras = np.full((*ipred.shape, len(simulator.extras)), np.nan)
    if is_solved.any():
        predicted, _, further, _ = simulator.read(rows, values)
        ipred[is_solved] = predicted.reshape(-1, size)
        extras[is_solved] = further.reshape(is_solved.sum(), *extras.shape[1:])
    return ipred, extras, status
