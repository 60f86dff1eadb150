"""What the data alone say of the kept values: which rows change each, and which read it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from sympy import Expr, Symbol

from pkdsl.data.between import are_records
from pkdsl.data.grid import interleaved
from pkdsl.data.probe import Inputs, data_inputs
from pkdsl.data.records.usage import rows_read
from pkdsl.data.study import Study
from pkdsl.model.evaluate import evaluate, evaluate_code
from pkdsl.model.functions import Less, LessEqual, Select, symbol
from pkdsl.model.ir import CLOCK, HAS_KEPT, SINCE_DOSE, Column, Kept, Model

Flags = NDArray[np.bool_]
Integers = NDArray[np.int64]

JUST_BEFORE = 1 - 1e-8
"""The part of the way from a record to a threshold at which both `T < 84` and `T <= 84` hold."""


def thresholds(model: Model, kept: Kept) -> list[Expr]:
    """What `T` is compared with, where `$DES` chooses between a new value and the kept one."""
    lines = {line.target: line for line in model.code}
    choices: list[Expr] = []
    waiting, is_held = [kept.update], False
    while waiting:
        node = waiting.pop()
        is_held |= node == kept.symbol
        if line := lines.pop(node, None):
            is_choice = isinstance(line.value, Select)
            waiting += line.value.args[1:] if is_choice else [line.value]
            choices += line.value.args[:1] if is_choice and line.block == "DES" else []
    found: list[Expr] = []
    while choices and is_held:
        node = choices.pop()
        if isinstance(node, Less | LessEqual) and CLOCK in node.args:
            found += [side for side in node.args if side != CLOCK]
        choices += [lines.pop(node).value] if node in lines else node.args
    return found


def with_threshold_rows(model: Model, study: Study, wanted: Flags) -> tuple[Study, Flags]:
    """With a row wherever `$DES` may stop assigning a kept variable between two records."""
    limits = [limit for kept in model.kept for limit in thresholds(model, kept)]
    if not limits:
        return study, wanted
    ends, every = study.records["time"], np.arange(len(study.records))
    begins = np.where(np.isin(every, study.starts) | (study.records["evid"] >= 3), ends, np.nan)
    begins = np.where(np.isnan(begins), np.roll(ends, 1), begins)
    known = evaluate_code(model.code, limits, data_inputs(model, study, every))
    rows, times = [every], [ends]
    for limit in limits:
        time = np.broadcast_to(evaluate(limit, known), ends.shape)
        rows.append(np.flatnonzero((begins < time) & (time <= ends)))
        times.append((begins + JUST_BEFORE * (time - begins))[rows[-1]])
    following, at = np.concatenate(rows), np.concatenate(times)
    order = np.lexsort((at, following))
    is_original = order < len(every)
    refined = interleaved(model, study, following[order], at[order], is_original)
    return refined, wanted[following[order]] & is_original


class KeptRows:
    """`model` and `study` have a column for each kept value that the data alone decide.

    The others are `unknown`. For each of these that the outputs need, `origins` has the row that
    left the value which each row finds, or -1 where the row does not read it.
    """

    def __init__(self, model: Model, study: Study, outputs: Sequence[Expr], wanted: Flags) -> None:
        self.model, self.study = model, study
        self._rows = np.arange(len(study.records))
        self._firsts = study.starts[:-1].repeat(np.diff(study.starts))
        records = are_records(study.records)
        self._sets = {kept: records | bool(thresholds(model, kept)) for kept in model.kept}
        """The rows that count as records for each value."""
        given = {CLOCK, HAS_KEPT, *(k.symbol for k in model.kept)}
        given |= {symbol(column.name) for column in model.columns}
        self.unknown = [k for k in model.kept if not model.reads([k.update]) <= given]
        of_data = [kept for kept in model.kept if kept not in self.unknown]
        self._add_column(HAS_KEPT, self._latest(records) >= 0)
        for name, values in self._run(of_data).items():
            self._add_column(name, values)
        self.model = replace(self.model, kept=())

        changes = {kept: self._sets[kept] & ~self._unchanged(kept) for kept in self.unknown}
        between = (*model.rates, *model.initial, *model.dose_terms)
        self.by_solver = self._read(((term, np.ones_like(wanted)) for term in between), False)
        by_outputs = self._read((output, wanted) for output in (*outputs, model.observation))
        # Under LOCF, the stretch that leads to a row has the columns of the row before.
        direct = {k: by_outputs[k] | r | np.roll(r, 1) for k, r in self.by_solver.items()}
        used: list[Kept] = []
        self.by_updates = self._read(())
        while new := [
            k for k in direct if k not in used and (direct[k] | self.by_updates[k]).any()
        ]:
            used += new
            self.by_updates = self._read((kept.update, changes[kept]) for kept in used)
        self.origins: dict[Kept, Integers] = {}
        for kept in used:
            latest = self._latest(changes[kept])
            is_read = (direct[kept] | self.by_updates[kept]) & (latest >= 0)
            self.origins[kept] = np.where(is_read, self._alike(kept)[latest], -1)
        for kept in self.unknown:
            if kept not in used:
                self._add_column(kept.symbol, np.zeros(len(self._rows)))

    def feeds_back(self, kept: Kept) -> bool:
        """Whether it acts on an amount from which some kept value is made."""
        model, amounts = self.model, list(map(symbol, self.model.compartments))
        read = model.reads(each.update for each in self.origins).intersection(amounts)
        for _ in amounts:
            behind = [k for k, amount in enumerate(amounts) if amount in read]
            terms = (term for k in behind for term in (model.rates[k], model.initial[k]))
            read |= model.reads([*terms, *model.dose_terms] if behind else [])
        return kept.symbol in read

    def _latest(self, is_marked: Flags) -> Integers:
        """For each row, the subject's latest marked row before it, or -1."""
        latest = np.append(-1, np.maximum.accumulate(np.where(is_marked, self._rows, -1))[:-1])
        return np.where(latest >= self._firsts, latest, -1)

    def _add_column(self, name: Symbol, values: np.ndarray) -> None:
        self.model = replace(
            self.model, columns=(*self.model.columns, Column(name.name, "", "NOCB"))
        )
        self.study = replace(self.study, values=np.column_stack([self.study.values, values]))

    def _run(self, of_data: list[Kept]) -> dict[Symbol, np.ndarray]:
        """Runs the code on all first rows at once, then on all second rows, and so on."""
        found = {kept.symbol: np.zeros(len(self._rows)) for kept in of_data}
        starts, sizes = self.study.starts[:-1], np.diff(self.study.starts)
        for depth in range(sizes.max() - 1 if of_data else 0):
            rows = starts[sizes > depth + 1] + depth
            inputs: Inputs = {name: values[rows] for name, values in found.items()}
            inputs |= data_inputs(self.model, self.study, rows)
            known = evaluate_code(self.model.code, [kept.update for kept in of_data], inputs)
            for kept in of_data:
                new, values = evaluate(kept.update, known), found[kept.symbol]
                values[rows + 1] = np.where(self._sets[kept][rows], new, values[rows])
        return found

    def _unchanged(self, kept: Kept) -> Flags:
        """The rows that pass on the value that they found, whatever the parameters are."""
        code, never = self.model.code, np.zeros(len(self._rows), bool)
        conditions = [line.value.args[0] for line in code if isinstance(line.value, Select)]
        known = evaluate_code(code, conditions, data_inputs(self.model, self.study, self._rows))
        same: dict[Expr, Flags] = {kept.symbol: ~never}
        for line in code:
            if line.value in same:
                same[line.target] = same[line.value]
            elif isinstance(line.value, Select) and same.keys() & set(line.value.args[1:]):
                holds = evaluate(line.value.args[0], known)
                chosen, otherwise = (same.get(branch, never) for branch in line.value.args[1:])
                same[line.target] = (chosen | (holds == 0)) & (otherwise | (holds == 1))
        return same.get(kept.update, never)

    def _read(
        self, demands: Iterable[tuple[Expr, Flags]], at_rows: bool = True
    ) -> dict[Kept, Flags]:
        """The rows on which these expressions may read each unknown value."""
        columns = self.model.columns
        values = {column.name: self.study.values[:, k] for k, column in enumerate(columns)}
        values |= {CLOCK.name: self.study.records["time"]} if at_rows else {}
        added = (Column(kept.symbol.name, "") for kept in self.unknown)
        read = rows_read(replace(self.model, columns=(*columns, *added)), demands, values)
        never = np.zeros(len(self._rows), bool)
        return {kept: read.get(kept.symbol.name, never) for kept in self.unknown}

    def _alike(self, kept: Kept) -> Integers:
        """For each row, the subject's first that is sure to leave the same value."""
        roots = self.model.reads([kept.update])
        if roots & {CLOCK, SINCE_DOSE, *map(symbol, self.model.compartments)}:
            return self._rows
        read = [k for k, column in enumerate(self.model.columns) if symbol(column.name) in roots]
        builds_on_others = np.logical_or.reduce(list(self.by_updates.values()))
        alone = np.where(builds_on_others, -1 - self._rows, self._firsts)
        keys = np.column_stack([alone, self.study.values[:, read], self.study.occasions])
        _, firsts, which = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        return firsts[which]
