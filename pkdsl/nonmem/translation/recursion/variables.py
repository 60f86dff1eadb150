"""Recursive variables, written out: NONMEM keeps values between records, and `.pkm` does not.

A variable that no statement assigns on a record holds the previous record's value, unless it
depends on an eta, which makes it 0. A kept number becomes a column. A kept formula in thetas and
etas is written again, with columns for the numbers in it. For amounts in it, see
`previous_amounts`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count

import numpy as np

from pkdsl.language.syntax import dataflow, tree
from pkdsl.language.syntax.tree import (
    ZERO,
    Body,
    Expression,
    Name,
    Number,
    Statement,
    assign,
)
from pkdsl.nonmem.translation.draft import DOSE_TERMS, Draft, Recursion, kind_of
from pkdsl.nonmem.translation.recursion.previous_amounts import (
    Kept,
    PreviousAmounts,
    amounts_on,
    can_be_recovered,
    dated,
    undated,
)
from pkdsl.nonmem.translation.recursion.unassigned import Unassigned
from pkdsl.nonmem.translation.trace import Machine, Term, Value, formula_of, settled_keys, slice_for

DOSE_ITEMS = {"AMT", "RATE", "SS", "II", "ADDL", "CMT", "EVID"}
MOST_FORMULAS = 100
_KEPT_ON_ENTRY = "keeps the previous subject's value, as in NONMEM"


@dataclass
class _History:
    kept: dict[int, Value] = field(default_factory=dict)
    """For each row whose code reads the variable before assigning it, the value that it finds."""
    final: list[Value] = field(default_factory=list)
    """Its value at the end of each record."""
    is_needed: bool = False
    """False if the kept value is always 0, or a formula read only where nothing is predicted."""
    on_entry: str = ""
    """Words for a note, if a subject's first record reads what the previous subject left."""
    outside_error: bool = False
    """Whether `$PK` or `$DES` reads a kept amount, or may replace it, as a parameter decides."""

    @property
    def formulas(self) -> Kept:
        return {row: formula_of(value) for row, value in self.kept.items()}

    @property
    def has_amounts(self) -> bool:
        return any(map(_has_amounts, self.kept.values()))

    @property
    def is_data(self) -> bool:
        return all(isinstance(value, float) and np.isfinite(value) for value in self.final)


def _has_amounts(value: Value) -> bool:
    return any(dated(formula_of(value)))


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
    reasons = {
        key: _reason_to_refuse(draft, key, past)
        for key, past in histories.items()
        if past.is_needed
    }
    draft.give_up({key: reason for key, reason in reasons.items() if reason})
    assigned = dataflow.targets(draft.statements)
    replaceable = settled_keys(draft) - set(draft.outputs)
    starts: dict[str, Body] = {}
    columns, previous = set(), PreviousAmounts(draft)
    with_amounts: list[Statement] = []
    of_data = _made_of_data(draft)
    for key in Unassigned(_with_outputs_read(draft)).unproven:
        history, line = histories.get(key, _History()), assigned[key]
        added_before = set(draft.derived)
        # A value from the data, such as a dose's time, may be 0 in this study and not in another.
        history.is_needed |= bool(history.kept) and key in of_data and history.is_data
        _note(draft, key, history, line)
        if not history.is_needed:
            if key != "Y" or key in found.early:  # `.pkm` reports an observation without a Y
                starts[key] = (assign(key, ZERO, line),)
        elif key in replaceable and history.is_data:
            meaning = f"kept from record to record; set on line {line} of the control stream"
            columns.add(draft.add_column(key, np.array(history.final), meaning).key)
        else:
            restored = tuple(_restore(draft, key, history, previous, line, key in of_data))
            starts[key] = tuple(s for s in restored if not _reads_amounts(s))
            with_amounts += filter(_reads_amounts, restored)
        for added in draft.derived.keys() - added_before:
            draft.sources[added] = _data_sources(draft, key)
    draft.recursion = Recursion(dict(draft.code), set(histories), columns)
    code = dataflow.without(draft.code, columns)
    code["ERROR"] = (*with_amounts, *code["ERROR"])
    draft.code = {block: tuple(_with_starts(body, starts)) for block, body in code.items()}
    previous.finish()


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


def _reads_amounts(statement: Statement) -> bool:
    return any(kind_of(key) == "A" for key in dataflow.reads([statement]))


def _note(draft: Draft, key: str, history: _History, line: int) -> None:
    if history.is_needed and history.has_amounts:
        how = "a compartment holds its gain since, and added records with EVID 2 empty that"
        draft.stream.note(line, f"{key} keeps an amount between records: {how}")
    elif history.is_needed:
        draft.stream.note(line, f"{key} keeps its value between records: the data now hold it")
    if history.on_entry and (history.is_needed or history.on_entry != _KEPT_ON_ENTRY):
        message = f"{key} is read before a subject's records assign it: it {history.on_entry}"
        draft.stream.note(line, message)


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
        raise draft.stream.refusal(record.line, "$BIND with CALLFL=-2")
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
        elif first:  # A model cannot refer to the previous subject's etas.
            before = {k: 0.0 if isinstance(v, Term) and v.random else v for k, v in left.items()}
        machine = Machine(dict.fromkeys(edges, 0.0) | record | before, recursive)
        machine.run(code["PK"] + (code["DES"] if advances else ()))
        by_solver = set(machine.stale_reads)
        touched = by_solver | {key for key in recursive if machine.values[key] is not before[key]}
        machine.values |= amounts_on(draft, row)
        machine.run(code["ERROR"] if reaches_error else ())
        for key in machine.stale_reads:
            history, value = histories[key], before[key]
            history.kept[row] = value
            history.outside_error |= key in touched and _has_amounts(value)
            history.is_needed |= value != 0.0 and (
                predicts or key in by_solver or not isinstance(value, Term)
            )
            if first and left[key] != 0.0:
                history.on_entry = _KEPT_ON_ENTRY if left[key] is value else "starts at 0"
        left = {key: machine.values[key] for key in recursive}
        for key, value in left.items():
            histories[key].final.append(value)
    return histories


def _reason_to_refuse(draft: Draft, key: str, history: _History) -> str | None:
    formulas = set(history.formulas.values())
    shapes = {_shape(formula)[0] for formula in formulas}
    numbers = [number for formula in formulas for number in _shape(formula)[1]]
    if len(shapes) > MOST_FORMULAS or not np.isfinite(numbers).all():
        return f"{key}, which carries a value that is not plain data from one record to the next"
    if history.has_amounts and (
        history.outside_error
        or key not in draft.live()
        or not can_be_recovered(draft, history.formulas)
    ):
        return f"{key}, which carries an amount from one record to the next"
    return None


def _shape(formula: Expression) -> tuple[Expression, list[float]]:
    """The formula with the names `0`, `1`, ... in place of its numbers, and those numbers."""
    numbers: list[float] = []

    def numbered_slot(node: Expression) -> Expression:
        if not isinstance(node, Number):
            return node
        numbers.append(node.value)
        return Name(str(len(numbers) - 1))

    return tree.transform(undated(formula), numbered_slot), numbers


def _restore(
    draft: Draft, key: str, history: _History, previous: PreviousAmounts, line: int, of_data: bool
) -> Iterator[Statement]:
    """Statements that give the key what the previous record left in it.

    The first has no condition and reads no amount, since it may stand in `$PK`.
    """
    amounts = previous.earlier_amounts(history.formulas, line)
    cases: dict[Expression, dict[int, list[float]]] = {ZERO: {}} if amounts else {}
    for row, formula in history.formulas.items():
        shape, numbers = _shape(formula)
        cases.setdefault(shape, {})[row] = numbers
    stem, size = key.replace("(", "_").removesuffix(")"), len(history.final)
    meaning = f"part of what the previous record left in {key}"
    if len(cases) > 1:
        which = np.zeros(size)
        for number, rows in enumerate(cases.values()):
            which[list(rows)] = number
        selector = draft.derive(f"{stem}_CASE", which, meaning)
    for number, (shape, rows) in enumerate(cases.items()):
        parts = dict(amounts)
        for slot, values in zip(count(), np.array(list(rows.values())).T):
            column = np.zeros(size)
            column[list(rows)] = values
            same = (values == values[0]).all() and not of_data
            parts[str(slot)] = (
                Number(float(values[0])) if same else draft.derive(f"{stem}_KEPT", column, meaning)
            )
        statement = assign(key, tree.substitute(shape, parts), line)
        yield tree.when(tree.equals(selector.key, number), statement) if number else statement


def _with_starts(body: Body, starts: dict[str, Body]) -> Iterator[Statement]:
    """Moves each key's statements from `starts` to before the first statement that has the key."""
    for statement in body:
        edges = dataflow.dependencies([statement])
        for key in sorted(set(edges).union(*edges.values())):
            yield from starts.pop(key, ())
        yield statement
