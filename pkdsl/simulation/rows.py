"""A design's simulated rows, laid out so that they can be fitted as they are."""

import logging
from collections.abc import Iterable, Iterator
from itertools import groupby, repeat
from typing import NamedTuple

import numpy as np
import pandas as pd

from pkdsl.data import Study
from pkdsl.data.reading.table import header_key
from pkdsl.data.study import Columns, row_positions
from pkdsl.engines.classes import with_classes
from pkdsl.engines.contract import Floats, Integers
from pkdsl.errors import ModelError
from pkdsl.model.ir import Model
from pkdsl.model.parameters import parameter_vector
from pkdsl.output.messages import show_progress
from pkdsl.simulation.columns import Joined, Layout
from pkdsl.simulation.extrapolation import MARK, range_check
from pkdsl.simulation.guards import guards
from pkdsl.simulation.outcomes.draws import reads_history
from pkdsl.simulation.outcomes.follow_up import FollowUp
from pkdsl.simulation.outcomes.rows import event_rows
from pkdsl.simulation.random_effects import Streams
from pkdsl.simulation.regimens.design import Design, header_of
from pkdsl.simulation.simulator import Batch, Simulator

log = logging.getLogger("pkdsl")


class Part(NamedTuple):
    batch: Batch
    pred: Floats
    extrapolated: np.ndarray
    cells: Columns | None = None
    """The design's columns that events have changed."""


class Population(NamedTuple):
    """The population prediction by a mixture's class, if any, and the study's row."""

    pred: Floats
    is_zero: np.ndarray
    """Whether Y is 0 whatever the residual errors."""
    extrapolated: np.ndarray


class Run:
    """A model on a design, `replicates` times over."""

    def __init__(
        self,
        model: Model,
        design: Design,
        replicates: int,
        *,
        typical: bool,
        engine: str,
        extrapolate: bool,
        follow_up: FollowUp | None = None,
    ) -> None:
        """With `follow_up`, whose study must be the design's, event times are drawn."""
        self.follow_up = follow_up
        self.design, self.replicates, self.typical = design, replicates, typical
        study = design.study
        marked = [MARK] if extrapolate and model.networks else []
        self.mixture = model.mixture
        shown = [self.mixture.name] if self.mixture else []
        self.layout = Layout(model, study, ("REP", *shown, "PRED", "IPRED", *marked))
        self.simulator = Simulator(
            model,
            study,
            np.ones(len(study.records), bool),
            engine=engine,
            extras=list(self.layout.variables.values()),
            guards=guards(model, study),
            marker=range_check(model, study, engine, extrapolate),
            times_events=follow_up is not None,
        )
        is_in_order = np.array_equal(design.subjects, np.arange(len(study.ids)))
        self._keeps_rows = is_in_order and replicates == 1 and not follow_up
        """Whether the result has just the study's rows."""
        self._evid = np.zeros(len(study.records), np.int8)
        self._evid[study.event_rows] = study.events[0]["evid"]
        self._distinct, self._distinct_rows = _distinct_subjects(study, self._evid)
        self.population = self._population(model)
        self._check_drawn(model)
        self._id = study.headers.get("ID", header_of(model, "ID"))
        if "ID" not in study.headers:
            self.layout.given = {self._id: np.zeros(0), **self.layout.given}
        self._dv = self._dv_headers(model)
        self._prepare_flags(model)

    def _population(self, model: Model) -> Population:
        small = 1e-6 * np.sqrt(2 + np.arange(len(model.errors)))
        errors = np.tile(small, (self._distinct_rows.max() + 1, 1))
        etas = np.zeros((len(self._distinct), self.simulator.job.etas.size))
        by_class = [with_classes(etas, np.full(len(etas), k)) for k in range(len(model.shares))]
        parameters, rows = parameter_vector(model), self._distinct_rows
        batches = [
            self.simulator.solve(self._distinct, parameters, own, errors)
            for own in by_class or [etas]
        ]
        pred, dv, marks = (
            np.array([getattr(batch, name) for batch in batches])
            for name in ("ipred", "dv", "marks")
        )
        pred, is_zero, marks = (a.take(rows, 1) for a in (pred, (pred == 0) & (dv == 0), marks))
        draws = self.simulator.draws
        if draws and draws.follows_draws and not self.typical:  # It rests on values not yet drawn.
            pred[:, reads_history(model, self.design.study)] = np.nan
        return Population(pred, is_zero, marks)

    def _check_drawn(self, model: Model) -> None:
        study = self.design.study
        has_no_y = study.observed & np.isnan(self.population.pred).any(axis=0)
        if self.simulator.draws and not self.typical:
            has_no_y &= ~self.simulator.drawn_rows(model) & ~reads_history(model, study)
        if has_no_y.any():
            cause = f"{model.source}: simulation cannot draw a row that has a LIKELIHOOD, not a Y"
            cause += ", unless it sums to 1 over whole numbers, and the lowest of them is clear"
            if not self.typical and has_no_y.sum() == study.observed.sum():
                raise ModelError(
                    f"{cause}\nhelp: --typical still gives the variables of $TABLE, such as a"
                    " probability; to have it with variability, make it the Y of a copy"
                )
            log.warning(f"{cause}: DV is empty, first at {study.place(int(has_no_y.argmax()))}")
        if not (model.errors or self.typical or has_no_y.any() or self.simulator.draws):
            log.info("The model has no residual error, so DV equals IPRED.")

    def _dv_headers(self, model: Model) -> list[str]:
        """`DV`, and the column that the model reads as DV if that has another name."""
        for header in [h for h in self.layout.given if h != "DV" and header_key(h) == "DV"]:
            del self.layout.given[header]
        own = self.design.study.headers.get("DV", header_of(model, "DV"))
        return ["DV"] if header_key(own) == "DV" else [own, "DV"]

    def _prepare_flags(self, model: Model) -> None:
        """No new value is censored, and a row with a variance of 0 is not to be fitted."""
        study, given = self.design.study, self.layout.given
        if "CENS" in study.headers:
            given[study.headers["CENS"]] = np.zeros(len(study.records))
        is_zero = study.observed & self.population.is_zero.all(axis=0)
        if model.errors and not self.typical and is_zero.any():
            header = study.headers.get("MDV", header_of(model, "MDV"))
            given[header] = (is_zero | ~study.observed) * 1.0
            log.info(
                "MDV is 1 where the prediction and its variance are 0, since no fit can use such a"
                f" row: first at {study.place(int(is_zero.argmax()))}."
            )

    def parts(
        self, random: Streams, drawn: Iterator[Model] | None, threads: int | None
    ) -> Iterator[Part]:
        """The rows in order, some subjects at a time. `drawn` gives each replicate its model."""
        subjects, together = self.design.subjects, 1 if drawn else self.replicates
        model, population = self.simulator.job.model, self.population
        total = self.replicates * len(subjects)
        for replicate in range(0, self.replicates, together):
            if drawn:
                model = next(drawn)
                population = self._population(model)
            tasks = range(replicate * len(subjects), (replicate + together) * len(subjects))
            source = None if self.typical else random
            for batch in self.simulator.run(model, subjects, tasks, source, threads):
                show_progress("Simulated subjects", int(batch.tasks[-1]) + 1, total)
                places = batch.rows
                if self.mixture:
                    places = places + _classes(batch) * len(self._evid)
                extrapolated = batch.marks | population.extrapolated.take(places)
                yield Part(batch, population.pred.take(places), extrapolated)

    def frame(self, parts: Iterable[Part], size: int) -> pd.DataFrame:
        """`size` is how many rows the parts have in all."""
        if self.follow_up:
            parts = [_with_events(self.follow_up, part) for part in parts]
            size = sum(len(part.pred) for part in parts)
        own, added, overrides = Joined(size), Joined(size), Joined(size)
        keeps_rows = self._keeps_rows and size == len(self._evid)
        for part in parts:
            own.append(
                {"extras": part.batch.extras} | ({} if keeps_rows else {"rows": part.batch.rows})
            )
            added.append(self._added(part))
            overrides.append(self._overrides(part))
        return self.layout.frame(own.get("rows", slice(None)), added, own["extras"], overrides)

    def _added(self, part: Part) -> Columns:
        batch = part.batch
        replicates = (batch.tasks // len(self.design.subjects) + 1).repeat(np.diff(batch.starts))
        added = {"REP": replicates, "PRED": part.pred, "IPRED": batch.ipred}
        if self.mixture:
            added[self.mixture.name] = np.array(self.mixture.classes, object)[_classes(batch)]
        if MARK in self.layout.added:
            added[MARK] = part.extrapolated.astype(int)
        return added

    def _overrides(self, part: Part) -> Columns:
        design, study, batch = self.design, self.design.study, part.batch
        dv = np.where(self._evid[batch.rows] == 0, batch.dv, np.nan)
        overrides = dict.fromkeys(self._dv, dv) | (part.cells or {})
        # Under one ID, the last subject of a replicate would run on into the first of the next.
        named = "ID" in study.headers and not design.numbered
        merging = study.ids[0] == study.ids[-1] if named else len(design.subjects) == 1
        if merging and self.replicates > 1:
            overrides[self._id] = (batch.tasks + 1).repeat(np.diff(batch.starts))
        elif not named:
            subjects = batch.tasks % len(design.subjects)
            overrides[self._id] = (subjects + 1).repeat(np.diff(batch.starts))
        return overrides


def row_count(design: Design, replicates: int) -> int:
    return int(np.diff(design.study.starts)[design.subjects].sum()) * replicates


def _classes(batch: Batch) -> Integers:
    """For a mixture, by row."""
    return batch.etas[:, -1].astype(np.int64).repeat(np.diff(batch.starts))


def _with_events(follow_up: FollowUp, part: Part) -> Part:
    """A row at the time of an event was not solved, and has no predictions."""
    batch = part.batch
    assert batch.events is not None
    found = event_rows(follow_up, batch.starts, batch.rows, batch.dv, batch.events)

    def blanked(values: Floats) -> Floats:
        taken = values[found.entries]
        taken[found.is_new] = np.nan
        return taken

    batch = batch._replace(
        starts=np.searchsorted(found.tasks, np.arange(len(batch.starts))),
        rows=batch.rows[found.entries],
        ipred=blanked(batch.ipred),
        dv=found.dv,
        extras=blanked(batch.extras),
    )
    return Part(batch, blanked(part.pred), part.extrapolated[found.entries], found.cells)


def _distinct_subjects(study: Study, evid: np.ndarray) -> tuple[Integers, Integers]:
    """The first subject with each design, and each row's place among those subjects' rows."""
    by_row = study.records["time"], evid, study.values, study.occasions, study.observed
    parts = [_by_subject(array, study.starts) for array in by_row if array.size]
    parts.append(_by_subject(*study.events))
    firsts: dict[tuple[bytes, ...], int] = {}
    like: list[int] = []
    for key, run in groupby(zip(*parts, strict=True)):  # comparing is quicker than hashing
        like += [firsts.setdefault(key, len(like))] * len(list(run))
    distinct, position = np.unique(like, return_inverse=True)
    sizes = np.diff(study.starts)
    return distinct, row_positions(np.append(0, np.cumsum(sizes[distinct])), position)


def _by_subject(array: np.ndarray, starts: Integers) -> Iterator[bytes]:
    """Each subject's bytes, or none if all have the same."""
    content, ends = array.tobytes(), (starts * array[:1].nbytes).tolist()
    if np.ptp(np.diff(starts)) == 0 and content.startswith(memoryview(content)[ends[1] :]):
        return repeat(b"", len(ends) - 1)
    return map(content.__getitem__, map(slice, ends, ends[1:]))
