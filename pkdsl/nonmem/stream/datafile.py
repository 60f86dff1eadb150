"""`$INPUT` and `$DATA`: the cells of the rows that NONMEM keeps, as text."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from itertools import groupby
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from pkdsl.data.reading.sources import IN_MEMORY, MOST_BYTES
from pkdsl.errors import DataError
from pkdsl.language.syntax.tree import RELATIONS
from pkdsl.nonmem.stream.operators import OPERATORS
from pkdsl.nonmem.stream.options import Item, Option, note_unused, read_options, whole_number
from pkdsl.nonmem.stream.records import Stream

MOST_ITEMS = 1000
RESERVED_LABELS = {"ID", "L1", "L2", "DV", "MDV", "TIME", "DATE", "DAT1", "DAT2", "DAT3", "EVID"}
RESERVED_LABELS |= {"AMT", "RATE", "SS", "II", "ADDL", "CMT", "PCMT", "CALL", "CONT"}
_DROP = {"DROP", "SKIP"}
_DELIMITER = re.compile(r" *[,\t] *| +")
_NUMBER = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+))(?:[ED]([+-]?\d+)|([+-]\d+))?", re.I | re.ASCII)
_CONDITION = re.compile(
    r"""([A-Z]\w*)\s*(?:\.(EQN?|NEN?|[GL][TE])\.|([=/<>]=|[=<>])|\s)\s*"""
    r"""("[^"]*"|'[^']*'|[^\s,]+)[\s,]*""",
    re.IGNORECASE,
)


class Label(NamedTuple):
    """An item of `$INPUT`."""

    key: str
    """In upper case; the reserved one of a pair of synonyms."""
    spellings: tuple[str, ...]
    dropped: bool
    line: int


@dataclass
class Cells:
    source: str
    labels: list[Label]
    rows: list[list[str]] = field(default_factory=list)
    """Each as long as `labels`."""
    lines: list[int] = field(default_factory=list)
    options: dict[str, list[Item]] = field(default_factory=dict)
    """The values of `$DATA`'s options."""
    header: list[str] = field(default_factory=list)
    """The last line that was skipped before the first record, in upper case."""
    dropped: int = 0
    """How many records the options of `$DATA` left out."""

    def error(self, row: int, cause: str) -> DataError:
        return DataError(f"{self.source}:{self.lines[row]}: error: {cause}")

    def keep(self, rows: list[int]) -> None:
        self.dropped += len(self.rows) - len(rows)
        self.rows, self.lines = [self.rows[k] for k in rows], [self.lines[k] for k in rows]


def cell_number(text: str) -> float | None:
    """A cell as Fortran reads it: a null is 0, and `2-1` is 0.2. None if it is not a number."""
    if text in ("", ".", "+", "-"):
        return 0.0
    match = _NUMBER.fullmatch(text) if len(text) < 100 else None
    value = float(f"{match[1]}e{match[2] or match[3] or 0}") if match else None
    return None if value is None or abs(value) == float("inf") else value


def data_path(stream: Stream) -> Path | None:
    options = read_options(stream, "DATA")
    return stream.path.parent / options[0].key.unquoted.replace("\\", "/") if options else None


def read_cells(stream: Stream, data: Any) -> Cells:
    labels = input_labels(stream)
    options = read_options(stream, "DATA")
    if not options and data is None:
        raise stream.error(0, "there is no $DATA", "add it, or name the data file")
    chosen = _sorted_options(stream, options[1:])
    if options and options[0].value:
        raise stream.refusal(options[0].key.line, "a FORTRAN format in $DATA")
    marks = [item.unquoted for item in chosen.get("IGNORE", []) if item.inside is None] or ["#"]
    source, lines = _lines(stream, data, options[0].key.line if options else 0)
    cells = Cells(source, labels, options=chosen)
    for number, line in lines:
        start = line.lstrip()[:1]
        if not start:
            stream.note(0, f"the blank lines of {source} are skipped")
        elif line[0] in marks or ("@" in marks and (start.isalpha() or start in "@#")):
            cells.header = cells.header if cells.rows else _split(line.upper().lstrip("#@"))
        else:
            row = _split(line)
            if len(row) == 1 and ";" in line:
                cause = "semicolons separate the cells; for a control stream, save them with commas"
                raise DataError(f"{source}:{number}: error: {cause}")
            cells.rows.append(row[: len(labels)] + [""] * (len(labels) - len(row)))
            cells.lines.append(number)
    for item in chosen.get("RECORDS", []):
        cells.keep(list(range(min(_record_count(stream, cells, item), len(cells.rows)))))
    _filter(stream, cells)
    if not cells.rows:
        raise DataError(f"{source}: error: no record is left; check IGNORE and ACCEPT in $DATA")
    _note_likely_mistakes(stream, cells, cells.header)
    return cells


def _record_count(stream: Stream, cells: Cells, item: Item) -> int:
    """`RECORDS=n`, or `RECORDS=label` for as long as that item has its first value."""
    name = "ID" if item.upper in ("IR", "INDREC", "INDIVIDUALRECORD") else item.upper
    for place, label in enumerate(cells.labels):
        if name in (label.key, *map(str.upper, label.spellings)):
            texts = (row[place] for row in cells.rows)
            runs = groupby(texts, lambda text: text if (n := cell_number(text)) is None else n)
            return next((len(list(run)) for _, run in runs), 0)
    return whole_number(stream, item, 10**9)


def _split(line: str) -> list[str]:
    if " " in line or "\t" in line:
        return _DELIMITER.split(re.sub(" +", " ", line).strip(" "))
    return line.split(",")


def _note_likely_mistakes(stream: Stream, cells: Cells, header: list[str]) -> None:
    """What NONMEM would take without a word, and so do we, although it is rarely meant."""
    empty = next((k for k, row in enumerate(cells.rows) if set(row) <= {"", ".", "-"}), None)
    if empty is not None:
        place = f"{cells.source}:{cells.lines[empty]}"
        stream.note(0, f"{place} has only empty cells; as in NONMEM, it is a record of zeros")
    for index, label in enumerate(cells.labels):
        written = {spelling.upper() for spelling in label.spellings}
        if label.dropped:
            continue
        if not any(row[index] for row in cells.rows) and label.key != "C":
            stream.note(label.line, f"{label.key} has no value in {cells.source}, so it is 0")
        if written & set(header) and not written & set(header[index : index + 1]):
            cause = f"{label.key} is read from column {index + 1}, as in NONMEM"
            stream.note(label.line, f"{cause}, although the header has that name elsewhere")


def input_labels(stream: Stream) -> list[Label]:
    labels: list[Label] = []
    for option in read_options(stream, "INPUT"):
        sides, line = [option.key, *filter(None, [option.value])], option.key.line
        written = tuple(side.text for side in sides if side.upper not in _DROP)
        dropped = len(written) < len(sides)
        if not dropped and not all(re.fullmatch(r"[A-Za-z]\w*", s, re.ASCII) for s in written):
            raise stream.error(line, f"{str(option)[:40]!r} is not a label for a data item")
        keys = [s.upper() for s in written if s.upper() in RESERVED_LABELS or len(written) == 1]
        if not keys and not dropped:
            raise stream.error(line, f"in {option}, one side must be a reserved label or DROP")
        key = "ID" if keys == ["L1"] else next(iter(keys), "")
        if not dropped and any(other.key == key and not other.dropped for other in labels):
            raise stream.error(line, f"two data items are called {key}")
        labels.append(Label(key, written, dropped, line))
        if len(labels) > MOST_ITEMS:
            raise stream.error(line, f"$INPUT may have at most {MOST_ITEMS:,} items")
    if not labels:
        raise stream.error(0, "there is no $INPUT", "list the data's columns in it")
    return labels


def _sorted_options(stream: Stream, options: list[Option]) -> dict[str, list[Item]]:
    names = {name: name for name in ("IGNORE", "ACCEPT", "NULL", "TRANSLATE", "MISDAT", "RECORDS")}
    names |= dict.fromkeys(["RECS", "NRECORDS", "NRECS"], "RECORDS")
    harmless = ("WIDE", "NOWIDE", "REWIND", "NOREWIND", "LRECL", "BLANKOK", "NOOPEN", "NOFDATACSV")
    chosen: dict[str, list[Item]] = {}
    unused = []
    for option in options:
        name = next((full for short, full in names.items() if option.key.means(short)), None)
        value = option.value
        if name == "IGNORE" and value and value.inside is None and len(value.unquoted) != 1:
            raise stream.error(value.line, "IGNORE takes one character, or conditions in brackets")
        if name and value:
            chosen.setdefault(name, []).append(value)
        elif any(map(option.key.means, harmless)):
            unused.append(option)
        else:
            stream.refuse(option.key.line, f"the option {str(option)[:40]} of $DATA")
    note_unused(stream, "DATA", unused)
    return chosen


def _lines(stream: Stream, data: Any, line: int) -> tuple[str, list[tuple[int, str]]]:
    if hasattr(data, "to_csv"):
        text = data.to_csv(index=False, header=False, na_rep=".", float_format="%.17g")
        return IN_MEMORY, list(enumerate(text.splitlines(), start=1))
    data = data_path(stream) if data is None else data
    if not isinstance(data, str | PathLike):
        raise DataError(f"data must be a path or a DataFrame, not {type(data).__name__}")
    path = Path(data)
    try:
        if not path.is_file() or path.stat().st_size > MOST_BYTES:
            raise OSError("it is not a file of at most 1 GB" if path.exists() else "no such file")
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        number = error.object.count(b"\n", 0, error.start) + 1
        cause = "the encoding is not UTF-8; save the file as 'CSV UTF-8'"
        raise DataError(f"{path}:{number}: error: {cause}") from None
    except (OSError, ValueError) as error:
        place = stream.place(line)
        raise DataError(f"{place}: error: cannot read the data {path}: {error}") from None
    return str(path), list(enumerate(text.rstrip("\x1a \t\n").split("\n"), start=1))


def _filter(stream: Stream, cells: Cells) -> None:
    ignore = [item for item in cells.options.get("IGNORE", []) if item.inside is not None]
    accept = cells.options.get("ACCEPT", [])
    if ignore and accept:
        raise stream.error(accept[0].line, "IGNORE=(...) and ACCEPT=(...) cannot be used together")
    undecided = list(range(len(cells.rows)))
    for item in ignore + accept:
        for match in _conditions(stream, item):
            holds = _test(stream, cells, item.line, match)
            undecided = [row for row in undecided if not holds(row)]
    before = len(cells.rows)
    cells.keep(sorted(set(range(before)) - set(undecided)) if accept else undecided)
    if ignore or accept:
        message = f"the filters of $DATA drop {before - len(cells.rows)} of {before} records"
        stream.note((ignore + accept)[0].line, message)


def _conditions(stream: Stream, item: Item) -> list[re.Match[str]]:
    text, found, position = item.text.strip(), [], 0
    while match := _CONDITION.match(text, position):
        found.append(match)
        position = match.end()
    joined = re.search(r"\.(AND|OR)\.", text, re.IGNORECASE)
    if position < len(text) or joined or not 0 < len(found) <= MOST_ITEMS:
        cause = "expected conditions such as (ID.EQ.3, WT.GT.100), of which any one may hold"
        raise stream.error(item.line, cause)
    return found


def _test(stream: Stream, cells: Cells, line: int, match: re.Match[str]) -> Callable[[int], bool]:
    name, word, value = (
        match[1].upper(),
        (match[2] or match[3] or "=").upper(),
        match[4].strip("'\""),
    )
    places = [k for k, item in enumerate(cells.labels) if name in map(str.upper, item.spellings)]
    if not places:
        raise stream.error(line, f"{match[1]} is not in $INPUT")
    column = min(places, key=lambda k: cells.labels[k].dropped)
    relation = RELATIONS.get(word.rstrip("N"), word)
    compare, limit = OPERATORS[relation], cell_number(value)
    as_text = relation in ("==", "!=") and not word.endswith("N")
    if limit is None and not as_text:
        raise stream.error(
            line, f"{value[:40]!r} is not a number", "compare text with .EQ. or .NE."
        )

    @cache
    def outcome(text: str) -> bool | None:
        number = cell_number(text)
        if not as_text:
            return None if number is None else bool(compare(number, limit))
        if text != value and number is not None and number == limit:
            cause = f"{name} is compared as text, as in NONMEM, so {text!r} is not {value!r}"
            stream.note(line, f"{cause}; .EQN. and .NEN. compare numbers")
        return bool(compare(text or ".", value))

    def holds(row: int) -> bool:
        if (result := outcome(text := cells.rows[row][column])) is None:
            raise cells.error(row, f"{name} is {text[:40]!r}, but $DATA compares it as a number")
        return result

    return holds
