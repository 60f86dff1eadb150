"""Clock times and dates to hours. A column is a sequence of texts, with None for a missing cell."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import date
from functools import partial
from typing import Any

import numpy as np

from pkdsl.data.reading.cells import read_number
from pkdsl.data.records.dosing import RecordError

DATE_ORDERS = {"DATE": "mdy", "DAT1": "dmy", "DAT2": "ymd", "DAT3": "ydm"}
"""NONMEM's names for a date column, with the order of month, day and year that each states."""
DAY = 86400

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_CLOCK = re.compile(
    r"(?:(?P<date>.{6,40}?)[T :]\s*)??(?P<h>\d{1,6}):(?P<m>[0-5]?\d)(?::(?P<s>[0-5]?\d(?:\.\d+)?))?"
    r"\s*(?:(?P<half>[AP])M)?\s*(?:Z|UTC|(?P<zone>[-+]\d\d):?(?P<minutes>\d\d)?)?",
    re.IGNORECASE,
)
_DATE = re.compile(r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}")


def is_clock(text: str | None) -> bool:
    """Whether a cell of `TIME` is a clock time, a date, or both."""
    return bool(text and (_CLOCK.fullmatch(text) or _DATE.fullmatch(text)))


def clock_hours(cells: Sequence[str | None], name: str) -> np.ndarray:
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


def split_times(times: Sequence[str | None]) -> tuple[list[str | None], list[float]]:
    """Each cell's own date, if it has one, and its seconds since midnight."""
    parts = _each(_split, times, "TIME", "a time such as 14:30")
    return [day for day, _ in parts], [seconds for _, seconds in parts]


def unclear_clock_cells(cells: Sequence[str | None]) -> Iterator[tuple[str, str]]:
    """The cells that are written unlike the clock times around them, each with its two readings."""
    matches = {cell: _CLOCK.fullmatch(cell) for cell in dict.fromkeys(cells) if cell}
    clocks = list(filter(None, matches.values()))
    has_halves, has_offsets = (any(match[part] for match in clocks) for part in ("half", "zone"))
    for cell, match in matches.items() if clocks else ():
        number = read_number(cell)
        if match:
            if has_halves and not match["half"] and 1 <= int(match["h"]) <= 12:
                yield cell, "which may be AM or PM; write which, as the other rows do"
            if has_offsets and not match["zone"] and not cell.upper().endswith(("Z", "UTC")):
                yield cell, "which lacks the offset from UTC that other rows have; add it"
        elif _DATE.fullmatch(cell):
            yield cell, "a date without the time of day that other rows have; add it"
        elif number is not None and 0 < round(number % 1, 9) < 0.6:
            yield cell, "whose decimals may be minutes or parts of an hour; write it as hh:mm"
        elif number is not None and re.fullmatch(r"\d{1,2}[0-5]\d", cell) and 0 < number <= 2400:
            yield cell, f"which may be hours or {cell[:-2]}:{cell[-2:]}; write it as hh:mm"


def elapsed_hours(
    times: Sequence[str | None],
    starts: np.ndarray,
    dates: Sequence[str | None] | None = None,
    order: str | None = None,
) -> np.ndarray:
    """Hours since each subject's first row; subject i has the rows `starts[i]:starts[i + 1]`.

    A time is hh:mm, hh:mm:ss or a number of hours, and may have its date before it. `order` is one
    of `DATE_ORDERS`' values, and serves where it reads every date; otherwise the dates must allow
    only one answer. Raises `RecordError`.
    """
    own_dates, seconds = split_times(times)
    if any(own_dates):
        dates = own_dates
    first = np.repeat(starts[:-1], np.diff(starts))

    def since_first(values: Any) -> np.ndarray:
        return np.asarray(values) - np.asarray(values)[first]

    if dates is None:
        return since_first(seconds) / 3600
    readings = date_readings(dates, order)
    days = [since_first(readings[o]) for o in ([order] if order in readings else readings)]
    for other in days[1:]:
        if len(rows := np.flatnonzero(other != days[0])):
            cause = (
                f"the date {dates[rows[0]]!r} can be read with the day or the month first; write "
                "dates as 2024-01-31, or in a column called DAT1 (day first) or DATE (month first)"
            )
            raise RecordError([(rows, cause)])
    return (days[0] * DAY + since_first(seconds)) / 3600


def date_readings(dates: Sequence[str | None], order: str | None) -> dict[str, list[int]]:
    """The day numbers, for each usual order (and the stated one) that reads every date."""
    readings, failures = {}, []
    year_first = (dates[0] or "")[:4].isdigit()
    for tried in dict.fromkeys(filter(None, [order, "ymd" if year_first else None, "dmy", "mdy"])):
        try:
            what = "a date like the others, such as 2024-01-31"
            readings[tried] = _each(partial(_day, order=tried), dates, "the date", what)
        except RecordError as failure:
            failures.append(failure)
    if not readings:
        raise max(failures, key=lambda failure: failure.row)
    return readings


def _each(read: Callable[[Any], Any], cells: Sequence[str | None], name: str, what: str) -> list:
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
    if match["half"]:
        if not 1 <= hour <= 12:
            raise ValueError
        hour = hour % 12 + 12 * (match["half"] in "pP")
    seconds = hour * 3600 + int(match["m"]) * 60 + float(match["s"] or 0)
    if match["zone"]:
        if not match["date"]:
            raise ValueError
        seconds -= (
            int(match["zone"]) * 3600 + int(match["zone"][0] + (match["minutes"] or "0")) * 60
        )
    return match["date"], seconds


def _day(text: str | None, order: str) -> int:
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
        order = order.replace("y", "")
    parts = {"y": "2001"} | dict(zip(order, fields, strict=True))
    named = not parts["m"].isdigit()
    if len(parts["d"]) > 2 or len(parts["y"]) not in (1, 2, 4):
        raise ValueError
    year = int(parts["y"])
    if year < 100:
        year += 2000 if year <= 50 else 1900
    month = _MONTHS.index(parts["m"][:3]) + 1 if named else int(parts["m"])
    return date(year, month, int(parts["d"])).toordinal()
