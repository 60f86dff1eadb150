"""The columns that a model's code reads: filled, and checked wherever they are needed."""

from collections.abc import Iterator

import numpy as np
from sympy import Expr

from pkdsl.data.records import dosing as rules
from pkdsl.data.records.covariates import fill_missing, number_occasions
from pkdsl.data.records.dosing import Dosing
from pkdsl.data.records.sheet import Sheet
from pkdsl.data.records.usage import rows_read, usage_of
from pkdsl.model.ir import Model

NEVER_FILLED = ("DV", "LIMIT")
"""A missing cell in these is a fact about its row, and not a gap in a covariate."""


def read_values(
    sheet: Sheet, model: Model, dosing: Dosing
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Each column of the model by name, and the occasions of those that a `PER` names."""
    usage = usage_of(model)
    values, occasions = {}, {}
    for column in model.columns:
        name, labels = column.name, None
        if name in model.occasion_columns and name in sheet and sheet[name].dtype == object:
            labels = fill_missing(_codes(sheet[name]), dosing.starts, column.carry)
        if name not in usage.by_code:
            values[name] = dosing.columns.get(name, sheet.loose_numbers(name))
        elif labels is not None and name not in usage.as_values:
            values[name] = labels
        else:
            values[name] = _read(sheet, name, dosing)
        if name in model.occasion_columns:
            occasions[name] = number_occasions(
                values[name] if labels is None else labels, dosing.starts
            )
    return values, occasions


def _codes(texts: np.ndarray) -> np.ndarray:
    codes = {text: k for k, text in enumerate(dict.fromkeys(texts.tolist()))} | {None: np.nan}
    return np.fromiter(map(codes.__getitem__, texts.tolist()), float, len(texts))


def _read(sheet: Sheet, name: str, dosing: Dosing) -> np.ndarray:
    column = sheet.declared[name]
    if column.levels and name in sheet and name != "DV":
        numbers = sheet.levels(name)
    elif name in dosing.columns:
        return dosing.columns[name]
    else:
        numbers = sheet.numbers(name, infinite=name == "LIMIT")
    if name == "CENS":
        return np.nan_to_num(numbers)
    return numbers if name in NEVER_FILLED else fill_missing(numbers, dosing.starts, column.carry)


def check_changes(
    sheet: Sheet,
    model: Model,
    dosing: Dosing,
    values: dict[str, np.ndarray],
    occasions: dict[str, np.ndarray],
) -> None:
    """A column that changes needs `LOCF` or `NOCB` wherever its value between rows matters."""
    usage = usage_of(model)
    ruled = [c.name for c in model.columns if c.carry and c.name in usage.by_doses]
    reaching = usage.by_equations | (usage.by_doses if ruled else frozenset())
    unruled = [c.name for c in model.columns if c.name in reaching and not c.carry]
    if not unruled:
        return
    time = dosing.columns["TIME"]
    advanced = np.concatenate(([False], time[1:] > time[:-1])) & (dosing.columns["EVID"] < 3)
    advanced[dosing.starts[:-1]] = False
    for name in unruled:
        column = values[name]
        changed = np.concatenate(([False], (column[1:] < column[:-1]) | (column[1:] > column[:-1])))
        if name in occasions:
            known = ~np.isnan(column[1:] + column[:-1])
            changed[1:] |= known & (np.diff(occasions[name]) != 0)
        if name in usage.by_equations:
            reason = "$DES depends on it"
        else:
            reason = f"$DOSE reads it together with {ruled[0]}, which has a rule"
        sheet.refuse(
            changed & advanced,
            f"{sheet.label(name)} changes within the subject and {reason}, so say what holds "
            f"between two rows: `$INPUT {name} LOCF` keeps the earlier value until the next row, "
            f"and `$INPUT {name} NOCB` uses the later one, as NONMEM does"
            + "; for a clock that runs continuously, write T"
            * (name == "TIME"),
        )


def check_missing(
    sheet: Sheet, model: Model, dosing: Dosing, values: dict[str, np.ndarray], observed: np.ndarray
) -> None:
    """A value may stay missing only on rows where nothing can read it."""
    gaps = {name: np.isnan(values[name]) for name in values if name in usage_of(model).by_code}
    gaps = {name: missing for name, missing in gaps.items() if missing.any()}
    if "DV" in gaps:
        gaps["DV"] &= ~observed  # only in a design, where DV is what is asked for
    if not gaps:
        return
    rows = np.flatnonzero(np.logical_or.reduce(list(gaps.values())))
    demands = [(term, needed[rows]) for term, needed in _demands(model, dosing, observed)]
    read = rows_read(model, demands, {name: column[rows] for name, column in values.items()})
    for name, missing in gaps.items():
        wrong = np.zeros(len(sheet), bool)
        wrong[rows] = missing[rows] & read.get(name, False)
        if wrong.any():
            remedy = _remedy(sheet, name, values[name], dosing.starts, int(wrong.argmax()))
            sheet.refuse(wrong, f"{sheet.label(name)} is missing, and the model reads it; {remedy}")


def _demands(
    model: Model, dosing: Dosing, observed: np.ndarray
) -> Iterator[tuple[Expr, np.ndarray]]:
    records, starts = dosing.records, dosing.starts
    evid, rate = records["evid"], records["rate"]
    begins = (evid >= 3) | (records["steady"] > 0)
    begins[starts[:-1]] = True
    yield from ((term, begins) for term in model.initial)
    yield from ((term, np.ones(len(records), bool)) for term in model.rates)
    yield from ((term, observed) for term in (model.observation, model.kind))
    yield from ((term, observed) for _, term in model.table)
    follows_rows = any(c.carry and c.name in usage_of(model).by_doses for c in model.columns)
    for route in model.routes:
        doses = ((evid == 1) | (evid == 4)) & (records["compartment"] == route.source)
        if follows_rows:
            doses = np.repeat(np.logical_or.reduceat(doses, starts[:-1]), np.diff(starts))
        yield from ((route.fraction, doses), (route.lag, doses))
        for term, code in (
            (route.rate, rules.MODELLED_RATE),
            (route.duration, rules.MODELLED_DURATION),
        ):
            if term is not None:
                asked = (rate == code) | (rate == rules.AS_DECLARED)
                yield term, doses & (asked | follows_rows | (route.source != route.target))


def _remedy(sheet: Sheet, name: str, column: np.ndarray, starts: np.ndarray, row: int) -> str:
    subject = np.searchsorted(starts, row, side="right") - 1
    carry = sheet.declared[name].carry
    if name not in sheet:
        return "add the column"
    if name in (*NEVER_FILLED, "CMT"):
        return "fill the cell"
    if np.isnan(column[starts[subject] : starts[subject + 1]]).all():
        return "the subject has no value of it, so give one, or drop the subject with $IGNORE"
    if carry:
        return f"{carry} finds no {'earlier' if carry == 'LOCF' else 'later'} value, so give one"
    return (
        f"the subject has several values, so fill the cell, or write `$INPUT {name} LOCF` "
        f"(the last value holds) or `$INPUT {name} NOCB` (the next one)"
    )
