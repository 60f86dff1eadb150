"""A profile between its rows: where a dose enters or an infusion ends, and across wide gaps."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sympy import Expr

from pkdsl.data.grid import interleaved
from pkdsl.data.records.usage import usage_of
from pkdsl.data.timeline import ROUNDING
from pkdsl.engines.contract import Floats, Integers
from pkdsl.model.ir import Model, Route
from pkdsl.simulation.exposure.profiles import Points, Profile, Profiles
from pkdsl.simulation.simulator import Batch, Simulator

JUST_BEFORE = 10 * ROUNDING
"""How long before a dose its trough is read, as a fraction of the latest time."""
MOST_EARLIER_DOSES = 100
"""At steady state, how many earlier doses may still have a lag or an infusion running."""
ROWS_AT_ONCE = 500_000


class _Wanted(NamedTuple):
    """Points that are yet to be solved."""

    tasks: Integers
    samples: Integers
    """The profile's next row in the study, which says what is measured."""
    points: Points


def is_timed(model: Model, records: np.ndarray) -> bool:
    """Whether some dose has a lag or is infused."""
    shaped = any(r.lag != 0 or (r.rate, r.duration) != (None, None) for r in model.routes)
    return bool(shaped or np.any((records["rate"] > 0) | (records["duration"] > 0)))


def dose_offsets(
    model: Model, dose: np.void, amounts: Floats, terms: Mapping[Expr, Floats], margin: float = 0.0
) -> Iterator[Floats]:
    """By task, the times of one dose's events, counted from the dose. A spare one does no harm.

    They are its entry, `margin` before that, and its infusion's end.
    """

    def value(term: Expr) -> Floats:
        return terms.get(term, np.full(len(amounts), float(term) if term.is_Number else np.nan))

    source = int(dose["compartment"])
    routes = [route for route in model.routes if route.source == source]
    if not any(route.target == source for route in routes):
        routes.append(Route(source, source))
    for route in routes:
        lag, amount = value(route.lag), amounts * value(route.fraction)
        yield from (lag - margin, lag)
        if dose["rate"] > 0:
            yield lag + amount / dose["rate"]
        elif dose["duration"] > 0:
            yield lag + dose["duration"]
        if dose["rate"] < 0 or route.target != source:
            if route.duration is not None:
                yield lag + value(route.duration)
            if route.rate is not None:
                yield lag + amount / value(route.rate).clip(min=1e-300)


class Between:
    """Lags and durations may have etas, so each simulated subject is solved at times of its own."""

    def __init__(self, profiles: Profiles, simulator: Simulator, engine: str) -> None:
        self.profiles, self.simulator, self.engine = profiles, simulator, engine
        self.model, self.study = model, study = simulator.job.model, simulator.study
        self.terms = [term for term in dict.fromkeys(model.dose_terms) if not term.is_Number]
        self.timed = is_timed(model, study.records)
        self.of_terms = None
        if self.timed and self.terms:
            everywhere = np.ones(len(study.records), bool)
            self.of_terms = Simulator(model, study, everywhere, engine=engine, extras=self.terms)
        usage = usage_of(model)
        self.of_rows = [
            k
            for k, column in enumerate(model.columns)
            if column.name in usage.by_observation - usage.by_equations
            and (column.name != "TIME" or column.carry)
        ]
        """The columns that `$ERROR` reads and the equations do not."""
        self.measures = [
            k
            for k in self.of_rows
            if model.columns[k].carry is None or model.columns[k].name in profiles.endpoints
        ]
        """Those of them that have no value between rows."""

    def can_divide(self) -> bool:
        """Not where `$ERROR` reads a column that changes from one sample to the next."""
        rows = np.flatnonzero((self.profiles.numbers >= 0) & self.profiles.sampled)
        values = self.study.values[:, self.of_rows]
        firsts = values[self.profiles.numbers[rows]]
        return np.array_equal(values[rows], firsts, equal_nan=True)

    def points(self, batch: Batch, pieces: int) -> Iterator[Points]:
        """The points at dosing events, and enough more to divide each gap into `pieces`."""
        if not (self.timed or pieces > 1 or self.profiles.misses_doses):
            return
        terms = None
        if self.of_terms:
            terms = self.of_terms.solve(batch.subjects, batch.parameters, batch.etas).extras
        wanted, count, order = list[_Wanted](), 0, np.argsort(batch.subjects, kind="stable")
        subjects, firsts = np.unique(batch.subjects[order], return_index=True)
        for subject, tasks in zip(subjects.tolist(), np.split(order, firsts[1:]), strict=True):
            for profile in self.profiles.by_subject.get(subject, []):
                most = (len(profile.rows) + 4 * len(profile.doses)) * pieces
                for some in np.array_split(
                    tasks, min(len(tasks), 1 + len(tasks) * most // ROWS_AT_ONCE)
                ):
                    own_rows = batch.starts[some] - self.study.starts[subject]
                    events = self._events(profile, own_rows, terms)
                    wanted.append(self._wanted(profile, some, events, pieces))
                    count += len(wanted[-1].tasks)
                    if count > ROWS_AT_ONCE:
                        yield self._solved(batch, wanted)
                        wanted, count = [], 0
        if count:
            yield self._solved(batch, wanted)

    def _events(self, profile: Profile, shifts: Integers, terms: Floats | None) -> Floats:
        """By task, the times at and just before each dose's entry, and at each infusion's end."""
        records, last = self.study.records, self.profiles.times[profile.rows[-1]]
        margin = JUST_BEFORE * max(abs(last), np.abs(profile.doses).max(initial=0))
        events = [np.zeros((len(shifts), 0))]
        for row in profile.dose_rows:
            dose = records[row]
            values = () if terms is None else terms[shifts + row].T
            known = dict(zip(self.terms, values, strict=False))
            amounts = np.full(len(shifts), dose["amount"])
            offsets = np.column_stack(list(dose_offsets(self.model, dose, amounts, known, margin)))
            numbers = np.zeros(1)
            if dose["interval"] > 0:
                reach = np.nan_to_num(offsets).max() / dose["interval"] * (dose["steady"] > 0)
                later = min(dose["addl"], (last + margin - dose["time"]) // dose["interval"])
                numbers = np.arange(-int(min(reach, MOST_EARLIER_DOSES)), later + 1)
            times = offsets[:, :, None] + dose["interval"] * numbers
            times[times < -2 * margin] = np.nan
            events.append(dose["time"] + times.reshape(len(shifts), -1))
        return np.hstack(events)

    def _wanted(self, profile: Profile, tasks: Integers, events: Floats, pieces: int) -> _Wanted:
        own = self.profiles.times[profile.rows]
        times = np.where((events >= own[0]) & (events < own[-1]), events, np.nan)
        if pieces > 1:
            knots = np.sort(np.hstack([np.tile(own, (len(tasks), 1)), times]), axis=1)
            lengths = np.diff(knots, axis=1)[:, :, None]
            lengths[lengths <= 2 * JUST_BEFORE * np.abs(own).max()] = np.nan
            # Closer together at a stretch's start, where amounts change fastest.
            inner = knots[:, :-1, None] + lengths * (np.arange(1, pieces) / pieces) ** 2
            times = np.hstack([times, inner.reshape(len(tasks), -1)])
        places, _ = found = np.nonzero(~np.isnan(times))
        times, samples = times[found], profile.rows[self.profiles.sampled[profile.rows]]
        following = samples[np.searchsorted(self.profiles.times[samples], times, side="right")]
        return _Wanted(tasks[places], following, profile.points(tasks[places], times))

    def _solved(self, batch: Batch, wanted: list[_Wanted]) -> Points:
        tasks, samples = (np.concatenate([part[k] for part in wanted]) for k in (0, 1))
        points = Points.joined([part.points for part in wanted])
        used, places = np.unique(tasks, return_inverse=True)
        # The subjects with the most occasions are included, so that the etas keep their layout.
        fullest = np.searchsorted(self.study.starts, self.study.occasions.argmax(axis=0), "right")
        subjects = np.append(batch.subjects[used], fullest - 1)
        study = replace(self.study, columns={}, headers={}).select(subjects)

        opens = study.records["evid"] >= 3
        opens[study.starts[:-1]] = True
        periods, count = np.cumsum(opens), len(opens)
        next_samples = study.starts[places] + samples - self.study.starts[subjects[places]]
        times = np.concatenate([study.records["time"], points.times])
        order = np.lexsort((times, np.concatenate([periods, periods[next_samples]])))
        is_original = order < count
        rows = np.searchsorted(np.flatnonzero(is_original), np.arange(len(order)))
        finer = interleaved(self.model, study, rows, times[order], is_original)
        added = order[~is_original] - count
        measured = self.study.values[samples[added]][:, self.measures]
        finer.values[np.flatnonzero(~is_original)[:, None], self.measures] = measured

        # The same outputs as the simulation's need no kernel of their own.
        outputs = self.simulator.job.outputs
        simulator = Simulator(self.model, finer, ~is_original, engine=self.engine, extras=outputs)
        solved = simulator.solve(np.arange(len(used)), batch.parameters, batch.etas[used])
        points.values[added] = solved.ipred
        return Points._make(field[np.isfinite(points.values)] for field in points)
