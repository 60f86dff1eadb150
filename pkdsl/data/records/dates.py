"""The dates of a table: which columns hold them, and whether they can be read in one way only."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date

import numpy as np

from pkdsl.data.reading.cells import read_number
from pkdsl.data.reading.sources import cell_text
from pkdsl.data.reading.table import bare_key
from pkdsl.data.records.clock import (
    ASSUMED_YEAR,
    DATE_ORDERS,
    FIRST_FIELD,
    MONTHS,
    Cells,
    Readings,
    agreed_order,
    day_numbers,
    since_first,
)
from pkdsl.data.records.dataset import STANDARD, Dataset
from pkdsl.data.records.dosing import RecordError

_DAY_HEADER = re.compile(
    r"(?<!PER)(?<!PER )(?<!/)(DAY|WEEK|MONTH)|DATE|DATUM|JOUR|FECHA|GIORNO|\b(TAG|D[IÍ]A|DAG)\b"
    r"|^(..?|VISIT|REL|NOM) ?DY$|(DT|DTC|DAT)$"
)
"""Headers of days, with CDISC's such as `PCDY`, `ADT` and `PCDTC`, but not `DOSE PER DAY`."""
_MONTH = f"({'|'.join(MONTHS)})[a-z]*"
_DAY_CELL = re.compile(
    rf"\d{{1,4}}([-/. ])\d{{1,2}}\1\d{{1,4}}|\d+[-/. ]*{_MONTH}|{_MONTH}[-/. ]*\d|day ?-?\d"
    r"|(mon|tues?|wed(nes)?|thu(rs)?|fri|sat(ur)?|sun)(day)?\b|(19|20)\d\d[01]\d[0-3]\d$",
    re.IGNORECASE,
)
_FIRST_OF_MARCH = date(ASSUMED_YEAR, 3, 1).toordinal()


def day_columns(dataset: Dataset) -> Iterator[tuple[str, Cells]]:
    """The columns that hold a day or a date, to judge by their header or by their first cell."""
    standard = {dataset.headers.get(name) for name in STANDARD}
    for header, column in dataset.table.columns.items():
        is_text = column.dtype == object
        given = column[column.astype(bool) if is_text else ~np.isnan(column)]
        if header in standard or not given.size:
            continue
        is_named = _DAY_HEADER.search(bare_key(header).replace("_", " "))
        if is_named or _DAY_CELL.match(cell_text(given[0]) or ""):
            yield header, [cell_text(cell) for cell in column.tolist()]


def possible_readings(dates: Cells, starts: np.ndarray, stated: str | None) -> Readings:
    """As `day_numbers`. With no order stated, a date such as 24-03-13 may have the year first."""
    if stated is None and not re.match(r"\d\d[-/.]\d\d?[-/.]\d\d?\b", dates[0] or ""):
        return day_numbers(dates, None)
    found = day_numbers(dates, stated or "ymd")
    if stated is None and "ymd" in found:
        with suppress(RecordError):
            found |= day_numbers(dates, None)
    if len(found) > 1 and "ymd" in found:
        goes_back = np.diff(found["ymd"], prepend=0) < 0
        if np.delete(goes_back, starts[:-1]).any():
            del found["ymd"]
    return dict(sorted(found.items()))


def certain_order(dataset: Dataset, dates: Cells, starts: np.ndarray, name: str | None) -> str:
    """The order in which to read the date column `name`, or the dates within `TIME` for None."""
    stated = _stated_order(dataset, name)
    readings = possible_readings(dates, starts, stated)
    remedy = (
        f", or state the order in the model: {ways_to_state(dataset.headers[name])}" if name else ""
    )
    order = agreed_order(dates, starts, readings, remedy)
    _refuse_unclear_spans(dates, readings[order], starts)
    if stated == order == "mdy":
        rivals = possible_readings(dates, starts, None).values()
        if any(since_first(rival - readings[order], starts).any() for rival in rivals):
            dataset.note_file("the model's DATE has the month first; for the day first, write DAT1")
    return order


def ways_to_state(header: str) -> str:
    return ", ".join(
        f'`$INPUT {name} = "{header}"` ({FIRST_FIELD[order]} first)'
        for name, order in DATE_ORDERS.items()
        if order in FIRST_FIELD
    )


def _stated_order(dataset: Dataset, name: str | None) -> str | None:
    """A header DATE need not mean NONMEM's month-first order, unless `$INPUT` lists it."""
    if name is None or (name == "DATE" and name not in dataset.declared):
        return None
    return DATE_ORDERS[name.upper()]


def _refuse_unclear_spans(dates: Cells, days: np.ndarray, starts: np.ndarray) -> None:
    """Dates that are each clear may still leave open how many days lie between them."""
    first_days, sample = days - since_first(days, starts), dates[0] or ""
    if read_number(sample) is None:
        has_year = len(re.findall(r"\d+|[a-zA-Z]+", sample)) > 2
        wrong = (not has_year) & (first_days < _FIRST_OF_MARCH) & (days >= _FIRST_OF_MARCH)
        cause = "has no year, so February may have had 28 days or 29"
    elif re.fullmatch(r"\d{6}", sample):
        wrong, cause = days != first_days, "may be a day's number, or a year, month and day"
    else:
        wrong = (first_days < 0) & (days > 0) & days.all()
        cause = "follows a negative day, and the study may have had no day 0"
    if wrong.any():
        cause = f"the date {dates[wrong.argmax()]!r} {cause}; write dates as 2024-01-31"
        raise RecordError([(np.flatnonzero(wrong), f"{cause}, or count the days from 0")])
