"""A user's data and a model, to a validated study."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pkdsl.data.mismatches import mismatches
from pkdsl.data.outcomes import outcome_notes, outcome_problems
from pkdsl.data.reading.sources import read_table
from pkdsl.data.records import notes
from pkdsl.data.records.clock import DATE_ORDERS
from pkdsl.data.records.dataset import Dataset, wanted_by
from pkdsl.data.records.dosing import (
    AS_DECLARED,
    EVENT_COLUMNS,
    Dosing,
    RecordError,
    dosing_records,
)
from pkdsl.data.records.ignore import DEFAULTED, drop_commented, drop_ignored
from pkdsl.data.records.observations import read_observations
from pkdsl.data.records.times import convert_times
from pkdsl.data.records.usage import default_compartment, usage_of
from pkdsl.data.records.values import check_changes, check_missing, read_values
from pkdsl.data.runs import subject_starts
from pkdsl.data.study import Study, as_frame
from pkdsl.errors import DataError
from pkdsl.model.ir import Model

SUMMARIES = ("total", "totals", "grand total", "sum", "mean", "average", "median")
"""IDs that mark a spreadsheet's last row as a summary, and not as a subject."""


def read_study(data: Any, model: Model, *, design: bool = False) -> Study:
    """Read a path (text or Excel), a DataFrame or a dict of columns, or raise `DataError`.

    A `design` is for simulation: it needs no `ID`, no `DV` and no column that only `$IGNORE` reads,
    and its rows with EVID 0 and MDV 0 count as observed whether or not they have a value.
    """
    usage = usage_of(model)
    dataset = Dataset(read_table(data, wanted_by(model)), model)
    dataset.require(_required(model, design))
    drop_commented(dataset, model)
    notes.note_unmatched_text(dataset, usage.by_ignore - usage.by_code - {"DV"}, design)
    ignored = drop_ignored(dataset, model)
    ids, starts = _subjects(dataset)
    try:
        date_header = convert_times(dataset, starts, usage.by_code | usage.by_ignore)
        dosing = _dosing(dataset, model, starts)
    except RecordError as error:
        raise dataset.table.error(error.problems, dataset.ids) from None
    values, occasions = read_values(dataset, model, dosing)
    dataset.stop_if_wrong()

    notes.note_subjects(dataset, ids, starts)
    rows = read_observations(dataset, model, dosing, values, design)
    _check_infusions(dataset, model, dosing)
    _check_sampled(dataset, model, dosing)
    check_changes(dataset, model, dosing, values, occasions)
    check_missing(dataset, model, dosing, values, rows.observed)
    dataset.stop_if_wrong()
    notes.note_doses(dataset, model, dosing, rows.dv)
    notes.note_unmatched_text(dataset, usage.by_code, design)
    if not design:
        if not rows.observed.any():
            raise DataError(
                f"{dataset.table.source}: error: there are no observations; "
                "each needs a row with a DV, no dose, and EVID and MDV of 0"
            )
        notes.note_unobserved(dataset, starts, rows.observed)
    study = Study(
        source=dataset.table.source,
        ids=ids,
        starts=starts,
        lines=dataset.table.lines,
        records=dosing.records,
        values=_matrix(list(values.values()), len(dataset), np.float64),
        occasions=_matrix([occasions[n] for n in model.occasion_columns], len(dataset), np.int64),
        dv=rows.dv,
        observed=rows.observed,
        censored=rows.censored,
        limit=rows.limit,
        table=partial(as_frame, dataset.table.columns),
        ignored=ignored,
        columns=dataset.table.columns,
        headers=dataset.headers,
        date_header=date_header,
    )
    for wrong, cause in outcome_problems(model, study, design):
        dataset.refuse(wrong, cause)
    dataset.stop_if_wrong()
    for concerned, text in (
        *mismatches(model, study),
        *(() if design else outcome_notes(model, study)),
    ):
        dataset.note(concerned, text)
    return replace(study, notes=tuple(dataset.notes))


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


def _subjects(dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    if dataset.ids is None:
        return np.array(["1"], object), np.array([0, len(dataset)])
    # A run mostly repeats one object, and addresses are compared far quicker than texts.
    repeats = subject_starts(np.frombuffer(dataset.ids.tobytes(), np.intp))
    starts = repeats[subject_starts(dataset.ids[repeats[:-1]])]
    ids = dataset.ids[starts[:-1]]
    if not ids.all():
        dataset.refuse(~dataset.ids.astype(bool), f"{dataset.label('ID')} is missing; give one")
    elif len(ids) > 1 and starts[-2] == len(dataset) - 1 and ids[-1].lower() in SUMMARIES:
        dataset.refuse(np.arange(len(dataset)) == starts[-2], "this is a summary row; remove it")
    dataset.stop_if_wrong()
    return ids, starts


def _dosing(dataset: Dataset, model: Model, starts: np.ndarray) -> Dosing:
    columns = {"ID": np.arange(len(starts) - 1, dtype=np.int32).repeat(np.diff(starts))}
    columns |= {name: dataset.numbers(name) for name in EVENT_COLUMNS if name in dataset}
    if dataset.problems:
        dataset.numbers("DV")
        dataset.stop_if_wrong()
    if "CMT" in dataset:
        columns["CMT"] = dataset["CMT"] if model.compartments else dataset.loose_numbers("CMT")
    return dosing_records(
        columns,
        model.compartments,
        default_compartment(model),
        modelled_rates=[route.source for route in model.routes if route.rate is not None],
        modelled_durations=[route.source for route in model.routes if route.duration is not None],
        boluses=[number - 1 for number in model.settings.boluses],
    )


def _check_sampled(dataset: Dataset, model: Model, dosing: Dosing) -> None:
    if sampled := model.settings.sampled:
        named = np.nan_to_num(np.abs(dosing.columns["CMT"]))
        dataset.refuse(
            (dosing.records["evid"] == 0)
            & (dosing.columns["MDV"] == 0)
            & ~np.isin(named, (0, *sampled)),
            f"the model predicts samples with CMT {', '.join(map(str, sampled))} only (SAMPLED in "
            "$ESTIMATION); for another compartment, add it to $ERROR and to that list",
        )


def _check_infusions(dataset: Dataset, model: Model, dosing: Dosing) -> None:
    records = dosing.records
    if "DUR" in dataset and "DUR" not in usage_of(model).by_doses:
        dataset.refuse(
            (records["rate"] < 0) & (dosing.columns["DUR"] > 0),
            "RATE leaves the infusion to the model, but DUR gives its length; remove one of them",
        )
    for route in model.routes:
        if route.rate is not None and route.duration is not None:
            dataset.refuse(
                (records["rate"] == AS_DECLARED) & (records["compartment"] == route.source),
                "$DOSE gives this dose both a RATE and a DURATION; choose with a RATE column, "
                "-1 for the rate or -2 for the duration",
            )


def _matrix(columns: list[np.ndarray], size: int, dtype: type) -> np.ndarray:
    return np.stack(columns, axis=1) if columns else np.empty((size, 0), dtype)
