"""How long each subject is followed for events, and the rows that this needs."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from pkdsl.data.outcomes import entry_times, row_outcomes, subjects_of
from pkdsl.data.study import Columns, Study, as_frame
from pkdsl.data.timeline import ROUNDING, given_times, opens_period
from pkdsl.engines.contract import Floats, Integers
from pkdsl.errors import DataError, UsageError
from pkdsl.model.families.event import EXACT, IN_INTERVAL, NONE
from pkdsl.model.ir import Model

log = logging.getLogger("pkdsl")

Flags = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class FollowUp:
    model: Model
    study: Study
    """The design, in which each event's last row is the subject's end of follow-up."""
    is_spent: Flags
    """The rows that stand where they do only because of an event in the data."""
    at_visits: list[int]
    """The outcomes whose events are known only between two rows."""

    @cached_property
    def outcomes(self) -> Integers:
        return _event_outcomes(self.model, self.study)

    @cached_property
    def holds_change(self) -> Flags:
        """The rows at which a covariate changes, without which it would change at another time."""
        study = self.study
        values = study.values[:, [bool(column.carry) for column in self.model.columns]]
        changes = (np.abs(np.diff(values, axis=0)) > 0).any(axis=1) & ~opens_period(study)[1:]
        return np.append(changes, False) | np.append(False, changes)


def followed_up(model: Model, study: Study, column: str | None = None) -> FollowUp:
    """Without a `column`, a subject whom an event took out is followed as long as anyone was."""
    outcomes, subjects = _event_outcomes(model, study), subjects_of(study)
    if column and outcomes.max() < 0:
        raise UsageError("--follow-up is for the rows of a Y ~ EVENT, and there are none")
    times, happened = study.records["time"], (outcomes >= 0) & (study.dv > NONE)
    given = _given_ends(study, column) if column else None
    at_visits = [k for k in model.events if (study.dv[outcomes == k] == IN_INTERVAL).any()]
    terminal = [k for k, event in model.events.items() if event.is_terminal]
    has_left = np.isin(np.arange(len(study.ids)), subjects[happened & np.isin(outcomes, terminal)])
    is_kept, is_spent = np.ones(len(times), bool), np.zeros(len(times), bool)
    old_ends, new_ends = np.zeros((2, len(study.ids)))
    added: list[tuple[Integers, Floats]] = []
    for k, event in model.events.items():
        rows = np.flatnonzero(outcomes == k)
        if not rows.size:
            continue
        last = rows[np.diff(subjects[rows], append=-1) != 0]
        people = subjects[last]
        is_cut = has_left[people]
        if not event.is_repeated:
            is_cut = is_cut | np.isin(people, subjects[rows[happened[rows]]])
        longest = times[outcomes >= 0].max()
        ends = np.where(is_cut, longest, times[last]) if given is None else given[people]
        for row in last[~(ends >= entry_times(model, study, event)[last])][:1]:
            raise DataError(
                f"{study.place(row)}: {column} is missing, or before the subject's entry"
            )
        end_of_row = ends[np.searchsorted(people, subjects[rows])]
        is_kept[rows] = times[rows] <= end_of_row
        lacks_end = ~np.isin(people, subjects[rows[times[rows] == end_of_row]])
        added.append((last[lacks_end], ends[lacks_end]))
        if k in at_visits:
            visits = times[rows[subjects[rows] == people[times[last].argmax()]]]
            who, which = np.nonzero((times[last, None] < visits) & (visits < ends[:, None]))
            added.append((last[who], visits[which]))
        else:
            is_spent[rows] = study.dv[rows] == EXACT
            is_spent[last[is_cut]] = True
            is_spent[rows[times[rows] == end_of_row]] = False
        old_ends[people] = np.maximum(old_ends[people], times[last])
        new_ends[people] = np.maximum(new_ends[people], ends)
    longer = np.flatnonzero(new_ends > times[study.starts[1:] - 1])
    doses = [d for s in longer.tolist() for d in _further_doses(study, s, old_ends[s], new_ends[s])]
    if longer.size:
        log.info(
            f"{longer.size} subjects are followed past their last row, with their last covariates"
            + " and regimen" * bool(doses)
            + "; a design can give the planned ones, and --follow-up each subject's end."
        )
    none = np.zeros(0, np.int64), np.zeros(0)
    templates, moments = map(np.concatenate, zip(none, *doses, *added, strict=True))
    longer_study, sources, is_new = _with_new_rows(model, study, is_kept, templates, moments)
    return FollowUp(model, longer_study, is_spent[sources] & ~is_new, at_visits)


def _event_outcomes(model: Model, study: Study) -> Integers:
    outcomes = row_outcomes(model, study)
    return np.where(study.observed & np.isin(outcomes, list(model.events)), outcomes, -1)


def _given_ends(study: Study, name: str) -> Floats:
    values = study.column(name)
    if values.dtype == object:
        raise UsageError(f"--follow-up {name}: that column holds text, and not times")
    ends = np.fmax.reduceat(values, study.starts[:-1])
    return np.where(np.isfinite(ends), ends, np.nan)


def _further_doses(
    study: Study, subject: int, old_end: float, new_end: float
) -> list[tuple[Integers, Floats]]:
    """For each compartment whose doses were still coming at the old end, more of the last."""
    rows = np.arange(*study.starts[subject : subject + 2])
    rows, further = rows[study.records["amount"][rows] > 0], []
    for compartment in np.unique(study.records["compartment"][rows]):
        own = rows[study.records["compartment"][rows] == compartment]
        given, last = given_times(study.records[own]), study.records[own[-1]]
        is_series = last["addl"] > 0 or last["steady"] > 0
        interval = last["interval"] if is_series else given[-1] - given[-2:][0]
        if interval > 0 and 0 <= old_end - given[-1] <= interval * (1 + ROUNDING):
            due = given[-1] + interval * np.arange(1, np.ceil((new_end - given[-1]) / interval))
            further.append((np.full(len(due), own[-1]), due))
    return further


def rows_after(study: Study, templates: Integers, times: Floats) -> Integers:
    """For new rows, each in the period of its template, the first row that is not earlier."""
    # NumPy orders complex numbers by their real parts, and then by the imaginary ones.
    periods = opens_period(study).cumsum()
    return np.searchsorted(periods + 1j * study.records["time"], periods[templates] + 1j * times)


def carried_rows(
    model: Model, study: Study, templates: Integers, after: Integers
) -> dict[int, Integers]:
    """For each column of the model that has a rule, the rows whose values hold at new rows."""
    subjects = subjects_of(study)[templates]
    first, last = study.starts[subjects], study.starts[subjects + 1] - 1
    return {
        k: np.clip(after - (column.carry == "LOCF"), first, last)
        for k, column in enumerate(model.columns)
        if column.carry
    }


def cells_of(model: Model, study: Study, column: int, rows: Integers) -> Columns:
    """A column of the model at these rows, under its header and with numeric gaps filled."""
    header = study.headers.get(model.columns[column].name)
    if header is None:
        return {}
    cells = study.columns[header]
    return {header: cells[rows] if cells.dtype == object else study.values[rows, column]}


def _with_new_rows(
    model: Model, study: Study, is_kept: Flags, templates: Integers, times: Floats
) -> tuple[Study, Integers, Flags]:
    """The study with copies of `templates` at `times`, each row's source, and which are new."""
    kept, after = np.flatnonzero(is_kept), rows_after(study, templates, times)
    sources = np.concatenate([kept, templates])
    moments = np.concatenate([study.records["time"][kept], times])
    order = np.lexsort((moments, np.append(kept, after - 0.5), subjects_of(study)[sources]))
    sources, moments, is_new = sources[order], moments[order], order >= len(kept)
    result = study.with_rows(sources)
    records, columns = result.records, dict(result.columns)
    records["time"], result.dv[is_new] = moments, np.nan
    records["evid"][is_new & (records["evid"] == 4)] = 1
    changed = {"TIME": moments, "EVID": records["evid"] * 1.0}
    for field, name in (("addl", "ADDL"), ("interval", "II"), ("steady", "SS")):
        records[field][is_new] = 0
        changed[name] = np.zeros(len(sources))
    for name in changed.keys() & study.headers.keys():
        columns[study.headers[name]] = np.where(is_new, changed[name], result.column(name))
    for k, column in enumerate(model.columns):
        if column.name in changed:
            result.values[is_new, k] = changed[column.name][is_new]
    for k, rows in carried_rows(model, study, templates, after).items():
        rows = np.concatenate([kept, rows])[order]
        result.values[:, k] = study.values[rows, k]
        columns |= cells_of(model, study, k, rows)
        if model.columns[k].name in model.occasion_columns:
            place = model.occasion_columns.index(model.columns[k].name)
            result.occasions[:, place] = study.occasions[rows, place]
    result = replace(result, columns=columns, table=partial(as_frame, columns), notes=study.notes)
    return result, sources, is_new
