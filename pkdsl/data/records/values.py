"""The columns that a model's code reads: filled, and checked wherever they are needed."""

from collections.abc import Iterator

import numpy as np
from sympy import Expr

from pkdsl.data.records import dosing as rules
from pkdsl.data.records.covariates import fill_missing, number_occasions
from pkdsl.data.records.dataset import Dataset
from pkdsl.data.records.dosing import Dosing
from pkdsl.data.records.usage import rows_read, usage_of
from pkdsl.model.ir import Model

NEVER_FILLED = ("DV", "LIMIT")
"""These belong to their own row, so a missing cell never takes a value from another row."""


def read_values(
    dataset: Dataset, model: Model, dosing: Dosing
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Each column of the model by name, and the occasions of those that a `PER` names."""
    usage = usage_of(model)
    values, occasions = {}, {}
    for column in model.columns:
        name, labels = column.name, None
        if name in model.occasion_columns and name in dataset and dataset[name].dtype == object:
            labels = fill_missing(_codes(dataset[name]), dosing.starts, column.carry)
        if name not in usage.by_code:
            values[name] = dosing.columns.get(name, dataset.loose_numbers(name))
        elif labels is not None and name not in usage.as_values:
            values[name] = labels
        else:
            values[name] = _read(dataset, name, dosing)
        if name in model.occasion_columns:
            occasions[name] = number_occasions(
                values[name] if labels is None else labels, dosing.starts
            )
    return values, occasions


def _codes(texts: np.ndarray) -> np.ndarray:
    codes = {text: k for k, text in enumerate(dict.fromkeys(texts.tolist()))} | {None: np.nan}
    return np.fromiter(map(codes.__getitem__, texts.tolist()), float, len(texts))


def _read(dataset: Dataset, name: str, dosing: Dosing) -> np.ndarray:
    column = dataset.declared[name]
    if column.levels and name in dataset and name != "DV":
        numbers = dataset.levels(name)
    elif name in dosing.columns:
        return dosing.columns[name]
    else:
        numbers = dataset.numbers(name, infinite=name == "LIMIT")
    if name == "CENS":
        return np.nan_to_num(numbers)
    return numbers if name in NEVER_FILLED else fill_missing(numbers, dosing.starts, column.carry)


def check_changes(
    dataset: Dataset,
    model: Model,
    dosing: Dosing,
    values: dict[str, np.ndarray],
    occasions: dict[str, np.ndarray],
) -> None:
    """A column that changes needs `LOCF` or `NOCB` wherever its value between rows matters."""
    usage = usage_of(model)
    with_rule = [c.name for c in model.columns if c.carry and c.name in usage.by_doses]
    read_between_rows = usage.by_equations | (usage.by_doses if with_rule else frozenset())
    without_rule = [c.name for c in model.columns if c.name in read_between_rows and not c.carry]
    if not without_rule:
        return
    time = dosing.columns["TIME"]
    advanced = np.concatenate(([False], time[1:] > time[:-1])) & (dosing.columns["EVID"] < 3)
    advanced[dosing.starts[:-1]] = False
    for name in without_rule:
        column = values[name]
        changed = np.concatenate(([False], (column[1:] < column[:-1]) | (column[1:] > column[:-1])))
        if name in occasions:
            known = ~np.isnan(column[1:] + column[:-1])
            changed[1:] |= known & (np.diff(occasions[name]) != 0)
        if name in usage.by_equations:
            reason = f"{'$DES or a hazard' if model.events else '$DES'} depends on it"
        else:
            reason = f"$DOSE reads it together with {with_rule[0]}, which has a rule"
        dataset.refuse(
            changed & advanced,
            f"{dataset.label(name)} changes within the subject and {reason}, so say what holds "
            f"between two rows: `$INPUT {name} LOCF` keeps the earlier value until the next row, "
            f"and `$INPUT {name} NOCB` uses the later one, as NONMEM does"
            + "; for a clock that runs continuously, write T"
            * (name == "TIME"),
        )


def check_missing(
    dataset: Dataset,
    model: Model,
    dosing: Dosing,
    values: dict[str, np.ndarray],
    observed: np.ndarray,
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
        wrong = np.zeros(len(dataset), bool)
        wrong[rows] = missing[rows] & read.get(name, False)
        if wrong.any():
            remedy = _remedy(dataset, name, values[name], dosing.starts, int(wrong.argmax()))
            dataset.refuse(
                wrong, f"{dataset.label(name)} is missing, and the model reads it; {remedy}"
            )


def _demands(
    model: Model, dosing: Dosing, observed: np.ndarray
) -> Iterator[tuple[Expr, np.ndarray]]:
    records, starts = dosing.records, dosing.starts
    evid, rate = records["evid"], records["rate"]
    begins = (evid >= 3) | (records["steady"] > 0)
    begins[starts[:-1]] = True
    yield from ((term, begins) for term in model.initial)
    yield from ((term, np.ones(len(records), bool)) for term in (*model.rates, *model.hazard_terms))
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


def _remedy(dataset: Dataset, name: str, column: np.ndarray, starts: np.ndarray, row: int) -> str:
    subject = np.searchsorted(starts, row, side="right") - 1
    carry = dataset.declared[name].carry
    if name not in dataset:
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
