"""The observed events of an endpoint against simulated ones: over time, or by an exposure."""

from collections.abc import Iterator
from functools import lru_cache
from numbers import Integral

import numpy as np

from pkdsl.data.outcomes import entry_times, previous_rows, subjects_of
from pkdsl.data.study import Study
from pkdsl.engines.contract import Floats, Integers
from pkdsl.errors import UsageError
from pkdsl.model.families.event import IN_INTERVAL, NONE
from pkdsl.model.units import labelled
from pkdsl.results.diagnostics.bins import Bins, binned, checked_edges
from pkdsl.results.diagnostics.measurements import Endpoint
from pkdsl.results.diagnostics.outcomes.panels import EXPOSURE_BINS, Curve, Panel, check_table
from pkdsl.results.diagnostics.outcomes.responses import Responses
from pkdsl.results.diagnostics.outcomes.survival import Histories, curve
from pkdsl.results.diagnostics.strata import strata_of
from pkdsl.simulation.outcomes.follow_up import FollowUp, followed_up
from pkdsl.simulation.random_effects import streams
from pkdsl.simulation.simulator import Simulator

STEPS = 100
"""The curves are compared at this many times after 0."""


def event_panels(
    responses: Responses,
    endpoint: Endpoint,
    by: str | None,
    against: str | None,
    bins: Bins,
    replicates: int,
    seed: int,
    follow_up: str | None,
) -> Iterator[Panel]:
    """Subjects are grouped by a column's first value, since a later one may follow the outcome."""
    number = int(responses.outcomes[endpoint.members[0]])
    is_repeated = responses.fit.model.outcomes[number].is_repeated
    observed = _observed(responses, endpoint, number)
    simulated = list(_replicates(*_simulated(responses, follow_up, replicates, seed), number))
    firsts = endpoint.members[np.unique(responses.subjects[endpoint.members], return_index=True)[1]]
    name = "cumulative count" if is_repeated else "survival"
    label = "Mean number of events" if is_repeated else "Share without an event"

    def values_at(subjects: Integers, times: Floats) -> Floats:
        """The observed values, and then each replicate's."""
        curves = (curve(one.of(subjects), is_repeated) for one in (observed, *simulated))
        return np.array([y[np.searchsorted(x, times, "right") - 1] for x, y in curves])

    for stratum, members in strata_of(responses, firsts, by, at_baseline=True):
        subjects = np.sort(responses.subjects[members])
        own = observed.of(subjects)
        place: dict[str, object] = {"endpoint": endpoint.name, "stratum": stratum}
        if against is None or against.upper() == "TIME":
            times = _times(own, bins)
            values, steps = values_at(subjects, times), Curve(*curve(own, is_repeated), own.at_risk)
            where: dict[str, object] = dict.fromkeys(("start", "end", "middle"), times)
            where["samples"] = own.at_risk(times)
            table = check_table(place | where, name, values[0], values[1:])
            yield Panel(table, responses.time.label, label, not is_repeated, steps)
        elif found := binned(x := _exposure(responses, members, against), bins or EXPOSURE_BINS):
            groups = [np.sort(responses.subjects[members[b.members]]) for b in found]
            end = np.array([min(observed.exits[group].max() for group in groups)])
            values = np.hstack([values_at(group, end) for group in groups])
            bounds: dict[str, object] = {
                "start": [b.start for b in found],
                "end": [b.end for b in found],
            }
            bounds["middle"] = [float(np.median(x[b.members])) for b in found]
            bounds["samples"] = [len(group) for group in groups]
            table = check_table(place | bounds, name, values[0], values[1:])
            across = labelled(responses.fit.model, against)
            yield Panel(table, across, f"{label} by time {end[0]:.3g}", not is_repeated)


def _exposure(responses: Responses, members: Integers, name: str) -> Floats:
    if name.upper() in ("PRED", "TAD", *(v.upper() for v, _ in responses.fit.model.table)):
        raise UsageError(f"events are checked against TIME or a column of the data, not {name}")
    values = responses.column(name, at_baseline=True)[members]
    if values.dtype == object or not np.isfinite(values).all():
        raise UsageError(f"{name} cannot be an axis: it is not a number for every subject")
    return values


def _times(own: Histories, bins: Bins) -> Floats:
    """Events between visits say nothing of the times between, so only the visits are compared."""
    if not (bins is None or isinstance(bins, Integral)):
        return np.unique(np.maximum(checked_edges(bins), 0))
    steps = STEPS if bins is None else min(int(bins), 10 * STEPS)
    if steps < 1:
        raise UsageError(f"there must be at least one bin, not {bins}")
    if not (own.since < own.times).any():
        return np.linspace(0, own.exits.max(), steps + 1)
    visits = np.union1d(own.times, [0, own.exits.max()])
    return np.unique(np.quantile(visits, np.linspace(0, 1, steps + 1), method="nearest"))


def _spans(study: Study, rows: Integers, entries: Floats) -> tuple[Floats, Floats]:
    """Each subject's entry and last time, from an endpoint's rows. Zeros if it has none."""
    spans, subjects = np.zeros((2, len(study.ids))), subjects_of(study)[rows]
    spans[0, subjects] = entries[rows]
    np.maximum.at(spans[1], subjects, study.records["time"][rows])
    return spans[0], spans[1]


def _observed(responses: Responses, endpoint: Endpoint, number: int) -> Histories:
    model, study, rows = responses.fit.model, responses.study, responses.rows[endpoint.members]
    entries, times = entry_times(model, study, model.outcomes[number]), study.records["time"]
    events = rows[study.dv[rows] > NONE]
    earlier = previous_rows(model, study, study.observed)[events]
    since = np.where(earlier >= 0, times[earlier], entries[events])
    since = np.where(study.dv[events] == IN_INTERVAL, since, times[events])
    owners = subjects_of(study)[events]
    return Histories(*_spans(study, rows, entries), owners, times[events], since)


@lru_cache(maxsize=1)
def _simulated(
    responses: Responses, column: str | None, replicates: int, seed: int
) -> tuple[FollowUp, Integers, Integers, Floats, Floats]:
    """Each event's task, the row after it and its time; and the ends by replicate and subject."""
    follow_up = followed_up(*responses.estimated, column)
    model, study, subjects = follow_up.model, follow_up.study, np.arange(len(responses.study.ids))
    simulator = Simulator(model, study, study.observed, times_events=True)
    parts = []
    for batch in simulator.run(model, subjects, range(replicates * len(subjects)), streams(seed)):
        assert batch.events is not None
        entries, times, ends = batch.events
        tasks = batch.tasks[np.searchsorted(batch.starts, entries, "right") - 1]
        parts.append((tasks, batch.rows[entries], times, ends))
    tasks, rows, times, ends = map(np.concatenate, zip(*parts, strict=True))
    return follow_up, tasks, rows, times, ends.reshape(replicates, -1)


def _replicates(
    follow_up: FollowUp, tasks: Integers, rows: Integers, times: Floats, ends: Floats, number: int
) -> Iterator[Histories]:
    study, event = follow_up.study, follow_up.model.outcomes[number]
    own_rows = np.flatnonzero(follow_up.outcomes == number)
    entries, last = _spans(study, own_rows, entry_times(follow_up.model, study, event))
    own = np.flatnonzero(follow_up.outcomes[rows] == number)
    own = own[np.argsort(tasks[own], kind="stable")]
    if event.is_repeated and number in follow_up.at_visits:  # Several events are seen as one.
        own = own[np.unique(tasks[own] * len(study.records) + rows[own], return_index=True)[1]]
        times = np.minimum(study.records["time"][rows], ends.ravel()[tasks])
    replicate, owners = np.divmod(tasks[own], ends.shape[1])
    bounds, times = np.searchsorted(replicate, np.arange(len(ends) + 1)), times[own]
    for k, terminal in enumerate(ends):
        part, exits = slice(*bounds[k : k + 2]), np.minimum(last, terminal)
        if not event.is_repeated:
            exits[owners[part]] = times[part]
        yield Histories(np.minimum(entries, exits), exits, owners[part], times[part], times[part])
