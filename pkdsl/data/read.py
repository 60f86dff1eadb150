"""A user's data and a model, to a validated study."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pkdsl.data.mismatches import mismatches
from pkdsl.data.reading.sources import read_table
from pkdsl.data.records import remarks
from pkdsl.data.records.clock import DATE_ORDERS
from pkdsl.data.records.dosing import (
    AS_DECLARED,
    EVENT_COLUMNS,
    Dosing,
    RecordError,
    dosing_records,
    subject_starts,
)
from pkdsl.data.records.ignore import DEFAULTED, drop_commented, drop_ignored
from pkdsl.data.records.observations import read_observations
from pkdsl.data.records.sheet import Sheet, wanted_by
from pkdsl.data.records.times import convert_times
from pkdsl.data.records.usage import default_compartment, usage_of
from pkdsl.data.records.values import check_changes, check_missing, read_values
from pkdsl.data.study import Study, as_frame
from pkdsl.errors import DataError
from pkdsl.model.ir import Model

SUMMARIES = ("total", "totals", "grand total", "sum", "mean", "average", "median")
"""IDs that a spreadsheet's last row has when it is no subject."""


def read_study(data: Any, model: Model, *, design: bool = False) -> Study:
    """Read a path (text or Excel), a DataFrame or a dict of columns, or raise `DataError`.

    A `design` is for simulation: it needs no `ID`, no `DV` and no column that only `$IGNORE` reads,
    and its rows with EVID 0 and MDV 0 count as observed whether or not they have a value.
    """
    usage = usage_of(model)
    sheet = Sheet(read_table(data, wanted_by(model)), model)
    sheet.require(_required(model, design))
    drop_commented(sheet, model)
    remarks.note_unmatched_text(sheet, usage.by_ignore - usage.by_code - {"DV"}, design)
    ignored = drop_ignored(sheet, model)
    ids, starts = _subjects(sheet)
    try:
        date_header = convert_times(sheet, starts, usage.by_code | usage.by_ignore)
        dosing = _dosing(sheet, model, starts)
    except RecordError as error:
        raise sheet.table.error(error.problems, sheet.ids) from None
    values, occasions = read_values(sheet, model, dosing)
    sheet.stop_if_wrong()

    remarks.note_subjects(sheet, ids, starts)
    rows = read_observations(sheet, model, dosing, values, design)
    _check_infusions(sheet, model, dosing)
    _check_sampled(sheet, model, dosing)
    check_changes(sheet, model, dosing, values, occasions)
    check_missing(sheet, model, dosing, values, rows.observed)
    sheet.stop_if_wrong()
    remarks.note_doses(sheet, model, dosing, rows.dv)
    remarks.note_unmatched_text(sheet, usage.by_code, design)
    if not design:
        if not rows.observed.any():
            raise DataError(
                f"{sheet.table.source}: error: there are no observations; "
                "each needs a row with a DV, no dose, and EVID and MDV of 0"
            )
        remarks.note_unobserved(sheet, starts, rows.observed)
    study = Study(
        source=sheet.table.source,
        ids=ids,
        starts=starts,
        lines=sheet.table.lines,
        records=dosing.records,
        values=_matrix(list(values.values()), len(sheet), np.float64),
        occasions=_matrix([occasions[n] for n in model.occasion_columns], len(sheet), np.int64),
        dv=rows.dv,
        observed=rows.observed,
        censored=rows.censored,
        limit=rows.limit,
        table=partial(as_frame, sheet.table.columns),
        ignored=ignored,
        columns=sheet.table.columns,
        headers=sheet.headers,
        date_header=date_header,
    )
    for concerned, text in mismatches(model, study):
        sheet.note(concerned, text)
    return replace(study, notes=tuple(sheet.notes))


def _required(model: Model, design: bool) -> list[str]:
    usage = usage_of(model)
    names = ["TIME"] * usage.needs_time if design else ["ID", *["TIME"] * usage.needs_time, "DV"]
    for column in model.columns:
        name = column.name
        if name in DEFAULTED:
            needed = not design and column.header.upper() != name
        elif design:
            needed = name in usage.by_code and name not in ("DV", "LIMIT", "CMT")
        elif name.upper() in DATE_ORDERS or name == "LIMIT":
            needed = name in usage.by_ignore or (name != "LIMIT" and name in usage.by_code)
        else:
            needed = name != "CMT" or name in usage.by_ignore or column.header.upper() != name
        if needed:
            names.append(name)
    return list(dict.fromkeys(names))


def _subjects(sheet: Sheet) -> tuple[np.ndarray, np.ndarray]:
    if sheet.ids is None:
        return np.array(["1"], object), np.array([0, len(sheet)])
    starts = subject_starts(sheet.ids)
    ids = sheet.ids[starts[:-1]]
    if not ids.all():
        sheet.refuse(~sheet.ids.astype(bool), f"{sheet.label('ID')} is missing; give one")
    elif len(ids) > 1 and starts[-2] == len(sheet) - 1 and ids[-1].lower() in SUMMARIES:
        sheet.refuse(np.arange(len(sheet)) == starts[-2], "this is a summary row; remove it")
    sheet.stop_if_wrong()
    return ids, starts


def _dosing(sheet: Sheet, model: Model, starts: np.ndarray) -> Dosing:
    columns = {"ID": np.repeat(np.arange(len(starts) - 1), np.diff(starts))}
    columns |= {name: sheet.numbers(name) for name in EVENT_COLUMNS if name in sheet}
    if sheet.problems:
        sheet.numbers("DV")
        sheet.stop_if_wrong()
    if "CMT" in sheet:
        columns["CMT"] = sheet["CMT"] if model.compartments else sheet.loose_numbers("CMT")
    return dosing_records(
        columns,
        model.compartments,
        default_compartment(model),
        modelled_rates=[route.source for route in model.routes if route.rate is not None],
        modelled_durations=[route.source for route in model.routes if route.duration is not None],
    )


def _check_sampled(sheet: Sheet, model: Model, dosing: Dosing) -> None:
    if sampled := model.settings.sampled:
        named = np.nan_to_num(np.abs(dosing.columns["CMT"]))
        sheet.refuse(
            (dosing.records["evid"] == 0)
            & (dosing.columns["MDV"] == 0)
            & ~np.isin(named, (0, *sampled)),
            f"the model predicts samples with CMT {', '.join(map(str, sampled))} only (SAMPLED in "
            "$ESTIMATION); for another compartment, add it to $ERROR and to that list",
        )


def _check_infusions(sheet: Sheet, model: Model, dosing: Dosing) -> None:
    records = dosing.records
    if "DUR" in sheet and "DUR" not in usage_of(model).by_doses:
        sheet.refuse(
            (records["rate"] < 0) & (dosing.columns["DUR"] > 0),
            "RATE leaves the infusion to the model, but DUR gives its length; remove one of them",
        )
    for route in model.routes:
        if route.rate is not None and route.duration is not None:
            sheet.refuse(
                (records["rate"] == AS_DECLARED) & (records["compartment"] == route.source),
                "$DOSE gives this dose both a RATE and a DURATION; choose with a RATE column, "
                "-1 for the rate or -2 for the duration",
            )


def _matrix(columns: list[np.ndarray], size: int, dtype: type) -> np.ndarray:
    return np.stack(columns, axis=1) if columns else np.empty((size, 0), dtype)
