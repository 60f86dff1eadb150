"""The subjects of `--covariates`: what a file says of each, without its own doses and samples."""

import logging
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pkdsl.data.reading.sources import read_table
from pkdsl.data.reading.table import bare_key
from pkdsl.data.records.clock import DATE_ORDERS
from pkdsl.data.records.dataset import STANDARD, Dataset, wanted_by
from pkdsl.data.records.usage import usage_of
from pkdsl.data.runs import subject_starts
from pkdsl.errors import DataError
from pkdsl.model.functions import symbol
from pkdsl.model.ir import Model
from pkdsl.simulation.regimens.design import kept_rows

log = logging.getLogger("pkdsl")

_OF_ROWS = {*STANDARD, *DATE_ORDERS}


def read_covariates(source: Any, model: Model, replaced: Collection[str]) -> dict[str, np.ndarray]:
    """Each subject's first value of each column, by the model's names, with `ID`.

    The columns that are `replaced`, in upper case, have their values from elsewhere.
    """
    dataset = Dataset(read_table(source, wanted_by(model)), model)
    if "TIME" not in dataset:  # a list of subjects has no doses or samples for $IGNORE to test
        present = set(map(symbol, dataset.headers))
        model = replace(model, ignore=tuple(c for c in model.ignore if c.free_symbols <= present))
    dataset = kept_rows(dataset, model)
    ids = np.arange(1, len(dataset) + 1) if dataset.ids is None else dataset.ids
    dataset.refuse(pd.isna(ids), f"{dataset.label('ID')} is missing; give one")
    dataset.stop_if_wrong()
    firsts, taken = subject_starts(ids)[:-1], {*_OF_ROWS, *replaced}
    if model.sample_column and model.sample_column not in usage_of(model).by_code:
        taken.add(model.sample_column.upper())  # the study's samples are not the regimen's
    subjects = np.searchsorted(firsts, np.arange(len(dataset)), side="right")

    names = {header: name for name, header in dataset.headers.items()}
    claimed, people = taken | {name.upper() for name in dataset.headers}, {"ID": ids[firsts]}
    for header, column in dataset.table.columns.items():
        name = names.get(header, header)
        if name.upper() in taken or (header not in names and bare_key(header) in claimed):
            continue
        # A missing cell of a column that is compared with "" or "." is a value like any other.
        keeps_gaps = name in dataset.declared and {"", "."} & set(dataset.declared[name].levels)
        rows = firsts if keeps_gaps else _first_values(column, firsts)
        people[name] = column[rows]
        if name in usage_of(model).by_code and not keeps_gaps:
            for line in dataset.table.lines[rows][pd.isna(column[rows])][:1]:
                cause = f"{name} is missing; fill the cell"
                raise DataError(f"{dataset.table.source}:{line}: error: {cause}")
            changed = ~pd.isna(column) & (column != column[rows][subjects - 1])
            _check_use(dataset, model, name, changed, column[rows], firsts)
    return people


def _first_values(column: np.ndarray, firsts: np.ndarray) -> np.ndarray:
    """Each subject's first row that has a value, or else its first row."""
    rows = np.minimum.reduceat(
        np.where(pd.isna(column), len(column), np.arange(len(column))), firsts
    )
    return np.where(rows < len(column), rows, firsts)


def _check_use(
    dataset: Dataset,
    model: Model,
    name: str,
    changed: np.ndarray,
    values: np.ndarray,
    firsts: np.ndarray,
) -> None:
    """A column that describes the study's rows or its dosing says nothing of a new regimen."""
    usage, source = usage_of(model), dataset.table.source
    remedy = f"give --set {name}=VALUE, or a design"
    if changed.any() and name not in model.occasion_columns:
        if name not in usage.by_equations | usage.by_doses and name in usage.by_observation:
            dataset.refuse(
                changed, f"$ERROR reads {name}, which changes within a subject; {remedy}"
            )
            dataset.stop_if_wrong()
        log.warning(f"{source}: {name} changes over time, and each subject keeps its first value")
    for dosing in ("AMT", "II", "RATE", "DUR"):
        given = np.nan_to_num(dataset.loose_numbers(dosing))
        first = given[_first_values(np.where(given > 0, given, np.nan), firsts)]
        if first.all() and np.array_equal(first, values):
            log.warning(
                f"{source}: {name} equals the study's {dosing}, and does not follow the regimen;"
                f" if it should, {remedy}"
            )
