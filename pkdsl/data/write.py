"""Tables to CSV that spreadsheets show, and `read_study` reads, as they were."""

import os
import re
from functools import cache
from pathlib import Path
from typing import IO, Any

import numpy as np

from pkdsl.data.reading.cells import number_cell, protect
from pkdsl.data.reading.sources import cell_text
from pkdsl.data.study import Study
from pkdsl.errors import UsageError

CHUNK = 50_000
_NEEDS_QUOTES = re.compile(r'[",;|\t\r\n]')


def write_csv(frame: Any, target: str | os.PathLike[str] | IO[str], *, header: bool = True) -> None:
    """Write a DataFrame or a dict of columns to a path or an open text file.

    Numbers keep every bit, and a missing cell is empty. Text that a spreadsheet would take for a
    formula gets an apostrophe before it, which our reader removes. `header=False` continues a file.
    """
    if isinstance(target, str | os.PathLike):
        with Path(target).open("w", encoding="utf-8", newline="") as handle:
            write_csv(frame, handle, header=header)
        return
    items = list(frame.items())
    if header:
        target.write(",".join(_field(str(name)) for name, _ in items) + "\n")
    columns = [np.asarray(column) for _, column in items]
    for start in range(0, max(map(len, columns), default=0), CHUNK):
        fields = [_fields(column[start : start + CHUNK]) for column in columns]
        target.write("\n".join(map(",".join, zip(*fields, strict=True))) + "\n")


def write_data(study: Study, path: str | os.PathLike[str]) -> None:
    """The data as fitted: `read_study` with the same model gives the same study back.

    Ignored rows are left out, and so is a date column that has become part of `TIME`.
    """
    if (study.ids[1:] == study.ids[:-1]).any():
        raise UsageError(f"{path}: error: neighbouring subjects share an ID, and would be merged")
    write_csv({h: column for h, column in study.columns.items() if h != study.date_header}, path)


def _fields(column: np.ndarray) -> list[str]:
    if column.dtype.kind not in "fiub":
        return list(map(cache(_field), column.tolist()))
    distinct, inverse = np.unique(column, return_inverse=True)
    numbers = distinct.astype(int) if column.dtype == bool else distinct
    return np.array(list(map(number_cell, numbers.tolist())), object)[inverse].tolist()


def _field(cell: Any) -> str:
    text = protect(cell if isinstance(cell, str) else cell_text(cell) or "")
    return '"{}"'.format(text.replace('"', '""')) if _NEEDS_QUOTES.search(text) else text
