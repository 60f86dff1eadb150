"""Recursive variables, written out.

A variable that no statement assigns on a record holds the previous record's value, unless it
depends on an eta, which makes it 0. Running the code over the data shows which variables truly
carry a value. Each of these starts its record as `KEPT(X, first)`, unless it is simply data.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from pkdsl.language.syntax import dataflow, tree
from pkdsl.language.syntax.tree import ZERO, Body, Name, Statement, assign
from pkdsl.nonmem.translation.draft import DOSE_TERMS, Draft, Recursion, kind_of
from pkdsl.nonmem.translation.recursion import kept
from pkdsl.nonmem.translation.recursion.unassigned import Unassigned
from pkdsl.nonmem.translation.trace import Machine, Term, Value, settled_keys, slice_for

DOSE_ITEMS = {"AMT", "RATE", "SS", "II", "ADDL", "CMT", "EVID"}
_KEPT_ON_ENTRY = "keeps the previous subject's value, as in NONMEM"


@dataclass
class _History:
    is_read: bool = False
    """Whether any record's code reads the variable before assigning it."""
    entries: dict[int, Value] = field(default_factory=dict)
    """For each first row that does so, what it finds of the previous subject's."""
    final: list[Value] = field(default_factory=list)
    """Its value at the end of each record."""
    is_needed: bool = False
    """False if the kept value is always 0, or a formula read only where nothing is predicted."""
    on_entry: str = ""
    """Words for a note, if a subject's first record reads what the previous subject left."""

    @property
    def is_data(self) -> bool:
        return all(isinstance(value, float) and np.isfinite(value) for value in self.final)


def hold_between_calls(draft: Draft) -> None:
    """With CALLFL 1 or 0, `$PK` sees the data of a subject's first record, or of a time's."""
    flag, data = draft.calling.get("PK", -1), draft.data
    if flag < 0:
        return
    latest = latest_calls(draft)
    meaning = "the subject's first record" if flag else "the first record at this time"
    held = {}
    for key in sorted(dataflow.reads(draft.code["PK"]) & data.columns.keys()):
        if not np.array_equal(values := data.columns[key][latest], data.columns[key]):
            held[key] = draft.derive(f"{key}_FIRST", values, f"{key} on {meaning} (CALLFL={flag})")
            draft.held[held[key].key], draft.sources[held[key].key] = key, {key}
        draft.assumed_constant.add(held[key].key if key in held else key)
    draft.code |= dataflow.substituted({"PK": draft.code["PK"]}, held)


def latest_calls(draft: Draft) -> np.ndarray:
    """For each row, the latest at which `$PK` was called under CALLFL 1 or 0."""
    called = draft.data.first | (draft.data.advances if draft.calling["PK"] == 0 else False)
    return np.maximum.accumulate(np.where(called, np.arange(len(called)), 0))


def final_values(draft: Draft, recursive: set[str], start: float) -> dict[str, list[Value]]:
    """The variables at the end of each record, if every subject begins with them at `start`."""
    return {key: past.final for key, past in _histories(draft, recursive, start).items()}


def write_out_recursive_variables(draft: Draft) -> None:
    found = Unassigned(draft.statements)
    recursive = found.stale - _zero_when_unassigned(draft, found)
    draft.give_up(_at_extra_calls(draft, recursive, found))
    histories = _histories(draft, recursive & dataflow.targets(draft.statements).keys())
    of_data = _made_of_data(draft)
    for key, history in histories.items():
        # A value from the data, such as a dose's time, may be 0 in this study and not in another.
        history.is_needed |= history.is_read and key in of_data and history.is_data
    replaceable = settled_keys(draft) - set(draft.outputs)
    needed = {key for key, history in histories.items() if history.is_needed}
    columns = {key for key in needed & replaceable if histories[key].is_data}
    reasons = {k: kept.reason_to_refuse(draft, k, histories[k].entries) for k in needed - columns}
    draft.give_up({key: reason for key, reason in sorted(reasons.items()) if reason})
    assigned = dataflow.targets(draft.statements)
    unproven = list(Unassigned(_with_outputs_read(draft)).unproven)
    columns &= set(unproven)
    draft.recursion = Recursion(dict(draft.code), set(histories), columns)
    carried = (needed - columns) & set(unproven)
    for key in sorted(carried):
        kept.hold_outside_observations(draft, key, assigned[key])
    started = kept.with_first_values(draft, carried)
    starts: dict[str, Body] = {}
    for key in unproven:
        history, line = histories.get(key, _History()), assigned[key]
        added_before = set(draft.derived)
        if history.on_entry and (history.is_needed or history.on_entry != _KEPT_ON_ENTRY):
            message = f"{key} is read before a subject's records assign it: it {history.on_entry}"
            draft.stream.note(line, message)
        if key in columns:
            meaning = f"kept from record to record; set on line {line} of the control stream"
            draft.add_column(key, np.array(history.final), meaning)
            draft.stream.note(line, f"{key} keeps its value between records: the data now hold it")
        elif key in carried - started:
            starts[key] = kept.start_of(draft, key, history.entries, line)
            draft.entries |= draft.derived.keys() - added_before
        elif key not in started and (key != "Y" or key in found.early):
            starts[key] = (assign(key, ZERO, line),)
        for added in draft.derived.keys() - added_before:
            draft.sources[added] = _data_sources(draft, key)
    code = dataflow.without(draft.code, columns)
    draft.code = {block: tuple(_with_starts(body, starts)) for block, body in code.items()}


def _data_sources(draft: Draft, key: str) -> set[str]:
    """The user's own columns that a variable depends on."""
    edges = dataflow.dependencies(draft.statements) | {k: {v} for k, v in draft.held.items()}
    return dataflow.upstream([key], edges) & (draft.data.columns.keys() - draft.derived.keys())


def _made_of_data(draft: Draft) -> set[str]:
    """The variables that take a value from the data when an event sets them."""
    by_events = dataflow.downstream(
        {"TIME", "DV", "NEWIND", *DOSE_ITEMS}, dataflow.dependencies(draft.statements)
    )
    return dataflow.downstream(draft.data.columns, _value_sources(draft)) & by_events


def _value_sources(draft: Draft) -> dict[str, set[str]]:
    sources: dict[str, set[str]] = {}
    for statement, _ in dataflow.assignments(draft.statements):
        sources.setdefault(statement.target, set()).update(tree.names(statement.value))
    return sources


def _with_outputs_read(draft: Draft) -> Body:
    """An initial amount or a rate that the code leaves unassigned is 0, on every path."""
    outputs = [key for key in draft.outputs if kind_of(key) in ("DADT", "A_0")]
    return (*draft.statements, *(assign("", Name(key)) for key in outputs))


def _zero_when_unassigned(draft: Draft, found: Unassigned) -> set[str]:
    """NONMEM resets variables that depend on etas or amounts, unless the code makes them recur."""
    roots = [k for k in dataflow.reads(draft.statements) if kind_of(k) in ("ETA", "EPS", "A")]
    edges = _value_sources(draft)
    first: dict[str, set[str]] = {}
    for statement, _ in dataflow.assignments(draft.statements):
        first.setdefault(statement.target, tree.names(statement.value))
    random = dataflow.downstream(roots, edges) & edges.keys()
    started_plain = {key for key in random if not first[key] & (random | set(roots))}
    return (random - found.early - (found.reassigned & started_plain)) | {"F_FLAG"}


def _at_extra_calls(draft: Draft, recursive: set[str], found: Unassigned) -> dict[str, str]:
    """The variables to refuse, with reasons, where CALLFL does not run `$PK` once a record."""
    flag, assigned = draft.calling.get("PK", -1), dataflow.targets(draft.code["PK"])
    lagged = any(kind_of(key) == "LAG" for key in assigned)
    if flag != -2 or not (lagged or draft.data.column("ADDL").any()):
        draft.code = dataflow.substituted(draft.code, {"DOSTIM": ZERO})
        kept = sorted(recursive & assigned.keys() & found.reassigned) if flag >= 0 else []
        return {key: f"{key}, which builds on its own value, with CALLFL={flag}" for key in kept}
    edges = dataflow.dependencies(draft.statements)
    timed = dataflow.downstream(DOSE_ITEMS | {"DOSTIM"}, edges) & assigned.keys()
    solved = dataflow.upstream([key for key in edges if kind_of(key) == "DADT"], edges)
    for record in draft.stream.named("BIND"):
        draft.stream.refuse(record.line, "$BIND with CALLFL=-2")
    draft.dose_record_columns = DOSE_ITEMS - solved
    reasons = {
        key: f"{key}, which CALLFL=-2 would change at additional or lagged doses"
        for key in sorted(timed & (recursive | solved))
        if kind_of(key) not in DOSE_TERMS
    }
    return {"DOSTIM": "DOSTIM at additional or lagged doses", **reasons}


def _histories(
    draft: Draft, recursive: set[str], start: float | None = None
) -> dict[str, _History]:
    """Under a mixture, a value is needed if any class needs it, and is data if all agree on it."""
    if not draft.classes:
        return _traced(draft, recursive, start, {})
    first, *others = (
        _traced(draft, recursive, start, {"MIXNUM": k + 1.0}) for k in range(draft.classes)
    )
    for key, history in first.items():
        for other in (histories[key] for histories in others):
            history.is_read |= other.is_read
            history.is_needed |= other.is_needed
            history.final = history.final if history.final == other.final else [Term(None)]
            if history.entries != other.entries:
                history.entries, history.on_entry = {}, "starts at 0"
    return first


def _traced(
    draft: Draft, recursive: set[str], start: float | None, given: dict[str, float]
) -> dict[str, _History]:
    histories = {key: _History() for key in sorted(recursive)}
    if not recursive:
        return histories
    edges, data = dataflow.dependencies(draft.statements), draft.data
    code, records = slice_for(draft, recursive | {key for key in edges if edges[key] & recursive})
    evid = data.column("EVID") * bool(draft.compartments)
    runs_error = (evid == 0) | (draft.calling.get("ERROR") != 0)
    rows = zip(records, data.first, data.advances, runs_error, np.isin(evid, (0, 2)), strict=True)
    left: dict[str, Value] = dict.fromkeys(recursive, 0.0)
    for row, (record, first, advances, reaches_error, predicts) in enumerate(rows):
        before = left
        if first and start is not None:
            before = dict.fromkeys(recursive, start)
        elif first:
            before = {key: value if _can_pass_on(value) else 0.0 for key, value in left.items()}
        machine = Machine(dict.fromkeys(edges, 0.0) | record | given | before, recursive)
        machine.run(code["PK"] + (code["DES"] if advances else ()))
        by_solver = set(machine.stale_reads)
        machine.run(code["ERROR"] if reaches_error else ())
        for key in machine.stale_reads:
            history, value = histories[key], before[key]
            history.is_read = True
            history.is_needed |= value != 0.0 and (
                predicts or key in by_solver or not isinstance(value, Term)
            )
            if first and left[key] != 0.0:
                history.on_entry = _KEPT_ON_ENTRY if left[key] is value else "starts at 0"
                history.entries[row] = value
        left = {key: machine.values[key] for key in recursive}
        for key, value in left.items():
            histories[key].final.append(value)
    return histories


def _can_pass_on(value: Value) -> bool:
    """A model cannot refer to the previous subject's etas or amounts."""
    if isinstance(value, Term):
        return value.formula is not None and not value.random
    return bool(np.isfinite(value))


def _with_starts(body: Body, starts: dict[str, Body]) -> Iterator[Statement]:
    """Moves each key's statements from `starts` to before the first statement that has the key."""
    for statement in body:
        edges = dataflow.dependencies([statement])
        for key in sorted(set(edges).union(*edges.values())):
            yield from starts.pop(key, ())
        yield statement
