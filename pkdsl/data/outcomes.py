"""Which `Y ~` each row has, what came before it, and whether its `DV` is possible."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from pkdsl.data.probe import Inputs, data_inputs, probe
from pkdsl.data.records.usage import usage_of
from pkdsl.data.study import Study
from pkdsl.model.families.event import EXACT, NONE
from pkdsl.model.functions import symbol
from pkdsl.model.ir import CLOCK, HAS_PREVIOUS, PREVIOUS, Model, Outcome
from pkdsl.model.outcomes import family_of, support

Integers = NDArray[np.int64]
Problems = Iterator[tuple[NDArray[np.bool_], str]]


def subjects_of(study: Study) -> Integers:
    """Each row's subject."""
    return np.repeat(np.arange(len(study.ids)), np.diff(study.starts))


def row_outcomes(model: Model, study: Study) -> Integers:
    """Each row's index into `model.outcomes`, or -1."""
    return _outcomes(model, _inputs(model, study))


def history(model: Model, study: Study) -> Inputs:
    """What `PREVIOUS` reads at each row. A design's rows without a value are passed over."""
    earlier = previous_rows(model, study, study.observed & ~np.isnan(study.dv))
    return {PREVIOUS: np.nan_to_num(study.dv[earlier]), HAS_PREVIOUS: (earlier >= 0) * 1.0}


def lacks_previous(model: Model, study: Study) -> NDArray[np.bool_]:
    """The rows that read `PREVIOUS`, where their endpoint's row before has no value."""
    readers = [k for k, o in enumerate(model.outcomes) if PREVIOUS in model.reads(o.arguments)]
    earlier = previous_rows(model, study, study.observed)
    is_reader = np.isin(row_outcomes(model, study), readers or [-1]) & study.observed
    return is_reader & (earlier >= 0) & np.isnan(study.dv[earlier])


def previous_rows(model: Model, study: Study, among: NDArray[np.bool_]) -> Integers:
    """For each row, the subject's latest earlier one of the same endpoint `among` these, or -1."""
    endpoints, subjects = endpoint_codes(model, study), subjects_of(study)
    earlier, rows = np.full(len(subjects), -1), np.arange(len(subjects))
    for endpoint in np.unique(endpoints[among]):
        own = endpoints == endpoint
        latest = np.maximum.accumulate(np.where(own & among, rows, -1))
        earlier[own] = np.append(-1, latest[:-1])[own]
    return np.where((earlier >= 0) & (subjects[earlier] == subjects), earlier, -1)


def endpoint_codes(model: Model, study: Study) -> Integers:
    """Rows are of one endpoint if they have the same family, and the same `DVID` or `CMT`."""
    kinds = [k if k in model.events else o.family for k, o in enumerate(model.outcomes)]
    families = np.array([*map(kinds.index, kinds), len(kinds)])
    return _labels(model, study) * (len(kinds) + 1) + families[first_outcomes(model, study)]


def _labels(model: Model, study: Study) -> Integers:
    """A number for each `DVID`, or else for each `CMT` if `$ERROR` reads that."""
    for name in ("DVID", *{"CMT"} & usage_of(model).by_observation):
        if name in study.headers:
            return np.unique(study.column(name).astype(str), return_inverse=True)[1]
    return np.zeros(len(study.records), np.int64)


def first_outcomes(model: Model, study: Study) -> Integers:
    """The outcome that each row would have at time 0, with nothing before it."""
    inputs = data_inputs(model, study, np.arange(len(study.records)))
    zeros = np.zeros(len(study.records))
    return _outcomes(
        model, inputs | dict.fromkeys((PREVIOUS, HAS_PREVIOUS, CLOCK, symbol("TIME")), zeros)
    )


def _inputs(model: Model, study: Study) -> Inputs:
    inputs = data_inputs(model, study, np.arange(len(study.records)))
    return inputs | history(model, study) if model.reads_previous else inputs


def _outcomes(model: Model, inputs: Inputs) -> Integers:
    return np.nan_to_num(probe(model, [model.outcome], inputs)[0], nan=-1).astype(np.int64)


def entry_times(model: Model, study: Study, event: Outcome) -> NDArray[np.float64]:
    """For each row, when its subject came to be at risk."""
    inputs = data_inputs(model, study, np.arange(len(study.records)))
    return np.maximum(probe(model, [event.entry], inputs)[0], 0.0)


def outcome_problems(model: Model, study: Study, is_design: bool) -> Problems:
    """Each cause for refusing the data, after a mask of its rows."""
    if not model.outcomes:
        return
    inputs = _inputs(model, study)
    outcomes = np.where(study.observed, _outcomes(model, inputs), -1)
    for k, outcome in enumerate(model.outcomes):
        own, rule = outcomes == k, support(outcome)
        if not is_design:
            wrong = own & (probe(model, [rule.holds], inputs)[0] == 0)
            yield wrong, f"for {outcome.family}, DV must be {rule.text}"
            if not family_of(outcome).takes_censoring:
                cause = f"CENS cannot be set on a row that is {outcome.family}"
                yield own & (study.censored != 0), cause
        if k in model.events:
            yield from _event_problems(model, study, outcome, own, is_design)
    yield from _mixed_endpoints(model, study, outcomes)
    if not is_design and _labels(model, study).any():
        yield from _missing_risks(model, study, outcomes)


def outcome_notes(model: Model, study: Study) -> Problems:
    """A scale whose first category nobody has may have been counted from the wrong number."""
    scales = [k for k, o in enumerate(model.outcomes) if "first" in family_of(o).options]
    if not scales:
        return
    outcomes, endpoints = row_outcomes(model, study), endpoint_codes(model, study)
    scored = study.observed & np.isin(outcomes, scales)
    for own in (scored & (endpoints == endpoint) for endpoint in np.unique(endpoints[scored])):
        outcome, lowest = model.outcomes[outcomes[own][0]], study.dv[own].min()
        if lowest > outcome.first:
            part = "cut point" if outcome.family == "ORDINAL" else "probability"
            yield (
                own & (study.dv == lowest),
                f"the lowest DV is {lowest:g}, but the {outcome.family} of line {outcome.line}"
                f" starts at {outcome.first}, so its first {part} has no data and will run to an"
                f" extreme; leave it out, and write first = {lowest:g}",
            )


def _missing_risks(model: Model, study: Study, outcomes: Integers) -> Problems:
    """With one row for each subject and its cause, a hazard would miss most of its time at risk."""
    subjects, are_events = subjects_of(study), np.isin(outcomes, list(model.events))
    are_terminal = np.isin(outcomes, [k for k, e in model.events.items() if e.is_terminal])
    for k, event in model.events.items():
        own = outcomes == k
        is_never_censored = not (study.dv[own] == NONE).any()
        others = are_events if is_never_censored else are_terminal & event.is_terminal
        yield (
            others & own.any() & ~np.isin(subjects, subjects[own]),
            f"the subject has no row for the event of line {event.line}, so its time at that risk "
            "would not count; add one with DV 0 at the end of its follow-up",
        )


def _event_problems(
    model: Model, study: Study, event: Outcome, own: NDArray[np.bool_], is_design: bool
) -> Problems:
    times, subjects = study.records["time"], subjects_of(study)
    entry, happened = entry_times(model, study, event), own & (study.dv > NONE)
    start = "time 0" if event.entry == 0 else f"its time of entry, {event.entry}"
    yield own & (times < entry), f"the subject is not at risk before {start}"

    def earlier(marked: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Whether the subject has a marked row before each row."""
        counts: Integers = np.cumsum(marked) - marked
        return counts > counts[study.starts[subjects]]

    last = np.maximum.reduceat(np.where(own, np.arange(len(own)), -1), study.starts[:-1])
    is_at_risk = (np.arange(len(own)) < last[subjects]) & ((times > 0) | earlier(times > 0))
    yield (
        (study.records["evid"] >= 3) & is_at_risk,
        "a reset (EVID 3 or 4) would lose the hazard so far; give the subject one running clock",
    )
    if is_design:
        return
    before = np.maximum.accumulate(np.where(own, np.arange(len(own)), 0))
    since = np.where(earlier(own), np.roll(times[before], 1), entry)
    yield (
        own & (study.dv > EXACT) & (times == since),
        "DV 2 is an event since the endpoint's previous row, but no time has passed since then",
    )
    if event.is_repeated and len(study.ids) > 1 and (study.dv[own] == EXACT).all():
        yield (
            np.arange(len(own)) == last[subjects],
            "no subject has a row for the end of its follow-up, so the rate would come out too "
            "high; add one with DV 0 for each, also for those without an event",
        )
    if not event.is_repeated:
        yield (
            happened & earlier(happened),
            "this is the subject's second event; if it may have several, write "
            "EVENT(HAZARD, repeated)",
        )
        yield (
            own & ~happened & earlier(happened) & (times > since),
            "the subject has had its event, and is no longer at risk; drop the row, or write "
            "EVENT(HAZARD, repeated)",
        )


def _mixed_endpoints(model: Model, study: Study, outcomes: Integers) -> Problems:
    """Where a row's past matters, it must be clear which earlier rows are of its endpoint."""
    labels, subjects = _labels(model, study), subjects_of(study)

    def differ(rows: NDArray[np.bool_], alike: Integers, values: Integers) -> NDArray[np.bool_]:
        """The rows with another value than the subject's first that is alike."""
        keys = (subjects * (alike.max() + 1) + alike)[rows]
        _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
        wrong = np.zeros(len(rows), bool)
        wrong[rows] = values[rows] != values[rows][firsts][groups]
        return wrong

    are_events = np.isin(outcomes, list(model.events))
    yield (
        differ(are_events, outcomes, labels),
        "two endpoints of the subject share one Y ~ EVENT; give each a branch of its own",
    )
    if labels.any():
        yield (
            differ(are_events, labels, outcomes),
            "one endpoint of the subject reaches two Y ~ EVENT; let the IF choose the hazard",
        )
    elif model.reads_previous:
        yield (
            differ(outcomes >= 0, endpoint_codes(model, study), first_outcomes(model, study)),
            "PREVIOUS cannot tell whether this row and an earlier one with another Y ~ are of one "
            "endpoint; number the endpoints in a column DVID, or let the IF choose the arguments",
        )
