"""Notes on data that are valid but may not be what the user meant."""

import re

import numpy as np

from pkdsl.data.reading import cells
from pkdsl.data.records import dosing as rules
from pkdsl.data.records.dataset import Dataset
from pkdsl.data.records.dosing import Dosing
from pkdsl.model.functions import symbol
from pkdsl.model.ir import Model, dose_symbol


def note_subjects(dataset: Dataset, ids: np.ndarray, starts: np.ndarray) -> None:
    names, firsts = ids.tolist(), starts[:-1]
    if len(set(names)) < len(names):
        first_block = {name: k for k, name in reversed(list(enumerate(names)))}
        returned = [first_block[name] != k for k, name in enumerate(names)]
        text = "this ID returns, and is taken as a new subject; if it is the same one, sort by ID"
        dataset.note(_marked(dataset, firsts[returned]), text)
    numbers = cells.number_column(names)
    if numbers is not None:
        respelled = firsts[1:][numbers[1:] == numbers[:-1]]
        text = "IDs are text, so this is a new subject although the ID above is the same number"
        dataset.note(_marked(dataset, respelled), text)


def note_doses(dataset: Dataset, model: Model, dosing: Dosing, dv: np.ndarray) -> None:
    data, records = dosing.columns, dosing.records
    dosed = (data["EVID"] == 1) | (data["EVID"] == 4)
    unmarked = "EVID" not in dataset and "MDV" not in dataset
    events = np.flatnonzero(data["EVID"] != 0)
    dataset.note(
        _marked(
            dataset, events[(np.abs(dv[events]) > 0) & ((data["MDV"][events] == 0) | unmarked)]
        ),
        "the row is a dose or another event, so its DV is not fitted; a sample needs its own row",
    )
    if not model.compartments:
        return
    if not dosed.any() and (model.routes or not _has_endogenous_input(model)):
        dataset.note_file("there are no doses; a dose is a row with an AMT")
    dataset.note(
        (data["II"] > 0) & (data["ADDL"] == 0) & (data["SS"] == 0),
        "II has no effect on a dose with neither ADDL nor SS",
    )
    for route in model.routes:
        if route.source == route.target and (route.rate, route.duration) != (None, None):
            doses = dosed & (records["compartment"] == route.source) & (records["amount"] > 0)
            if "RATE" not in dataset and route.source + 1 in model.settings.boluses:
                dataset.note(
                    doses & (records["duration"] == 0),
                    "the dose is a bolus; as in NONMEM, only a RATE of -1 or -2 in the data asks "
                    "for the model's rate or duration (BOLUSES in $ESTIMATION)",
                )
            elif not (records["rate"][doses] < 0).any():
                dataset.note(
                    doses,
                    "the data's RATE or DUR decides every dose to this compartment, and not $DOSE; "
                    f"RATE={rules.MODELLED_RATE:g} asks for its rate, and "
                    f"RATE={rules.MODELLED_DURATION:g} for its duration",
                )


def _has_endogenous_input(model: Model) -> bool:
    """Whether something is there without a dose: an initial amount, or a rate such as a hazard."""
    fed = {name_of(name) for name in model.compartments for name_of in (symbol, dose_symbol)}
    sources = [rate for rate in model.rates if fed.isdisjoint(model.reads([rate]))]
    return any(term != 0 for term in (*model.initial, *sources))


def note_unobserved(dataset: Dataset, starts: np.ndarray, observed: np.ndarray) -> None:
    unseen = starts[:-1][~np.logical_or.reduceat(observed, starts[:-1])]
    dataset.note(
        _marked(dataset, unseen), "the subject has no observation, and adds nothing to a fit"
    )


def note_unmatched_text(dataset: Dataset, names: frozenset[str], design: bool) -> None:
    """Text of the model that a column lacks, or spells otherwise.

    A design may hold only one group, such as the men, so a level that it lacks gets no note.
    """
    for name, column in dataset.declared.items():
        if not (column.levels and name in names and name in dataset):
            continue
        present = dict.fromkeys(filter(None, dataset[name].tolist()))
        others = [text for text in present if text not in column.levels]
        matches_none = len(others) == len(present) > 1
        for level in (level for level in column.levels if level not in cells.MISSING):
            alike = [text for text in others if _resembles(text, level)]
            if alike:
                dataset.note(
                    dataset[name] == alike[0],
                    f"{dataset.label(name)} is {alike[0][:40]!r}, which does not equal the model's "
                    f"{level!r}; text is compared by its whole spelling",
                )
            elif level not in present and (matches_none or not design):
                dataset.note_file(f"{dataset.label(name)} is never {level!r}")


def _resembles(text: str, level: str) -> bool:
    """As `Female` does `F`, and `1.0` does `1`; but `S10` is not `S1`."""
    numbers = cells.read_number(text), cells.read_number(level)
    if None not in numbers:
        return numbers[0] == numbers[1]
    short, long = sorted((re.sub(r"[\W_]", "", t.casefold()) for t in (text, level)), key=len)
    continues_number = short[-1:].isdigit() and long[len(short) :][:1].isdigit()
    return bool(short) and long.startswith(short) and not continues_number


def _marked(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    marked = np.zeros(len(dataset), bool)
    marked[rows] = True
    return marked
