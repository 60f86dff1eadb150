"""Event times: the moments at which the integrated hazard passes exponential draws.

The solver locates each moment as it does any condition of `$DES`, so there is no grid.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sympy import S

from pkdsl.data.between import without_doses
from pkdsl.data.outcomes import entry_times, previous_rows, row_outcomes, subjects_of
from pkdsl.data.study import Study
from pkdsl.engines.contract import TOLERANCE, Engine, Floats, Integers, Job, open_engine
from pkdsl.errors import ModelError
from pkdsl.model.functions import And, Less, symbol
from pkdsl.model.ir import CLOCK, Block, Model, hazard_integrals
from pkdsl.model.outcomes import family_of
from pkdsl.model.parameters import named_parameters
from pkdsl.simulation.outcomes.draws import Drawn

MOST_EVENTS = 10_000
"""That a subject may be expected to have between two rows."""

_TARGET, _STOPWATCH = "#target", "#stopwatch"


class Events(NamedTuple):
    """A batch's events, without any that would come after a terminal one."""

    entries: Integers
    """Each event's next row of its endpoint, as an entry of the batch."""
    times: Floats
    ends: Floats
    """For each task, the time of its terminal event, or infinity."""


class EventTimer:
    """For batches that hold every observed row of their subjects."""

    def __init__(self, model: Model, study: Study, engine: str) -> None:
        self.model, self.study = model, study
        self._outcomes = np.where(study.observed, row_outcomes(model, study), -1)
        self._engines = {k: self._stopwatch(k, engine) for k in model.events if k in self._outcomes}
        earlier = previous_rows(model, study, study.observed)
        self._since = np.where(earlier >= 0, study.records["time"][earlier], 0.0)
        for k, event in model.events.items():
            own = self._outcomes == k
            self._since[own] = np.maximum(self._since, entry_times(model, study, event))[own]

    def _stopwatch(self, outcome: int, engine: str) -> Engine:
        """With one more eta, the target, and a compartment that runs until the hazard meets it."""
        model, study = self.model, self.study
        is_early = Less(hazard_integrals(outcome)[0], symbol(_TARGET))
        timed = replace(
            model,
            omegas=(*model.omegas, Block((_TARGET,), ((1.0,),))),
            compartments=(*model.compartments, _STOPWATCH),
            initial=(*model.initial, S.Zero),
            rates=(*model.rates, And(Less(S.Zero, CLOCK), is_early)),
        )
        rows = np.flatnonzero(self._outcomes == outcome)
        wanted = np.zeros(len(study.records), bool)
        wanted[rows[np.diff(subjects_of(study)[rows], append=-1) != 0]] = True
        # Without observed rows, the hazard is never emptied. Without compartments, doses are none.
        records = study.records if model.compartments else without_doses(study.records)
        unobserved = replace(study, observed=np.zeros_like(wanted), records=records)
        tolerance = model.settings.tol or TOLERANCE
        return open_engine(engine, Job(timed, unobserved, [symbol(_STOPWATCH)], wanted, tolerance))

    def draw(
        self,
        subjects: Integers,
        parameters: Floats,
        etas: Floats,
        starts: Integers,
        rows: Integers,
        drawn: Drawn,
        random: np.random.Generator,
    ) -> Events:
        tasks = np.repeat(np.arange(len(subjects)), np.diff(starts))
        found, times, ends = [np.zeros(0, np.int64)], [np.zeros(0)], np.full(len(subjects), np.inf)
        for k, engine in self._engines.items():
            own = np.flatnonzero(self._outcomes[rows] == k)
            chosen, targets = self._targets(k, rows[own], tasks[own], drawn.accrued[own], random)
            entries = own[chosen]
            if not entries.size:
                continue
            place = [p.name for p in named_parameters(engine.job.model)].index(_TARGET)
            people, vectors = subjects[tasks[entries]], etas[tasks[entries]]
            vectors = np.insert(vectors, engine.job.etas.size - 1, targets, axis=1)  # the last eta
            solution = engine.solve(people, np.insert(parameters, place, 1.0), vectors)
            moments = engine.require(solution, people).jets[:, 0, 0, 0]
            # The two solutions differ within their tolerance, which must not move it past a row.
            earliest = np.nextafter(self._since[rows[entries]], np.inf)
            found.append(entries)
            times.append(np.clip(moments, earliest, self.study.records["time"][rows[entries]]))
            if self.model.events[k].is_terminal:
                np.minimum.at(ends, tasks[entries], times[-1])
        entries, moments = np.concatenate(found), np.concatenate(times)
        is_seen = moments <= ends[tasks[entries]]
        return Events(entries[is_seen], moments[is_seen], ends)

    def _targets(
        self,
        outcome: int,
        rows: Integers,
        tasks: Integers,
        accrued: Floats,
        random: np.random.Generator,
    ) -> tuple[Integers, Floats]:
        """For each event, which of an endpoint's rows follows it, and the hazard up to it."""
        event = self.model.events[outcome]
        if event.is_repeated and accrued.max(initial=0) > MOST_EVENTS:
            raise ModelError(
                f"{self.study.place(rows[accrued.argmax()])}: a simulated subject would have about"
                f" {accrued.max():.3g} events by then\nhelp: check the unit of the hazard"
            )
        ranks = np.arange(len(tasks)) - np.searchsorted(tasks, tasks)
        before = np.zeros(len(tasks))
        for rank in range(1, ranks.max(initial=0) + 1):
            later = np.flatnonzero(ranks == rank)
            before[later] = before[later - 1] + accrued[later - 1]
        # A hazard has no memory, so each stretch between two rows can be drawn by itself.
        chosen, reached = np.arange(len(tasks)), np.zeros(len(tasks))
        found, targets = [chosen[:0]], [reached[:0]]
        while chosen.size and (event.is_repeated or len(found) == 1):
            reached = reached + family_of(event).sample(random, reached)
            is_within = reached < accrued[chosen]
            chosen, reached = chosen[is_within], reached[is_within]
            found.append(chosen)
            targets.append(before[chosen] + reached)
        chosen, reached = np.concatenate(found), np.concatenate(targets)
        kept = slice(None) if event.is_repeated else np.diff(tasks[chosen], prepend=-1) != 0
        return chosen[kept], reached[kept]
