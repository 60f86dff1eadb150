"""The records of the data file: the study's rows, and those that NONMEM needs beside them.

NONMEM computes the way to a record with that record's values, and so needs one more record where
a covariate should keep its last value. It has one route for each record, and takes a dose's F from
the record at which the dose enters.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pkdsl.data.outcomes import row_outcomes
from pkdsl.data.records.dosing import AS_DECLARED, MODELLED_DURATION, MODELLED_RATE
from pkdsl.data.records.usage import usage_of
from pkdsl.data.samples import first_sharers
from pkdsl.data.timeline import ROUNDING
from pkdsl.model.functions import symbol
from pkdsl.model.ir import SINCE_DOSE, Model, Route, dose_symbol
from pkdsl.nonmem.export.draft import Draft


class Row(NamedTuple):
    source: int
    """The study's row whose values it has."""
    earlier: int
    """That whose values of the LOCF columns it has."""
    time: float
    evid: int = 2
    is_original: bool = False
    dose: int = -1
    """The study's row of the latest dose, which may be this one."""
    route: int = -1
    """Among `all_routes`. A placebo has one too, but no EVID of a dose."""
    compartment: int = -1
    switch: int = 0
    amount: float = 0.0
    rate: float = 0.0
    duration: float = 0.0
    addl: int = 0
    interval: float = 0.0
    steady: int = 0


def all_routes(model: Model) -> list[Route]:
    """The lines of `$DOSE`, and then the plain routes of the other compartments."""
    listed = {route.source for route in model.routes if route.source == route.target}
    return [
        *model.routes,
        *(Route(k, k) for k in range(len(model.compartments)) if k not in listed),
    ]


def dose_only_columns(model: Model) -> set[str]:
    """Those whose value on a dose's row serves that dose, and that no equation reads."""
    usage = usage_of(model)
    return {c.name for c in model.columns if not c.carry} & usage.by_doses - usage.by_equations


def enters_otherwise(draft: Draft, route: Route) -> bool:
    """Whether the next record's values may be the wrong ones for a dose that enters before it."""
    model = draft.model
    following = {column.name for column in model.columns if column.carry == "NOCB"}
    following |= {name for block in model.omegas if block.per in following for name in block.names}
    terms = (term for term in (route.fraction, route.rate, route.duration) if term is not None)
    return not model.reads(terms).isdisjoint(map(symbol, draft.changing - following))


def data_rows(draft: Draft) -> np.recarray:
    builder = _Builder(draft)
    rows = [
        row for bounds in pairwise(draft.study.starts.tolist()) for row in builder.subject(*bounds)
    ]
    return np.array(rows, list(Row.__annotations__.items())).view(np.recarray)


class _Builder:
    def __init__(self, draft: Draft) -> None:
        model, study = draft.model, draft.study
        self.model, self.routes = model, all_routes(model)
        self.records = [
            dict(zip(study.records.dtype.names or (), r, strict=True))
            for r in study.records.tolist()
        ]
        self.order = _sample_order(draft)
        self.has_switches = bool((study.records["switch"] < 0).any())
        outcomes = (
            np.where(study.observed, row_outcomes(model, study), -1) if model.events else None
        )
        self.events = {k: np.flatnonzero(outcomes == k) for k in model.events}
        self.emptied = {
            row: len(model.compartments) + place
            for place, rows in enumerate(self.events.values())
            for row, following in pairwise(rows.tolist())
            if study.subject_of(row) == study.subject_of(following)
        }

        usage, names = usage_of(model), [*(c.name for c in model.columns), *model.occasion_columns]
        values = np.nan_to_num(np.hstack([study.values, study.occasions]), nan=np.inf)
        kept = {c.name for c in model.columns if c.carry == "LOCF"} & (
            usage.by_equations | usage.by_doses
        )
        self.kept = values[:, [name in kept for name in names]].tolist()
        is_lagged = any(route.lag != 0 for route in self.routes)
        entering = dose_only_columns(model) if is_lagged else set()
        entering_values = values[:, [name in entering for name in names]]
        self.entering = np.column_stack(
            [entering_values, study.records["duration"] * is_lagged]
        ).tolist()
        self.lists_additional = self._needs_listing(draft)

    def _needs_listing(self, draft: Draft) -> bool:
        """Whether each additional dose needs a record of its own."""
        model, records = draft.model, draft.study.records
        dosed = set(records["compartment"][np.isin(records["evid"], (1, 4))].tolist())
        used = [route for route in self.routes if route.source in dosed]
        roots = model.reads(
            [*model.rates, *model.hazard_terms, model.observation, *(e for _, e in model.table)]
        )
        is_needed = (
            not roots.isdisjoint([SINCE_DOSE, *map(dose_symbol, model.compartments)])
            or len({route.target for route in used}) < len(used)
            or any(enters_otherwise(draft, route) for route in used)
            or (records["duration"].any() and any(route.fraction != 1 for route in used))
        )
        carried = any(c.carry and c.name in usage_of(model).by_doses for c in model.columns)
        if is_needed and carried and any(draft.changes(route.lag) for route in used):
            what = (
                "additional doses that need records of their own, and whose LAG has a LOCF or NOCB"
            )
            draft.refuse(what, records["addl"] > 0)
        return bool(is_needed)

    def subject(self, first: int, end: int) -> Iterator[Row]:
        pending: list[tuple[float, int]] = []
        latest, previous, now = -1, first, self.records[first]["time"]
        if self.model.events and now > 0:
            yield Row(first, first, 0.0)
        for row in self.order[first:end]:
            record = self.records[row]
            time, evid = record["time"], record["evid"]
            pending = [] if evid >= 3 else sorted(pending)
            while pending and pending[0][0] <= time + ROUNDING * abs(time):
                due, dose = pending.pop(0)
                due = time if abs(due - time) <= ROUNDING * abs(time) else due
                if due > now and self._has_changed(
                    latest, dose, previous, row if due == time else previous
                ):
                    yield Row(row, previous, due, dose=latest)
                base = Row(row, row if due == time else previous, due, 1, dose=dose)
                yield from self._doses(base, self.records[dose] | {"steady": 0, "addl": 0})
                latest, now = dose, due
            is_dose = evid in (1, 4)
            if (
                time > now
                and evid < 3
                and self._has_changed(latest, row if is_dose else latest, previous, row)
            ):
                yield Row(row, previous, time, dose=latest)
            latest = row if is_dose else latest
            base = Row(row, row, time, evid, True, latest)
            if is_dose:
                pending = [] if record["steady"] == 1 else pending
                if self.lists_additional:
                    pending += [
                        (time + k * record["interval"], row) for k in range(1, record["addl"] + 1)
                    ]
                    record = record | {"addl": 0}
                yield from self._doses(base, record)
            else:
                yield base
            yield from self._switches(base._replace(evid=2, is_original=False), record)
            previous, now = row, time

    def _has_changed(self, old_dose: int, dose: int, previous: int, row: int) -> bool:
        is_other_dose = old_dose >= 0 and self.entering[old_dose] != self.entering[dose]
        return is_other_dose or self.kept[previous] != self.kept[row]

    def _switches(self, base: Row, record: dict) -> Iterator[Row]:
        """A hazard's compartment is emptied after each row of its endpoint but the last."""
        if record["switch"] and self.has_switches:
            yield base._replace(compartment=record["compartment"], switch=record["switch"])
        if base.source in self.emptied:
            for switch in (-1, 1):
                yield base._replace(compartment=self.emptied[base.source], switch=switch)

    def _doses(self, base: Row, record: dict) -> Iterator[Row]:
        """One record for each route. Only the first resets, or replaces the amounts."""
        steady, amount = record["steady"], record["amount"]
        for index, route in enumerate(self.routes):
            if route.source != record["compartment"]:
                continue
            rate, duration = _infusion(route, record)
            dose = base._replace(route=index, compartment=route.target)
            if amount or steady:
                interval = record["interval"] if amount and (steady or record["addl"]) else 0.0
                yield dose._replace(
                    amount=amount,
                    rate=rate,
                    duration=duration,
                    addl=record["addl"] if amount else 0,
                    interval=interval,
                    steady=steady,
                )
            else:
                yield dose._replace(evid=3 if base.evid == 4 else 2, compartment=-1)
            base, steady = base._replace(evid=1, is_original=False), 2 * bool(steady)


def _infusion(route: Route, record: dict) -> tuple[float, float]:
    """The dose's RATE by this route, and its length if the data must give that."""
    rate, duration = record["rate"], record["duration"]
    if not route.bolus:
        return 0.0, 0.0
    if duration:
        return (
            (record["amount"] / duration, 0.0)
            if route.fraction == 1
            else (MODELLED_DURATION, duration)
        )
    if rate == AS_DECLARED or (rate == 0 and route.source != route.target):
        rate = MODELLED_RATE if route.duration is None else MODELLED_DURATION
    term = {MODELLED_RATE: route.rate, MODELLED_DURATION: route.duration}.get(rate, rate)
    return 0.0 if term is None else rate, 0.0


def _sample_order(draft: Draft) -> list[int]:
    """The study's rows, with the observations of one moment put together sample by sample."""
    model, study = draft.model, draft.study
    order, observed = np.arange(len(study.records)), np.flatnonzero(study.observed)
    if model.sample_column and not model.reads_previous and not study.records["switch"].any():
        begins = np.diff(observed, prepend=-2) > 1
        begins |= np.isin(observed, study.starts)
        if model.compartments or model.events:
            begins |= np.diff(study.records["time"][observed], prepend=np.nan) != 0
        samples = first_sharers(model, study, study.observed)
        order[observed] = observed[np.lexsort((samples, np.cumsum(begins)))]
    return order.tolist()
