"""Delimited text to a table: the header, the delimiter, and the rows that hold no data.

The `csv` module splits the cells. The delimiter is the one under which a line names the most known
columns: `csv.Sniffer` counts characters instead, which titles and decimal commas mislead.
"""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np

from pkdsl.data.reading import cells
from pkdsl.data.reading.separators import has_separators, with_decimal_points
from pkdsl.data.reading.table import Table, Wanted, check_distinct
from pkdsl.errors import DataError

DELIMITERS = ",;\t| "
HEADER_WITHIN = 100
"""The header is looked for in this many lines."""
MOST_CELLS = 100_000_000
CHUNK = 500
"""Rows converted at a time, so that a large file's cells are never all in memory as strings."""

_COMMENT = re.compile(rf"\s*({cells.COMMENT})")
_VALUE = re.compile(r"\s*[-+<>]?[.,]?\d[-\d.,:eE+ ]*$|.*\d:\d\d")
"""A cell that looks like a number, a date or a clock time, and so not like a name or a unit."""


@dataclass(frozen=True, slots=True)
class Header:
    line: int
    delimiter: str
    cells: list[str]

    @property
    def names(self) -> list[str]:
        first, *rest = self.cells
        return [cells.clean(cell) or cell.strip() for cell in (first.lstrip("#@ "), *rest)]


def read_delimited(text: str, source: str, wanted: Wanted) -> Table:
    header = find_header(text, wanted)
    if header is None:
        raise DataError(
            f"{source}: error: no header row was found; the columns need names such as ID, TIME, "
            "DV and AMT, or those that $INPUT gives them"
        )
    names = header.names
    check_distinct(list(filter(None, names)), f"{source}:{header.line}")
    if len(names) * text.count("\n") > MOST_CELLS:
        raise DataError(f"{source}: error: more than {MOST_CELLS:,} cells; drop unused columns")
    body = _Body(text, source, header)
    texts = {k for k, name in enumerate(names) if wanted.is_text(name)}
    columns, lines = body.columns(texts)
    numeric = [k for k in range(len(names)) if k not in texts]
    if any(columns[k].dtype == object and has_separators(columns[k]) for k in numeric):
        columns, lines = body.columns(set(range(len(names))))
        plain = with_decimal_points([columns[k] for k in numeric], header.delimiter)
        for k, column in zip(numeric, plain, strict=True):
            columns[k] = cells.as_numbers_if_plain(column)
    named = {name: column for name, column in zip(names, columns, strict=True) if name}
    return Table(source, named, lines, tuple(body.notes.values()))


def find_header(text: str, wanted: Wanted) -> Header | None:
    """The line, above the first row of numbers, that names the most known columns."""
    best, best_score = None, (0, False)
    for number, line in enumerate(islice(_lines(text), HEADER_WITHIN), 1):
        found = [d for d in DELIMITERS[:-1] if d in line]
        for delimiter in found if found not in ([], ["\t"]) else [*found, " "]:
            try:
                row = next(_reader([line], delimiter, strict=False))
            except csv.Error:
                continue
            if not row:
                continue
            if best and 2 * sum(bool(_VALUE.match(cell)) for cell in row) >= len(row):
                return best
            header = Header(number, delimiter, row)
            score = (sum(map(wanted.knows, set(header.names))), not _COMMENT.match(line))
            if score[0] and score > best_score:
                best, best_score = header, score
    return best


def _lines(text: str) -> Iterator[str]:
    """One at a time, from bytes: `io.StringIO` would hold four bytes for each character."""
    return io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", newline="\n")


def _reader(lines: Iterable[str], delimiter: str, *, strict: bool) -> Any:
    if delimiter == " ":
        lines = (line.replace("\t", " ") for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


@dataclass
class _Body:
    """The rows below the header."""

    text: str
    source: str
    header: Header
    notes: dict[str, str] = field(default_factory=dict)

    def columns(self, texts: set[int]) -> tuple[list[np.ndarray], np.ndarray]:
        """The columns and each row's line. Those in `texts` are not tried as numbers."""
        width, texts = len(self.header.cells), set(texts)
        parts: list[list[np.ndarray]] = [[] for _ in range(width)]
        all_lines: list[np.ndarray] = []
        for flat, lines in self._chunks():
            if not all_lines and len(lines) > 1 and _holds_units(flat[:width], flat[width:]):
                self._note(
                    "units", lines.pop(0), "this row has no numbers, and was skipped as units"
                )
                del flat[:width]
            for k, part in enumerate(parts):
                column = None if k in texts else cells.number_column(flat[k::width])
                if column is None:
                    texts.add(k)
                    column = cells.text_column(flat[k::width])
                part.append(column)
            all_lines.append(np.array(lines))
        if not all_lines:
            raise DataError(f"{self.source}: error: there are no rows below the header")
        if any(part[0].dtype != part[-1].dtype for part in parts):
            # Text came late in a column. Read again, so that 007 above it stays as written.
            return self.columns(texts)
        return [np.concatenate(part) for part in parts], np.concatenate(all_lines)

    def _chunks(self) -> Iterator[tuple[list[str], list[int]]]:
        """The cells of `CHUNK` rows at a time, in one flat list, and each row's line number."""
        names, delimiter = self.header.cells, self.header.delimiter
        reader = _reader(islice(_lines(self.text), self.header.line, None), delimiter, strict=True)
        line = first_line = self.header.line + 1
        width, is_spaced = len(names) if all(names[1:]) else -1, delimiter == " "
        flat: list[str] = []
        lines: list[int] = []
        previous_id = None
        try:
            for row in reader:
                # A full row that begins with a number, or with the ID above, is certainly data.
                is_full = len(row) == width and (not is_spaced or row[-1] != "")
                if is_full and (row[0].isdigit() or row[0] == previous_id):
                    flat += row
                    lines.append(line)
                elif self._holds_data(row, line):
                    flat += row if is_full else self._to_header_width(row, line)
                    lines.append(line)
                    previous_id = row[0] if row[0].strip() and row[0] != names[0] else None
                line = first_line + reader.line_num
                if len(lines) == CHUNK:
                    yield flat, lines
                    flat, lines = [], []
        except csv.Error as error:
            raise self._error(line, f"the row cannot be read ({error}); check its quotes") from None
        if flat:
            yield flat, lines

    def _holds_data(self, row: list[str], line: int) -> bool:
        if not "".join(row).strip() or row == self.header.cells:
            return False
        is_comment = bool(_COMMENT.match(row[0]))
        if is_comment and len(row) == len(self.header.cells) and any(map(_VALUE.match, row)):
            self._note("comment", line, "rows such as this start like comments, and were skipped")
        return not is_comment

    def _to_header_width(self, row: list[str], line: int) -> list[str]:
        names = self.header.cells
        for k, cell in enumerate(row[1:], 1):
            if (k >= len(names) or not names[k]) and cell.strip():
                raise self._error(
                    line,
                    f"cell {k + 1}, {cell[:40]!r}, has no name in the header; name the column, "
                    "or put quotes around a value that holds the delimiter",
                )
        if any(names[len(row) - (row[-1] == "" and self.header.delimiter == " ") :]):
            if self.header.delimiter == " ":
                raise self._error(line, "the row is too short; write . for a missing value")
            self._note("short", line, "rows such as this end early; their last cells are missing")
        return (row + [""] * len(names))[: len(names)]

    def _note(self, kind: str, line: int, text: str) -> None:
        self.notes.setdefault(kind, f"{self.source}:{line}: {text}")

    def _error(self, line: int, cause: str) -> DataError:
        return DataError(f"{self.source}:{line}: error: {cause}")


def _holds_units(row: list[str], below: list[str]) -> bool:
    """Whether a row has no number, and has text where the next row has one."""
    if any(map(_VALUE.match, row)):
        return False
    return any(cells.clean(a) and _VALUE.match(b) for a, b in zip(row, below, strict=False))
