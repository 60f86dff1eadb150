"""The stored intervals of a bootstrap or SIR, and whether they belong to a fit."""

import csv
import json
import math
from contextlib import suppress
from pathlib import Path

from pkdsl.data.study import Columns
from pkdsl.model.parameters import named_parameters
from pkdsl.results.fit import Fit
from pkdsl.results.storage.checksums import checksum

Bounds = dict[str, tuple[float, float]]


def intervals_checksum(fit: Fit, intervals: Columns) -> str:
    """A checksum of the intervals with the fit's OFV, which tells whose they are."""
    rows = zip(*(intervals[key].tolist() for key in ("parameter", "lower", "upper")), strict=True)
    return _checksum(fit, {name: (low, high) for name, low, high in rows if not math.isnan(low)})


def stored_intervals(fit: Fit, folder: Path) -> tuple[Bounds, list[str]] | None:
    """The intervals and their run's warnings. None if they are another fit's, or were edited."""
    estimates = {p.name: p.value for p in named_parameters(fit.model)}
    with suppress(KeyError, ValueError, TypeError, AttributeError, csv.Error):
        with (folder / "intervals.csv").open(encoding="utf-8-sig", newline="") as file:
            rows = {row["parameter"]: row for row in csv.DictReader(file)}
        bounds = {n: (float(r["lower"]), float(r["upper"])) for n, r in rows.items() if r["lower"]}
        path, expected = folder / "summary.json", _checksum(fit, bounds)
        summary = json.loads(path.read_bytes()) if path.is_file() else {}
        if summary.get("checksum", expected) == expected and all(
            math.isclose(float(row["estimate"]), estimates[name]) for name, row in rows.items()
        ):
            return bounds, summary.get("warnings", [])
    return None


def _checksum(fit: Fit, bounds: Bounds) -> str:
    return checksum([fit.ofv, bounds])
