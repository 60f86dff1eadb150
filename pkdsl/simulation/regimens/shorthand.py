"""The dosing shorthand, written out as a design."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pkdsl.data import read_study
from pkdsl.data.reading.sources import FileColumns
from pkdsl.data.records.dataset import STANDARD
from pkdsl.data.records.dosing import EVENT_COLUMNS
from pkdsl.data.records.usage import default_compartment, usage_of
from pkdsl.engines.contract import Floats
from pkdsl.errors import UsageError
from pkdsl.model.ir import Model
from pkdsl.model.parameters import named_parameters
from pkdsl.simulation.regimens.amounts import Amount, read_amounts
from pkdsl.simulation.regimens.covariates import read_covariates
from pkdsl.simulation.regimens.design import (
    ENDPOINTS,
    Design,
    arms_of,
    covariate_value,
    finite_number,
    header_of,
    varied,
)
from pkdsl.simulation.regimens.lists import listed
from pkdsl.simulation.regimens.steady import check_steady_state

log = logging.getLogger("pkdsl")

MOST_ROWS = 1_000_000
"""The most samples, and the most doses, of one subject."""
SOURCE = "<regimen>"

Columns = dict[str, np.ndarray]


@dataclass(frozen=True, slots=True)
class Regimen:
    """The options of the same names, as given."""

    dose: Any = None
    every: float | None = None
    doses: int | None = None
    ss: bool | None = None
    cmt: str | int | None = None
    duration: float | None = None
    times: Any = None
    subjects: int | None = None
    covariates: Any = None


def regimen_design(regimen: Regimen, model: Model, settings: Mapping[str, Any]) -> Design:
    """An arm for each dose and each set value, all with the same other covariates.

    Identical subjects share their rows.
    """
    amounts = read_amounts(regimen.dose)
    _check(regimen, model, amounts)
    for name in settings.keys() & {"ID", "DV", *EVENT_COLUMNS}:
        raise UsageError(f"--set {name}: the regimen writes that column; give a design instead")
    rows, is_dose = _rows(regimen, model, settings)
    of_amount, of_arm = _dose_columns(model, settings, amounts)
    people: Columns = {"ID": np.ones(1)}
    if regimen.covariates is not None:
        written = {name.upper() for name in (*settings, of_amount, of_arm) if name}
        people = read_covariates(regimen.covariates, model, written)
    count = len(people["ID"])
    used, chosen = np.unique(_spread(regimen.subjects or count, count), return_inverse=True)

    arms, doses = [], []
    for amount in list[Amount | None](amounts) or [None]:
        for values in arms_of({n: v for n, v in settings.items() if n not in ENDPOINTS}):
            arm = {name: column[used] for name, column in people.items()}
            arm |= {name: np.full(len(used), value, object) for name, value in values.items()}
            if amount:
                doses.append(amount.of(arm))
                arm |= {of_arm: np.full(len(used), amount.name, object), of_amount: doses[-1]}
            arms.append(arm)
    size, profiles = len(is_dose), len(arms) * len(used)
    columns = {n: np.concatenate([arm[n] for arm in arms]).repeat(size) for n in arms[0] if n}
    numbered = regimen.subjects is not None or len(arms) > 1 or regimen.covariates is None
    if numbered:
        columns["ID"] = np.arange(1, profiles + 1).repeat(size)
    timed = {name: np.tile(column, profiles) for name, column in rows.items()}
    columns = {"ID": columns["ID"], **timed, **columns}
    if "AMT" in columns:
        columns["AMT"] = columns["AMT"] * np.concatenate(doses).repeat(size)
    _require_covariates(model, columns)

    table = {header_of(model, name): column for name, column in columns.items()}
    lines = np.arange(1, len(columns["ID"]) + 1)
    study = read_study(FileColumns(table, SOURCE, lines), replace(model, ignore=()), design=True)
    if regimen.ss and regimen.every:
        check_steady_state(model, study, regimen.every)
    subjects = (np.arange(len(arms))[:, None] * len(used) + chosen).ravel()
    return Design(study, subjects, numbered, (of_arm,) * (len(amounts) > 1) + varied(settings))


def settings_of_dose(regimen: Regimen, model: Model, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those that the dose reads and the model lacks, such as a weight for a dose by weight."""
    read = {c.name.upper(): c for amount in read_amounts(regimen.dose) for c in amount.reads}
    known = [column.name for column in model.columns] + [p.name for p in named_parameters(model)]
    for name in (*known, model.mixture.name if model.mixture else ""):
        read.pop(name.upper(), None)
    return {
        name: covariate_value(model, name, value, may_be_text=bool(read[name.upper()].levels))
        for name, value in settings.items()
        if name.upper() in read
    }


def _spread(wanted: int, count: int) -> np.ndarray:
    """`wanted` of the numbers below `count`, in order, each as often as another or once more.

    Every nth row would keep step with a file whose rows take turns, as women and men may.
    Multiples of the golden ratio lie evenly, and keep step with no period.
    """
    each, spare = divmod(wanted, count)
    times = np.full(count, each)
    times[np.argsort(np.arange(count) * (1 + math.sqrt(5)) / 2 % 1)[:spare]] += 1
    return np.repeat(np.arange(count), times)


def _dose_columns(
    model: Model, settings: Mapping[str, Any], amounts: list[Amount]
) -> tuple[str, str]:
    """The column that holds each subject's amount, if any, and the one that names the arm.

    Both are `DOSE`, unless the model or `settings` take that. An expression names its arm as text,
    so then only a model that reads `DOSE` gets the amounts there, and `ARM` has the names.
    """
    if not amounts:
        return "", ""
    taken = {name.upper() for name in settings}
    taken |= {column.name.upper() for amount in amounts for column in amount.reads}
    numeric = [c.name for c in model.columns if c.name.upper() == "DOSE" and not c.levels]
    read = numeric[0] if numeric and "DOSE" not in taken else ""
    taken |= {name.upper() for column in model.columns for name in (column.name, column.header)}
    free = next(name for name in ("DOSE", "ARM", "DOSE_ARM") if name not in taken)
    if all(amount.number is not None for amount in amounts):
        return read or free, read or free
    return read, free


def _check(regimen: Regimen, model: Model, amounts: list[Amount]) -> None:
    details = [n for n in ("every", "doses", "ss", "cmt", "duration") if getattr(regimen, n)]
    repeated = (regimen.doses or 1) > 1 or regimen.ss
    lengths = [x for x in (regimen.every, regimen.duration) if x is not None]
    reads_dose = "DOSE" in map(str.upper, usage_of(model).by_code)
    names = ", ".join(model.compartments)
    faults = {
        "give a design file, or sample times such as --times 0:24:0.5": regimen.times is None,
        "--dose cannot be negative": any((amount.number or 0) < 0 for amount in amounts),
        "--every and --duration must be positive": not all(0 < x < math.inf for x in lengths),
        f"--doses is over the limit of {MOST_ROWS:,}": (regimen.doses or 1) > MOST_ROWS,
        f"--{''.join(details[:1])} needs --dose": details and not amounts,
        "--doses and --ss need --every, the time between doses": repeated and not regimen.every,
        "--every needs --doses N, or --ss for steady state": (
            regimen.every and not (regimen.doses or regimen.ss)
        ),
        "the model has no compartment to dose; --dose can only fill a covariate called DOSE": (
            not model.compartments and (details or (amounts and not reads_dose))
        ),
        f"$DOSE lists several compartments; choose with --cmt, from {names}": (
            amounts and regimen.cmt is None and default_compartment(model) is None
        ),
    }
    for message in (message for message, holds in faults.items() if holds):
        raise UsageError(message)


def sample_times(given: Any, option: str = "--times") -> Floats:
    """The distinct times of `0:12:0.5,24,48`, or of a sequence of numbers and such ranges."""
    pieces = [_range(part, option) for part in listed(given, option)]
    if not 0 < sum(count for _, _, count in pieces) <= MOST_ROWS:
        raise UsageError(f"{option} must give between 1 and {MOST_ROWS:,} samples")
    times = [start + step * np.arange(count) for start, step, count in pieces]
    return np.unique(_tidied(np.concatenate(times)))


def _range(part: Any, option: str) -> tuple[float, float, int]:
    """The start, the step and the count."""
    numbers = [finite_number(text, option) for text in str(part).split(":")]
    if len(numbers) == 1:
        return numbers[0], 0.0, 1
    if len(numbers) != 3 or numbers[2] <= 0 or numbers[1] < numbers[0]:
        raise UsageError(f"{option} {part}: a range is START:STOP:STEP and rises, as in 0:24:0.5")
    start, stop, step = numbers
    return start, step, int(min((stop - start) / step + 1e-9, MOST_ROWS)) + 1


def _tidied(times: Floats) -> Floats:
    """To 12 digits of the largest, so that the sample at 3 * 0.1 meets the dose at 0.3."""
    largest = np.abs(times).max(initial=0)
    return times.round(min(22, 11 - math.floor(math.log10(largest)))) + 0.0 if largest else times


def _rows(
    regimen: Regimen, model: Model, settings: Mapping[str, Any]
) -> tuple[Columns, np.ndarray]:
    """One subject's rows for a dose of 1, and which are doses. A sample precedes a tied dose."""
    endpoints = _endpoints(model, settings)
    copies = max(map(len, endpoints.values()), default=1)
    samples = sample_times(regimen.times).repeat(copies)
    count = (regimen.doses or 1) if regimen.dose is not None and model.compartments else 0
    doses = np.arange(count) * (regimen.every or 0.0)
    # At steady state the sample at time 0 is a trough too, so the series ends one interval earlier.
    early = np.array([-regimen.every] if regimen.ss and regimen.every else [])
    if early.size and samples[0] <= early[0]:
        raise UsageError(f"with --ss, --times must begin after {early[0]:g}")
    steady = np.concatenate([early, doses]) if samples[0] <= 0 else doses
    times = _tidied(np.concatenate([samples, steady]))
    order = np.argsort(times, kind="stable")
    is_dose = order >= len(samples)
    first_dose = order == len(samples)

    columns = {"TIME": times[order], "EVID": is_dose * 1.0, "MDV": is_dose * 1.0}
    if count:
        columns["AMT"] = is_dose * 1.0
    if regimen.duration:
        columns["DUR"] = is_dose * regimen.duration
    if regimen.ss and regimen.every:
        columns |= {"II": first_dose * regimen.every, "SS": first_dose * 1.0}
    for name, values in endpoints.items():
        columns[name] = np.array(values, object)[np.where(is_dose, 0, order % len(values))]
    if regimen.cmt is not None or "CMT" in columns:
        target = np.array(regimen.cmt, object)
        columns["CMT"] = np.where(is_dose, target, columns.get("CMT", np.array(None)))
    return columns, is_dose


def _endpoints(model: Model, settings: Mapping[str, Any]) -> dict[str, list[Any]]:
    """The values that the samples take in turn, in the columns that choose an endpoint."""
    endpoints = {
        name: listed(settings[name], f"--set {name}") for name in ENDPOINTS if name in settings
    }
    if len(set(map(len, endpoints.values()))) > 1:
        raise UsageError("--set DVID and --set CMT need as many values as each other")
    read = usage_of(model).by_observation - endpoints.keys()
    if "CMT" in read:
        raise UsageError("$ERROR reads CMT: say which to sample, as in --set CMT=2 or CMT=2,3")
    if "DVID" in read:
        for levels in (column.levels for column in model.columns if column.name == "DVID"):
            if levels:
                known = ", ".join(map(repr, levels))
                raise UsageError(
                    f"$ERROR compares DVID with {known}: say which endpoint to sample, as in"
                    f" --set DVID={levels[0]}"
                )
        log.info("The samples have DVID 1; --set DVID=2 chooses another endpoint.")
        endpoints["DVID"] = [1]
    return endpoints


def _require_covariates(model: Model, columns: Columns) -> None:
    """Occasions that nobody gave are one occasion. Any other covariate needs a value."""
    usage, given = usage_of(model), {name.upper() for name in columns}
    absent = [c.name for c in model.columns if c.name.upper() not in {*given, *STANDARD}]
    for name in absent:
        if name in model.occasion_columns and name not in usage.as_values:
            log.info(f"The whole regimen is one occasion of {name}.")
            columns[name] = np.ones(len(columns["ID"]))
    for name in sorted(usage.as_values & {"RATE", "DUR", "II", "ADDL"} - given):
        log.warning(f"the model reads {name}, which is 0 in this regimen; a design can give it")
    needed = [name for name in absent if name in usage.as_values]
    if needed:
        options = " ".join(f"--set {name}=VALUE" for name in needed)
        raise UsageError(f"the model reads {', '.join(needed)}: give {options}, or --covariates")
