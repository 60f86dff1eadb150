"""Columns that were worked out from others (`FROM`), on rows for which they do not hold."""

import logging
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from pkdsl.data.reading.sources import read_table
from pkdsl.data.records.dataset import STANDARD, wanted_by
from pkdsl.data.records.usage import usage_of
from pkdsl.errors import UsageError
from pkdsl.model.functions import symbol
from pkdsl.model.ir import Column, Model

log = logging.getLogger("pkdsl")

OF_REGIMEN = {*STANDARD, "DOSE"} - {"ID"}
"""The columns that a regimen writes."""


def absent_columns(model: Model, data: Any) -> list[Column]:
    kept = [column for column in model.columns if column.sources]
    if not kept or data is None:
        return kept
    table = read_table(data, wanted_by(model))
    return [column for column in kept if not table.find(column.header)]


def outdated_columns(model: Model, changed: Collection[str]) -> list[Column]:
    """Those that come from one of the `changed` columns."""
    keys = {name.upper() for name in changed}
    return [column for column in model.columns if keys & set(map(str.upper, column.sources))]


def without_table_of(model: Model, columns: Collection[Column]) -> Model:
    """Without the variables of `$TABLE` that read these columns."""
    unknown = {symbol(column.name) for column in columns}
    lost = [name for name, value in model.table if model.reads([value]) & unknown]
    if not lost:
        return model
    names = ", ".join(sorted(column.name for column in columns))
    log.warning(f"$TABLE's {', '.join(lost)} is left out, since {names} is not known on these rows")
    return replace(model, table=tuple(entry for entry in model.table if entry[0] not in lost))


def refuse_outdated(model: Model, columns: Collection[Column]) -> None:
    for column in (column for column in columns if column.name in usage_of(model).by_code):
        raise UsageError(
            f"the model reads {column.name}, which was worked out from the study's"
            f" {', '.join(column.sources)} and would not follow this simulation's\n"
            f"help: give --set {column.name}=VALUE, or a design with that column"
        )
