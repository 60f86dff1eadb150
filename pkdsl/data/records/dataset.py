"""A table's columns under the names that a model gives them, with the errors and notes found."""

import difflib
import re
from functools import cache

import numpy as np

from pkdsl.data.reading import cells, fingerprints
from pkdsl.data.reading.table import Problem, Table, Wanted, header_key
from pkdsl.data.records.clock import DATE_ORDERS
from pkdsl.data.records.dosing import EVENT_COLUMNS
from pkdsl.errors import DataError
from pkdsl.model.ir import Column, Model

STANDARD = ("ID", *EVENT_COLUMNS, "DV", "CMT", "DVID", "CENS", "LIMIT")
_BELOW_OR_ABOVE = re.compile(r"[<>≤≥]|[AB]?[LU]?L?[OQ]Q?[DL]?$|B[DQ]L|ND$", re.IGNORECASE)


def wanted_by(model: Model) -> Wanted:
    always = ("ID", *DATE_ORDERS)
    texts = [c for c in model.columns if c.levels or c.name.upper() in always]
    return Wanted(
        names=frozenset(STANDARD).union(*map(_keys, model.columns)),
        texts=frozenset(always).union(*map(_keys, texts)),
    )


def _keys(column: Column) -> tuple[str, str]:
    return header_key(column.header), header_key(column.name)


class Dataset:
    """Problems are gathered until `stop_if_wrong`, so that one message reports several."""

    def __init__(self, table: Table, model: Model) -> None:
        _refuse_raw_data(table, model)
        self.table = table
        self.declared = {column.name: column for column in model.columns}
        self.problems: list[Problem] = []
        self.notes = list(table.notes)
        self.headers: dict[str, str] = {}
        for name, column in self.declared.items():
            if header := table.find(column.header):
                self.headers[name] = header
            elif header := table.find(name):
                self.headers[name] = header
                self.note_file(f"there is no column {column.header!r}, so {header!r} was read")
        renamed = {header for name, header in self.headers.items() if name != header_key(header)}
        for name in (*STANDARD, *DATE_ORDERS):
            header = None if name in self.declared else table.find(name)
            if header and (header not in renamed or name in ("ID", "TIME", "DV", "AMT")):
                self.headers[name] = header

    def __contains__(self, name: str) -> bool:
        return name in self.headers

    def __getitem__(self, name: str) -> np.ndarray:
        return self.table.columns[self.headers[name]]

    def __setitem__(self, name: str, column: np.ndarray) -> None:
        self.table.columns[self.headers[name]] = column

    def __len__(self) -> int:
        return len(self.table.lines)

    @property
    def ids(self) -> np.ndarray | None:
        return self["ID"] if "ID" in self.headers else None

    def label(self, name: str) -> str:
        """A column's name for messages, with its header if it was renamed."""
        header = self.headers.get(name, name)
        return name if header_key(header) == name.upper() else f"{name} (column {header!r})"

    def require(self, names: list[str]) -> None:
        lines, taken = [], set(self.headers.values())
        for name in names:
            if name not in self:
                header = self.declared[name].header if name in self.declared else name
                keys = {header_key(h): h for h in self.table.columns if h not in taken}
                near = difflib.get_close_matches(header_key(header), keys, 1)
                other = f'"{keys[near[0]]}"' if near else "its_header"
                lines.append(
                    f"{self.table.source}: error: there is no column {header}; add it, or name "
                    f"another in the model: $INPUT {name} = {other}"
                )
        if lines:
            found = ", ".join(header[:40] for header in list(self.table.columns)[:40])
            raise DataError("\n".join([*lines, f"help: the columns are {found}"]))

    def loose_numbers(self, name: str) -> np.ndarray:
        """A column as floats, with NaN for text as well as for a missing cell."""
        if name not in self:
            return np.full(len(self), np.nan)
        if self[name].dtype != object:
            return self[name]
        return np.array(list(map(cache(cells.read_number), self[name].tolist())), float)

    def numbers(self, name: str, *, infinite: bool = False) -> np.ndarray:
        """A column as floats, all NaN if it is absent. Text in it is a problem."""
        numbers = self.loose_numbers(name)
        if name not in self:
            return numbers
        if self[name].dtype == object:
            wrong = np.isnan(numbers) & self[name].astype(bool)
            self.refuse(wrong, _not_a_number(self.label(name), name, self[name][wrong.argmax()]))
        if not infinite:
            self.refuse(np.isinf(numbers), f"{self.label(name)} is infinite; give a number")
        return numbers

    def levels(self, name: str) -> np.ndarray:
        """A text column as the code reads it: the index of each cell's level, -1, or NaN."""
        column, levels = self[name], self.declared[name].levels
        codes = dict.fromkeys(column.tolist(), -1.0)
        folded = {level.casefold(): level for level in levels}
        for text in filter(None, codes):
            if text not in levels and text.casefold() in folded:
                cause = f"{self.label(name)} is {text!r}, but the model compares it with "
                self.refuse(column == text, f"{cause}{folded[text.casefold()]!r}; use one spelling")
        codes |= {level: float(k) for k, level in enumerate(levels)}
        codes[None] = next((k for k, level in enumerate(levels) if level in cells.MISSING), np.nan)
        return np.fromiter(map(codes.__getitem__, column.tolist()), float, len(column))

    def refuse(self, wrong: np.ndarray, cause: str) -> None:
        if np.count_nonzero(wrong):
            self.problems.append((np.flatnonzero(wrong), cause))

    def note(self, concerned: np.ndarray, text: str) -> None:
        if np.count_nonzero(concerned):
            self.notes.append(self.table.describe((np.flatnonzero(concerned), text), self.ids))

    def note_file(self, text: str) -> None:
        self.notes.append(f"{self.table.source}: {text}")

    def stop_if_wrong(self) -> None:
        if self.problems:
            distinct = {cause: (rows, cause) for rows, cause in self.problems}
            raise self.table.error(distinct.values(), self.ids)


def _refuse_raw_data(table: Table, model: Model) -> None:
    raw = model.settings.raw_data
    if raw is not None and raw in (fingerprints.of_header(table), fingerprints.of_cells(table)):
        raise DataError(
            f"{table.source}: error: the model's control stream read such a file through $INPUT "
            "and $DATA, which dropped, renamed or converted parts of it; the model would not\n"
            "help: give the data.csv beside the model, or a file with its columns, or the control "
            "stream in place of the model (RAW_DATA in $ESTIMATION makes this check)"
        )


def _not_a_number(label: str, name: str, text: str | None) -> str:
    text = (text or "")[:60]
    readings = text.split(" or ")
    if len(readings) == 2 and all(map(cells.NUMBER.fullmatch, readings)):
        return f"{label} could be {text}; write it with a decimal point and no thousands separator"
    if name == "DV" and _BELOW_OR_ABOVE.match(text):
        remedy = (
            "for a value below the limit of quantification, put the limit in DV and 1 in a column "
            "called CENS (-1 if above it)"
        )
    elif name in STANDARD:
        remedy = "write a plain number, or . if it is missing"
    else:
        remedy = f'correct it, or if the column is text compare it with text: {name} == "{text}"'
    return f"{label} is {text!r}, which is not a number; {remedy}"
