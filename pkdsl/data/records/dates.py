"""The dates of a table: which columns hold them, and whether they can be read in one way only."""

import re
from collections.abc import Iterator

import numpy as np

from pkdsl.data.reading.cells import read_number
from pkdsl.data.reading.sources import cell_text
from pkdsl.data.reading.table import bare_key
from pkdsl.data.records.clock import DATE_ORDERS, date_readings
from pkdsl.data.records.dosing import RecordError
from pkdsl.data.records.sheet import STANDARD, Sheet

_DAY_HEADER = re.compile(
    r"(?<!PER)(?<!PER )(?<!/)(DAY|WEEK|MONTH)|DATE|DATUM|JOUR|FECHA|GIORNO|\b(TAG|D[IÍ]A|DAG)\b"
    r"|^(..?|VISIT|REL|NOM) ?DY$|(DT|DTC|DAT)$"
)
"""Also CDISC's endings, as in `PCDY`, `ADT` and `PCDTC`. A dose `PER DAY` is no day."""
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DAY_CELL = re.compile(
    rf"\d{{1,4}}([-/. ])\d{{1,2}}\1\d{{1,4}}|\d+[-/. ]*{_MONTH}|{_MONTH}[-/. ]*\d|day ?-?\d"
    r"|(mon|tues?|wed(nes)?|thu(rs)?|fri|sat(ur)?|sun)(day)?\b|(19|20)\d\d[01]\d[0-3]\d$",
    re.IGNORECASE,
)
_FIRST = {"mdy": "month", "dmy": "day", "ymd": "year"}
_COLUMN_NAMES = {"mdy": "DATE", "dmy": "DAT1", "ymd": "DAT2"}
_FIRST_OF_MARCH = date_readings(["03/01"], "mdy")["mdy"][0]
"""The day number, in the year that a date without one is given."""

Cells = list[str | None]


def day_columns(sheet: Sheet) -> Iterator[tuple[str, Cells]]:
    """The columns that hold a day or a date, to judge by their header or by their first cell."""
    standard = {sheet.headers.get(name) for name in STANDARD}
    for header, column in sheet.table.columns.items():
        is_text = column.dtype == object
        given = column[column.astype(bool) if is_text else ~np.isnan(column)]
        if header in standard or not given.size:
            continue
        is_named = _DAY_HEADER.search(bare_key(header).replace("_", " "))
        if is_named or _DAY_CELL.match(cell_text(given[0]) or ""):
            yield header, [cell_text(cell) for cell in column.tolist()]


def possible_days(dates: Cells, starts: np.ndarray, order: str | None) -> dict[str, np.ndarray]:
    """By each order that reads all the dates, the days since the subject's first row.

    A stated `order` is the only one if it reads them. Raises `RecordError` if none does.
    """
    first = np.repeat(starts[:-1], np.diff(starts))

    def since_first(stated: str | None) -> dict[str, np.ndarray]:
        readings = date_readings(dates, stated).items()
        return {name: np.array(days) - np.array(days)[first] for name, days in readings}

    if order is None and not re.search(r"^\d\d[-/.]\d\d?[-/.]\d\d?\b", dates[0] or ""):
        return since_first(None)
    found = since_first(order or "ymd")
    if order in found:
        return {order: found[order]}
    found = dict(sorted(found.items()))
    # A year of two digits may come first too, unless the rows would then be out of order.
    if len(found) > 1 and "ymd" in found:
        backwards = np.diff(found["ymd"], prepend=0) < 0
        if backwards[first != np.arange(len(first))].any():
            del found["ymd"]
    return found


def certain_order(sheet: Sheet, dates: Cells, starts: np.ndarray, name: str | None) -> str:
    """The order in which to read the date column `name`, or the dates within `TIME` for None."""
    stated = _stated_order(sheet, name)
    (order, days), *others = possible_days(dates, starts, stated).items()
    for other, other_days in others:
        if len(rows := np.flatnonzero(other_days != days)):
            readings = f"with the {_FIRST[order]} or the {_FIRST[other]} first"
            cause = f"the date {dates[rows[0]]!r} can be read {readings}; write dates as 2024-01-31"
            if name is not None:
                cause += f", or state the order in the model: {ways_to_state(sheet.headers[name])}"
            raise RecordError([(rows, cause)])
    _refuse_unclear_spans(dates, starts, order)
    if stated == order == "mdy":
        rivals = possible_days(dates, starts, None).values()
        if any((rival != days).any() for rival in rivals):
            sheet.note_file("the model's DATE has the month first; for the day first, write DAT1")
    return order


def ways_to_state(header: str) -> str:
    return ", ".join(
        f'`$INPUT {name} = "{header}"` ({_FIRST[order]} first)'
        for order, name in _COLUMN_NAMES.items()
    )


def _stated_order(sheet: Sheet, name: str | None) -> str | None:
    """A column is easily called DATE without NONMEM in mind, so only a model's DATE states one."""
    if name is None or (name == "DATE" and name not in sheet.declared):
        return None
    return DATE_ORDERS[name.upper()]


def _refuse_unclear_spans(dates: Cells, starts: np.ndarray, order: str) -> None:
    """Dates that are each clear may still leave open how many days lie between them."""
    days = np.array(date_readings(dates, order)[order])
    first = np.repeat(starts[:-1], np.diff(starts))
    sample = dates[0] or ""
    if read_number(sample) is None:
        has_year = len(re.findall(r"\d+|[a-zA-Z]+", sample)) > 2
        wrong = (not has_year) & (days[first] < _FIRST_OF_MARCH) & (days >= _FIRST_OF_MARCH)
        cause = "has no year, so February may have had 28 days or 29"
    elif re.fullmatch(r"\d{6}", sample):
        wrong, cause = days != days[first], "may be a day's number, or a year, month and day"
    else:
        wrong = (days[first] < 0) & (days > 0) & days.all()
        cause = "follows a negative day, and the study may have had no day 0"
    if wrong.any():
        cause = f"the date {dates[wrong.argmax()]!r} {cause}; write dates as 2024-01-31"
        raise RecordError([(np.flatnonzero(wrong), f"{cause}, or count the days from 0")])
