"""A path, a DataFrame or a dict of columns, to a table."""

import os
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from pkdsl.data.reading import cells
from pkdsl.data.reading.delimited import find_header, read_delimited
from pkdsl.data.reading.table import Table, Wanted, check_distinct
from pkdsl.data.runs import subject_starts
from pkdsl.errors import DataError

MOST_BYTES = 1_000_000_000
WORKBOOKS = (".xlsx", ".xlsm", ".xls")
IN_MEMORY = "<data>"


class FileColumns(dict[str, np.ndarray]):
    """Columns that were worked out from a file. Messages name that file, and each row's line."""

    def __init__(self, columns: dict[str, np.ndarray], source: str, lines: np.ndarray) -> None:
        super().__init__(columns)
        self.source, self.lines = source, lines


def read_table(data: Any, wanted: Wanted) -> Table:
    if isinstance(data, str | os.PathLike):
        return _read_file(Path(data), wanted)
    if not hasattr(data, "items") or getattr(data, "ndim", 2) != 2:
        kind = type(data).__name__
        raise DataError(f"data must be a path, a DataFrame or a dict of columns, not {kind}")
    table = _read_columns(list(data.items()), wanted)
    if isinstance(data, FileColumns):
        return replace(table, source=data.source, lines=data.lines)
    return table


def _read_file(path: Path, wanted: Wanted) -> Table:
    try:
        if path.stat().st_size > MOST_BYTES:
            raise DataError(f"{path}: error: the file is over the limit of 1 GB; split it")
        if path.suffix.lower() in WORKBOOKS:
            return _read_workbook(path, wanted)
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        cause = "this is not UTF-8 text; save the file as 'CSV UTF-8' or as .xlsx"
        raise DataError(f"{path}:{line}: error: {cause}") from None
    except OSError as error:
        raise DataError(f"{path}: error: cannot read the data: {error.strerror}") from None
    return read_delimited(text, str(path), wanted)


def _read_workbook(path: Path, wanted: Wanted) -> Table:
    from pkdsl.data.reading.workbook import read_sheets

    sheets = read_sheets(path)

    def known_columns(title: str) -> int:
        header = find_header(sheets[title], wanted)
        return sum(map(wanted.knows, header.names)) if header else 0

    title = max(sheets, key=known_columns, default="")
    table = read_delimited(sheets.get(title, ""), str(path), wanted)
    if len(sheets) > 1:
        note = f"{path}: of {len(sheets)} sheets, only {title!r} was read"
        return replace(table, notes=(note, *table.notes))
    return table


def _read_columns(items: list[tuple[Any, Any]], wanted: Wanted) -> Table:
    headers = [str(header).strip() for header, _ in items]
    check_distinct(headers, IN_MEMORY)
    arrays = [np.asarray(c) if hasattr(c, "dtype") else np.array(c, object) for _, c in items]
    shapes = {array.shape for array in arrays if array.ndim}
    if len(shapes) != 1 or len(shape := shapes.pop()) != 1 or shape == (0,):
        raise DataError(f"{IN_MEMORY}: error: the columns need one length, of at least one row")
    columns = {
        header: _column(array if array.ndim else np.repeat(array, shape), wanted.is_text(header))
        for header, array in zip(headers, arrays, strict=True)
    }
    return Table(IN_MEMORY, columns, np.arange(1, shape[0] + 1))


def _column(array: np.ndarray, is_text: bool) -> np.ndarray:
    if array.dtype.kind == "m":
        array = array / np.timedelta64(1, "h")
    elif array.dtype.kind == "M":
        array = array.astype("datetime64[ms]")
    if array.dtype.kind in "fiub" and not is_text:
        return array.astype(float)
    if array.dtype.kind in "fiu":  # an ID stays the same over many rows
        starts, as_text = subject_starts(array), cell_text if array.dtype.kind == "f" else str
        texts = np.fromiter(map(as_text, array[starts[:-1]].tolist()), object)
        return texts.repeat(np.diff(starts))
    try:
        column = np.fromiter(map(cache(cell_text), array.tolist()), object, len(array))
    except TypeError:
        raise DataError(f"{IN_MEMORY}: error: each cell must be a number or a text") from None
    return column if is_text else cells.as_numbers_if_plain(column)


def cell_text(cell: Any) -> str | None:
    text = cells.number_cell(float(cell)) if isinstance(cell, float) else str(cell)
    return None if cell is None or text in ("<NA>", "NaT") else cells.clean(text)
