"""A batch's rows with its events among them, as a data file has them."""

from typing import NamedTuple

import numpy as np

from pkdsl.data.outcomes import entry_times
from pkdsl.data.study import Columns
from pkdsl.engines.contract import Floats, Integers
from pkdsl.model.families.event import EXACT, IN_INTERVAL, NONE
from pkdsl.simulation.outcomes.events import Events
from pkdsl.simulation.outcomes.follow_up import Flags, FollowUp, carried_rows, cells_of, rows_after


class EventRows(NamedTuple):
    """With an entry for each row."""

    entries: Integers
    """The entry of the batch that the row is, or is a copy of."""
    is_new: Flags
    tasks: Integers
    """Counted from the batch's first."""
    times: Floats
    dv: Floats
    cells: Columns
    """The time, and the covariates that change with it."""


def event_rows(
    follow_up: FollowUp, starts: Integers, rows: Integers, dv: Floats, events: Events
) -> EventRows:
    """From the fields of a batch. After a terminal event, other endpoints end with a `DV` of 0."""
    model, study = follow_up.model, follow_up.study
    tasks, entries = np.repeat(np.arange(len(starts) - 1), np.diff(starts)), np.arange(len(rows))
    times, outcomes, ends = (
        study.records["time"][rows],
        follow_up.outcomes[rows],
        events.ends[tasks],
    )
    is_late = (times > ends).cumsum()
    is_late = is_late > np.append(0, is_late)[starts[tasks]]
    is_kept, dv = ~is_late, np.where(outcomes >= 0, NONE, dv)
    is_needless = follow_up.is_spent[rows]
    new = [(entries[:0], times[:0], dv[:0])]
    for k, event in model.events.items():
        own, is_own = outcomes == k, outcomes[events.entries] == k
        found = events.entries[is_own]
        is_over = np.zeros(len(rows), bool)
        if not event.is_repeated:
            closing = np.full(len(starts) - 1, len(rows))
            closing[tasks[found]] = found
            is_over = own & (entries >= closing[tasks])
        is_needless |= is_over
        dv[is_over] = np.nan
        cut = np.flatnonzero(own & is_late & ~is_over)
        cut = cut[np.diff(tasks[cut], prepend=-1) != 0]
        if k in follow_up.at_visits:
            dv[found] = IN_INTERVAL
            seen = found if event.is_terminal else found[~is_late[found]]
            is_kept[seen], is_needless[seen] = True, False
            at_end = np.setdiff1d(found, seen)
            new.append((at_end, ends[at_end], dv[at_end]))
            cut = np.setdiff1d(cut, at_end)
        else:
            new.append((found, events.times[is_own], np.full(len(found), EXACT)))
        cut = cut[ends[cut] >= entry_times(model, study, event)[rows[cut]]]
        new.append((cut, ends[cut], np.full(len(cut), NONE)))
    kept = np.flatnonzero(is_kept & (~is_needless | follow_up.holds_change[rows]))
    copied, moments, values = map(np.concatenate, zip(*new, strict=True))
    after = rows_after(study, rows[copied], moments)
    chosen, moments = np.append(kept, copied), np.append(times[kept], moments)
    order = np.lexsort((chosen, moments, np.append(rows[kept], after - 0.5), tasks[chosen]))
    cells = {study.headers["TIME"]: moments[order]}
    for k, carried in carried_rows(model, study, rows[copied], after).items():
        cells = cells_of(model, study, k, np.append(rows[kept], carried)[order]) | cells
    chosen, dv = chosen[order], np.append(dv[kept], values)[order]
    return EventRows(chosen, order >= len(kept), tasks[chosen], moments[order], dv, cells)
