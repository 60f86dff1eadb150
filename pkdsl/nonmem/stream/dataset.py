"""The data as NM-TRAN hands them to NONMEM: numbers, with clock times in hours."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pkdsl.data.records.clock import DATE_ORDERS, clock_hours, elapsed_hours
from pkdsl.data.records.dosing import RecordError, with_defaults
from pkdsl.data.runs import subject_starts
from pkdsl.errors import DataError
from pkdsl.nonmem.stream.datafile import RESERVED_LABELS, Cells, cell_number
from pkdsl.nonmem.stream.records import Stream

CLOCK_DIGITS = 2
"""NM-TRAN writes the hours that it works out from clock times with two decimals."""
_UNSUPPORTED = {
    "CALL": "extra calls of $PK and $ERROR",
    "CONT": "events that span several rows",
    "REPL_": "replicated subjects",
    **dict.fromkeys(["RAW_", "MRG_", "RPT_"], "a special kind of record"),
    **{f"XVID{k}": "several events on one row" for k in range(1, 6)},
}
_TRANSLATION = re.compile(
    r"(TIME|II)/(\d{1,9}(?:\.(\d{0,12}))?)(?:/(\d{1,2})(?:\.\d*)?)?", re.ASCII
)


class Origin(NamedTuple):
    """How the data differ from their file."""

    header: Sequence[str] = ()
    keys: Sequence[str] = ()
    """What `$INPUT` reads from each place; empty where it drops the column."""
    is_filtered: bool = False
    is_translated: bool = False


@dataclass
class Dataset:
    source: str
    lines: NDArray[np.int64]
    columns: dict[str, NDArray[np.float64]] = field(default_factory=dict)
    spellings: dict[str, str] = field(default_factory=dict)
    synonyms: dict[str, str] = field(default_factory=dict)
    faults: dict[str, DataError] = field(default_factory=dict)
    """For each column that holds text, the error to raise if the model reads it."""
    origin: Origin = field(default_factory=Origin)

    def column(self, key: str) -> NDArray[np.float64]:
        """Zeros, if the data lack it."""
        return self.columns.get(key, np.zeros(len(self.lines)))

    @cached_property
    def starts(self) -> NDArray[np.int64]:
        return subject_starts(self.column("ID"))

    @property
    def first(self) -> NDArray[np.bool_]:
        """Each subject's first row."""
        first = np.zeros(len(self.lines), bool)
        first[self.starts[:-1]] = True
        return first

    @property
    def advances(self) -> NDArray[np.bool_]:
        """The rows whose time is not that of the subject's row before."""
        return (np.diff(self.column("TIME"), prepend=np.nan) != 0) & ~self.first

    @property
    def shares_subjects(self) -> bool:
        """Whether any subject has more than one observation."""
        return bool(np.add.reduceat(self.column("MDV") == 0, self.starts[:-1], dtype=int).max() > 1)

    def changes(self, key: str) -> bool:
        return key in self.columns and bool(np.diff(self.columns[key])[~self.first[1:]].any())

    def taken(self, rows: NDArray[np.int64]) -> "Dataset":
        columns = {key: column[rows] for key, column in self.columns.items()}
        return replace(self, lines=self.lines[rows], columns=columns)

    def refuse(self, rows: NDArray[np.bool_], cause: str) -> None:
        if rows.any():
            raise DataError(f"{self.source}:{self.lines[rows.argmax()]}: error: {cause}")


def read_dataset(stream: Stream, cells: Cells, with_events: bool, one_subject: bool) -> Dataset:
    """`with_events`: PREDPP reads the data, so they need TIME, and get EVID and MDV."""
    data = Dataset(cells.source, np.array(cells.lines))
    keys = ["" if label.dropped else label.key for label in cells.labels]
    data.origin = Origin(cells.header, keys, cells.dropped > 0, "TRANSLATE" in cells.options)
    texts: dict[str, list[str]] = {}
    for label, column in zip(cells.labels, zip(*cells.rows, strict=True), strict=True):
        if label.key in DATE_ORDERS or not label.dropped:
            texts[label.key] = list(column)
        if label.dropped:
            continue
        if label.key in _UNSUPPORTED:
            stream.refuse(label.line, f"{label.key} ({_UNSUPPORTED[label.key]})")
        data.synonyms |= {spelling.upper(): label.key for spelling in label.spellings}
        data.spellings[label.key] = (
            label.key if label.key in RESERVED_LABELS else label.spellings[0]
        )
        _add_numbers(data, cells, label.key, texts[label.key])
    if one_subject and with_events:
        data.columns["ID"] = np.ones(len(data.lines))
    elif not with_events:
        data.columns.setdefault("ID", np.arange(1.0, len(data.lines) + 1))
    for key in ("ID", "DV", *["TIME"] * with_events):
        if key not in data.columns:
            raise stream.error(cells.labels[0].line, f"$INPUT has no {key}")
    _raise_faults(data, ["ID", "DV", "MDV"])
    _convert_times(stream, data, cells, texts, with_events)
    _raise_faults(data, sorted(RESERVED_LABELS - DATE_ORDERS.keys()) if with_events else ["TIME"])
    data.refuse(
        data.column("MDV") >= 100,
        "MDV of 100 or 101 hides the record from the estimation; drop it with IGNORE=(MDV.GE.100)",
    )
    if with_events:
        filled = with_defaults(data.columns, len(data.lines))
        data.columns |= {"EVID": filled["EVID"], "MDV": filled["MDV"]}
    return data


def _raise_faults(data: Dataset, keys: list[str]) -> None:
    for key in keys:
        if key in data.faults:
            raise data.faults[key]


def _null(cells: Cells) -> str:
    """What stands for a null cell: 0, unless `NULL` gives another character."""
    null = cells.options["NULL"][-1].unquoted if "NULL" in cells.options else ""
    return "0" if cell_number(null.strip()) == 0 else null


def _add_numbers(data: Dataset, cells: Cells, key: str, texts: list[str]) -> None:
    null = _null(cells)
    missing = {cell_number(item.text) for item in cells.options.get("MISDAT", [])} - {None}
    numbers = {text: cell_number(null if text in ("", ".") else text) for text in set(texts)}
    numbers = {text: 0.0 if number in missing else number for text, number in numbers.items()}
    data.columns[key] = np.array([numbers[text] for text in texts], float)
    if len(bad := np.flatnonzero(np.isnan(data.columns[key]))):
        advice = "IGNORE=@ in $DATA skips a header" if bad[0] == 0 else "write . for a null"
        cause = f"{key} is {texts[bad[0]][:40]!r}, which is not a number"
        data.faults[key] = cells.error(bad[0], f"{cause}; $INPUT goes by position, and {advice}")


def _with_negative_hours(clock: list[str]) -> list[str]:
    """With `-1.5` for `-1:30`."""
    is_negative = [text.startswith("-") and ":" in text for text in clock]
    pairs = list(zip(clock, is_negative, strict=True))
    hours = clock_hours([text[1:] if negative else "0" for text, negative in pairs], "TIME")
    return [str(-h) if negative else text for (text, negative), h in zip(pairs, hours, strict=True)]


def _convert_times(
    stream: Stream, data: Dataset, cells: Cells, texts: dict[str, list[str]], with_events: bool
) -> None:
    date = next((key for key in texts if key in DATE_ORDERS), None)
    digits = {}
    # NM-TRAN counts the hours from a subject's first record, and again from each reset.
    resets = np.isin(data.column("EVID"), (3, 4)) & with_events
    periods = np.union1d(data.starts, np.flatnonzero(resets))
    try:
        for key in sorted({"TIME", "II"} & texts.keys()):
            clock = [_null(cells) if text in ("", ".") else text for text in texts[key]]
            if key == "TIME" and (date or any(":" in text for text in clock)):
                clock = _with_negative_hours(clock)
                dates = (texts[date], DATE_ORDERS[date]) if date else (None, None)
                data.columns[key] = elapsed_hours(clock, periods, *dates)
            elif any(":" in text for text in clock):
                data.columns[key] = clock_hours(clock, key)
            else:
                continue
            data.faults.pop(key, None)
            digits[key] = CLOCK_DIGITS
            stream.note(0, f"{key} is turned from clock times into hours, rounded as NONMEM does")
    except RecordError as error:
        raise cells.error(error.row, error.cause) from None
    for word in (word for item in cells.options.get("TRANSLATE", []) for word in item.words):
        match = _TRANSLATION.fullmatch(word.upper)
        if not match or not float(match[2]) or match[1] not in data.columns:
            raise stream.error(word.line, "TRANSLATE takes TIME/factor/digits or II/factor/digits")
        data.columns[match[1]] = data.columns[match[1]] / float(match[2])
        digits[match[1]] = min(int(match[4] or len(match[3] or "")), 12) or CLOCK_DIGITS
    for key, count in digits.items():
        data.columns[key] = np.array([round(value, count) for value in data.columns[key].tolist()])
