"""Data that come without a model: their doses, their samples, and a first guess from them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pkdsl.data import Study, read_study
from pkdsl.data.reading.sources import FileColumns, read_table
from pkdsl.data.records.dataset import Dataset, wanted_by
from pkdsl.engines.contract import Floats
from pkdsl.errors import DataError
from pkdsl.language import parse
from pkdsl.tools.search.neighbours import Scales
from pkdsl.tools.search.structures import Dosing, Structure, Values, structure_text

FLOOR = 1e-4
"""Of the lowest limit of quantification: a prediction that no assay tells from 0."""


@dataclass(frozen=True, eq=False)
class Concentrations:
    study: Study
    dosing: Dosing
    scales: Scales
    first: Structure
    guess: Values
    notes: list[str]
    has_blanks: bool
    """Whether samples without drug are fitted as measured. Only an additive error explains them."""
    labels: tuple[str, ...]
    """The `$INPUT` and `$UNITS` lines of every model."""


def read_concentrations(data: Any, route: str, labels: tuple[str, ...] = ()) -> Concentrations:
    is_oral = route == "oral"
    first = Structure(absorption="first-order" if is_oral else None)
    model = parse(structure_text(first, Dosing(is_oral), labels), "the first model")
    dataset = Dataset(read_table(data, wanted_by(model)), model)
    table = dataset.table
    _check_columns(dataset)
    has_both_routes = _number_routes(dataset, is_oral)
    study = read_study(FileColumns(table.columns, table.source, table.lines), model)
    _check_one_endpoint(study)
    amounts, since = _latest_doses(study, is_oral)
    study, notes = _without_empty_samples(study, np.isnan(since))

    is_censored = study.observed & (study.censored > 0)
    limit = study.dv[is_censored & (study.dv > 0)].min(initial=np.inf)
    floor = float(f"{FLOOR * limit:.0e}") if limit < np.inf else 0.0
    dosing = Dosing(is_oral, has_both_routes, "RATE" in dataset, floor)
    seen = study.observed & (study.censored == 0) & (study.dv > 0) & (amounts > 0)
    if np.count_nonzero(seen) < 2:
        raise DataError(
            f"{study.source}: error: no concentrations above 0 follow a dose, so there is nothing"
            " to fit; DV must be the concentration itself, and not its logarithm"
        )
    if np.mean(study.dv[study.observed] < 0) > 0.25:
        raise DataError(
            f"{study.source}: error: over a quarter of DV is negative; a search from data alone"
            " takes concentrations, and not their logarithms"
        )
    scales, guess = _first_guess(study.dv[seen], amounts[seen], since[seen])
    first = replace(first, is_partly_available=has_both_routes)
    _check_design(study, since, len(first.parameters))
    guess = {name: guess[name] for name in first.parameters}
    has_blanks = bool((study.observed & np.isnan(since) & (study.censored == 0)).any())
    notes = [*dataset.notes, *study.notes, *notes]
    return Concentrations(study, dosing, scales, first, guess, notes, has_blanks, labels)


def _check_columns(dataset: Dataset) -> None:
    table = dataset.table
    known = f"the columns are {', '.join(list(table.columns)[:40])}"
    for name, column in dataset.declared.items():
        if not table.find(column.header):
            raise DataError(
                f"{table.source}: error: there is no column {column.header}, which --columns gives"
                f" for {name}\nhelp: {known}"
            )
    if missing := [name for name in ("ID", "TIME", "DV", "AMT") if name not in dataset]:
        example = ",".join(f"{name}=its_header" for name in missing)
        raise DataError(
            f"{table.source}: error: there is no column {' or '.join(missing)}; a search from data"
            f" alone needs ID, TIME, DV and the doses in AMT\nhelp: give --columns {example};"
            f" {known}"
        )


def _number_routes(dataset: Dataset, is_oral: bool) -> bool:
    """Sets a dose's `CMT` to 1, or to 2 for intravenous beside oral. Says if there are both."""
    is_dose = (dataset.loose_numbers("AMT") > 0) | (dataset.loose_numbers("RATE") > 0)
    source, rates = dataset.table.source, dataset.loose_numbers("RATE")
    if not is_dose.any():
        dataset.numbers("AMT")
        dataset.stop_if_wrong()
        raise DataError(f"{source}: error: there are no doses: no row has an AMT above 0")
    if is_oral and (rates < 0).any():
        dataset["RATE"] = np.where(rates < 0, 0.0, rates)
        dataset.note_file("RATE -1 and -2 are read as 0, since the search chooses the absorption")
    if "CMT" not in dataset:
        if is_oral:
            dataset.note(
                is_dose & (rates > 0), "this infusion counts as oral; if it is not, add a CMT"
            )
        return False

    def key(cell: Any) -> str:
        text = f"{cell:g}" if isinstance(cell, float) else str(cell or "").lower()
        return "1" if text in ("", "0", "nan") else text

    keys = np.array([key(cell) for cell in dataset["CMT"].tolist()], object)
    dosed = sorted(set(keys[is_dose]))
    is_sample = ~is_dose & ~np.isnan(dataset.loose_numbers("DV"))
    is_sample &= ~(dataset.loose_numbers("EVID") > 0) & ~(dataset.loose_numbers("MDV") > 0)
    is_named = np.array([bool(cell) and cell == cell for cell in dataset["CMT"].tolist()])
    if len(sampled := sorted(set(keys[is_sample & is_named]))) > 1:
        raise _several_endpoints(source, "CMT", sampled)
    if len(dosed) > 1 + is_oral:
        raise DataError(
            f"{source}: error: doses go to CMT {', '.join(dosed)}; a search from data alone takes"
            " one route, or with --route oral an oral and an intravenous one"
        )
    venous = dosed[0] if not is_oral else ""
    if len(dosed) == 2:
        infused = sorted(set(keys[is_dose & (rates > 0)]))
        clues = [["central"], infused, sampled, ["2"] if dosed == ["1", "2"] else []]
        venous = next((clue[0] for clue in clues if len(clue) == 1 and clue[0] in dosed), "")
        if not venous:
            raise DataError(
                f"{source}: error: doses go to CMT {' and '.join(dosed)}, and nothing says which is"
                " intravenous; give those the CMT of the samples"
            )
        dataset.note_file(
            f"the doses to CMT {venous} are taken as intravenous, and the others as oral"
        )
    numbers = np.where(len(dosed) == 2 and keys == venous, 2.0, 1.0)
    given = dataset.loose_numbers("CMT")
    if dataset["CMT"].dtype == object or (is_dose & (given > 0) & (given != numbers)).any():
        dataset["CMT"] = np.where(is_dose, numbers, np.nan)
        dataset.note_file("CMT is numbered anew, as the best model's data.csv shows")
    return len(dosed) == 2


def _several_endpoints(source: str, column: str, values: list[str]) -> DataError:
    return DataError(
        f"{source}: error: the observations have {column} {', '.join(values[:6])}; a search from"
        " data alone takes one kind of concentration\nhelp: keep only its rows, or give a model"
    )


def _check_one_endpoint(study: Study) -> None:
    if header := study.headers.get("DVID"):
        cells = study.columns[header][study.observed].tolist()
        kinds = {f"{cell:g}" if isinstance(cell, float) else cell for cell in cells} - {"nan", None}
        if len(kinds) > 1:
            raise _several_endpoints(study.source, header, sorted(kinds))


def _check_design(study: Study, since: Floats, parameters: int) -> None:
    """Where the simplest model is not identified, the etas alone would choose a winner."""
    rows, times = study.observed & ~np.isnan(since), study.records["time"]
    if (count := np.count_nonzero(rows)) <= parameters:
        raise DataError(
            f"{study.source}: error: only {count} samples follow a dose, and the simplest model has"
            f" {parameters} parameters and a residual error"
        )
    elapsed = times - np.repeat(times[study.starts[:-1]], np.diff(study.starts))
    if all(np.allclose(x[rows], x[rows][0], rtol=1e-9, atol=0) for x in (since, elapsed)):
        raise DataError(
            f"{study.source}: error: every sample is taken {since[rows][0]:g} after the dose, so"
            " nothing tells clearance from volume\nhelp: give a model in which the volume is fixed"
        )


def _latest_doses(study: Study, is_oral: bool) -> tuple[Floats, Floats]:
    """For each row, the latest dose's amount and the time since it; NaN where there is no drug."""
    records, rows = study.records, np.arange(len(study.dv))
    is_dose = np.isin(records["evid"], (1, 4)) & ((records["amount"] > 0) | (records["rate"] > 0))
    is_fresh = records["evid"] >= 3
    is_fresh[study.starts[:-1]] = True
    latest, fresh = (np.maximum.accumulate(np.where(x, rows, -1)) for x in (is_dose, is_fresh))
    dose = records[latest]
    since = records["time"] - dose["time"]
    repeats = np.minimum(np.ceil(since / np.maximum(dose["interval"], 1e-300)) - 1, dose["addl"])
    since -= np.maximum(repeats, 0) * dose["interval"]
    earlier = np.concatenate(([-1], latest[:-1]))[latest] >= fresh
    is_gradual = is_oral & (dose["compartment"] == 0) | (dose["rate"] > 0) | (dose["duration"] > 0)
    is_too_soon = (since == 0) & is_gradual & ~earlier & (dose["steady"] == 0)
    has_drug = (latest >= fresh) & ~is_too_soon
    return np.where(has_drug, dose["amount"], 0.0), np.where(has_drug, since, np.nan)


def _without_empty_samples(study: Study, has_no_drug: np.ndarray) -> tuple[Study, list[str]]:
    """Zeros where every model predicts 0 would take any residual variance to 0 with them."""
    before = study.observed & has_no_drug & (study.censored == 0)
    notes = []
    if before.any() and not study.dv[before].any():
        header = study.headers["DV"]
        columns = study.columns | {header: np.where(before, np.nan, study.columns[header])}
        study = replace(study, columns=columns, observed=study.observed & ~before)
        notes.append(
            f"{study.source}: {before.sum()} samples of 0 before any dose are not fitted: they say"
            " nothing of the model, and leave the residual error without an optimum"
        )
    if zeros := np.count_nonzero(study.observed & ~has_no_drug & (study.dv == 0)):
        notes.append(
            f"{study.source}: {zeros} samples of 0 after a dose are fitted as measured; if they are"
            " below the limit of quantification, put the limit in DV and 1 in a column called CENS"
        )
    return study, notes


def _first_guess(dv: Floats, amounts: Floats, since: Floats) -> tuple[Scales, Values]:
    """From the peak and the fall of the median curve for a unit dose, whatever the units."""
    levels = np.log(dv / amounts)
    times = np.where(since > 0, since, since[since > 0].min() if since.any() else 1.0)
    edges = np.unique(np.quantile(times, np.linspace(0, 1, 11)[1:-1], method="lower"))
    groups = np.searchsorted(edges, times)
    bins = [groups == group for group in np.unique(groups)]
    when, level = np.array([(np.median(times[b]), np.median(levels[b])) for b in bins]).T
    peak = int(level.argmax())
    fall, span = level[peak] - level[-1], when[-1] - when[peak]
    rate = max(fall, 0.3) / span if span > 0 else 0.5 / when[-1]
    absorption = max(2.5 / when[peak], 4 * rate)
    volume = float(np.exp(-level[peak] - rate * when[peak]))
    low, median, high = np.quantile(dv, [0.1, 0.5, 0.9]).tolist()
    scales = Scales(low, median, high, float(np.quantile(times, 0.02)))
    return scales, {"CL": float(rate * volume), "V": volume, "KA": float(absorption), "BIO": 0.7}
