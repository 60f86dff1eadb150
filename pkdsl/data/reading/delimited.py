"""Delimited text to a table: the header, the delimiter, and the rows that hold no data."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

import numpy as np

from pkdsl.data.reading import cells
from pkdsl.data.reading.table import Table, Wanted, check_distinct
from pkdsl.errors import DataError

DELIMITERS = ",;\t| "
HEADER_WITHIN = 100
"""The header is looked for in this many lines."""
MOST_CELLS = 100_000_000
CHUNK = 500
"""Rows converted at a time: few enough to be freed before the garbage collector looks at them."""

_COMMENT = re.compile(rf"\s*({cells.COMMENT})")
_SUSPECT = re.compile(rf"\n[^\S\n]*({cells.COMMENT}|\n)")
_VALUE = re.compile(r"\s*[-+<>]?[.,]?\d[-\d.,:eE+ ]*$|.*\d:\d\d")


@dataclass(frozen=True, slots=True)
class Header:
    line: int
    delimiter: str
    cells: list[str]

    @property
    def names(self) -> list[str]:
        first, *rest = self.cells
        return [_name(cell) for cell in (first.lstrip("#@ "), *rest)]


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
    body = _Body(_spaced(text, header.delimiter), source, header)
    texts = {k for k, name in enumerate(names) if wanted.is_text(name)}
    columns, lines = body.columns(texts)
    free = [k for k in range(len(names)) if k not in texts]
    if any(columns[k].dtype == object and cells.has_grouped_digits(columns[k]) for k in free):
        columns, lines = body.columns(set(range(len(names))))
        plain = cells.with_decimal_points([columns[k] for k in free], header.delimiter)
        for k, column in zip(free, plain, strict=True):
            columns[k] = cells.settled(column)
    named = {name: column for name, column in zip(names, columns, strict=True) if name}
    return Table(source, named, lines, tuple(body.notes.values()))


def find_header(text: str, wanted: Wanted) -> Header | None:
    """The line, above the first row of numbers, that names the most known columns."""
    best, best_score = None, (0, False)
    for number, line in enumerate(islice(_lines(text), HEADER_WITHIN), 1):
        found = [d for d in DELIMITERS[:-1] if d in line]
        for delimiter in found if found not in ([], ["\t"]) else [*found, " "]:
            try:
                row = next(_reader([_spaced(line, delimiter)], delimiter, strict=False))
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


def _spaced(text: str, delimiter: str) -> str:
    """Where spaces delimit, a tab is one more space."""
    return text.replace("\t", " ") if delimiter == " " else text


def _name(cell: str) -> str:
    return cells.clean(cell) or cell.strip()


def _lines(text: str) -> Iterator[str]:
    """The lines with their ends, without ever holding a second copy of the text."""

    def blocks() -> Iterator[io.StringIO]:
        start = 0
        while start < len(text):
            end = text.find("\n", start + 2**16) + 1 or len(text)
            yield io.StringIO(text[start:end])
            start = end

    return chain.from_iterable(blocks())


def _reader(lines: Iterator[str] | list[str], delimiter: str, strict: bool) -> Any:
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
        width = len(self.header.cells)
        texts, reread = set(texts), False
        parts: list[list[np.ndarray]] = [[] for _ in range(width)]
        lines = []
        for rows, numbers in self._chunks():
            flat = list(chain.from_iterable(rows))
            for k, part in enumerate(parts):
                column = None if k in texts else cells.number_column(flat[k::width])
                if column is None:
                    reread |= k not in texts and bool(part)
                    texts.add(k)
                    column = cells.text_column(flat[k::width])
                part.append(column)
            lines.append(numbers)
        if not lines:
            raise DataError(f"{self.source}: error: there are no rows below the header")
        if reread:
            return self.columns(texts)
        return [np.concatenate(part) for part in parts], np.concatenate(lines)

    def _chunks(self) -> Iterator[tuple[list[list[str]], np.ndarray]]:
        above = self.header.line
        reader = _reader(islice(_lines(self.text), above, None), self.header.delimiter, True)
        at_top = True
        while True:
            before = reader.line_num
            rows: list[list[str]] = []
            try:
                rows.extend(islice(reader, CHUNK))
            except csv.Error as error:
                line = above + before + 1 + sum(map(_height, rows))
                raise self._error(
                    line, f"the row cannot be read ({error}); check its quotes"
                ) from None
            if not rows:
                return
            lines = np.arange(len(rows)) + (above + before + 1)
            if reader.line_num - before != len(rows):
                lines[1:] = lines[0] + np.cumsum([_height(row) for row in rows[:-1]])
            if not self._is_regular(rows):
                kept = [k for k, row in enumerate(rows) if self._holds_data(row, lines[k])]
                rows, lines = [self._squared(rows[k], lines[k]) for k in kept], lines[kept]
            if at_top and len(rows) > 1 and _holds_units(rows[0], rows[1]):
                self._note("units", lines[0], "this row has no numbers, and was skipped as units")
                rows, lines = rows[1:], lines[1:]
            if rows:
                at_top = False
                yield rows, lines

    def _is_regular(self, rows: list[list[str]]) -> bool:
        if set(map(len, rows)) != {len(self.header.cells)} or not all(self.header.cells[1:]):
            return False
        first = "\n{}\n".format("\n".join([row[0] for row in rows]))
        return not _SUSPECT.search(first) and f"\n{self.header.cells[0]}\n" not in first

    def _holds_data(self, row: list[str], line: int) -> bool:
        if not "".join(row).strip() or row == self.header.cells:
            return False
        is_comment = bool(_COMMENT.match(row[0]))
        if is_comment and len(row) == len(self.header.cells) and any(map(_VALUE.match, row)):
            self._note("comment", line, "rows such as this start like comments, and were skipped")
        return not is_comment

    def _squared(self, row: list[str], line: int) -> list[str]:
        """The row with as many cells as the header."""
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


def _height(row: list[str]) -> int:
    return 1 + "".join(row).count("\n")


def _holds_units(row: list[str], below: list[str]) -> bool:
    """Whether a row has no number, and has text where the next row has one."""
    if any(map(_VALUE.match, row)):
        return False
    return any(cells.clean(a) and _VALUE.match(b) for a, b in zip(row, below, strict=True))
