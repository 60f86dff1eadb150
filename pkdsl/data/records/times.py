"""When a study's times are clock times, and which dates go with them.

A fit folder's `data.csv` has plain hours in `TIME`, and lacks the date column that went into them.
So that it always opens, no other column may cause plain numbers to be refused or converted.
"""

from contextlib import suppress

import numpy as np

from pkdsl.data.reading.cells import number_cell
from pkdsl.data.records.clock import (
    DATE_ORDERS,
    DAY,
    Cells,
    clock_hours,
    elapsed_hours,
    is_clock,
    since_first,
    split_times,
    unclear_clock_cells,
)
from pkdsl.data.records.dataset import Dataset
from pkdsl.data.records.dates import certain_order, day_columns, possible_readings, ways_to_state
from pkdsl.data.records.dosing import RecordError
from pkdsl.errors import DataError

UNITS_IN_DAYS = (1 / 24, 1, 7, 365.25 / 12, 365.25)
"""What plain numbers up to 24 may count: hours, days, weeks, months or years."""


def convert_times(
    dataset: Dataset, starts: np.ndarray, read_by_model: frozenset[str]
) -> str | None:
    """Turn clock times into hours, in place. Returns a date column's header if it is now unused."""
    for name in "II", "DUR":
        if _has_clock_times(dataset, name):
            dataset[name] = clock_hours(_clock_cells(dataset, name), dataset.label(name))
    if "TIME" not in dataset:
        return None
    date = _date_column(dataset)
    header = dataset.headers.get(date or "")
    is_kept = date in read_by_model or list(dataset.headers.values()).count(header or "") > 1
    if _has_clock_times(dataset, "TIME"):
        times = _clock_cells(dataset, "TIME")
    elif date is not None and not is_kept and _are_times_of_day(dataset, date, starts):
        times = [number_cell(hours) or None for hours in dataset["TIME"].tolist()]
    else:
        _note_unused_days(dataset, starts)
        return None
    dataset["TIME"] = _hours(dataset, times, starts, date)
    dataset.note_file("TIME was turned into hours since each subject's first row")
    return None if is_kept else header


def _date_column(dataset: Dataset) -> str | None:
    named = [name for name in dataset.headers if name.upper() in DATE_ORDERS]
    if len(named) > 1:
        cause = f"both {named[0]} and {named[1]} hold dates; rename one"
        raise DataError(f"{dataset.table.source}: error: {cause}")
    return named[0] if named and dataset[named[0]].astype(bool).any() else None


def _has_clock_times(dataset: Dataset, name: str) -> bool:
    if name not in dataset or dataset[name].dtype != object:
        return False
    return any(map(is_clock, set(dataset[name].tolist())))


def _clock_cells(dataset: Dataset, name: str) -> Cells:
    for cell, cause in unclear_clock_cells(dataset[name].tolist()):
        dataset.refuse(dataset[name] == cell, f"{dataset.label(name)} is {cell!r}, {cause}")
        dataset.stop_if_wrong()
    return dataset[name].tolist()


def _hours(dataset: Dataset, times: Cells, starts: np.ndarray, date: str | None) -> np.ndarray:
    own_dates, seconds = split_times(times)
    if any(own_dates):
        return elapsed_hours(times, starts, None, certain_order(dataset, own_dates, starts, None))
    if date is None:
        if seconds.max() <= DAY:
            _refuse_unused_days(dataset, starts)
        return elapsed_hours(times, starts)
    dates = dataset[date].tolist()
    dataset.refuse(
        _new_days(dates, _period_starts(dataset, starts)) & (seconds > DAY),
        f"{dataset.label(date)} changes and TIME is beyond 24:00, so the days may be counted "
        "twice; write the time of day, or remove the dates",
    )
    dataset.stop_if_wrong()
    return elapsed_hours(times, starts, dates, certain_order(dataset, dates, starts, date))


def _period_starts(dataset: Dataset, starts: np.ndarray) -> np.ndarray:
    """A reset sets the clock anew, so the days that have passed before it do not matter."""
    return np.union1d(starts, np.flatnonzero(dataset.loose_numbers("EVID") >= 3))


def _new_days(dates: Cells, starts: np.ndarray) -> np.ndarray:
    """The rows whose date differs from the last that their subject or period gave."""
    column = np.array(dates, object)
    rows = np.flatnonzero(column.astype(bool))
    periods = np.searchsorted(starts, rows, side="right")
    changed = np.zeros(len(column), bool)
    changed[rows[1:]] = (column[rows[1:]] != column[rows[:-1]]) & (np.diff(periods) == 0)
    return changed


def _refuse_unused_days(dataset: Dataset, starts: np.ndarray) -> None:
    for header, dates in day_columns(dataset):
        days = [split_times([date])[0][0] if is_clock(date) else date for date in dates]
        dataset.refuse(
            _new_days(days, _period_starts(dataset, starts)),
            f"the column {header!r} changes, but the clock times in TIME would all be taken on one "
            f"day. If it holds the rows' days or dates, say so in the model: "
            f"{ways_to_state(header)}. If not, write TIME as hours",
        )
    dataset.stop_if_wrong()


def _note_unused_days(dataset: Dataset, starts: np.ndarray) -> None:
    """Plain numbers look like times of day if no unit of time makes them agree with the dates."""
    time = dataset["TIME"]
    if time.dtype == object or not ((time >= 0) & (time <= 24)).all():
        return
    starts = _period_starts(dataset, starts)
    elapsed = since_first(time, starts)
    for header, dates in day_columns(dataset):
        with suppress(RecordError):
            readings = [
                since_first(days, starts)
                for days in possible_readings(dates, starts, None).values()
            ]
            if all(days.any() for days in readings) and not any(
                (np.abs(elapsed * unit - days) < max(1, unit / 2)).all()
                for days in readings
                for unit in UNITS_IN_DAYS
            ):
                dataset.note(
                    _new_days(dates, starts),
                    f"the column {header!r} changes, and TIME does not keep step with it. TIME is "
                    "taken as the time since the start; write times of day as 8:30",
                )


def _are_times_of_day(dataset: Dataset, date: str, starts: np.ndarray) -> bool:
    """Whether plain numbers in `TIME` count from each date's midnight, not the study's start."""
    time, dates = dataset["TIME"], dataset[date]
    if time.dtype == object:
        return False
    new_day = np.concatenate(([False], dates[1:] != dates[:-1]))
    new_day[starts[:-1]] = False
    if not new_day.any():
        return False
    if (time > 24).any() or (time < 0).any():
        dataset.note_file(f"{date} was not used, since TIME goes beyond one day")
        return False
    if not (new_day[1:] & (time[1:] <= time[:-1])).any():
        dataset.refuse(
            new_day,
            f"{date} changes, and TIME could be the time of day or the time since the start; "
            f"write times of day as 8:30, or else rename the column {date}",
        )
    hundredths = np.round(time % 1 * 100, 6)
    if np.isin(hundredths, np.arange(60)).all():
        dataset.refuse(
            hundredths % 25 != 0,
            "the decimals of TIME may be minutes or parts of an hour; write times of day as 8:30",
        )
    dataset.stop_if_wrong()
    return True
