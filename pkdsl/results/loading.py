"""Reading a fit folder, which is refused if it has been edited or damaged."""

import csv
import json
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from pkdsl.data import read_study
from pkdsl.data.reading.cells import clean
from pkdsl.data.study import Columns, Study
from pkdsl.engines.durations import distinct_durations
from pkdsl.engines.networks.learned import network_uses
from pkdsl.errors import UsageError
from pkdsl.language import load
from pkdsl.model.ir import Model
from pkdsl.model.parameters import named_parameters
from pkdsl.output.files import PathLike
from pkdsl.output.swap import settle
from pkdsl.results.fit import Fit
from pkdsl.results.result import Result
from pkdsl.results.storage.checksums import READ_BACK, RESULTS, SHEETS, changed_files
from pkdsl.results.storage.folder import FORMAT


def load_fit(path: PathLike) -> Fit:
    """Read a fit folder."""
    folder = Path(path)
    result = checked_result(folder)
    with _undamaged(folder):
        stored = result.pop("checksums")
        model: Model = load(folder / "model.pkm")
        study = read_study(folder / "data.csv", model)
        texts = {"ID", "", *(h for h, column in study.columns.items() if column.dtype == object)}
        texts |= {model.mixture.name} if model.mixture else set()
        texts |= {f"{header}_DATA" for header in texts}
        sheets = {
            n: _read_sheet(folder / f"{n}.csv", texts) for n in SHEETS if f"{n}.csv" in stored
        }
        if result["estimated"]:
            model = _with_durations(model, study)
        fit = Fit(model, study, cast(Result, result), sheets)
        if RESULTS not in stored and not _agrees_with_its_tables(fit):
            raise _edited(folder, "result.json")
        repr(fit)
    return fit


def load_fitted_model(folder: Path) -> Model:
    """A fit folder's model alone. The data may have been taken out since."""
    result = checked_result(folder, ("model.pkm", "result.json"))
    model = load(folder / "model.pkm")
    needs_data = result["estimated"] and _lack_durations(model)
    if needs_data and "data.csv" not in changed_files(folder, result):
        return _with_durations(model, read_study(folder / "data.csv", model))
    return model


def _lack_durations(model: Model) -> list[int]:
    """The networks whose `$WEIGHTS` do not say which durations of doses they were trained on."""
    uses = network_uses(model, list(model.rates)) if model.networks else set()
    per_dose = {k: model.networks[k].weights for k, dosed in uses if dosed is not None}
    return [
        k for k, w in per_dose.items() if w and not w.averages_infusions and w.durations is None
    ]


def _with_durations(model: Model, study: Study) -> Model:
    """Those of the data, for the networks that lack them."""
    networks = list(model.networks)
    for k in _lack_durations(model):
        own = networks[k].weights
        assert own
        networks[k] = replace(
            networks[k], weights=replace(own, durations=distinct_durations(study.records))
        )
    return replace(model, networks=tuple(networks))


def checked_result(folder: Path, needed: Sequence[str] = READ_BACK) -> dict[str, Any]:
    """What `result.json` holds. Refuses a folder whose `needed` files have changed."""
    settle(folder)
    if not (folder / "result.json").is_file():
        raise UsageError(f"{folder} is not a fit folder: it has no result.json")
    with _undamaged(folder / "result.json"):
        result = json.loads((folder / "result.json").read_bytes())
        if result["format"] > FORMAT:
            raise UsageError(f"{folder} was written by pkdsl {result['pkdsl']}: upgrade to read it")
        if not {"model.pkm", "data.csv", "table.csv", "etas.csv"} <= result["checksums"].keys():
            raise _edited(folder, "result.json")
        if changed := [name for name in changed_files(folder, result) if name in needed]:
            raise _edited(folder, changed[0])
    return result


def check_not_replaced(given: Fit | PathLike, fit: Fit) -> None:
    """Before something made from `fit` is stored: the folder that it came from still holds it."""
    if not isinstance(given, Fit) and checked_result(Path(given), ())["ofv"] != fit.ofv:
        raise UsageError(f"another command has replaced the fit in {given}: run this one again")


def _edited(folder: Path, name: str) -> UsageError:
    return UsageError(
        f"{folder}: {name} has been edited or removed since the fit, so the results no longer"
        " belong to it; give the model and data files themselves, or fit again"
    )


@contextmanager
def _undamaged(place: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, TypeError, AttributeError, OSError, csv.Error) as error:
        raise UsageError(
            f"{place} is damaged ({type(error).__name__}: {error}): fit again"
        ) from None


def _agrees_with_its_tables(fit: Fit) -> bool:
    """For a `result.json` without a checksum of its own: its numbers must match the CSV files."""
    result, covariance = fit.result, fit.sheets.get("covariance", {"": np.array([])})
    variances = {name: float(covariance[name][k]) for k, name in enumerate(covariance[""])}
    size, count = result["parameters"], result["observations"]
    pairs = [
        (fit.ofv, fit.sheets["etas"]["OBJ"].sum()),
        (fit.bic, fit.aic + size * (math.log(count) - 2)),
    ]
    for parameter in named_parameters(fit.model):
        entry = result[parameter.group][parameter.name]
        pairs.append((entry["estimate"], parameter.value))
        pairs.append((entry["se"] or 0.0, math.sqrt(variances.get(parameter.name, 0.0))))
    return all(math.isclose(*pair, rel_tol=1e-8, abs_tol=1e-12) for pair in pairs)


def _read_sheet(path: Path, texts: set[str]) -> Columns:
    with path.open(encoding="utf-8-sig", newline="") as file:
        columns = zip(*csv.reader(file), strict=True)
        return {
            name: _column(cells, name in texts)
            for name, cells in ((clean(column[0]) or column[0], column[1:]) for column in columns)
        }


def _column(cells: Sequence[str], is_text: bool) -> np.ndarray:
    """A date that became part of TIME is text too, though `data.csv` no longer has it."""
    if not is_text:
        with suppress(ValueError):
            return np.array([cell or "nan" for cell in cells], float)
    return np.array([clean(cell) for cell in cells], object)
