"""Columns to dosing records, by NONMEM's rules.

Exported modules include this file's source, so it needs NumPy alone.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pkdsl.data.runs import subject_starts

RECORD = np.dtype(
    [
        ("time", "f8"),
        ("evid", "i8"),  # 0 observation, 1 dose, 2 other, 3 reset, 4 reset and dose
        ("compartment", "i8"),  # from 0: the one dosed, or switched on or off
        ("switch", "i8"),  # 1 on, -1 off (after the row is read), 0 neither
        ("amount", "f8"),
        ("rate", "f8"),  # 0 bolus, above 0 infusion, or one of the codes below
        ("duration", "f8"),  # above 0: an infusion of this length, whatever F is
        ("addl", "i8"),
        ("interval", "f8"),
        ("steady", "i8"),  # SS: 0, 1 or 2
    ]
)
MODELLED_RATE = -1.0
MODELLED_DURATION = -2.0
AS_DECLARED = -3.0
"""The data have no RATE column: the rate or duration of `$DOSE` serves, or else it is a bolus."""

MOST_ADDL = 100_000
DURATION_TOLERANCE = 0.005
"""How far `RATE * DUR` may be from `AMT`: enough for a rate rounded to three digits."""
DOSE_COLUMNS = ("AMT", "RATE", "DUR", "ADDL", "II", "SS")
EVENT_COLUMNS = ("TIME", "EVID", "MDV", *DOSE_COLUMNS)

Arrays = dict[str, np.ndarray]
Faults = Iterator[tuple[np.ndarray, str]]


class RecordError(ValueError):
    """Rows that break the rules. `problems` pairs each cause with its rows, from 0."""

    def __init__(self, problems: Sequence[tuple[np.ndarray, str]]) -> None:
        self.problems = sorted(problems, key=lambda problem: problem[0][0])
        self.row, self.cause = int(self.problems[0][0][0]), self.problems[0][1]
        super().__init__(f"row {self.row + 1}: {self.cause}")


class Dosing(NamedTuple):
    records: np.ndarray
    """Of dtype `RECORD`."""
    starts: np.ndarray
    """Subject i has the rows `starts[i]:starts[i + 1]`."""
    columns: Arrays
    """`EVENT_COLUMNS` and `CMT` as code reads them: numbers, with their defaults."""


def dosing_records(
    columns: Mapping[str, Any],
    compartments: Sequence[str],
    default_compartment: int | None,
    *,
    modelled_rates: Collection[int] = (),
    modelled_durations: Collection[int] = (),
    boluses: Collection[int] = (),
) -> Dosing:
    """Validate the standard columns, named in upper case, or raise `RecordError`.

    NaN or None is a missing cell. `default_compartment` takes the doses without `CMT`, and the
    `modelled_` ones are those whose doses have a `RATE` or a `DURATION` in `$DOSE`; all from 0.
    Doses to the `boluses` use those only if a `RATE` column asks for them.
    Without compartments nothing is dosed, and the rows may come in any order of time.
    """
    size = len(next(iter(columns.values())))
    blank = np.full(size, np.nan)
    given = {n: np.asarray(columns[n], float) for n in EVENT_COLUMNS if n in columns}
    given.setdefault("TIME", blank if compartments else np.zeros(size))
    data = with_defaults(given, size)
    data["CMT"] = compartment_numbers(columns["CMT"], compartments) if "CMT" in columns else blank
    starts = subject_starts(columns["ID"]) if "ID" in columns else np.array([0, size])
    dosed = (data["EVID"] == 1) | (data["EVID"] == 4)
    if compartments and default_compartment is not None:
        unnamed = dosed & ~(np.abs(data["CMT"]) > 0)
        data["CMT"] = np.where(unnamed, default_compartment + 1.0, data["CMT"])

    faults = list(_event_faults(data))
    if compartments:
        faults += _order_faults(data, dosed, starts, len(compartments))
    _refuse(faults, data, np.arange(size))

    records = np.zeros(size, RECORD)
    records["time"] = data["TIME"]
    if not compartments:
        records["evid"] = np.array([0, 2, 2, 3, 3])[data["EVID"].astype(np.int64)]
        return Dosing(records, starts, data)
    _write_events(records, data, len(compartments))
    rows = np.flatnonzero(dosed)
    doses = {name: column[rows] for name, column in data.items()}
    stated = {name: ~np.isnan(given.get(name, blank)[rows]) for name in EVENT_COLUMNS}
    faults = [*_amount_faults(doses, stated), *_series_faults(doses, stated)]
    faults += _route_faults(doses, len(compartments), modelled_rates, modelled_durations)
    _refuse(faults, doses, rows)
    _write_doses(records, rows, doses, "RATE" in columns)
    unasked = (records["rate"][rows] == AS_DECLARED) & np.isin(doses["CMT"] - 1, list(boluses))
    records["rate"][rows[unasked]] = 0.0
    return Dosing(records, starts, data)


def with_defaults(given: Arrays, size: int) -> Arrays:
    """The columns with NONMEM's defaults for the dose columns, `EVID` and `MDV`."""
    zeros = np.zeros(size)

    def filled(name: str, default: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(given[name]), default, given[name]) if name in given else default

    data = given | {name: filled(name, zeros) for name in DOSE_COLUMNS}
    dosed = (data["AMT"] != 0) | (data["RATE"] != 0) | (data["SS"] != 0)
    data["EVID"] = filled("EVID", np.where(dosed, 1.0, 2.0 * (given.get("MDV", 0) == 1)))
    data["MDV"] = filled("MDV", 1.0 * (data["EVID"] != 0))
    return data


def compartment_numbers(cells: Any, compartments: Sequence[str]) -> np.ndarray:
    """`CMT` as numbers from 1. A cell may be a compartment's name, with `-` to switch it off."""
    cells = np.asarray(cells)
    if cells.dtype.kind in "fiu":
        return cells.astype(float)
    numbers = {"none": np.nan, "": np.nan, ".": np.nan}
    for number, name in enumerate(compartments, 1):
        numbers |= {name.lower(): number, f"-{name.lower()}": -number}
    listed, read = cells.tolist(), {}
    for cell in dict.fromkeys(listed):
        try:
            read[cell] = float(numbers.get(str(cell).lower(), cell))
        except ValueError:
            names = ", ".join(compartments) or "none"
            cause = f"CMT is {cell!r}, which is not a compartment; the model has {names}"
            raise RecordError([(np.flatnonzero([c == cell for c in listed]), cause)]) from None
    return np.fromiter(map(read.__getitem__, listed), float, len(listed))


def _refuse(faults: Iterable[tuple[np.ndarray, str]], data: Arrays, rows: np.ndarray) -> None:
    problems = []
    for broken, cause in faults:
        if np.count_nonzero(broken):
            cells = {name: f"{column[broken.argmax()]:.12g}" for name, column in data.items()}
            problems.append((rows[broken], cause.format_map(cells)))
    if problems:
        raise RecordError(problems)


def _not_a_code(column: np.ndarray, highest: int) -> np.ndarray:
    return (column < 0) | (column > highest) | (column != np.floor(column))


def _event_faults(data: Arrays) -> Faults:
    yield ~np.isfinite(data["TIME"]), "TIME is missing; every row needs one"
    yield (
        _not_a_code(data["EVID"], 4),
        "EVID is {EVID}; use 0 (observation), 1 (dose), 2 (other), 3 (reset) or 4 (reset and dose)",
    )
    yield _not_a_code(data["MDV"], 1), "MDV is {MDV}; use 0, or 1 for a DV that is not fitted"


def _order_faults(data: Arrays, dosed: np.ndarray, starts: np.ndarray, count: int) -> Faults:
    time, evid, cmt = data["TIME"], data["EVID"], data["CMT"]
    backwards = np.concatenate(([False], time[1:] < time[:-1])) & (evid < 3)
    backwards[starts[:-1]] = False
    yield (
        backwards,
        (
            "TIME goes back to {TIME}; sort the subject's rows by time, or mark a new period with "
            "EVID 3 or 4 (clock times over several days need a DATE column)"
        ),
    )
    undosed = (evid == 0) | (evid == 2) | (evid == 3)
    for name in ("AMT", "RATE", "ADDL", "II", "SS"):
        yield (
            undosed & (data[name] != 0),
            (
                f"{name} is {{{name}}} on a row that is not a dose (EVID {{EVID}}); "
                "leave it empty, or give the dose a row of its own"
            ),
        )
    off = (cmt < 0) & ~dosed & (evid != 3)
    off[off] = _not_a_code(-cmt[off], count)
    yield off, f"CMT is {{CMT}}, which switches a compartment off, but the model has 1 to {count}"


def _amount_faults(dose: Arrays, stated: Arrays) -> Faults:
    amount, rate, duration = dose["AMT"], dose["RATE"], dose["DUR"]
    constant = _is_constant_infusion(dose)
    yield amount < 0, "AMT is {AMT}; a dose cannot be negative"
    yield ~stated["AMT"] & ~constant, "the dose has no AMT; give its amount, or 0 for a placebo"
    yield (
        stated["AMT"] & (amount == 0) & ~constant & ((rate > 0) | ~stated["EVID"]),
        (
            "AMT is 0 with RATE {RATE} and SS {SS}; give the amount, or for a constant infusion at "
            "steady state use SS=1 and II=0 with a RATE"
        ),
    )
    yield (
        (rate < 0) & (rate != MODELLED_RATE) & (rate != MODELLED_DURATION),
        "RATE is {RATE}; use 0 (bolus), a positive rate, -1 (modelled rate) or -2 (duration)",
    )
    yield duration < 0, "DUR is {DUR}; an infusion's length cannot be negative"
    with np.errstate(all="ignore"):
        apart = np.abs(rate * duration - amount) > DURATION_TOLERANCE * amount
    yield (
        (rate > 0) & (duration > 0) & apart,
        "RATE {RATE} for DUR {DUR} does not give AMT {AMT}; correct one, or leave it empty",
    )


def _series_faults(dose: Arrays, stated: Arrays) -> Faults:
    addl, interval, steady = dose["ADDL"], dose["II"], dose["SS"]
    yield _not_a_code(addl, MOST_ADDL), f"ADDL is {{ADDL}}; use a whole number up to {MOST_ADDL}"
    yield _not_a_code(steady, 3), "SS is {SS}; use 0, 1 (steady state) or 2 (added to the amounts)"
    yield interval < 0, "II is {II}; the interval between doses cannot be negative"
    yield (addl > 0) & (interval == 0), "ADDL is {ADDL}, so II must give the time between doses"
    yield (
        (steady > 0) & (interval == 0) & ~_is_constant_infusion(dose),
        (
            "SS is {SS}, so II must give the time between doses (a constant infusion has AMT=0 and "
            "a RATE instead)"
        ),
    )
    yield (
        (interval > 0) & ~stated["ADDL"] & ~stated["SS"],
        "II is {II} but the dose has no ADDL or SS; give one of them, or leave II empty",
    )


def _route_faults(
    dose: Arrays, count: int, rates: Collection[int], durations: Collection[int]
) -> Faults:
    cmt = dose["CMT"]
    unnamed = ~(np.abs(cmt) > 0)
    unknown = ~unnamed & _not_a_code(cmt, count)
    yield unnamed, "the dose has no CMT, and $DOSE lists several compartments; give its CMT"
    yield unknown, f"CMT is {{CMT}}, but a dose needs one of the compartments 1 to {count}"
    for code, word, sources in (-1, "RATE", rates), (-2, "DURATION", durations):
        unserved = (dose["RATE"] == code) & ~unnamed & ~unknown
        for source in sources:
            unserved &= cmt != source + 1
        yield (
            unserved,
            (
                f"RATE={code} asks the model for the {word.lower()}; "
                f"add `{word} = ...` to the $DOSE line of compartment {{CMT}}"
            ),
        )


def _is_constant_infusion(dose: Arrays) -> np.ndarray:
    """With a rate of 0, this asks for the steady state of the equations' own input alone."""
    flowing = (dose["RATE"] >= 0) | (dose["RATE"] == MODELLED_RATE)
    return flowing & (dose["SS"] > 0) & (dose["AMT"] == 0) & (dose["II"] == 0)


def _write_events(records: np.ndarray, data: Arrays, count: int) -> None:
    rows = np.flatnonzero((data["EVID"] != 0) | (data["CMT"] < 0))
    evid, cmt = data["EVID"][rows], data["CMT"][rows]
    off = (cmt < 0) & ((evid == 0) | (evid == 2))
    switched = off | ((evid == 2) & (cmt > 0) & ~_not_a_code(cmt, count))
    records["evid"][rows] = evid
    records["switch"][rows[switched]] = np.sign(cmt[switched])
    records["compartment"][rows[switched]] = np.abs(cmt[switched]) - 1


def _write_doses(records: np.ndarray, rows: np.ndarray, dose: Arrays, has_rate: bool) -> None:
    rate = dose["RATE"] if has_rate else np.where(dose["DUR"] > 0, 0.0, AS_DECLARED)
    placebo = (dose["AMT"] == 0) & ((dose["RATE"] == 0) | ~_is_constant_infusion(dose))
    records["compartment"][rows] = dose["CMT"] - 1
    records["amount"][rows] = dose["AMT"]
    records["rate"][rows] = np.where(placebo, 0.0, rate)
    records["duration"][rows] = np.where(placebo | (rate != 0), 0.0, dose["DUR"])
    records["addl"][rows] = dose["ADDL"]
    records["interval"][rows] = dose["II"]
    records["steady"][rows] = np.where(dose["SS"] == 3, 1, dose["SS"])
