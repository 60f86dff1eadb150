"""A study with extra rows between its records, to follow what happens there."""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from pkdsl.data.between import added_rows, dose_times, values_between
from pkdsl.data.records.dosing import RECORD
from pkdsl.data.study import Study, as_frame
from pkdsl.model.ir import Model


def refined(model: Model, study: Study, between: int) -> tuple[Study, NDArray[np.bool_]]:
    """The study with rows that change nothing in it, and which of its rows are the original ones.

    There is a new row at each additional dose, and `between` more in every stretch up to the next
    dose or record: closer together at its start, where amounts change fastest, and the last just
    before its end. A new row has the covariates that hold at its time. In all else (`lines`,
    `columns`, a `DVID`) it repeats the record that follows it.
    """
    records, count = study.records, len(study.records)
    opens = records["evid"] >= 3
    opens[study.starts[:-1]] = True
    dose_rows, due = _additional_doses(records, np.flatnonzero(opens))
    rows = np.concatenate([dose_rows, np.arange(count)])
    times = np.concatenate([due, records["time"]])
    order = np.lexsort((times, rows))
    rows, times, is_original = rows[order], times[order], order >= len(dose_rows)

    lengths = np.diff(times, prepend=times[:1])
    sizes = 1 + between * ((lengths > 0) & ~opens[rows])
    knots = np.repeat(np.arange(len(rows)), sizes)
    back = np.cumsum(sizes)[knots] - 1 - np.arange(len(knots))
    fractions = np.append(1.0, (1 - 1e-6) * np.linspace(1, 0, between, endpoint=False) ** 1.5)
    times = times[knots] - (1 - fractions[back]) * lengths[knots]
    rows, is_original = rows[knots], is_original[knots] & (back == 0)
    return interleaved(model, study, rows, times, is_original), is_original


def interleaved(
    model: Model,
    study: Study,
    rows: NDArray[np.int64],
    times: NDArray[np.float64],
    is_original: NDArray[np.bool_],
) -> Study:
    """The study with new rows at `times`. For these, `rows` holds the record that follows."""
    added = added_rows(times, RECORD)
    added[is_original] = study.records
    values, occasions = covariates_between(
        model, study, np.where(is_original, rows, rows - 1), rows
    )
    for k, column in enumerate(model.columns):
        if column.name == "TIME" and column.carry is None:
            values[:, k] = times
    columns = {header: column[rows] for header, column in study.columns.items()}
    if "TIME" in study.headers:
        columns[study.headers["TIME"]] = times
    return replace(
        study,
        starts=np.searchsorted(rows, study.starts),
        lines=study.lines[rows],
        records=added,
        values=values,
        occasions=occasions,
        dv=np.where(is_original, study.dv[rows], np.nan),
        observed=study.observed[rows] & is_original,
        censored=study.censored[rows] * is_original,
        limit=study.limit[rows],
        columns=columns,
        table=partial(as_frame, columns),
    )


def covariates_between(
    model: Model, study: Study, earlier: NDArray[np.int64], later: NDArray[np.int64]
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """`Study.values` and `Study.occasions` for new rows, each between two of the study's."""
    carries = {column.name: column.carry for column in model.columns}
    of_occasions = [carries[name] for name in model.occasion_columns]
    return (
        values_between(study.values, list(carries.values()), earlier, later),
        values_between(study.occasions, of_occasions, earlier, later),
    )


def _additional_doses(
    records: NDArray[np.void], openings: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Their times, each with the first record from then on. A reset ends a series."""
    rows, times = [np.zeros(0, np.int64)], [np.zeros(0)]
    ends = np.append(openings, len(records))
    for row in np.flatnonzero(records["addl"]):
        later = records["time"][row : ends[np.searchsorted(ends, row, "right")]]
        due = dose_times(records[row], later[-1])[1:]
        rows.append(row + np.searchsorted(later, due))
        times.append(due)
    return np.concatenate(rows), np.concatenate(times)
