"""A user's columns, as the records and numbers that the model reads."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pkdsl.data.reading.cells import read_number
from pkdsl.data.reading.sources import cell_text
from pkdsl.data.reading.table import header_key
from pkdsl.data.records.covariates import fill_missing, number_occasions
from pkdsl.data.records.dosing import (
    DOSE_COLUMNS,
    EVENT_COLUMNS,
    RecordError,
    compartment_numbers,
    dosing_records,
    with_defaults,
)
from pkdsl.engines.portable.backend import Backend

PROBES = (-1e9, 0.0, 1.0, 1e9)
"""A missing value does not matter if the result is the same with each of these in its place."""

_ONLY_BY_DOSES = "of the records, only an AMT that the model's code does not read has derivatives"


class Column(NamedTuple):
    name: str
    header: str
    """Its name in the records."""
    carry: str | None = None
    """What holds between records: the last value (LOCF) or the next (NOCB)."""
    levels: Sequence[str] = ()
    """The texts that it is compared with. The equations read `levels[k]` as k, and others as -1."""
    needed: bool = True
    """Whether a prediction may depend on it."""
    in_rates: bool = False


class Rows(NamedTuple):
    """The records that `$IGNORE` keeps."""

    kept: np.ndarray
    """For each record that was given, whether it is one of them."""
    records: np.ndarray
    starts: np.ndarray
    sampled: np.ndarray
    values: np.ndarray
    occasions: np.ndarray
    cells: Mapping[str, np.ndarray]
    """The columns as they were given, under the model's names."""
    doses: Any = None
    """The amounts as a tensor, if derivatives by them are being recorded."""

    def error(self, row: int, cause: str) -> RecordError:
        return RecordError([(np.flatnonzero(self.kept)[[row]], cause)])


class DataRules(NamedTuple):
    compartments: Sequence[str]
    fed: Sequence[Sequence[int]]
    """For each compartment, those that the drug of its doses reaches."""
    overshoot_factors: Sequence[float]
    """For each compartment, a factor on `lowest_amounts`."""
    default_compartment: int | None
    declared: Sequence[Column] = ()
    occasion_columns: Sequence[str] = ()
    modelled_rates: Sequence[int] = ()
    modelled_durations: Sequence[int] = ()
    boluses: Sequence[int] = ()
    ignored: Sequence[tuple[Callable, Sequence[str]]] = ()
    """Each condition of `$IGNORE`, and the columns that are its arguments."""

    def read(self, backend: Backend, records: Any) -> Rows:
        given = self._named(records)
        cells = {name: np.atleast_1d(backend.numpy(column)) for name, column in given.items()}
        if len(shapes := {column.shape for column in cells.values()}) != 1:
            raise ValueError("the records need columns such as TIME and AMT, all of one length")
        kept = ~self._dropped(cells) if self.ignored else np.ones(min(shapes), bool)
        if not len(numbers := np.flatnonzero(kept)):
            raise ValueError("there are no records, or $IGNORE drops them all")
        rows = self._kept_rows(cells, kept) if self.ignored else self._rows(cells, kept)
        for name in (name for name, column in given.items() if backend.tracks(column)):
            if name != "AMT" or any(c.name == name and c.needed for c in self.declared):
                raise ValueError(f"{name} needs .detach(): {_ONLY_BY_DOSES}")
            rows = rows._replace(doses=backend.array(given[name]).reshape(-1)[numbers])
        return rows

    def _kept_rows(self, cells: Mapping[str, np.ndarray], kept: np.ndarray) -> Rows:
        try:
            return self._rows({name: column[kept] for name, column in cells.items()}, kept)
        except RecordError as error:
            numbers = np.flatnonzero(kept)
            raise RecordError([(numbers[rows], cause) for rows, cause in error.problems]) from None

    def _named(self, records: Any) -> dict[str, Any]:
        """The columns under the model's names. Headers ignore case."""
        headers = {header_key(str(header)): header for header in records}
        standard = {*EVENT_COLUMNS, "ID", "CMT", "DV", "CENS", "LIMIT"}
        if self.declared:
            renamed = {header_key(c.header) for c in self.declared if c.header != c.name}
            standard -= renamed - {"ID", "TIME", "AMT"}
        found = {name: headers[name] for name in standard if name in headers}
        for column in self.declared:
            for key in map(header_key, (column.name, column.header)):
                found |= {column.name: headers[key]} if key in headers else {}
        return {name: records[header] for name, header in found.items()}

    def _dropped(self, cells: Mapping[str, np.ndarray]) -> np.ndarray:
        size = len(next(iter(cells.values())))
        dropped, undecided = np.zeros(size, bool), []
        for condition, names in self.ignored:
            if any(name not in (*cells, "EVID", "MDV", "CENS", *DOSE_COLUMNS) for name in names):
                continue
            values = [self._as_compared(name, cells, size) for name in names]
            with np.errstate(all="ignore"):
                probed = [condition(*(np.nan_to_num(v, nan=p) for v in values))[0] for p in PROBES]
            dropped |= np.all(probed, 0)
            for name, column in zip(names, values, strict=True):
                undecided.append((name, np.any(probed, 0) & np.isnan(column) & (name != "DV")))
        for name, rows in undecided:
            _refuse_rows(rows & ~dropped, f"{name} is missing, so $IGNORE cannot decide")
        return dropped

    def _as_compared(self, name: str, cells: Mapping[str, np.ndarray], size: int) -> np.ndarray:
        column = next(column for column in self.declared if column.name == name)
        if column.levels:
            return np.nan_to_num(as_numbers(column, cells[name]), nan=-1.0)
        if name == "CMT":
            return np.nan_to_num(compartment_numbers(cells[name], self.compartments))
        given = {n: _floats(cells[n]) for n in {*EVENT_COLUMNS, name} if n in cells}
        values = with_defaults(given, size).get(name, np.zeros(size))
        return np.nan_to_num(values) if name == "CENS" else values

    def _rows(self, cells: Mapping[str, np.ndarray], kept: np.ndarray) -> Rows:
        given = {n: cell_numbers(n, cells[n]) for n in EVENT_COLUMNS if n in cells}
        given |= {"CMT": cells["CMT"]} if "CMT" in cells else {}
        dosing = dosing_records(
            given | {"ID": cells.get("ID", np.zeros(kept.sum()))},
            self.compartments,
            self.default_compartment,
            modelled_rates=self.modelled_rates,
            modelled_durations=self.modelled_durations,
            boluses=self.boluses,
        )
        records, starts, values = dosing.records, dosing.starts, {}
        for column in self.declared:
            name = column.name
            standard = name in dosing.columns and not column.levels
            own = dosing.columns[name] if standard else self._filled(column, cells, starts)
            if column.in_rates and not column.carry:
                changes = (abs(np.diff(own)) > 0) & (np.diff(records["time"]) > 0)
                changes = np.append(False, changes) & (records["evid"] < 3)
                changes[starts[:-1]] = False
                _refuse_rows(changes, f"{name} changes, and $INPUT gives it no LOCF or NOCB")
            values[name] = own
        sampled = (dosing.columns["EVID"] == 0) & (dosing.columns["MDV"] == 0)
        if not self.declared:
            none = np.zeros((len(records), 0), np.int64)
            return Rows(kept, records, starts, sampled, none, none, cells)
        occasions = [number_occasions(values[name], starts) for name in self.occasion_columns]
        table = np.array(list(values.values())).reshape(-1, len(records)).T
        occasion_table = np.array(occasions, np.int64).reshape(-1, len(records)).T
        return Rows(kept, records, starts, sampled, table, occasion_table, cells)

    def _filled(
        self, column: Column, cells: Mapping[str, np.ndarray], starts: np.ndarray
    ) -> np.ndarray:
        name = column.name
        if name not in cells and column.needed and name not in ("DV", "LIMIT", "CENS"):
            raise ValueError(f"the model reads the column {column.header!r}; add it to the records")
        if name not in cells or not column.needed:
            return np.full(starts[-1], 0.0 if name == "CENS" else np.nan)
        values = as_numbers(column, cells[name], labels=name in self.occasion_columns)
        if name in ("DV", "LIMIT", "CENS"):
            return np.nan_to_num(values) if name == "CENS" else values
        return fill_missing(values, starts, column.carry)


def as_numbers(column: Column, cells: np.ndarray, labels: bool = False) -> np.ndarray:
    """NaN where a cell is empty. With `labels`, any texts serve to tell the cells apart."""
    if not (column.levels or labels):
        return cell_numbers(column.header, cells)
    given = [cell_text(cell) for cell in cells.tolist()]
    texts = np.array([(text or "").removesuffix(".0") for text in given])
    empty = np.array([text is None for text in given], bool)
    values = np.where(empty, np.nan, -1.0) if column.levels else _floats(cells)
    for k, level in enumerate(column.levels):
        misspelled = (np.char.lower(texts) == level.lower()) & ~np.isin(texts, column.levels)
        _refuse_rows(misspelled, f"{column.header} differs from {level!r} only in case")
        values[texts == level.removesuffix(".0")] = k
    if (np.isnan(values) & ~empty).any():
        return np.where(empty, np.nan, np.unique(texts, return_inverse=True)[1])
    return values


def cell_numbers(header: str, cells: np.ndarray) -> np.ndarray:
    """NaN where a cell is empty."""
    values = _floats(cells)
    if cells.dtype.kind not in "biuf":
        is_given = np.array([cell_text(cell) is not None for cell in cells.tolist()], bool)
        _refuse_rows(np.isnan(values) & is_given, f"{header} is not a number")
    return values


def _floats(cells: np.ndarray) -> np.ndarray:
    """NaN for a cell that is missing or is not a number."""
    if cells.dtype.kind in "biuf":
        return cells.astype(float)
    return np.array([read_number(cell_text(cell)) for cell in cells.tolist()], float)


def _refuse_rows(wrong: np.ndarray, cause: str) -> None:
    if wrong.any():
        raise RecordError([(np.flatnonzero(wrong), cause)])
