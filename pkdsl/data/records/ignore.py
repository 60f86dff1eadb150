"""`$IGNORE`, and rows that NONMEM's `C` column comments out."""

import numpy as np

from pkdsl.data.reading import cells
from pkdsl.data.records.dataset import Dataset, wanted_by
from pkdsl.data.records.dosing import (
    DOSE_COLUMNS,
    EVENT_COLUMNS,
    RecordError,
    compartment_numbers,
    with_defaults,
)
from pkdsl.errors import DataError
from pkdsl.model.evaluate import evaluate
from pkdsl.model.functions import symbol
from pkdsl.model.ir import Model

DEFAULTED = ("EVID", "MDV", "CENS", *DOSE_COLUMNS)
"""The columns that have a value where a cell is empty, or the column absent."""


def drop_commented(dataset: Dataset, model: Model) -> None:
    header, column = next(iter(dataset.table.columns.items()))
    if header.upper() == "C" and column.dtype == object and header not in dataset.headers.values():
        marked = np.array([bool(cell) and cell[0] in "Cc" for cell in column.tolist()])
        dataset.note(marked, "rows that start with C, in a first column called C, are comments")
        _drop(dataset, marked, model)


def drop_ignored(dataset: Dataset, model: Model) -> int:
    """Drop the rows where a condition holds, and count them.

    A condition on a column that the data lack is skipped, as only a design may lack one.
    """
    if not model.ignore:
        return 0
    given = {name: dataset.loose_numbers(name) for name in EVENT_COLUMNS}
    defaults = with_defaults(given, len(dataset))
    defaults["CENS"] = np.nan_to_num(dataset.loose_numbers("CENS"))
    dropped = np.zeros(len(dataset), bool)
    undecided: dict[str, np.ndarray] = {}
    for condition in model.ignore:
        names = [name for name in dataset.declared if symbol(name) in condition.free_symbols]
        if all(name in dataset or name in DEFAULTED for name in names):
            values = {name: _as_compared(dataset, name, model, defaults) for name in names}
            holds = evaluate(condition, {symbol(name): values[name] for name in names})
            dropped |= holds == 1
            if "DV" in names:
                doses = (holds == 1) & (defaults["AMT"] > 0)
                dataset.note(
                    doses, "a condition on DV drops this dose; add AND EVID == 0 to keep it"
                )
            for name in names:
                unknown = np.isnan(holds) & np.isnan(values[name])
                undecided[name] = undecided.get(name, False) | unknown
    for name, rows in undecided.items():
        _explain_undecided(dataset, name, rows & ~dropped)
    dataset.stop_if_wrong()
    _drop(dataset, dropped, model)
    return int(dropped.sum())


def _as_compared(
    dataset: Dataset, name: str, model: Model, defaults: dict[str, np.ndarray]
) -> np.ndarray:
    if dataset.declared[name].levels and name in dataset:
        return np.nan_to_num(dataset.levels(name), nan=-1.0)
    if name == "CMT":
        try:
            return np.nan_to_num(compartment_numbers(dataset[name], model.compartments))
        except RecordError as error:
            raise dataset.table.error(error.problems, dataset.ids) from None
    return defaults[name] if name in DEFAULTED else dataset.loose_numbers(name)


def _explain_undecided(dataset: Dataset, name: str, rows: np.ndarray) -> None:
    if name == "DV":
        dataset.note(rows, "DV has no value for $IGNORE to test, so the row is kept")
    elif rows.any():
        cell = dataset[name][rows.argmax()]
        found = f"{cell[:40]!r}, not a number" if isinstance(cell, str) else "missing"
        dataset.refuse(
            rows,
            f"{dataset.label(name)} is {found}, so $IGNORE cannot decide; fill the cell, or "
            f'compare it as text ({name} == "1"), which an empty cell never equals',
        )


def _drop(dataset: Dataset, dropped: np.ndarray, model: Model) -> None:
    """A column whose only text was on the dropped rows becomes one of numbers."""
    if dropped.all():
        raise DataError(f"{dataset.table.source}: error: every row is ignored; check $IGNORE")
    if dropped.any():
        table, wanted = dataset.table.take(~dropped), wanted_by(model)
        for header, column in table.columns.items():
            table.columns[header] = (
                column if wanted.is_text(header) else cells.as_numbers_if_plain(column)
            )
        dataset.table = table
