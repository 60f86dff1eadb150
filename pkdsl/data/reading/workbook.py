"""An Excel workbook's sheets as comma-separated text, a line for each row."""

import csv
import io
import warnings
import zipfile
from datetime import timedelta
from pathlib import Path
from typing import Any

from pkdsl.errors import DataError

MOST_UNPACKED_BYTES = 500_000_000
MOST_SHEET_CELLS = 20_000_000


def read_sheets(path: Path) -> dict[str, str]:
    """The visible sheets, by title."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MOST_UNPACKED_BYTES:
                raise DataError(f"{path}: error: the workbook is too large; save the sheet as CSV")
        sheets = _sheets(path, computed=False)
        if any(_is_formula(cell) for rows in sheets.values() for row in rows for cell in row):
            sheets = _computed(path, sheets)
    except DataError:
        raise
    except Exception as error:  # openpyxl has no exception of its own for a damaged file
        raise DataError(
            f"{path}: error: this is not a workbook that can be read ({error}); "
            "save it as .xlsx or as CSV"
        ) from None
    return {title: _as_text(rows) for title, rows in sheets.items()}


def _sheets(path: Path, *, computed: bool) -> dict[str, list[Any]]:
    import openpyxl

    sheets: dict[str, list[Any]] = {}
    size = 0
    with path.open("rb") as handle, warnings.catch_warnings(action="ignore"):
        for sheet in openpyxl.load_workbook(handle, read_only=True, data_only=computed).worksheets:
            if sheet.sheet_state != "visible":
                continue
            sheet.reset_dimensions()
            sheets[sheet.title] = []
            for row in sheet.iter_rows(values_only=True):
                sheets[sheet.title].append(row)
                size += len(row) + 1
                if size > MOST_SHEET_CELLS:
                    raise DataError(f"{path}: error: too many cells; save the sheet as CSV")
    return sheets


def _is_formula(cell: Any) -> bool:
    return isinstance(cell, str) and cell.startswith("=")


def _computed(path: Path, written: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """The formulas' saved results. If there are none, the formulas stay, to be refused as text."""
    sheets = _sheets(path, computed=True)
    for title, rows in written.items():
        for row, results in zip(rows, sheets[title], strict=True):
            if any(_is_formula(a) and b is not None for a, b in zip(row, results, strict=True)):
                return sheets
    return written


def _as_text(rows: list[Any]) -> str:
    width = max(map(len, rows), default=0)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for row in rows:
        writer.writerow([*map(_cell_text, row), *[""] * (width - len(row))] if row else [])
    return text.getvalue()


def _cell_text(cell: Any) -> str:
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(round(cell.total_seconds()), 60)
        return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return "" if cell is None else " ".join(str(cell).splitlines())
