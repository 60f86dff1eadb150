"""The data items: NONMEM's own, those that the code reads, and the study's other numbers."""

import re
from typing import NamedTuple

import numpy as np

from pkdsl.data.outcomes import subjects_of
from pkdsl.data.records.covariates import fill_missing
from pkdsl.data.records.usage import usage_of
from pkdsl.data.study import Study
from pkdsl.model.functions import symbol
from pkdsl.model.ir import Column, Model
from pkdsl.nonmem.export.advan import Advan
from pkdsl.nonmem.export.data.rows import dose_only_columns
from pkdsl.nonmem.export.draft import Draft, Floats


class Item(NamedTuple):
    values: Floats
    """NaN is written as a dot."""
    meaning: str = ""
    header: str = ""
    """Of a column that is passed on as it is."""


def filled(values: Floats, study: Study) -> Floats:
    """NONMEM runs all code on every record, and would read a gap as 0. The model does not need the
    value there, so the subject's nearest one serves."""
    earlier = fill_missing(values, study.starts, "LOCF")
    return np.nan_to_num(fill_missing(earlier, study.starts, "NOCB"), posinf=0.0, neginf=0.0)


def carried(values: np.ndarray, column: Column, model: Model, rows: np.recarray) -> np.ndarray:
    """From the study's rows to the file's."""
    if column.name not in dose_only_columns(model):
        return values[rows.earlier if column.carry == "LOCF" else rows.source]
    is_own = (rows.dose < 0) | (rows.is_original & (column.name in usage_of(model).by_observation))
    return values[np.where(is_own, rows.source, rows.dose)]


def subject_numbers(study: Study) -> Floats:
    """The IDs, if NONMEM can tell the subjects apart by them, and otherwise 1, 2, ..."""
    if all(re.fullmatch(r"[0-9]{1,14}", text) for text in study.ids):
        numbers = study.ids.astype(float)
        if np.diff(numbers).all():
            return numbers
    return np.arange(1.0, len(study.ids) + 1)


def data_items(
    draft: Draft, rows: np.recarray, advan: Advan | None, dv: Floats, read: set[str]
) -> dict[str, Item]:
    """By key. `dv` is what NONMEM is to fit, and `read` are the keys of the code."""
    study, standard = draft.study, _standard_items(draft, rows, advan, dv)
    items = standard | _model_items(draft, rows, standard, read)
    if not np.array_equal(dv, study.dv, equal_nan=True):
        original = np.where(standard["@MDV"].values == 0, study.dv[rows.source], np.nan)
        items[draft.names.fresh("ODV").key] = Item(original, "the study's DV")
    return items | _other_items(draft, rows, read)


def _standard_items(
    draft: Draft, rows: np.recarray, advan: Advan | None, dv: Floats
) -> dict[str, Item]:
    study = draft.study
    is_observed = rows.is_original & study.observed[rows.source]
    items = {"ID": subject_numbers(study)[subjects_of(study)[rows.source]], "TIME": rows.time}
    if advan:
        doses = {
            "AMT": rows.amount,
            "RATE": rows.rate,
            "ADDL": rows.addl,
            "II": rows.interval,
            "SS": rows.steady,
        }
        is_needed = {"AMT": np.isin(rows.evid, (1, 4)).any(), "II": rows.steady.any()}
        items |= {name: v for name, v in doses.items() if v.any() or is_needed.get(name)}
        places = np.append(advan.places, len(advan.places) + 1 + np.arange(len(draft.model.events)))
        unnamed = advan.sampled * (rows.evid == 0)
        numbers = np.where(rows.compartment >= 0, places[rows.compartment], unnamed)
        items["CMT"] = np.where(rows.switch < 0, -numbers, numbers)
        items["EVID"] = rows.evid
    items |= {"MDV": ~is_observed, "DV": np.where(is_observed, dv[rows.source], np.nan)}
    return {f"@{name}": Item(values.astype(float)) for name, values in items.items()}


def _model_items(
    draft: Draft, rows: np.recarray, standard: dict[str, Item], read: set[str]
) -> dict[str, Item]:
    """Where a standard item holds what the code expects of a column, the code reads that item."""
    model, study, usage = draft.model, draft.study, usage_of(draft.model)
    items, is_observed = {}, standard["@MDV"].values == 0
    for k, column in enumerate(model.columns):
        key = column.name.upper()
        if key not in read:
            continue
        values = carried(filled(study.values[:, k], study), column, model, rows)
        matters = is_observed | (column.name in usage.by_equations | usage.by_doses)
        matters |= symbol(column.name) in model.reads(
            [*model.initial, *(k.update for k in model.kept)]
        )
        twin = standard.get(f"@{key}")
        if twin and np.array_equal(np.nan_to_num(twin.values)[matters], values[matters]):
            draft.names.call(key, key)
            continue
        codes = [f"{code} for {text!r}" for code, text in enumerate(column.levels)]
        meaning = (
            ", ".join([*codes, "otherwise -1"])
            if codes
            else f"{key} as the study has it" * bool(twin)
        )
        items[key] = Item(values, meaning)
    return items | {
        key: Item(*item) for key, item in draft.columns.items() if key in read or key == "@L2"
    }


def _other_items(draft: Draft, rows: np.recarray, read: set[str]) -> dict[str, Item]:
    """The columns of numbers that the stream does not use, for the user's next model."""
    study = draft.study
    rewritten = {
        "ID",
        "TIME",
        "DV",
        "EVID",
        "MDV",
        "CMT",
        "CENS",
        "LIMIT",
        "AMT",
        "RATE",
        "DUR",
        "ADDL",
        "II",
        "SS",
        *read,
    }
    used = {header for name, header in study.headers.items() if name.upper() in rewritten}
    items = {}
    for header, values in study.columns.items():
        if header not in used and header != study.date_header and values.dtype != object:
            numbers = np.where(np.isfinite(values), values, np.nan)[rows.source]
            items[draft.names.fresh(header.upper()).key] = Item(numbers, header=header)
    return items


def data_text(columns: dict[str, Floats]) -> str:
    def cells(values: Floats) -> list[str]:
        distinct, inverse = np.unique(values + 0.0, return_inverse=True)
        texts = [repr(x).removesuffix(".0").upper().replace("NAN", ".") for x in distinct.tolist()]
        return [texts[k] for k in inverse.tolist()]

    rows = zip(*map(cells, columns.values()), strict=True)
    return "".join(",".join(row) + "\n" for row in (list(columns), *rows))
