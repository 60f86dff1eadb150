"""Clock times and dates to hours. A column is a sequence of texts, with None for a missing cell.

`datetime` reads ISO dates and offsets, and checks the calendar. Its `strptime` cannot read the
rest: NONMEM allows 25:00 and takes the years 51 to 99 as 19xx, and `%b` follows the locale.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import date, time, timedelta
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from pkdsl.data.reading.cells import read_number
from pkdsl.data.records.dosing import RecordError

DATE_ORDERS = {"DATE": "mdy", "DAT1": "dmy", "DAT2": "ymd", "DAT3": "ydm"}
"""NONMEM's names for a date column, with the order of month, day and year that each states."""
DAY = 86400
ASSUMED_YEAR = 2001
"""For a date without a year. It is not a leap year."""
FIRST_FIELD = {"mdy": "month", "dmy": "day", "ymd": "year"}
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")

Cells = Sequence[str | None]
Readings = dict[str, np.ndarray]
"""By the order of year, month and day that was assumed, the number of each date's day."""

_CLOCK = re.compile(
    r"(?:(?P<date>.{6,40}?)[T :]\s*)??(?P<h>\d{1,6}):(?P<m>[0-5]?\d)(?::(?P<s>[0-5]?\d(?:\.\d+)?))?"
    r"\s*(?:(?P<am_pm>[AP])M)?\s*(?:Z|UTC|(?P<offset>[-+]\d\d(?::?\d\d)?):?)?",
    re.IGNORECASE,
)
_DATE = re.compile(r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}")


def is_clock(text: str | None) -> bool:
    """Whether a cell of `TIME` is a clock time, a date, or both."""
    return bool(text and (_CLOCK.fullmatch(text) or _DATE.fullmatch(text)))


def clock_hours(cells: Cells, name: str) -> np.ndarray:
    """Lengths of time such as `II`, written as hh:mm, hh:mm:ss or a number, in hours."""

    def hours(text: str | None) -> float:
        number = read_number(text)
        if number is not None:
            return number
        day, seconds = _split(text)
        if day:
            raise ValueError
        return seconds / 3600

    return np.array(_each(hours, cells, name, "a number of hours or hh:mm"))


def split_times(times: Cells) -> tuple[Cells, np.ndarray]:
    """Each cell's own date, if it has one, and its seconds since midnight."""
    parts = _each(_split, times, "TIME", "a time such as 14:30")
    return [day for day, _ in parts], np.array([seconds for _, seconds in parts])


def unclear_clock_cells(cells: Cells) -> Iterator[tuple[str, str]]:
    """The cells that are written unlike the clock times around them, each with its two readings."""
    matches = {cell: _CLOCK.fullmatch(cell) for cell in dict.fromkeys(cells) if cell}
    clocks = list(filter(None, matches.values()))
    has_am_pm, has_offsets = (any(match[part] for match in clocks) for part in ("am_pm", "offset"))
    for cell, match in matches.items() if clocks else ():
        number = read_number(cell)
        if match:
            if has_am_pm and not match["am_pm"] and 1 <= int(match["h"]) <= 12:
                yield cell, "which may be AM or PM; write which, as the other rows do"
            if has_offsets and not match["offset"] and not cell.upper().endswith(("Z", "UTC")):
                yield cell, "which lacks the offset from UTC that other rows have; add it"
        elif _DATE.fullmatch(cell):
            yield cell, "a date without the time of day that other rows have; add it"
        elif number is not None and 0 < round(number % 1, 9) < 0.6:
            yield cell, "whose decimals may be minutes or parts of an hour; write it as hh:mm"
        elif number is not None and re.fullmatch(r"\d{1,2}[0-5]\d", cell) and 0 < number <= 2400:
            yield cell, f"which may be hours or {cell[:-2]}:{cell[-2:]}; write it as hh:mm"


def elapsed_hours(
    times: Cells, starts: np.ndarray, dates: Cells | None = None, order: str | None = None
) -> np.ndarray:
    """Hours since each subject's first row; subject i has the rows `starts[i]:starts[i + 1]`.

    A time is hh:mm, hh:mm:ss or a number of hours, and may have its date before it. `order` is one
    of `DATE_ORDERS`' values, and serves where it reads every date; otherwise the dates must allow
    only one answer. Raises `RecordError`.
    """
    own_dates, seconds = split_times(times)
    dates = own_dates if any(own_dates) else dates
    if dates is None:
        return since_first(seconds, starts) / 3600
    readings = day_numbers(dates, order)
    if order not in readings:
        remedy = ", or in a column called DAT1 (day first) or DATE (month first)"
        order = agreed_order(dates, starts, readings, remedy)
    return (since_first(readings[order], starts) * DAY + since_first(seconds, starts)) / 3600


def since_first(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Each value less that of its subject's first row."""
    return values - np.repeat(values[starts[:-1]], np.diff(starts))


def day_numbers(dates: Cells, order: str | None) -> Readings:
    """By `order` if it reads every date, and otherwise by each usual order that does."""
    readings, failures = {}, []
    year_first = (dates[0] or "")[:4].isdigit()
    for tried in dict.fromkeys(filter(None, [order, "ymd" if year_first else None, "dmy", "mdy"])):
        try:
            what = "a date like the others, such as 2024-01-31"
            readings[tried] = np.array(_each(partial(_day, order=tried), dates, "the date", what))
        except RecordError as failure:
            failures.append(failure)
        if order in readings:
            break
    if not readings:
        raise max(failures, key=lambda failure: failure.row)
    return readings


def agreed_order(dates: Cells, starts: np.ndarray, readings: Readings, remedy: str) -> str:
    """The first order, if all give the same days since each subject's first row."""
    order, *others = readings
    for other in others:
        if len(rows := np.flatnonzero(since_first(readings[other] - readings[order], starts))):
            cause = (
                f"the date {dates[rows[0]]!r} can be read with the {FIRST_FIELD[order]} or the "
                f"{FIRST_FIELD[other]} first; write dates as 2024-01-31{remedy}"
            )
            raise RecordError([(rows, cause)])
    return order


def _each(read: Callable[[Any], Any], cells: Cells, name: str, what: str) -> list:
    """`read` of each cell, computed once for each distinct one."""
    values = {}
    for cell in dict.fromkeys(cells):
        try:
            values[cell] = read(cell)
        except (ValueError, OverflowError):
            cause = f"{name} is {'missing' if cell is None else repr(cell[:40])}; it must be {what}"
            raise RecordError([(np.flatnonzero([c == cell for c in cells]), cause)]) from None
    return list(map(values.__getitem__, cells))


def _split(text: str | None) -> tuple[str | None, float]:
    """A cell's date, if it has one, and its seconds since midnight."""
    if text is None:
        raise ValueError
    if _DATE.fullmatch(text):
        return text, 0.0
    match = _CLOCK.fullmatch(text)
    if match is None:
        hours = read_number(text)
        if hours is None or not abs(hours) < 1e15:
            raise ValueError
        return None, hours * 3600
    hour = int(match["h"])
    if match["am_pm"]:
        if not 1 <= hour <= 12:
            raise ValueError
        hour = hour % 12 + 12 * (match["am_pm"] in "pP")
    seconds = hour * 3600 + int(match["m"]) * 60 + float(match["s"] or 0)
    if match["offset"]:
        if not match["date"]:
            raise ValueError
        offset = time.fromisoformat(f"00:00{match['offset']}").utcoffset() or timedelta()
        seconds -= offset.total_seconds()
    return match["date"], seconds


def _day(text: str | None, order: str) -> int:
    """The day's number: from the calendar, or as it stands if the study numbers its days."""
    if text is None:
        raise ValueError
    if match := _CLOCK.fullmatch(text):
        text = match["date"] or ""
    if order != "ydm":
        with suppress(ValueError):
            return date.fromisoformat(text).toordinal()
    number = read_number(text)
    if number is not None:
        if not (number.is_integer() and abs(number) < 1e6):
            raise ValueError
        return int(number)
    fields = re.findall(r"\d+|[a-z]+", text.lower())
    if len(fields) == 2:
        fields.insert(order.index("y"), str(ASSUMED_YEAR))
    year, month, day = itemgetter(*"ymd")(dict(zip(order, fields, strict=True)))
    if len(day) > 2 or len(year) not in (1, 2, 4):
        raise ValueError
    century = 0 if int(year) >= 100 else 2000 if int(year) <= 50 else 1900
    month_number = int(month) if month.isdigit() else MONTHS.index(month[:3]) + 1
    return date(century + int(year), month_number, int(day)).toordinal()
